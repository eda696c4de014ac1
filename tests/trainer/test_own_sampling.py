"""An environment's own token limit and sampling settings, in all that depends on them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.runs import resume, short_recipe, short_run
from tests.support import episode, group, read_jsonl
from verihub.core.errors import InputError
from verihub.core.types import Sampling
from verihub.models.tokenizer import Tokenizer
from verihub.studies.runs import Run, cost
from verihub.trainer.algorithms.credit import plan_updates
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.batch import score_group
from verihub.trainer.freshness import Freshness
from verihub.trainer.setup import set_up

A, B = "toy/a-v0", "toy/b-v0"
OWN = f"envs.{A}={{max_tokens: 10, temperature: 0.3, top_p: 0.9}}"


@pytest.mark.parametrize("more", [(), (f"envs.{B}={{temperature: 2, top_p: 0.9}}", "share_prefix=false")])
def test_a_run_samples_learns_and_evaluates_by_each_environment_s_settings(tiny_model, more, monkeypatch):
    def freshness(recipe, workers, tokenizer):  # As if the engine had weights of its own.
        own = {name: getattr(workers, name) for name in ("engine", "gap", "free_devices", "sync")}
        return Freshness(recipe, SimpleNamespace(shares_weights=False, **own), tokenizer)

    monkeypatch.setattr("verihub.trainer.run.Freshness", freshness)
    algorithm = "algorithm={kl_coef: 0.1, kl_estimator: k1, overlong_buffer: 0.5}"
    short_run(tiny_model, OWN, algorithm, "steps=2", "eval.tasks=2", *more)
    episodes, steps = read_jsonl("run/episodes.jsonl"), read_jsonl("run/metrics.jsonl")
    for log in (episodes, read_jsonl("run/eval_episodes.jsonl")):
        assert [max(each["tokens"] for each in log if each["env"] == env) for env in (A, B)] == [10, 4]
    assert steps[0]["envs"][A]["entropy"] < steps[0]["envs"][B]["entropy"]
    assert all(max(step["logprob_gap"], step["sync_gap"]) < 1e-4 for step in steps)
    for each in (
        each for each in episodes if each["step"] == 1
    ):  # There the reference is the policy, so no KL is paid.
        half = {A: 5, B: 2}[each["env"]]
        assert each["shaped_reward"] == pytest.approx(each["reward"] - max(0, each["tokens"] / half - 1), abs=1e-4)
    exported = json.loads(Path("run/model/verihub.json").read_text())
    assert exported["sampling"][A] == {"max_tokens": 10, "temperature": 0.3, "top_p": 0.9}
    with pytest.raises(InputError, match=f"envs.{A}.temperature was 0.3, and is now 0.5"):
        resume("steps=3", f"envs.{A}.temperature=0.5")


def test_the_most_particular_limit_wins_and_eval_s_settings_hold_for_all(tiny_model):
    stages = f"stages=[{{steps: 1}}, {{steps: 1, max_tokens: 6}}, {{steps: 1, env_max_tokens: {{{A}: 20}}}}]"
    recipe = short_recipe(tiny_model, OWN, stages)
    limits = [[each.max_tokens for each in recipe.at(step)[1].samplings.values()] for step in (1, 2, 3)]
    assert limits == [[10, 4], [10, 6], [20, 4]]
    assert recipe.eval_samplings == {A: Sampling(20, 0.3, 0.9), B: Sampling(6)}
    fixed = short_recipe(tiny_model, OWN, "eval={max_tokens: 7, temperature: 0, top_p: 0.5}")
    assert set(fixed.eval_samplings.values()) == {Sampling(7, 0, 0.5)}


def test_the_constant_normaliser_is_each_reply_s_own_limit():
    algorithm = Algorithm(preset="dr_grpo")
    batch = [score_group(group([episode(0), episode(1)], env), "trained", algorithm, 9) for env in "ab"]
    [samples] = plan_updates(batch, algorithm, {"a": 10, "b": 100})
    assert [sample.weight for sample in samples] == [1 / 40, 1 / 40, 1 / 400, 1 / 400]


def test_long_replies_take_room_only_from_their_own_prompts(tiny_model):
    context = Tokenizer(str(tiny_model)).context_length
    with set_up(short_recipe(tiny_model, f"envs.{A}.max_tokens={context - 200}", "eval.tasks=1")) as setup:
        assert setup.prompter._max_prompt_tokens == {A: 200, B: min(1024, context - 4)}
        assert setup.plan.max_length == context
    too_long = short_recipe(tiny_model, f"envs.{A}.max_tokens={context}")
    with pytest.raises(InputError, match=f"{A}: replies of {context} tokens leave no room"), set_up(too_long):
        pass


def test_a_study_tells_such_runs_apart_and_counts_their_tokens(tiny_model):
    plain, own = (Run("", short_recipe(tiny_model, *more), Path("none")) for more in ((), (OWN,)))
    assert plain.starting_point != own.starting_point
    assert not {"max_tokens", "temperature", "top_p"} & plain.recipe.model_dump()["envs"][A].keys()
    assert cost([own], "logs")["tokens"] == 32 * (10 + 4) / 2


@pytest.mark.parametrize("setting", ["max_tokens=0", "temperature=0", "top_p=1.5"])
def test_a_value_out_of_range_is_refused_by_its_key(tiny_model, setting):
    with pytest.raises(InputError, match=f"envs.{A}.{setting.partition('=')[0]}: input should be"):
        short_recipe(tiny_model, f"envs.{A}.{setting}")
