"""Pay a reply for giving the commonest answer: of its own group, or of the replies to a paraphrase of its task."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed, digest
from verihub.core.types import Episode, Group, Origin, Record, TaskId, Verdict, text_identity
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.rollout.mixture import Draw
from verihub.scoring.held_out import mean
from verihub.trainer.batch import ScoredGroup, as_learnt, score_group
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.self_rewards.paraphrases import Paraphrases
from verihub.trainer.methods.self_rewards.settings import SelfReward
from verihub.trainer.setup import Setup
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract.answers import final_answers
from verihub.verifiers.extract.reply import NoAnswer, final_text

logger = logging.getLogger(__name__)

Ballot = Callable[[str], str | None]

_WINDOW, _ENOUGH, _COLLAPSED = 32, 12, 0.9
"""A policy has collapsed if this share of its latest 12 to 32 tasks have the same commonest answer."""
_MOST_WORDS = 5
_JSON_INTEGERS = 2**53


def commonest(ballots: Sequence[str | None]) -> str | None:
    """An empty answer has no vote, and a tie goes to the answer that came first."""
    return next((ballot for ballot, _ in Counter(filter(None, ballots)).most_common(1)), None)


def _answer_of(episode: Episode) -> str | None:
    """The answer that an episode votes for.

    A checker that returns a bool or a number names no answer, and whole replies seldom agree. So the reply's marked
    answer votes, or else the whole reply if it has only a few words.
    """
    verdict = episode.verdict
    if not (verdict.graded and verdict.extracted):
        return None
    if verdict.extracted != Verdict.wrong(episode.reply).extracted:
        return verdict.extracted
    for form in ("boxed", "answer_line", "hashes"):
        with suppress(NoAnswer):
            *others, answer = dict.fromkeys(final_answers(episode.reply, form))
            return None if others else answer
    return text if len((text := final_text(episode.reply)).split()) <= _MOST_WORDS else None


def _ballot_of(env: Environment) -> Ballot:
    """The verifier is built again, since on Ray the environment holds only a stand-in."""
    with closing(build_verifier(env.spec.verifier)) as verifier:
        if verifier.ballot("1") is not None:
            return verifier.ballot
    if any(is_reference(part.get("name")) for part in with_parts(env.spec.verifier)):
        return text_identity
    raise InputError(
        f"{env.id}: algorithm.self_reward needs answers that can be counted in a vote, and the verifier "
        f"'{env.spec.verifier.get('name')}' gives none. Use math, exact, choice, or your own checker."
    )


class Voting(Method):
    """The verifier's verdicts stay for the log, and the learner takes each episode's `self_reward`."""

    def __init__(self, recipe: Recipe, setup: Setup, settings: SelfReward) -> None:
        super().__init__(recipe, setup)
        envs = list(self.envs)
        self._ballots = {env: _ballot_of(setup.envs[env]) for env in envs}
        self._paraphrases = Paraphrases(settings.paraphrase, setup, envs) if settings.paraphrase else None
        self._latest: dict[str, dict[str, str]] = {}
        """For each environment, hashes of its latest tasks and of their commonest answers."""
        self._warned: set[tuple[str, str]] = set()

    def admits(self, task: TaskId) -> bool:
        if problem := self._paraphrases and self._paraphrases.problem(task):
            self.warn_once(f"{task.env}: passing over the tasks for which {problem}.")
        return not problem

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        """A paraphrase's episodes travel in `set_aside`, until `revise` makes a group of them."""
        if (paraphrases := self._paraphrases) is None:
            groups = await inner(draws)
            return [g if draw.env else self._paid(g, voters=g) for draw, g in zip(draws, groups, strict=True)]
        twins = [
            draw._replace(seed=derive_seed(draw.seed, "paraphrase"), task=paraphrases.of(draw.id)) for draw in draws
        ]
        groups, paired = await inner([*draws, *twins]), []
        for own, twin in zip(groups, groups[len(draws) :], strict=False):
            carried = (replace(each, source="derived") for each in self._paid(twin, voters=own).episodes)
            unlearnt = (replace(each, source="derived", self_reward=None) for each in twin.set_aside)
            paired.append(replace(self._paid(own, voters=twin), set_aside=(*own.set_aside, *carried, *unlearnt)))
        return paired

    def _cast(self, group: Group) -> list[str | None]:
        ballot = self._ballots[group.id.env]
        return [ballot(answer) if (answer := _answer_of(each)) else None for each in group.episodes]

    def _paid(self, group: Group, voters: Group) -> Group:
        cast = self._cast(voters)
        winner = commonest(cast)
        note = {"vote": None if winner is None else _answer_of(voters.episodes[cast.index(winner)])}

        def paid(episode: Episode, ballot: str | None) -> Episode:
            if episode.verdict.status != "ok":
                return episode
            verdict = Verdict.right() if winner is not None and ballot == winner else Verdict.wrong()
            return replace(episode, self_reward=verdict, notes={**episode.notes, **note})

        return replace(group, episodes=tuple(map(paid, group.episodes, self._cast(group))))

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        for group in (each.group for each in batch if any(e.self_reward for e in each.group.episodes)):
            self._remember(group)
        for env in self._latest:
            self._warn(env)
        return [each for scored in batch for each in self._apart(scored)]

    def _apart(self, scored: ScoredGroup) -> list[ScoredGroup]:
        """Each wording has its own baseline. The paraphrase's group is trained on only if the task's is."""
        group = scored.group
        carried = tuple(each for each in group.set_aside if each.source == "derived" and each.self_reward)
        if not (carried and self._paraphrases):
            return [scored]
        task, recipe = self._paraphrases.of(group.id), self.stage
        number = derive_seed(group.draw, "paraphrase") % _JSON_INTEGERS
        twin = Group(group.id, task, carried, group.verify_seconds, number, task, Origin())
        is_alike = recipe.algorithm.dynamic_sampling and len({e.verdict.reward for e in as_learnt(twin)}) < 2
        fate = "filtered" if is_alike and scored.fate == "trained" else scored.fate
        rest = tuple(each for each in group.set_aside if not (each.source == "derived" and each.self_reward))
        return [
            replace(scored, group=replace(group, set_aside=rest)),
            score_group(twin, fate, recipe.algorithm, recipe.sampling_of(group.id.env).max_tokens),
        ]

    def _remember(self, group: Group) -> None:
        """Record a task's commonest answer, or an empty text if it has none. A task that comes again counts once."""
        latest, task = self._latest.setdefault(group.id.env, {}), digest(group.task.identity)
        latest.pop(task, None)
        latest[task] = digest(winner) if (winner := commonest(self._cast(group))) else ""
        if len(latest) > _WINDOW:
            del latest[next(iter(latest))]

    def _top_share(self, env: str) -> float:
        answers = self._latest[env].values()
        return max(Counter(filter(None, answers)).values(), default=0) / len(answers)

    def _warn(self, env: str) -> None:
        answers, share = self._latest[env].values(), self._top_share(env)
        faults = {
            "nearly all of its latest tasks have one and the same commonest answer. A constant answer earns the whole "
            "vote, so the policy may have collapsed. Look at `accuracy`, and go back to an earlier checkpoint": (
                len(answers) >= _ENOUGH and share >= _COLLAPSED
            ),
            "no reply to its latest tasks has an answer that can vote, so none is paid. The replies may be cut off or "
            "in another format, or its checker may give no `extracted`": not any(answers),
        }
        for fault, holds in faults.items():
            if holds and (env, fault) not in self._warned:
                logger.warning("%s, at step %d: %s.", env, self.run.step, fault)
            (self._warned.add if holds else self._warned.discard)((env, fault))

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        found = {}
        for env in dict.fromkeys(each.group.id.env for each in batch if each.group.id.env in self._latest):
            episodes = [e for each in batch if each.group.id.env == env for e in each.group.episodes]
            votes = [(e.self_reward.is_right, e.verdict.correct) for e in episodes if e.self_reward]
            found[env] = {
                "paid": mean(paid for paid, _ in votes),
                "paid_right": mean(right for paid, right in votes if paid and right is not None),
                "top_answer_share": self._top_share(env),
            }
        return found

    def state(self) -> Record:
        return {env: list(latest.items()) for env, latest in self._latest.items()}

    def restore(self, state: Record) -> None:
        self._latest = {env: dict(latest) for env, latest in state.items()}
