"""Whether a recipe's workers fit their GPUs while they sample and while they learn, and what share vLLM is given."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from verihub.engines.settings import MOST_FOR_VLLM, RESERVE
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning import engine_memory, learner_memory
from verihub.trainer.planning.activations import scoring
from verihub.trainer.planning.hardware import GB, ClusterNode, smallest_gpu
from verihub.trainer.planning.judges import LocalJudge, scores_with_policy
from verihub.trainer.planning.layout import gpus_used, placement_problem, settled, shares_weights
from verihub.trainer.planning.learner_memory import Parts, summed
from verihub.trainer.planning.workload import Workload

if TYPE_CHECKING:
    from verihub.models.shape import ModelShape

CUDA_CONTEXT, NCCL = 0.8 * GB, 1.0 * GB
_SPARE_FOR_VLLM = 0.1
"""The share of a GPU that vLLM gets beyond its estimated need, so that an error cannot starve a small cache."""
USEFUL_REPLIES = 16


@dataclass(frozen=True)
class Cache:
    """The size of one replica's KV cache, counted in replies."""

    replies: int
    """How many it holds at their full length."""
    wanted: int
    """How many it could be sampling at once."""

    @property
    def is_cramped(self) -> bool:
        return self.replies < min(self.wanted, USEFUL_REPLIES)


@dataclass(frozen=True)
class Estimate:
    work: Workload
    available: float | None
    """The memory of each GPU, or of all nodes together for a run on CPUs. It is None if it is not known."""
    phases: dict[str, Parts]
    """What the fullest GPU holds in each phase."""
    placement_problem: str | None = None
    memory_problems: list[str] = field(default_factory=list)
    share: float | None = None
    """The share of each GPU that vLLM takes."""
    cache: Cache | None = None

    @property
    def problems(self) -> list[str]:
        return [self.placement_problem] if self.placement_problem else self.memory_problems

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def is_cramped(self) -> bool:
        return bool(self.cache and self.cache.is_cramped)


def estimate(
    recipe: Recipe, shape: "ModelShape", max_length: int, nodes: list[ClusterNode], judges: tuple[LocalJudge, ...]
) -> Estimate:
    work = Workload(settled(recipe, nodes), shape, max_length)
    engine_memory.check_options(work)
    misplaced = placement_problem(work.recipe, shape, nodes)
    if work.recipe.device == "cpu":
        return _on_cpus(work, sum(node.memory for node in nodes), misplaced)
    gpu, engine = smallest_gpu(nodes), work.recipe.engine
    share = _own_share(work)
    if (total := gpu.gpu_memory) is None:
        lacks_share = engine.backend == "vllm" and engine.colocate and not share
        unknown = ["the GPUs' memory is not known, so vLLM's share cannot be chosen. Set engine.gpu_memory."]
        return Estimate(work, None, {}, misplaced, unknown if lacks_share else [], share)

    by_gpu = _judges_by_gpu(judges, 2 if gpu.bfloat16 else 4)
    always = {"judges": max((size for at, size in by_gpu.items() if _is_used(work.recipe, at)), default=0)}
    always["reserve"] = RESERVE * total
    learning = summed(learner_memory.learning(work), always, _beside_learner(work))
    around = summed(learner_memory.resident(work) if engine.colocate else {}, always, _beside_engine(work))
    own = {"engine_weights": engine_memory.weights(work), "engine_working": engine_memory.working(work)}
    problems = _judge_problems(by_gpu, total, sum(node.gpus for node in nodes))
    if engine.backend == "vllm":
        if work.itemsize == 2 and not gpu.bfloat16:
            problems.append("these GPUs have no bf16, and vLLM refuses it on them. Set dtype=float32.")
        share = share or _chosen_share(work, total, total - sum(around.values()), sum(own.values()))
        size = engine_memory.option(work, "kv_cache_memory_bytes") or max(0, share * total - sum(own.values()))
        a_reply = engine_memory.vllm_cache(work, work.sequence)
        problems += _vllm_problems(work, share, total, around, size)
        room = size
    else:
        a_reply = engine_memory.torch_cache(work)
        size, room = a_reply * engine_memory.rows(work), total - sum(summed(around, own).values())
    phases = {"sampling": summed(around, own, {"kv_cache": size}), "learning": learning}
    for name, parts in phases.items():
        # A share that the user set may take the reserve, since vLLM stays within it.
        slack = parts["reserve"] if name == "sampling" and _own_share(work) else 0
        if (needed := sum(parts.values())) > total + slack:
            problems.insert(0, f"{name} needs {needed / GB:.1f} GB on a GPU, and each has {total / GB:.1f}.")
    cache = Cache(max(0, int(room / max(a_reply, 1))), engine_memory.rows(work))
    return Estimate(work, total, phases, misplaced, problems, share, cache)


def _on_cpus(work: Workload, available: float, misplaced: str | None) -> Estimate:
    """Only what is certain is counted. A CPU's passes are small, and its memory can be paged."""
    recipe, engine = work.recipe, work.recipe.engine
    parts = {name: size * recipe.learner.ranks for name, size in learner_memory.with_gradients(work).items()}
    if not shares_weights(recipe):
        parts["engine_weights"] = engine_memory.weights(work) * engine.replicas * engine.tensor_parallel
    needed = sum(parts.values())
    lack = f"it needs at least {needed / GB:.1f} GB of memory, and there are {available / GB:.1f}."
    return Estimate(work, available, {"learning": parts}, misplaced, [lack] if needed > available else [])


def _beside_learner(work: Workload) -> Parts:
    """What else is on a learner's GPU: a sleeping colocated engine, or the buckets for an engine elsewhere."""
    recipe = work.recipe
    if recipe.engine.colocate:
        return {"cuda_overhead": _contexts(recipe) + (recipe.engine.backend == "vllm") * engine_memory.VLLM_GRAPHS}
    return {"sync_bucket": learner_memory.sending(work), "cuda_overhead": CUDA_CONTEXT + 2 * NCCL}


def _beside_engine(work: Workload) -> Parts:
    """torch keeps the blocks of a sync's buckets after it, so they take room from the cache."""
    recipe = work.recipe
    receiving = learner_memory.sync_bucket(work)
    if not recipe.engine.colocate:
        return {
            "sync_bucket": receiving,
            "cuda_overhead": CUDA_CONTEXT + NCCL * (1 + (recipe.engine.tensor_parallel > 1)),
        }
    return {
        "activations": scoring(work) if scores_with_policy(recipe) else 0,
        "sync_bucket": 0 if shares_weights(recipe) else learner_memory.sending(work) + receiving,
        "cuda_overhead": _contexts(recipe),
    }


def _contexts(recipe: Recipe) -> float:
    """The memory for the CUDA contexts and NCCL groups of the processes on a colocated GPU."""
    groups = (recipe.learner.backend == "deepspeed") + (recipe.engine.tensor_parallel > 1)
    return CUDA_CONTEXT * (1 + recipe.uses_ray) + NCCL * groups


def _own_share(work: Workload) -> float | None:
    if work.recipe.engine.backend != "vllm":
        return None
    return engine_memory.option(work, "gpu_memory_utilization") or work.recipe.engine.gpu_memory


def _least_cache(work: Workload) -> float:
    """vLLM does not start unless one sequence of the longest length fits."""
    return engine_memory.vllm_cache(work, work.max_length, is_prefilling=True)


def _chosen_share(work: Workload, total: float, room: float, own: float) -> float:
    """vLLM's share is of the GPU's whole memory, and covers only what vLLM itself allocates.

    At its start the optimiser has no state yet, so what is free then is no guide to what it may take.
    """
    fixed = engine_memory.option(work, "kv_cache_memory_bytes")
    least = math.ceil(100 * (own + (fixed or _least_cache(work))) / total) / 100
    useful = own + engine_memory.rows(work) * _least_cache(work) + _SPARE_FOR_VLLM * total
    most = min(MOST_FOR_VLLM, math.floor(100 * min(room, useful) / total) / 100)
    return least if fixed else max(least, most)


def _vllm_problems(work: Workload, share: float, total: float, around: Parts, cache: float) -> list[str]:
    problems, free = [], total - sum(around.values()) + around["reserve"]
    if cache < _least_cache(work):
        problems.append(
            f"with a share of {share:g}, vLLM's cache is {cache / GB:.1f} GB, and one sequence of "
            f"{work.max_length:,} tokens needs {_least_cache(work) / GB:.1f}."
        )
    # With a cache of a fixed size vLLM takes less than its share, but still checks that the whole share is free.
    if _own_share(work) and engine_memory.option(work, "kv_cache_memory_bytes") and share * total > free:
        problems.append(f"vLLM starts only if its share of {share:g} is free, and {max(0, free) / total:.2f} will be.")
    return problems


def _judges_by_gpu(judges: tuple[LocalJudge, ...], itemsize: int) -> dict[int, float]:
    return {at: sum(each.memory(itemsize) for each in judges if each.gpu == at) for at in {j.gpu for j in judges}}


def _is_used(recipe: Recipe, gpu: int) -> bool:
    """Workers take the first GPUs, unless the device names one."""
    _, is_named, number = recipe.device.partition(":")
    return gpu == int(number) if is_named else gpu < gpus_used(recipe)


def _judge_problems(by_gpu: dict[int, float], total: float, gpus: int) -> list[str]:
    return [
        f"a judge's device is cuda:{at}, and there are {gpus} GPUs."
        if at >= gpus
        else f"the judges on cuda:{at} need {size / GB:.1f} GB, and it has {total / GB:.1f}."
        for at, size in by_gpu.items()
        if at >= gpus or size > total
    ]
