"""The examples in the README and the docs. What needs a GPU, a service or the user's own files is parsed, not run."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import typer
import yaml

from scripts.mkdocs_hooks import github_slugs
from tests.interop.servers import hub_server
from tests.support import ROOT, cli, write_yaml
from verihub.cli import app
from verihub.envs.registry.locations import REGISTERED
from verihub.envs.registry.registry import Registry
from verihub.studies.design import Design
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.config.recipe_files import BUILT_IN, read_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def each_block(language):
    found = [pytest.param(block, id=name_of(page)) for page in PAGES for block in blocks(language, page.read_text())]
    return pytest.mark.parametrize("block", found)


def run_commands(script):
    """For a script of only `verihub` commands. Each has a process of its own, but torch is imported once for all."""
    Path("examples").symlink_to(ROOT / "examples")
    printed = ""
    for program, *arguments in filter(None, (shlex.split(line, comments=True) for line in script.splitlines())):
        result = cli(*arguments)
        assert (program, result.returncode) == ("verihub", 0), result.stdout + result.stderr
        printed += result.stdout
    return printed


def test_the_readmes_three_jobs_run_with_a_tiny_model(tiny_model):
    jobs = "".join(blocks("sh", (ROOT / "README.md").read_text().partition("## Three jobs")[2].partition("\n## ")[0]))
    run_commands(jobs.replace("train quickstart", f"train quickstart model={tiny_model} steps=1 eval.tasks=2"))
    assert len(json.loads(Path("runs/mix/summary.json").read_text())["after"]) == 3


def test_every_command_is_understood():
    script = "".join(block for page in PAGES for block in blocks("sh", page.read_text())).replace("\\\n", " ")
    lines = [shlex.split(line, comments=True) for line in script.splitlines()]
    commands = [words[words.index("verihub") + 1 :] for words in lines if "verihub" in words]
    assert len(commands) > 30
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)


@each_block("python")
def test_python_runs(block, monkeypatch, request):
    if 'verihub.train("quickstart"' in block:
        small = {
            "model": str(request.getfixturevalue("tiny_model")),
            "envs": ["math/arithmetic-v0"],
            "eval": {"tasks": 2},
        }
        small |= {"rollout": {"groups": 1, "group_size": 2, "max_tokens": 2}, "monitor": {"audit": False}}
        monkeypatch.setitem(BUILT_IN, "quickstart", write_yaml("small.yaml", small))
    if "http://localhost:8000" in block:
        with hub_server() as address:
            exec(block.replace("http://localhost:8000", address), {})
        return
    Path("example.py").write_text("import verihub\n" + block.partition("trl.GRPOTrainer(")[0])  # That takes hours.
    monkeypatch.syspath_prepend(Path.cwd())
    before = set(REGISTERED)
    try:
        __import__("example")
    finally:
        sys.modules.pop("example", None)
        for name in REGISTERED.keys() - before:
            del REGISTERED[name]


@each_block("yaml")
def test_yaml_is_accepted(block):
    given = yaml.safe_load(block)
    if given.keys() & {"transfer", "ablation"}:
        assert Design(str(write_yaml("study.yaml", {"recipe": "quickstart", **given}))).base.envs
    elif given.keys() & {"envs", "stages"}:
        staged = sorted({env for stage in given.get("stages", ()) for env in stage.get("envs", ())})
        recipe = write_yaml("recipe.yaml", {"model": "any", "envs": staged, **given})
        assert Recipe.parse(read_settings(str(recipe)), "example").envs
    else:
        entries = given.get("environments") or {"my/own-v0": {"domain": "math", "tasks": "own.csv", **given}}
        judges = given.get("judges") or {"grader": {"model": "any"}}
        registry = Registry(write_yaml("own.yaml", {"judges": judges, "environments": entries}))
        for name in (name for name in entries if not registry.mixture(name)):  # Asking for one checks its parts.
            Path(registry.spec(name).tasks.get("path", "unused")).touch()
            assert registry.environment(name).verifier


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            prose = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)
            assert anchor in map(github_slugs(), re.findall(r"^#+ (.+)", prose, re.MULTILINE)), target
