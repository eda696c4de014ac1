"""What must not leave the author's machine: keys, and the paths of its folders."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

REMOVED = "REMOVED"

_SHORTEST_KEY = 8
_OF_A_KEY = re.compile(
    r"(?:^|_)(?:(?:api|access|private|secret|licen[cs]e)_?keys?|secrets?|passw(?:or)?ds?|credentials?|authorization"
    r"|(?:api|access|auth|bearer|hf|hub)_?token)(?:_|$)|^token$"
)
_OF_A_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSW(?:OR)?D)$")
_NAMES_A_VARIABLE = re.compile(r"(?:[A-Za-z]+ )?\$\{\w+\}")
_KEY_FILES = re.compile(r"\.(?:env|pem|key|p12|pfx|netrc)$|^id_(?:rsa|dsa|ecdsa|ed25519)|^keys?(?:\.txt)?$")
# A private key, and the forms in which OpenAI, Anthropic, Hugging Face, GitHub, AWS and Google issue theirs.
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----|\b(?:sk-(?=[\w-]*\d)[\w-]{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_\w{30,}"
    r"|AKIA[A-Z0-9]{16}|AIza[\w-]{35})"
)
# A name that is given a long word, as in Python, JSON or YAML. A word in capitals is a variable's name.
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]{3,60})["']?[ \t]*(?::[ \t]*str[ \t]*)?"""
    r"""[:=][ \t]*(["']?)(?![A-Z_]+\b)[\w+/=-]{12,}"""
)
_SCANNED_BYTES = 1 << 20


def is_private(file: Path, folder: Path) -> bool:
    """Whether a file, or the target of a link, is hidden or is named like a file of keys."""
    hidden = file.is_relative_to(folder) and any(part.startswith(".") for part in file.relative_to(folder).parts)
    names = (file.name, file.resolve().name)
    return hidden or any(
        name.startswith(".") or _KEY_FILES.search(name.lower()) or names_a_key(Path(name).stem) for name in names
    )


def line_with_a_key(file: Path) -> int | None:
    """The first line that holds a key, which is known by its form, its name, or as an environment variable's value."""
    with file.open("rb") as opened:
        text = opened.read(_SCANNED_BYTES).decode(errors="replace")
    places = [text.find(key) for key in keys_of_this_process()] + [found.start() for found in _KEY.finditer(text)]
    assigned = (found for found in _ASSIGNED.finditer(text) if found[2] or file.suffix != ".py")
    places += [found.start() for found in assigned if not _is_a_field(found[1])]
    return min((text.count("\n", 0, place) + 1 for place in places if place >= 0), default=None)


def _is_a_field(name: str) -> bool:
    """In code, ANSWER_KEY names a column and END_TOKEN a token, whereas in a shell such names hold keys."""
    return not names_a_key(name.lower())


def keys_of_this_process() -> list[str]:
    values = (value for name, value in os.environ.items() if _OF_A_VARIABLE.search(name))
    return [value for value in values if len(value) >= 2 * _SHORTEST_KEY and not value.startswith("/")]


def keys_in(settings: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each key that is written in a recipe or an entry, after the name of its setting."""
    if isinstance(settings, Mapping):
        for inner, value in settings.items():
            yield from keys_in(value, str(inner))
    elif isinstance(settings, list | tuple):
        for before, value in zip(["", *settings], settings, strict=False):
            yield from keys_in(value, before if isinstance(before, str) and before.startswith("--") else name)
    elif isinstance(settings, str):
        named = [(name, settings), *re.findall(r"--([\w-]+)[= ](\S+)", settings), *_in_an_address(settings)]
        written = [(own, value) for own, value in named if not _NAMES_A_VARIABLE.fullmatch(value)]
        yield from ((own, value) for own, value in written if names_a_key(own) and len(value) >= _SHORTEST_KEY)
        yield from ((name, key) for key in _KEY.findall(settings))


def _in_an_address(text: str) -> list[tuple[str, str]]:
    try:
        address = urlsplit(text if re.match(r"\w+://", text) else "")
    except ValueError:
        return []
    query = [("api_key" if name == "key" else name, value) for name, value in parse_qsl(address.query)]
    return [("password", address.password or ""), *query]


def names_a_key(name: str) -> bool:
    plain = re.sub(r"\W+", "_", name).strip("_")
    return not plain.endswith("_env") and bool(_OF_A_KEY.search(plain.lower()) or _OF_A_VARIABLE.search(plain))


class Replacer:
    """Replaces texts in the records, where they may be quoted as JSON. A path is replaced only as a whole."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._new = {json.dumps(old)[1:-1]: json.dumps(new)[1:-1] for old, new in replacements.items()}
        self._new |= replacements
        olds = sorted(self._new, key=len, reverse=True)
        whole = (rf"(?<![\w/.-]){re.escape(old)}(?![\w-]|\.\w)" if old[0] == "/" else re.escape(old) for old in olds)
        self._pattern = re.compile("|".join(whole) or "(?!)")

    def __call__(self, text: str) -> str:
        if not any(old in text for old in self._new):  # The pattern is many times slower, and logs are long.
            return text
        return self._pattern.sub(lambda found: self._new[found[0]], text)

    def in_values(self, settings: Any) -> Any:
        if isinstance(settings, Mapping):
            return {key: self.in_values(value) for key, value in settings.items()}
        if isinstance(settings, list | tuple):
            return list(map(self.in_values, settings))
        return self(settings) if isinstance(settings, str) else settings
