"""Detect a checker that needs a whole worked solution, where the gold would be only its final answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from verihub.core.types import Task
from verihub.verifiers.extract import forms
from verihub.verifiers.own.attempt import Outcome
from verihub.verifiers.own.floor import wrong_answers

Try = Callable[[Task, str], Awaitable[Outcome]]


def with_worked_gold(task: Task) -> Task | None:
    """Return the task with its worked solution as the answer, or None if it has no such solution."""
    for text in task.info.values() if task.answer else ():
        if isinstance(text, str) and "####" in text and _last_mark(text) == _last_mark(str(task.answer)):
            return replace(task, answer=text) if text != task.answer else None
    return None


def _last_mark(text: str) -> str:
    return text.rpartition("####")[2].strip().replace(",", "")


async def needs_worked_gold(task: Task, worked: Task, literals: Sequence[str], try_: Try) -> bool | None:
    """Whether the function tells right from wrong only with the whole solution. It is None during an outage."""
    gold = str(task.answer)
    for given in (task, worked):
        for form in dict.fromkeys([*forms.hinted(task.prompt, literals), *forms.COMMON]):
            outcomes = [await try_(given, form(answer)) for answer in (gold, *wrong_answers(gold)[-1:])]
            if any(each.kind in ("outage", "hung") for each in outcomes):
                return None
            right, *wrong = (each.value["reward"] if each.kind == "returned" else None for each in outcomes)
            if right is not None and wrong and wrong[0] is not None and right > wrong[0] + 0.1:
                return given is worked
    return False
