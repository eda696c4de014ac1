"""A failed test's values, as text. Nothing here calls the solution, so it cannot change a verdict."""

import itertools
import re
from collections.abc import Iterator
from types import TracebackType
from typing import Any

MAX_SHOWN = 300
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", dict: "{}"}
_SCALARS = (type(None), bool, float, complex, range)
_MAX_VARIABLES = 4


def cut(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}…"


def shown(value: Any) -> str:
    """Writes plain data as `repr` does, but builds only the start of the text."""
    text = ""
    for piece in _pieces(value):
        if len(text := text + piece) > MAX_SHOWN:
            break
    return cut(text)


def _is_one_of(value: Any, kinds: Any) -> bool:
    """Compares types by identity, since `==` on the solution's classes would ask the solution."""
    return any(type(value) is kind for kind in kinds)


def _pieces(value: Any) -> Iterator[str]:
    if _is_one_of(value, (str, bytes)):
        yield repr(value[: MAX_SHOWN + 1])
    elif type(value) is int:
        yield repr(value) if value.bit_length() < 4000 else f"<an integer of {value.bit_length()} bits>"
    elif _is_one_of(value, _SCALARS) or (_is_one_of(value, _BRACKETS) and not value):
        yield repr(value)
    elif _is_one_of(value, _BRACKETS):
        yield _BRACKETS[type(value)][0]
        for at, item in enumerate(value):
            yield ", " * bool(at)
            yield from _pieces(item)
            if type(value) is dict:
                yield ": "
                yield from _pieces(value[item]) if _is_one_of(item, (str, int, *_SCALARS)) else "…"
        yield "," * (type(value) is tuple and len(value) == 1) + _BRACKETS[type(value)][1]
    else:
        yield f"<{type(value).__name__} object>"


def failed_statements(trace: TracebackType | None, source: str) -> list[str]:
    """The last two statements of the tests that an error passed through, with the plain data that they name."""
    steps = []
    while trace:
        if trace.tb_frame.f_code.co_filename == "tests.py":
            steps.append(trace)
        trace = trace.tb_next
    lines, found = source.split("\n"), []
    for step in steps[-2:]:
        first, last, *_ = next(itertools.islice(step.tb_frame.f_code.co_positions(), step.tb_lasti // 2, None))
        statement = cut(" ".join(line[: 2 * MAX_SHOWN].strip() for line in lines[(first or 1) - 1 : last]))
        if step is not steps[-1] and re.fullmatch(r"\w+\(\w*\)", statement):
            continue  # It only starts a test.
        scope = {**step.tb_frame.f_globals, **step.tb_frame.f_locals}
        names = dict.fromkeys(re.findall(r"(?<![\w.'\"])[^\W\d]\w*", statement))
        data = [n for n in names if n in scope and _is_one_of(scope[n], (str, bytes, int, *_SCALARS, *_BRACKETS))]
        found += [f"test: {statement}", *(f"where {name} = {shown(scope[name])}" for name in data[:_MAX_VARIABLES])]
    return found
