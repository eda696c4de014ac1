"""The peak memory of the real learner, found by counting live storage. It shares no arithmetic with the planner."""

import contextlib
import gc
import weakref
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.initialization import no_init_weights

import verihub
from verihub.models.kernels import tree, tree_attention
from verihub.models.policy import Policy
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.learners.torch_learner import TorchLearner
from verihub.trainer.samples import Sample, Targets


class LiveStorage(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.live, self.peak = {}, 0, 0
        self.truth = True
        """What any comparison gives: first that the tuned path passes its trial, and later that nothing overflows."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:  # A fake tensor has no value to read.
            return {torch.bool: self.truth, torch.uint8: 0, torch.int64: 1}.get(args[0].dtype, 1.0)
        result = operator(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:  # DeepSpeed notes shapes in plain meta tensors.
                self._count(tensor.untyped_storage())
        return result

    def _count(self, storage):
        if id(storage) not in self.sizes:
            weakref.finalize(storage, self._free, id(storage))
        self.live += storage.nbytes() - self.sizes.get(id(storage), 0)
        self.sizes[id(storage)], self.peak = storage.nbytes(), max(self.peak, self.live)

    def _free(self, key):
        self.live -= self.sizes.pop(key)


def longest_samples(recipe):
    """A step's samples, with every prompt and reply at its limit."""
    rollout, ones = recipe.rollout, (0.0,) * recipe.rollout.max_tokens
    targets = Targets(ones, ones, ones) if recipe.algorithm.has_critic else None
    prompts = [(1 + group,) * rollout.max_prompt_tokens for group in range(rollout.groups)]
    replies = [(100 + reply,) * rollout.max_tokens for reply in range(rollout.group_size)]
    env = next(iter(recipe.envs))
    return [Sample(prompt, reply, ones, 1.0, 1.0, env, targets) for prompt in prompts for reply in replies]


def policy_of(recipe, dtype):
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(recipe.model), dtype=dtype)
    model.tie_weights()
    length = recipe.rollout.max_prompt_tokens + recipe.rollout.max_tokens
    options = {"lora": recipe.lora, "share_prefix": recipe.share_prefix}
    return Policy(model, max_length=length, compute_dtype=torch.bfloat16, **options)


class _OneFakeMode(FakeTensorMode):
    def __deepcopy__(self, memo):
        return self  # A critic and a reference are deep copies, and a fake tensor refers to its mode.


@contextlib.contextmanager
def _as_on_a_gpu():
    """A fake tensor is a meta tensor that names a device. Autocast, which passes over meta tensors, applies to it."""

    def flash(branches, query, value, window):
        if query.shape[-1] == value.shape[-1] <= 256:
            return tree_attention.VariableLength(branches, value.device, window)
        return tree_attention.Blockwise(branches, value.device, value.dtype, window)

    def fused(query, key, value, mask, **options):
        """The kernel that CUDA has for a mask. The CPU's would build the scores where head sizes differ."""
        return torch._scaled_dot_product_efficient_attention(query, key, value, mask[None, None], True)[0]

    def convert(weight, converted):
        weight.data = converted  # `Module.to` would swap fake tensors, which fails while the mode refers to them.

    with (
        _OneFakeMode(allow_non_fake_inputs=True),
        mock.patch.object(tree, "best_attention", flash),
        mock.patch.object(tree_attention, "functional", mock.Mock(scaled_dot_product_attention=fused)),
        mock.patch.object(torch.utils, "swap_tensors", convert),
    ):
        yield


def _learner(policy, recipe, cleanup):
    if recipe.learner.backend == "torch":
        return TorchLearner(policy, recipe)
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from verihub.trainer.learners.deepspeed_learner import DeepSpeedLearner

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("fake", rank=0, world_size=recipe.learner.ranks, store=FakeStore())
    learner = DeepSpeedLearner(policy, recipe, ("127.0.0.1", 0), 0, recipe.learner.ranks)
    compares_ranks = "deepspeed.runtime.zero.partitioned_param_coordinator.assert_ints_same_as_other_ranks"
    cleanup.enter_context(mock.patch(compares_ranks))
    return learner


def traced(recipe):
    """In bytes, in bf16: the peak of an update whose optimiser already has its state, and what stays after it.

    Under DeepSpeed it is of the first rank, in a fake process group that lasts as long as this process.
    """
    samples, has_masters = longest_samples(recipe), recipe.learner.backend == "torch" and not recipe.lora
    with _as_on_a_gpu(), LiveStorage() as storage, contextlib.ExitStack() as cleanup:
        policy = policy_of(recipe, torch.float32 if has_masters else torch.bfloat16)
        storage.truth = False
        learner = _learner(policy, recipe, cleanup)
        learner.learn([[]], 1e-6, 1e-6)
        gc.collect()
        storage.peak = storage.live
        learner.learn([samples], 1e-6, 1e-6)
        gc.collect()
        return storage.peak, storage.live


def recipe_for(model, *overrides):
    """Two micro-batches of 4,096 tokens, so that the second meets the first one's gradient."""
    rollout = {"groups": 2, "group_size": 2, "max_prompt_tokens": 512, "max_tokens": 1792}
    settings = {"model": model, "envs": ["math/arithmetic-v0"], "rollout": rollout, "dtype": "bfloat16"}
    return load_recipe(settings | {"learner": {"micro_batch_tokens": 4096}}, overrides)


def planned_peak(recipe):
    """In bytes, from what `verihub plan` gives, without the parts that are no tensors of an update."""
    summary = verihub.plan(recipe.model_dump(), gpus=f"{recipe.learner.ranks}x80").summary
    outside = ("cuda_overhead", "reserve", "sync_bucket")
    return 1e9 * sum(size for name, size in summary["memory_gb"]["learning"].items() if name not in outside)
