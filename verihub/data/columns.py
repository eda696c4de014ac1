"""Turn a row into a task, by finding the columns of the common schemas."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.types import Message, Task
from verihub.data.tables import Row, WrittenNumber

# The first name that a file has wins. Dots reach into nested objects, as verl's parquet needs.
_PROMPT_NAMES = ("prompt", "question", "problem", "messages", "query", "instruction", "input")
_ANSWER_NAMES = (
    "answer",
    "final_answer",
    "reward_model.ground_truth.solution",  # The `target` beside it has lost its row breaks and its \text.
    "reward_model.ground_truth.target",
    "reward_model.ground_truth",
    "ground_truth",
    "gold",
    "target",
    "solution",
)
_RESPONSE_NAMES = ("response", "completion", "reply")
_NO_PROMPT = Message(role="user", content="")
_GSM8K_FINAL_LINE = re.compile(r"(?:^|\s)####[ \t]*(\S[^\n]*)\Z")
_MISSING = object()


class Columns:
    """Where a file keeps its prompt and its answer, judged from its first rows."""

    def __init__(self, first_rows: list[Row], prompt: str | None, answer: str | None) -> None:
        found = _choose(first_rows, prompt, _PROMPT_NAMES)
        if found is None:
            raise InputError(
                f"found no prompt column among {', '.join(map(repr, first_rows[0]))}. "
                "Name it in the entry, as in `tasks: {path: ..., prompt: COLUMN}`."
            )
        self.prompt = found
        self.answer = _choose(first_rows, answer, _ANSWER_NAMES)

    def task(self, row: Row) -> Task:
        *context, last = _messages(_get(row, self.prompt), self.prompt)
        answer = _answer_text(_get(row, self.answer)) if self.answer else None
        return Task(last["content"], answer, row, context=tuple(context))


class ReplyColumns:
    """The same for a file that also holds replies, where a prompt is optional."""

    def __init__(self, first_rows: list[Row], response: str | None, answer: str | None) -> None:
        found = _choose(first_rows, response, _RESPONSE_NAMES)
        if found is None:
            columns = ", ".join(map(repr, first_rows[0]))
            raise InputError(f"found no 'response' column among {columns}. Name it with --response COLUMN.")
        self._response = found
        self._prompt = _choose(first_rows, None, _PROMPT_NAMES)
        self._answer = _choose(first_rows, answer, [name for name in _ANSWER_NAMES if name != found])

    def task_and_reply(self, row: Row) -> tuple[Task, str]:
        reply = _get(row, self._response)
        if not isinstance(reply, str):
            raise InputError(f"the reply ('{self._response}') is missing or is not text. For no reply, write \"\".")
        prompt = _get(row, self._prompt) if self._prompt else None
        *context, last = _messages(prompt, str(self._prompt)) if prompt and prompt is not _MISSING else [_NO_PROMPT]
        answer = _answer_text(_get(row, self._answer)) if self._answer else None
        return Task(last["content"], answer, row, context=tuple(context)), reply


def _choose(rows: list[Row], named: str | None, usual: Iterable[str]) -> str | None:
    def present(name: str) -> bool:
        return any(_get(row, name) is not _MISSING for row in rows)

    if named is not None and not present(named):
        raise InputError(unknown_name("column", named, rows[0]))
    return named or next(filter(present, usual), None)


def _get(row: Any, name: str) -> Any:
    """A column's value, whatever the case and the spaces of its header."""
    if not isinstance(row, dict):
        return _MISSING
    if name in row:
        return row[name]
    for key, value in row.items():
        if key.strip().lower().replace(" ", "_") == name:
            return value
    outer, dot, inner = name.partition(".")
    return _get(_get(row, outer), inner) if dot else _MISSING


def _messages(value: Any, column: str) -> list[Message]:
    if value is _MISSING or value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"the prompt ('{column}') is missing or empty. Fill it in, or remove the row.")
    if isinstance(value, str):
        return [Message(role="user", content=value.strip())]
    if not isinstance(value, list) or not value or not all(map(_is_message, value)):
        raise InputError(f"the prompt ('{column}') must be text or a list of {{role, content}} messages")
    if value[-1]["role"] != "user":
        raise InputError(f"the last message in '{column}' must be the user's, not the {value[-1]['role']}'s")
    return [Message(role=message["role"], content=message["content"]) for message in value]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def _answer_text(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is _MISSING or value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float | Decimal):
        return _plain_decimal(value.text if isinstance(value, WrittenNumber) else str(value))
    if isinstance(value, list | dict):
        return None  # Whether it lists alternatives or parts is unknown. A check can read it in `info`.
    text = str(value).strip(" \r\n\xa0")  # A form feed or tab stays: it is how a \frac or \text shows its damage.
    final_line = _GSM8K_FINAL_LINE.search(text)
    return (final_line[1] if final_line else _only_box(text)) or None


def _only_box(text: str) -> str:
    """The content of a worked solution's one box. With none or several, the text is left for the verifier."""
    _, *after = text.split("\\boxed{")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", after[0]) if len(after) == 1 else ():
        if (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)) == 0:
            return after[0][: brace.start()].strip()
    return text


def _plain_decimal(text: str) -> str:
    """27.0 as 27, and 1e-07 as 0.0000001, where no one would read the e as Euler's number."""
    number = Decimal(text)
    if abs(number.adjusted()) > 400:
        return text
    plain = f"{number:f}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
