"""The `tool_calls` verifier: the reply makes the expected calls, in any order, and no other."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.messages import read_message, text_of, tool_call
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import FunctionCall, Message, Reply, Task, Verdict
from verihub.core.words import folded, words
from verihub.data.cells.calls import ExpectedCall, OneOf, expected_calls
from verihub.verifiers.extract.prose import not_prose
from verihub.verifiers.extract.reply import NoAnswer, after_thinking
from verihub.verifiers.tool_calls.values import example, object_fault

DECLINES = "None of the tools that I have can do that."

_READ_CHARACTERS = 20_000
_OWN_PHRASES = 2


class ToolCallsSettings(Settings):
    """The settings of the `tool_calls` verifier."""

    literal: bool = False
    """Whether text arguments must match exactly, as passwords and ids must. Otherwise case, spaces and punctuation
    are ignored."""


class ToolCallsVerifier(Verifier):
    """Pays 1 if the reply makes the expected tool calls, in any order, and no others. No tool is run."""

    Settings = ToolCallsSettings

    def __init__(self, settings: ToolCallsSettings) -> None:
        self._literal = settings.literal

    def task_problem(self, task: Task) -> str | None:
        if (calls := expected_calls(task.answer)) is None:
            return "the answer must be the expected calls, as a JSON list of {name, arguments}, or [] for none"
        for call in calls:
            if task.tools and _schema(task, call.name) is None:
                return f"the expected call '{call.name}' is to none of the task's tools"
            needed = [key for key, each in _allowed(task, call).items() if not each.values and not each.may_be_left_out]
            if needed:
                return f"the expected call to '{call.name}' has no value for '{needed[0]}' that the tool takes"
        return None

    def solution(self, task: Task) -> str | None:
        if (calls := expected_calls(task.answer)) is None:
            return None
        made = [tool_call(at, call.name, example(_allowed(task, call))) for at, call in enumerate(calls)]
        return text_of(Message(role="assistant", content="" if made else DECLINES, tool_calls=made))

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        try:
            after_thinking(reply)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        # What the model's own format does not read as a call is none, since no server would run it.
        is_read = isinstance(reply, Reply) and reply.messages and task.tools
        message = reply.message if isinstance(reply, Reply) and is_read else read_message(reply, with_tools=True)
        calls, expected = [each["function"] for each in message.get("tool_calls", ())], expected_calls(task.answer)
        shown = (
            "; ".join(f"{call['name']}({call['arguments']})" for call in calls) or message["content"].strip() or None
        )
        if len(calls) != len(expected or ()):
            return Verdict.wrong(shown, f"the reply makes {len(calls)} calls, and not {len(expected or ())}")
        fault = self._fault(task, calls, expected) if expected else _not_an_answer(task, message["content"])
        if fault:
            return Verdict.wrong(shown, fault)
        return Verdict.right(shown, "the calls are those expected" if calls else "the reply answers without a call")

    def _fault(self, task: Task, calls: Sequence[FunctionCall], expected: Sequence[ExpectedCall]) -> str | None:
        from scipy.optimize import linear_sum_assignment

        faults = []
        for number, call in enumerate(calls, 1):
            try:
                arguments = json.loads(call["arguments"])
            except (ValueError, RecursionError):
                arguments = None
            if not call["name"] or not isinstance(arguments, dict):
                return f"call {number} is not a name with a JSON object of arguments"
            faults.append([self._mismatch(task, call["name"], arguments, each) for each in expected])
        # Pairing each call with the first that fits could use up the only match of another.
        costs = [[0 if fault is None else 1 if fault else 2 for fault in row] for row in faults]
        for made, wanted in zip(*linear_sum_assignment(costs), strict=True):
            if (fault := faults[made][wanted]) is not None:
                return f"call {made + 1}, to '{calls[made]['name']}': {fault or 'it is to the wrong tool'}"
        return None

    def _mismatch(self, task: Task, name: str, arguments: dict[str, Any], expected: ExpectedCall) -> str | None:
        """Returns what is wrong with a call, an empty text if it is to another tool, or None if it matches."""
        if _own_name(task, name) != _own_name(task, expected.name):
            return ""
        return object_fault(arguments, _allowed(task, expected), _schema(task, name), self._literal)


def _own_name(task: Task, name: str) -> str:
    """OpenAI's API takes no dot in a tool's name, so an underscore may stand for one."""
    names = [tool["function"]["name"] for tool in task.tools]
    return name if name in names else next((each for each in names if each.replace(".", "_") == name), name)


def _schema(task: Task, name: str) -> Mapping[str, Any] | None:
    functions, name = (tool["function"] for tool in task.tools), _own_name(task, name)
    return next((each.get("parameters") or {} for each in functions if each["name"] == name), None)


def _allowed(task: Task, call: ExpectedCall) -> dict[str, OneOf]:
    """The expected arguments, in the light of what the tool requires, lacks and has as defaults."""
    schema, allowed = _schema(task, call.name) or {}, dict(call.arguments)
    properties = schema.get("properties") or {}
    for key, own in () if call.lists_values else properties.items():
        default = own.get("default") if isinstance(own, Mapping) else None
        if isinstance(default, str | int | float):
            values = allowed.get(key, OneOf([default], True)).values
            allowed[key] = OneOf([default, None] if values == [None] else values, values in ([default], [None]))
    if properties and call.lists_values:
        allowed = {key: each if key in properties else each._replace(values=[]) for key, each in allowed.items()}
        allowed = {key: each for key, each in allowed.items() if key in properties or not each.may_be_left_out}
    for key in schema.get("required") or ():
        given = allowed.get(key, OneOf([], False))
        allowed[key] = OneOf(given.values or [""] * given.may_be_left_out, False)
    return allowed


def _not_an_answer(task: Task, text: str) -> str | None:
    """Where no tool fits, a reply must still say something of its own, and not write a call in another form."""
    for tool in task.tools:
        name = re.escape(tool["function"]["name"]).replace(r"\.", "[._]")
        if re.search(rf"""(?<!\w){name}(?:\(|["']?[\s>]{{0,9}}[:,]?\s{{0,9}}(?:\{{|<|["'](?:arg|param)))""", text):
            return "the reply writes out a call"
    if fault := not_prose(text, ""):
        return fault
    shown = " ".join([*(each["content"] for each in task.context), task.prompt, json.dumps(task.tools, default=str)])
    return None if len(_phrases(text[:_READ_CHARACTERS]) - _phrases(shown)) >= _OWN_PHRASES else "the reply is an echo"


def _phrases(text: str) -> set[tuple[str, ...]]:
    said = words(folded(text))
    return set(zip(said, said[1:], said[2:], strict=False))
