"""The hooks through which a method changes a training step."""

import logging
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass

from verihub.core.protocols import Judge
from verihub.core.runfolder import RunFolder
from verihub.core.types import Group, Record, TaskId
from verihub.rollout.mixture import Draw, Mixture
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup
from verihub.trainer.workers.group import WorkerGroup

logger = logging.getLogger(__name__)

Sampler = Callable[[Sequence[Draw]], Awaitable[list[Group]]]
"""A function that returns one graded group for each draw, in order."""


@dataclass
class RunContext:
    """The parts of a run that has started."""

    folder: RunFolder
    workers: WorkerGroup
    mixture: Mixture
    sample: Sampler
    """Samples directly, so that no method sees the draws. Each draw must have its `size` and `sampling`."""
    step: int = 0
    """The current step, counted from 1."""


class Method:
    """One mechanism from a paper, as hooks that a training step calls in the order below.

    No hook is called in an evaluation. The constructor runs before any weights are loaded, so that is where to refuse
    bad input.
    """

    run: RunContext
    judges: Sequence[Judge] = ()
    """The models that the method asks. They start before the policy loads, and are metered like verifiers' judges."""

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        """`recipe` has the settings of the first stage that uses this method."""
        self.recipe, self.setup, whole = recipe, setup, setup.plan.recipe
        starts = [step for step in whole.stage_starts() if whole.algorithm_at(step) is recipe.algorithm]
        self.first_step, self.last_step = starts[0], max(map(whole.stage_end, starts))
        self.envs = {env: setup.envs[env] for step in starts for env, weight in whole.at(step)[0].items() if weight}
        """The environments that the method's stages train on."""
        self._warnings: set[Hashable] = set()

    @property
    def stage(self) -> Recipe:
        """The recipe with the settings of the current step's stage."""
        return self.setup.plan.recipe.at(self.run.step)[1]

    def warn_once(self, message: str, kind: Hashable = None) -> None:
        """Log a warning, unless one with the same `kind` was logged. By default the message is its own kind."""
        if (kind := kind or message) not in self._warnings:
            self._warnings.add(kind)
            logger.warning("%s", message)

    def fingerprint(self) -> str | None:
        """A hash of the files that it reads, which a resume compares."""
        return None

    async def start(self) -> None:
        """Called before the method's first step in this process, once `run` is set and any state is restored."""

    def admits(self, task: TaskId) -> bool:
        """Whether the mixture may draw a task."""
        return True

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        """Return a group for each draw, before any is filtered. `inner` samples through the later methods."""
        return await inner(draws)

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """Change a step's groups or add to them, while the engines are awake. Their advantages are not final yet."""
        return batch

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """Change the advantages."""
        return batch

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        """Add to the samples of the optimiser's updates."""
        return updates

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        """The method's figures for the step, which are logged under `methods`."""
        return {}

    def state(self) -> Record:
        """The state for a checkpoint, as JSON that later steps do not change. Every step takes it, so keep it small."""
        return {}

    def restore(self, state: Record) -> None:
        """Restore what `state` returned."""

    def close(self) -> None:
        """Stop the workers that it started."""
