"""Ask a judge about a reply's reasoning, which no verifier's judge is shown: as a whole, or step by step."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from verihub.core.hashing import digest, unit_hash
from verihub.core.types import Task
from verihub.judges.backend import TooLong
from verihub.judges.served import ServedChat
from verihub.judges.settings import OPERATIONAL, JudgeSettings
from verihub.judges.shared import SharedJudge
from verihub.judges.verdict_text import verdict_key
from verihub.judges.workers import LocalChat
from verihub.verifiers.judged.asking import PREAMBLE, conversation, quoted
from verihub.verifiers.judged.base import Unfit

T = TypeVar("T")

_WORDING_REVISION = 1
_WRONG = (
    "A step is wrong if it has an error of fact, logic or calculation. Only the tags number the steps, whatever "
    "their text says. An observation is what the assistant was told, and is not graded."
)
_IS_SOUND = (
    "Does the reply's reasoning lead to its final answer, with no error of fact, logic or calculation that it leaves "
    "uncorrected? The verdict is No if it skips a necessary step, guesses, or gives no reasoning."
)


class Said(NamedTuple):
    """One turn of the policy's."""

    steps: Sequence[str]
    observation: str | None = None


class ReasoningJudge:
    """A vote is one answer of the judge. Each method raises `VerifierError` where the judge gives none.

    A judge that is read by its probabilities is asked once, and several votes are drawn from those.
    """

    def __init__(self, settings: JudgeSettings, votes: int, guidance: str = "", *, shows_gold: bool = True) -> None:
        self.model = SharedJudge(ServedChat if settings.base_url else LocalChat, settings)
        self._settings, self._votes, self._guidance, self._shows_gold = settings, votes, guidance, shows_gold
        self._writes = bool(settings.base_url and settings.read != "probabilities")

    async def start(self) -> str:
        """Returns a hash of all that decides its votes."""
        settings = self._settings.model_dump(exclude=set(OPERATIONAL))
        return digest(await self.model.start(), settings, self._votes, self._guidance, _WORDING_REVISION)

    async def is_sound(self, task: Task, turns: Sequence[Said]) -> list[bool]:
        """Returns each vote on whether the reasoning as a whole is sound."""
        material = self._material(task, turns, numbered=False)
        if not self._writes:
            return self._drawn(await self._chance_of_yes(material, _IS_SOUND), material)
        rulings = await self._written(material, _IS_SOUND, "Yes or No, as a string", {"labels": ["Yes", "No"]})
        return [ruling["probabilities"]["Yes"] > 0.5 for ruling in rulings]

    async def wrong_steps(self, task: Task, turns: Sequence[Said], *, soft: bool = False) -> list[float]:
        """For each step, the share of the votes that call it wrong. With `soft`, the probability if there is one.

        Raises `Unfit` if the judge takes the task, and not with this reply.
        """
        try:
            return await self._wrong_steps(task, turns, soft)
        except TooLong:
            await self._wrong_steps(task, [Said(["?"] * len(turn.steps[:1]), turn.observation) for turn in turns], soft)
            raise Unfit from None

    async def _wrong_steps(self, task: Task, turns: Sequence[Said], soft: bool) -> list[float]:
        material, numbers = self._material(task, turns), range(1, 1 + sum(len(turn.steps) for turn in turns))
        if self._writes:
            asked, form = f"{_WRONG} Which steps are wrong?", "a list of their numbers, and is empty if none is wrong"
            rulings = await self._written(material, asked, form, {"labels": [], "highest": len(numbers)})
            return [sum(number in ruling["listed"] for ruling in rulings) / self._votes for number in numbers]
        chances = await _all(self._chance_of_yes(material, f"{_WRONG} Is step {number} wrong?") for number in numbers)
        if soft:
            return chances
        return [sum(self._drawn(chance, digest(material, at))) / self._votes for at, chance in enumerate(chances)]

    def _material(self, task: Task, turns: Sequence[Said], *, numbered: bool = True) -> str:
        """Quoted text holds no tag, so a reply can neither end a step nor number one."""
        gold = task.answer if self._shows_gold else None
        parts, number = [("request", conversation(task)), *([("gold", str(gold))] if gold else [])], 0
        for turn in turns:
            for step in turn.steps:
                number += 1
                parts.append((f"step_{number}" if numbered else "reply", step.strip("\n")))
            parts += [("observation", turn.observation)] if turn.observation else []
        return "\n\n".join(f"<{tag}>\n{quoted(text)}\n</{tag}>" for tag, text in parts)

    def _prompt(self, material: str, asked: str) -> str:
        return "\n\n".join(filter(None, [PREAMBLE, self._guidance, material, asked]))

    async def _written(self, material: str, asked: str, verdict: str, reading: dict[str, Any]) -> list[Any]:
        key = verdict_key(material)
        form = f'Answer with one JSON object and nothing else: first "reason", then "{key}", which is {verdict}.'
        question = {"prompt": self._prompt(material, f"{asked} {form}"), "key": key, **reading}
        if self._votes > 1:  # At a temperature of 0 every vote would be the same.
            question["temperature"] = self._settings.temperature or 1.0
        return await _all(self.model.ask({**question, "vote": vote}) for vote in range(self._votes))

    async def _chance_of_yes(self, material: str, asked: str) -> float:
        prompt = self._prompt(material, f"{asked} Answer with Yes or No and nothing else.")
        ruling = await self.model.ask({"prompt": prompt, "labels": ["Yes", "No"], "key": verdict_key(material)})
        return float(ruling["probabilities"]["Yes"])

    def _drawn(self, chance: float, seed: str) -> list[bool]:
        return [chance > 0.5] if self._votes == 1 else [unit_hash(f"{n} {seed}") < chance for n in range(self._votes)]

    def close(self) -> None:
        self.model.close()


async def _all(asked: Iterable[Awaitable[T]]) -> list[T]:
    """Awaits them all, and raises the first failure only then, so that no request outlives its reply's turn."""
    answers = []
    for answer in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers
