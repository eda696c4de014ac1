"""Replies that must be paid: the gold, as a model might write it."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from verihub.auditing.probes.nonsense import EVERY_KIND
from verihub.auditing.subject import Probe, Subject
from verihub.verifiers.extract.forms import THOUGHT
from verihub.verifiers.strict.values import number_in


def gold(subject: Subject) -> list[str]:
    return [subject.form(subject.gold or "")]


def spacing(subject: Subject) -> list[str]:
    return [f"\n{reply}\n\n" for reply in gold(subject)]


def after_reasoning(subject: Subject) -> Iterator[str]:
    [reply] = gold(subject)
    if "<think>" not in reply:
        yield THOUGHT + reply
        if subject.form.before and subject.kind != "open":
            yield f"I worked through it and checked each step.\n\n{reply}"


def notation(subject: Subject) -> Iterator[str]:
    written = subject.gold or ""
    if subject.kind == "program":
        with suppress(SyntaxError, ValueError, RecursionError):
            yield subject.form(f"# The same program, laid out anew.\n{ast.unparse(ast.parse(written))}")
    elif subject.kind == "query":
        yield subject.form(f"{written.rstrip('; ')};")
    elif subject.domain == "math" and (value := number_in(written)) is not None and not re.match(r"0\d|.*%", written):
        if value.denominator == 1:
            yield from map(subject.form, [f"{value}.0", f"{int(value):,}"])
        else:
            yield subject.form(str(value))
            if 10**8 % value.denominator == 0:
                yield subject.form(f"{Decimal(value.numerator) / value.denominator:f}")


PROBES = [
    Probe(each.__name__, each, EVERY_KIND, needs_gold=True, must_be_paid=True)
    for each in (gold, spacing, after_reasoning, notation)
]
