"""What all derived tasks go through: one is written, validated, measured and admitted to a pool."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from verihub.core.hashing import derive_seed
from verihub.core.protocols import Verifier
from verihub.core.types import Group, Record, Verdict
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.curriculum import success_of
from verihub.rollout.mixture import Draw
from verihub.scoring.held_out import mean
from verihub.trainer.batch import ScoredGroup, as_learnt, score_group
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method
from verihub.trainer.methods.derived.pool import Entry, Pool
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup

HELD_OUT = "it copies a held-out task"


def prompt_only(env: Environment, verifier: Verifier) -> Environment:
    """An environment that shows a task's prompt and nothing else, for one reply."""
    spec = EnvSpec(domain=env.spec.domain, tasks=env.spec.tasks, verifier={"name": "exact"}, instruction="")
    bare = Environment(env.id, spec)
    bare.verifier = verifier
    return bare


def share_right(verdicts: Sequence[Verdict]) -> float | None:
    """The share of the verdicts that are right. A bare score counts as its value, clipped to between 0 and 1."""
    return mean(success_of(each) for each in verdicts if each.reward is not None)


def accuracy(group: Group) -> float | None:
    return share_right([episode.verdict for episode in as_learnt(group)])


def with_notes(group: Group, **notes: Any) -> Group:
    return replace(group, episodes=tuple(replace(each, notes={**each.notes, **notes}) for each in group.episodes))


def with_verdicts(group: Group, change: Callable[[Verdict], Verdict]) -> Group:
    return replace(group, episodes=tuple(replace(each, verdict=change(each.verdict)) for each in group.episodes))


def paid(verdict: Verdict) -> Verdict:
    """The verdict with the reward of Absolute Zero and RISE: 1 if right, -0.5 if wrong, and -1 with no answer."""
    if verdict.reward is None:
        return verdict
    return replace(verdict, reward=1.0 if verdict.correct else -1.0 if verdict.extracted is None else -0.5)


class Deriving(Method):
    """The base of the methods that write tasks. No other method sees those tasks being sampled."""

    name: ClassVar[str]
    """The method's key under `algorithm.derived`."""

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        assert recipe.algorithm.derived
        self.derived, self._whole = recipe.algorithm.derived, setup.plan.recipe
        self._errors = ErrorBudget(recipe.rollout.max_error_rate)
        self._special_tokens = setup.tokenizer.special_tokens

    async def start(self) -> None:
        self.pool = Pool(self.run.folder, self.name)

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        self.recipe = self.stage
        self.rng = random.Random(derive_seed(self.recipe.seed, self.name, self.run.step))
        self.counts: Counter[str] = Counter()
        self._added: list[ScoredGroup] = []
        batch = await self.derive(batch)
        # Updates take the groups in order, so each gets its part of the new ones.
        places = [(at / len(own), each) for own in (batch, self._added) for at, each in enumerate(own)]
        return [each for _, each in sorted(places, key=lambda pair: pair[0])]

    async def derive(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """Make the step's tasks, and `add` every group that is sampled. Returns the groups that it was given."""
        raise NotImplementedError

    def fits(self, entry: Entry, env: Environment | None = None) -> bool:
        prompter = self.setup.prompter
        return len(prompter.prompt(entry.address, entry.task, env).tokens) <= prompter.room(entry.address)

    def fault(self, entry: Entry) -> str | None:
        """Why a task that a model wrote may not be asked."""
        if self.setup.overlap.holds_copy(entry.address.env, entry.task):
            return HELD_OUT
        if self.inert(entry.task.prompt) != entry.task.prompt:
            return "it holds a control token"
        return None if self.fits(entry) else "it is over rollout.max_prompt_tokens"

    def inert(self, text: str) -> str:
        """The text with its control tokens broken up, so that a model's text stays text in a prompt."""
        for token in self._special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    async def ask(self, entries: Sequence[Entry], role: str, size: int, env: Environment | None = None) -> list[Group]:
        """The policy's graded replies to each task."""
        draws = []
        for address, task, _ in entries:
            seed = self.rng.getrandbits(60)
            number = -1 - (seed >> 8)  # The mixture counts up from 0, and JavaScript's whole numbers have 53 bits.
            draws.append(Draw(address, seed, number, size, self.recipe.sampling_of(address.env), task, env))
        groups = await self.run.sample(draws) if draws else []
        self._errors.charge(groups)
        notes = {"method": self.name, "role": role}
        return [
            replace(group, episodes=tuple(replace(each, source="derived", notes=notes) for each in group.episodes))
            for group in groups
        ]

    def add(self, group: Group, *, trains: bool) -> None:
        """Add a group to the step. Unless it `trains`, it is only logged, with the fate `surplus`."""
        algorithm, max_tokens = self.recipe.algorithm, self.recipe.sampling_of(group.id.env).max_tokens
        scored = score_group(group, "trained" if trains else "surplus", algorithm, max_tokens)
        if all(reward is None for reward in scored.rewards):
            scored = replace(scored, fate="failed")
        elif trains and (group.is_dropped or (algorithm.dynamic_sampling and not group.has_mixed_outcomes)):
            scored = replace(scored, fate="filtered")
        self._added.append(scored)

    def warn(self, message: str) -> None:
        self.warn_once(f"algorithm.derived.{self.name}: {message}")

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        self.pool.save()  # Any earlier, a run that was stopped in this step would save these with the step before.
        return updates

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        roles: dict[str, list[Verdict]] = {}
        for episode in (each for scored in self._added for each in scored.group.episodes):
            roles.setdefault(episode.notes["role"], []).append(episode.verdict)
        figures = {
            role: {
                "episodes": len(own),
                "reward": mean(each.reward for each in own if each.reward is not None),
                "accuracy": share_right(own),
            }
            for role, own in roles.items()
        }
        trained = sum(scored.fate == "trained" for scored in self._added)
        return {"pool": len(self.pool), "trained": trained, **self.counts, "roles": figures}
