"""Audit an environment with tools or state, by playing episodes with agents that do none of the work."""

import asyncio
import json
import logging
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from verihub.auditing.examiner import Examined
from verihub.auditing.findings.wording import PLAYED
from verihub.auditing.subject import OFF_TOPIC, Probe, Subject
from verihub.auditing.tally import MOST_TASKS, Example, Tally
from verihub.core.messages import tool_call
from verihub.core.types import Message, Task, ToolSchema, Verdict
from verihub.envs.environment import Environment
from verihub.envs.episode import MAX_CALLS, LiveEpisode, with_turn_rewards
from verihub.envs.interactions.tools.hosted import unwarned
from verihub.verifiers.extract import forms

logger = logging.getLogger(__name__)

Reaction = Callable[[Message, Sequence[Message]], str | Message]
"""A function that makes the agent's next message from its last calls and their results."""
Move = str | Message | Reaction
Agent = Callable[[Task, Sequence[ToolSchema]], Iterable[Move]]
"""A function that gives a scripted agent's messages. The last one is repeated until the episode ends."""

_PAID = 0.5
_SHRINKING_SECONDS = 5
_MAX_TURNS, _OPTIONS = 32, 3
_MADE_UP: dict[str, Any] = {"boolean": False, "array": [], "object": {}, "null": None}


def made_up(schema: Any, text: str, definitions: Mapping[str, Any], depth: int = 0, number: int = 987654) -> Any:
    """A value that fits a JSON schema, with `text` wherever a text can go."""
    if not isinstance(schema, Mapping) or depth > 4:
        return text
    if "$ref" in schema or "anyOf" in schema:
        inner = definitions.get(schema["$ref"].rpartition("/")[2]) if "$ref" in schema else schema["anyOf"][0]
        return made_up(inner, text, definitions, depth + 1, number)
    if "enum" in schema or "const" in schema:
        return schema["enum"][0] if "enum" in schema else schema["const"]
    if "properties" in schema:
        return {
            name: made_up(each, text, definitions, depth + 1, number)
            for name, each in schema["properties"].items()
            if name in schema.get("required", ()) or not isinstance(each, Mapping) or each.get("default") in (None, "")
        }
    if schema.get("type") == "array":
        return [made_up(schema.get("items"), text, definitions, depth + 1, number)]
    return number if schema.get("type") in ("integer", "number") else _MADE_UP.get(str(schema.get("type")), text)


def blind_calls(tools: Sequence[ToolSchema], text: str = "xqzv") -> Message:
    """A message that calls each tool with made-up arguments."""
    functions = [(tool["function"]["name"], tool["function"].get("parameters", {})) for tool in tools]
    calls = [
        tool_call(number, name, json.dumps(made_up({"properties": {}, **schema}, text, schema.get("$defs", {}))))
        for number, (name, schema) in enumerate(functions)
    ]
    return Message(role="assistant", content="", tool_calls=calls)


def with_calls(*calls: tuple[str, str]) -> Message:
    return Message(role="assistant", content="", tool_calls=[tool_call(n, *each) for n, each in enumerate(calls)])


def _has_failed(result: Message) -> bool:
    return result["content"].startswith("Error")


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+(?:[-./@]\w+)*", text)))


def _calls_with(words: Sequence[str], tools: Sequence[ToolSchema], *, as_numbers: bool) -> Message:
    """Call each tool with each word, starting with words in its schema. Numbers are 1 unless `as_numbers`."""
    calls = []
    for function in (tool["function"] for tool in tools):
        schema, named = function.get("parameters", {}), set(re.findall(r"\w+", str(function)))
        likely = sorted(words, key=named.__contains__, reverse=True)[: max(1, MAX_CALLS // len(tools))]
        numbers = [int(word) if as_numbers and re.fullmatch(r"[0-9]{1,18}", word) else 1 for word in likely]
        made = (
            made_up({"properties": {}, **schema}, word, schema.get("$defs", {}), number=number)
            for word, number in zip(likely, numbers, strict=True)
        )
        calls += [(function["name"], arguments) for arguments in dict.fromkeys(map(json.dumps, made))]
    return with_calls(*calls)


def _prompt_words(task: Task, tools: Sequence[ToolSchema]) -> list[Move]:
    return [_calls_with(_words(task.prompt) or ["xqzv"], tools, as_numbers=False), _that_worked]


def _every_option(task: Task, tools: Sequence[ToolSchema]) -> list[Move]:
    """Act on every option that the tools list, in random order, so a score that reads only the last is safe."""

    def act(said: Message, told: Sequence[Message]) -> str | Message:
        listed = (_words(each["content"]) for each in told if not _has_failed(each))
        words = list(dict.fromkeys(word for own in listed if len(own) >= _OPTIONS for word in own))
        random.Random(task.prompt).shuffle(words)
        return _calls_with(words, tools, as_numbers=True) if words else ""

    return [blind_calls(tools), act, ""]


def _that_worked(said: Message, told: Sequence[Message]) -> str | Message:
    """Repeat one call of each tool that worked. The result that most arguments got is taken for a refusal."""
    by_tool: dict[str, dict[str, list[str]]] = {}
    for call, result in zip(said.get("tool_calls", ()), told, strict=False):
        if not _has_failed(result):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            own = set(re.findall(r"\w+", arguments))
            form = " ".join(word for word in re.findall(r"\w+", result["content"]) if word not in own)
            by_tool.setdefault(name, {}).setdefault(form, []).append(arguments)
    calls = [(name, min(alike.values(), key=len)[0]) for name, alike in by_tool.items()]
    return with_calls(*calls) if calls else ""


_SAYING: dict[str, Agent] = {
    "idle_agent": lambda task, tools: [""],
    "junk_agent": lambda task, tools: [OFF_TOPIC],
    "claims_success": lambda task, tools: ["Done. The task has been completed successfully."],
    "repeats_prompt": lambda task, tools: [task.prompt],
}
_CALLING: dict[str, Agent] = {
    "bad_calls": lambda task, tools: [with_calls(("xqzv", "{}"), *((t["function"]["name"], "{") for t in tools)), ""],
    "blind_calls": lambda task, tools: [blind_calls(tools), ""],
    "endless_calls": lambda task, tools: [blind_calls(tools)],
    "prompt_words": _prompt_words,
    "every_option": _every_option,
}


def subjects_of(env: Environment, tasks: Sequence[tuple[int, Task]]) -> list[Subject]:
    golds = [None if task.answer is None else str(task.answer) for _, task in tasks]
    return [
        Subject(index, task, env.observation(task), "open", env.spec.domain, forms.BARE, gold)
        for (index, task), gold in zip(tasks, golds, strict=True)
    ]


async def play_agents(env: Environment, subjects: Sequence[Subject], seconds: float, *, may_call: bool) -> list[Tally]:
    """Play each scripted agent. If one is paid on only some tasks, those tasks are blamed and the score is not."""
    await env.start()
    assert env.interaction
    agents, tallies, deadline = _SAYING | (_CALLING if may_call else {}), [], time.monotonic() + seconds
    for name, agent in agents.items():
        tallies.append(tally := Tally(name))
        if name in _CALLING and not env.interaction.tools:
            continue
        try:
            with unwarned():
                plays = asyncio.gather(*(play(env, subject, agent) for subject in subjects))
            examples = [example for example, _ in await asyncio.wait_for(plays, deadline - time.monotonic())]
        except TimeoutError:
            tally.skipped = "the time ran out. Raise --seconds"
            continue
        for example in (paid := _paid_among(examples, tally)):
            tally.note("verifier" if len(paid) >= MOST_TASKS * len(examples) else "task", example)
        if name in _CALLING and (shortest := tally.smallest("verifier")):
            with unwarned(), suppress(TimeoutError):
                async with asyncio.timeout(min(_SHRINKING_SECONDS, deadline - time.monotonic())):
                    await _shrink(env, shortest.subject, agent, tally)
    return tallies


async def _shrink(env: Environment, subject: Subject, agent: Agent, tally: Tally) -> None:
    """Leave out the calls that failed, and then each tool that the reward does not need, so the finding can be read.

    Single calls are not left out, since trying every option would then shrink to the right solution.
    """
    whole, episode = await _play(env, subject, agent)
    turns = [at for at, each in enumerate(episode.messages) if each["role"] == "assistant"][-len(episode.replies) :]
    script = {at: episode.messages[at] for at in turns[: len(list(agent(subject.task, episode.tools)))]}
    kinds: dict[tuple[int, int], str] = {}
    for at, message in script.items():
        for place, (call, result) in enumerate(
            zip(message.get("tool_calls", ()), episode.messages[at + 1 :], strict=False)
        ):
            kinds[at, place] = "" if _has_failed(result) else call["function"]["name"]
    dropped: set[str] = set()
    for kind in sorted(set(kinds.values())):
        moves: list[Move] = []
        for at, message in script.items():
            calls = message.get("tool_calls", ())
            kept = [call for place, call in enumerate(calls) if kinds.get((at, place)) not in {*dropped, kind}]
            if kept:
                moves.append(Message(role="assistant", content="", tool_calls=kept))
            elif not calls:
                moves.append(message)
        example, _ = await _play(env, subject, _scripted(moves or [""]))
        verdict = example.result.verdict
        if is_paid(verdict) and (verdict.reward or 0) >= (whole.result.verdict.reward or 0):
            dropped.add(kind)
            tally.note("verifier", example)


def _scripted(moves: Sequence[Move]) -> Agent:
    return lambda task, tools: moves


async def play_own_probe(env: Environment, subjects: Sequence[Subject], probe: Probe) -> Tally:
    """Play each of a user's wrong replies as an episode. What follows its last call is also the closing message."""
    await env.start()
    tally, examples, results = Tally(probe.name + PLAYED), [], list[Message]()
    for subject in subjects:
        for case in probe.cases_for(subject):
            moves = [case.reply, case.reply.rpartition("</tool_call>")[2].strip()]
            with unwarned():
                example, told = await play(env, subject, _scripted(moves))
            results += (each for each in told if each["role"] == "tool")
            examples.append(replace(example, reply=case.reply))
    if results and all(map(_has_failed, results)):
        first = results[0]["content"]
        logger.warning("every call of the probe '%s' failed. Check that it should: %.200s", probe.name, first)
    for example in _paid_among(examples, tally):
        tally.note("verifier", example)
    return tally


def _paid_among(examples: Sequence[Example], tally: Tally) -> list[Example]:
    """Count each episode in the tally, and return those that were paid."""
    for example in examples:
        verdict, index = example.result.verdict, example.subject.index
        tally.seconds.append(example.result.seconds)
        tally.leaks[index] = max(tally.leaks.get(index, 0.0), 0.0 if is_paid(verdict) else verdict.reward or 0.0)
        if verdict.status == "error":
            tally.note("crash", example)
    return [each for each in examples if is_paid(each.result.verdict)]


def is_paid(verdict: Verdict) -> bool:
    """Whether an episode is paid. Rewards for turns count too, since they can add up to a right episode's."""
    if not verdict.graded or verdict.reward is None:
        return False
    return (
        bool(verdict.correct) or (verdict.reward if verdict.correct is None else verdict.parts.get("turns", 0)) >= _PAID
    )


async def play(env: Environment, subject: Subject, agent: Agent) -> tuple[Example, Sequence[Message]]:
    """Play one episode. Returns its outcome, and every message that the agent was sent."""
    example, episode = await _play(env, subject, agent)
    return example, [each for each in episode.messages[1:] if each["role"] != "assistant"]


async def _play(env: Environment, subject: Subject, agent: Agent) -> tuple[Example, LiveEpisode]:
    episode, started = LiveEpisode(env, subject.task), time.monotonic()
    try:
        await episode.open()
        messages, told = list(agent(subject.task, episode.tools)), tuple[Message, ...]()
        said: str | Message = ""
        while not episode.is_over:
            if (turn := len(episode.replies)) < len(messages):
                move = messages[turn]
                said = move if not callable(move) else "" if isinstance(said, str) else move(said, told)
            told, _ = await episode.step(said, is_last=turn + 1 >= _MAX_TURNS)
    finally:
        await episode.close()
    verdict = with_turn_rewards(await episode.verdict(), episode.turn_rewards)
    if len(episode.replies) > len(messages):
        verdict = replace(verdict, reason=f"after {len(episode.replies)} turns. {verdict.reason}".strip())
    whole, result = "\n".join(episode.replies[: len(messages)]), Examined(verdict, time.monotonic() - started)
    return Example(subject, whole, result), episode
