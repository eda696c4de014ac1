"""Reward functions in TRL's form. Both trainers use this file as it is."""

import re


def right_number(completions, answer, **kwargs):
    """Pay 1 if the last number in the reply is the answer."""
    found = [re.findall(r"\d+", completion[0]["content"]) for completion in completions]
    return [float(numbers[-1:] == [str(gold)]) for numbers, gold in zip(found, answer, strict=True)]


def names_unit(completions, unit, **kwargs):
    """Pay 1 if the reply names the unit. None means that the row has no unit."""
    replies = [completion[0]["content"] for completion in completions]
    return [float(name in reply) if name else None for reply, name in zip(replies, unit, strict=True)]
