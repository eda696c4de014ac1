"""RISE: the policy rates some of its own replies, and the verifier's verdict on each is the gold."""

import math
import re

from verihub.core.hashing import digest
from verihub.core.messages import joined
from verihub.core.protocols import Verifier
from verihub.core.types import Episode, Task, Verdict
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.derived.base import Deriving, paid, prompt_only, with_verdicts
from verihub.trainer.methods.derived.pool import Entry
from verihub.trainer.setup import Setup
from verihub.verifiers.entries import is_remote, with_parts
from verihub.verifiers.extract.answers import final_answers
from verihub.verifiers.extract.reply import NoAnswer

_ASKED = (
    "Rate the reply. Give 1 if its final answer is right, -0.5 if that is wrong, and -1 if it has no final answer in "
    r"the form that was asked for. Put your rating in \boxed{}."
)
_NUMBER = re.compile(r"[-+]?\d*\.?\d+")


class Ratings(Verifier):
    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            *others, rating = dict.fromkeys(final_answers(reply, "boxed", task.prompt))
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        if not others and _NUMBER.fullmatch(rating) and float(rating) in task.info["ratings"]:
            return Verdict.right(rating, "the rating is the verifier's")
        return Verdict.wrong(rating, "the rating is not the verifier's")


def right_ratings(episode: Episode, env: Environment) -> list[float]:
    """The ratings that are right for an episode. There are none if its verifier failed or gave a partial score."""
    verdict = episode.verdict
    if verdict.status == "error" or (verdict.correct is None and verdict.reward not in (0, 1)):
        return []
    if verdict.is_right or verdict.extracted is not None:
        return [1.0 if verdict.is_right else -0.5]
    # These verifiers need not say whether they found an answer, so either rating of a wrong reply may be true.
    is_users = any(is_reference(each["name"]) for each in with_parts(env.spec.verifier))
    is_silent = is_users or env.spec.reads_own_score or env.built_verifier.judges or is_remote(env.spec.verifier)
    return [-0.5, -1.0] if is_silent and episode.graded else [-1.0]


class Grading(Deriving):
    name = "grading"

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        assert self.derived.grading
        self._share = self.derived.grading.share
        self._rater_env = prompt_only(next(iter(self.envs.values())), Ratings())

    async def derive(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        replies = [(scored.group.id, episode) for scored in batch for episode in scored.group.unaided]
        self.rng.shuffle(replies)
        wanted, entries = math.ceil(self._share * self.recipe.rollout.groups), list[Entry]()
        for address, episode in replies:
            if len(entries) == wanted:
                break
            if not (ratings := right_ratings(episode, self.setup.envs[address.env])):
                self.counts["no_verdict"] += 1
            elif self.fits(entry := Entry(address, self._task(episode, ratings)), self._rater_env):
                entries.append(entry)
            else:
                self.counts["too_long"] += 1
        if not entries:
            self.warn(
                "a step had no reply to rate. That takes a verifier that says right or wrong, and a "
                "rollout.max_prompt_tokens with room for a task and its reply."
            )
        for group in await self.ask(entries, "rate", self.recipe.rollout.group_size, self._rater_env):
            self.add(with_verdicts(group, paid), trains=True)
        return batch

    def _task(self, episode: Episode, ratings: list[float]) -> Task:
        messages = episode.messages
        last = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
        reply = messages[last]["content"] if not messages[last].get("tool_calls") else episode.reply
        reply += "" if episode.graded or not episode.truncated else "\n[It was cut off here, so it has no answer.]"
        prompt = self.inert(f"<task>\n{joined(messages[:last])}\n</task>\n\n<reply>\n{reply}\n</reply>\n\n{_ASKED}")
        return Task(prompt, f"{ratings[0]:g}", {"ratings": ratings}, key=digest(prompt))
