"""A group in two rounds: some episodes from the prompt, and the rest from prefixes of those. CURE and ARPO."""

import asyncio
import heapq
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Generic, TypeVar

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.types import Episode, Group, Record, Reply, Turn, Verdict
from verihub.envs.environment import Environment
from verihub.rollout.branches import Branch, prefix_of
from verihub.rollout.group_rollout import grade
from verihub.rollout.mixture import Draw
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.sampler.settings import AfterTools, Resample, Tree
from verihub.trainer.setup import Setup

Rule = TypeVar("Rule", Resample, AfterTools, Tree)
Plan = tuple[Group, list[Branch]]
"""A group's first episodes, its roots, and where the others are to begin."""


class Branching(Method, ABC, Generic[Rule]):
    """Samples a group's roots, and then its branches.

    A place that no branch takes goes to a new episode. Every episode of the second round has the source `extra`.
    """

    advice: str
    """What to change when a step has no branch."""

    def __init__(self, recipe: Recipe, setup: Setup, rule: Rule, replayed: Collection[str] = ()) -> None:
        super().__init__(recipe, setup)
        self.rule: Rule = rule
        self._replayed = replayed
        for env in self.envs.values():
            if env.agent:
                raise InputError(f"algorithm.sampler cannot branch {env.id}, since its agent cannot begin midway")
            if env.reads_state and _compares(env):
                raise InputError(
                    f"algorithm.sampler cannot branch {env.id}. Its verifier takes a whole group, which is graded "
                    "after its last branch, and it reads the sessions' state, which is gone by then."
                )

    @abstractmethod
    async def plans(self, draws: Sequence[Draw], groups: Sequence[Group]) -> list[Plan]:
        """For each group of roots, at most as many branches as it lacks episodes."""

    def env_of(self, draw: Draw) -> Environment:
        return draw.env or self.setup.envs[draw.id.env]

    def can_retrace(self, env: Environment) -> bool:
        """Whether a branch may begin after an episode's first turn."""
        return env.interaction is not None and (not env.interaction.has_state or env.id in self._replayed)

    def applies_to(self, draw: Draw) -> bool:
        return bool(draw.sampling and draw.sampling.temperature)  # Greedy replies would all be the same.

    def branch(self, draw: Draw, roots: Group, parent: int, turn: int, token: int) -> Branch:
        """A branch that begins just before a token of a root."""
        episode, interaction = roots.episodes[parent], self.env_of(draw).interaction
        prefix, notes = prefix_of(episode.turns[turn], token), {"parent": parent, "turn": turn, "token": token}
        return Branch(episode, turn, prefix, replays=bool(interaction and interaction.has_state), notes=notes)

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        firsts = list(map(self._first_round, draws))
        groups = await inner(firsts)
        places = [at for at, draw in enumerate(draws) if firsts[at].size != draw.size]
        plans = await self.plans([draws[at] for at in places], [groups[at] for at in places])
        seconds = [
            draws[at]._replace(
                seed=derive_seed(draws[at].seed, "branches"), size=lacking(draws[at], roots), branches=tuple(branches)
            )
            for at, (roots, branches) in zip(places, plans, strict=True)
        ]
        rounds = zip(seconds, plans, await inner(seconds) if seconds else [], strict=True)
        whole = await asyncio.gather(*(self._merged(draw, roots, rest) for draw, (roots, _), rest in rounds))
        merged = dict(zip(places, whole, strict=True))
        return [merged.get(at, group) for at, group in enumerate(groups)]

    def _first_round(self, draw: Draw) -> Draw:
        assert draw.size and draw.sampling
        if not self.applies_to(draw) or (roots := self.rule.roots(draw.size, self.run.step)) == draw.size:
            return draw
        return draw._replace(size=roots, sampling=replace(draw.sampling, with_stats=True))

    async def _merged(self, draw: Draw, roots: Group, rest: Group) -> Group:
        episodes = [*roots.episodes, *(replace(each, source="extra") for each in rest.episodes)]
        # The statistics would take many times the memory of the tokens.
        episodes = [replace(each, turns=tuple(replace(turn, stats=()) for turn in each.turns)) for each in episodes]
        if _compares(env := self.env_of(draw)):  # Verdicts of two calls are not on one scale.
            replies = [_as_graded(each, self.recipe.steps) for each in episodes]
            rewards = [[turn.reward for turn in each.turns if each.graded] for each in episodes]
            verdicts = await grade(env.verifier, roots.task, replies, ranked=True, turn_rewards=rewards)
            episodes = [replace(each, verdict=verdict) for each, verdict in zip(episodes, verdicts, strict=True)]
        return replace(roots, episodes=tuple(episodes), verify_seconds=roots.verify_seconds + rest.verify_seconds)

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        branches = sum("branch" in each.notes for each in episodes_of(batch))
        size = self.stage.rollout.group_size
        if not branches and self.rule.roots(size, self.run.step) < size:
            message = f"Step {self.run.step} has no branch, so all its episodes began at the prompt. {self.advice}"
            self.warn_once(message, kind="no branch")
        return {"branches": branches}


def episodes_of(batch: Sequence[ScoredGroup]) -> list[Episode]:
    return [each for scored in batch for each in (*scored.group.episodes, *scored.group.set_aside)]


def lacking(draw: Draw, roots: Group) -> int:
    assert draw.size
    return draw.size - len(roots.episodes)


def _compares(env: Environment) -> bool:
    return env.verifier.ranks_group or env.verifier.takes_group


def _as_graded(episode: Episode, steps: int) -> Reply | Verdict:
    """What its verifier was given, or why it was not asked."""
    if not episode.graded:
        return episode.verdict
    *earlier, last = (turn.text for turn in episode.turns)
    tokens = tuple(token for turn in episode.turns for token in turn.tokens)
    reply = Reply(last, episode.messages, tokens, episode.interaction_verdict, tuple(earlier))
    reply.progress = episode.turns[0].policy_version, steps
    return reply


def uncertain_token(turns: Sequence[Turn], candidates: int, seed: int) -> tuple[int, int]:
    """The turn and the place in it of a token that is drawn from those of highest entropy."""
    places = [(turn, token) for turn, own in enumerate(turns) for token in range(own.length)]
    highest = heapq.nlargest(candidates, places, key=lambda place: turns[place[0]].stats[place[1]].entropy)
    return random.Random(seed).choice(sorted(highest))


class Resampling(Branching[Resample]):
    """CURE. Its authors put a branch's prefix in the prompt, so the prefix gets no advantage here either."""

    advice = "A branch needs its parent's opening and results, and this interaction gives others in each session."

    async def plans(self, draws: Sequence[Draw], groups: Sequence[Group]) -> list[Plan]:
        return [(roots, self._branches(draw, roots)) for draw, roots in zip(draws, groups, strict=True)]

    def _branches(self, draw: Draw, roots: Group) -> list[Branch]:
        cuts = []
        for parent, episode in enumerate(roots.episodes):
            turns = episode.turns if self.can_retrace(self.env_of(draw)) else episode.turns[:1]
            place = uncertain_token(turns, self.rule.candidates, derive_seed(draw.seed, "cut", parent))
            cuts.append(replace(self.branch(draw, roots, parent, *place), masks_prefix=True))
        return (cuts * self.rule.continuations)[: lacking(draw, roots)]


def entropy_rises(turns: Sequence[Turn], window: int) -> dict[int, float]:
    """For each later turn, how much higher the entropy of its first tokens is than that of the first turn's."""
    first, *later = (fmean(each.entropy for each in turn.stats[:window]) for turn in turns)
    return {turn: entropy - first for turn, entropy in enumerate(later, 1)}


class AfterToolBranching(Branching[AfterTools]):
    """ARPO: branches begin at the turns whose entropy rose most after a tool's output."""

    advice = (
        "The policy called no tool, or the entropy rose after none by algorithm.sampler.after_tools.min_rise, or a "
        "replay gave other results."
    )

    def __init__(self, recipe: Recipe, setup: Setup, rule: AfterTools, replayed: Collection[str] = ()) -> None:
        super().__init__(recipe, setup, rule, replayed)
        if not (
            interactive := [env for env in self.envs.values() if env.interaction and env.interaction.max_turns > 1]
        ):
            raise InputError(
                "algorithm.sampler.after_tools branches after a tool's output, and no environment that it trains on "
                "has a second turn. Give one `tools` or an `interaction`, or use algorithm=cure."
            )
        for env in interactive:
            if not self.can_retrace(env):
                raise InputError(
                    f"algorithm.sampler.after_tools: the interaction of {env.id} has state, so a branch must make its "
                    f"parent's calls again in a new session. If that is safe, set algorithm.sampler.replay=[{env.id}]."
                )

    def applies_to(self, draw: Draw) -> bool:
        return super().applies_to(draw) and self.can_retrace(self.env_of(draw))

    async def plans(self, draws: Sequence[Draw], groups: Sequence[Group]) -> list[Plan]:
        return [(roots, self._branches(draw, roots)) for draw, roots in zip(draws, groups, strict=True)]

    def _branches(self, draw: Draw, roots: Group) -> list[Branch]:
        rises = {
            (parent, turn): rise
            for parent, episode in enumerate(roots.episodes)
            for turn, rise in entropy_rises(episode.turns, self.rule.window).items()
            if rise > self.rule.min_rise
        }
        cuts = [self.branch(draw, roots, *place, 0) for place in sorted(rises, key=lambda place: -rises[place])]
        return (cuts * self.rule.continuations)[: lacking(draw, roots)]
