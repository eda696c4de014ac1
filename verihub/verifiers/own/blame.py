"""Decide whether a reply made a user's function fail, by how the function does on other replies to the same task."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from verihub.core.types import Task
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.own.attempt import CodeLocation, Outcome

Try = Callable[[str, CodeLocation | None], Awaitable[Outcome]]
"""Calls the function on the task with another reply."""

_REMEMBERED_TASKS = 256
_FROM_OTHER_TASKS = 4
_WHOLE_SEARCHES, _FOR_A_BROKEN_FUNCTION = 4, 3
_PLAIN_ANSWERS = ("1", "2")


class _Control(NamedTuple):
    reply: str
    form: Form | None = None
    is_gold: bool = False


def is_paid(outcome: Outcome) -> bool:
    verdict = outcome.value
    if not isinstance(verdict, dict) or verdict["reward"] is None:
        return False
    return bool(verdict["reward"] >= 1 if verdict["correct"] is None else verdict["correct"])


class Controls:
    """Finds controls: replies that a function should be able to grade, such as earlier ones and the gold."""

    def __init__(self, literals: Sequence[str]) -> None:
        self._literals = literals
        self._taken: OrderedDict[str, tuple[str, bool]] = OrderedDict()
        self._form: Form | None = None
        self._searches = 0
        self._has_returned = False

    @property
    def is_untried(self) -> bool:
        """Whether the function has never returned, and has been tried too little to be taken for broken."""
        return not self._has_returned and self._searches < _WHOLE_SEARCHES

    def note(self, task: Task, reply: str, outcome: Outcome) -> None:
        """One reply is kept for each recent task, and a paid one before any other."""
        self._has_returned = True
        kept = self._taken.pop(task.prompt, None)
        self._taken[task.prompt] = kept if kept and kept[1] else (reply, is_paid(outcome))
        if len(self._taken) > _REMEMBERED_TASKS:
            self._taken.popitem(last=False)

    def forms_for(self, task: Task) -> list[Form]:
        likely = [self._form or forms.BARE, *forms.hinted(task.prompt, self._literals), *forms.COMMON]
        return list(dict.fromkeys(likely))

    def _for(self, task: Task, *, warily: bool) -> Iterator[_Control]:
        """Yield the controls for a task. With `warily`, those that are known not to hang the function come first."""
        likely, recent = self.forms_for(task), [reply for reply, _ in self._taken.values()][-_FROM_OTHER_TASKS:]
        if task.prompt in self._taken:
            yield _Control(self._taken[task.prompt][0])
        yield from map(_Control, recent if warily else ())
        if task.answer is not None:
            yield from (_Control(form(str(task.answer)), form, is_gold=True) for form in likely)
        yield from map(_Control, () if warily else recent)
        yield from (_Control(form(answer), form) for form in likely for answer in _PLAIN_ANSWERS)

    async def find(self, task: Task, reply: str, failure: Outcome, try_: Try, seconds: float) -> str | None:
        """A reply that shows the function to work on this task, where `reply` made it fail.

        That a control returns is not enough, since a function may refuse it before it comes to its bug or to a gold
        that it cannot read. The control must be paid, or get past the line that failed.
        """
        found, values, gold_fails_too, deadline = None, set(), False, time.monotonic() + seconds
        may_be_right = task.answer is not None and str(task.answer) in reply
        most = None if self._has_returned or self.is_untried else _FOR_A_BROKEN_FUNCTION
        self._searches += 1
        for control in islice(self._for(task, warily=failure.kind == "hung"), most):
            outcome = await try_(control.reply, failure.site)
            if outcome.kind in ("outage", "hung"):
                return None
            if outcome.kind == "returned":
                self._has_returned = True
                values.add(outcome.value["reward"] if isinstance(outcome.value, dict) else outcome.value)
                is_sound = outcome.passed or is_paid(outcome) or (failure.kind == "hung" and control.form is None)
                if is_sound and (control.is_gold or not may_be_right):
                    self._form = control.form or self._form
                    return control.reply
                if found is None and (is_sound or failure.site is None):
                    found = control.reply
            gold_fails_too |= control.is_gold and outcome.problem == failure.problem
            if time.monotonic() > deadline:
                break
        # It may fail on just the right replies, or on all but those that it turns away unread.
        return None if gold_fails_too and (may_be_right or len(values) < 2) else found
