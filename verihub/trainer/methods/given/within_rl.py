"""Given replies beside the policy's own: in its groups, after its failures, or to keep what it could do."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.runfolder import read_log, write_text
from verihub.core.types import Episode, Group, Record, TaskId
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.given.files import is_paid
from verihub.trainer.methods.given.settings import Given
from verihub.trainer.methods.given.supervised import GivenMethod
from verihub.trainer.samples import Sample, samples_of
from verihub.trainer.setup import Setup

logger = logging.getLogger(__name__)

_Stored = list[list[Any]]
"""An episode's samples, as JSON holds them."""


def has_failed(group: Group, min_reward: float | None) -> bool:
    """Whether no reply was right. A group that the verifier could not grade has not failed."""
    verdicts = [each.verdict for each in group.episodes if each.verdict.status == "ok"]
    return bool(verdicts) and not any(is_paid(each, min_reward) for each in verdicts)


def _stored(episode: Episode, env: str) -> _Stored:
    return [[s.prompt, s.tokens, list(s.sampled_logprobs), env, s.observations] for s in samples_of(episode.turns)]


def _token_mean(episodes: Iterable[_Stored], settings: Given) -> list[Sample]:
    """Samples whose losses add up to `weight` times the mean over their tokens."""
    rows = [row for episode in episodes for row in episode]
    weight = settings.weight / max(1, sum(len(row[1]) for row in rows))
    return [
        Sample(tuple(prompt), tuple(tokens), logprobs, 1.0, weight, env, None, told, settings.loss, kl_share=0.0)
        for prompt, tokens, logprobs, env, observations in rows
        for told in [tuple((before, tuple(each)) for before, each in observations)]
    ]


class _WithSolutions(GivenMethod):
    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        if not settings.own:
            self.solutions.require_some()

    async def demonstrations(self, draws: Sequence[Draw]) -> dict[int, Episode]:
        """The demonstrations that were found, by their draw's number. A file need not have one for each task."""
        groups = await self.solutions.groups([draw for draw in draws if not draw.task], self.run.step - 1)
        checked = self.checked(groups) if self.solutions.rows is None else groups
        return {group.draw: group.episodes[0] for group in checked if not group.is_dropped}


class InGroup(_WithSolutions):
    """A demonstration takes one place in its task's group, and counts in the baseline, as in RL-PLUS."""

    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        for name in (name for name, env in self.envs.items() if env.verifier.ranks_group):
            raise InputError(f"{name} ranks a group's replies, so a demonstration that is graded alone cannot join one")

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        given = await self.demonstrations(draws)
        groups = await inner([draw._replace(size=(draw.size or 0) - (draw.number in given)) for draw in draws])
        return [
            replace(group, episodes=(*group.episodes, given[group.draw])) if group.draw in given else group
            for group in groups
        ]

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        for scored in batch:
            for own in (own for own, each in enumerate(scored.group.episodes) if each.source == "given"):
                scored.objectives[own] = self.settings.loss
                # Under the supervised loss, a negative weight would push a reply down without any bound.
                if self.settings.loss == "supervised":
                    scored.advantages[own] = max(scored.advantages[own], 0)
                scored.advantages[own] *= self.settings.weight
                scored.targets.pop(own, None)
        return batch


class OnFailure(_WithSolutions):
    """The demonstrations of tasks that no reply solved wait for a supervised update of their own, as in ReLIFT."""

    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        self._waiting: list[_Stored] = []
        self._learnt = 0

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        groups = await inner(draws)
        failed = [d for d, group in zip(draws, groups, strict=True) if has_failed(group, self.settings.min_reward)]
        given = await self.demonstrations(failed)
        return [replace(g, set_aside=(*g.set_aside, given[g.draw])) if g.draw in given else g for g in groups]

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        for group in (scored.group for scored in batch):
            self._waiting += [_stored(each, group.id.env) for each in group.set_aside if each.source == "given"]
        return batch

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        size = self.settings.batch
        self._learnt = len(self._waiting) // size * size
        due, self._waiting = self._waiting[: self._learnt], self._waiting[self._learnt :]
        return [*updates, *(_token_mean(due[at : at + size], self.settings) for at in range(0, len(due), size))]

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        return {"learnt": self._learnt, "waiting": len(self._waiting)}

    def state(self) -> Record:
        return {"waiting": list(self._waiting)}

    def restore(self, state: Record) -> None:
        self._waiting = list(state["waiting"])


class Retention(Method):
    """Tasks that the stage's first policy solves get no RL. It is held near its replies to them, as in DPH-RL."""

    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        self._settings = settings
        self._is_surveyed = False
        self._kept: dict[TaskId, _Stored] = {}

    async def start(self) -> None:
        path = self.run.folder.path / f"retained-{self.first_step}.jsonl"
        if not self._is_surveyed:
            found = await self._survey(
                self._settings.survey or (self.last_step + 1 - self.first_step) * self.recipe.rollout.groups
            )
            write_text(path, "".join(json.dumps(each) + "\n" for each in found))
        elif not path.is_file():
            raise InputError(f"{path} is missing, and the run cannot go on without the replies that it held")
        self._kept = {TaskId(each["env"], "train", each["index"]): each["samples"] for each in read_log(path)}
        self._replies, self._is_surveyed = list(self._kept.values()), True
        if not self._kept:
            logger.warning("The policy solves no task often enough to retain it, so this stage is plain RL.")

    async def _survey(self, count: int) -> list[Record]:
        """Try the tasks that the mixture is about to draw, without advancing it, and return the solved ones."""
        ahead, rollout, found = self.setup.mixture(), self.recipe.rollout, list[Record]()
        ahead.restore(self.run.mixture.state())
        ahead.reweigh(self.run.mixture.shares)
        draws = [
            draw._replace(seed=derive_seed(draw.seed, "survey"), size=rollout.group_size, sampling=sampling)
            for draw in {draw.id: draw for draw in (ahead.draw() for _ in range(count))}.values()
            for sampling in [replace(self.recipe.sampling_of(draw.id.env), top_p=1.0)]
        ]
        for at in range(0, len(draws), rollout.groups):
            for group in await self.run.sample(draws[at : at + rollout.groups]):
                right = [each for each in group.episodes if is_paid(each.verdict, self._settings.min_reward)]
                if len(right) >= self._settings.retain_at * len(group.episodes):
                    own = {"env": group.id.env, "index": group.id.index, "reply": right[0].reply}
                    found.append({**own, "samples": _stored(right[0], group.id.env)})
        logger.info("Retaining %d of the %d tasks that were tried.", len(found), len(draws))
        return found

    def admits(self, task: TaskId) -> bool:
        return replace(task, difficulty=None) not in self._kept

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        """Each update gets as many stored replies as it has groups, in turn."""
        updates, total = updates or [[]], len(self._replies)
        each = min(total, max(1, self.recipe.rollout.groups // len(updates)))
        start = (self.run.step - self.first_step) * self.recipe.rollout.groups
        for number, samples in enumerate(updates):
            places = range(start + number * each, start + (number + 1) * each)
            samples += _token_mean((self._replies[at % total] for at in places), self._settings)
        return updates

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        return {"retained": len(self._kept)}

    def state(self) -> Record:
        return {"surveyed": self._is_surveyed}

    def restore(self, state: Record) -> None:
        self._is_surveyed = state["surveyed"]
