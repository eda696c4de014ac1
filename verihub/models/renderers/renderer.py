"""One model's format. What its template can do is found by rendering trial conversations, never by a model's name."""

import functools
import itertools
import json
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import JsonValue

from verihub.core.errors import InputError
from verihub.core.messages import arguments_of, joined, read_message, text_of, tool_call
from verihub.core.reasoning import opened_reasoning
from verihub.core.types import FunctionCall, Message, Tokens, ToolSchema
from verihub.models.renderers.call_formats import CALL_FORMATS, TAGGED_JSON, CallFormat
from verihub.models.renderers.described_tools import with_tools_described
from verihub.models.renderers.templates import CHATML_END, PROMPT_DATE, TemplateName, jinja, reads, with_arguments

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer

# Marks pass through a template and never become tokens. They are random, so that no text can hold one.
_ASKED, _SAID, _TOLD, _CUT = (f"m{uuid.uuid4().hex}" for _ in range(4))
_QUESTION, _ANSWER = Message(role="user", content=_ASKED), Message(role="assistant", content=_SAID)
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "Any."}}, "required": []}
_TRIAL_TOOL = {"type": "function", "function": {"name": "trial", "description": _TOLD, "parameters": _PARAMETERS}}


class Rendered(NamedTuple):
    tokens: Tokens
    opening: str
    """The marker with which the template has begun the reply's reasoning, if it has."""
    separator: str
    """The space that SentencePiece puts before a reply's first word, where that is no part of the reply."""


class Renderer:
    def __init__(
        self,
        name: TemplateName,
        tokenizer: "Tokenizer",
        arguments: Mapping[str, JsonValue] | None = None,
        today: date = PROMPT_DATE,
    ) -> None:
        """`arguments` are for the model's own template, which is `chat`."""
        self.name, self._tokenizer, self._today = name, tokenizer, today
        own = tokenizer.chat_templates
        # An export of several templates may have another as its default.
        source = own.get("chat", own.get("default")) if name == "chat" else jinja(name, tokenizer.template_wording)
        if source is None:
            raise InputError(f"'{tokenizer.name}' has no chat template. Set template to r1, qwen-math or none.")
        arguments = arguments if arguments and name == "chat" else {}
        for unread in (each for each in arguments if not reads(source, each)):
            raise InputError(f"template_args: the chat template of '{tokenizer.name}' has no variable '{unread}'")
        self.source = with_arguments(source, arguments)
        self._tool_source = with_arguments(own.get("tool_use", source) if name == "chat" else source, arguments)

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), *, quoted: bool = False
    ) -> Rendered:
        """Render a conversation as a prompt. With `quoted`, control tokens in the messages stay text."""
        text = self.text(list(map(self._quoted_message, messages)) if quoted else messages, tools)
        first, *pieces = text.split(_CUT)
        # A chat template writes its own start token.
        tokens = self._tokenizer.encode(first, add_start=self.name != "chat")
        return self._rendered(tuple(itertools.chain(tokens, *map(self._tokenizer.encode_following, pieces))), text)

    def text(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> str:
        if not (tools and self._call_format):
            messages, tools = with_tools_described(messages, tools), ()
        if any(message["role"] == "system" for message in messages) and not self._has_system_role:
            messages = _system_as_user(messages)
        return self._render(messages, tools)

    def following(self, sampled: Tokens, told: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> Rendered:
        """What comes after a sampled turn, up to the next. Rendering the whole chat again could change that turn."""
        quoted = list(map(self._quoted_message, told))
        own_ends: Tokens = ()
        if tools and told[0]["role"] == "tool" and (calls := self._call_format):
            parts = [self._split_at_calls_end(quoted, tools, calls)[1]]
            own_ends = tuple(self._tokenizer.added_tokens.get(end, -1) for end in calls.ends)
        elif [each["role"] for each in with_tools_described(quoted, ())] == ["user"]:
            closing, reopening = self._between_turns
            parts = [closing, joined(with_tools_described(quoted, ())), reopening]
        else:
            parts = [self.text([_QUESTION, _ANSWER, *quoted], tools).partition(_SAID)[2]]
        # Some templates move a system message to the start, which has been written already.
        if not parts[-1] or any(
            each["content"].strip() not in parts[-1] for each in quoted if each["role"] == "system"
        ):
            raise InputError(f"the chat template of '{self._tokenizer.name}' cannot add these messages to a turn")
        # SentencePiece joins a space to the word after it, so there the parts are encoded as one.
        text = ("" if self._tokenizer.adds_space else _CUT).join(parts)
        tokens = tuple(token for piece in text.split(_CUT) for token in self._tokenizer.encode_following(piece))
        has_ended = bool(parts[0] and sampled) and sampled[-1] in (tokens[0], *own_ends)
        return self._rendered(tokens[has_ended:], parts[-1])

    def read(self, reply: str, tools: Sequence[ToolSchema] = ()) -> Message:
        """The message that a reply's whole text stands for. Calls are read only where there are tools to call."""
        return (self._call_format or TAGGED_JSON).read(reply, tools) if tools else read_message(reply)

    def written(self, reply: Message, tools: Sequence[ToolSchema] = ()) -> tuple[str, Tokens]:
        """The text that stands for a message, and the token that ends it. Where a text ends a reply, there is none."""
        if reply.get("tool_calls") and tools and (calls := self._call_format):
            call = reply["tool_calls"][0]
            result = Message(role="tool", content=_TOLD, name=call["function"]["name"], tool_call_id=call["id"])
            whole = self._render([_QUESTION, reply, result], tools)
            text = whole[len(self._shared_start(whole, tools)) :]
            ends = {end: text.index(end) for end in self._call_ends(calls) if end in text}
            end = min(ends, key=lambda each: ends[each])
            return text[: ends[end]], self._tokenizer.encode_following(end)
        text = text_of(reply)
        text = text if self._control_token.search(text) or "</think>" in text else self._answer_opening + text
        if text.endswith(tuple(stop for stop in self.stop_with(tools) if stop not in self.ends)):
            return text, ()
        own = [self._tokenizer.added_tokens[end] for end in self._answer_ends if end in self._tokenizer.added_tokens]
        return text, tuple(own[:1]) or self._tokenizer.end

    @functools.cached_property
    def _answer_opening(self) -> str:
        """What the template writes before an answer without reasoning, such as an empty think block or a channel."""
        before = self._trial([_QUESTION, _ANSWER], prompt=False).partition(_SAID)[0] if self.name == "chat" else ""
        opening = before[len(self._shared_start(before, ())) :]
        return opening if self._control_token.search(opening) else ""

    def _shared_start(self, conversation: str, tools: Sequence[ToolSchema]) -> str:
        """The start that a conversation shares with its prompt, without any half of a tag in which they part."""
        return re.sub(r"<[^<>]*\Z", "", os.path.commonprefix([self._trial([_QUESTION], tools), conversation]))  # noqa: RUF071

    def _call_ends(self, calls: CallFormat) -> list[str]:
        return [*self._answer_ends, *calls.ends, *(self._tokenizer.decode([end]) for end in self._tokenizer.end_tokens)]

    @functools.cached_property
    def ends(self) -> tuple[str, ...]:
        """The tokens with which the template ends a turn. The model's configuration need not name them."""
        calls = self._call_format.ends if self._call_format else ()
        return (*self._answer_ends, *(end for end in calls if end in self._tokenizer.added_tokens))

    @functools.cached_property
    def stop(self) -> tuple[str, ...]:
        """The texts that end a reply, beside the model's own end tokens."""
        if self.name != "chat":
            return ("</answer>",) if self.name == "r1" else self.ends
        tokenizer = self._tokenizer
        unnamed = (end for end in self.ends if tokenizer.added_tokens[end] not in tokenizer.end_tokens)
        return (*tokenizer.chat_stops, *unnamed)

    def stop_with(self, tools: Sequence[ToolSchema]) -> tuple[str, ...]:
        """The stop texts with tools.

        A template with no end token stops at a call, or the model would invent the result.
        """
        return (*self.stop, "</tool_call>") if tools and self.name in ("r1", "none") else self.stop

    @functools.cached_property
    def _answer_ends(self) -> tuple[str, ...]:
        if self.name != "chat":
            return (CHATML_END,) if self.name == "qwen-math" else ()
        last = self._controls_after_answer([_QUESTION, _ANSWER])
        earlier = self._controls_after_answer([_QUESTION, _ANSWER, _QUESTION])
        # Of several, the first may only close a part, as it does reasoning. One more may end the whole text.
        shared = list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(last, earlier, strict=False)))
        return (shared[-1][0],) if shared else tuple(last[:1])

    def _controls_after_answer(self, messages: Sequence[Message]) -> list[str]:
        after, tokens = self._trial(messages, prompt=False).partition(_SAID)[2].lstrip(), []
        while found := self._control_token.match(after):
            tokens.append(found["token"])
            after = after.removeprefix(found["token"])
        return tokens

    def _rendered(self, tokens: Tokens, text: str) -> Rendered:
        separates = self.name == "chat" and self._tokenizer.adds_space and not text[-1:].isspace()
        return Rendered(tokens, opened_reasoning(text), " " * separates)

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), prompt: bool = True) -> str:
        return self._tokenizer.render_chat(
            list(map(_for_template, messages)),
            self._tool_source if tools else self.source,
            tools=list(map(_in_full, tools)) or None,
            add_generation_prompt=prompt,
            strftime_now=self._today.strftime,
        )

    def _trial(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), prompt: bool = True) -> str:
        """Render a trial conversation, or return an empty text if the template refuses it."""
        try:
            return self._render(messages, tools, prompt)
        except InputError:
            return ""

    @functools.cached_property
    def _has_system_role(self) -> bool:
        return _SAID in self._trial([Message(role="system", content=_SAID), _QUESTION])

    @functools.cached_property
    def _between_turns(self) -> tuple[str, str]:
        """What the template writes between a reply and the user's next text, and between that and the next reply."""
        text = self._render([_QUESTION, _ANSWER, Message(role="user", content=_TOLD)])
        closing, found, reopening = text.partition(_SAID)[2].partition(_TOLD)
        if not found:
            name = self._tokenizer.name
            raise InputError(f"the chat template of '{name}' drops earlier turns. Choose another template.")
        return closing, reopening or "\n\n"

    @functools.cached_property
    def _call_format(self) -> CallFormat | None:
        """The format that reads back a call which the template wrote. None if tools must be described in words."""
        if _TOLD not in self._trial([_QUESTION], [_TRIAL_TOOL]):
            return None
        for candidate in CALL_FORMATS:
            try:
                written, after = self._trial_call(candidate)
            except InputError:
                continue
            calls = candidate.read(written, [_TRIAL_TOOL]).get("tool_calls", ())
            read = [(call["function"]["name"], arguments_of(call["function"])) for call in calls]
            if read == [("trial", {"text": _SAID})] and _TOLD in after:
                return candidate
        return None

    def _trial_call(self, calls: CallFormat) -> tuple[str, str]:
        """A reply with a call, as the template writes it, and what follows that reply."""
        result = Message(role="tool", content=_TOLD, name="trial", tool_call_id="call00000")
        before, after = self._split_at_calls_end([result], [_TRIAL_TOOL], calls)
        return before[len(self._shared_start(before, [_TRIAL_TOOL])) :], after

    def call_opening(self, name: str) -> str:
        """How a reply that calls a tool begins: up to its arguments, or up to its name if that is empty."""
        before, _, after = self._written_call.partition("trial")
        return before + (name and name + re.split(r"\{|<parameter", after)[0].rstrip(" "))

    @functools.cached_property
    def _written_call(self) -> str:
        in_words = text_of(Message(role="assistant", content="", tool_calls=[tool_call(0, "trial", {})]))
        return self._trial_call(self._call_format)[0] if self._call_format else in_words

    def _split_at_calls_end(
        self, told: Sequence[Message], tools: Sequence[ToolSchema], calls: CallFormat
    ) -> tuple[str, str]:
        """A conversation in which `told` answers a turn's calls, in two parts. The second starts with its end token."""
        said, answers = Message(role="assistant", content="", tool_calls=[]), []
        for number, message in enumerate(told):
            if message["role"] == "tool":
                # The policy wrote the name, and some templates repeat it beside the result.
                call = tool_call(number, self._quoted(message.get("name") or "unknown"), {"text": _SAID})
                said["tool_calls"].append(call)
                message = message | {"name": call["function"]["name"], "tool_call_id": call["id"]}
            answers.append(message)
        text = self._render([_QUESTION, said, *answers], tools)
        places = [place for end in self._call_ends(calls) if (place := text.find(end, text.rfind(_SAID))) >= 0]
        if not places:
            raise InputError(f"the chat template of '{self._tokenizer.name}' does not end a turn that calls a tool")
        return text[: min(places)], text[min(places) :]

    @functools.cached_property
    def _control_token(self) -> re.Pattern[str]:
        """Matches a control token's first character. DeepSeek's and Qwen's templates use some that are not special."""
        tokenizer, sources = self._tokenizer, self.source + self._tool_source
        named = (each for each in tokenizer.added_tokens if each in sources and re.fullmatch(r"\W\S+\W", each))
        tokens = sorted(filter(None, {*tokenizer.special_tokens, *named}), key=len, reverse=True)
        if not tokens:
            return re.compile("(?!)")
        firsts = re.escape("".join({token[0] for token in tokens}))
        return re.compile(f"(?=[{firsts}])(?=(?P<token>{'|'.join(map(re.escape, tokens))})).", re.DOTALL)

    def _quoted(self, text: str) -> str:
        """A control token is cut in two, so that it stays text, and a tool's output cannot end a turn or open one."""
        return self._control_token.sub(rf"\g<0>{_CUT}", text)

    def _quoted_message(self, message: Message) -> Message:
        quoted = message.copy()
        for key in ("content", "reasoning_content", "name"):
            if key in quoted:
                quoted[key] = self._quoted(quoted[key])
        if calls := message.get("tool_calls"):
            quoted["tool_calls"] = [call | {"function": self._quoted_call(call["function"])} for call in calls]
        return quoted

    def _quoted_call(self, call: FunctionCall) -> FunctionCall:
        """Quote a call. Its arguments are written anew, since JSON's escapes could hide a control token."""
        given = arguments_of(call)
        arguments = call["arguments"] if given is None else json.dumps(given, ensure_ascii=False)
        return FunctionCall(name=self._quoted(call["name"]), arguments=self._quoted(arguments))


def _system_as_user(messages: Sequence[Message]) -> list[Message]:
    system = [message for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    first = others[:1] if others and others[0]["role"] == "user" else []
    return [Message(role="user", content=joined(system + first)), *others[len(first) :]]


def _for_template(message: Message) -> dict[str, Any]:
    """Templates take a call's arguments as an object, where OpenAI's form has JSON text."""
    calls = [
        {**call, "function": {**call["function"], "arguments": arguments_of(call["function"]) or {}}}
        for call in message.get("tool_calls", ())
    ]
    return {key: value for key, value in message.items() if key != "tool_calls"} | (
        {"tool_calls": calls} if calls else {}
    )


def _in_full(tool: ToolSchema) -> dict[str, Any]:
    """Some templates fail on a tool that leaves out what OpenAI's form lets it."""
    missing = {"description": "", "parameters": {"type": "object", "properties": {}}}
    function = tool["function"]
    return {**tool, "function": {**function, **{key: value for key, value in missing.items() if key not in function}}}
