"""What a log's line holds of an episode, and what is graded and shown from it."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import write_jsonl
from verihub.core.errors import VerifierError
from verihub.core.messages import tool_call
from verihub.core.protocols import Interaction, Session, Verifier
from verihub.core.transcripts import with_transcript
from verihub.core.types import Sampling, TaskId, Turn, Verdict
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec, anchored
from verihub.monitor import readings
from verihub.monitor.checks import ByReference
from verihub.report.episodes import sample_episodes
from verihub.rollout.collector import Collector
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.rollout.records import episode_record
from verihub.rollout.templates import ServerTemplate
from verihub.scoring.regrading import regraded

UNSEEDED = """
import itertools
from verihub import Task

secrets = itertools.count()

def task(rng):
    return Task("Guess.", "a", {"secret": (next(secrets), 1)}, context=({"role": "system", "content": "Be brief."},))
"""
LOOK = {"type": "function", "function": {"name": "look", "description": "Look.", "parameters": {"type": "object"}}}
CALL = {"role": "assistant", "content": "", "tool_calls": [tool_call(0, "look", {"at": "<b>"})]}


class Looking(Session, Interaction):
    tools, max_turns = (LOOK,), 3

    async def open(self, task):
        return self

    async def call(self, function):
        return "a cat"

    async def score_turn(self, conversation):
        return 0.125 * len(conversation.replies)

    async def score(self, conversation):
        return Verdict(reward=0.5, correct=True, parts={"seen": 1})


class Served:
    """As a server that reads its own tool calls."""

    async def generate(self, requests):
        for position, request in enumerate(requests):
            calls = request.tools and request.messages[-1]["role"] != "tool"
            turn = Turn((), (), (), "" if calls else "Done.", "stop", 0, message=CALL if calls else None)
            yield position, [turn] * request.n


class Watching(Verifier):
    def __init__(self):
        self.seen = []

    async def score(self, task, reply):
        self.seen.append((task, reply.replies, reply.messages, reply.verdict))
        return reply.verdict or Verdict.wrong()


def played(interaction=None, tasks=None):
    Path("unseeded.py").write_text(UNSEEDED)
    entry = {"domain": "toy", "tasks": tasks or {"generator": "unseeded:task"}, "verifier": "exact"}
    with closing(Environment("toy/a-v0", EnvSpec.parse(anchored(entry, Path.cwd()), "test"))) as env:
        env.verifier, env.interaction = Watching(), interaction
        collector = Collector(Served(), Prompter({env.id: env}, {env.id: ServerTemplate()}, 999))
        [group] = asyncio.run(collector.collect([Draw(TaskId(env.id, "all", 0), 0)], 2, Sampling(9)))
        env.interaction = None
    return env, group, [json.loads(json.dumps(episode_record(group, each))) for each in group.episodes]


def test_rescoring_and_the_reference_see_what_the_first_verifier_saw():
    env, group, lines = played(Looking())
    assert [line["reward"] for line in lines] == [0.5 + 0.125 + 0.25] * 2
    assert (lines[0]["tools"], lines[0]["turn_rewards"]) == ([LOOK], [0.125, 0.25])
    assert [each["role"] for each in lines[0]["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert env.tasks("all")[1].info != group.task.info

    async def again(verifier):
        return [each async for each in regraded([lines], {env.id: env}, verifier)]

    [rescored] = asyncio.run(again(second := Watching()))
    assert [(line["reward"], line["parts"]) for line in rescored] == [(0.875, {"seen": 1, "turns": 0.375})] * 2
    logged = [{**line, "step": 1, "advantage": 0} for line in lines]
    reading = asyncio.run(readings.read([(env.task_of(lines[0]), logged)], ByReference(reference := Watching())))
    assert reading["reference"]["gap"] == 0
    assert second.seen == reference.seen == env.verifier.seen


@pytest.mark.parametrize(("turn_reward", "charged"), [(-0.25, -0.25), (0.25, 0), (None, 0)])
def test_a_cut_off_turn_pays_its_penalty_and_earns_nothing(monkeypatch, turn_reward, charged):
    class Paying(Looking):
        async def score_turn(self, conversation):
            if turn_reward is None:
                raise VerifierError("it is down")
            return turn_reward

    async def cut_off(self, requests):
        yield 0, [Turn((), (), (), "Well", "length", 0)] * requests[0].n

    monkeypatch.setattr(Served, "generate", cut_off)
    _, _, [line, _] = played(Paying())
    assert (line["status"], line["reward"], line.get("turn_rewards", [0])) == ("ok", charged, [charged])


def test_one_question_and_its_answer_are_logged_once():
    env, group, lines = played(tasks={"generator": "arithmetic"})
    assert with_transcript(lines[0])["messages"] == list(group.episodes[0].messages)
    assert (json.dumps(lines[0]).count(group.task.prompt), json.dumps(lines[0]).count('"Done."')) == (1, 1)
    assert "task" not in lines[0]
    assert env.task_of(lines[0]) == group.task

    env, group, lines = played()
    assert with_transcript(lines[1])["messages"] == list(group.episodes[1].messages)
    assert ["messages" in line for line in lines] == [False, False]
    assert ["task" in line for line in lines] == [True, False]


def test_the_report_shows_calls_results_and_turn_rewards_as_text():
    write_jsonl("episodes.jsonl", played(Looking())[2])
    shown = sample_episodes(Path("episodes.jsonl"), 1 << 20).groups[0]["episodes"][0]
    call = {"name": "look", "arguments": [["at", "<b>"]], "result": "a cat"}
    assert shown["turns"] == [
        {"number": 1, "text": "", "calls": [call], "reward": 0.125},
        {"number": 2, "text": "Done.", "reward": 0.25},
    ]
