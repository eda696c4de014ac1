"""An episode's line as the turns that a page shows."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from verihub.core.messages import arguments_of
from verihub.core.transcripts import messages_of
from verihub.core.types import Message, Record, ToolCall

MAX_CHARACTERS = 8000
_MAX_TURNS, _MAX_CALLS = 33, 32


def shortened(text: Any) -> Any:
    if not isinstance(text, str) or len(text) <= MAX_CHARACTERS:
        return text
    half = MAX_CHARACTERS // 2
    return f"{text[:half]}\n[... {len(text) - MAX_CHARACTERS:,} characters are left out ...]\n{text[-half:]}"


def _split(episode: Record) -> tuple[list[Message], list[tuple[str, list[Message]]]]:
    """What came before the policy spoke. Then each of its replies, with its message and those that answered it."""
    messages = messages_of({"prompt": "", **episode})
    replies = [*(turn["reply"] for turn in episode.get("earlier_turns", ())), episode["reply"]]
    # Few-shot examples have assistant messages too, so the policy's are counted from the end.
    starts = [at for at, message in enumerate(messages) if message["role"] == "assistant"][-len(replies) :]
    if not starts:
        return messages, [(episode["reply"], [Message(role="assistant", content=episode["reply"])])]
    spans = itertools.pairwise([*starts, len(messages)])
    return messages[: starts[0]], [(reply, messages[at:end]) for reply, (at, end) in zip(replies, spans, strict=False)]


def opening(episode: Record) -> list[list[str]]:
    """The role and the text of each message that the policy was first given."""
    return [[message["role"], shortened(message["content"])] for message in _split(episode)[0][-_MAX_TURNS:]]


def turns(episode: Record) -> list[Record]:
    """The last few. A part that a turn lacks is left out."""
    rewards = itertools.chain(episode.get("turn_rewards", ()), itertools.repeat(0))
    numbered = list(enumerate(zip(_split(episode)[1], rewards, strict=False), 1))[-_MAX_TURNS:]
    return [_turn(number, reply, messages, reward) for number, ((reply, messages), reward) in numbered]


def _turn(number: int, reply: str, messages: Sequence[Message], reward: float) -> Record:
    said, *answers = messages
    calls, reasoning = said.get("tool_calls", []), said.get("reasoning_content")
    # Results come in the order of their calls. A model may give two calls one id, so ids cannot pair them.
    results = list(itertools.takewhile(lambda each: each["role"] == "tool", answers[: len(calls)]))
    parts = {
        "reasoning": shortened(reasoning),
        "calls": list(itertools.starmap(_call, itertools.zip_longest(calls, results)))[:_MAX_CALLS],
        "callsLeftOut": max(0, len(calls) - _MAX_CALLS),
        "told": [[each["role"], shortened(each["content"])] for each in answers[len(results) :][:_MAX_CALLS]],
        "reward": reward,
    }
    text = said["content"] if calls or reasoning else reply
    return {"number": number, "text": shortened(text), **{name: part for name, part in parts.items() if part}}


def _call(call: ToolCall, result: Message | None) -> Record:
    """Arguments that are no JSON object are shown as they were written."""
    given = arguments_of(function := call["function"])
    if given is None or len(function["arguments"]) > MAX_CHARACTERS:
        arguments = [["", shortened(function["arguments"])]]
    else:
        arguments = [[k, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)] for k, v in given.items()]
    return {
        "name": shortened(function["name"]),
        "arguments": arguments,
        "result": result and shortened(result["content"]),
    }
