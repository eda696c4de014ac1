"""A cell's value as messages, as an answer, or as a list."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from verihub.core.errors import InputError
from verihub.core.types import Message
from verihub.data.formats.tables import MISSING, WrittenNumber

MAX_ACCENTS = 1000

_ROLES = {"human": "user", "gpt": "assistant", "developer": "system"}
_TEXT = ("text", "input_text", "output_text")
_CHATML_TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", re.DOTALL)
_GSM8K_FINAL_LINE = re.compile(r"(?:(?:^|\s)####[ \t]*(\S[^\n]*)|\nA: (-?[\d,./]+))\Z")


def structured(value: Any) -> Any:
    """A list or an object that a CSV cell holds as text. Anything else comes back as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
    return value


def file_texts(value: Any) -> dict[str, str] | None:
    """A cell as paths with their texts, or None. Parquet adds the other rows' paths with no text, and they go."""
    if isinstance(value, list) and all(isinstance(each, tuple | list) and len(each) == 2 for each in value):
        value = {str(path): text for path, text in value}  # Parquet gives a map as a list of pairs.
    if not isinstance(value, Mapping) or not all(isinstance(text, str | None) for text in value.values()):
        return None
    return {str(path): text for path, text in value.items() if text is not None}


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) and "role" in each for each in value)


def messages(value: Any, column: str) -> list[Message]:
    if value is MISSING or value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"the prompt ('{column}') is missing or empty. Fill it in, or remove the row.")
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):  # A conversation of one turn.
        return messages(value[0], column)
    if isinstance(value, bytes):
        value = answer_text(value)
    if isinstance(value, str):
        if not (value.startswith("[{") and isinstance(listed := structured(value), list) and _message(listed[0])):
            return _without_chatml(value.strip())
        value = listed
    if isinstance(value, dict):  # A request, or a lone message.
        value = value.get("messages") or value.get("input") or [value]
        if isinstance(value, str):
            return messages(value, column)
    found = [message for each in value if (message := _message(each))] if isinstance(value, list) else []
    if not found or len(found) < len(value):
        raise InputError(f"the prompt ('{column}') must be text or a list of {{role, content}} messages")
    found = [message for message in found if message["role"] != "system" or message["content"].strip()] or found
    return _without_chatml(found[0]["content"]) if len(found) == 1 and found[0]["role"] == "user" else found


def check_accents(text: str) -> None:
    """Refuse a letter with very many combining marks, since normalising those takes quadratic time."""
    if len(text) > MAX_ACCENTS and not text.isascii():
        import regex

        if regex.search(rf"(?<!\p{{M}})\p{{M}}{{{MAX_ACCENTS + 1}}}", text):
            raise InputError(f"a letter of the prompt has more than the limit of {MAX_ACCENTS:,} combining marks")


def _message(value: Any) -> Message | None:
    if not isinstance(value, dict):
        return None
    role, content = value.get("role", value.get("from")), value.get("content", value.get("value"))
    if isinstance(content, list) and all(isinstance(each, dict) and each.get("type") in _TEXT for each in content):
        content = "\n".join(str(part.get("text")) for part in content)
    if isinstance(role, str) and isinstance(content, str):
        return Message(role=_ROLES.get(role.lower(), role.lower()), content=content)
    return None


def _without_chatml(text: str) -> list[Message]:
    """Some files hold prompts that a chat template has been applied to already."""
    ended = text.rfind("<|im_end|>") + len("<|im_end|>")  # Past this, each start would be read to the text's end.
    turns = _CHATML_TURN.findall(text, 0, ended) if text.startswith("<|im_start|>") else []
    return [Message(role=role, content=content.strip()) for role, content in turns] or [
        Message(role="user", content=text)
    ]


def answer_text(value: Any) -> str | None:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str):
        if value is MISSING or value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, float | Decimal):
            return plain_decimal(value.text if isinstance(value, WrittenNumber) else str(value))
        if isinstance(value, bytes):
            with suppress(UnicodeDecodeError):
                return answer_text(value.decode())
        if isinstance(value, list | dict | bytes):
            return None  # Whether it lists alternatives or parts is unknown. A check can read it in `info`.
    return str(value).strip(" \r\n\xa0") or None  # A form feed or tab stays: it shows a damaged \frac or \text.


def final_part(answer: str | None) -> str | None:
    """The result of a worked solution: its `####` line, or its one box. Other text is left for the verifier."""
    if answer is None or answer.isalnum():
        return answer
    if final_line := _GSM8K_FINAL_LINE.search(answer, max(0, answer.rfind("\n"))):
        return final_line[1] or final_line[2]
    _, *after = answer.split("\\boxed{")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", after[0]) if len(after) == 1 else ():
        if (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)) == 0:
            return after[0][: brace.start()].strip() or None
    return answer


def plain_decimal(text: str) -> str:
    """Write 27.0 as 27, and 1e-07 as 0.0000001, so that no one reads the e as Euler's number."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise InputError(
            f"the number {text:.40} has too large an exponent. If it is meant, put it in quotes."
        ) from None
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return text
    plain = f"{number:f}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
