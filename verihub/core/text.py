"""Format figures, and text from a user or a model, for a terminal."""

import re
import unicodedata

_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"
"""Persian, Indic scripts and emoji are spelt with these, and they move nothing."""


def plain(text: str) -> str:
    """Spell out terminal escapes, and characters that reorder or hide text, so that they have no effect."""
    return _NOT_PLAIN_ASCII.sub(_shown, text)


def _shown(found: re.Match[str]) -> str:
    is_unseen = unicodedata.category(found[0]) in _UNSEEN and found[0] not in _JOINERS
    return found[0].encode("unicode_escape").decode() if is_unseen else found[0]


def figure(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)
