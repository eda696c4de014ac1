"""A checker for tasks whose answer is a date."""

import re

from verihub import Task, Verdict


def check(task: Task, content: str) -> Verdict:
    """`content` is the reply without the model's reasoning."""
    date = content.strip().removesuffix(".")
    # All of the reply is read, so that a model gains nothing by listing several dates.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", date):
        return Verdict(reward=0, correct=False, reason="the reply is not one date")
    is_right = date == task.answer
    return Verdict(reward=float(is_right), correct=is_right, extracted=date)
