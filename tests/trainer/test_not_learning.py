"""A run says which environment is not learning and why, once, and only when that is so."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from tests.runs import resume, short_recipe_file, short_run
from tests.support import cli_here, episode, group, read_jsonl
from verihub import Verdict
from verihub.core.errors import VerihubError
from verihub.monitor.alerts import logged_alerts
from verihub.trainer.batch import score_group
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.metrics.not_learning import Diagnosis
from verihub.trainer.metrics.step import LearnStats, step_metrics

CUT_OFF = "rollout={groups: 6, grade_truncated: false, random_rewards: false}"


def reply(reward, extracted="7", correct=None):
    correct = {0: False, 1: True}.get(reward) if correct is None else correct
    return replace(episode(reward), verdict=Verdict(reward=reward, correct=correct, extracted=extracted))


RIGHT, WRONG, CUT = reply(1), reply(0), episode(0, truncated=True)
HEALTHY = [RIGHT, WRONG] * 2


def alerts_of(steps, fate="trained", resumes=False, **settings):
    """Each step is the groups of `a`. Beside them, `b` is healthy."""
    recipe = Recipe.parse({"model": "-", "envs": {"a": {}, "b": {}}, "algorithm": "dr_grpo", **settings}, "test")
    diagnosis, logged, lines = Diagnosis(recipe, [], []), [], []
    for step, groups in enumerate(steps, 1):
        batch = [score_group(group(each, "a"), fate, recipe.algorithm, 9) for each in groups]
        batch += [score_group(group(HEALTHY, "b"), "trained", recipe.algorithm, 9)] * 2
        diagnosis = Diagnosis(recipe, logged, lines) if resumes else diagnosis
        logged.append({"step": step, **step_metrics(step, batch, LearnStats(), {"a": 0.5, "b": 0.5}, recipe.algorithm)})
        news = diagnosis.add(step, logged[-1], is_last=step == len(steps))
        lines += [{"step": step, "env": env, **own} for env, own in news.items()]
    return logged_alerts(lines)


@pytest.mark.parametrize(
    ("replies", "settings", "cause", "key"),
    [
        ([CUT] * 4, {}, "cut_off", "envs.a.max_tokens=1024"),
        ([CUT] * 3 + [WRONG], {}, "cut_off", "envs.a.max_tokens=1024"),
        ([CUT] * 4, {"algorithm": "w_reinforce"}, "cut_off", "envs.a.max_tokens"),
        ([CUT] * 4, {"stages": [{"steps": 9, "env_max_tokens": {"a": 5}}]}, "cut_off", "stages.0.env_max_tokens.a=10"),
        ([reply(0, None)] * 4, {}, "no_answer", "envs.a.instruction"),
        ([WRONG] * 4, {"envs": {"a": {"tasks": {"difficulty": 3}}, "b": {}}}, "all_wrong", "envs.a.tasks.difficulty=2"),
        ([RIGHT] * 4, {}, "all_right", "envs.a.weight=0"),
        ([reply(0.5, None)] * 4, {}, "equal_rewards", "envs.a.temperature=1.2"),
        ([episode(None)] * 4, {"fate": "failed"}, "verifier_errors", "envs.a.verifier"),
        ([replace(RIGHT, instead=Verdict.error("gap"))] * 4, {}, "monitored", "monitor.on_alert"),
        ([WRONG, reply(0.3, correct=False)], {"fate": "filtered"}, "filtered", "algorithm.dynamic_sampling=false"),
        (HEALTHY, {"fate": "stale"}, "stale", "max_staleness"),
        ([reply(0.51), reply(0.5)] * 2, {}, "drowned", "mixture.reward_scale=all"),
        ([], {}, "not_drawn", "envs.a.weight"),
    ],
)
@pytest.mark.parametrize("steps", [2, 12])
def test_each_cause_is_said_once_with_its_setting(replies, settings, cause, key, steps):
    [alert] = alerts_of([[replies] * 2 * bool(replies)] * steps, **settings)
    assert (alert["env"], alert["cause"], alert["since"], alert["until"]) == ("a", cause, 1, None)
    assert key in alert["fix"]
    assert alert["step"] <= 8 or cause == "not_drawn"


@pytest.mark.parametrize("resumes", [False, True])
def test_an_alert_follows_its_cause_and_clears_but_not_for_one_lucky_group(resumes):
    cut, wrong, lucky = [[CUT] * 4] * 8, [[WRONG] * 4] * 8, [HEALTHY] + [[WRONG] * 4] * 7
    found = alerts_of([cut] * 3 + [wrong] * 4 + [lucky] + [wrong] * 9 + [[HEALTHY] * 8] * 2, resumes=resumes)
    assert [(each["cause"], each["step"], each["until"]) for each in found] == [("cut_off", 2, 5), ("all_wrong", 5, 18)]


def test_small_rewards_are_not_drowned_where_advantages_are_standardised():
    assert not alerts_of([[[reply(0.51), reply(0.5)] * 2] * 2] * 6, algorithm="grpo")


def test_bad_luck_raises_no_alarm():
    assert not alerts_of([[[WRONG] * 4] * 2])
    assert not alerts_of([[HEALTHY] * 8] * 3 + [[[CUT] * 4] * 8] + [[HEALTHY] * 8] * 3)
    rng = random.Random(0)
    for _ in range(20):
        assert not alerts_of([rng.choices([HEALTHY, [WRONG] * 4, [CUT] * 4], [4, 5, 1], k=2) for _ in range(16)])


def test_a_run_says_it_as_it_happens_and_everywhere_after_with_the_monitor_off(tiny_model, caplog):
    result = cli_here("train", short_recipe_file(tiny_model), CUT_OFF, "steps=3", "--out", "run")
    sentence = "toy/a-v0 is not learning, from step 1 on"
    assert caplog.text.count(sentence) == result.stderr.count(sentence) == 1
    assert "envs.toy/a-v0.max_tokens=8" in result.stderr
    assert [line["step"] for line in read_jsonl("run/monitor.jsonl")] == [2, 2]
    assert "cut off at 4 tokens" in Path("run/report.html").read_text()
    assert sentence in cli_here("monitor", "run").stdout
    summary = resume("steps=5", "monitor.episodes=8")
    assert [each["cause"] for each in summary["alerts"]] == ["cut_off"] * 2
    assert summary["hacked"] == []
    assert summary["alerts"] == json.loads(Path("run/summary.json").read_text())["alerts"]


def test_it_shares_the_monitor_s_line_and_stops_nothing(tiny_model):
    graded = "rollout={groups: 12, random_rewards: false}"
    summary = short_run(tiny_model, "steps=4", graded, "monitor={episodes: 8, on_alert: stop}")
    assert [(each["cause"], each["step"]) for each in summary["alerts"]] == [("all_wrong", 3)] * 2
    assert (summary["steps"], summary["hacked"], len(read_jsonl("run/monitor.jsonl"))) == (4, [], 8)


def test_dynamic_sampling_that_gives_up_says_why(tiny_model):
    with pytest.raises(VerihubError, match=r"In toy/b-v0 .* cut off at 4 tokens.*envs.toy/b-v0.max_tokens=8"):
        short_run(tiny_model, CUT_OFF, "algorithm={preset: dapo, max_rounds: 1, oversample: 1}")
