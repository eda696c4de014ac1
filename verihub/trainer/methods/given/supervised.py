"""A supervised stage: the policy learns given replies, and nothing else."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

from verihub.core.errors import InputError, VerihubError
from verihub.core.types import Group, Record, TaskId
from verihub.rollout.epochs import ShuffledEpochs
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.given.conversations import Demonstration
from verihub.trainer.methods.given.files import is_paid, listed_rows, logged
from verihub.trainer.methods.given.settings import Given
from verihub.trainer.methods.given.solutions import TASKS_CHECKED, Solutions
from verihub.trainer.samples import Objective
from verihub.trainer.setup import Setup

logger = logging.getLogger(__name__)


class GivenMethod(Method):
    """The base of the methods that learn from demonstrations."""

    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        self.settings, self.solutions = settings, Solutions(settings, self, "algorithm.given")
        self._tried = self._usable = 0
        if settings.own == "logged" and self.first_step == 1:
            raise InputError("given.own=logged learns from an earlier stage, so the first stage cannot have it")
        played_by_agents = [name for name, env in self.envs.items() if env.agent]
        if played_by_agents and not (settings.teacher or (settings.use == "only" and (settings.path or settings.own))):
            raise InputError(f"{played_by_agents[0]} has an agent, so only a `teacher` can demonstrate its tasks")

    def fingerprint(self) -> str | None:
        return self.solutions.fingerprint()

    async def start(self) -> None:
        if self.settings.own == "logged":
            first = self.first_step
            self.solutions.rows = logged(self.run.folder, self.settings.min_reward, first)
            if not self.solutions.rows:
                raise VerihubError(f"given.own=logged: no reply before step {first} was right, so none can be learnt")

    def checked(self, groups: list[Group]) -> list[Group]:
        """Return the groups, or stop the run if the source has given nothing to learn from."""
        self._tried, self._usable = self._tried + len(groups), self._usable + sum(not g.is_dropped for g in groups)
        if groups and not self._usable and self._tried >= TASKS_CHECKED:
            raise VerihubError(
                f"algorithm.given: none of the first {self._tried} tasks has a reply that can be learnt. The last: "
                f"{groups[-1].episodes[0].verdict.reason or 'the verifier did not pay for it'}"
            )
        return groups

    def close(self) -> None:
        self.solutions.close()


class Supervised(GivenMethod):
    """Each draw gives one reply. Written rows come in a shuffled order, all of them before any repeats."""

    def __init__(self, settings: Given, recipe: Recipe, setup: Setup) -> None:
        super().__init__(settings, recipe, setup)
        self._first_draw: int | None = None
        self._epochs = ShuffledEpochs(recipe.seed, "given")
        if settings.path:
            _ = self._rows
        elif not settings.own:
            self.solutions.require_some()

    @functools.cached_property
    def _rows(self) -> list[tuple[Demonstration, TaskId | None]]:
        """The rows that are not held out, each with the training task that will grade it, if there is one.

        Rows from a run's log get no task, since they were graded already.
        """
        rows, file = self.solutions.rows or [], self.solutions.file
        asked = [row.questions for row in rows]
        found = iter(self.setup.overlap.holds_out(list(itertools.chain(*asked))))
        held_out = [sum(itertools.islice(found, len(own))) > 0 for own in asked]
        if all(held_out):
            raise InputError("algorithm.given: every reply answers a held-out task, so none may be learnt")
        if left_out := [row.row for row in itertools.compress(rows, held_out)]:
            named = f" Rows: {listed_rows(left_out)}." if left_out[0] else ""
            logger.warning(
                "Leaving out %s given replies, because their tasks are held out.%s", f"{len(left_out):,}", named
            )
        rows = [row for row, is_held_out in zip(rows, held_out, strict=True) if not is_held_out]
        tasks = self.solutions.matches(rows) if file and not file.is_of_a_run else [None] * len(rows)
        envs = self.setup.envs
        return [
            (row, None if row.unlearnt or (at and envs[at.env].agent) else at)
            for row, at in zip(rows, tasks, strict=True)
        ]

    async def start(self) -> None:
        await super().start()
        if self.solutions.rows is None:
            return
        tasks = sum(at is not None for _, at in self._rows)
        graded = f", of which {tasks:,} answer a training task and are graded" if tasks else ""
        logger.info("Learning from %s given replies%s.", f"{len(self._rows):,}", graded)

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        if self.settings.own == "sampled":
            return list(map(self._right_ones, await inner([each._replace(size=self.settings.tries) for each in draws])))
        if self.solutions.rows is None:
            return self.checked(await self.solutions.groups(draws, self.run.step - 1))
        self._first_draw = draws[0].number if self._first_draw is None else self._first_draw
        return self.checked(await asyncio.gather(*(self._row(each, each.number - self._first_draw) for each in draws)))

    async def _row(self, draw: Draw, count: int) -> Group:
        row, task = self._rows[self._epochs.index(count, len(self._rows))]
        if task:
            return await self.solutions.graded(draw._replace(id=task), [row.replies], self.run.step - 1)
        group = self.solutions.as_written(draw, row, self.run.step - 1)
        return group if group.is_dropped else replace(group, id=replace(group.id, index=-1, difficulty=None))

    def _right_ones(self, group: Group) -> Group:
        right = tuple(each for each in group.episodes if is_paid(each.verdict, self.settings.min_reward))
        others = tuple(each for each in group.episodes if not is_paid(each.verdict, self.settings.min_reward))
        return (
            replace(group, episodes=right, set_aside=group.set_aside + others)
            if right
            else replace(group, is_dropped=True)
        )

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """A reply that the monitor took for a hack is not learnt."""

        def learnt(scored: ScoredGroup) -> ScoredGroup:
            episodes, is_trained = scored.group.episodes, scored.fate == "trained"
            weights = [self.settings.weight if is_trained and not each.instead else 0.0 for each in episodes]
            objectives: dict[int, Objective] = dict.fromkeys(range(len(episodes)), "supervised")
            return replace(scored, advantages=weights, targets={}, objectives=objectives)

        return list(map(learnt, batch))

    def state(self) -> Record:
        return {} if self._first_draw is None else {"first_draw": self._first_draw}

    def restore(self, state: Record) -> None:
        self._first_draw = state["first_draw"]
