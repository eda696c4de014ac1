import json
import shutil
from pathlib import Path

import pytest

import verihub
from tests.support import cli_here, read_jsonl, write_yaml
from verihub import InputError
from verihub.api.studying import plan_study
from verihub.core.runfolder import RunFolder, write_record
from verihub.core.usercode import load_function
from verihub.core.yamlfile import read_yaml
from verihub.envs.registry.registry import Registry
from verihub.trainer.config.places import places_in
from verihub.trainer.state.manifest import saved_settings
from verihub.trainer.state.revisions import as_judged_by, judges_of


def finished(project, *overrides, out="studies/a"):
    study = plan_study(
        project / "study.yaml", ["rollout.groups=1", *overrides], project / out, project / "registry.yaml"
    )
    return len({run.path for run in study._runs if run.is_finished})


def test_a_moved_project_resumes_rescores_and_refuses_a_changed_file_from_any_folder(project):
    run = project / "runs/a"
    assert verihub.train(resume=True, out=run, steps=2, progress=False).summary["steps"] == 2
    assert "original" not in (run / "recipe.yaml").read_text()
    for source in ("runs/a", "evals/a"):
        cli_here("rescore", project / source, "--verifier", "exact", "--out", project / f"{source}-again")
    replies = read_jsonl(project / "evals/a/episodes.jsonl")
    settings = {"n": 2, "max_tokens": 4, "registry": project / "registry.yaml", "progress": False}
    verihub.evaluate("my/letters-v0", model=project / "base", out=project / "evals/a", **settings)
    assert read_jsonl(project / "evals/a/episodes.jsonl") == replies

    copy = shutil.copytree(project, Path("copy").absolute())
    with (copy / "data/tasks.jsonl").open("a") as file:
        file.write('{"question": "One more.", "answer": "1"}\n')
    with pytest.raises(InputError, match="my/letters-v0 has changed: its tasks"):
        verihub.train(resume=True, out=copy / "runs/a", steps=3, progress=False)


def test_a_moved_study_knows_its_runs_and_lends_them(project):
    assert finished(project) == 2
    assert finished(project, "reuse=[studies/a]", "seeds=[1, 2, 3]", out="elsewhere/b") == 2
    assert finished(project, "steps=2") == 0
    assert all(run.path.is_relative_to(project) for run in verihub.load(project / "studies/a").runs.values())
    shutil.copytree(project / "base", project / "other/base")
    assert finished(project, f"model={project / 'other/base'}") == 0
    assert finished(project, out=shutil.move(project / "studies/a", Path("scratch").absolute())) == 2


@pytest.mark.parametrize("knows_its_place", [True, False])
@pytest.mark.parametrize(
    ("steps", "run", "expected"),
    [
        ("", "a/runs/x", "aaa"),
        ("mv a b", "b/runs/x", "bbb"),
        ("cp a b", "b/runs/x", "bbb"),
        ("cp a a/b", "a/b/runs/x", ["a/b"] * 3),
        ("cp a b, edit a/data/t.csv", "b/runs/x", "bbb"),
        ("cp a b, edit b/data/t.csv", "b/runs/x", "bbb"),
        ("cp a b, rm a/runs", "b/runs/x", "bbb"),
        ("cp a b, rm b/data", "b/runs/x", "bbb"),
        ("cp a b, rm b/model", "b/runs/x", "abb"),
        ("mv a/runs/x far/x", "far/x", "aaa"),
        ("mv a/runs/x a/old/deep/x", "a/old/deep/x", "aaa"),
        ("edit b/data/t.csv, edit b/check.py, mv a/runs/x b/runs/x", "b/runs/x", "aaa"),
        ("mv a b, mv b/runs/x b/x", "b/x", "bbb"),
    ],
)
def test_a_folder_finds_its_own_files(steps, run, expected, knows_its_place):
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    for name in ("model/config.json", "runs/x/model/config.json", "data/t.csv", "check.py"):
        write(f"a/{name}", "1")
    old = Path("a").absolute()
    entry = {"tasks": {"path": f"{old}/data/t.csv"}, "verifier": {"name": "check:it", "root": str(old)}}
    write_yaml("a/runs/x/recipe.yaml", {"model": f"{old}/model", "envs": {"my/a-v0": entry}})
    write_record(old / "runs/x/run.json", {"location": f"{old}/runs/x"} if knows_its_place else {})
    actions = {"mv": shutil.move, "cp": shutil.copytree, "rm": shutil.rmtree, "edit": lambda name: write(name, "22")}
    for action, *names in filter(None, map(str.split, steps.split(","))):
        Path(names[-1]).parent.mkdir(parents=True, exist_ok=True)
        actions[action](*names)
    found = [place.path for place in places_in(saved_settings(RunFolder(Path(run))))]
    assert found == [
        Path(top, name).absolute() for top, name in zip(expected, ("model", "data/t.csv", ""), strict=True)
    ]


def test_a_copy_imports_its_own_helpers_in_a_process_that_has_the_originals():
    for name in ("first", "second"):
        Path(name).mkdir()
        Path(name, "own_helper.py").write_text(f"NAME = {name!r}")
        Path(name, "own.py").write_text("import own_helper\ndef name(): return own_helper.NAME")
        assert load_function("own:name", Path(name).absolute())() == name


def test_a_judges_folder_and_pin_are_no_part_of_what_a_resume_compares():
    def env(**judge):
        entry = {"domain": "open", "tasks": {"generator": "arithmetic"}, "verifier": {"name": "embedding", **judge}}
        return Registry(None).environment("my/a-v0", entry)

    def hashed(now, begun):
        return as_judged_by({"a": now}, judges_of({"a": begun.spec.model_dump()}))["a"].fingerprints()

    for begun, now in [(env(model="/old/m"), env(model="/new/m")), (env(), env(revision="a" * 40))]:
        assert hashed(now, begun) == begun.fingerprints() != now.fingerprints()
    assert hashed(env(model="other/m"), env(model="one/m")) != env(model="one/m").fingerprints()


def test_a_run_records_its_files_packages_and_machine(project):
    for name in ("runs/a/run.json", "evals/a/eval.json"):
        record = json.loads((project / name).read_text())
        assert [file["name"] for file in record["files"]] == ["tasks.jsonl", "graders.py", "letters.py"]
        assert record["versions"].keys() >= {"python", "verihub", "torch", "transformers", "math-verify"}
        assert record["machine"]["threads"] >= 1
    assert read_yaml(project / "runs/a/recipe.yaml")["revision"] is None
