import asyncio
import json
import math
import random
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TOY_CHECKS, episode, group, read_jsonl, toy_recipe
from tests.trainer.test_run import assert_same_run, run
from verihub import InputError, Task, VerihubError
from verihub.core.types import Group, Sampling
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.mixture import Mixture
from verihub.rollout.shares import Apportioner, MixtureSettings
from verihub.rollout.sources import GroupSource
from verihub.studies.hacking import analyse_run
from verihub.trainer.batch import collect_batch
from verihub.trainer.config.recipe import Recipe


def mixture(sizes=None, difficulties=None, **settings):
    sizes = sizes or {"a": 100, "b": 100}
    return Mixture(dict.fromkeys(sizes, 1), sizes, 0, settings=MixtureSettings(**settings), difficulties=difficulties)


def shares_after(steps, **settings):
    mix = mixture(**settings)
    for rewards in steps:
        mix.observe([group([episode(reward)], env) for env, reward in rewards.items()])
    mix.reweigh({"a": 1, "b": 1})
    return mix.shares


def played(draw, rewards):
    return Group(draw.id, Task("?"), tuple(map(episode, rewards)), draw=draw.number)


def test_temperature_over_sizes():
    sizes = {"a": 900, "b": 100}
    assert mixture(sizes, strategy="size").shares == pytest.approx({"a": 0.9, "b": 0.1})
    assert mixture(sizes, strategy="size", temperature=2).shares == pytest.approx({"a": 0.75, "b": 0.25})


def test_rulereasoner_s_weights_carry_an_absent_domain_forward():
    steps = [{"a": 0.8, "b": 0.2}, {"a": 1.0}]  # The averages are 0.7 and 0.1.
    share = 1 / (1 + math.exp((0.9 - 0.3) / 0.3))
    assert shares_after(steps, strategy="reward", floor=0)["a"] == pytest.approx(share)
    assert shares_after(steps, strategy="reward", floor=0.2)["a"] == pytest.approx(0.2 + 0.6 * share)


@pytest.mark.parametrize("slope", [0.05, -0.05])
def test_the_bandit_goes_where_the_reward_moves_and_keeps_a_floor(slope):
    steps = [{"a": 0.5 + slope * step, "b": 0.1} for step in range(8)]
    assert shares_after(steps, strategy="progress") == pytest.approx({"a": 0.9, "b": 0.1})


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 5), min_size=3, max_size=3).filter(any), st.integers(1, 9)), max_size=20)
)
def test_draws_follow_shares_that_change(steps):
    turns, due = Apportioner(), Counter()
    for weights, count in steps:
        turns.reshare(
            shares := {env: weight / sum(weights) for env, weight in zip("abc", weights, strict=True) if weight}
        )
        assert {turns.next() for _ in range(count)} <= shares.keys()
        due.update({env: share * count for env, share in shares.items()})
    assert all(abs(turns.given.get(env, 0) - due[env]) < 2 for env in due)


def test_a_reward_model_s_range_is_brought_to_a_coin_s_and_a_rule_s_is_left():
    mix = mixture()
    mix.observe([group([episode(-10), episode(30)], "a"), group([episode(0), episode(1)], "b")])
    assert mix.scales.keys() == {"a"}
    assert list(map(mix.scales["a"], (-10, 30))) == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize(("which", "scaled"), [("all", {"a", "b"}), ("none", set())])
def test_reward_scale_chooses_the_environments_that_are_rescaled(which, scaled):
    mix = mixture(reward_scale=which)
    mix.observe([group([episode(-10), episode(30)], "a"), group([episode(0), episode(1)], "b")])
    assert mix.scales.keys() == scaled


def test_without_smoothing_shares_follow_only_the_last_step():
    steps = [{"a": 1.0, "b": 0.0}, {"a": 0.5, "b": 0.5}]
    assert shares_after(steps, strategy="reward", smoothing=0)["a"] == pytest.approx(0.5)
    assert shares_after(steps, strategy="reward", smoothing=0.5)["a"] < 0.4


@pytest.mark.parametrize(("limits", "difficulty"), [({}, 3), ({"easier_below": 0.6}, 2), ({"harder_above": 0.4}, 4)])
def test_the_thresholds_say_which_way_a_rate_of_one_half_moves_the_difficulty(limits, difficulty):
    mix = mixture({"a": 100}, {"a": (3, 5)}, **limits)
    mix.observe([played(mix.draw(), [0, 1] * 4) for _ in range(4)])
    assert mix.draw().id.difficulty == difficulty


def test_difficulty_settles_where_about_half_succeed():
    mix, rng, seen = mixture({"a": 1000}, {"a": (1, 5)}), random.Random(0), []
    for _ in range(20):
        draws = [mix.draw() for _ in range(8)]
        seen.append(level := draws[0].id.difficulty)
        mix.observe([played(draw, [int(rng.random() < 1.7 - 0.4 * level) for _ in range(8)]) for draw in draws])
    assert seen == [1, 2] + [3] * 18


def test_tasks_that_are_always_or_never_solved_are_drawn_less_and_still_drawn():
    mix, counts = mixture({"a": 30}, revisit=0.2), Counter()
    for _ in range(3000):
        draw = mix.draw()
        counts[draw.id.index % 3] += 1
        mix.observe([played(draw, [(0, 0), (1, 1), (0, 1)][draw.id.index % 3])])
    assert [counts[kind] / counts[2] for kind in (0, 1)] == pytest.approx([0.2, 0.2], abs=0.04)


def test_a_checkpoint_with_counts_alone_goes_on_with_the_same_draws():
    first, second = (Mixture({"a": 3, "b": 1}, {"a": 9, "b": 9}, 0) for _ in range(2))
    for _ in range(7):
        first.draw()
    second.restore({key: first.state()[key] for key in ("drawn", "passed_over")})
    assert [first.draw() for _ in range(20)] == [second.draw() for _ in range(20)]


class Scripted:
    is_sampling, last_sampled = False, 0.0

    def __init__(self, rewards_of):
        self.rewards_of = rewards_of

    async def deliver(self, draws, n, sampling, groups, ranked):
        for draw, future in zip(draws, groups, strict=True):
            future.set_result(played(draw, self.rewards_of(draw)))


def fates(rewards_of, envs="a", groups=2, **algorithm):
    settings = {"algorithm": {"preset": "dapo", "oversample": 1, **algorithm}, "rollout": {"groups": groups}}
    recipe = Recipe.parse({"model": "-", "envs": {env: {} for env in envs}, **settings}, "test")
    source = GroupSource(mixture(dict.fromkeys(envs, 999)), Scripted(rewards_of), 2, Sampling(1))
    return [(each.group.id.env, each.fate) for each in asyncio.run(collect_batch(recipe, 1, source, ErrorBudget(1)))]


def test_dynamic_sampling_reads_accuracy_refills_and_discards_the_surplus():
    rewards = [(1, 1), (1, 0), (None, None), (0, 0), (0, 1), (1, 0)]
    expected = ["filtered", "trained", "failed", "filtered", "trained", "surplus"]
    assert [fate for _, fate in fates(lambda draw: rewards[draw.number])] == expected


def test_dynamic_sampling_gives_up_after_its_rounds_unless_told_to_continue():
    with pytest.raises(VerihubError, match="only 1 of 20 tasks in 10 rounds"):
        fates(lambda draw: (int(draw.number == 0), 0))
    assert fates(lambda draw: (int(draw.number == 0), 0), on_shortfall="continue").count(("a", "trained")) == 1


def test_a_hard_environment_refills_its_own_places_and_loses_them_only_with_a_warning(caplog):
    found = Counter(fates(lambda draw: (0, int(draw.id.env == "a" or draw.number % 5 == 0)), "ab", groups=8))
    assert (found["a", "trained"], found["b", "trained"], found["a", "surplus"], caplog.text) == (4, 4, 0, "")
    found = Counter(fates(lambda draw: (0, int(draw.id.env == "a")), "ab", groups=8))
    assert (found["a", "trained"], "took places: 4 of b" in caplog.text) == (8, True)


def test_stages_have_their_own_environments_and_limits_and_each_step_logs_its_shares(tiny_model):
    stages = [{"steps": 1, "envs": ["toy/b-v0"], "max_tokens": 3}, {"steps": 2, "max_tokens": 5}]
    recipe = toy_recipe(tiny_model, stages=stages, steps=3)
    run(recipe)
    episodes, metrics = read_jsonl("run/episodes.jsonl"), read_jsonl("run/metrics.jsonl")
    assert [max(each["tokens"] for each in episodes if each["step"] == step) for step in (1, 2, 3)] == [3, 5, 5]
    assert [list(step["shares"]) for step in metrics[:2]] == [["toy/b-v0"], ["toy/a-v0", "toy/b-v0"]]
    share, tokens = metrics[1]["shares"]["toy/a-v0"], [env["sampled_tokens"] for env in metrics[1]["envs"].values()]
    assert share["requested"] == share["sampled"]["groups"] == pytest.approx(2 / 3)
    assert share["trained"]["tokens"] == max(tokens) / sum(tokens)
    with pytest.raises(InputError, match=r"stages: unknown environment 'toy/c-v0'"):
        run(recipe, "stages=[{steps: 1, envs: [toy/c-v0]}]")


MORE_CHECKS = """
def levelled(rng, difficulty=1):
    return Task(f"Level {difficulty}, task {rng.randrange(1000)}")

def wide(task, reply):
    return 200 * lower_case(task, reply).reward
"""


@pytest.mark.parametrize("strategy", ["reward", "progress"])
def test_all_that_a_mixture_has_learnt_survives_resuming(tiny_model, strategy):
    entry = {"domain": "toy", "tasks": {"generator": "toy:numbered", "size": 4}, "verifier": "toy:lower_case"}
    envs = {
        "toy/few-v0": entry,
        "toy/wide-v0": {**entry, "verifier": "toy:wide"},
        "toy/levels-v0": {**entry, "tasks": {"generator": "toy:levelled"}, "max_difficulty": 3},
    }
    settings = {"strategy": strategy, "revisit": 0.3, "easier_below": 0, "harder_above": 0.1}
    algorithm = {
        "preset": "dr_grpo",
        "dynamic_sampling": strategy == "reward",
        "on_shortfall": "continue",
        "max_rounds": 2,
    }
    recipe = toy_recipe(tiny_model, envs=envs, mixture=settings, algorithm=algorithm, eval={"tasks": 0})
    Path("toy.py").write_text(TOY_CHECKS + MORE_CHECKS)
    sizes = "rollout.groups=12", "rollout.group_size=4"
    run(recipe, *sizes, "steps=3")
    run(recipe, *sizes, "steps=7", resume=True)
    run(recipe, *sizes, "steps=7", out="unbroken")
    for folder in ("run", "unbroken"):
        Path(folder, "eval_episodes.jsonl").touch()
    assert_same_run("run", "unbroken")

    episodes, last = read_jsonl("run/episodes.jsonl"), read_jsonl("run/metrics.jsonl")[-1]
    assert last["shares"]["toy/few-v0"]["requested"] != pytest.approx(1 / 3)
    assert last["mixture"]["rested"]["toy/few-v0"] > 0
    assert any(each.get("difficulty") == 2 and each["prompt"].startswith("Level 2") for each in episodes)
    assert 0.1 < fmean(abs(each["advantage"]) for each in episodes if each["env"] == "toy/wide-v0") < 0.6
    assert analyse_run(Path("run"), Path("after"), None, [], None)["envs"].keys() == envs.keys()


def test_a_budget_ends_a_run_and_random_rewards_are_coins(tiny_model):
    recipe, overrides = toy_recipe(tiny_model), ["steps=99", "optimizer.schedule=linear", "rollout.random_rewards=true"]
    summary = run(recipe, *overrides, "budget.tokens=500")
    assert (summary["steps"], summary["spent"]["episodes"]) == (3, 72)
    assert read_jsonl("run/metrics.jsonl")[-1]["lr"] < 0.001
    assert Counter(each["reward"] for each in read_jsonl("run/episodes.jsonl")) == pytest.approx({0: 36, 1: 36}, abs=12)
    assert run(recipe, *overrides, "budget.tokens=500", resume=True) == json.loads(Path("run/summary.json").read_text())
    assert run(recipe, *overrides, "budget.tokens=700", resume=True)["steps"] == 4
