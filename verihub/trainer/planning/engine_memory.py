"""What one tensor-parallel part of an engine holds, in bytes."""

import math

from verihub.core.errors import InputError
from verihub.trainer.planning.hardware import GB
from verihub.trainer.planning.layout import shares_weights
from verihub.trainer.planning.workload import Workload

_FP32 = 4
_VLLM_BLOCK, _VLLM_BATCHED_TOKENS = 16, 2048
VLLM_GRAPHS = 1.0 * GB
"""CUDA graphs and the kernels' workspaces. They count against vLLM's share, and stay while it sleeps."""
_LOGIT_COPIES = 4
COUNTED_OPTIONS = frozenset(
    ["gpu_memory_utilization", "kv_cache_memory_bytes", "kv_cache_dtype", "max_num_seqs", "max_num_batched_tokens"]
)


def option(work: Workload, name: str) -> float | None:
    """Read one of the numeric `engine.options` that affect memory."""
    value = work.recipe.engine.options.get(name)
    if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
        raise InputError(f"engine.options.{name} must be a number above 0, not {value!r:.60}")
    return value


def check_options(work: Workload) -> None:
    """Refuse options that would give vLLM another placement than the run's, or less room than its replies need."""
    engine = work.recipe.engine
    if engine.backend != "vllm":
        return
    for name, value in engine.options.items():
        if name.endswith("_parallel_size") and value != (engine.tensor_parallel if name.startswith("tensor") else 1):
            raise InputError(
                f"engine.options.{name} would have vLLM use GPUs that the run has not given it. "
                "Set engine.tensor_parallel or engine.replicas instead."
            )
    if (length := option(work, "max_model_len")) and length < work.max_length:
        raise InputError(
            f"engine.options.max_model_len={length:g} is less than the {work.max_length:,} tokens that a prompt and "
            "its reply may have. Leave it out, and lower rollout.max_prompt_tokens or rollout.max_tokens."
        )


def rows(work: Workload) -> int:
    if work.recipe.engine.backend == "torch" and not work.shares_prefix:  # It samples one group at a time.
        return min(work.rows, max(work.largest_group, work.recipe.eval.samples))
    return math.ceil(min(work.rows, option(work, "max_num_seqs") or math.inf))


def weights(work: Workload) -> float:
    """An engine that reads the learner's weights casts those in fp32 to the compute type while it samples."""
    has_copy = not shares_weights(work.recipe) or work.weight_itemsize != work.itemsize
    return has_copy * work.shape.parameters * work.itemsize / work.recipe.engine.tensor_parallel


def working(work: Workload) -> float:
    """The working memory for the tokens that the engine reads at once, and for sampling from each row's logits."""
    shape, engine = work.shape, work.recipe.engine
    inner = max((each.mlp.up + each.mlp.down + each.experts.up + each.experts.down for each in shape.layers), default=0)
    a_token = (inner / engine.tensor_parallel + (4 + shape.routed_experts) * shape.width) * work.itemsize
    if engine.backend == "torch":
        prompts = math.ceil(rows(work) / work.smallest_group)
        return prompts * work.prompt * a_token + rows(work) * shape.vocabulary * _FP32 * _LOGIT_COPIES
    # vLLM measures this on a batch of the largest size, whatever the run will send it.
    logits = (option(work, "max_num_seqs") or engine.max_rows) * shape.vocabulary * _FP32 * _LOGIT_COPIES
    return _batched_tokens(work) * a_token + logits + VLLM_GRAPHS


def _batched_tokens(work: Workload) -> float:
    return option(work, "max_num_batched_tokens") or _VLLM_BATCHED_TOKENS


def vllm_cache(work: Workload, length: float, *, is_prefilling: bool = False) -> float:
    """The cache of one sequence. A layer with a window drops older tokens, but only after the current batch."""
    engine = work.recipe.engine
    size = 1 if str(engine.options.get("kv_cache_dtype")).startswith("fp8") else work.itemsize
    total = sum(layer.recurrent_state for layer in work.shape.layers) * _FP32 / engine.tensor_parallel
    for attention in (layer.attention for layer in work.shape.layers if layer.attention):
        window = (attention.window or length) + _VLLM_BLOCK + is_prefilling * 2 * _batched_tokens(work)
        tokens = _VLLM_BLOCK * math.ceil(min(length, window) / _VLLM_BLOCK)
        total += tokens * attention.cached * size / min(engine.tensor_parallel, attention.key_heads)
    return total


def torch_cache(work: Workload) -> float:
    """The cache of one reply, with its share of the prompt's. The buffer doubles when it is full."""
    capacity = 32
    while capacity < work.reply:
        capacity = 2 * (capacity + 1)
    # An episode of several turns keeps what has left a window.
    has_turns = any(choice.tools or choice.interaction or choice.agent for choice in work.recipe.envs.values())
    sharers = work.smallest_group if work.shares_prefix and not has_turns else 1
    total: float = sum(layer.recurrent_state for layer in work.shape.layers) * _FP32
    for attention in (layer.attention for layer in work.shape.layers if layer.attention):
        most = math.inf if has_turns else attention.window or math.inf
        total += (min(capacity, most) + min(work.prompt, most) / sharers) * attention.keys_and_values * work.itemsize
    return total
