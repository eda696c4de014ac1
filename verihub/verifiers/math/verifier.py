"""The `math` verifier."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import PositiveFloat

from verihub.core.errors import VerifierError
from verihub.core.protocols import NoGold, Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.cells.golds import IS_LIST
from verihub.sandbox.workers import InputTooCostly, WorkerPool
from verihub.verifiers.extract.answers import MAX_CANDIDATES, Format, Unmarked, asked_format, every_box, final_answers
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.math.compare import EQUAL, RESTATED, Comparer
from verihub.verifiers.math.gold import (
    MAX_ANSWER_CHARACTERS,
    Placeholder,
    boxed_part,
    question_of,
    read_gold,
    tolerances,
)
from verihub.verifiers.math.notation.latex import squeeze, tidy
from verihub.verifiers.math.notation.numbers import is_simplified, read_number
from verihub.verifiers.math.notation.units import read_unit, split_unit
from verihub.verifiers.math.protocol import Algebra, NeedsAlgebra
from verihub.verifiers.math.question import MathQuestion
from verihub.verifiers.math.sentences import is_prose, is_wordy, number_stated

_COMPARED_HERE = 100  # Characters. Nesting can double the work at each level, and only a worker has a time limit.
_LONGEST_UNIT = 120
# A marked answer is surer than the last number, so those formats come first, if nearly every reply has the mark.
_WORTH_TRYING: dict[Format, float] = {"boxed": 0.9, "hashes": 0.9, "answer_line": 0.9, "last_number": 0.5}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_SHORT_NUMBER = re.compile(r"-?[0-9]{1,100}(?:\.[0-9]{1,100})?")

_ASKS_FOR_A_LIST = re.compile(r"separated by (?:commas|semicolons)|(?:[Ff]ind|List|Enter) all ")
_SOLUTIONS = {
    "boxed": r"\boxed{{{}}}",
    "hashes": "#### {}",
    "answer_line": "Answer: {}",
    "last_number": r"\boxed{{{}}}",
}
_INSTRUCTIONS = {
    "boxed": r"Put your final answer in \boxed{}.",
    "hashes": 'Give your final answer on the last line, after "####".',
    "answer_line": 'Give your final answer on the last line, after "Answer:".',
    "last_number": "Answer with a number.",
}


class MathSettings(Settings):
    """The settings of the `math` verifier."""

    format: Format = "boxed"
    """Where the reply's answer is read. `boxed` reads the last `\\boxed{}` or `<answer>` tag, `hashes` the last
    `####` line, and `answer_line` the last `Answer:` line. `last_number` reads a box if there is one, and otherwise
    the number with which the reply concludes."""
    require_number: bool = False
    """Whether to accept only a plain number, with no arithmetic left to do. `17+25` and `84/2` are then wrong for
    42."""
    rounded_golds: bool = False
    """Whether the tasks' answers are rounded at their last digit. An answer that rounds to the task's is then right,
    as 50.68 is for 50.7."""
    timeout: PositiveFloat = 1.5
    """The CPU seconds for one comparison of expressions. A reply whose answer takes longer is wrong."""


class MathVerifier(Verifier):
    """Pays 1 if the reply's final answer has the same mathematical value as the task's answer."""

    Settings = MathSettings
    reads_only_answer = True

    def __init__(self, settings: MathSettings) -> None:
        self._settings = settings
        self._workers = WorkerPool("verihub.verifiers.math.algebra.service:Service", memory_mb=2048)
        self.instruction = _INSTRUCTIONS[settings.format]

    def instruction_for(self, task: Task) -> str:
        unit = _unit_of(task)
        asked = f"Give the answer in units of {unit}." if unit else ""
        return " ".join(filter(None, [asked, "" if _own_format(task) else self.instruction]))

    def advice(self, unread: Sequence[tuple[Task, str]]) -> str | None:
        for form, share in _WORTH_TRYING.items():
            count = sum(_has_answer(task, reply, form) for task, reply in unread)
            if form != self._settings.format and count > share * len(unread):
                return f"--verifier '{{name: math, format: {form}}}' finds one in {count} of the first {len(unread)}."
        return None

    def final_answer(self, task: Task) -> str | None:
        final = task.answer and boxed_part(task.answer)
        if final and final != task.answer and _ASKS_FOR_A_LIST.search(task.prompt):
            return ", ".join(dict.fromkeys(every_box(str(task.answer))))  # A solution boxes each value as it finds it.
        return final

    def solution(self, task: Task) -> str | None:
        return _SOLUTIONS[self._settings.format].format(boxed_part(str(task.answer)))

    def ballot(self, extracted: str) -> str | None:
        answer = tidy(extracted)
        number = read_number(split_unit(answer).value)
        return squeeze(answer) if number is None else f"{number.numerator:x}/{number.denominator:x}"

    def answer_problem(self, answer: str | None) -> str | None:
        if isinstance(answer, str) and _SHORT_NUMBER.fullmatch(answer):
            return None
        try:
            return read_gold(answer).damage or None
        except Placeholder as placeholder:
            return NoGold(placeholder)
        except VerifierError as error:
            return str(error)

    def doubt(self, task: Task) -> str | None:
        with suppress(VerifierError):
            if not _SHORT_NUMBER.fullmatch(str(task.answer)) and is_wordy(read_gold(task.answer).text):
                return (
                    "its gold is a sentence, which only the same words would match. An `equivalence` judge can grade it"
                )
        return None

    async def score(self, task: Task, reply: str) -> Verdict:
        gold, values, _ = read_gold(task.answer)
        if is_list := task.info.get(IS_LIST) is True:
            gold = _as_tuple(gold)
            values = read_gold(gold).values
        try:
            offered = self._offered(task, reply, values)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        extracted = ", ".join(offered)
        if len(extracted) > MAX_ANSWER_CHARACTERS or len(offered) > MAX_CANDIDATES:
            return Verdict.wrong(reason=f"the answer is over {MAX_ANSWER_CHARACTERS} characters, or is a long list")
        are_integers = len(offered) == 1 and _PLAIN_INTEGER.fullmatch(gold) and _PLAIN_INTEGER.fullmatch(extracted)
        if are_integers and not (self._settings.rounded_golds or (task.info and tolerances(task))):
            return _verdict(gold == extracted, extracted, several=False)
        answers = [_as_tuple(tidy(answer)) if is_list else tidy(answer) for answer in offered]
        if answers == [gold] or extracted == str(task.answer).strip():
            return _verdict(True, extracted, several=False)
        if self._settings.require_number and not all(map(_is_plain_number, answers)):
            return Verdict.wrong(extracted, "the answer is not a plain number")
        try:
            outcome = await self._judge(task, gold, answers)
        except InputTooCostly as cost:
            return Verdict.wrong(extracted, f"the answer could not be checked: {cost}")
        if outcome == RESTATED:
            return Verdict.wrong(extracted, "the answer only restates the question")
        return _verdict(outcome == EQUAL, extracted, several=len(set(answers)) > 1)

    def _offered(self, task: Task, reply: str, values: int) -> list[str]:
        if own := _own_format(task):
            with suppress(Unmarked):
                return _answers(task, reply, own, values)
        return _answers(task, reply, self._settings.format, values)

    async def _judge(self, task: Task, gold: str, answers: list[str]) -> str:
        question: dict[str, Any] = question_of(task) | {"rounded_golds": self._settings.rounded_golds}
        if sum(map(len, answers)) <= _COMPARED_HERE and len(gold) <= _COMPARED_HERE:
            with suppress(NeedsAlgebra, RecursionError):
                return Comparer(MathQuestion(**question), Algebra(), gold).judge(answers)
        return str(await self._workers.call("judge", question, gold, answers, cpu_seconds=self._settings.timeout))

    def close(self) -> None:
        self._workers.close()


def _own_format(task: Task) -> Format | None:
    systems = [message["content"] for message in task.context if message["role"] == "system"] if task.context else ()
    return asked_format("\n".join([*systems, task.prompt]) if systems else task.prompt)


def _unit_of(task: Task) -> str:
    """The gold's unit, where only a column has it. In a textbook's file that column may name a chapter instead."""
    unit = written.strip() if isinstance(written := task.info.get("unit"), str) else ""
    return unit if 0 < len(unit) <= _LONGEST_UNIT and (re.search(r"[\\^$%]", unit) or read_unit(tidy(unit))) else ""


def _answers(task: Task, reply: str, form: Format, values: int = 1) -> list[str]:
    found = final_answers(reply, form, task.prompt, values)
    if form == "answer_line" and _SHORT_NUMBER.fullmatch(str(task.answer)):
        return [number_stated(answer, task.prompt) or answer for answer in found]
    return found


def _has_answer(task: Task, reply: str, form: Format) -> bool:
    """A sentence that stands where a value should is found, but is not read."""
    try:
        found = _answers(task, reply, form)
    except NoAnswer:
        return False
    return is_prose(str(task.answer)) or not is_prose(found[-1][:MAX_ANSWER_CHARACTERS])


def _as_tuple(text: str) -> str:
    """A list of numbers is no interval, so the shape of its brackets says nothing."""
    return f"({text[1:-1]})" if text.startswith("[") and text.endswith("]") else text


def _verdict(equal: bool, extracted: str, *, several: bool) -> Verdict:
    if equal:
        return Verdict.right(extracted, "the answer equals the gold")
    return Verdict.wrong(extracted, "several answers are offered" if several else "the answer is not the gold")


def _is_plain_number(answer: str) -> bool:
    return is_simplified(split_unit(answer.rpartition("=")[2].strip()).value)
