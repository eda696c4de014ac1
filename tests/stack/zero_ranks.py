"""One DeepSpeed rank, which goes through every case. Usage: zero_ranks.py RANK PORT FOLDER."""

import sys
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from tests.models import tiny
from tests.trainer.test_learner import credited, make_groups, make_recipe
from verihub.models.policy import Policy
from verihub.trainer.learners.deepspeed_learner import DeepSpeedLearner

LR = 0.001
PPO = {"preset": "ppo", "kl_coef": 0.1, "reference_every": 1, "entropy_coef": 0.01, "top_entropy": 0.5}
CASES = {
    "zero1": {"zero_stage": 1},
    "zero2": {"zero_stage": 2},
    "zero3": {"zero_stage": 3},
    "zero2-offload": {"zero_stage": 2, "offload": "optimizer"},
    "zero3-offload-recompute": {"zero_stage": 3, "offload": "all", "gradient_checkpointing": True},
    "zero3-lora-kl-recompute": {"zero_stage": 3, "lora": {"rank": 4}, "kl_coef": 0.1, "gradient_checkpointing": True},
    "zero2-lora": {"zero_stage": 2, "lora": {"rank": 4}},
    "zero3-gpt2-kl": {"zero_stage": 3, "architecture": "gpt2", "kl_coef": 0.1},
    "zero3-plain-path": {"zero_stage": 3, "architecture": "bloom"},
    "zero3-odd-sizes": {"zero_stage": 3, "architecture": "gpt2", "shape": {"n_embd": 45, "n_head": 3}},
    "zero2-ppo": {"zero_stage": 2, "algorithm": PPO},
    "zero3-ppo": {"zero_stage": 3, "algorithm": PPO, "gradient_checkpointing": True},
    "zero3-ppo-lora": {"zero_stage": 3, "algorithm": PPO, "lora": {"rank": 4}},
    "zero1-bf16": {"zero_stage": 1, "dtype": "bfloat16"},
    "zero3-bf16": {"zero_stage": 3, "dtype": "bfloat16"},
}


def build(case, sharded):
    settings = dict(CASES[case])
    model = tiny(settings.pop("architecture", "llama"), **settings.pop("shape", {}))
    dtype = getattr(torch, settings.pop("dtype", "float32")) if sharded else torch.float32
    algorithm = {"preset": "dapo", "kl_coef": settings.pop("kl_coef", 0), "updates_per_step": 2}
    algorithm |= settings.pop("algorithm", {})
    lora = settings.pop("lora", None)
    learner = {"micro_batch_tokens": 200, "logit_chunk_tokens": 40}
    learner |= {"backend": "deepspeed", "ranks": 2, **settings} if sharded else {}
    recipe = make_recipe(
        envs={"a": {}, "b": {"temperature": 0.6}},
        algorithm=algorithm,
        learner=learner,
        lora=lora,
        optimizer={"max_grad_norm": 0.5},
    )
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return Policy(model, max_length=512, compute_dtype=dtype, lora=recipe.lora), recipe


def steps(learner):
    """A full step. Then one with an update for only one rank, and an update for neither."""
    groups = [
        replace(g, id=replace(g.id, env=env)) for g, env in zip(make_groups(0) + make_groups(1), "aabbab", strict=True)
    ]
    [first, second] = credited(groups, learner._recipe, learner)
    return [[first, second], [first[:1], []]]


def main(rank, port, folder):
    torch.set_num_threads(1)
    for case in CASES:
        learner, resumed = (DeepSpeedLearner(*build(case, True), ("127.0.0.1", port), rank, 2) for _ in range(2))
        first, second = steps(learner)
        paths = {name: folder / case / name for name in ("first", "second", "resumed")}
        for path in paths.values():
            path.mkdir(parents=True, exist_ok=True)
        torch.save(learner.learn(first, LR, LR), folder / case / f"stats-{rank}.pt")
        learner.save(paths["first"])
        torch.distributed.barrier()
        resumed.load(paths["first"], 1)
        for each, name in [(learner, "second"), (resumed, "resumed")]:
            each.learn(second, LR, LR)
            each.save(paths[name])
        weights = dict(learner.engine_weights())
        safetensors.torch.save_file(weights, folder / case / f"engine-{rank}.safetensors")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
