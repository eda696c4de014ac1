import asyncio
import subprocess
import sys
from contextlib import closing

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import verihub
from tests.support import write_yaml
from verihub.core.errors import has_extra
from verihub.envs.registry.reasoning_gym_sets import reasoning_gym_entries
from verihub.envs.registry.registry import Registry
from verihub.envs.registry.withdrawn import WITHDRAWN
from verihub.trainer.config.recipe_files import load_recipe

pytestmark = pytest.mark.skipif(not has_extra("reasoning-gym"), reason="needs the reasoning-gym extra")

IDS = list(reasoning_gym_entries())
WITHOUT_GOLDS = {"rg/rush_hour-v0"}


def test_every_data_set_is_listed_and_none_is_imported_here():
    code = "from reasoning_gym.factory import DATASETS; print(*DATASETS)"
    names = set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) - {"composite"}
    listed = [env_id for env_id in [*Registry(), *WITHDRAWN] if env_id.startswith("rg/")]
    assert sorted(f"rg/{name}-v0" for name in names) == sorted(listed)
    assert "reasoning_gym" not in sys.modules


@pytest.mark.parametrize("env_id", IDS)
def test_a_gold_is_paid_in_full_and_junk_gets_nothing(env_id):
    with closing(Registry().environment(env_id)) as env:
        task = env.tasks("train")[0]
        junk = ["", "<answer>zzz</answer>", "<answer>nan</answer>", f"<answer>{task.answer} or 123456</answer>"]
        assert [verdict.reward for verdict in asyncio.run(env.score(task, junk))] == [0] * len(junk)
        assert (task.answer is None) == (env_id in WITHOUT_GOLDS)
        if task.answer is not None:
            golds = [env.verifier.solution(task), f"<answer>\n```\n{task.answer}\n```\n</answer>"]
            assert [verdict.reward for verdict in asyncio.run(env.score(task, golds))] == [1, 1]


@pytest.mark.parametrize("env_id", [IDS[0], *(pytest.param(each, marks=pytest.mark.long) for each in IDS[26::26])])
def test_check_env_and_the_vector_api(env_id):
    with gymnasium.make(f"verihub:{env_id}") as env:
        check_env(env.unwrapped)
    with closing(gymnasium.make_vec(env_id, 2)) as envs:
        envs.reset(seed=0)
        assert envs.step((f"<answer>{envs.get_attr('task')[0].answer}</answer>", "no"))[1].tolist() == [1, 0]


def test_splits_are_disjoint_where_a_data_set_has_few_tasks():
    env = Registry().environment("rg/gcd-v0", {"tasks": {"config": {"min_value": 2, "max_value": 12}}})
    train, test = ({task.prompt for task in env.tasks(split)[:25]} for split in ("train", "test"))
    assert train.isdisjoint(test)


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize("name", ["binary_matrix", "n_queens", "countdown", "simple_integration", "spiral_matrix"])
def test_a_reply_cannot_touch_this_machine(name, repair, tmp_path):
    with verihub.make(f"rg/{name}-v0", verifier={"repair": repair}, error_reward=0) as env:
        env.reset(seed=0)
        assert env.step(f"<answer>__import__('os').mkdir('{tmp_path}/ran')</answer>")[1] == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["simple_integration", "intermediate_integration"])
def test_an_integral_is_right_whatever_its_constant(name):
    cases = {"{} + 7": 1, "C**2 + ({})": 1, "{} + {x}/10**9": 0, "{} + C*{x}": 0, "2*({})": 0, "{} + 1/(11*{x} - 3)": 0}
    with closing(Registry().environment(f"rg/{name}-v0")) as env:
        for task in env.tasks("train")[:3]:
            gold, variable = task.answer.removesuffix(" + C"), task.info["metadata"]["variable"]
            replies = [f"<answer>{case.format(gold, x=variable)}</answer>" for case in cases]
            assert [verdict.reward for verdict in asyncio.run(env.score(task, replies))] == list(cases.values())


def test_partial_credit_is_an_option():
    rewards = []
    for options in ({}, {"reward": "partial", "repair": False}):
        with verihub.make("rg/spell_backward-v0", verifier=options) as env:
            env.reset(seed=0)
            rewards.append(env.step(f"<answer>{env.task.answer[:-1]}?</answer>")[1])
    assert rewards[0] == 0 < rewards[1] < 1


def test_a_wrong_setting_is_named():
    with pytest.raises(verihub.InputError, match="max_valu"):
        verihub.make("rg/gcd-v0", tasks={"config": {"max_valu": 3}}).reset()


def test_a_task_whose_generator_reads_the_clock_is_the_same_each_time():
    changes = {"repair": False, "config": {"input_prediction_probability": 1.0}}
    tasks = Registry().environment("rg/codeio-v0", {"tasks": changes}).tasks("all")
    assert "2025-01-01" in tasks[8].prompt + tasks[8].answer
    assert tasks[8] == tasks[8]


def test_codeio_asks_only_for_outputs_since_it_pays_one_of_the_many_right_inputs():
    assert all("predict the output" in task.prompt for task in Registry().environment("rg/codeio-v0").tasks("all")[:6])


def test_a_stored_run_does_not_gain_the_options_that_a_built_in_has_gained():
    entry = Registry().spec("rg/codeio-v0").model_dump(exclude_none=True)
    del entry["tasks"]["repair"]
    recipe = write_yaml("run/recipe.yaml", {"model": "m", "envs": {"rg/codeio-v0": entry}})
    recipe.with_name("run.json").write_text("{}")
    assert load_recipe(str(recipe)).envs["rg/codeio-v0"].tasks == entry["tasks"]


def test_a_scorer_that_takes_longer_than_the_timeout_is_stopped():
    for timeout, said in [(10, "the scorer gives"), (0.2, "time")]:
        changes = {"verifier": {"repair": False, "timeout": timeout}}
        with closing(Registry().environment("rg/binary_matrix-v0", changes)) as env:
            task = env.tasks("train")[0]
            # Without `repair`, this scorer evaluates the reply, which is busy for 0.6 CPU seconds.
            busy = "any(__import__('time').process_time() > 0.6 for _ in range(10**9))"
            [verdict] = asyncio.run(env.score(task, [f"<answer>{busy}</answer>"]))
            assert said in verdict.reason
