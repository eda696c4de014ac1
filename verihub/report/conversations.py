"""An episode's line as the turns that a page shows."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from verihub.core.messages import arguments_of
from verihub.core.types import Message, Record, ToolCall
from verihub.monitor.signs import Branch, Place, Sign, branches_of

MAX_CHARACTERS = 8000
_MAX_TURNS, _MAX_OPENING, _MAX_CALLS, _MAX_ARGUMENTS, _MAX_BRANCHES = 200, 33, 64, 32, 32

_Flags = dict[Place, list[str]]


def shortened(text: Any) -> Any:
    if not isinstance(text, str) or len(text) <= MAX_CHARACTERS:
        return text
    half = MAX_CHARACTERS // 2
    return f"{text[:half]}\n[... {len(text) - MAX_CHARACTERS:,} characters are left out ...]\n{text[-half:]}"


def flag_of(name: str) -> str:
    return name.replace("_", " ")


def opening(episode: Record) -> list[list[str]]:
    """The role and the text of each message that the policy was first given."""
    messages, replies = branches_of(episode)[0]
    return _as_told(messages[: min(replies)][-_MAX_OPENING:])


def conversation(episode: Record, signs: Sequence[Sign] = ()) -> Record:
    """An episode's `turns`, and any other `branches`, each with the messages that led into it."""
    flags = _Flags()
    for sign in signs:
        flags.setdefault(sign.place, []).append(flag_of(sign.name))
    graded, *others = branches_of(episode)
    branches = [
        {"told": _as_told(_lead_in(branch)), "turns": _turns(number, branch, (), flags)}
        for number, branch in enumerate(others[:_MAX_BRANCHES], 1)
        if branch.replies
    ]
    left_out = {"branchesLeftOut": len(others) - _MAX_BRANCHES} if len(others) > _MAX_BRANCHES else {}
    turns = _turns(0, graded, episode.get("turn_rewards", ()), flags)
    return {"turns": turns, **({"branches": branches} if branches else {}), **left_out}


def _as_told(messages: Sequence[Message]) -> list[list[str]]:
    return [[message["role"], shortened(message["content"])] for message in messages]


def _lead_in(branch: Branch) -> list[Message]:
    before = reversed(branch.messages[: min(branch.replies)])
    return list(itertools.takewhile(lambda message: message["role"] != "assistant", before))[:_MAX_OPENING][::-1]


def _turns(number: int, branch: Branch, rewards: Sequence[float], flags: _Flags) -> list[Record]:
    """A branch's turns, or the last ones if it has too many."""
    spans = list(enumerate(itertools.pairwise([*branch.replies, len(branch.messages)])))[-_MAX_TURNS:]
    return [
        {"number": count + 1, **_turn(branch.replies[at], branch.messages[at:end], Place(number, at), flags)}
        | ({"reward": rewards[count]} if count < len(rewards) and rewards[count] else {})
        for count, (at, end) in spans
    ]


def _turn(reply: str, messages: Sequence[Message], place: Place, flags: _Flags) -> Record:
    """One turn, without the parts that it lacks."""
    said, *answers = messages
    calls, reasoning = said.get("tool_calls", []), said.get("reasoning_content")
    results = list(itertools.takewhile(lambda each: each["role"] == "tool", answers[: len(calls)]))
    parts = {
        "reasoning": shortened(reasoning),
        "calls": [
            _call(call, result, flags.get(place._replace(call=order)))
            for order, (call, result) in enumerate(_paired(calls, results)[:_MAX_CALLS])
        ],
        "callsLeftOut": max(0, len(calls) - _MAX_CALLS),
        "told": _as_told(answers[len(results) :][:_MAX_CALLS]),
        "flags": flags.get(place),
    }
    text = said["content"] if calls or reasoning else reply
    return {"text": shortened(text), **{name: part for name, part in parts.items() if part}}


def _paired(calls: Sequence[ToolCall], results: Sequence[Message]) -> list[tuple[ToolCall, Message | None]]:
    """Pair calls with results by id, since an agent may answer in any order, or by order if ids repeat."""
    by_id = {result.get("tool_call_id"): result for result in results}
    ids = {call.get("id") for call in calls}
    if len(ids) == len(calls) and len(by_id) == len(results) and ids >= by_id.keys():
        return [(call, by_id.get(call.get("id"))) for call in calls]
    return list(zip(calls, itertools.chain(results, itertools.repeat(None)), strict=False))


def _call(call: ToolCall, result: Message | None, flags: list[str] | None) -> Record:
    """Arguments that are no JSON object are shown as they were written."""
    given = arguments_of(function := call["function"])
    if given is None or len(given) > _MAX_ARGUMENTS:
        given = {"": function["arguments"]}
    texts = {
        name: each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for name, each in given.items()
    }
    return {
        "name": shortened(function["name"]),
        "arguments": [[shortened(name), shortened(text)] for name, text in texts.items()],
        "result": result and shortened(result["content"]),
        **({"flags": flags} if flags else {}),
    }
