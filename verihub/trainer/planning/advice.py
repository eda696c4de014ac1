"""What to change when a recipe does not fit. Each change is a list of overrides that was estimated to fit."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.config.recipe_files import set_key
from verihub.trainer.planning.costs import host_memory, step_time
from verihub.trainer.planning.estimate import USEFUL_REPLIES, Estimate, estimate
from verihub.trainer.planning.hardware import GB, ClusterNode, filled_nodes, smallest_gpu
from verihub.trainer.planning.judges import LocalJudge
from verihub.trainer.planning.layout import gpus_used, transport

Keys = dict[str, Any]

_MOST_GPUS = 1024
_HALVED = {"learner.micro_batch_tokens": 512, "learner.logit_chunk_tokens": 128, "engine.max_rows": USEFUL_REPLIES}
"""Settings that save memory when lowered, each with the lowest that is worth advising."""
_OFFLOADS: list[Keys] = [{}, {"learner.offload": "optimizer"}, {"learner.offload": "all"}]
_TORCH_ENGINE: Keys = {"engine.backend": "torch"}
_ZERO_3: Keys = {"learner.backend": "deepspeed", "learner.zero_stage": 3}


@dataclass(frozen=True)
class Change:
    overrides: list[str]
    gpus: str | None
    """The GPUs that the change needs, as `--gpus` takes them, or None if the present ones are enough."""
    effect: str

    def __str__(self) -> str:
        remarks = "; ".join(filter(None, [self.gpus and f"on {self.gpus} GPUs", self.effect]))
        return (" ".join(self.overrides) or "the recipe as it is") + (f"  ({remarks})" if remarks else "")


def advice(recipe: Recipe, found: Estimate, nodes: list[ClusterNode], judges: tuple[LocalJudge, ...]) -> list[Change]:
    """Changes that give a cache of a useful size, or if there are none, any that let the run start.

    `recipe` is as it was asked for, and `found` is its estimate.
    """
    roomy = _Search(recipe, found, nodes, judges, _needs_room=True).changes()
    return roomy if roomy or found.fits else _Search(recipe, found, nodes, judges, _needs_room=False).changes()


@dataclass(frozen=True)
class _Search:
    _recipe: Recipe
    _found: Estimate
    _nodes: list[ClusterNode]
    _judges: tuple[LocalJudge, ...]
    _needs_room: bool

    def changes(self) -> list[Change]:
        """Find up to three changes. None shortens replies or shrinks a step, and only LoRA alters what is learnt."""
        return [change for change in (self._in_full(), self._with_lora(), self._on_more_gpus()) if change]

    def _in_full(self) -> Change | None:
        offloads = [_ZERO_3 | each for each in _OFFLOADS[1:]] if self._found.work.recipe.device != "cpu" else []
        return self._first([{}, _ZERO_3, _TORCH_ENGINE, *offloads], self._nodes)

    def _with_lora(self) -> Change | None:
        ways = [{"lora": True} | each for each in ({}, _ZERO_3, _TORCH_ENGINE)]
        change = None if self._recipe.lora else self._first(ways, self._nodes)
        return change if change and "lora=true" in change.overrides else None

    def _on_more_gpus(self) -> Change | None:
        if not (used := gpus_used(self._found.work.recipe)) or self._found.available is None:
            return None
        gpu, have = smallest_gpu(self._nodes), sum(node.gpus for node in self._nodes)
        like = replace(gpu, gpus=max(8, gpu.gpus), cpus=float("inf"))
        doubled = [count for power in range(_MOST_GPUS.bit_length()) if (count := 2**power) > have]
        for count in [used] * (used > have) + doubled:
            nodes = filled_nodes(like, count)
            if change := self._first([{}, _ZERO_3], nodes):
                counts = f"{len(nodes)}x{like.gpus}" if like.gpus > 8 and len(nodes) > 1 else count
                needs_cluster = len(nodes) > 1 and not self._recipe.ray_settings.address
                overrides = change.overrides + ["ray=auto"] * needs_cluster
                return Change(overrides, f"{counts}x{self._found.available / GB:.4g}", change.effect)
        return None

    def _first(self, ways: list[Keys], nodes: list[ClusterNode]) -> Change | None:
        """Find the first way that fits with every small saving, and then drop the savings that it does not need."""
        savings = {key: min(lowest, self._now(key)) for key, lowest in _HALVED.items()}
        if self._recipe.engine.backend == "vllm":  # It takes as many rows as its cache holds.
            savings["engine.max_rows"] = self._recipe.engine.max_rows
        savings |= {"learner.gradient_checkpointing": True, "engine.gpu_memory": None}
        for way in ways:
            own = savings | ({"engine.max_rows": _HALVED["engine.max_rows"]} if "engine.backend" in way else {}) | way
            for placement in self._placements(nodes):
                if self._fits(own | placement, nodes):
                    keys = self._fewest(own, placement, nodes)
                    host = sum(host_memory(self._estimate(keys, nodes).work, nodes).values())
                    return Change([f"{key}={_typed(value)}" for key, value in keys.items()], None, _effect(keys, host))
        return None

    def _fewest(self, keys: Keys, placement: Keys, nodes: list[ClusterNode]) -> Keys:
        for key in reversed(list(keys)):
            without = {name: value for name, value in keys.items() if name != key}
            if self._fits(without | placement, nodes):
                keys = without
            while key in keys and key in _HALVED and self._fits(keys | {key: 2 * keys[key]} | placement, nodes):
                if 2 * keys[key] >= self._now(key):
                    break
                keys = keys | {key: 2 * keys[key]}
        return {key: value for key, value in (placement | keys).items() if value != self._now(key)}

    def _placements(self, nodes: list[ClusterNode]) -> Iterator[Keys]:
        """Yield the recipe's placement, and then those that use every GPU. Separate engines stay so if they can."""
        yield {}
        if self._found.work.recipe.device == "cpu":
            return
        gpus = sum(node.gpus for node in nodes)
        widths = sorted((1, 2, 4, 8), key=lambda width: width != self._recipe.engine.tensor_parallel)
        for is_colocated in (True,) if self._found.work.recipe.engine.colocate else (False, True):
            for width in widths:
                if replicas := gpus // width // (1 if is_colocated else 2):
                    yield self._placement(replicas, width, gpus, is_colocated=is_colocated)

    def _placement(self, replicas: int, width: int, gpus: int, *, is_colocated: bool) -> Keys:
        ranks = replicas * width if is_colocated else gpus - replicas * width
        keys: Keys = {"learner.backend": "deepspeed"} if ranks > 1 else {}
        keys |= {"learner.ranks": ranks, "engine.replicas": replicas, "engine.tensor_parallel": width}
        if width > 1:
            keys["engine.backend"] = "vllm"
        if is_colocated and (ranks > 1 or self._recipe.uses_ray):
            keys |= {"engine.colocate": True, "max_staleness": 0}
            keys |= {"sync.transport": "auto"} if self._recipe.sync.transport == "nccl" else {}
        return keys

    def _now(self, key: str) -> Any:
        value = self._recipe
        for name in key.split("."):
            value = getattr(value, name)
        return value

    def _estimate(self, keys: Keys, nodes: list[ClusterNode]) -> Estimate:
        """The keys are applied as overrides are."""
        settings, work = self._recipe.model_dump(exclude={"envs"}) | {"envs": dict(self._recipe.envs)}, self._found.work
        for key, value in keys.items():
            set_key(settings, key, value, Path.cwd())
        return estimate(Recipe.parse(settings, "advice"), work.shape, work.max_length, nodes, self._judges)

    def _fits(self, keys: Keys, nodes: list[ClusterNode]) -> bool:
        """Whether the recipe fits with these keys. If it fitted already, they must also make its step shorter."""
        with contextlib.suppress(InputError):
            transport((found := self._estimate(keys, nodes)).work.recipe)
            if not found.fits or (self._needs_room and found.is_cramped):
                return False
            return not self._found.fits or (
                step_time(found, nodes, self._judges).total < step_time(self._found, self._nodes, self._judges).total
            )
        return False


def _typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _effect(keys: Keys, host: float) -> str:
    effects = {
        "lora": "trains an adapter in place of the weights, and needs a higher optimizer.lr",
        "learner.offload": f"slower, and needs {host / GB:,.0f} GB of host memory on a node",
        "max_staleness": "no longer samples ahead",
    }
    return "; ".join(effect for key, effect in effects.items() if key in keys)
