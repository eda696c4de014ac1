"""Rank 0 of eight under ZeRO-3, over torch's fake process group, which sends nothing. Usage: zero_collectives.py FILE.

It records each micro-batch's collectives and calls of modules. The micro-batches differ as those of different ranks
would, so ranks stay in step if the records are equal.
"""

import json
import random
import sys
from pathlib import Path

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.models import tiny
from tests.trainer.test_learner import make_recipe
from verihub.models.policy import Policy
from verihub.trainer.learners.deepspeed_learner import DeepSpeedLearner
from verihub.trainer.learners.packing import FILLER, MicroBatch
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Sample

RANKS, VOCABULARY, CHUNK = 8, 4000, 8
HEAD_SIZE = VOCABULARY * 64
"""Over the size up to which DeepSpeed keeps a weight whole. No other weight but the embedding is as large."""
CASES = {
    "untied": {},
    "tied": {"shape": {"tie_word_embeddings": True}},
    "bias and entropy": {"architecture": "phi", "algorithm": {"entropy_coef": 0.01}},
    "lora on the head": {"lora": {"rank": 4, "targets": ["q_proj", "lm_head"]}},
    "capped and recomputed": {"architecture": "gemma2", "learner": {"gradient_checkpointing": True}},
    "plain path": {"architecture": "bloom"},
    # The fake group repeats this rank's eighth of a weight, so a router for eight experts would treat them all alike.
    "mixtral": {"architecture": "mixtral", "shape": {"num_local_experts": 13, "intermediate_size": 16}},
    "eager experts": {
        "architecture": "olmoe",
        "shape": {
            "num_experts": 13,
            "num_experts_per_tok": 2,
            "intermediate_size": 16,
            "experts_implementation": "eager",
        },
    },
    "olmoe": {"architecture": "olmoe", "shape": {"num_experts": 13, "intermediate_size": 16, "num_experts_per_tok": 2}},
}


def micro_batches():
    """Of 1 to 25 chunks. The filler's one token reaches two experts, and the others' tokens reach more."""
    rng = random.Random(0)
    for length in (30, 70, 200, 0, 9):
        tokens = tuple(rng.randrange(VOCABULARY) for _ in range(length))
        yield MicroBatch([Sample((1, 2, 3), tokens, (-8.0,) * length, 1.0, 1.0, "a") if length else FILLER])


def build(architecture="llama", shape=None, learner=None, **settings):
    learner = {"backend": "deepspeed", "ranks": RANKS, "zero_stage": 3, "logit_chunk_tokens": CHUNK, **(learner or {})}
    recipe = make_recipe(learner=learner, **settings)
    policy = Policy(tiny(architecture, vocab_size=VOCABULARY, **(shape or {})), max_length=512, lora=recipe.lora)
    return DeepSpeedLearner(policy, recipe, ("127.0.0.1", 0), 0, RANKS)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.collectives = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "c10d":
            tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
            self.collectives.append([operation.__name__, sum(each.numel() for each in tensors)])
        return operation(*args, **(kwargs or {}))


def record(learner):
    coordinator = learner._actor.scorer.optimizer.parameter_offload.get_param_coordinator()
    fetch, calls = coordinator.fetch_sub_module, []
    coordinator.fetch_sub_module = lambda module, forward: (calls.append(module.ds_id), fetch(module, forward))
    reached = set()
    for name, module in learner.policy.model.named_modules():
        if name.endswith("0.mlp.experts"):
            module.register_forward_pre_hook(lambda _, args: reached.update(args[1].flatten().tolist()))
    for batch in micro_batches():
        calls.clear()
        reached.clear()
        with Recorder() as recorder:
            learner.backward(batch, None, LearnStats())
        yield {
            "collectives": recorder.collectives,
            "calls": list(calls),
            "prefetches": coordinator.is_complete_trace(),
            "experts": len(reached),
        }


def main(file):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    file.write_text(json.dumps({name: list(record(build(**case))) for name, case in CASES.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
