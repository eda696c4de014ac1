"""The machines to plan for: this one, a Ray cluster's, or those that `--gpus` describes."""

import math
import os
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from verihub.core.errors import InputError, VerihubError, describe
from verihub.sandbox.pool import available_cores

GB = 1e9
_GPUS_IN_A_NODE, _MOST_GPUS = 8, 65_536


@dataclass(frozen=True)
class ClusterNode:
    cpus: float
    gpus: int
    memory: float
    """The host's memory. This and `cpus` are infinite for a node that `--gpus` describes."""
    gpu_memory: float | None = None
    """The memory of each GPU, if it is known."""
    bfloat16: bool = True
    gpu_name: str = ""


class Card(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    """The memory sizes in which the card is sold, in GB."""
    teraflops: float
    """The peak speed of dense 16-bit arithmetic."""
    terabytes_a_second: float
    bfloat16: bool = True


# The makers' figures. A GPU with no name is taken for the first card here that is nearest to it in memory.
_CARDS = (
    Card("H100", (80,), 989, 3.35),
    Card("H200", (141,), 989, 4.8),
    Card("H800", (80,), 989, 3.35),
    Card("B200", (180,), 2250, 8.0),
    Card("A100", (40, 80), 312, 1.8),
    Card("A800", (40, 80), 312, 1.8),
    Card("L40S", (48,), 362, 0.86),
    Card("L40", (48,), 181, 0.86),
    Card("A40", (48,), 150, 0.7),
    Card("A6000", (48,), 155, 0.77),
    Card("4090", (24,), 165, 1.0),
    Card("5090", (32,), 210, 1.8),
    Card("3090", (24,), 71, 0.94),
    Card("A10G", (24,), 70, 0.6),
    Card("A10", (24,), 125, 0.6),
    Card("L4", (24,), 121, 0.3),
    Card("H20", (96,), 148, 4.0),
    Card("T4", (16,), 65, 0.32, bfloat16=False),
    Card("V100", (16, 32), 125, 0.9, bfloat16=False),
)
_FORMS = "Write GPUS x GB, as in 1x24, 8x80 or 8xH100, or NODES x GPUS x GB, as in 2x8x80."
_COUNTS = re.compile(r"(?:(\d{1,9})\s*x\s*)?(\d{1,9})\s*(?:x\s*|\s+(?=(?!gi?b?$)[a-z]))(.+)", re.ASCII)
_AS_IN_SLURM = re.compile(r"^(?:gpu:)?([a-z][^:]*):(\d{1,9})$", re.ASCII)
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(gib|gb|g)?", re.ASCII)
_TRIMMINGS = re.compile(r"nvidia|geforce|tesla|rtx|gpus?|(?<![a-z])(?:sxm\d?|pcie|hbm\d?e?)")


def _named_card(text: str) -> Card | None:
    words = re.findall(r"[a-z0-9]+", text.lower())
    return next((card for card in _CARDS if card.name.lower() in words), None)


def card_of(node: ClusterNode) -> Card:
    def distance(card: Card) -> float:
        return min(abs(size * GB - (node.gpu_memory or 0)) for size in card.sizes)

    return _named_card(node.gpu_name) or min((card for card in _CARDS if card.bfloat16 == node.bfloat16), key=distance)


def described_nodes(text: str) -> list[ClusterNode]:
    """Parse the value of `--gpus`. Unless it gives a count of nodes, each node has eight GPUs."""
    written = re.sub(r"[×*]", "x", text.strip().lower())  # noqa: RUF001
    written = _AS_IN_SLURM.sub(r"\2x\1", written)
    counts = _COUNTS.fullmatch(written)
    if not counts and written.isdecimal():
        raise InputError(f"--gpus {text} does not say both how many GPUs there are and how large. {_FORMS}")
    nodes, count, kind = counts.groups() if counts else (None, "1", written)
    node, total = _described_gpu(kind, text), int(nodes or 1) * int(count)
    if not 1 <= total <= _MOST_GPUS:
        raise InputError(f"--gpus {text} is {total:,} GPUs, and a plan is for 1 to {_MOST_GPUS:,}. {_FORMS}")
    return filled_nodes(replace(node, gpus=int(count) if nodes else _GPUS_IN_A_NODE), total)


def _described_gpu(kind: str, text: str) -> ClusterNode:
    kind = _TRIMMINGS.sub(" ", kind)
    card = _named_card(kind)
    rest = (kind.replace(card.name.lower(), " ", 1) if card else kind).strip(" -_:()")
    if size := _SIZE.fullmatch(rest):
        memory = float(size[1]) * (2**30 if size[2] == "gib" else GB)
    elif card and not rest and len(card.sizes) == 1:
        memory = card.sizes[0] * GB
    elif card and not rest:
        choices = " or ".join(f"{card.name}-{each}" for each in card.sizes)
        raise InputError(f"--gpus {text}: the {card.name} comes in several sizes. Write {choices}.")
    else:
        known = ", ".join(card.name for card in _CARDS)
        raise InputError(f"cannot read --gpus {text!r:.60}. {_FORMS} The known names are {known}.")
    if card and not any(0.8 <= memory / GB / size <= 1.2 for size in card.sizes):
        sizes = " or ".join(map(str, card.sizes))
        raise InputError(f"--gpus {text} gives each {card.name} {memory / GB:g} GB, and one has {sizes}. {_FORMS}")
    if not 1 <= memory / GB <= 1024:
        raise InputError(f"--gpus {text} gives each GPU {memory / GB:g} GB, which none has. {_FORMS}")
    return ClusterNode(math.inf, 1, math.inf, memory, card is None or card.bfloat16, card.name if card else "")


def filled_nodes(node: ClusterNode, gpus: int) -> list[ClusterNode]:
    """Make enough copies of `node` to hold `gpus` GPUs in all."""
    return [replace(node, gpus=min(node.gpus, gpus - before)) for before in range(0, gpus, node.gpus)]


def smallest_gpu(nodes: list[ClusterNode]) -> ClusterNode:
    """The node whose GPUs have the least memory. A plan is for that node, since Ray may put any worker on it."""
    return min((node for node in nodes if node.gpus), key=lambda node: node.gpu_memory or math.inf)


def this_node(device: str = "auto") -> ClusterNode:
    """Describe this machine. If `device` is cpu its GPUs are left out, since asking for them starts CUDA."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    node = ClusterNode(available_cores(), 0, memory)
    if device == "cpu":
        return node
    import torch

    if not (gpus := [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]):
        return node
    index = int(device.partition(":")[2] or 0)
    gpu = gpus[index] if index < len(gpus) else gpus[0]
    return replace(node, gpus=len(gpus), gpu_memory=gpu.total_memory, bfloat16=gpu.major >= 8, gpu_name=gpu.name)


def cluster_nodes(device: str, wait_seconds: float) -> list[ClusterNode]:
    """Describe the nodes of the Ray cluster. Ray does not know a GPU's memory, so each node is asked."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def ask(node_id: str) -> Any:
        # A task that holds no GPU sees all of its node's. Its process ends after the call, and CUDA with it.
        task = ray.remote(num_cpus=0, max_calls=1)(this_node)
        return task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)).remote()

    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    asked = {node_id: ask(node_id) for node_id, has in alive.items() if has.get("GPU") and device != "cpu"}
    try:
        answers = dict(zip(asked, ray.get(list(asked.values()), timeout=wait_seconds), strict=True))
    except ray.exceptions.RayError as error:
        raise VerihubError(
            f"a node of the Ray cluster did not say what GPUs it has ({describe(error):.400}). Every node needs the "
            "same verihub environment."
        ) from None
    return [
        replace(
            answers.get(node_id) or ClusterNode(0, 0, has.get("memory", 0)),
            cpus=has.get("CPU", 0),
            gpus=int(has.get("GPU", 0)),
        )
        for node_id, has in sorted(alive.items())
    ]
