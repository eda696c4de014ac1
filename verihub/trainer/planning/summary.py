"""A whole plan as one record, which is what `verihub plan --json` prints. docs/planning.md describes its keys."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from verihub.core.types import Record
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning import engine_memory, layout, learner_memory
from verihub.trainer.planning.advice import advice
from verihub.trainer.planning.costs import host_memory, step_time
from verihub.trainer.planning.estimate import Estimate, estimate
from verihub.trainer.planning.hardware import GB, ClusterNode, smallest_gpu
from verihub.trainer.planning.judges import LocalJudge, local_judges
from verihub.trainer.planning.learner_memory import Parts
from verihub.trainer.planning.workload import longest_sequence

if TYPE_CHECKING:
    from verihub.models.shape import ModelShape

PARTS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "optimiser",
    "reference": "reference model",
    "critic": "critic",
    "activations": "activations",
    "logits": "logits",
    "zero_buffers": "ZeRO's buffers",
    "sync_bucket": "sync buckets",
    "engine_weights": "engine's weights",
    "engine_working": "engine's working memory",
    "kv_cache": "KV cache",
    "judges": "judges and reward models",
    "cuda_overhead": "CUDA and NCCL",
    "reserve": "reserve",
}
"""The parts of a GPU's memory, each with its label in the table."""


def plan_summary(recipe: Recipe, shape: "ModelShape", nodes: list[ClusterNode]) -> Record:
    settled = layout.settled(recipe, nodes)
    on_gpu, transport = settled.device != "cpu", layout.transport(settled)
    judges = local_judges(recipe) if on_gpu else ()
    found = estimate(recipe, shape, longest_sequence(recipe, shape), nodes, judges)
    work, gpus = found.work, sum(node.gpus for node in nodes)
    changes = advice(recipe, found, nodes, judges) if found.is_cramped or not found.fits else []
    settings: Record = {"device": settled.device, "dtype": settled.dtype, "engine.colocate": settled.engine.colocate}
    settings |= {"engine.gpu_memory": found.share} if found.share and found.share <= 1 else {}
    settings |= {} if layout.shares_weights(settled) or transport == "direct" else {"sync.transport": transport}
    time = step_time(found, nodes, judges) if on_gpu and found.fits else None
    return {
        "fits": found.fits,
        "problems": found.problems,
        "changes": [asdict(change) for change in changes],
        "warnings": [*cautions(found, nodes, judges), *_about_the_hardware(settled, nodes), *_uncounted(settled)],
        "model": {"name": recipe.model, "parameters": shape.parameters, "trained": work.trained},
        "hardware": {
            "nodes": len(nodes),
            "gpus": gpus,
            "gpus_used": layout.gpus_used(settled),
            "memory_gb": _gb(found.available or 0),
        },
        "placement": layout.described(settled),
        "settings": settings,
        "tokens": {"sequence": work.sequence, "micro_batch": work.micro_batch},
        "memory_gb": {name: _in_gb(dict.fromkeys(PARTS, 0.0) | parts) for name, parts in found.phases.items()},
        "peak_gb": {name: _gb(sum(parts.values())) for name, parts in found.phases.items()},
        "cache": found.cache and asdict(found.cache),
        "host_memory_gb": _in_gb(host_memory(work, nodes)) if on_gpu else None,
        "disk_gb": _in_gb({"checkpoint": learner_memory.checkpoint(work), "model": shape.parameters * work.itemsize}),
        "step": time
        and {
            "seconds": round(time.total, 1),
            "parts": {name: round(seconds, 1) for name, seconds in time.seconds.items() if seconds},
            "steps": recipe.steps,
            "assumptions": time.assumptions,
        },
    }


def cautions(found: Estimate, nodes: list[ClusterNode], judges: tuple[LocalJudge, ...]) -> list[str]:
    """Warnings about an estimate that do not stop the run."""
    if not (cache := found.cache):
        return []
    remarks = [judge.remark for judge in judges if judge.remark]
    if found.fits and cache.is_cramped:
        remarks.append(
            f"the cache holds only {cache.replies} replies of full length, of the {cache.wanted} that a replica could "
            "sample at once, so sampling will be slow."
        )
    needed = sum(host_memory(found.work, nodes, at_least=True).values())
    if needed > (memory := smallest_gpu(nodes).memory):
        remarks.append(f"a node may need {needed / GB:,.0f} GB of host memory, and has {memory / GB:,.0f}.")
    if getattr(found.work.shape.config, "quantization_config", None):
        remarks.append("the model is quantized, and its weights are counted as if it were not.")
    return remarks


def _about_the_hardware(recipe: Recipe, nodes: list[ClusterNode]) -> list[str]:
    used = layout.gpus_used(recipe)
    if not used:
        return ["this is for this machine's CPU, and counts no activations. For GPUs, pass --gpus without device=cpu."]
    if not smallest_gpu(nodes).bfloat16:
        return ["these GPUs have no bf16 and no flash attention, and CUDA 13 needs a T4 or anything newer."]
    if len(nodes) > 1 and used > nodes[0].gpus and not recipe.ray_settings.address:
        return [f"{used} GPUs are on several nodes, so the run needs a Ray cluster: add ray=auto."]
    return []


def _uncounted(recipe: Recipe) -> list[str]:
    names = sorted(recipe.engine.options.keys() - engine_memory.COUNTED_OPTIONS)
    return [f"the figures take no account of engine.options.{name}." for name in names]


def _gb(size: float) -> float:
    return round(size / GB, 3)


def _in_gb(parts: Parts) -> dict[str, float]:
    return {name: _gb(size) for name, size in parts.items()}
