"""What one learner rank holds, in bytes and by part."""

from collections import Counter
from typing import NamedTuple

from verihub.trainer.algorithms.references import reference_is_the_base, reference_moves
from verihub.trainer.planning.activations import activations, logits
from verihub.trainer.planning.workload import Workload

Parts = dict[str, float]

_FP32 = 4
# These follow from DeepSpeed's settings, and are in parameters. The last layers stay gathered for the backward pass.
_REDUCE_BUCKET, _KEPT_GATHERED, _SUB_GROUP = 5e7, 5e8, 1e9


class _State(NamedTuple):
    """The memory that the policy or the critic takes on one rank's device."""

    weights: float
    optimizer: float
    gradients: float
    offloaded: float
    """The part that is in the host's memory instead."""


def summed(*some: Parts) -> Parts:
    total = Counter[str]()
    for parts in some:
        total.update(parts)
    return {name: size for name, size in total.items() if size}


def _state(work: Workload, parameters: int, trained: int) -> _State:
    settings, size = work.recipe.learner, work.itemsize
    adapter = trained if work.adapter else 0
    if settings.backend == "torch":
        return _State(parameters * work.weight_itemsize + adapter * _FP32, 2 * trained * _FP32, trained * _FP32, 0)
    weights = (parameters + adapter) * size / (settings.ranks if settings.zero_stage == 3 else 1)
    share = trained * _FP32 / settings.ranks
    whole_gradient = trained * _FP32 if settings.zero_stage == 1 else 0
    if settings.offload == "none" or work.recipe.device == "cpu":
        return _State(weights, 3 * share, whole_gradient or share, 0)  # An fp32 copy, and Adam's two moments.
    if settings.offload == "optimizer":
        passing = share if settings.zero_stage < 3 else 0  # On its way to the host, which keeps the gradient twice.
        return _State(weights, 0, whole_gradient + passing, 5 * share)
    return _State(0, 0, 0, 5 * share + weights)


def _states(work: Workload) -> tuple[_State, _State]:
    return _state(work, work.shape.parameters, work.trained), _state(work, work.critic, work.critic_trained)


def _keeps_gradients(work: Workload) -> bool:
    """Whether gradients stay in memory between updates, as they do under ZeRO-3, and under ZeRO-1 in bf16."""
    settings = work.recipe.learner
    has_buffer = settings.zero_stage == 3 or (settings.zero_stage, settings.offload, work.itemsize) == (1, "none", 2)
    return settings.backend == "deepspeed" and has_buffer


def _reference(work: Workload) -> _State:
    """Under an adapter the reference is the policy's own base, unless it follows the policy or starts adapted."""
    is_needed = any(each.kl_coef for each in work.recipe.algorithms)
    has_copy = is_needed and not (work.adapter and reference_is_the_base(work.recipe))
    return _state(work, has_copy * work.shape.parameters, 0)


def resident(work: Workload) -> Parts:
    """What a rank holds between steps, and so also while a colocated engine samples."""
    settings, keeps = work.recipe.learner, _keeps_gradients(work)
    is_divided = settings.backend == "deepspeed" and settings.zero_stage == 3 and work.recipe.device != "cpu"
    policy, critic = _states(work)
    return summed(
        {
            "weights": policy.weights,
            "gradients": keeps * policy.gradients,
            "optimizer": policy.optimizer,
            "reference": _reference(work).weights,
            "zero_buffers": is_divided * (1 + bool(work.critic)) * _REDUCE_BUCKET * _FP32,
            "critic": critic.weights + critic.optimizer + keeps * critic.gradients,
        }
    )


def with_gradients(work: Workload) -> Parts:
    """The least that an update needs. The critic's gradients come after the policy's are freed."""
    return summed(resident(work), {"gradients": 0 if _keeps_gradients(work) else _states(work)[0].gradients})


def learning(work: Workload) -> Parts:
    """What a rank holds at the peak of an update."""
    passes = {"activations": activations(work), "logits": logits(work)}
    return summed(with_gradients(work), passes, {"zero_buffers": _zero_buffers(work, sum(passes.values()))})


def _zero_buffers(work: Workload, in_passes: float) -> float:
    """The buffers that gather weights and reduce gradients. Those used after a pass count only if they are larger."""
    settings, shape, size = work.recipe.learner, work.shape, work.itemsize
    if settings.backend == "torch":
        return 0
    if settings.zero_stage == 1:
        # A backward pass fills a whole gradient in the compute type, which is added to the sum.
        return work.trained * size
    # Gradients are copied to fp32 to be reduced: a bucket of them, or one that is larger than that.
    in_layers = 0 if work.adapter else max((layer.largest_tensor for layer in shape.layers), default=0)
    reducing = _FP32 * max(in_layers, _REDUCE_BUCKET)
    after = 0 if work.adapter else shape.largest_tensor * (size + _FP32)
    if settings.zero_stage == 2:
        return max(reducing, after - in_passes)
    in_use = max([shape.head_parameters, *(layer.parameters for layer in shape.layers)])
    gathered = min(shape.parameters, _KEPT_GATHERED + in_use) * size
    stepping = (settings.offload == "none") * min(work.trained / settings.ranks, _SUB_GROUP) * _FP32
    return max(gathered + reducing, max(after, stepping) - in_passes)


def offloaded(work: Workload) -> float:
    return sum(state.offloaded for state in (*_states(work), _reference(work)))


def sync_bucket(work: Workload) -> float:
    """A tensor is never split, so a large one makes a bucket larger than the setting."""
    wanted = max(work.recipe.sync.bucket_mb << 20, work.shape.largest_tensor * work.itemsize)
    return min(wanted, work.shape.parameters * work.itemsize)


def sending(work: Workload) -> float:
    """A bucket, and the tensor for the next one while it is gathered and its adapter is merged in fp32."""
    merging = 3 * _FP32 * work.adapter.largest_tensor if work.adapter else 0
    return sync_bucket(work) + max(merging, work.shape.largest_tensor * work.itemsize)


def checkpoint(work: Workload) -> float:
    """A checkpoint's size: the trained weights and Adam's two moments in fp32, and the reference if it changes."""
    moving = work.trained * work.weight_itemsize if reference_moves(work.recipe) else 0
    return 3 * _FP32 * (work.trained + work.critic_trained) + moving
