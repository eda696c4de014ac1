"""A row of a user's file as a conversation to learn from, in the layouts of OpenAI, TRL, ShareGPT and Alpaca."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from verihub.core.errors import InputError
from verihub.core.messages import checked_message
from verihub.core.types import Message, Task, ToolSchema
from verihub.data.cells.values import answer_text, messages, structured
from verihub.data.formats.tables import Row, cell, is_filled

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "human": "user", "gpt": "assistant", "function_call": "assistant"},
    **{"function": "tool", "observation": "tool"},
}


class Demonstration(NamedTuple):
    """A conversation to learn from. Each message of the assistant's from `start` on is a reply."""

    messages: tuple[Message, ...]
    start: int
    tools: tuple[ToolSchema, ...] = ()
    prompt: str | None = None
    """The task's own words, where they are known apart from an instruction."""
    unlearnt: tuple[int, ...] = ()
    """The indices of the assistant's messages that are context only, and get no loss."""
    row: int | None = None

    @property
    def task(self) -> Task:
        *context, asked = self.messages[: self.start]
        return Task(self.prompt or asked["content"], context=tuple(context), tools=self.tools)

    @property
    def questions(self) -> list[Task]:
        """Every question that the conversation asks, in any turn."""
        return [self.task, *(Task(each["content"]) for each in self.messages[self.start :] if each["role"] == "user")]

    @property
    def replies(self) -> list[Message]:
        return [each for each in self.messages[self.start :] if each["role"] == "assistant"]


def holds_a_reply(value: Any) -> bool:
    return any(_ROLES.get(_role(each)) == "assistant" for each in _listed(value) or ())


def demonstration_of(row: Row, prompt: str, reply: str | None) -> Demonstration:
    """Read a row by the names of its columns. If `reply` is None, `prompt` holds the whole conversation."""
    value = cell(row, prompt, None)
    given: list[Mapping[str, Any]] = [*(_listed(value) or messages(value, prompt))]
    if prompt.lower() == "instruction" and isinstance(value, str) and is_filled(more := cell(row, "input", None)):
        given[-1] = Message(role="user", content=f"{given[-1]['content']}\n\n{more}")
    system = cell(row, "system", None) or cell(row, "system_prompt", None)
    if _ROLES.get(_role(given[0])) != "system" and is_filled(system):
        given.insert(0, Message(role="system", content=str(system).strip()))
    asked = len(given)
    given += _replies(cell(row, reply, None), reply) if reply else []
    said = _with_calls_answered(list(map(_message, given)))
    places = [at for at, each in enumerate(said) if each["role"] == "assistant" and (at >= asked or not reply)]
    _check(said, places)
    unlearnt = tuple(at for at in places if given[at].get("weight") == 0)
    if len(unlearnt) == len(places):
        raise InputError("each of its replies has a weight of 0")
    return Demonstration(tuple(said), places[0], _tools(row), unlearnt=unlearnt)


def _check(said: Sequence[Message], places: Sequence[int]) -> None:
    if said[-1]["role"] != "assistant":
        raise InputError(
            f"a conversation must end in a reply, and this one ends in a message of the {said[-1]['role']}'s"
        )
    if not places[0] or said[places[0] - 1]["role"] != "user":
        raise InputError("a conversation needs a message of the user's before its first reply")
    if any(later == at + 1 for at, later in itertools.pairwise(places)):
        raise InputError("it has two replies in a row. Join them into one.")
    if not all(said[at]["content"].strip() or said[at].get("tool_calls") for at in places):
        raise InputError("its reply is empty. Fill it in, or remove the row.")


def _listed(value: Any) -> list[Mapping[str, Any]] | None:
    """The messages, if that is what a cell holds."""
    found = structured(value)
    return found if isinstance(found, list) and found and all(map(_role, found)) else None


def _role(given: Any) -> str:
    return str(given.get("role") or given.get("from") or "").strip().lower() if isinstance(given, Mapping) else ""


def _replies(value: Any, column: str) -> list[Mapping[str, Any]]:
    if listed := _listed(value):
        return listed
    if isinstance(value, list | dict) and answer_text(value) is None:
        raise InputError(f"the reply ('{column}') must be one text, or a list of {{role, content}} messages")
    return [Message(role="assistant", content=(answer_text(value) or "").replace("\r\n", "\n"))]


def _message(given: Mapping[str, Any]) -> Message:
    """An unknown role is refused, since a reply under it would be read and never learnt."""
    if (written := _role(given)) not in _ROLES:
        raise InputError(f"a message has the role {written!r:.40}, which is none of system, user, assistant and tool")
    own = {**given, "role": _ROLES[written], "content": given.get("content") or given.get("value")}
    if own["role"] in ("system", "user"):
        return Message(role=own["role"], content=messages([own], "messages")[0]["content"])
    if written == "function_call":
        own |= {"content": "", "function_call": structured(own["content"])}
    if calls := own.get("function_call"):
        own["tool_calls"] = [{"function": each} for each in (calls if isinstance(calls, list) else [calls])]
    return checked_message(own)


def _with_calls_answered(said: list[Message]) -> list[Message]:
    """Link each tool result to its call. Templates need the link, and older layouts imply it by their order."""
    waiting = []
    for message in said:
        if message["role"] != "tool":
            waiting = list(message.get("tool_calls", ()))
        elif waiting:
            call = next((each for each in waiting if each["id"] == message.get("tool_call_id")), waiting[0])
            waiting.remove(call)
            message |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
    return said


def _tools(row: Row) -> tuple[ToolSchema, ...]:
    tools = structured(cell(row, "tools", None) or cell(row, "functions", None)) or ()
    if not (isinstance(tools, list | tuple) and all(isinstance(each, Mapping) for each in tools)):
        raise InputError("'tools' must be a list of tools' schemas")
    return tuple(each if "function" in each else {"type": "function", "function": each} for each in tools)
