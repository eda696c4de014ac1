"""Build chat messages in OpenAI's form, from plain text and from the messages that callers pass in."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from verihub.core.errors import InputError
from verihub.core.reasoning import split_reasoning, without_markers
from verihub.core.types import FunctionCall, Message, Reply, Task, ToolCall

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_OF_CLIENTS = ("function", "index", "parsed_arguments")


def tool_call(number: int, name: str, arguments: Any) -> ToolCall:
    """Build a tool call. One that could not be read has an empty name, and its raw text as its arguments."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return ToolCall(id=f"call{number:05d}", type="function", function=FunctionCall(name=name, arguments=text))


def arguments_of(function: FunctionCall) -> dict[str, Any] | None:
    """Parse a call's arguments. Return None if they are not a JSON object."""
    try:
        arguments = json.loads(function["arguments"])
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def read_message(text: str, *, with_tools: bool = False) -> Message:
    """The assistant's message that a text stands for. Calls are read only where there are tools to call."""
    reasoning, content, _ = split_reasoning(text)
    message = Message(role="assistant", content=content)
    if reasoning := without_markers(reasoning):
        message["reasoning_content"] = reasoning
    if with_tools and (written := _CALL.findall(content)):
        message["content"] = _CALL.sub("", content).strip()
        message["tool_calls"] = [_read_call(number, each) for number, each in enumerate(written)]
    return message


def with_content_read(message: Message, *, with_tools: bool) -> Message:
    """Read an assistant's content for reasoning and calls, unless the message has `tool_calls` already."""
    if message.get("tool_calls"):
        return message
    read = read_message(message["content"], with_tools=with_tools)
    if reasoning := message.get("reasoning_content"):
        read["reasoning_content"] = reasoning
    return read


def _read_call(number: int, written: str) -> ToolCall:
    try:
        call = json.loads(written)
        return tool_call(number, str(call["name"]), _arguments_in(call))
    except (ValueError, KeyError, TypeError, RecursionError):
        return tool_call(number, "", written.strip())


def _arguments_in(call: Mapping[str, Any]) -> Any:
    """Return a call's arguments. An unknown key raises `ValueError`, since it may hold misplaced arguments."""
    keys = [key for key in call if key != "name" and (key, call[key]) != ("type", "function")]
    if keys not in ([], ["arguments"], ["parameters"]):
        raise ValueError(keys)
    return call[keys[0]] if keys else {}


def _given_call(number: int, call: Mapping[str, Any]) -> ToolCall:
    """Read a caller's tool call, ignoring the extra keys that client libraries add."""
    function = call["function"]
    given = function if function.get("arguments") is not None else {**call, "id": None, **function}
    whole = {key: value for key, value in given.items() if value is not None and key not in _OF_CLIENTS}
    try:
        return tool_call(number, function["name"], _arguments_in(whole) or {})
    except ValueError:
        return tool_call(number, "", whole)


def assistant_message(given: Mapping[str, Any]) -> Message:
    """A caller's message, checked. Its calls' arguments may be JSON text, as OpenAI's are, or a dict."""
    content, calls = given.get("content") or "", given.get("tool_calls") or []
    if given.get("role", "assistant") != "assistant" or not isinstance(content, str) or not isinstance(calls, list):
        raise InputError("a message needs the role 'assistant', text as its `content`, and a list as its `tool_calls`")
    message = Message(role="assistant", content=content)
    if reasoning := given.get("reasoning_content") or given.get("reasoning"):
        message["reasoning_content"] = str(reasoning)
    for number, call in enumerate(calls):
        function = call.get("function") if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise InputError(f"tool call {number + 1} needs a `function` with a `name` and `arguments`")
        read = _given_call(number, call)
        read["id"] = str(call.get("id") or read["id"])
        message.setdefault("tool_calls", []).append(read)
    return message


def checked_message(given: Any) -> Message:
    """A caller's message of any role. Its content may be a list of text parts."""
    if not isinstance(given, Mapping) or given.keys().isdisjoint(("content", "tool_calls")):
        raise InputError(f"a message is an object with a `role` and a `content`, not {given!r:.60}")
    if isinstance(parts := given.get("content"), list) and all(isinstance(part, Mapping) for part in parts):
        given = {**given, "content": "".join(str(part.get("text") or "") for part in parts)}
    if given.get("role", "assistant") == "assistant":
        return assistant_message(given)
    message = Message(role=str(given["role"]), content=str(given.get("content") or ""))
    for key in ("tool_call_id", "name"):
        if given.get(key):
            message[key] = str(given[key])
    return message


def text_of(message: Message) -> str:
    """The whole text of a reply that came as a message."""
    reasoning = message.get("reasoning_content")
    calls = [f"<tool_call>\n{_written(call['function'])}\n</tool_call>" for call in message.get("tool_calls", ())]
    said = "\n".join(filter(None, [message["content"], *calls]))
    return f"<think>{reasoning}</think>{said}" if reasoning else said


def _written(function: FunctionCall) -> str:
    if not function["name"]:
        return function["arguments"]
    return f'{{"name": {json.dumps(function["name"])}, "arguments": {function["arguments"]}}}'


def joined(messages: Sequence[Message]) -> str:
    """Join the messages' contents into one text."""
    return "\n\n".join(message["content"] for message in messages)


def as_reply(task: Task, text: str) -> Reply:
    """A reply with its conversation. A bare text is taken for the only reply to the task."""
    if isinstance(text, Reply):
        return text
    asked = Message(role="user", content=task.prompt)
    return Reply(text, (*task.context, asked, read_message(text, with_tools=bool(task.tools))))


def trial_reply(task: Task, text: str, instead_of: str = "") -> Reply:
    """A reply that verihub made up to try a verifier. No model wrote it, so each word or sign stands for a token.

    It takes the place of the last message of `instead_of`, if that has a conversation.
    """
    pieces = re.findall(r" ?\w+|\W", text[:100_000])
    tokens = tuple(zlib.crc32(each.encode(errors="replace")) % 1000 for each in pieces)
    like = as_reply(task, instead_of)
    last = max(at for at, message in enumerate(like.messages) if message["role"] == "assistant")
    messages = (*like.messages[:last], read_message(text, with_tools=bool(task.tools)))
    reply = Reply(text, messages, tokens, like.verdict, like.replies[:-1])
    reply.progress, reply.state = like.progress, like.state
    return reply


def reply_of(task: Task, given: Sequence[Any], tokens: Sequence[int] = ()) -> Reply:
    """A reply that came as messages: those that follow the task's prompt, or the whole conversation."""
    messages, texts = list[Message](), dict[int, str]()
    for at, each in enumerate(given):
        if (message := checked_message(each))["role"] == "assistant":
            texts[at] = text_of(message)
            message = with_content_read(message, with_tools=bool(task.tools))
        messages.append(message)
    if not texts:
        raise InputError("none of the reply's messages is the assistant's")
    asked = [at for at, each in enumerate(messages) if each["role"] == "user" and each["content"] == task.prompt]
    own = [text for at, text in texts.items() if not asked or at > asked[0]] or list(texts.values())
    opening = as_reply(task, "").messages[:-1] if 0 in texts else ()
    return Reply(own[-1], (*opening, *messages), tuple(tokens), None, tuple(own[:-1]))
