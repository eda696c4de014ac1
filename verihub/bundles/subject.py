"""The run or the study that is to be bundled, as its folder has it."""

from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_record, run_of_study
from verihub.core.types import Record
from verihub.studies.design import Design
from verihub.studies.record import saved_design
from verihub.studies.runs import plan_runs
from verihub.studies.study import question_of
from verihub.trainer.config.recipe import PLACE_KEYS
from verihub.trainer.run import is_finished
from verihub.trainer.state.manifest import saved_recipe, saved_settings


@dataclass(frozen=True)
class BundleSubject:
    folder: Path
    runs: dict[RunFolder, Record]
    """Each run, with its recipe's settings."""
    recipe: Record
    registry: Record
    study: Record | None = None
    study_folder: Path | None = None
    """Where the paths in the study's settings start from."""
    base: Record | None = None
    """A study's environments and algorithm before any arm changes them. Planning it loads these too."""


def open_subject(folder: Path, registry: Path | None) -> BundleSubject:
    if (run := RunFolder(folder)).manifest.is_file():
        return _of_run(run)
    if (folder / "study.json").is_file():
        return _of_study(run.path, registry)
    cause = "holds no training run or study" if folder.exists() else "does not exist"
    raise InputError(f"{folder} {cause}. Give the --out of `verihub train` or `verihub study`.")


def _of_run(run: RunFolder) -> BundleSubject:
    recipe, settings = saved_recipe(run), saved_settings(run)
    if not is_finished(recipe, run):
        raise InputError(f"{run.path} has not finished. First run: verihub train --resume --out {run.path}")
    places = {
        env_id: {key: value for key, value in choice.items() if key in PLACE_KEYS and value is not None}
        for env_id, choice in settings["envs"].items()
    }
    entries = {env_id: choice.entry_changes() for env_id, choice in recipe.envs.items()}
    return BundleSubject(run.path, {run: settings}, {**settings, "envs": places}, {"environments": entries})


def _of_study(folder: Path, registry: Path | None) -> BundleSubject:
    if not (folder / "results.json").is_file():
        raise InputError(f"{folder} has not finished. First repeat its `verihub study` command.")
    paths = list(
        dict.fromkeys(run_of_study(folder, run["path"]) for run in read_record(folder / "results.json")["runs"])
    )
    if lost := [path for path in paths if not RunFolder(path).summary.is_file()]:
        raise InputError(f"{folder} has lost its run {lost[0]}. Repeat its `verihub study` command to take it again.")
    design = saved_design(folder) or _planned_again(folder, paths, registry)
    entries = {key: design[key] for key in ("judges", "environments") if design[key]}
    # The runs that it borrowed, and those that it planned from, belong to the author's machine.
    settings = {key: value for key, value in design["settings"].items() if key not in ("reuse", "pilot", "revisions")}
    runs = {run: saved_settings(run) for run in map(RunFolder, paths)}
    study = {key: value for key, value in settings.items() if value is not None}
    return BundleSubject(folder, runs, design["recipe"], entries, study, Path(design["folder"]), design["resolved"])


def _planned_again(folder: Path, runs: list[Path], registry: Path | None) -> Record:
    """The design of an older study, which kept only its file's settings. They must plan the same runs again."""
    settings = {key: value for key, value in read_record(folder / "study.json").items() if value is not None}
    del settings["format_version"]
    registry, stored = registry and registry.absolute(), {run.resolve() for run in runs}
    for start in dict.fromkeys([Path.cwd(), *folder.parents[:2]]):
        with chdir(start), suppress(InputError):
            design = Design(settings, (), registry)
            if {run.path.resolve() for run in plan_runs(design, question_of(design).arms, folder)} <= stored:
                return design.whole()
    raise InputError(
        f"{folder} is from before studies kept their whole design, and its settings do not give its runs from here. "
        "Repeat its `verihub study` command, which trains nothing again, and then bundle it."
    )
