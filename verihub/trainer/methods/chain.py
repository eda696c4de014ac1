"""A run's methods, as the one object that the loop calls."""

import asyncio
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from verihub.core.errors import InputError
from verihub.core.protocols import Judge
from verihub.core.runfolder import RunFolder
from verihub.core.types import Group, Record, Sampling, TaskId
from verihub.rollout.collector import Collector
from verihub.rollout.mixture import Draw, Mixture
from verihub.rollout.per_env import PerEnv, for_env
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, RunContext, Sampler
from verihub.trainer.methods.derived.build import derived_methods
from verihub.trainer.methods.given.build import given_methods
from verihub.trainer.methods.guidance.build import guidance_methods
from verihub.trainer.methods.sampler.build import sampler_methods
from verihub.trainer.methods.selection.build import selection_methods
from verihub.trainer.methods.self_rewards.build import self_reward_methods
from verihub.trainer.methods.step_credit.build import step_credit_methods
from verihub.trainer.methods.terms.build import term_methods
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup
from verihub.trainer.workers.group import WorkerGroup

# Each gives the methods that a recipe's algorithm asks for, by name. A draw passes through them in this order.
_BUILDERS: tuple[Callable[[Recipe, Setup], Mapping[str, Method]], ...] = (
    term_methods,  # They sample nothing, and must be the last to see the advantages.
    derived_methods,
    self_reward_methods,
    given_methods,
    guidance_methods,
    selection_methods,
    step_credit_methods,
    sampler_methods,
)
_ONLY_SCORES = ("bleu", "embedding", "probability", "reward_model")
"""The verifiers that never say whether a reply is right. For any other, only its verdicts can show that."""


def _require_verdicts(setup: Setup, step: int) -> None:
    """Refuse a stage whose advantage asks which replies are right, where a verifier is known not to say."""
    weights, stage = setup.plan.recipe.at(step)
    algorithm = stage.algorithm
    if not algorithm.reads_only_verdicts or algorithm.self_reward or stage.rollout.random_rewards:
        return
    for env in (setup.envs[name] for name, weight in weights.items() if weight):
        if (verifier := env.spec.verifier["name"]) in _ONLY_SCORES and not (env.interaction or env.agent):
            raise InputError(
                f"{env.id}: the advantage `{algorithm.advantage}` needs to know whether a reply is right, and the "
                f"verifier `{verifier}` gives only a score. Choose another verifier, or an algorithm such as grpo."
            )


class Methods:
    """Calls the hooks of the current stage's methods. A `GroupSource` uses it in place of the collector."""

    def __init__(self, setup: Setup) -> None:
        recipe = self._recipe = setup.plan.recipe
        self._by_algorithm: dict[str, dict[str, Method]] = {}
        """The methods, under the recipe key of their algorithm. Stages with one algorithm share them and their
        state."""
        for step in recipe.stage_starts():
            if step <= recipe.steps:
                _require_verdicts(setup, step)
            if (key := recipe.algorithm_key(step)) not in self._by_algorithm:
                staged = recipe.at(step)[1]
                self._by_algorithm[key] = {n: m for build in _BUILDERS for n, m in build(staged, setup).items()}
        self._all = {f"{key}.{name}": each for key, own in self._by_algorithm.items() for name, each in own.items()}
        self._active: dict[str, Method] = {}

    def fingerprints(self) -> dict[str, str]:
        return {name: found for name, each in self._all.items() if (found := each.fingerprint())}

    @property
    def judges(self) -> dict[str, Judge]:
        return {f"{name}.judges.{at}": one for name, each in self._all.items() for at, one in enumerate(each.judges)}

    @contextmanager
    def attached(
        self, folder: RunFolder, workers: WorkerGroup, mixture: Mixture, collector: Collector
    ) -> Iterator[None]:
        self._collector, self._run = collector, RunContext(folder, workers, mixture, self._sample)
        mixture.admits = self._admits
        for each in self._all.values():
            each.run = self._run
        try:
            yield
        finally:  # They hold the learner, whose memory the export needs.
            del self._collector, self._run
            for each in self._all.values():
                del each.run

    async def begin(self, step: int) -> None:
        self._run.step, due = step, self._by_algorithm[self._recipe.algorithm_key(step)]
        if due is not self._active:
            for each in self._active.values():  # A teacher's memory is of use to the next stage.
                each.close()
            self._active = due
            for each in due.values():
                await each.start()

    def _admits(self, task: TaskId) -> bool:
        return all(each.admits(task) for each in self._active.values())

    @property
    def is_sampling(self) -> bool:
        return self._collector.is_sampling

    @property
    def last_sampled(self) -> float:
        return self._collector.last_sampled

    async def deliver(
        self,
        draws: Sequence[Draw],
        n: int,
        sampling: PerEnv[Sampling],
        groups: Sequence[asyncio.Future[Group]],
        *,
        ranked: bool,
    ) -> None:
        """Sample the groups. Methods sample in rounds to keep a run repeatable, so their groups finish together."""
        chain = [each for each in self._active.values() if type(each).sample is not Method.sample]
        if not chain:
            return await self._collector.deliver(draws, n, sampling, groups, ranked=ranked)
        sample: Sampler = self._sample
        for each in reversed(chain):
            sample = functools.partial(each.sample, inner=sample)
        try:
            found = await sample([draw._replace(size=n, sampling=for_env(sampling, draw.id.env)) for draw in draws])
            for future, group in zip(groups, found, strict=True):
                if not future.done():
                    future.set_result(group)
        except Exception as error:
            for future in groups:
                if not future.done():
                    future.set_exception(error)

    async def _sample(self, draws: Sequence[Draw]) -> list[Group]:
        groups: list[asyncio.Future[Group]] = [asyncio.get_running_loop().create_future() for _ in draws]
        await self._collector.deliver(draws, 0, {}, groups, ranked=True)
        return await asyncio.gather(*groups)

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        for each in reversed(self._active.values()):
            batch = await each.revise(batch)
        return batch

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        for each in reversed(self._active.values()):
            batch = await each.credit(batch)
        return batch

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        for each in reversed(self._active.values()):
            updates = each.updates(updates)
        return updates

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        found = {name: figures for name, each in self._active.items() if (figures := each.metrics(batch))}
        return {"methods": found} if found else {}

    def state(self) -> Record:
        found = {name: state for name, each in self._all.items() if (state := each.state())}
        return {"methods": found} if found else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, own in state.get("methods", {}).items():
            self._all[name].restore(own)

    def close(self) -> None:
        with ExitStack() as stack:
            for each in self._all.values():
                stack.callback(each.close)
