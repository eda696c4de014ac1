"""The Hub is a cache on disk, read offline, whose `main` the tests move."""

import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

import verihub
from tests.reproducing.project import RECIPE
from tests.support import write_jsonl
from verihub.core.yamlfile import read_yaml
from verihub.trainer.config.recipe_files import load_recipe

OLD, NEW = "a" * 40, "b" * 40
ENTRY = {"domain": "math", "tasks": {"hub": "me/sums", "test_fraction": 0.4}, "verifier": "exact"}
SETTINGS = RECIPE | {"model": "me/tiny", "envs": {"my/sums-v0": ENTRY}}


@pytest.fixture
def publish(tiny_model, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(commit):
        shutil.copytree(tiny_model, f"hub/models--me--tiny/snapshots/{commit}")
        (data := Path(f"hub/datasets--me--sums/snapshots/{commit}")).mkdir(parents=True)
        write_jsonl(data / "train.jsonl", [{"question": f"{commit[0]} {n}?", "answer": str(n)} for n in range(30)])
        for repository in Path("hub").glob("*--*"):
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs/main").write_text(commit)

    publish(OLD)
    return publish


def revisions(manifest):
    return json.loads(Path(manifest).read_text())["revisions"]


def test_runs_evaluations_and_studies_keep_their_commits_when_main_moves(publish):
    pins = {"models/me/tiny": OLD, "datasets/me/sums": OLD}
    study = {"recipe": SETTINGS, "keep": "logs", "ablation": {"arms": {"a": None, "b": {"optimizer.lr": 0.1}}}}
    Path("registry.yaml").write_text(json.dumps({"environments": {"my/sums-v0": ENTRY}}))
    verihub.train(SETTINGS, out="run", progress=False)
    verihub.evaluate("my/sums-v0", model="me/tiny", n=1, max_tokens=2, out="eval", progress=False)
    first = verihub.study(study, seeds=[1], out="study", progress=False).runs
    saved = read_yaml(Path("run/recipe.yaml"))
    assert saved["revision"] == saved["envs"]["my/sums-v0"]["tasks"]["revision"] == OLD

    publish(NEW)
    verihub.train(SETTINGS, resume=True, out="run", steps=2, progress=False)
    run = verihub.train(resume=True, out="run", steps=3, progress=False)
    assert {episode["prompt"][0] for episode in run.episodes()} == {"a"}
    more = verihub.evaluate("my/sums-v0", model="me/tiny", n=2, max_tokens=2, out="eval", progress=False)
    assert [episode["prompt"][0] for episode in more.episodes()] == ["a", "a"]
    runs = verihub.study(study, seeds=[1, 2], reuse=["study"], out="wider", progress=False).runs
    assert runs.items() > first.items()
    for manifest in ["run/run.json", "eval/eval.json", *(each.path / "run.json" for each in runs.values())]:
        assert revisions(manifest) == pins

    assert load_recipe("run/recipe.yaml").revision == OLD
    assert load_recipe("run/recipe.yaml", ["model=me/other"]).revision is None
    with pytest.raises(verihub.InputError, match="the model's files have changed"):
        verihub.train(resume=True, out="run", steps=4, revision=NEW, progress=False)
