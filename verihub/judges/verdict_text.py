"""Find the verdict in the JSON object that a judge wrote, though its reason breaks JSON or quotes the reply."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from verihub.core.hashing import digest

USUAL_KEY = "verdict"

_FENCE = re.compile(r"\A```\w*|```\Z")
_BACKSLASH = re.compile(r'\\(?:["\\/]|[nrt](?![a-z])|u[0-9a-fA-F]{4})|(\\)')
_FIELD = re.compile(r"""["'](verdict(?:_[0-9a-f]{8})?)["']\s{0,99}:\s{0,99}["']?(\w{1,40})["']?""")
_REASON_KEY = re.compile(r"""\A["']reason["']\s*:""")


class Ruling(NamedTuple):
    label: str
    reason: str


def verdict_key(material: str) -> str:
    """Returns a name for the verdict's field that the judged text lacks, so that no quotation can hold it."""
    return f"{USUAL_KEY}_{digest(material)[:8]}" if USUAL_KEY in material.casefold() else USUAL_KEY


def find_ruling(answer: str, key: str, prompt: str) -> Ruling | None:
    """Returns None unless the whole answer, after any thinking, is an object with one verdict of the judge's own."""
    if (text := _object_in(answer)) is None:
        return None
    name = key if key in text else USUAL_KEY  # A server that ignores the schema may write the usual name.
    members = _members(text)
    ruling = _at_an_end(text, name) if members is None else _among(members, name)
    # An escape can spell a name that the text does not show, so the field must also stand there as it is.
    if ruling is None or (name, ruling.label) not in _FIELD.findall(text):
        return None
    could_be_quoted = name != key and re.search(rf"{USUAL_KEY}\W*+{ruling.label}\b", prompt, re.IGNORECASE)
    return None if could_be_quoted else ruling


def find_numbers(answer: str, key: str) -> list[int] | None:
    """Finds a verdict that is a list of whole numbers. The object must be valid JSON, and use the key."""
    text = _object_in(answer)
    match [value for name, value in (text and _members(text)) or () if name == key]:
        case [list(numbers)] if all(type(number) is int for number in numbers) and f'"{key}"' in str(text):
            return numbers
    return None


def _object_in(answer: str) -> str | None:
    text = answer.strip()
    text = text if text.startswith(("{", "```")) else text.partition("</think>")[2].strip()
    text = _FENCE.sub("", text).strip()
    return text if text.startswith("{") and text.endswith("}") else None


def _members(text: str) -> Sequence[tuple[str, Any]] | None:
    """Returns an object's members, or None if it is not JSON. Raw line breaks and lone backslashes are forgiven."""
    for each in (text, _BACKSLASH.sub(lambda found: found[0] * 2 if found[1] else found[0], text)):
        try:
            members: Sequence[tuple[str, Any]] = json.loads(each, strict=False, object_pairs_hook=tuple)
        except (ValueError, RecursionError):
            continue
        return members
    return None


def _among(members: Sequence[tuple[str, Any]], name: str) -> Ruling | None:
    verdicts = [value for each, value in members if each == name]
    return Ruling(str(verdicts[0]), str(dict(members).get("reason") or "")) if len(verdicts) == 1 else None


def _at_an_end(text: str, name: str) -> Ruling | None:
    """Where stray quotes hide the end of the reason, only the object's first or last member is surely outside it."""
    fields = [field for field in _FIELD.finditer(text) if field[1] == name]
    if len(fields) != 1:
        return None
    [field] = fields
    before, after = text[1 : field.start()].strip(), text[field.end() : -1].strip()
    is_first = not before and after[:1] in ("", ",")
    is_last = after in ("", ",") and before.removesuffix(",").rstrip().endswith(('"', "'"))
    if not (is_first or is_last):
        return None
    reason = _REASON_KEY.sub("", (after if is_first else before).strip(", \n\r\t")).strip()
    return Ruling(field[2], reason.strip("\"'"))
