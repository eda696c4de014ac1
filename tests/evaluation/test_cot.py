import itertools
import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest

import verihub
from tests.judges.stand_in import judge_server, ruling, said, tagged
from tests.methods.runs import run
from tests.support import cli_here, serving, write_jsonl, write_yaml

ENV = "my/quiz-v0"


@pytest.fixture
def policy():
    """Of four replies to a task, three are right, and their reasoning says how many of three votes will accept it."""
    asked = Counter()

    def answer(request):
        body = json.loads(request.body)
        number = int(re.search(r"\d+", body["messages"][0]["content"])[0])
        asked[number] += 1
        votes = asked[number] % 4
        is_right = votes and number in {"base": (0, 1, 2), "other": (2, 3)}.get(body["model"], [number])
        message = {"content": rf"\boxed{{{2 * number if is_right else -1}}}", "reasoning_content": f"worth {votes}"}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}]}, {}

    write_jsonl("quiz.jsonl", [{"question": f"Twice {n}?", "answer": 2 * n} for n in range(5)])
    entry = {"domain": "math", "tasks": {"path": "quiz.jsonl", "test_fraction": 1}, "verifier": "math"}
    write_yaml("registry.yaml", {"environments": {ENV: entry}})
    with serving(answer) as address:
        yield {"base_url": f"{address}/v1", "k": 4, "concurrency": 1, "revision": "one", "progress": False}


@pytest.fixture
def judge():
    turns = {}

    def decide(prompt):
        if server.is_down(prompt):
            return said("Hmm.")
        worth = re.search(r"worth (\d)", tagged(prompt, "reply"))
        return ruling(
            "Yes" if worth and next(turns.setdefault(prompt, itertools.count())) % 3 < int(worth[1]) else "No"
        )

    with judge_server(decide) as server:
        server.is_down = lambda prompt: False
        server.settings["concurrency"] = 1
        yield server


def assert_by_hand(summary):
    scores = {name: each["score"] for name, each in summary["envs"][ENV]["metrics"].items()}
    assert [scores[f"{name}@1"] for name in ("pass", "cot_any", "cot_majority", "cot_all")] == [0.75, 0.75, 0.5, 0.25]
    assert [scores[f"cot_{rule}@2"] for rule in ("any", "majority", "all")] == pytest.approx([1, 5 / 6, 0.5])


def test_cot_pass_at_k_counts_the_right_replies_whose_reasoning_is_accepted(policy, judge):
    summary = verihub.evaluate(ENV, "m", cot_judge=judge.settings, out="e", **policy).summary
    assert_by_hand(summary)
    assert summary["envs"][ENV]["answer_entropy"] == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25))
    verihub.evaluate(ENV, "m", cot_judge=judge.settings, out="e", **policy)
    assert len(judge.requests) == 5 * 3 * 3


def test_saved_replies_are_judged_by_the_command_and_by_the_call(policy, judge):
    plain = verihub.evaluate(ENV, "m", out="e", **policy)
    before = Path("e/episodes.jsonl").read_text()
    assert_by_hand(verihub.rescore(plain, "math", cot_judge=judge.settings).summary)
    write_yaml("judges.yaml", {"judges": {"grader": judge.settings}, "environments": {}})
    printed = cli_here("rescore", "e", "--cot-judge", "grader", "--registry", "judges.yaml", "--out", "again").stdout
    assert re.search(r"reasoning accepted: majority\s+0.50", printed)
    assert_by_hand(verihub.load("again").summary)
    assert Path("e/episodes.jsonl").read_text() == before
    with pytest.raises(verihub.InputError, match="--verifier, or a judge"):
        verihub.rescore("e")


def test_a_judge_that_fails_gives_a_range_and_is_asked_again(policy, judge):
    judge.is_down = lambda prompt: "worth 3" in prompt
    with pytest.raises(verihub.VerifierError, match="5 of 15 right replies got no votes"):
        verihub.evaluate(ENV, "m", cot_judge=judge.settings, out="e", **policy)
    metrics = verihub.load("e").summary["envs"][ENV]["metrics"]
    assert (metrics["cot_all@1"]["range"], metrics["pass@1"]["score"]) == ([0, 0.25], 0.75)
    judge.is_down = lambda prompt: False
    judge.requests.clear()
    assert_by_hand(verihub.evaluate(ENV, "m", cot_judge=judge.settings, out="e", **policy).summary)
    assert len(judge.requests) == 5 * 3


def test_a_run_s_held_out_replies_are_judged(tiny_model, judge):
    run(tiny_model, "steps=1", "eval.tasks=8")
    found = verihub.rescore("run", cot_judge=judge.settings, cot_votes=1, env="toy/a-v0").summary["envs"]["toy/a-v0"]
    assert found["metrics"]["cot_any@1"]["score"] == 0 < found["metrics"]["pass@1"]["score"]


def test_tasks_gained_and_lost(policy):
    base = verihub.evaluate(ENV, "base", out="base", **policy)
    command = ["eval", ENV, "--model", "other", "--base-url", policy["base_url"], "-k", 4, "--concurrency", 1]
    printed = json.loads(cli_here(*command, "--against", "base", "--out", "other", "--json").stdout)
    assert printed["against"] == {ENV: {"kept": 1, "gained": 1, "lost": 2, "neither": 1, "unknown": 0}}
    assert base.against("other")[ENV]["gained"] == 2
    with pytest.raises(verihub.InputError, match="the same -k"):
        verihub.evaluate(ENV, "other", **policy | {"k": 2}).against(base)


@pytest.mark.parametrize("command", ["eval", "rescore"])
def test_cot_votes_is_how_often_the_judge_is_asked(command, policy, judge):
    words = [ENV, "--model", "m", "--base-url", policy["base_url"], "-k", 4, "--concurrency", 1]
    if command == "rescore":
        words = [verihub.evaluate(ENV, "m", out="e", **policy).path]
    printed = cli_here(command, *words, "--cot-judge", json.dumps(judge.settings), "--cot-votes", 2, "--json").stdout
    assert len(judge.requests) == 5 * 3 * 2
    assert json.loads(printed)["envs"][ENV]["metrics"]["cot_all@1"]["score"] == 0.5
