"""OpenAI's Chat Completions API: what a request asks for, and a reply in the forms that clients read."""

import itertools
import json
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, PositiveInt

from verihub.core.errors import InputError, describe
from verihub.core.messages import checked_message, joined
from verihub.core.settings import Settings
from verihub.core.types import Message, Record, ToolSchema

MODEL = "policy"
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
# These say nothing about the reply.
_LABELS = ("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key")
# An agent would read a reply wrongly if one of these were passed over. Each has the values that ask for nothing.
_IMPOSSIBLE: dict[str, tuple[tuple[Any, ...], str]] = {
    "response_format": (({"type": "text"},), "Ask for the form in the prompt, or as a tool call, and parse the reply"),
    "functions": (([],), "Use `tools`"),
    "logprobs": ((False,), "Leave it out"),
    "logit_bias": (({},), "Leave it out"),
    "modalities": ((["text"],), "The policy writes only text"),
    "continue_final_message": ((False,), "End the messages with the user's"),
}


class Refusal(Exception):
    """A request that gets an HTTP error."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @property
    def body(self) -> Record:
        return {"error": {"message": str(self), "type": "invalid_request_error", "param": None, "code": self.code}}


class _Function(Settings):
    model_config = ConfigDict(extra="allow")

    name: str = Field(min_length=1)
    strict: bool | None = None


class _Tool(Settings):
    model_config = ConfigDict(extra="allow")

    type: Literal["function"] = "function"
    function: _Function


class _Body(Settings):
    model_config = ConfigDict(extra="allow")

    model: str = MODEL
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[_Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    n: int = Field(1, ge=1, le=128)
    stop: str | list[str] = Field(default_factory=list)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stream: bool = False
    stream_options: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Chat:
    """A parsed request. A retry compares equal to its first try."""

    model: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...]
    must_call: str | None
    """The tool that the reply is to call. An empty name stands for any."""
    one_call: bool
    n: int
    stop: tuple[str, ...]
    max_tokens: int | None
    stream: bool
    streams_usage: bool
    ignored: tuple[str, ...]
    """The parameters that have no effect here."""


class Answer(NamedTuple):
    choices: list[tuple[Message, str]]
    """Each message, with its `finish_reason`."""
    prompt_tokens: int
    completion_tokens: int
    stop_string: str | None
    """The request's stop string that ended the first reply, if one did."""


class Api(NamedTuple):
    as_chat: Callable[[Record], Record]
    """Translates the body of a request into that of a chat completion request."""
    whole: Callable[[Chat, Answer], Record]
    events: Callable[[Chat, Answer], Iterator[str]]


def read_chat(content: bytes, api: Api) -> Chat:
    try:
        # A lone surrogate, which JSON allows, could be neither tokenised nor logged.
        given = json.loads(json.dumps(json.loads(content), ensure_ascii=False).encode(errors="replace"))
        given = _without_nulls(api.as_chat(_without_nulls(given)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(f"the request's body is not in the form of its API ({describe(error):.200})") from None
    for name, (harmless, advice) in _IMPOSSIBLE.items():
        if name in given and given.pop(name) not in harmless:
            raise Refusal(f"verihub cannot honour `{name}`. {advice}.", code="unsupported_parameter")
    try:
        body = _Body.parse(given, "the request")
        messages = _messages(body.messages)
    except InputError as error:
        raise Refusal(str(error)) from None
    choice, names = body.tool_choice, [tool.function.name for tool in body.tools]
    must_call = choice.function.name if isinstance(choice, _Tool) else "" if choice == "required" else None
    if must_call is not None and not (must_call in names if must_call else names):
        raise Refusal("`tool_choice` asks for a tool that is not among the `tools`")
    ignored = [name for name in body.model_extra or () if name not in _LABELS]
    ignored += ["strict"] * any(tool.function.strict for tool in body.tools)
    return Chat(
        model=body.model,
        messages=messages,
        tools=() if choice == "none" else tuple({"type": "function", **tool} for tool in given.get("tools", ())),
        must_call=must_call,
        one_call=not body.parallel_tool_calls,
        n=body.n,
        stop=tuple(filter(None, [body.stop] if isinstance(body.stop, str) else body.stop)),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stream=body.stream,
        streams_usage=bool(body.stream_options.get("include_usage")),
        ignored=tuple(ignored),
    )


def _without_nulls(given: Record) -> Record:
    return {key: value for key, value in given.items() if value is not None}


def _messages(given: Sequence[Record]) -> tuple[Message, ...]:
    messages, names = list[Message](), dict[str, str]()
    for each in given:
        if (role := _ROLES.get(str(each.get("role")))) is None:
            raise InputError(f"a message's role must be one of {', '.join(_ROLES)}, not {each.get('role')!r:.40}")
        message = checked_message({**each, "role": role, "content": text_in(each.get("content"))})
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if name := names.get(message.get("tool_call_id", "")):  # Some templates show it, and few clients send it.
            message["name"] = name
        messages.append(message)
    # One system message, since many templates take no second.
    system = list(itertools.takewhile(lambda message: message["role"] == "system", messages))
    return (*([Message(role="system", content=joined(system))] if system else []), *messages[len(system) :])


def text_in(content: Any) -> str:
    if not isinstance(content, list):
        return (
            content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
        )
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise Refusal("the policy reads only text, so each part of a message's content must have a `text`")
    return "\n".join(map(str, texts))


def _completion(chat: Chat, answer: Answer) -> Record:
    choices = [
        {"index": index, "message": _sent(message), "logprobs": None, "finish_reason": reason}
        for index, (message, reason) in enumerate(answer.choices)
    ]
    return {**_heading(chat, "chat.completion"), "choices": choices, "usage": _usage(answer)}


def _events(chat: Chat, answer: Answer) -> Iterator[str]:
    """Yield a completion as server-sent events. Engines give whole replies, so each comes in one piece."""
    chunks: list[Record] = []
    for index, (message, reason) in enumerate(answer.choices):
        delta = _sent(message)
        if calls := message.get("tool_calls"):
            delta["tool_calls"] = [{"index": number, **call} for number, call in enumerate(calls)]
        for change, ending in ((delta, None), ({}, reason)):
            chunks.append({"choices": [{"index": index, "delta": change, "logprobs": None, "finish_reason": ending}]})
    if chat.streams_usage:
        chunks.append({"choices": [], "usage": _usage(answer)})
    heading = _heading(chat, "chat.completion.chunk")
    yield from (f"data: {json.dumps(heading | chunk)}\n\n" for chunk in chunks)
    yield "data: [DONE]\n\n"


def _heading(chat: Chat, kind: str) -> Record:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": chat.model}


def _sent(message: Message) -> Record:
    return {**message, "content": message["content"] or (None if message.get("tool_calls") else "")}


def _usage(answer: Answer) -> Record:
    read, written = answer.prompt_tokens, answer.completion_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


CHAT_COMPLETIONS = Api(dict, _completion, _events)
