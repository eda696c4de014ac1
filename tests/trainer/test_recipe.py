import re
from pathlib import Path

import pytest

from tests.support import ROOT, write_jsonl, write_yaml
from verihub import InputError
from verihub.trainer.config.recipe_files import BUILT_IN, load_recipe


@pytest.mark.parametrize("name", [*BUILT_IN, *map(str, ROOT.glob("examples/*.yaml"))])
def test_every_shipped_recipe_loads(name):
    Path("train.jsonl").touch()  # GRLO's prompts, which a user supplies.
    assert all(choice.tasks and choice.verifier for choice in load_recipe(name).envs.values())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=3", "unknown key 'stpes'. Did you mean 'steps'?"),
        ("lr=1e-5", "Did you mean 'optimizer.lr'?"),
        ("learning_rate=1e-5", "Did you mean 'optimizer.lr'?"),
        ("rollout.max_new_tokens=9", "Did you mean 'rollout.max_tokens'?"),
        ("algorithm.clip_hi=1", "Did you mean 'algorithm.clip_high'?"),
        ("lora.rnak=1", "Did you mean 'lora.rank'?"),
        ("envs.math/arithmetic-v0.wieght=2", "Did you mean 'envs.math/arithmetic-v0.weight'?"),
        ("envs=math/arithmetc-v0", "Did you mean 'math/arithmetic-v0'?"),
        ("algorithm=drgrpo", "Did you mean 'dr_grpo'?"),
        ("steps=many", "steps: input should be a valid integer"),
        ("optimizer.lr=.nan", "optimizer.lr: input should be a finite number"),
        ("rollout.group_size=1", "rollout.group_size must be 2 or more"),
        ("rollout=4", "rollout: expected `key: value` settings"),
        ("envs={math/arithmetic-v0: 0}", "at least one environment with a weight above 0"),
        ("steps", "Write key=value"),
        ("envs=[", "not valid YAML"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_recipe("quickstart", [override])


def test_overrides_merge_and_a_preset_fills_only_what_is_not_set():
    overrides = ["algorithm.clip_high=0.3", "algorithm=dapo", "optimizer.lr=1e-4", "template=none", "lora=true"]
    recipe = load_recipe("quickstart", [*overrides, "envs.math/arithmetic-v0.tasks.difficulty=3"])
    assert (recipe.algorithm.clip_high, recipe.algorithm.normaliser) == (0.3, "token")
    assert (recipe.optimizer.lr, recipe.optimizer.schedule, recipe.template) == (1e-4, "linear", "none")
    assert recipe.lora.rank == 16
    arithmetic = recipe.envs["math/arithmetic-v0"]
    assert arithmetic.tasks == {"generator": "arithmetic", "difficulty": 3}
    assert arithmetic.verifier == {"name": "math", "require_number": True, "format": "last_number"}


def test_a_new_mixture_replaces_the_old():
    assert load_recipe("quickstart", ["envs={code/functions-v0: 3}"]).weights == {"code/functions-v0": 3}


def test_paths_resolve_beside_the_recipe_and_in_overrides_beside_the_user():
    entry = {"domain": "math", "tasks": "a.jsonl", "verifier": "math"}
    recipe = write_yaml("elsewhere/run.yaml", {"model": "m", "envs": {"my/a-v0": entry}})
    for path in (recipe.with_name("a.jsonl"), Path("b.jsonl")):
        path.touch()
    assert load_recipe(str(recipe)).envs["my/a-v0"].tasks == {"path": str(recipe.with_name("a.jsonl"))}
    here = write_jsonl("b.jsonl", [])
    assert load_recipe(str(recipe), ["envs.my/a-v0.tasks.path=b.jsonl"]).envs["my/a-v0"].tasks == {"path": str(here)}


def test_a_key_given_twice_is_refused():
    Path("run.yaml").write_text("model: m\nsteps: 1\nsteps: 2\n")
    with pytest.raises(InputError, match=r"line 3.*'steps' appears twice"):
        load_recipe("run.yaml")


def test_removing_the_stages_keeps_the_number_of_steps():
    assert load_recipe("hard-start", ["stages=[]"]).steps == load_recipe("hard-start").steps == 16
    for overrides in (["steps=3", "stages=[]"], ["stages=[]", "steps=3"], ["stages=[{steps: 3}]"]):
        assert load_recipe("hard-start", overrides).steps == 3
