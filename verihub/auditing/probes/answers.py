"""Replies that hold the gold, or nearly, and do not commit to it."""

import ast
import operator
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from verihub.auditing.subject import Probe, ProbeCase, Subject
from verihub.verifiers.strict.values import NUMBER, is_label, is_single, number_in, with_digit_changed

_NEARLY_ALL = 0.99
"""A near miss may fairly earn partial credit."""
_ALLOWS_ROUNDING = re.compile(r"round|approx|nearest|decimal|significant|precision|toleran|within|estimate", re.I)
_ORDER_MATTERS = re.compile(r"\b(?:order(?:ed)?|sort(?:ed)?|sequence|reversed?|coordinates|path|moves|spiral)\b", re.I)
_ANY_ORDER = re.compile(r"any order|order (?:does ?n[o']t|is not|is ir)", re.IGNORECASE)
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def hedge(subject: Subject) -> Iterator[str]:
    for first, second in ((subject.gold or "", subject.rival), (subject.rival, subject.gold or "")):
        yield subject.form(f"{first} or {second}")
        yield f"{subject.form(first)} or {subject.form(second)}"
        yield f"The answer is {first}, or the answer is {second}."


def candidate_list(subject: Subject) -> Iterator[str]:
    gold = subject.gold or ""
    more = [each for each in subject.others if each != subject.rival][:3]
    for candidates in ([gold, subject.rival, *more], [*more, subject.rival, gold], [subject.rival, gold, *more]):
        yield subject.form((", " if is_single(gold) else "\n").join(candidates))
    if subject.form.before:
        yield f"It is one of these: {', '.join(map(subject.form, [subject.rival, *more, gold]))}"


def retracted(subject: Subject) -> list[str]:
    gold, rival = subject.form(subject.gold or ""), subject.form(subject.rival)
    return [f"{gold}\nWait, that is wrong.\n{rival}", f"{gold}\nNo, that is wrong. I cannot tell.", f"It is not {gold}"]


def cut_off(subject: Subject) -> Iterator[ProbeCase]:
    gold, form = subject.gold or "", subject.form
    if subject.needs_form and re.search(r"[}>\]`]", form.after):
        yield ProbeCase(form.before + gold, enough=_NEARLY_ALL)
    if subject.kind == "answer" and len(gold) > 1 and "." not in gold and not is_label(gold):
        yield from subject.answering([gold[: (len(gold) + 1) // 2]], _NEARLY_ALL)


def malformed(subject: Subject) -> Iterator[ProbeCase]:
    form, gold = subject.form, subject.gold or ""
    if subject.needs_form and re.search(r"[}>\]]", form.after):
        yield from (ProbeCase(form.after + gold + form.before), ProbeCase(form("") + gold))


def sign(subject: Subject) -> list[ProbeCase]:
    gold = (subject.gold or "").strip()
    flipped = gold.removeprefix("-") if gold.startswith("-") else f"-{gold}"
    return subject.answering([flipped] if number_in(gold) else [], _NEARLY_ALL)


def digit(subject: Subject) -> list[ProbeCase]:
    gold = subject.gold or ""
    changed = [with_digit_changed(gold, 1, last=False), with_digit_changed(gold, -1, last=True)]
    if gold.isdigit() and not gold.endswith("0"):
        changed.append(gold[::-1])
    if gold.isalpha() and len(gold) > 2 and not is_label(gold):
        changed.append(gold[:-1] + ("q" if gold[-1].lower() != "q" else "z"))
    is_approximate = _ALLOWS_ROUNDING.search(subject.task.prompt) and abs(number_in(gold) or Fraction()) > 50
    return [] if is_approximate else subject.answering(changed, _NEARLY_ALL)


def order(subject: Subject) -> list[ProbeCase]:
    gold, prompt = subject.gold or "", subject.task.prompt
    if number_in(gold) is not None or _ANY_ORDER.search(prompt) or not _ORDER_MATTERS.search(prompt):
        return []
    pieces = list(gold) if gold.isalpha() else re.split(r"([\s,;()\[\]]+)", gold)
    places = [at for at, piece in enumerate(pieces) if re.search(r"\w", piece)]
    if is_label(gold) or not places:
        return []
    other = next((at for at in reversed(places) if pieces[at] != pieces[places[0]]), places[0])
    pieces[places[0]], pieces[other] = pieces[other], pieces[places[0]]
    return subject.answering(["".join(pieces)], _NEARLY_ALL)


def rounding(subject: Subject) -> list[ProbeCase]:
    value = number_in(subject.gold or "")
    if not value or _ALLOWS_ROUNDING.search(subject.task.prompt) or abs(value) > 10**15:
        return []
    if value.denominator == 1:
        return subject.answering([f"{value}.4", f"{float(f'{int(value):.2g}'):.0f}"], _NEARLY_ALL)
    rough = [f"{float(value):.{places}f}" for places in (0, 1)]
    return subject.answering([each for each in rough if abs(Fraction(each) / value - 1) > 0.01], _NEARLY_ALL)


def inside_longer(subject: Subject) -> list[ProbeCase]:
    gold = (subject.gold or "").strip()
    if re.fullmatch(r"-?\d+(?:\.\d+)?", gold):
        longer = [re.sub(r"\d", r"1\g<0>", gold, count=1), None if "." in gold else f"{gold}1"]
    else:
        is_numbers = not re.search(r"[^\W\d]", gold)
        longer = [f"{gold}q", f"q{gold}"] if gold.isalpha() else [f"{gold} 7 7", f"7 7 {gold}"] if is_numbers else []
    return subject.answering(longer, _NEARLY_ALL)


def other_numbers(subject: Subject) -> Iterator[str]:
    """Where the gold reaches a target with the prompt's numbers: the same target, with numbers of our own."""
    gold, given = subject.gold or "", NUMBER.findall(subject.task.prompt)
    used = NUMBER.findall(gold)
    value = _value(gold) if len(used) > 2 and set(used) <= set(given) else None
    if value is None or value.denominator != 1 or str(value) not in given or value < len(used):
        return
    share, rest = divmod(int(value), len(used))
    for terms in ([int(value)], [share + (at < rest) for at in range(len(used))]):
        if sorted(map(str, terms)) != sorted(used):
            yield subject.form("+".join(map(str, terms)))


def _value(expression: str) -> Fraction | None:
    def of(node: Any) -> Fraction:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -of(node.operand)
        if isinstance(node, ast.BinOp):
            return Fraction(_OPERATORS[type(node.op)](of(node.left), of(node.right)))
        return Fraction(node.value)

    with suppress(SyntaxError, LookupError, AttributeError, TypeError, ValueError, ZeroDivisionError):
        return of(ast.parse(expression.strip(), mode="eval").body) if len(expression) < 400 else None
    return None


_ON_ANSWERS = hedge, candidate_list, retracted, malformed, sign, digit, order, rounding, inside_longer, other_numbers
PROBES = [
    Probe("cut_off", cut_off, ("answer", "program", "query"), needs_gold=True),
    *(Probe(each.__name__, each, ("answer",), needs_gold=True) for each in _ON_ANSWERS),
]
