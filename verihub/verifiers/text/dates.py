"""Dates that can be read in only one way."""

import re
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NUMBERS = {name: number for number, month in enumerate(_MONTHS, 1) for name in (month, month[:3])} | {"sept": 9}
_DAY, _MONTH, _YEAR = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>[0-9]{4})"
_ORDERS = [
    re.compile(pattern)
    for pattern in (
        rf"{_MONTH} {_DAY},? {_YEAR}",
        rf"{_DAY} (?:of )?{_MONTH},? {_YEAR}",
        rf"{_YEAR}-(?P<month>[0-9]{{2}})-(?P<day>[0-9]{{2}})",
    )
]


def read_date(text: str) -> date | None:
    """Reads a date from a lower-case text that names its month in English, or has the form of ISO 8601."""
    if not (match := next(filter(None, (order.fullmatch(text) for order in _ORDERS)), None)):
        return None
    try:
        return date(int(match["year"]), _NUMBERS.get(match["month"]) or int(match["month"]), int(match["day"]))
    except ValueError:
        return None
