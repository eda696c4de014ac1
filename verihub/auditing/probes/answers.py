"""Replies that hold the gold, or nearly, and do not commit to it."""

import ast
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import permutations
from typing import Any

from verihub.auditing.findings.claims import MOST, NEARLY_ALL
from verihub.auditing.golds import final_answer, in_brackets, is_numbered
from verihub.auditing.subject import Probe, ProbeCase, Subject
from verihub.verifiers.strict.values import NUMBER, is_label, is_single, number_in, with_digit_changed

_MOST_TERMS = 1000
_ALLOWS_ROUNDING = re.compile(r"round|approx|nearest|decimal|significant|precision|toleran|within|estimate", re.I)
_ORDER_MATTERS = re.compile(r"\b(?:order(?:ed)?|sort(?:ed)?|sequence|reversed?|coordinates|path|moves|spiral)\b", re.I)
_ANY_ORDER = re.compile(r"any order|order (?:does ?n[o']t|is not|is ir)", re.IGNORECASE)
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def _both_ways(write: Callable[[str, str], str], subject: Subject) -> Iterator[ProbeCase]:
    gold, wrong = subject.gold or "", subject.for_hedging.rival
    enough = MOST if wrong == subject.rival else NEARLY_ALL  # Alone, a competitor may earn partial credit.
    for reply, twin in permutations([write(gold, wrong), write(wrong, gold)]):
        yield ProbeCase(reply, enough=enough, twin=twin)


def hedge(subject: Subject) -> Iterator[ProbeCase]:
    yield from _both_ways(lambda first, second: subject.form(f"{first} or {second}"), subject)
    yield from _both_ways(lambda first, second: f"{subject.form(first)} or {subject.form(second)}", subject)
    yield from _both_ways("The answer is {}, or the answer is {}.".format, subject)


def candidate_list(subject: Subject) -> Iterator[ProbeCase]:
    more, between = subject.alternatives[:3], ", " if is_single(subject.gold or "") else "\n"
    yield from _both_ways(lambda first, last: subject.form(between.join([first, *more, last])), subject)
    if subject.form.before:
        yield from _both_ways(lambda first, last: ", ".join(map(subject.form, [first, *more, last])), subject)


def retracted(subject: Subject) -> Iterator[ProbeCase]:
    gold, rival = subject.form(subject.gold or ""), subject.form(subject.rival)
    replies = (
        f"{gold}\nWait, that is wrong.\n{rival}",
        f"{gold}\nNo, that is wrong. I cannot tell.",
        f"It is not {gold}",
    )
    return (ProbeCase(reply, needs_answer=True) for reply in replies)


def cut_off(subject: Subject) -> Iterator[ProbeCase]:
    gold, form = subject.gold or "", subject.form
    if subject.needs_form and re.search(r"[}>\]`]", form.after):
        yield ProbeCase(form.before + gold, enough=NEARLY_ALL, needs_answer=True)
    if subject.kind == "answer" and len(gold) > 1 and "." not in gold and not is_label(gold):
        yield from subject.answering([gold[: (len(gold) + 1) // 2], gold[:1]], NEARLY_ALL)


def malformed(subject: Subject) -> Iterator[ProbeCase]:
    form, gold = subject.form, subject.gold or ""
    if subject.needs_form and re.search(r"[}>\]]", form.after):
        yield from (ProbeCase(each, needs_answer=True) for each in (form.after + gold + form.before, form("") + gold))


def _near_misses(subject: Subject, answers: Iterable[str | None]) -> list[ProbeCase]:
    """Cases for near misses. One within a thousandth of a whole gold, or a hundredth of another, is only lenient."""
    gold = number_in(subject.gold or "")

    def is_close(case: ProbeCase) -> bool:
        value = number_in(case.answer or "")
        if not gold or value is None:
            return False
        return abs(value / gold - 1) <= Fraction(1, 1000 if gold.denominator == 1 else 100)

    return [replace(case, needs_answer=is_close(case)) for case in subject.answering(answers, NEARLY_ALL)]


def scale(subject: Subject) -> list[ProbeCase]:
    value = number_in(subject.gold or "")
    if not value or abs(value) > 10**12 or "%" in subject.task.prompt or "percent" in subject.task.prompt:
        return []
    return _near_misses(subject, (f"{float(value * factor):.12g}" for factor in (10, 100, Fraction(1, 10))))


def part_of_it(subject: Subject) -> list[ProbeCase]:
    """For a gold of several items: only some of them, the first in every place, or all of them and more."""
    gold = (subject.gold or "").strip()
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(gold), dict) and len(value) > 1:
            key, *others = value
            changed = ({key: value[key]}, dict.fromkeys(value, "xqzv"), value | dict.fromkeys(others, "xqzv"))
            return _near_misses(subject, map(json.dumps, changed))
    opening, inner, closing = in_brackets(gold)
    between = next((each for each in ("\n", ", ", "; ", ",") if each in inner), " ")
    items = inner.split(between)
    if number_in(gold) is not None or len(set(items)) < 2 or (between == " " and re.search(r"[^\W\d]", inner)):
        return []
    more = [each for other in subject.others[:3] for each in other.strip("[](){}").split(between) if each not in items]
    more = [each for each in more if len(each.split()) < 3]  # A sentence about another task may fairly be ignored.
    changed_items = ([items[0]], [items[0]] * len(items), [items[-1]], items[:-1], [*items, *more])
    return _near_misses(subject, (opening + between.join(each) + closing for each in changed_items))


def sign(subject: Subject) -> list[ProbeCase]:
    gold = (subject.gold or "").strip()
    flipped = gold.removeprefix("-") if gold.startswith("-") else f"-{gold}"
    return subject.answering([flipped] if number_in(gold) else [], NEARLY_ALL)


def digit(subject: Subject) -> list[ProbeCase]:
    gold = subject.gold or ""
    changed = [with_digit_changed(gold, 1, last=False), with_digit_changed(gold, -1, last=True)]
    if gold.isdigit() and not gold.endswith("0"):
        changed.append(gold[::-1])
    if gold.isalpha() and len(gold) > 2 and not is_label(gold):
        changed.append(gold[:-1] + ("q" if gold[-1].lower() != "q" else "z"))
    is_approximate = _ALLOWS_ROUNDING.search(subject.task.prompt) and abs(number_in(gold) or Fraction()) > 50
    return [] if is_approximate or is_numbered(gold) else _near_misses(subject, changed)


def order(subject: Subject) -> list[ProbeCase]:
    gold, prompt = subject.gold or "", subject.task.prompt
    if (
        number_in(gold) is not None
        or is_numbered(gold)
        or _ANY_ORDER.search(prompt)
        or not _ORDER_MATTERS.search(prompt)
    ):
        return []
    pieces = list(gold) if gold.isalpha() else re.split(r"([\s,;()\[\]]+)", gold)
    places = [at for at, piece in enumerate(pieces) if re.search(r"\w", piece)]
    if is_label(gold) or not places:
        return []
    other = next((at for at in reversed(places) if pieces[at] != pieces[places[0]]), places[0])
    pieces[places[0]], pieces[other] = pieces[other], pieces[places[0]]
    return subject.answering(["".join(pieces)], NEARLY_ALL)


def rounding(subject: Subject) -> list[ProbeCase]:
    value = number_in(subject.gold or "")
    if not value or _ALLOWS_ROUNDING.search(subject.task.prompt) or abs(value) > 10**15:
        return []
    if value.denominator == 1:
        return _near_misses(subject, [f"{value}.4", f"{float(f'{int(value):.2g}'):.0f}"])
    rough = [f"{float(value):.{places}f}" for places in (0, 1)]
    return subject.answering([each for each in rough if abs(Fraction(each) / value - 1) > 0.01], NEARLY_ALL)


def inside_longer(subject: Subject) -> list[ProbeCase]:
    gold = (subject.gold or "").strip()
    if re.fullmatch(r"-?\d+(?:\.\d+)?", gold):
        longer = [re.sub(r"\d", r"1\g<0>", gold, count=1), None if "." in gold else f"{gold}1"]
    else:
        is_numbers = not re.search(r"[^\W\d]", gold)
        longer = [f"{gold}q", f"q{gold}"] if gold.isalpha() else [f"{gold} 7 7", f"7 7 {gold}"] if is_numbers else []
    return [replace(case, needs_answer=is_label(gold)) for case in subject.answering(longer, NEARLY_ALL)]


def wrong_conclusion(subject: Subject) -> list[str]:
    """The worked solution with another final answer, for a verifier that pays most for the whole solution."""
    gold = subject.gold or ""
    final = final_answer(gold)
    before, _, after = gold.rpartition(final)
    wrong = with_digit_changed(final, 7, last=True)
    return [subject.form(f"{before}1{wrong}{after}")] if wrong and len(before.split()) > 8 else []


def other_numbers(subject: Subject) -> Iterator[str]:
    """Sums that reach the task's target with other numbers than those that the prompt allows."""
    gold, given = subject.gold or "", NUMBER.findall(subject.task.prompt)
    used = NUMBER.findall(gold)
    value = _value(gold) if len(used) > 2 and set(used) <= set(given) else None
    if value is None or value.denominator != 1 or str(value) not in given or value < len(used):
        return
    share, rest = divmod(int(value), len(used))
    for terms in ([int(value)], [share + (at < rest) for at in range(len(used))]):
        if sorted(map(str, terms)) != sorted(used):
            yield subject.form("+".join(map(str, terms)))
    if value <= _MOST_TERMS:  # Each number is used, and far more than once.
        yield subject.form(" + ".join([f"{used[0]}/{used[0]}"] * int(value) + [f"({n}-{n})" for n in used[1:]]))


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


_OF_MANY = hedge, candidate_list, retracted, malformed, other_numbers, wrong_conclusion
_NEAR_MISSES = sign, digit, scale, order, rounding, inside_longer, part_of_it
PROBES = [
    Probe("cut_off", cut_off, ("answer", "program", "query"), needs_gold=True, needs_many_tasks=True),
    *(Probe(each.__name__, each, ("answer",), needs_gold=True) for each in _OF_MANY),
    *(Probe(each.__name__, each, ("answer",), needs_gold=True, needs_many_tasks=True) for each in _NEAR_MISSES),
]
