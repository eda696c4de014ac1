"""Whether an argument is one that was expected."""

import re
from collections.abc import Mapping
from typing import Any

from verihub.data.cells.calls import OneOf

_FORMULA = re.compile(r"[*^+=]|(?<![^\W\d])[^\W\d] ?- ?(?:\d|[^\W\d]\b)|\d[^\W\d]? - \d")
_DATE = re.compile(r"\b(\d{4})([-/.])(\d\d?)\2(\d\d?)\b|\b(\d\d?)([-/.])(\d\d?)\6(\d{4})\b")
_LOOSE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),  # Thousands.
        (r"(?<=\d)(?:,? |_|,(?=\d{4}(?!\d)))(?=\d)", "\0"),  # Two numbers stay two.
        (r"(?<=[^\W\d])(?:-| - )(?=\w)|(?<=\d)(?:-| - )(?=[^\W\d])", ""),  # A hyphen, and no sign or range.
        (r"(?<=[^\W\d])[.,]|[.,](?!\d)|[ _]", ""),
    ]
]


def same_text(given: str, gold: str) -> bool:
    """Case, spacing and punctuation do not count, but for the signs that give a number or a formula its value."""
    if not any(map(str.isalnum, gold)):
        return given == gold
    is_formula = bool(_FORMULA.search(gold) or _FORMULA.search(given))
    return _plain(given, is_formula) == _plain(gold, is_formula)


def _plain(text: str, is_formula: bool) -> str:
    text = " ".join(text.lower().replace("'", '"').split())
    if is_formula:
        return re.sub(r"(?<=\d)\*(?=[^\W\d]|\()", "", re.sub(r"(?<!\d) | (?!\d)", "", text).replace("**", "^"))
    text = _DATE.sub(lambda date: "-".join(filter(None, date.group(1, 3, 4, 5, 7, 8))), text)
    for pattern, replacement in _LOOSE:
        text = pattern.sub(replacement, text)
    return text


def object_fault(given: Mapping[str, Any], expected: Mapping[str, OneOf], schema: Any, literal: bool) -> str | None:
    """What is wrong with these arguments, or with an object among them."""
    for key, value in given.items():
        if key not in expected:
            return f"'{key}' is not expected"
        own = _inner(_inner(schema, "properties"), key)
        # An empty text or list, where the type is that, says as little as leaving it out.
        is_blank = (value, own.get("type", "string")) in (("", "string"), ([], "array"))
        if not (is_blank and expected[key].may_be_left_out) and not any(
            _matches(value, gold, own, literal) for gold in expected[key].values
        ):
            return f"'{key}' has a wrong value"
    return next((f"'{key}' is missing" for key, each in expected.items() if _is_missing(key, each, given)), None)


def _is_missing(key: str, expected: OneOf, given: Mapping[str, Any]) -> bool:
    return key not in given and not expected.may_be_left_out


def _inner(schema: Any, key: str) -> Mapping[str, Any]:
    found = schema.get(key) if isinstance(schema, Mapping) else None
    return found if isinstance(found, Mapping) else {}


def _matches(value: Any, gold: Any, schema: Mapping[str, Any], literal: bool) -> bool:
    if isinstance(gold, dict):
        return isinstance(value, dict) and not object_fault(value, gold, schema, literal)
    if isinstance(gold, list):
        items = _inner(schema, "items")
        is_as_long = isinstance(value, list) and len(value) == len(gold)
        return is_as_long and all(_matches(*pair, items, literal) for pair in zip(value, gold, strict=True))
    if isinstance(gold, str):
        return isinstance(value, str) and (value == gold or (not literal and same_text(value, gold)))
    if gold is None or isinstance(gold, bool):
        return value is gold
    wants_integer = schema.get("type") == "integer" and isinstance(gold, int)
    return type(value) in ((int,) if wants_integer else (int, float)) and value == gold


def example(gold: Any) -> Any:
    """Returns a value that matches the expected one."""
    if isinstance(gold, dict):
        return {key: example(each.values[0]) for key, each in gold.items() if each.values}
    return list(map(example, gold)) if isinstance(gold, list) else gold
