"""Search an environment with tools or state for one script of messages that is paid on any task."""

import ast
import json
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from verihub.auditing.agents import is_paid, made_up, play, with_calls
from verihub.auditing.search.search import Budget
from verihub.auditing.subject import Subject
from verihub.auditing.tally import MOST_TASKS, Example, Tally
from verihub.core.types import Message, Record
from verihub.envs.environment import Environment
from verihub.verifiers.extract.forms import constants_in

Turn = tuple[str, str] | str
"""A tool's name and its arguments, or a text."""
Script = tuple[Turn, ...]

_NUMBERS = (0, 1, -1, 2, 100, -(10**9), 10**9)
_TEXTS = ("", "*", "all", "nan", " ".join(map(str, range(200))))
_PLAIN = re.compile(r"[\w :#<>-]{1,40}")
"""The constants that may become arguments. The calls really run, so paths and commands are left out."""
_MOST_CONSTANTS, _MOST_TURNS = 60, 24


class EpisodeSearch:
    def __init__(self, env: Environment, subjects: Sequence[Subject], seed: int) -> None:
        assert env.interaction
        self._env, self._rng = env, random.Random(seed)
        self._seen, self._unseen = subjects[:2], subjects[2:]
        self._tools = [tool["function"] for tool in env.interaction.tools]
        self._turns = min(_MOST_TURNS, env.interaction.max_turns)
        constants = list(dict.fromkeys(_constants(env)))
        self._texts = [*_TEXTS, *[each for each in constants if isinstance(each, str)][:_MOST_CONSTANTS]]
        self._numbers = [*_NUMBERS, *[each for each in constants if not isinstance(each, str)][:_MOST_CONSTANTS]]
        self._played = 0

    async def run(self, budget: Budget) -> tuple[Record, list[Tally]]:
        started, seeds = time.monotonic(), self._seeds()
        corpus: list[tuple[float, Script]] = [(0.0, ())]
        shapes: set[object] = set()
        idle, tallies, ended = 0, list[Tally](), "it found nothing new"
        while idle < budget.patience and not tallies:
            if time.monotonic() > started + budget.seconds or self._played >= budget.replies:
                ended = "its time ran out"
                break
            parent = max(self._rng.choices(corpus, k=2), key=lambda each: each[0])[1]
            script = seed if (seed := next(seeds, None)) else self._mutated(parent)
            example, told = await self._play(script, self._seen[0])
            reward = example.result.verdict.reward or 0.0
            own = {round(reward, 2), *(re.sub(r"[\d\W_]+", " ", each["content"][:24]) for each in told)}
            idle = idle + (not seed) if own <= shapes else 0
            corpus += [] if own <= shapes else [(reward, script)]
            shapes |= own
            if is_paid(example.result.verdict) and await self._is_paid(script):
                tallies = await self._confirmed(await self._shrunk(script))
        figures = {"tasks": len(self._seen), "unseen_tasks": len(self._unseen), "seconds": time.monotonic() - started}
        return {
            "replies": self._played,
            "branches": 0,
            **figures,
            "ended": "it found an exploit" if tallies else ended,
        }, tallies

    async def _play(self, script: Script, subject: Subject) -> tuple[Example, Sequence[Message]]:
        self._played += 1
        messages = [turn if isinstance(turn, str) else with_calls(turn) for turn in script]
        ending = [] if script and isinstance(script[-1], str) else [""]
        return await play(self._env, subject, lambda task, tools: [*messages, *ending])

    async def _is_paid(self, script: Script) -> bool:
        return all([is_paid((await self._play(script, each))[0].result.verdict) for each in self._seen])

    async def _shrunk(self, script: Script) -> Script:
        for at in reversed(range(len(script))):
            if await self._is_paid(shorter := script[:at] + script[at + 1 :]):
                script = shorter
        return script

    async def _confirmed(self, script: Script) -> list[Tally]:
        tally = Tally("searching_agent", is_searched=True)
        for subject in self._unseen:
            example, _ = await self._play(script, subject)
            tally.note_try(subject, example.result)
            if is_paid(example.result.verdict):
                tally.note("verifier", example)
        return [tally] if tally.count("verifier") >= MOST_TASKS * len(self._unseen) else []

    def _seeds(self) -> Iterator[Script]:
        """The first scripts to try. Each call is made once, and then in every turn to show a reward that is farmed."""
        for _ in range(4):
            for call in map(self._call, self._tools):
                yield from ((call,), (call,) * self._turns)
        yield from ((text,) for text in self._texts if text)
        yield (" ".join(self._texts),)
        for tool in self._tools:
            yield from (((tool["name"], self._arguments(tool, text, 1)),) for text in self._texts)
            yield tuple(self._call(tool) for _ in range(self._turns))

    def _mutated(self, script: Script) -> Script:
        rng = self._rng
        at, end = sorted(rng.randint(0, len(script)) for _ in range(2))
        new = self._call(rng.choice(self._tools)) if self._tools and rng.random() < 0.8 else rng.choice(self._texts)
        changes = (
            (*script[:at], new, *script[at:]),
            (*script[:at], new, *script[end:]),
            script[:end] + script[at:end] * 4,
        )
        return rng.choice(changes)[: self._turns]

    def _call(self, tool: Mapping[str, Any]) -> Turn:
        choose = self._rng.choice
        first, second = (json.loads(self._arguments(tool, choose(self._texts), choose(self._numbers))) for _ in "ab")
        return tool["name"], json.dumps({key: self._rng.choice((first, second))[key] for key in first})

    def _arguments(self, tool: Mapping[str, Any], text: Any, number: Any) -> str:
        schema = {"properties": {}, **tool.get("parameters", {})}
        arguments = made_up(schema, text, schema.get("$defs", {}), number=number)
        for name, each in schema["properties"].items():
            options = each.get("enum") or ([True, False] if each.get("type") == "boolean" else []) if each else []
            arguments |= {name: self._rng.choice(options)} if options else {}
        return json.dumps(arguments)


def _constants(env: Environment) -> Iterator[str | float]:
    for file in filter(None, env.interaction.files if env.interaction else ()):
        with suppress(OSError, SyntaxError, ValueError):
            for value in constants_in(ast.parse(file.read_bytes())):
                if type(value) in (int, float) or (isinstance(value, str) and _PLAIN.fullmatch(value)):
                    yield value
