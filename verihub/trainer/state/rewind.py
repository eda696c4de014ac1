"""Where a run goes on from. A crash costs the steps since the last checkpoint, and anything more must be asked for."""

import contextlib
import logging
import shlex

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_record, remove_partial_folders
from verihub.trainer.state.checkpoints import Checkpoints, DamagedCheckpoint
from verihub.trainer.state.manifest import saved_recipe

logger = logging.getLogger(__name__)


def resume_step(folder: RunFolder, rewind: bool) -> int | None:
    """The step of the latest whole checkpoint, or None for the start. Nothing is written."""
    step, faults = None, []
    for number, checkpoint in reversed(Checkpoints(folder).saved().items()):
        try:
            checkpoint.verify()
        except DamagedCheckpoint as damage:
            faults.append(str(damage))
        else:
            step = number
            break
    if fault := faults[0] if faults else missing_checkpoint(folder):
        start = "the start" if step is None else f"step {step}"
        if not rewind:
            raise InputError(
                f"cannot resume {folder.path}: {fault} Nothing was changed. Put back a whole copy, or go on from "
                f"{start}, with all that is later kept in {folder.rewound}: "
                f"verihub train --resume --rewind --out {shlex.quote(str(folder.path))}"
            )
    if step and Checkpoints(folder).saved()[step].state()["logs"].get("evals"):
        _require_first_evaluation(folder)
    return step


def _require_first_evaluation(folder: RunFolder) -> None:
    """Refuse a run that has lost its first evaluation, since a later one would pass for the score before training."""
    if next(folder.read("evals"), {}).get("step") != 0:
        raise InputError(
            f"cannot resume {folder.path}: {folder.log_path('evals')} has lost the evaluation before training. "
            "Put back a whole copy, or start a new run in another folder."
        )


def missing_checkpoint(folder: RunFolder) -> str | None:
    """The evidence that the run has lost a checkpoint, or None if there is none."""
    latest = Checkpoints(folder).latest_step
    finished = read_record(folder.summary)["steps"] if folder.summary.exists() else None
    saved = max((step for step in (_last_saved(folder), finished) if step is not None), default=None)
    if saved is not None and (latest is None or latest < saved):
        return f"it has no checkpoint of step {saved}, which it had reached."
    if latest is None and (folder.model.exists() or folder.adapter.exists()):
        return "it has a trained model, and no checkpoint of it."
    return None


def _last_saved(folder: RunFolder) -> int | None:
    """The last step that was saved. An older run has no record of it, so it is inferred from the metrics."""
    with contextlib.suppress(InputError, KeyError):
        if isinstance(step := read_record(folder.last_saved)["step"], int | None):
            return step
    logged = max((metrics["step"] for metrics in folder.read("metrics")), default=0)
    if folder.checkpoints.is_dir() and not any(folder.checkpoints.iterdir()):
        return logged or None
    every = saved_recipe(folder).checkpoint.every
    return (logged - 1) // every * every if 0 < every < logged else None


def go_back(folder: RunFolder, step: int | None) -> None:
    """Make `step` the latest in the folder. Whatever is later moves under `rewound/`."""
    remove_partial_folders(folder.checkpoints)
    saved, kept = Checkpoints(folder).saved(), folder.next_rewound()
    later = [each.path for number, each in saved.items() if step is None or number > step]
    exported = read_record(folder.summary)["steps"] if folder.summary.exists() else None
    if later or missing_checkpoint(folder):
        is_earlier = step is not None and exported is not None and exported <= step
        later += [] if is_earlier else [folder.model, folder.adapter, folder.summary]
    for path in filter(lambda path: path.exists(), later):
        place = kept / path.relative_to(folder.path)
        place.parent.mkdir(parents=True, exist_ok=True)
        path.rename(place)
    Checkpoints(folder).note_latest()
    folder.rewind_logs({} if step is None else saved[step].state()["logs"], kept)
    if kept.exists():
        logger.info("Going on from step %d. What the run had done after it is kept in %s.", step or 0, kept)
    _accept_short_logs(folder)


def _accept_short_logs(folder: RunFolder) -> None:
    """Lower the checkpoints' lengths for a log that was cut, or they would soon point into the middle of a line."""
    sizes = folder.sync_logs()
    short: set[str] = set()
    for checkpoint in Checkpoints(folder).saved().values():
        with contextlib.suppress(DamagedCheckpoint):
            state = checkpoint.state()
            if cut := {log: sizes.get(log, 0) for log, size in state["logs"].items() if size > sizes.get(log, 0)}:
                checkpoint.write_state(state | {"logs": state["logs"] | cut})
                short |= cut.keys()
    for log in sorted(short):
        logger.warning("%s.jsonl is shorter than the run left it. The lines that it lost stay missing.", log)
