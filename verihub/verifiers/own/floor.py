"""Find the lowest reward of a user's checker, by showing it answers that are clearly wrong."""

import re
from collections.abc import Awaitable, Callable, Sequence

from verihub.core.types import Task
from verihub.verifiers.extract import forms
from verihub.verifiers.own.attempt import Outcome

_DIGITS = re.compile(r"\d{1,100}")
_HINTED_FORMS = 2


def wrong_answers(gold: str) -> list[str]:
    """Make wrong answers in the gold's shape. A number is only about doubled, or it would swamp a distance reward."""
    if _DIGITS.search(gold):
        found = [_DIGITS.sub("0", gold), _DIGITS.sub(lambda number: str(2 * int(number[0]) + 1), gold)]
    else:
        found = [re.sub(r"\w", lambda letter: "B" if letter[0] in "aA" else "A", gold), "0"]
    return [each for each in found if each != gold]


async def lowest_paid(task: Task, literals: Sequence[str], try_: Callable[[str], Awaitable[Outcome]]) -> float | None:
    """The lowest reward, or None if no answer was graded. It depends only on the task, so a resumed run agrees."""
    answers = wrong_answers("" if task.answer is None else str(task.answer))
    likely = list(dict.fromkeys([forms.BARE, *list(forms.hinted(task.prompt, literals))[:_HINTED_FORMS]]))
    rewards: list[float] = []
    for form in dict.fromkeys([*likely, *forms.COMMON]):
        if rewards and form not in likely:
            break
        for answer in answers:
            outcome = await try_(form(answer))
            if outcome.kind in ("hung", "outage"):
                return min(rewards, default=None)
            if outcome.kind == "returned" and outcome.value["reward"] is not None:
                rewards.append(outcome.value["reward"])
    return min(rewards, default=None)
