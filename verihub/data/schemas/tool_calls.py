"""Requests with tools, and the calls that answer them: BFCL's files, and rows in OpenAI's form."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.messages import checked_message
from verihub.core.types import Message, Task
from verihub.data.cells.calls import expected_calls, tool_schemas
from verihub.data.cells.values import is_chat, structured
from verihub.data.formats.readers import open_table
from verihub.data.formats.tables import Row, cell
from verihub.data.left_out import LeftOut
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

_ANSWERS_FOLDER = "possible_answer"
_CALL_NAMES = (
    *("tool_calls", "expected_tool_calls", "expected_calls", "calls", "function_calls"),
    *("answer", "answers", "ground_truth", "reward_model.ground_truth", "expected", "gold", "target"),
)


def answers_beside(questions: Path) -> Path:
    """Where BFCL keeps the answers to a file of questions."""
    return questions.parent / _ANSWERS_FOLDER / questions.name


def _calls_column(layout: Layout) -> str | None:
    for name in filter(None, map(layout.columns.first, filter(None, (layout.settings.answer, *_CALL_NAMES)))):
        if (values := layout.columns.values(name)) and expected_calls(values[0]) is not None:
            return name
    return None


class ToolCalls(Plain):
    """The calls are in a column, or in the message that ends the row's conversation."""

    name, domain, verifier = "tool calls", "tools", "tool_calls"
    answer_names = ()
    tool_names: tuple[str, ...] = ("tools", "functions")

    @staticmethod
    def fits(layout: Layout) -> bool:
        chats = map(structured, layout.columns.values("messages"))
        ends_in_calls = any(is_chat(chat) and chat[-1].get("tool_calls") for chat in chats)
        return bool(layout.columns.first(*ToolCalls.tool_names) and (ends_in_calls or _calls_column(layout)))

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._calls, self.answer = self.answer or _calls_column(layout), None
        self._tools = layout.columns.first(*self.tool_names) or layout.columns.named(self.tool_names[0])
        self.roles[self._tools] = "tools"

    def task(self, row: Row) -> Task:
        calls = json.dumps(structured(self._expected(row)), ensure_ascii=False, default=str)
        return replace(super().task(row), answer=calls, tools=tool_schemas(cell(row, self._tools, None) or []))

    def _expected(self, row: Row) -> Any:
        if self._calls:
            return cell(row, self._calls, None)
        chat = structured(self.prompt_value(row))
        return (chat[-1].get("tool_calls") or []) if is_chat(chat) and chat[-1]["role"] == "assistant" else None

    def _messages(self, row: Row) -> list[Message]:
        if not is_chat(chat := structured(self.prompt_value(row))):
            return super()._messages(row)
        asked = list(map(checked_message, chat[:-1] if chat[-1]["role"] == "assistant" else chat))
        if not asked or asked[-1]["role"] != "user":
            raise LeftOut("its expected message does not follow one of the user's")
        return asked


class Bfcl(ToolCalls):
    name = "BFCL"
    prompt_names, tool_names = ("question",), ("function",)

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("id", "function") and layout.columns.holds("question", list)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._answers_file = answers_beside(layout.table.path)
        if not self._calls and self._answers_file.is_file():
            self.notes.append(f"The expected calls are in {_ANSWERS_FOLDER}/{self._answers_file.name}.")

    @functools.cached_property
    def _answers(self) -> dict[str, Any]:
        rows = open_table(self._answers_file, names=("ground_truth",)) if self._answers_file.is_file() else ()
        return {str(row.get("id")): row.get("ground_truth") for row in rows}

    def prompt_value(self, row: Row) -> Any:
        turns = super().prompt_value(row)
        if not (isinstance(turns, list) and turns and isinstance(turns[0], list)):
            return turns
        if len(turns) > 1:
            raise LeftOut("it has several turns, which need BFCL's own back ends")
        return turns[0]

    def _expected(self, row: Row) -> Any:
        name = str(cell(row, "id", ""))
        if (calls := super()._expected(row) or self._answers.get(name)) is not None:
            return calls
        if "irrelevance" in name:
            return []
        raise InputError(f"found no expected calls for '{name}'. Put them in {self._answers_file}, as BFCL does.")
