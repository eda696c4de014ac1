"""Choose the task that is sampled next."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any, NamedTuple

from verihub.core.errors import InputError, VerihubError
from verihub.core.hashing import derive_seed, unit_hash
from verihub.core.types import Group, Message, Sampling, Task, TaskId
from verihub.envs.environment import Environment
from verihub.envs.overlap import Overlap
from verihub.rollout.branches import Branch
from verihub.rollout.curriculum import Curriculum
from verihub.rollout.epochs import ShuffledEpochs
from verihub.rollout.scales import Moments, Scale, scales_of
from verihub.rollout.shares import Apportioner, MixtureSettings, Trend, shares_of

_MAX_PASSED_OVER = 10_000

MixtureState = dict[str, Any]


class Draw(NamedTuple):
    """A task that is to be sampled. The mixture gives the first three fields, and a method may set the rest."""

    id: TaskId
    seed: int
    number: int = 0
    size: int | None = None
    """The number of episodes in its group."""
    sampling: Sampling | None = None
    task: Task | None = None
    """A task to use in place of the one that `id` names. The run's log then stores it."""
    env: Environment | None = None
    """The environment that prompts and grades `task`, in place of the one that `id` names."""
    hint: Message | None = None
    """A system message, or text for the end of the user's turn. The policy sees it, and no verifier does."""
    branches: tuple[Branch, ...] = ()
    """Where its first episodes begin. Any others begin at the prompt."""


class Mixture:
    """Draws tasks from environments by their shares. Each one's tasks are shuffled, and all come before any repeats."""

    def __init__(
        self,
        weights: Mapping[str, float],
        sizes: Mapping[str, int],
        seed: int,
        fits: Callable[[TaskId], bool] = lambda _: True,
        settings: MixtureSettings | None = None,
        difficulties: Mapping[str, tuple[int, int]] | None = None,
        overlap: Overlap | None = None,
    ) -> None:
        """`weights` has every environment that is ever trained on. `difficulties` are the first and the hardest."""
        envs = [env for env, weight in weights.items() if weight > 0]
        self._sizes, self._seed, self._fits, self._settings = sizes, seed, fits, settings or MixtureSettings()
        self._overlap, self._usable = overlap, overlap.usable if overlap else sizes
        self._drawn, self._passed_over, self._rested, self._held_out = (dict.fromkeys(envs, 0) for _ in range(4))
        self._draws, self._places = Apportioner(), Apportioner()
        self._trends, self._moments = {env: Trend() for env in envs}, {env: Moments() for env in envs}
        self._curricula = {env: Curriculum(*(difficulties or {}).get(env, ())) for env in envs}
        self._epochs = {env: ShuffledEpochs(seed, "order", env) for env in envs}
        self._pools: Mapping[str, Sequence[int]] = {}
        self.dropped: set[str] = set()
        self.admits: Callable[[TaskId], bool] = lambda _: True
        """Whether a task may be drawn. A training method can replace this filter."""
        self.reweigh(weights)

    def reweigh(self, weights: Mapping[str, float]) -> None:
        """Settle the shares, from a stage's weights and the rewards so far."""
        self._weights = {env: weight for env, weight in weights.items() if weight > 0 and env not in self.dropped}
        self.shares = shares_of(self._weights, self._usable, self._trends, self._settings)

    def drop(self, env: str) -> None:
        """Stop drawing from an environment, and divide its share among the others."""
        self.dropped.add(env)
        self.reweigh(self._weights)

    def narrow(self, pools: Mapping[str, Sequence[int]]) -> None:
        """From now on these environments give only the tasks at these indices, and the others all of theirs.

        Unlike with `admits`, a draw costs the same however few they are. A pool needs a task that is not held out.
        """
        self._pools = pools

    def _tasks(self, env: str) -> Sequence[int]:
        return self._pools.get(env, range(self._sizes[env]))

    def observe(self, groups: Sequence[Group]) -> None:
        """Take in one step's outcomes."""
        groups = [replace(group, episodes=group.unaided) for group in groups if group.unaided]
        for env in dict.fromkeys(group.id.env for group in groups):
            own = [group for group in groups if group.id.env == env]
            rewards = [e.verdict.reward for group in own for e in group.episodes if e.verdict.reward is not None]
            self._curricula[env].observe(own, self._settings)
            if rewards:
                moments = self._moments[env]
                moments.add(rewards)
                mean = moments.scale(fmean(rewards)) if moments.is_wide else fmean(rewards)
                self._trends[env].add(mean, self._settings.smoothing)

    @property
    def scales(self) -> dict[str, Scale]:
        return scales_of(self._moments, self._settings.reward_scale)

    def check(self) -> None:
        """Draw once from each environment, to find one that has no task that fits."""
        for env in self._drawn:
            self.draw_from(env)

    def quotas(self, count: int) -> Counter[str]:
        """Divide a step's `count` groups among the environments, for a step that filters its groups."""
        self._places.reshare(self.shares)
        return Counter(self._places.next() for _ in range(count))

    def draw(self) -> Draw:
        self._draws.reshare(self.shares)
        return self.draw_from(self._draws.next())

    def draw_from(self, env: str) -> Draw:
        curriculum, too_long, refused = self._curricula[env], 0, 0
        patience = 2 * len(self._tasks(env)) / self._settings.revisit**2
        while too_long < min(patience, _MAX_PASSED_OVER):
            count = self._drawn[env] + self._passed_over[env] + self._rested[env] + self._held_out[env]
            task_id = TaskId(env, "train", self._index(env, count), curriculum.difficulty)
            seed = derive_seed(self._seed, "replies", env, count)
            if self._overlap and self._overlap.is_held_out(task_id):
                self._held_out[env] += 1
            elif task_id.index in curriculum.settled and unit_hash(str(seed)) >= self._settings.revisit:
                self._rested[env] += 1
            elif not self.admits(task_id):
                self._rested[env] += 1
                if (refused := refused + 1) > patience:
                    raise VerihubError(f"{env}: the algorithm's choice of tasks leaves none to train on")
            elif self._fits(task_id):
                self._drawn[env] += 1
                return Draw(task_id, seed, sum(self._drawn.values()) - 1)
            else:
                self._passed_over[env] += 1
                too_long += 1
        raise InputError(f"{env}: the prompts are too long. Raise rollout.max_prompt_tokens, or lower max_tokens.")

    def _index(self, env: str, count: int) -> int:
        tasks = self._tasks(env)
        return tasks[self._epochs[env].index(count, len(tasks))]

    def counts(self) -> MixtureState:
        counts = {"drawn": self._drawn, "passed_over": self._passed_over, "rested": self._rested}
        return {name: dict(count) for name, count in {**counts, "held_out": self._held_out}.items()}

    def state(self) -> MixtureState:
        return {
            **self.counts(),
            "draws": asdict(self._draws),
            "places": asdict(self._places),
            "trends": {env: asdict(trend) for env, trend in self._trends.items()},
            "moments": {env: asdict(moments) for env, moments in self._moments.items()},
            "curricula": {env: {**vars(each), "settled": list(each.settled)} for env, each in self._curricula.items()},
        }

    def restore(self, state: MixtureState) -> None:
        """A checkpoint may have only `drawn` and `passed_over`, which is all the state that fixed shares have."""
        self._drawn, self._passed_over = dict(state["drawn"]), dict(state["passed_over"])
        self._rested |= state.get("rested", {})
        self._held_out |= state.get("held_out", {})
        self._draws = Apportioner(**copy.deepcopy(state.get("draws", {"given": self._drawn})))
        self._places = Apportioner(**copy.deepcopy(state.get("places", {})))
        self._trends |= {env: Trend(**saved) for env, saved in state.get("trends", {}).items()}
        self._moments |= {env: Moments(**saved) for env, saved in state.get("moments", {}).items()}
        for env, saved in state.get("curricula", {}).items():
            self._curricula[env] = Curriculum(**saved | {"settled": set(saved["settled"])})
