"""A run goes on while its checkpoint is written."""

import asyncio
import contextlib
import errno
import json
import os
import signal
import threading
from pathlib import Path

import pytest

from tests.runs import contents, resume, short_run
from tests.support import read_jsonl
from verihub import VerihubError
from verihub.trainer.callback import Callback
from verihub.trainer.learners import state
from verihub.trainer.run import Interrupted, Savings
from verihub.trainer.state import checkpoints
from verihub.trainer.workers.group import LearnerLost, WorkerGroup

SECOND = Path("run/checkpoints/step-000002")


@pytest.fixture(scope="module")
def unbroken(tiny_model, tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("unbroken")):
        short_run(tiny_model)
    return contents(folder / "run")


class SlowDisk(Callback):
    """Holds up a function of the first save until the run is `at` a phase after that step, and a moment longer."""

    def __init__(self, monkeypatch, function, at, then=lambda: None):
        self.step, self.at, self.then, self.go, self.seen = 0, at, then, threading.Event(), None
        own = getattr(state, function)

        def held(*arguments):
            assert self.go.wait(60)
            return own(*arguments)

        monkeypatch.setattr(state, function, held)

    def stepped(self, metrics):
        self.step = metrics["step"]

    def phase(self, name):
        if (self.step, name) == self.at and self.seen is None:
            self.seen = [path.name for path in SECOND.parent.iterdir()]
            threading.Timer(0.3, self.go.set).start()
            self.then()


def saved_steps():
    return sorted(path.name for path in SECOND.parent.iterdir())


@pytest.mark.parametrize(("function", "at"), [("write_part", (2, "learning")), ("checksums", (3, "learning"))])
def test_a_checkpoint_holds_its_own_step_however_late_it_is_written(tiny_model, unbroken, monkeypatch, function, at):
    short_run(tiny_model, callback=(disk := SlowDisk(monkeypatch, function, at)))
    assert disk.seen == [".step-000002.partial"]
    found = contents("run")
    assert all(found[name] == unbroken[name] for name in unbroken if name.endswith(".safetensors"))
    late, prompt = (json.loads(each[f"checkpoints/{SECOND.name}/state.json"]) for each in (found, unbroken))
    assert (late["mixture"], late["files"]) == (prompt["mixture"], prompt["files"])
    assert found["metrics.jsonl"][: late["logs"]["metrics"]].count(b"\n") == 2
    assert checkpoints.Checkpoint(SECOND).verify() == late["files"]


def test_the_driver_reads_no_tensor_file_to_save_and_a_run_without_a_model_waits_too(tiny_model, monkeypatch):
    monkeypatch.setattr(checkpoints, "checksums", lambda *_: pytest.fail("the driver read the files"))
    disk = SlowDisk(monkeypatch, "checksums", (2, "learning"))
    short_run(tiny_model, "steps=3", callback=disk, savings=Savings(keeps_weights=False))
    assert saved_steps() == [SECOND.name]


def test_ctrl_c_waits_for_the_write(tiny_model, unbroken, monkeypatch):
    disk = SlowDisk(monkeypatch, "write_part", (2, "sampling"), lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(Interrupted, match="with step 2 saved"):
        short_run(tiny_model, callback=disk)
    assert saved_steps() == [SECOND.name]
    resume()
    assert contents("run")["model/model.safetensors"] == unbroken["model/model.safetensors"]


def test_a_disk_that_fills_during_a_write_stops_the_run(tiny_model, unbroken, monkeypatch):
    write = state.write_part

    def write_until_full(stem, *arguments):
        if "000004" in stem.parent.name and stem.name == "weights":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(stem, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(state, "write_part", write_until_full)
        with pytest.raises(VerihubError, match=r"could not write .*step-000004 .*No space left.*Earlier checkpoints"):
            short_run(tiny_model, "steps=20", "checkpoint.keep=1")
    assert saved_steps() == [SECOND.name]
    assert len(read_jsonl("run/metrics.jsonl")) <= 6
    resume("steps=4")
    assert contents("run")["model/model.safetensors"] == unbroken["model/model.safetensors"]


def test_a_rank_lost_during_a_write_restarts_from_the_checkpoint_before(tiny_model, unbroken, monkeypatch, caplog):
    """The ranks that are left never answer, as when they wait in a collective."""
    learn, written, calls = WorkerGroup.learn, WorkerGroup.written, []

    async def learn_until_lost(workers, *arguments):
        calls.append("learn")
        if calls.count("learn") == 3:
            raise LearnerLost("rank 1 died")
        return await learn(workers, *arguments)

    async def never_written(workers):
        calls.append("written")
        if calls.count("written") == 2:
            await asyncio.Event().wait()
        return await written(workers)

    monkeypatch.setattr(WorkerGroup, "learn", learn_until_lost)
    monkeypatch.setattr(WorkerGroup, "written", never_written)
    short_run(tiny_model, "checkpoint.every=1")
    assert "Starting the workers again from step 1" in caplog.text
    assert saved_steps() == ["step-000003", "step-000004"]
    assert contents("run")["model/model.safetensors"] == unbroken["model/model.safetensors"]
