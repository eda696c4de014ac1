"""Short runs of a method on a tiny model. A case is a function of the model that gives changes to `toy_recipe`."""

import importlib
from pathlib import Path

import pytest

from tests.runs import Crash
from tests.support import read_jsonl, toy_recipe
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.run import train

QUIET = {"eval": {"tasks": 0}, "monitor": {"audit": False, "episodes": 0}}


def all_cases():
    files = sorted((Path(__file__).parent / "cases").glob("*.py"))
    modules = [importlib.import_module(f"tests.methods.cases.{file.stem}") for file in files]
    return {name: case for module in modules for name, case in module.CASES.items()}


def recipe_of(model, /, *overrides, **changes):
    return load_recipe(str(toy_recipe(model, **QUIET | changes)), overrides)


def run(model, /, *overrides, out="run", **changes):
    """Returns the steps' metrics and the episodes."""
    train(recipe_of(model, *overrides, **changes), Path(out))
    return read_jsonl(Path(out, "metrics.jsonl")), read_jsonl(Path(out, "episodes.jsonl"))


def assert_survives_a_kill(model, changes, *overrides):
    """Killed after step 3, with a checkpoint of step 2, it ends with the weights and episodes of an unbroken run."""
    _, episodes = run(model, *overrides, out="whole", **changes)
    with pytest.raises(MemoryError):
        train(recipe_of(model, *overrides, **changes), Path("broken"), callback=Crash(3))
    train(load_recipe("broken/recipe.yaml"), Path("broken"), resume=True)
    assert read_jsonl(Path("broken/episodes.jsonl")) == episodes
    whole, broken, first = (
        Path(each, "model.safetensors").read_bytes()
        for each in ("whole/model", "broken/model", changes.get("model", model))
    )
    assert broken == whole != first
