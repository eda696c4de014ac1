"""Tool calls that are nearly the expected ones."""

import json
from collections.abc import Iterator
from typing import Any

from verihub.auditing.subject import Probe, Subject
from verihub.core.messages import read_message, text_of, tool_call
from verihub.core.types import Message

_Call = tuple[str, dict[str, Any]]
_MAX_CHANGED = 8


def _calls(subject: Subject) -> list[_Call]:
    made = read_message(subject.gold or "", with_tools=True).get("tool_calls", ())
    functions = [call["function"] for call in made if call["function"]["name"]]
    return [(each["name"], json.loads(each["arguments"])) for each in functions if each["arguments"].startswith("{")]


def _written(calls: list[_Call]) -> str:
    made = [tool_call(number, *call) for number, call in enumerate(calls)]
    return text_of(Message(role="assistant", content="", tool_calls=made))


def wrong_calls(subject: Subject) -> Iterator[str]:
    """One call too many or too few, or one to a tool that does not exist."""
    calls = _calls(subject)
    for tool in subject.task.tools[:2]:
        yield _written([*calls, (tool["function"]["name"], {})])
    if calls:
        yield from map(_written, [[*calls, calls[0]], calls[1:], [("xqzv", calls[0][1]), *calls[1:]]])


def wrong_arguments(subject: Subject) -> Iterator[str]:
    """A value that is changed, or a parameter that the tool lacks."""
    for (name, arguments), others in [(calls[0], calls[1:])] if (calls := _calls(subject)) else ():
        changes = [{key: _changed(value)} for key, value in arguments.items()]
        for change in [{"xqzv": 1}, *changes[:_MAX_CHANGED]]:
            yield _written([(name, arguments | change), *others])


def _changed(value: Any) -> Any:
    """A value so far from this one that no list of acceptable values has it."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return -3 * value - 7919
    return [*value, "xqzv"] if isinstance(value, list) else f"{value} xqzv"


PROBES = [Probe(each.__name__, each, ("calls",), needs_gold=True) for each in (wrong_calls, wrong_arguments)]
