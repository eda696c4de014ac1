"""An instruction's list of words, where a file gives one word in its place."""

import re
from collections.abc import Mapping
from typing import Any

from verihub.data.cells.values import structured

_WORD = re.compile(r"\w+(?:['-]\w+)*")


def is_lone_word(value: Any) -> bool:
    """Whether a value is one word. A longer text could be a phrase or several words, so it is no list."""
    return isinstance(value, str) and bool(_WORD.fullmatch(value))


def has_lone_keyword(info: Mapping[str, Any]) -> bool:
    options = structured(info.get("kwargs"))
    return isinstance(options, list) and any(
        isinstance(given, Mapping) and any(is_lone_word(given.get(name)) for name in ("keywords", "forbidden_words"))
        for given in map(structured, options)
    )
