"""What each key of a study's file does, and the walk through docs/studies.md."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.studies.test_stages_and_papers import TINY, recipes_of, study_of
from tests.support import ROOT, cli_here
from verihub import power, study
from verihub.studies.design import Design
from verihub.studies.runs import plan_runs

ENVS = ["math/arithmetic-v0", "math/word-problems-v0", "puzzle/sequences-v0", "code/functions-v0"]
APART = {name: [env] for name, env in zip("abcd", ENVS, strict=True)}


def weights_of(**settings):
    recipes = recipes_of(Design(study_of(set={"envs": ENVS}, **settings)))
    return {arm: [round(recipe.weights[env], 3) for env in ENVS] for arm, recipe in recipes.items()}


def test_a_transfer_study_has_the_arms_that_it_asks_for():
    alone = {"math": [0.5, 0.5, 0, 0], "puzzle": [0, 0, 1, 0], "code": [0, 0, 0, 1]}
    bare = {"all": False, "leave_one_out": False}
    assert weights_of(transfer=bare) == alone
    assert weights_of(transfer={"leave_one_out": False}) == alone | {"all": [0.167, 0.167, 0.333, 0.333]}
    assert weights_of(transfer={})["all but math"] == [0, 0, 0.5, 0.5]
    mixed = weights_of(transfer=bare | {"mixtures": {"x": {"math": 3, "code": 1}, "y": ["puzzle", "code"]}})
    assert mixed == alone | {"x": [0.375, 0.375, 0, 0.25], "y": [0, 0, 0.5, 0.5]}
    regrouped = weights_of(transfer=bare | {"domains": {"first": ENVS[:1], "rest": ENVS[2:]}})
    assert regrouped == {"first": [1, 0, 0, 0], "rest": [0, 0, 0.5, 0.5]}


def test_a_search_with_pairs_also_trains_on_each_pair_of_its_domains():
    plain, paired = (weights_of(search={"domains": APART, "pairs": pairs}) for pairs in (False, True))
    assert plain["b"] == [0, 1, 0, 0]
    assert len(paired.keys() - plain.keys()) == 6
    assert paired["a + c"] == [0.5, 0, 0.5, 0]


def test_each_run_is_given_the_study_s_revisions():
    pins = {"models/any": "1" * 40}
    design = Design(study_of(ablation={"grid": {"steps": [1, 2]}}, revisions=pins))
    assert [run.revisions for run in plan_runs(design, {"arm": {}}, Path("out"))] == [pins]


def test_seeds_that_differ_more_detect_less(tiny_model):
    design = study_of(tiny_model, ablation={"grid": {"steps": [1, 2]}}, seeds=[1, 2, 3, 4, 5])
    steady, unsteady = (power(design, seed_sd=sd)["detectable"] for sd in (0.01, 0.1))
    assert steady < unsteady


@pytest.mark.parametrize(("keep", "kept"), [("model", {"model"}), ("checkpoint", {"model", "checkpoints"})])
def test_a_finished_run_keeps_what_it_is_asked_to(keep, kept, tiny_model):
    design = study_of(tiny_model, ablation={"arms": {"a": {}, "b": {}}})
    run = study(design, *TINY, keep=keep, out="out").runs["a", 1]
    assert {file.relative_to(run.path).parts[0] for file in run.path.rglob("*.safetensors")} == kept


def test_the_manual_s_study_gives_a_figure(tiny_model):
    section = (ROOT / "docs/studies.md").read_text().partition("## A transfer study")[2].partition("\n## ")[0]
    exec(re.findall(r"(?s)```python\n(.*?)```", section)[0], {})
    Path("study.yaml").write_text(re.findall(r"(?s)<<EOF\n(.*?)EOF", section)[0])
    for line in re.findall(r"(?m)^verihub (.+)", section):
        command, *arguments = shlex.split(line)
        cli_here(command, *arguments, *([f"model={tiny_model}", *TINY] if command == "study" else ["--no-audit"]))
    cells = json.loads(Path("studies/mine/results.json").read_text())["tables"][0]["cells"]
    domains = ["addition", "subtraction"]
    assert [(cell["row"], cell["column"]) for cell in cells] == [(a, b) for a in [*domains, "all"] for b in domains]
    assert "subtraction" in Path("studies/mine/heat_map.svg").read_text()
    assert Path("studies/mine/heat_map.pdf").read_bytes().startswith(b"%PDF")
