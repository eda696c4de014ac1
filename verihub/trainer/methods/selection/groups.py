"""Which tasks get a group, how large it is, and which of its replies are learnt from.

A task that the run made is left alone, since its maker is paid by how a plain group does on it.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.types import Episode, Group, Record
from verihub.rollout.curriculum import success_of
from verihub.rollout.mixture import Draw
from verihub.scoring.held_out import mean
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.methods.base import Sampler
from verihub.trainer.methods.selection.base import SelectionMethod
from verihub.trainer.methods.selection.settings import Schedule

_WITHOUT_CALLS = 0.5
"""The failure rate of a reply that used no tool. At 0, the policy would learn to avoid its tools."""
_ONE_IN = 8
"""Right replies and wrong replies each get at least one in this many of a group's places."""


def extra_replies(accuracy: float, size: int, schedule: Schedule, limit: int) -> int:
    """The number of replies that DARS adds to a group.

    The centred advantages of n replies sum to 2a(1-a)n in size, and the added replies lift that sum to a target.
    """
    if accuracy >= 0.5:
        return 0
    accuracy = max(accuracy, 0.5 / size)
    target = size / 2 if schedule == "equal" else (1 - accuracy) * size
    needed = math.ceil(round(target / (2 * accuracy * (1 - accuracy)), 9))
    return max(0, min(needed, limit) - size)


class MoreReplies(SelectionMethod):
    """DARS: a hard task gets more replies. They follow from a failure, so only the first ones measure the policy."""

    def prepare(self) -> None:
        _refuse_rankers(self, "more_replies")

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        groups = await inner(draws)
        wanted = {
            at: draw._replace(size=count, seed=derive_seed(draw.seed, "more replies"))
            for at, draw in enumerate(draws)
            if _is_plain(draw) and (count := self._count(draw, groups[at]))
        }
        for at, more in zip(wanted, await _sampled(inner, wanted.values()), strict=True):
            groups[at] = _joined(groups[at], _as_extra(more, added=True))
        return groups

    def _count(self, draw: Draw, group: Group) -> int:
        assert draw.size and self.settings.more_replies
        verdicts = [each.verdict for each in (*group.episodes, *group.set_aside) if each.verdict.status == "ok"]
        if any(each.correct is None and not 0 <= (each.reward or 0) <= 1 for each in verdicts):
            self.warn_once(f"{draw.id.env} gives scores outside 0 to 1, which DARS cuts to that range as its accuracy.")
        found = list(map(success_of, verdicts))
        schedule, limit = self.settings.more_replies, self.settings.max_group_size
        return extra_replies(fmean(found), draw.size, schedule, limit) if found else 0

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        grown = [each.group.episodes for each in batch if any("added" in e.notes for e in each.group.episodes)]
        return {
            "groups": len(grown),
            "added": sum("added" in e.notes for episodes in grown for e in episodes),
            "rescued": sum(
                {"added" in e.notes for e in episodes if e.verdict.is_right} == {True} for episodes in grown
            ),
        }


class SkipSolved(SelectionMethod):
    """SELF: only a task whose greedy reply is wrong gets a group.

    Neither that reply nor such a group is a fair sample, so each task also gets one plain reply, which is.
    """

    def prepare(self) -> None:
        _refuse_rankers(self, "skip_solved")

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        tried = [at for at, draw in enumerate(draws) if _is_plain(draw) and not draw.hint]
        probes = await _sampled(self.run.sample, [probe for at in tried for probe in _probes(draws[at])])
        greedy = {at: _as_extra(group, greedy=True) for at, group in zip(tried, probes[::2], strict=True)}
        plain = dict(zip(tried, probes[1::2], strict=True))
        groups = {at: replace(own, is_dropped=True) for at, own in greedy.items() if own.episodes[0].verdict.is_right}
        unsolved = {at: draw for at, draw in enumerate(draws) if at not in groups}
        for at, group in zip(unsolved, await _sampled(inner, unsolved.values()), strict=True):
            groups[at] = _joined(_as_extra(group), _aside(greedy[at])) if at in greedy else group
        return [_joined(groups[at], _aside(plain[at])) if at in plain else groups[at] for at in range(len(draws))]

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        greedy = [e for each in batch for e in (*each.group.episodes, *each.group.set_aside) if "greedy" in e.notes]
        solved = [each.verdict.is_right for each in greedy]
        return {"greedy_accuracy": mean(solved), "skipped": sum(solved)}


def _probes(draw: Draw) -> list[Draw]:
    assert draw.sampling
    samplings = {"greedy": replace(draw.sampling, temperature=0.0, top_p=1.0), "plain": draw.sampling}
    return [draw._replace(size=1, sampling=own, seed=derive_seed(draw.seed, name)) for name, own in samplings.items()]


def failure_rate(episode: Episode, words: Sequence[str]) -> float:
    """The share of the environment's answers to the policy that report a failure."""
    own = len(episode.agent.replies if episode.agent else episode.turns)
    replies = [at for at, message in enumerate(episode.messages) if message["role"] == "assistant"][-own:]
    later = episode.messages[replies[0] :] if replies else ()
    results = [message["content"].casefold() for message in later if message["role"] in ("tool", "user")]
    return fmean(any(word.casefold() in each for word in words) for each in results) if results else _WITHOUT_CALLS


def kept_places(episodes: Sequence[Episode], count: int, cost: Callable[[Episode, bool], float], seed: int) -> set[int]:
    """Right and wrong replies keep their shares, and within each the least costly are taken. Chance breaks ties."""
    rewards = [each.verdict.reward for each in episodes if each.verdict.reward is not None]
    middle = fmean(rewards) if rewards else 0.0

    def is_right(episode: Episode) -> bool:
        verdict = episode.verdict
        return verdict.reward is not None and (verdict.reward > middle if verdict.correct is None else verdict.correct)

    order = random.Random(seed).sample(range(len(episodes)), len(episodes))
    right = sorted((at for at in order if is_right(episodes[at])), key=lambda at: cost(episodes[at], True))
    wrong = sorted((at for at in order if not is_right(episodes[at])), key=lambda at: cost(episodes[at], False))
    least = min(math.ceil(count / _ONE_IN), count // 2)
    share = round(count * len(right) / len(episodes))
    share = min(max(share, min(least, len(right))), count - min(least, len(wrong)))
    return {*right[:share], *wrong[: count - share]}


class KeepReplies(SelectionMethod):
    """rStar2-Agent's resampling, and RoRecomp's priority batches: oversample, and learn from a part of the group."""

    def prepare(self) -> None:
        is_clean = self.settings.keep == "clean"
        self._chosen_in = {name for name, env in self.envs.items() if env.interaction or env.agent or not is_clean}
        if not self._chosen_in:
            raise InputError(
                "algorithm.selection.keep=clean chooses replies by their tools' errors, and none of "
                f"{', '.join(self.envs)} has tools. Give one `tools` or an `interaction`, such as `python`."
            )

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        times = [self.settings.oversample if _is_plain(d) and d.id.env in self._chosen_in else 1 for d in draws]
        groups = await inner([draw._replace(size=n * (draw.size or 1)) for draw, n in zip(draws, times, strict=True)])
        return [self._thinned(*each) for each in zip(groups, draws, times, strict=True)]

    def _thinned(self, group: Group, draw: Draw, times: int) -> Group:
        if times == 1:
            return group
        count = math.ceil(len(group.episodes) / times)
        kept = kept_places(group.episodes, count, self._cost, derive_seed(draw.seed, "kept replies"))
        rest = (_noted(each, passed_over=True) for at, each in enumerate(group.episodes) if at not in kept)
        episodes = tuple(group.episodes[at] for at in sorted(kept))
        return replace(group, episodes=episodes, set_aside=(*group.set_aside, *rest))

    def _cost(self, episode: Episode, is_right: bool) -> float:
        if self.settings.keep == "concise":
            return episode.length if is_right else -episode.length
        return failure_rate(episode, self.settings.error_words) if is_right else 0.0

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        name = "length_right" if self.settings.keep == "concise" else "failure_rate_right"
        groups = [each.group for each in batch if each.group.id.env in self._chosen_in]
        sets = {
            "kept": [e for group in groups for e in group.episodes if e.source != "given"],
            "passed_over": [e for group in groups for e in group.set_aside if "passed_over" in e.notes],
        }
        return {
            fate: {"episodes": len(own), name: mean(self._cost(e, True) for e in own if e.verdict.is_right)}
            for fate, own in sets.items()
        }


def _refuse_rankers(method: SelectionMethod, key: str) -> None:
    for name in (name for name, env in method.envs.items() if env.verifier.ranks_group):
        raise InputError(
            f"{name}: its verifier ranks a group's replies against each other, so it cannot say how hard a task is. "
            f"Turn off algorithm.selection.{key}, or have it compare each reply with the task's answer."
        )


def _is_plain(draw: Draw) -> bool:
    return draw.task is None and draw.env is None


async def _sampled(sample: Sampler, draws: Iterable[Draw]) -> list[Group]:
    return await sample(wanted) if (wanted := list(draws)) else []


def _noted(episode: Episode, **notes: bool) -> Episode:
    return replace(episode, notes={**episode.notes, **notes})


def _as_extra(group: Group, **notes: bool) -> Group:
    def marked(episodes: Sequence[Episode]) -> tuple[Episode, ...]:
        return tuple(_noted(replace(e, source="extra") if e.source == "policy" else e, **notes) for e in episodes)

    return replace(group, episodes=marked(group.episodes), set_aside=marked(group.set_aside))


def _aside(group: Group) -> Group:
    return replace(group, episodes=(), set_aside=(*group.episodes, *group.set_aside))


def _joined(group: Group, more: Group) -> Group:
    return replace(
        group,
        episodes=(*group.episodes, *more.episodes),
        set_aside=(*group.set_aside, *more.set_aside),
        verify_seconds=group.verify_seconds + more.verify_seconds,
    )
