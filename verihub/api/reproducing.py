"""`verihub.bundle` and `verihub.repeat`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from verihub.api.calling import PathName, as_path, blocking_call, require_callable
from verihub.api.results import StudyResult, TrainResult
from verihub.bundles.archive import bare_name
from verihub.core.errors import InputError
from verihub.core.types import Record


@dataclass(frozen=True, repr=False)
class BundleResult:
    """The archive that `bundle` wrote. See docs/reproducing.md.

    Example:
        >>> made = verihub.bundle(verihub.train("quickstart", steps=1), "paper.tar.gz")
        >>> made.manifest["kind"]
        'run'
    """

    path: Path
    """The path of the archive."""
    manifest: Record
    """The archive's table of contents. `files` lists what it holds, and `left_out` what it lacks."""

    def __repr__(self) -> str:
        return f"BundleResult(path={str(self.path)!r}, left_out={[each['what'] for each in self.manifest['left_out']]})"


@dataclass(frozen=True, repr=False)
class RepeatResult:
    """The comparison that `repeat` returns. See docs/reproducing.md.

    Example:
        >>> made = verihub.bundle(verihub.train("quickstart", steps=1), "paper.tar.gz", weights=True)
        >>> verihub.repeat(made, dry_run=True).summary["setup"]
        []
    """

    summary: Record
    """The differences from the original: in versions, files and machine under `setup`, and else under `results`."""
    repeated: TrainResult | StudyResult | None = None
    """The new run or study. It is None after a dry run."""

    @property
    def same(self) -> bool:
        """Whether the results are the same as the original's. After a dry run, whether the setup is."""
        return bool(self.summary["same"])

    def __repr__(self) -> str:
        return f"RepeatResult(same={self.same}, repeated={self.repeated})"


def bundle(
    source: PathName | TrainResult | StudyResult,
    out: PathName | None = None,
    *,
    weights: bool = False,
    trained: bool = False,
    include: PathName | Sequence[PathName] = (),
    registry: PathName | None = None,
) -> BundleResult:
    """Pack a finished run or study into one archive, from which `repeat` can run it again elsewhere.

    The archive holds the registry entries, your modules, the task files and the results. See docs/reproducing.md.

    Args:
        source: The run or the study, or its folder.
        out: The archive to write, a `.tar.gz` or a `.zip`. By default it is in the current folder, named as `source`.
        weights: Whether to include the base model and the judges, where those are local folders.
        trained: Whether to include the trained models.
        include: Other files or folders that your code reads.
        registry: The registry file of a study that an older release made, if that is not `./registry.yaml`.

    Returns:
        The archive's path and its manifest.

    Raises:
        InputError: The source has not finished, a file is missing, a module contains a secret key, or the archive
            would be too large.

    Example:
        >>> run = verihub.train("quickstart", steps=1)
        >>> verihub.bundle(run, "paper.tar.gz", weights=True).manifest["left_out"]
        []
    """
    from verihub.bundles.packing import pack
    from verihub.bundles.subject import open_subject

    folder = source.path if isinstance(source, TrainResult | StudyResult) else _path("source", source)
    archive = (as_path("out", out) or Path(f"{folder.resolve().name}.tar.gz")).absolute()
    with blocking_call():
        subject = open_subject(folder, as_path("registry", registry))
        if os.path.lexists(archive):
            raise InputError(f"{archive} exists already. Remove it, or name another file with --out.")
        return BundleResult(archive, pack(subject, archive, weights, trained, _paths("include", include)).model_dump())


def repeat(
    source: PathName | BundleResult,
    out: PathName | None = None,
    *,
    model: PathName | Sequence[PathName] = (),
    dry_run: bool = False,
    on_check: Callable[[Record], object] | None = None,
) -> RepeatResult:
    """Run a bundle again from its own files, and report what differs from the original.

    This executes the code in the bundle, so repeat only bundles that you trust.

    Args:
        source: The bundle, or the folder that it was unpacked into.
        out: The folder for the repeat. By default it is under `repeats/`, named as the bundle. An unfinished repeat
            is resumed.
        model: The folder of each local model that the bundle does not include.
        dry_run: Whether to compare only the versions, the files and the machine. None of the bundle's code then runs.
        on_check: A function that is called with that comparison, before anything runs.

    Returns:
        The differences, and the new run or study.

    Raises:
        InputError: The source is not a bundle, or it lacks something that it needs.
        VerihubError: The run or the study failed.
        KeyboardInterrupt: The repeat was interrupted. The same call resumes it.

    Example:
        >>> verihub.bundle(verihub.train("quickstart", steps=1), "paper.tar.gz", weights=True)
        BundleResult(...)
        >>> verihub.repeat("paper.tar.gz").same
        True
    """
    from verihub.bundles import repeating

    require_callable(on_check=on_check)
    path, models = source.path if isinstance(source, BundleResult) else _path("source", source), _paths("model", model)
    tell = on_check or (lambda _: None)
    with blocking_call():
        if dry_run:
            tell(checked := repeating.check(path, models))
            is_whole = not any(each["stops_a_repeat"] for each in checked["left_out"])
            return RepeatResult({**checked, "same": is_whole and not checked["setup"]})
        folder = (as_path("out", out) or Path("repeats", bare_name(path.resolve()))).absolute()
        summary = repeating.repeat(path, folder, models, tell)
    return RepeatResult(summary, (StudyResult if summary["kind"] == "study" else TrainResult)(folder / summary["kind"]))


def _path(name: str, value: PathName) -> Path:
    if (path := as_path(name, value)) is None:
        raise InputError(f"{name} must be a path, not None")
    return path


def _paths(name: str, given: PathName | Sequence[PathName]) -> list[Path]:
    return [_path(name, each) for each in (given if isinstance(given, list | tuple) else [given])]  # type: ignore[arg-type]
