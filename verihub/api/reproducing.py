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
    """A bundle. docs/reproducing.md describes its manifest."""

    path: Path
    """The archive."""
    manifest: Record
    """What it holds under `files`, and what it does not under `left_out`."""

    def __repr__(self) -> str:
        return f"BundleResult(path={str(self.path)!r}, left_out={[each['what'] for each in self.manifest['left_out']]})"


@dataclass(frozen=True, repr=False)
class RepeatResult:
    """A repeat of a bundle, or only its check."""

    summary: Record
    """What differed before it ran under `setup`, and afterwards under `results`."""
    repeated: TrainResult | StudyResult | None = None
    """The new run or study. A dry run has none."""

    @property
    def same(self) -> bool:
        """Whether the results are the same. Of a dry run, whether the setup is."""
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
    """Put a finished run or study in one archive, with all that it takes to repeat it elsewhere.

    Args:
        source: The run or the study, or its folder.
        out: The archive, a .tar.gz or a .zip. By default it has the folder's name, in the current folder.
        weights: Include the base model and the judges that are local folders.
        trained: Include the trained models.
        include: More files or folders that your code reads.
        registry: For a study of an older release, its registry, instead of ./registry.yaml.

    Raises:
        InputError: It has not finished, a file is gone, a module holds a key, or it is over the limit of size.

    Example:
        >>> verihub.bundle("studies/a", "paper.tar.gz", weights=True).manifest["left_out"]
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
    """Run a bundle again from its own files, and say what differs. This runs the code that is in it.

    Args:
        source: The bundle, or the folder that it was unpacked into.
        out: The repeat's folder. By default it is under repeats/, by the bundle's name. An unfinished one goes on.
        model: The folder of each local model that the bundle does not include.
        dry_run: Only compare the versions, the files and the machine. None of the bundle's code is run.
        on_check: It is given that comparison before anything runs.

    Raises:
        InputError: It is no bundle, or lacks something that it needs.
        VerihubError: The run or the study failed.
        KeyboardInterrupt: It was interrupted. The same call goes on from there.

    Example:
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
