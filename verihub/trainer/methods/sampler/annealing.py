"""EAD: a temperature that falls along each reply."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from verihub.core.types import Group, Record
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.sampler.settings import Anneal
from verihub.trainer.setup import Setup


class Annealed(Method):
    def __init__(self, recipe: Recipe, setup: Setup, settings: Anneal) -> None:
        super().__init__(recipe, setup)
        self._settings = settings

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        return await inner(list(map(self._annealed, draws)))

    def _annealed(self, draw: Draw) -> Draw:
        assert draw.sampling
        return draw._replace(sampling=replace(draw.sampling, annealing=self._settings.after(self.run.step - 1)))

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        lengths = [turn.length for scored in batch for each in scored.group.unaided for turn in each.turns]
        if not lengths:
            return {}
        annealing, last = self._settings.after(self.run.step - 1), max(lengths) - 1
        if last < annealing.warmup or annealing.factor(last) >= 1 > annealing.floor:
            self.warn_once(
                f"No reply of step {self.run.step} was long enough for its temperature to fall under the "
                "environment's. For short replies, lower decay, decay_growth and warmup under "
                "algorithm.sampler.anneal.",
                kind="too short",
            )
        return {"final_factor": fmean(annealing.factor(length - 1) for length in lengths)}
