"""What a recipe needs of the machines, and whether they have it. Nothing here loads weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from verihub.core.errors import InputError
from verihub.models.settings import ModelSettings
from verihub.trainer.config.recipe import Recipe

if TYPE_CHECKING:
    from verihub.models.tokenizer import ModelShape

_GB = 1e9
Transport = Literal["direct", "ray", "files", "nccl", "ipc"]


@dataclass(frozen=True)
class ClusterNode:
    cpus: float
    gpus: int
    memory: float
    gpu_memory: float | None = None
    """Of each GPU, where it is known."""
    bfloat16: bool = True


@dataclass(frozen=True)
class Bundle:
    """Resources that must be on one node, and the workers that share them."""

    cpus: int
    gpus: int
    ranks: tuple[int, ...] = ()
    replica: int | None = None


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    """With its device, dtype and colocation settled."""
    max_length: int
    transport: Transport
    threads: int
    """For each worker."""
    bundles: tuple[Bundle, ...]
    learner_bytes: float
    engine_bytes: float
    """The least that one rank, and one tensor-parallel part of an engine, holds on its device."""

    @property
    def shares_weights(self) -> bool:
        """Whether the engine reads the learner's own weights, and so needs no sync."""
        return not self.engine_bytes

    def describe(self) -> list[str]:
        recipe, engine, learner = self.recipe, self.recipe.engine, self.recipe.learner
        where = "in this process" if not recipe.uses_ray else f"on Ray ({recipe.ray_settings.address or 'private'})"
        zero = f", ZeRO-{learner.zero_stage}" if learner.backend == "deepspeed" else ""
        lines = [
            f"{recipe.device}, {recipe.dtype}, {where}",
            f"learner: {learner.backend}{zero}, {learner.ranks} rank(s) of at least {self.learner_bytes / _GB:.1f} GB",
        ]
        if not self.engine_bytes:
            return [*lines, "engine: torch, on the learner's own weights"]
        return [
            *lines,
            f"engine: {engine.backend}, {engine.replicas} replica(s) of {engine.tensor_parallel} part(s) of at least "
            f"{self.engine_bytes / _GB:.1f} GB, {'colocated' if engine.colocate else 'on devices of their own'}",
            f"weight sync: {self.transport}, max_staleness {recipe.max_staleness}",
        ]


def make_plan(recipe: Recipe, shape: "ModelShape", max_length: int, nodes: list[ClusterNode]) -> Plan:
    """Raises InputError for a placement that cannot fit."""
    recipe = _settled(recipe, nodes)
    engine, on_gpu = recipe.engine, recipe.device != "cpu"
    if shape.attention_heads % engine.tensor_parallel:
        raise InputError(f"engine.tensor_parallel must divide the model's {shape.attention_heads} attention heads")
    if on_gpu and engine.colocate and engine.replicas * engine.tensor_parallel != recipe.learner.ranks:
        raise InputError(
            "colocated engines share the learner's GPUs, so engine.replicas x engine.tensor_parallel must equal "
            f"learner.ranks ({recipe.learner.ranks}). Change one of them, or set engine.colocate=false."
        )
    threads = _threads(recipe, nodes)
    bytes_each = 2 if recipe.dtype == "bfloat16" else 4
    has_copy = recipe.uses_ray or engine.backend == "vllm" or recipe.learner.backend == "deepspeed"
    plan = Plan(
        recipe,
        max_length,
        _transport(recipe),
        threads,
        _bundles(recipe, threads),
        _learner_bytes(recipe, shape.parameters, bytes_each),
        has_copy * shape.parameters * bytes_each / engine.tensor_parallel,
    )
    _check_fit(plan, nodes)
    _check_memory(plan, nodes)
    return plan


def settled_compute(settings: ModelSettings, nodes: list[ClusterNode]) -> dict[str, str]:
    """The device and the dtype, with `auto` decided."""
    gpus = sum(node.gpus for node in nodes)
    device = ("cuda" if gpus else "cpu") if settings.device == "auto" else settings.device
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise InputError(f"device={device}, but there are {gpus} GPUs. Set device=cpu.")
    fast_bfloat16 = device != "cpu" and all(node.bfloat16 for node in nodes)
    dtype = ("bfloat16" if fast_bfloat16 else "float32") if settings.dtype == "auto" else settings.dtype
    return {"device": device, "dtype": dtype}


def _settled(recipe: Recipe, nodes: list[ClusterNode]) -> Recipe:
    compute = settled_compute(recipe, nodes)
    if ":" in compute["device"] and (recipe.uses_ray or recipe.engine.backend == "vllm"):
        raise InputError("Ray and vLLM pick their own GPUs. Set device=cuda, and choose with CUDA_VISIBLE_DEVICES.")
    colocate = not recipe.uses_ray if recipe.engine.colocate is None else recipe.engine.colocate
    engine = recipe.engine.model_copy(update={"colocate": colocate})
    return recipe.model_copy(update={**compute, "engine": engine})


def _transport(recipe: Recipe) -> Transport:
    on_gpu, colocated = recipe.device != "cpu", recipe.engine.colocate
    if recipe.sync.transport == "ipc" and on_gpu and not colocated:
        raise InputError(
            "sync.transport=ipc passes weights within a GPU, so it needs engine.colocate=true. "
            "Engines on GPUs of their own take sync.transport=nccl."
        )
    if recipe.sync.transport != "auto":
        return recipe.sync.transport
    if not recipe.uses_ray:
        return "direct"
    if not on_gpu:
        return "ray"
    return "ipc" if colocated else "nccl"


def _threads(recipe: Recipe, nodes: list[ClusterNode]) -> int:
    """torch is many times slower when its threads outnumber the cores, so workers that overlap divide them."""
    settings = recipe.ray_settings
    if settings.cpus_per_worker or settings.address:
        return settings.cpus_per_worker or 1
    counts = recipe.engine.replicas * recipe.engine.tensor_parallel, recipe.learner.ranks
    return max(1, int(nodes[0].cpus) // (sum(counts) if recipe.max_staleness else max(counts)))


def _bundles(recipe: Recipe, threads: int) -> tuple[Bundle, ...]:
    gpu, width = int(recipe.device != "cpu"), recipe.engine.tensor_parallel
    if gpu and recipe.engine.colocate:
        return tuple(
            Bundle(2 * width * threads, width, tuple(range(width * replica, width * (replica + 1))), replica)
            for replica in range(recipe.engine.replicas)
        )
    engines = [Bundle(width * threads, gpu * width, replica=replica) for replica in range(recipe.engine.replicas)]
    return (*engines, *(Bundle(threads, gpu, (rank,)) for rank in range(recipe.learner.ranks)))


def _learner_bytes(recipe: Recipe, parameters: int, bytes_each: int) -> float:
    """Weights, gradients and Adam's state, for the policy and any critic, and a reference. Activations come on top."""
    settings, algorithm, offloads = recipe.learner, recipe.algorithm, recipe.device != "cpu"
    if settings.backend == "torch":
        trained: float = bytes_each if recipe.lora else 16
        copied = bytes_each if recipe.lora else 4
    else:
        on_device = not (offloads and settings.offload == "all")
        weights = on_device * bytes_each / settings.ranks ** (settings.zero_stage == 3)
        gradients = bytes_each / settings.ranks ** (settings.zero_stage > 1)
        state = 0 if recipe.lora or (offloads and settings.offload != "none") else gradients + 12 / settings.ranks
        trained, copied = weights + state, bytes_each
    has_copy = bool(algorithm.kl_coef and (algorithm.reference_every or not recipe.lora))
    return parameters * (trained * (1 + algorithm.has_critic) + copied * has_copy)


def _check_fit(plan: Plan, nodes: list[ClusterNode]) -> None:
    # A private Ray instance is given as many logical CPUs as the run asks for.
    counts_cpus = bool(plan.recipe.ray_settings.address)
    free = [[node.cpus if counts_cpus else float("inf"), node.gpus] for node in nodes]
    for bundle in plan.bundles:  # They are in order of size.
        room = next((each for each in free if each[0] >= bundle.cpus and each[1] >= bundle.gpus), None)
        if room is None:
            cpus, gpus = (sum(getattr(each, name) for each in plan.bundles) for name in ("cpus", "gpus"))
            have = ", ".join(f"{node.gpus} GPUs and {node.cpus:g} CPUs" for node in nodes)
            raise InputError(
                f"the placement cannot fit. It needs {gpus} GPUs and {cpus} CPUs, with each engine on one node, and "
                f"the nodes have {have}. Lower learner.ranks, engine.replicas or engine.tensor_parallel"
                f"{', or set engine.colocate=true' if gpus and not plan.recipe.engine.colocate else ''}."
            )
        room[0] -= bundle.cpus
        room[1] -= bundle.gpus


def _check_memory(plan: Plan, nodes: list[ClusterNode]) -> None:
    recipe = plan.recipe
    if recipe.device == "cpu":
        parts = recipe.engine.replicas * recipe.engine.tensor_parallel
        needed = plan.learner_bytes * recipe.learner.ranks + plan.engine_bytes * parts
        available, place = sum(node.memory for node in nodes), "of memory"
    else:
        both = plan.learner_bytes, plan.engine_bytes
        needed = sum(both) if recipe.engine.colocate else max(both)
        available, place = max(node.gpu_memory or float("inf") for node in nodes), "on a GPU"
    if needed > available:
        raise InputError(
            f"{recipe.model} needs at least {needed / _GB:.0f} GB {place}, and there are {available / _GB:.0f}. "
            "Use lora, or learner.backend=deepspeed with more learner.ranks, a higher zero_stage or offload."
        )
