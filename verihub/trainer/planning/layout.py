"""Decide which worker goes on which device, and check that the nodes have enough devices."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from verihub.core.errors import InputError
from verihub.models.settings import ModelSettings
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning.hardware import ClusterNode

if TYPE_CHECKING:
    from verihub.models.shape import ModelShape

Transport = Literal["direct", "ray", "files", "nccl", "ipc"]


@dataclass(frozen=True)
class Bundle:
    """Resources that must be on one node, and the workers that share them."""

    cpus: int
    gpus: int
    ranks: tuple[int, ...] = ()
    replica: int | None = None


def settled_compute(settings: ModelSettings, nodes: list[ClusterNode]) -> dict[str, str]:
    """The device and the dtype, with `auto` decided."""
    gpus = sum(node.gpus for node in nodes)
    device = ("cuda" if gpus else "cpu") if settings.device == "auto" else settings.device
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise InputError(f"device={device}, but there are {gpus} GPUs. Set device=cpu.")
    fast_bfloat16 = device != "cpu" and all(node.bfloat16 for node in nodes)
    dtype = ("bfloat16" if fast_bfloat16 else "float32") if settings.dtype == "auto" else settings.dtype
    return {"device": device, "dtype": dtype}


def settled(recipe: Recipe, nodes: list[ClusterNode]) -> Recipe:
    """Return the recipe with its device, dtype and colocation decided."""
    compute = settled_compute(recipe, nodes)
    if ":" in compute["device"] and (recipe.uses_ray or recipe.engine.backend == "vllm"):
        raise InputError("Ray and vLLM pick their own GPUs. Set device=cuda, and choose with CUDA_VISIBLE_DEVICES.")
    colocate = not recipe.uses_ray if recipe.engine.colocate is None else recipe.engine.colocate
    engine = recipe.engine.model_copy(update={"colocate": colocate})
    return recipe.model_copy(update={**compute, "engine": engine})


def shares_weights(recipe: Recipe) -> bool:
    """Whether the engine reads the learner's own weights."""
    return not recipe.uses_ray and recipe.engine.backend == recipe.learner.backend == "torch"


def transport(recipe: Recipe) -> Transport:
    on_gpu, colocated = recipe.device != "cpu", recipe.engine.colocate
    if recipe.sync.transport == "ipc" and on_gpu and not colocated:
        raise InputError(
            "sync.transport=ipc passes weights within a GPU, so it needs engine.colocate=true. "
            "Engines on GPUs of their own take sync.transport=nccl."
        )
    if recipe.sync.transport == "ipc" and recipe.engine.replicas * recipe.engine.tensor_parallel > recipe.learner.ranks:
        raise InputError("sync.transport=ipc needs a learner rank for each part of each engine. Raise learner.ranks.")
    if recipe.sync.transport != "auto":
        return recipe.sync.transport
    if not recipe.uses_ray:
        return "direct"
    if not on_gpu:
        return "ray"
    return "ipc" if colocated else "nccl"


def threads(recipe: Recipe, nodes: list[ClusterNode]) -> int:
    """torch is many times slower when its threads outnumber the cores, so workers that overlap divide them."""
    settings = recipe.ray_settings
    if settings.cpus_per_worker or settings.address or nodes[0].cpus == float("inf"):
        return settings.cpus_per_worker or 1
    counts = recipe.engine.replicas * recipe.engine.tensor_parallel, recipe.learner.ranks
    return max(1, int(nodes[0].cpus) // (sum(counts) if recipe.max_staleness else max(counts)))


def bundles(recipe: Recipe, cpus: int) -> tuple[Bundle, ...]:
    """The bundles that the run needs, largest first. `cpus` is the number for each worker."""
    gpu, width = int(recipe.device != "cpu"), recipe.engine.tensor_parallel
    if gpu and recipe.engine.colocate:
        return tuple(
            Bundle(2 * width * cpus, width, tuple(range(width * replica, width * (replica + 1))), replica)
            for replica in range(recipe.engine.replicas)
        )
    engines = [Bundle(width * cpus, gpu * width, replica=replica) for replica in range(recipe.engine.replicas)]
    return (*engines, *(Bundle(cpus, gpu, (rank,)) for rank in range(recipe.learner.ranks)))


def gpus_used(recipe: Recipe) -> int:
    if recipe.device == "cpu":
        return 0
    parts, ranks = recipe.engine.replicas * recipe.engine.tensor_parallel, recipe.learner.ranks
    return max(parts, ranks) if recipe.engine.colocate else parts + ranks


def placement_problem(recipe: Recipe, shape: "ModelShape", nodes: list[ClusterNode]) -> str | None:
    engine, width = recipe.engine, recipe.engine.tensor_parallel
    if shape.attention_heads % width:
        return f"engine.tensor_parallel must divide the model's {shape.attention_heads} attention heads."
    for heads in {layer.attention.key_heads for layer in shape.layers if layer.attention}:
        if heads % width and width % heads:
            return f"engine.tensor_parallel must divide the model's {heads} key heads, or be a multiple of that."
    if recipe.device != "cpu" and engine.colocate and engine.replicas * width != recipe.learner.ranks:
        return (
            "colocated engines share the learner's GPUs, so engine.replicas x engine.tensor_parallel must equal "
            f"learner.ranks ({recipe.learner.ranks}). Change one of them, or set engine.colocate=false."
        )
    return _lack_of_room(recipe, bundles(recipe, threads(recipe, nodes)), nodes)


def _lack_of_room(recipe: Recipe, wanted: tuple[Bundle, ...], nodes: list[ClusterNode]) -> str | None:
    # A private Ray instance is given as many logical CPUs as the run asks for.
    counts_cpus = bool(recipe.ray_settings.address)
    free = [[node.cpus if counts_cpus else float("inf"), node.gpus] for node in nodes]
    for bundle in wanted:
        room = next((each for each in free if each[0] >= bundle.cpus and each[1] >= bundle.gpus), None)
        if room is None:
            needs, have = f"{gpus_used(recipe)} GPUs", f"{sum(node.gpus for node in nodes)} GPUs"
            if (cpus := sum(node.cpus for node in nodes)) < float("inf") and counts_cpus:
                needs, have = f"{needs} and {sum(each.cpus for each in wanted)} CPUs", f"{have} and {cpus:g} CPUs"
            return (
                f"the placement cannot fit. It needs {needs}, with each engine on one node, and the {len(nodes)} "
                f"node(s) have {have}. Lower learner.ranks, engine.replicas or engine.tensor_parallel"
                f"{', or set engine.colocate=true' if bundle.gpus and not recipe.engine.colocate else ''}."
            )
        room[0] -= bundle.cpus
        room[1] -= bundle.gpus
    return None


def described(recipe: Recipe) -> list[str]:
    engine, learner = recipe.engine, recipe.learner
    where = "in this process" if not recipe.uses_ray else f"on Ray ({recipe.ray_settings.address or 'private'})"
    zero = f", ZeRO-{learner.zero_stage}" if learner.backend == "deepspeed" else ""
    lines = [f"{recipe.device}, {recipe.dtype}, {where}", f"learner: {learner.backend}{zero}, {learner.ranks} rank(s)"]
    if shares_weights(recipe):
        return [*lines, "engine: torch, on the learner's own weights"]
    return [
        *lines,
        f"engine: {engine.backend}, {engine.replicas} replica(s) of {engine.tensor_parallel} part(s), "
        f"{'colocated' if engine.colocate else 'on devices of their own'}",
        f"weight sync: {transport(recipe)}, max_staleness {recipe.max_staleness}",
    ]
