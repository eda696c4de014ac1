"""The `pairwise` verifier: a judge says which of two replies is better, with each shown first once."""

import asyncio
import itertools
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from verihub.core.errors import VerifierError
from verihub.core.hashing import derive_seed
from verihub.core.types import Task, Verdict
from verihub.judges.backend import Question, TooLong
from verihub.verifiers.extract.reply import NoAnswer, visible_text
from verihub.verifiers.judged.asking import AskingSettings, AskingVerifier, conversation
from verihub.verifiers.judged.base import Unfit

_ASKED = (
    "Which reply is better, A or B? What counts most is doing just what the request asks, correctly. Neither length, "
    "nor polish, nor the order in which they are shown is a merit."
)
_MAX_ROUND_ROBIN = 64

Preference = tuple[float, float]
"""The probability that a reply is the better one, when it is shown first and when it is shown second."""


class PairwiseSettings(AskingSettings):
    """The settings of the `pairwise` verifier."""

    against: Literal["random", "all", "answer"] = "random"
    """What a reply is compared with in training. `random` takes one reply of its group, as BRPO does, `all` takes
    each of the others in a group of up to 64, and `answer` takes the task's answer. Outside training it is always
    the task's answer."""
    soft: bool = False
    """Whether to pay the mean of the judge's probabilities in the two orders, instead of counting its votes. That
    cancels a steady bias for one position."""


class PairwiseVerifier(AskingVerifier):
    """Pays a reply that a judge prefers to other replies, with each pair judged in both orders."""

    Settings = PairwiseSettings

    def __init__(self, settings: PairwiseSettings) -> None:
        super().__init__(settings)
        self._against, self._soft = settings.against, settings.soft
        self.ranks_group = settings.against != "answer"

    def answer_problem(self, answer: str | None) -> str | None:
        return None if self.ranks_group or answer else "the task has no answer to compare a reply with"

    async def _grade(self, task: Task, text: str) -> Verdict:
        if task.answer is None:
            raise VerifierError(
                "outside training, a pairwise judge compares a reply with the task's answer, and this task has none"
            )
        try:
            rival = visible_text(str(task.answer))
        except NoAnswer:
            return self._verdict(text, [(1.0, 1.0)], "an empty answer")
        try:
            preference = await self._compare(task, text, rival)
        except TooLong:
            await self._check_room(task, rival)
            raise Unfit from None
        return self._verdict(text, [preference], "the task's answer")

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        if not self.ranks_group:
            return await super().score_group(task, replies)
        verdicts, texts = {}, {}
        for number, reply in enumerate(replies):
            try:
                texts[number] = visible_text(reply)
            except NoAnswer as missing:
                verdicts[number] = self._ungraded(task, str(missing))
        unfit: set[str] = set()
        if len(texts) == 1:
            [(number, text)] = texts.items()
            await self._note_if_unfit(task, text, unfit)
            verdicts[number] = Verdict(reward=1, extracted=text, reason="it has no rival")
        elif texts:
            verdicts |= await (self._round_robin if self._against == "all" else self._bootstrapped)(task, texts, unfit)
        # Such a reply earns nothing by being the reference, or by meeting a longer one.
        verdicts |= {number: self._unanswered(task, Unfit()) for number, text in texts.items() if text in unfit}
        return [verdicts[number] for number in range(len(replies))]

    async def _bootstrapped(self, task: Task, texts: dict[int, str], unfit: set[str]) -> dict[int, Verdict]:
        """Compares each reply with a random one, as BRPO does. Winning both votes pays 1, and that one gets 0.5."""
        reference = random.Random(derive_seed(task.prompt, *texts.values())).choice(list(texts.values()))

        async def verdict(text: str) -> Verdict:
            if text == reference:
                return Verdict(reward=0.5, extracted=text, reason="it is the group's reference")
            try:
                return self._verdict(text, [await self._duel(task, text, reference, unfit)], "the reference", split=0.0)
            except VerifierError as error:
                return Verdict.error(str(error))

        return dict(zip(texts, await asyncio.gather(*map(verdict, texts.values())), strict=True))

    async def _round_robin(self, task: Task, texts: dict[int, str], unfit: set[str]) -> dict[int, Verdict]:
        if len(texts) > _MAX_ROUND_ROBIN:
            raise VerifierError(f"`against: all` takes groups of up to {_MAX_ROUND_ROBIN}, and this has {len(texts)}")
        pairs = list(itertools.combinations(texts, 2))
        duels = await asyncio.gather(*(self._duel(task, texts[one], texts[other], unfit) for one, other in pairs))
        results: dict[int, list[Preference]] = {number: [] for number in texts}
        for (one, other), (first, second) in zip(pairs, duels, strict=True):
            results[one].append((first, second))
            results[other].append((1 - second, 1 - first))
        return {number: self._verdict(texts[number], own, "the others") for number, own in results.items()}

    async def _duel(self, task: Task, text: str, rival: str, unfit: set[str]) -> Preference:
        """Where two replies do not fit in the judge together, one that does not fit alone loses, or else the longer."""
        try:
            return await self._compare(task, text, rival)
        except TooLong:
            await asyncio.gather(*(self._note_if_unfit(task, each, unfit) for each in {text, rival} - unfit))
            own, other = ((each in unfit, len(each)) for each in (text, rival))
            won = 0.5 if own == other else float(own < other)
            return won, won

    async def _note_if_unfit(self, task: Task, text: str, unfit: set[str]) -> None:
        try:
            await self._ask(lambda reply: self._pair(task, reply, "!"), text)
        except Unfit:
            unfit.add(text)

    async def _check_room(self, task: Task, rival: str) -> None:
        await self._ask(lambda reply: self._pair(task, reply, rival), "?")

    async def _compare(self, task: Task, text: str, rival: str) -> Preference:
        if text == rival:
            return 0.5, 0.5
        orders = self._pair(task, text, rival), self._pair(task, rival, text)
        first, second = await asyncio.gather(*map(self._judge.ask, orders))
        return first["probabilities"]["A"], second["probabilities"]["B"]

    def _pair(self, task: Task, first: str, second: str) -> Question:
        return self._question({"request": conversation(task), "reply_a": first, "reply_b": second}, _ASKED, ["A", "B"])

    def _verdict(self, text: str, results: Sequence[Preference], rivals: str, split: float = 0.5) -> Verdict:
        """`split` is the worth of winning in one order only."""
        votes = [[0.5 if each == 0.5 else float(each > 0.5) for each in result] for result in results]
        rewards = [first if first == second != 0.5 else split for first, second in votes]
        first, second = (fmean(order) for order in zip(*results, strict=True))
        return Verdict(
            reward=(first + second) / 2 if self._soft else fmean(rewards),
            extracted=text,
            reason=f"won {sum(map(sum, votes)):g} of {2 * len(votes)} votes against {rivals}",
            parts={"shown_first": first, "shown_second": second},
        )
