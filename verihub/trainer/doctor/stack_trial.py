"""A short run on Ray, vLLM and DeepSpeed, as a user would start it. It is apart, since such runs fail by hanging."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import torch

from verihub.core.runfolder import RunFolder
from verihub.core.types import Record

STACK = ("ray", "vllm", "deepspeed")
_SECONDS, _SECONDS_TO_END, _STEPS = 200, 20, 4
_LAST_LINES = 12


def try_stack(settings: Record, folder: Path) -> tuple[bool, str]:
    """Two ZeRO-3 ranks if there is room for two, each beside an engine that takes its weights by IPC."""
    ranks = 1 if settings["device"] != "cpu" and torch.cuda.device_count() < 2 else 2
    stack = {
        "steps": _STEPS,
        "ray": True,
        "engine": {"backend": "vllm", "replicas": ranks, "colocate": True},
        "learner": {"backend": "deepspeed", "ranks": ranks, "zero_stage": 3},
        "sync": {"transport": "ipc"},
        "checkpoint": {"every": 2},
        "max_restarts": 0,
    }
    (recipe := folder / "stack.yaml").write_text(json.dumps(settings | stack))
    run, log = RunFolder(folder / "stack"), folder / "stack.log"
    if failure := _run([sys.executable, "-m", "verihub", "train", str(recipe), "--out", str(run.path)], log):
        return False, "\n".join(
            [f"{failure}. It last printed:", *log.read_text(errors="replace").splitlines()[-_LAST_LINES:]]
        )
    gap = max(step["sync_gap"] for step in run.read("metrics"))
    return True, f"{_STEPS} steps on {ranks} ZeRO-3 rank(s) and as many vLLM engines, with gaps of at most {gap:.2g}"


def _run(command: list[str], log: Path) -> str | None:
    """What went wrong, if anything."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        return f"it ended with status {status}" if (status := process.wait(_SECONDS)) else None
    except subprocess.TimeoutExpired:
        return f"it had not ended after {_SECONDS} s"
    finally:
        if process.poll() is None:
            process.terminate()  # The run then ends its own workers.
            try:
                process.wait(_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
