import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.runs import Crash, contents, replace_in, resume, short_eval, short_recipe, short_run, zero_bytes
from tests.support import cli_here, read_jsonl
from verihub import InputError, VerihubError
from verihub.core.runfolder import RunFolder
from verihub.trainer.callback import Callback
from verihub.trainer.run import dry_run, train

LAST = Path("run/checkpoints/step-000004")


@pytest.fixture(scope="module")
def made(tiny_model, tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("finished")):
        short_run(tiny_model, "eval.tasks=1", "checkpoint.keep=2")
    return folder / "run"


@pytest.fixture
def finished(made):
    shutil.copytree(made, "run")
    return contents("run")


def steps_logged(folder="run"):
    return [metrics["step"] for metrics in read_jsonl(f"{folder}/metrics.jsonl")]


def as_an_older_release_left_it():
    Path("run/last_saved.json").unlink(missing_ok=True)
    for path in Path("run/checkpoints").glob("*/state.json"):
        state = json.loads(path.read_text())
        path.write_text(json.dumps({key: state[key] for key in ("format_version", "step", "mixture", "logs")}))


DAMAGE = {
    "weights": lambda: zero_bytes(LAST / "weights-000.safetensors"),
    "a moment": lambda: zero_bytes(LAST / "exp_avg_sq-000.safetensors"),
    "a file gone": lambda: (LAST / "exp_avg-000.safetensors").unlink(),
    "a number in the state": lambda: replace_in(LAST / "state.json", '"metrics": ', '"metrics": 1'),
    "no state": lambda: (LAST / "state.json").write_text(""),
    "another step's files": lambda: shutil.copytree(LAST.with_name("step-000002"), LAST, dirs_exist_ok=True),
    "moved away": lambda: LAST.rename("elsewhere"),
    "all moved away": lambda: [path.rename(path.name) for path in list(LAST.parent.iterdir())],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_checkpoint_that_is_damaged_or_gone_is_refused_and_nothing_changes(finished, damage):
    DAMAGE[damage]()
    before = contents("run")
    with pytest.raises(InputError, match=r"(damaged|no checkpoint of step 4).*--resume --rewind"):
        resume("steps=5")
    assert contents("run") == before


@pytest.mark.parametrize(("damage", "step"), [("weights", 2), ("all moved away", 0)])
def test_rewinding_keeps_all_that_was_later_and_gives_the_same_weights(finished, damage, step):
    DAMAGE[damage]()
    Path("run/summary.json").unlink()
    cli_here("train", "--resume", "--rewind", "--out", "run")
    now, kept = contents("run"), contents("run/rewound/001")
    assert steps_logged("run/rewound/001") == [1, 2, 3, 4][step:]
    assert finished["episodes.jsonl"].endswith(kept["episodes.jsonl"])
    assert kept["model/model.safetensors"] == finished["model/model.safetensors"] == now["model/model.safetensors"]
    assert ("checkpoints/step-000004/state.json" in kept) == (damage == "weights")
    assert now["episodes.jsonl"] == finished["episodes.jsonl"]


@pytest.mark.parametrize(("step", "older"), [(1, False), (2, True), (3, False), (4, True)])
def test_a_crash_resumes_by_itself_and_what_it_rewinds_is_kept(tiny_model, made, step, older):
    with pytest.raises(MemoryError):
        short_run(tiny_model, "eval.tasks=1", callback=Crash(step))
    if older:
        as_an_older_release_left_it()
    resume()
    assert contents("run/model") == contents(made / "model")
    assert steps_logged() == [1, 2, 3, 4]
    assert steps_logged("run/rewound/001") == list(range(1 if step < 3 else 3, step + 1))
    assert sorted(path.name for path in LAST.parent.iterdir()) == ["step-000002", "step-000004"]


@pytest.mark.parametrize("older", [False, True])
def test_an_unfinished_run_whose_checkpoints_are_gone_is_not_started_again(tiny_model, older):
    with pytest.raises(MemoryError):
        short_run(tiny_model, callback=Crash(3))
    if older:
        as_an_older_release_left_it()
    shutil.rmtree("run/checkpoints")
    with pytest.raises(InputError, match="no checkpoint of step 2"):
        dry_run(short_recipe(tiny_model), Path("run"), resume=True)
    with pytest.raises(InputError, match="no checkpoint of step 2"):
        resume()
    assert steps_logged() == [1, 2, 3]


def test_a_checkpoint_without_checksums_is_refused_if_it_is_cut_short(finished):
    as_an_older_release_left_it()
    (LAST / "weights-000.safetensors").write_bytes(finished[f"checkpoints/{LAST.name}/weights-000.safetensors"][:-9])
    with pytest.raises(InputError, match=r"damaged.*from step 2"):
        resume("steps=5")


@pytest.mark.parametrize(
    ("damage", "model"), [("weights", "run"), ("weights", LAST), ("no state", LAST), ("moved away", "run")]
)
def test_eval_takes_no_damaged_checkpoint_nor_an_earlier_one_in_its_place(finished, damage, model):
    DAMAGE[damage]()
    with pytest.raises(InputError, match=r"is damaged|no checkpoint of step 4"):
        short_eval(model)


def test_a_checkpoint_damaged_after_the_last_step_is_not_exported(tiny_model):
    class Damages(Callback):
        def phase(self, name):
            if name == "exporting the model":
                zero_bytes("run/checkpoints/step-000001/weights-000.safetensors")

    with pytest.raises(InputError, match="does not match its checksum"):
        short_run(tiny_model, "steps=1", callback=Damages())
    assert not Path("run/model").exists()


def test_a_finished_run_that_lost_its_model_exports_it_again(finished):
    shutil.rmtree("run/model")
    resume()
    assert contents("run")["model/model.safetensors"] == finished["model/model.safetensors"]


def test_a_torn_log_goes_on_with_whole_lines_through_a_further_crash(finished):
    Path("run/metrics.jsonl").write_bytes(finished["metrics.jsonl"][:-40])
    with pytest.raises(MemoryError):
        resume("steps=6", callback=Crash(5))
    resume()
    assert steps_logged() == [1, 2, 3, 5, 6]
    assert steps_logged("run/rewound/001") == [5]


def test_a_later_evaluation_never_passes_for_the_one_before_training(finished):
    Path("run/evals.jsonl").unlink()
    with pytest.raises(InputError, match="has lost the evaluation before training"):
        resume("steps=5")


@pytest.mark.parametrize(
    ("written", "steps"),
    [
        (b'{"step": 1}\n{"step": 2, "re', [1, 3]),
        (b'{"step": 1}\n{"step": 2}', [1, 2, 3]),
        (b'{"step": 1, "reply": "' + b"x" * 200_000, [3]),
        (b'{"step": 1}\n\0\0\xff\n7\n{"st{"step": 9}\n{"step": 2}\n', [1, 2, 3]),
    ],
    ids=["torn", "no line end", "long and torn", "damaged in the middle"],
)
def test_no_record_is_lost_to_a_damaged_line_before_it(written, steps):
    folder = RunFolder(Path())
    Path("metrics.jsonl").write_bytes(written)
    assert [record["step"] for record in folder.read("metrics")] == steps[:-1]
    folder.append("metrics", [{"step": 3}])
    assert [record["step"] for record in folder.read("metrics")] == steps


def test_a_study_knows_its_runs_whatever_the_default_of_checkpoints_kept(tiny_model):
    def saving(*overrides):
        return short_recipe(tiny_model, "checkpoint.every=50", *overrides).departures().get("checkpoint")

    assert saving() is saving("checkpoint.keep=1") is None
    assert saving("checkpoint.keep=2", "checkpoint.every=3") == {"every": 3, "keep": 2}


def test_code_that_changes_the_current_folder_does_not_move_the_run(tiny_model, tmp_path):
    Path("away").mkdir()
    callback = Callback()
    callback.stepped = lambda _: os.chdir(tmp_path / "away")
    short_run(tiny_model, "steps=2", callback=callback)
    assert Path("run/model/model.safetensors").exists()
    assert not any((tmp_path / "away").iterdir())


def test_code_that_exits_cannot_end_a_run_as_a_success(tiny_model):
    class Exits(Callback):
        def stepped(self, metrics):
            raise SystemExit(0)

    with pytest.raises(VerihubError, match=r"stepped \(.*test_resuming.py, line \d+\) called sys.exit\(0\)"):
        train(short_recipe(tiny_model), Path("run"), callback=Exits())


def test_audits_show_progress_and_their_findings_outlast_a_resume(tiny_model):
    phases, callback = [], Callback()
    callback.phase = phases.append

    settings = ["envs.toy/a-v0.verifier=toy:always", "envs.toy/b-v0.weight=0"]
    short_run(tiny_model, "steps=1", "monitor.audit=true", *settings, callback=callback)
    assert "auditing verifiers, 1 of 1 done" in phases
    audits = json.loads(Path("run/run.json").read_text())["audits"]
    assert audits["toy/a-v0"]["hackable"]
    phases.clear()
    resume("steps=2", callback=callback)
    assert not any("auditing" in phase for phase in phases)
    assert json.loads(Path("run/run.json").read_text())["audits"] == audits
