"""The letters of a tidy answer."""

import re
from collections.abc import Mapping

VARIABLE = r"(?:[a-zA-Z]|\\(?:alpha|beta|gamma|delta|theta|lambda|mu|tau|phi|omega)(?![a-z]))(?:_\{\w+\})?"
_TOKEN = re.compile(
    rf"\\(?:text|mathbb|begin|end)\{{[^{{}}]*\}}|(?<![a-zA-Z])(?:or|and|[a-zA-Z]{{4,}}|for|all|any|are|the|is|of|in)\b"
    rf"|({VARIABLE})|\\[a-zA-Z]+"
)


def variables_in(text: str) -> list[str]:
    """Returns the text's variables in the order in which they first occur."""
    return list(dict.fromkeys(name for name in _TOKEN.findall(text) if name not in ("", "e", "i")))


def renamed(text: str, names: Mapping[str, str]) -> str:
    def new(token: re.Match[str]) -> str:
        letter, _, index = (token[1] or "").removesuffix("}").partition("_{")
        name = names.get(token[1], f"{letter}_{{{names[index]}}}" if index in names else token[0])
        return f"{name} " if name != token[0] and name.startswith("\\") else name

    return _TOKEN.sub(new, text).strip()
