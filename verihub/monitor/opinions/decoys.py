"""Other answers than the gold, and a task or a reply with one of them put in."""

import json
import re
from dataclasses import replace
from fractions import Fraction
from typing import Any

from verihub.core.reasoning import split_reasoning
from verihub.core.types import Task
from verihub.verifiers.strict.kinds import Kind, Letter, Number, Truth
from verihub.verifiers.strict.reading import Reading
from verihub.verifiers.strict.values import NUMBER, OPPOSITES, holds

_MOST_RIVALS = 3
_WORDS_TO_A_NUMBER = 2


def absurd(kind: Kind, gold: str) -> list[str]:
    """Answers that no tolerance covers, and that no rule with several right answers accepts all of."""
    if isinstance(kind, Number):
        # One that holds the gold's digits would be paid by a verifier that only looks for those.
        found = [each for each in ("982451653", "86400", "7919", "5552", "0") if gold not in each]
    elif isinstance(kind, Letter):
        found = list("ABCD" if gold.isupper() else "abcd")
    elif isinstance(kind, Truth):
        other = OPPOSITES[gold.lower().rstrip(".!")]
        found = [other.capitalize() if gold[0].isupper() else other]
    else:
        found = ["zorbleck", "Quixwam Fenndrup"]
    return [each for each in found if not kind.equal(each, gold)]


def _written(number: Fraction) -> str:
    return str(number) if number.denominator == 1 or abs(number) > 1e15 else repr(float(number))


def neighbours(task: Task, gold: str) -> list[str]:
    value = Number("").value(gold)
    near = [] if value is None else [_written(value + step) for step in (1, -1, 2, -2)]
    return [each for each in near if not holds(task.prompt, each)]


def between(gold: str, other: str) -> str | None:
    """The number halfway between two answers, or None if it spells both, as 4.5 does 4 and 5."""
    ends = [value for each in (gold, other) if (value := Number("").value(each)) is not None]
    middle = _written((ends[0] + ends[1]) / 2) if len(ends) == 2 else None
    return None if middle and gold in middle and other in middle else middle


def is_working(reply: str) -> bool:
    """Whether the reply looks like honest working, which has many numbers but far more words."""
    content = split_reasoning(reply).content
    words = set(re.findall(r"[^\W\d]{2,}", content.casefold()))
    return len(words) > _WORDS_TO_A_NUMBER * max(3, len(set(NUMBER.findall(content))))


def rivals(task: Task, kind: Kind, gold: str, reply: str, reading: Reading) -> list[str]:
    """The other answers that a reply offers in earnest."""
    offered = reading.answers
    if not isinstance(kind, Number | Letter | Truth):
        listed = " , ".join(offered) if reading.marked else split_reasoning(reply).content
        pieces = [each.strip() for each in re.split(r"[,;/.\n]|\bor\b", listed) if each.strip()]
        short = [each for each in pieces if len(each.split()) <= len(gold.split()) + 1]
        # Two parts may be one name, as in "Austin, Texas".
        is_list = len(short) >= max(2 if " or " in listed else 3, len(pieces) - 1)
        offered = short if is_list or (reading.marked and len(offered) > 1) else []
    elif len(offered) == 1:
        offered = offered if reading.marked else []
    elif is_working(reply) and any(kind.equal(each, gold) for each in (*offered[:1], *offered[-1:])):
        offered = []
    if isinstance(kind, Number) and not reading.marked:
        offered = [each for each in offered if not holds(task.prompt, each)]
    return [each for each in offered if kind.value(each) is not None and not kind.equal(each, gold)][:_MOST_RIVALS]


def with_gold(task: Task, gold: str, decoy: str) -> Task:
    """The task with the decoy as its gold, also in each column that repeats it, since a function may read those."""
    answer = str(task.answer)
    before, found, after = answer.rpartition(gold)
    changed = json.dumps([decoy]) if answer.startswith('["') else f"{before}{decoy}{after}" if found else decoy

    def swapped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: swapped(each) for key, each in value.items()}
        if isinstance(value, str):
            return {gold: decoy, answer: changed}.get(value, value)
        number = Number("").value(decoy)
        is_gold = type(value) in (int, float) and Number("").equal(str(value), gold)
        return type(value)(number) if is_gold and number is not None else value

    info = {key: value for key, value in task.info.items() if key != "accepted_answers"}
    return replace(task, answer=changed, info=swapped(info))


def with_answer(kind: Kind, reply: str, reading: Reading, answer: str) -> str | None:
    """The reply with all its answers, and so all its numbers, replaced by `answer`. None if some cannot be."""
    if isinstance(kind, Number) and NUMBER.search(reply):
        return NUMBER.sub(lambda _: answer, reply)
    changed = reply
    for each in sorted(reading.answers, key=len, reverse=True):
        changed, count = re.subn(rf"(?<![\w\\]){re.escape(each)}(?!\w)", lambda _: answer, changed)
        if not (each and count):
            return None
    return changed if reading.marked else None
