"""The generated reference, and the examples in the public docstrings."""

import doctest
import functools
import inspect
import re
import shutil

import pytest

import verihub
from scripts.make_reference import Reference, commands
from tests.support import ROOT, cli_here, write_yaml
from verihub.envs.registry.locations import REGISTERED
from verihub.studies import design
from verihub.trainer.config import recipe_files

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
reference = functools.cache(Reference)


def test_the_committed_pages_are_fresh():
    committed = {path: path.read_text() for path in (ROOT / "docs/reference").iterdir()}
    assert committed == reference().pages, "Run `make reference`."


def test_a_key_is_shown_with_its_type_bounds_and_default():
    page = reference().pages[ROOT / "docs/reference/recipe.md"]
    assert "- **`rollout.group_size`** (integer from 1 to 4,096; default `8`):\n    " in page
    assert "- **`optimizer.schedule`** (`constant` or `linear`; default `constant`):" in page
    assert "- **`envs.NAME.top_p`** (number, over 0 and at most 1; optional):" in page
    assert "- **`stages.N.steps`** (integer, over 0; required):" in page


def test_every_key_option_argument_and_name_has_a_description():
    assert reference().undescribed == []


def test_every_name_that_the_manual_imports_is_in_the_reference():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    imports = re.findall(r"^from (verihub[\w.]*) import ([\w, ]+)$", manual, re.MULTILINE)
    names = {f"{module}.{name}" for module, listed in imports for name in listed.split(", ")}
    assert names and (names | {f"verihub.{name}" for name in verihub.__all__}) - reference().objects.keys() == set()


def test_every_key_is_named_in_a_test():
    """This finds a key that no test sets. It cannot tell whether a test checks the key's effect."""
    files = [path for path in (ROOT / "tests").rglob("*.py") if not path.is_relative_to(ROOT / "tests/docs")]
    named = set(re.findall(r"""\b\w+(?=["'=:]|\.\w)""", "".join(path.read_text() for path in files)))
    assert len(reference().fields) > 300
    assert [place for place, key in reference().fields.items() if key not in named] == []


def test_help_lists_each_command_uncut_and_shows_its_example():
    assert "..." not in cli_here("--help").stdout.partition("Commands:")[2]
    for name in commands():
        assert re.search(rf"Example:\n +verihub {name}\b", cli_here(name, "--help").stdout)


@pytest.fixture
def tiny_setting(tiny_model, monkeypatch):
    """The built-in names stand for tiny recipes, and the folders that the examples open are there."""
    recipe = {"model": str(tiny_model), "envs": ["math/arithmetic-v0", "puzzle/sequences-v0"], "eval": {"tasks": 2}}
    recipe |= {"steps": 1, "rollout": {"groups": 2, "group_size": 2, "max_tokens": 2}, "monitor": {"audit": False}}
    monkeypatch.setitem(recipe_files.BUILT_IN, "quickstart", write_yaml("small.yaml", recipe))
    study = {"recipe": "quickstart", "transfer": {"all": False, "leave_one_out": False}}
    monkeypatch.setitem(design.BUILT_IN, "transfer", write_yaml("study.yaml", study))
    for stored, name in {"run": "runs/a", "evaluation": "evals/base", "study": "studies/a"}.items():
        shutil.copytree(ROOT / "tests/stored/format-1" / stored, name)
    before = set(REGISTERED)
    yield
    for name in REGISTERED.keys() - before:
        del REGISTERED[name]


def names_with_examples():
    """Each name in `verihub.__all__` must have an example, and any other may."""
    for name, found in reference().objects.items():
        if name.removeprefix("verihub.") in verihub.__all__ or ">>>" in (found.__doc__ or ""):
            yield name


@pytest.mark.parametrize("name", list(names_with_examples()))
def test_a_docstrings_example_runs(name, tiny_setting, tiny_model):
    found = reference().objects[name]
    text = inspect.getdoc(found).replace(MODEL, str(tiny_model)).partition(">>> trl.GRPOTrainer(")[0]  # That is slow.
    test = doctest.DocTestParser().get_doctest(text, {"verihub": verihub, found.__name__: found}, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS, verbose=False).run(test)
    assert tried and not failed
