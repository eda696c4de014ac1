"""What differs between a bundle's original and its repeat: before it runs, and in its results."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from verihub.bundles.manifest import LIBRARY, PROJECT, Manifest
from verihub.core.checksums import same_model
from verihub.core.runfolder import RunFolder, read_record, run_of_study
from verihub.core.types import Record
from verihub.trainer.state.provenance import identity_of, machine, sha256, verihub_source, versions

# In the order in which a step makes them, so that the first to differ is nearest to the cause.
_OF_AN_EPISODE = {"tasks": ("env", "index", "prompt"), "replies": ("reply",), "rewards": ("reward",)}
_ROUNDS = ("first", "later")
"""A method's episodes, which have a `source`, may follow from the rewards of the others."""
_OF_A_STEP = {"loss": "loss", "gradients": "grad_norm"}


def _difference(kind: str, name: str, was: Any, now: Any) -> Record:
    return {"kind": kind, "name": name, "was": was, "now": now}


def checksums_now(manifest: Manifest, folder: Path) -> dict[str, str | None]:
    """The checksums of the manifest's files, and of any unlisted module, since that might be imported."""
    modules = (file for top in (PROJECT, LIBRARY) for file in (folder / top).rglob("*.py"))
    names = dict.fromkeys([*manifest.files, *sorted(str(file.relative_to(folder)) for file in modules)])
    return {name: sha256(folder / name) if os.path.isfile(folder / name) else None for name in names}  # noqa: PTH113


def beforehand(
    manifest: Manifest, found: Mapping[str, str | None], models: Mapping[str, Path | None], threads: int
) -> list[Record]:
    """The differences in setup. `found` has the files' checksums, and `models` the folders of unbundled models."""
    installed, included = versions(manifest.versions), manifest.packages_included
    pairs: list[tuple[str, str, Any, Any]] = [
        ("version", name, was, installed.get(name)) for name, was in manifest.versions.items() if name not in included
    ]
    pairs.append(("version", "verihub's source", manifest.verihub_source or "not recorded", verihub_source()))
    pairs += [
        ("machine", name, manifest.machine.get(name, now and "not recorded"), now)
        for name, now in machine(threads, "auto" if manifest.machine.get("gpu") else "cpu").items()
    ]
    pairs += [("file", name, file.sha256, found[name]) for name, file in manifest.files.items()]
    pairs += [("file", name, None, "is not in the manifest") for name in found if name not in manifest.files]
    pairs += [("file", name, "as the runs had it", "changed before it was bundled") for name in manifest.changed]
    for model in (model for model in manifest.models if not model.is_included):
        now = identity_of(folder) if (folder := models[model.path]) else None
        pairs.append(
            ("model", model.path, model.identity, model.identity if now and same_model(model.identity, now) else now)
        )
    return [_difference(*each) for each in pairs if each[2] != each[3]]


def of_runs(original: Path, repeat: Path, label: str = "") -> Record:
    """Compare two runs' held-out scores, and find the first step at which their training differs."""
    was, now = RunFolder(original), RunFolder(repeat)
    evals = [{each["step"]: each["envs"] for each in run.read("evals")} for run in (was, now)]
    # A run that was finished and then extended has an evaluation there, which an unbroken one lacks.
    steps = sorted(evals[0].keys() & evals[1].keys() | {max(own) for own in evals if own})
    old, new = (
        {f"{label}{env} at step {step}": each["score"] for step in steps for env, each in own.get(step, {}).items()}
        for own in evals
    )
    found = [_difference("score", name, old.get(name), new.get(name)) for name in old | new]
    differences = [each for each in found if not _is_close(each["was"], each["now"])]
    if parting := _parting(was, now):
        differences.append({"kind": "step", "name": label.rstrip(": ") or "the run", **parting})
    commits = (read_record(run.manifest).get("revisions", {}) for run in (was, now))
    old, new = ({key.partition("@")[0]: commit for key, commit in each.items()} for each in commits)
    differences += [
        _difference("revision", name, old[name], new[name]) for name in old if new.get(name, old[name]) != old[name]
    ]
    return {"compared": {"scores": len(found), "steps": sum(1 for _ in was.read("metrics"))}, "results": differences}


def of_studies(original: Path, repeat: Path) -> Record:
    was, now = (read_record(folder / "results.json") for folder in (original, repeat))
    old, new = (
        {(table["name"], cell["row"], cell["column"]): cell for table in each["tables"] for cell in table["cells"]}
        for each in (was, now)
    )
    differences = [each for key in old | new if (each := _of_cells(key, old.get(key), new.get(key)))]
    compared = {"cells": len(old | new), "scores": 0, "steps": 0}
    repeated = {(run["arm"], run["seed"]): run_of_study(repeat, run["path"]) for run in now["runs"]}
    for run in {run["path"]: run for run in was["runs"]}.values():  # Arms with one recipe share a run.
        label = f"{run['arm']}, seed {run['seed']}"
        if (again := repeated.get((run["arm"], run["seed"]))) is None:
            differences.append(_difference("run", label, "taken", None))
            continue
        own = of_runs(run_of_study(original, run["path"]), again, f"{label}: ")
        differences += [each for each in own["results"] if each not in differences]
        compared |= {unit: compared[unit] + count for unit, count in own["compared"].items()}
    return {"compared": compared, "results": differences}


def _of_cells(key: tuple[str, str, str], old: Record | None, new: Record | None) -> Record | None:
    """The first figure of a cell that differs. A figure that only a later release writes is ignored."""
    name, place = f"{key[0]}: {key[1]}, {key[2]}", dict(zip(("table", "row", "column"), key, strict=True))
    if old is None or new is None:
        return _difference("cell", name, old and old["value"], new and new["value"]) | place
    for field in ("value", *old):
        if field in new and not _is_close(old[field], new[field]):
            return (
                _difference("cell", name if field == "value" else f"{name} ({field})", old[field], new[field]) | place
            )
    return None


def _parting(was: RunFolder, now: RunFolder) -> Record | None:
    for old, new in itertools.zip_longest(_steps(was), _steps(now)):
        if old is None or new is None:
            return {"step": (old or new)["step"], "in": "length"}
        for own, what in itertools.product(_ROUNDS, _OF_AN_EPISODE):
            if not _is_close(old[own][what], new[own][what]):
                return {"step": old["step"], "in": what}
        for what in _OF_A_STEP:
            if not _is_close(old[what], new[what], 1e-4):
                return {"step": old["step"], "in": what}
    return None


def _steps(run: RunFolder) -> Iterator[Record]:
    metrics = {each["step"]: {what: each.get(key) for what, key in _OF_A_STEP.items()} for each in run.read("metrics")}
    for step, own in itertools.groupby(run.read("episodes"), lambda episode: episode["step"]):
        # Groups may end in any order, and the replies that a method has set aside are logged last.
        episodes = sorted(own, key=lambda episode: (episode["group"], episode["reply"], episode["reward"] or 0))
        first, later = [e for e in episodes if "source" not in e], [e for e in episodes if "source" in e]
        found = dict(zip(_ROUNDS, map(_of_episodes, (first, later)), strict=True))
        yield {"step": step, **found, **metrics.get(step, dict.fromkeys(_OF_A_STEP))}


def _of_episodes(episodes: list[Record]) -> Record:
    """The tasks, replies and rewards of a step. A task counts once, whatever the size of its group."""
    found = {what: [[e.get(key) for key in keys] for e in episodes] for what, keys in _OF_AN_EPISODE.items()}
    return found | {"tasks": [task for task, _ in itertools.groupby(found["tasks"])]}


def _is_close(old: Any, new: Any, tolerance: float = 1e-9) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(_is_close(a, b, tolerance) for a, b in zip(old, new, strict=True))
    if isinstance(old, int | float) and isinstance(new, int | float):
        return math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance / 100)
    return bool(old == new)
