"""Estimate the host memory that a run needs, and the time of a step."""

import math
from typing import NamedTuple

from verihub.trainer.config.recipe import Recipe
from verihub.trainer.planning import engine_memory, learner_memory
from verihub.trainer.planning.estimate import Estimate
from verihub.trainer.planning.hardware import GB, ClusterNode, card_of, smallest_gpu
from verihub.trainer.planning.judges import LocalJudge
from verihub.trainer.planning.layout import gpus_used, shares_weights, transport
from verihub.trainer.planning.learner_memory import Parts, summed
from verihub.trainer.planning.workload import Workload, most_replies

_A_PROCESS = 3 * GB
"""The host memory of a process that has loaded torch and CUDA's libraries."""
_OF_PEAK_FLOPS, _OF_PEAK_BANDWIDTH = 0.35, 0.6
_IN_A_NODE, _BETWEEN_NODES, _THROUGH_THE_HOST, _A_SYNC = 100 * GB, 50 * GB, 10 * GB, 5 * GB
"""The speeds of links, in bytes a second."""
_A_LAYER = {"vllm": 1e-4, "torch": 1e-3}
"""The least seconds that an engine takes over one layer, for a token."""


def host_memory(work: Workload, nodes: list[ClusterNode], *, at_least: bool = False) -> Parts:
    """The peak host memory of the node with the most learner ranks, whether at loading or during the run.

    `at_least` leaves out a checkpoint's copy, since a rank writes from its GPU where the host has no room for that.
    """
    recipe, engine = work.recipe, work.recipe.engine
    ranks = min(recipe.learner.ranks, max(node.gpus for node in nodes))
    sleepers = ranks if engine.colocate and not shares_weights(recipe) else 0
    processes = {"processes": _A_PROCESS * (1 + recipe.uses_ray * (ranks + sleepers))}
    loading: Parts = {"loading_the_model": _loaded_copies(work, ranks) * work.shape.parameters * work.weight_itemsize}
    copies_state = not at_least and recipe.learner.offload == "none"  # Offloaded state is written from where it is.
    running = {
        "offloaded": ranks * learner_memory.offloaded(work),
        "checkpoint_copy": copies_state * ranks * learner_memory.checkpoint(work) / recipe.learner.ranks,
        "sleeping_engines": sleepers * engine_memory.weights(work),
    }
    return summed(processes, max(loading, running, key=lambda parts: sum(parts.values())))


def _loaded_copies(work: Workload, ranks: int) -> int:
    """Ranks share the mapped files, unless loading converts the weights or fuses experts. Each has a critic."""
    stored = getattr(work.shape.config, "dtype", None)
    is_mapped = getattr(stored, "itemsize", None) == work.weight_itemsize
    is_mapped &= not any(layer.expert_parameters for layer in work.shape.layers)
    has_critic = work.critic > 0 and work.recipe.learner.backend == "deepspeed"
    return (1 if is_mapped else ranks) + ranks * has_critic


class StepTime(NamedTuple):
    seconds: dict[str, float]
    total: float
    assumptions: str


def step_time(found: Estimate, nodes: list[ClusterNode], judges: tuple[LocalJudge, ...]) -> StepTime:
    work, recipe, card = found.work, found.work.recipe, card_of(smallest_gpu(nodes))
    # Without tensor cores, fp32 is about eight times slower.
    flops = card.teraflops * 1e12 * _OF_PEAK_FLOPS / (1 if work.itemsize == 2 else 8)
    prompt, reply = work.prompt / 4, work.reply / 2
    spans_nodes = gpus_used(recipe) > max(node.gpus for node in nodes)
    link = _BETWEEN_NODES if spans_nodes else _IN_A_NODE
    sync_rate = _A_SYNC if transport(recipe) in ("direct", "ipc", "nccl") else _A_SYNC / 5
    seconds = {
        "sampling": _sampling(found, prompt, reply, flops, card.terabytes_a_second * 1e12 * _OF_PEAK_BANDWIDTH),
        "judging": work.sampled * (prompt + reply) * 2 * sum(judge.parameters for judge in judges) / flops,
        "learning": max(_learning(work, stage, prompt, reply, flops, link) for stage in work.stages),
        "sync": 0 if shares_weights(recipe) else work.shape.parameters * work.itemsize / sync_rate,
    }
    collecting = seconds["sampling"] + seconds["judging"]
    both = max(collecting, seconds["learning"]) if recipe.max_staleness else collecting + seconds["learning"]
    assumptions = (
        f"{work.sampled:,} replies of {reply:,.0f} tokens on average, half their limit, to prompts of {prompt:,.0f}. "
        f"Each GPU is taken as NVIDIA's {card.name}, at {_OF_PEAK_FLOPS:.0%} of its {card.teraflops:,.0f} TFLOP/s and "
        f"{_OF_PEAK_BANDWIDTH:.0%} of its {card.terabytes_a_second:g} TB/s, with {link / GB:.0f} GB/s between GPUs. "
        "Other verifiers, tools, evaluations and checkpoints take no time. No GPU has been timed."
    )
    return StepTime(seconds, both + seconds["sync"], assumptions)


def _forward_flops(work: Workload, context: float) -> float:
    """The FLOPs of a forward pass for one token that attends to `context` tokens."""
    layers = [layer.attention for layer in work.shape.layers if layer.attention]
    attention = sum(4 * each.queries * min(context, each.window or context) for each in layers)
    return 2 * work.shape.active_parameters + attention


def _sampling(found: Estimate, prompt: float, reply: float, flops: float, bandwidth: float) -> float:
    """Each decoding step reads the weights and the cache of every running reply, and the longest reply ends last."""
    work, engine, context = found.work, found.work.recipe.engine, prompt + reply / 2
    replies, cached = work.sampled / engine.replicas, engine_memory.vllm_cache(work, context)
    at_once = max(1, min(engine_memory.rows(work), found.phases["sampling"].get("kv_cache", 0) / max(cached, 1)))
    steps: float = max(work.reply, replies * reply / at_once)
    if engine.backend == "torch":  # It finishes a batch before it begins the next.
        steps = work.reply * math.ceil(replies / at_once)
    weights = work.shape.parameters * work.itemsize / engine.tensor_parallel
    a_step = max(weights / bandwidth, len(work.shape.layers) * _A_LAYER[engine.backend])
    tokens = replies * (reply + prompt / work.smallest_group)
    computing = tokens * _forward_flops(work, context) / engine.tensor_parallel / flops
    return max(steps * a_step, computing) + replies * reply * cached / bandwidth


def _learning(work: Workload, stage: Recipe, prompt: float, reply: float, flops: float, link: float) -> float:
    algorithm, settings = stage.algorithm, stage.learner
    tokens = stage.rollout.groups * (prompt + most_replies(stage) * reply) / settings.ranks
    # In forward passes. A backward pass is two, or one where the weights are frozen.
    trained = algorithm.epochs * (1 + algorithm.has_critic + bool(algorithm.self_score))
    scored = 1 - 1 / algorithm.updates_per_step + algorithm.has_critic + bool(algorithm.kl_coef)
    terms = algorithm.rare_tokens, algorithm.entropy_anchor, algorithm.mastered_tokens, algorithm.self_score
    scored += sum(map(bool, terms))
    passes = trained * ((2 if work.adapter else 3) + settings.gradient_checkpointing) + scored
    computing = tokens * passes * _forward_flops(work, prompt + reply / 2) / flops
    gathered = (settings.zero_stage == 3) * (2 * trained + scored) * work.shape.parameters * work.itemsize
    moved = (gathered + trained * work.trained * 4) * tokens / work.micro_batch
    offloading = (settings.offload != "none") * moved / settings.ranks / _THROUGH_THE_HOST
    return max(computing, (settings.ranks > 1) * moved / link) + offloading
