"""Run a bundle again, in a process of its own, so that no module of the caller's can stand in for one of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from verihub.bundles import differences
from verihub.bundles.archive import top_of, unpack
from verihub.bundles.manifest import LIBRARY, PROJECT, RECORDS, Manifest
from verihub.core.checksums import same_model
from verihub.core.errors import InputError, VerihubError, describe
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder, read_record, remove_folder, write_record
from verihub.core.types import Record
from verihub.sandbox.pool import available_cores
from verihub.trainer.state.interrupts import run_stoppable
from verihub.trainer.state.provenance import identity_of

RECORD = "repeat.json"

_COMMAND = """
from verihub.trainer.state.interrupts import stop_with_caller
stop_with_caller()
from verihub.cli import main
main()
"""


def check(source: Path, models: Sequence[Path]) -> Record:
    """Compare a bundle's setup with this machine's. Nothing is kept, and none of the bundle's code is run."""
    with tempfile.TemporaryDirectory(prefix="verihub-") as scratch:
        return _Bundle(_opened(source, Path(scratch)), models).checked


def repeat(source: Path, out: Path, models: Sequence[Path], on_check: Callable[[Record], object]) -> Record:
    record = out / RECORD
    if out.exists() and not record.is_file() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} holds something other than a repeat. Choose another --out.")
    with _kept_if_begun(out), RunFolder(out).locked():
        saved = read_record(record) if record.is_file() else {}
        write_record(record, saved)  # It marks the folder as a repeat's, even if the unpacking is cut short.
        remove_folder(fresh := out / ".unpacked")
        bundle = _Bundle(_opened(source, fresh), models)
        results = out / bundle.manifest.kind
        if _has_begun(out) and saved.get("bundle") != bundle.identity:
            remove_folder(fresh)
            raise InputError(f"{out} holds a repeat of another bundle, or of other files. Choose another --out.")
        on_check(bundle.checked)
        bundle.require_whole()
        if not source.is_dir():
            remove_folder(out / "bundle")
            bundle.folder = bundle.folder.rename(out / "bundle")
            remove_folder(fresh)
        write_record(record, {"bundle": bundle.identity, **bundle.checked})
        bundle.run(results)
        compare = differences.of_studies if bundle.manifest.kind == "study" else differences.of_runs
        try:
            found = compare(bundle.folder / RECORDS, results)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"the bundle's records are damaged ({describe(error):.200}). Unpack it again.") from None
        write_record(record, {"bundle": bundle.identity, **bundle.checked, **found, "same": not found["results"]})
    return read_record(record)


def _has_begun(out: Path) -> bool:
    return any(out.glob("run/*")) or any(out.glob("study/*"))


@contextmanager
def _kept_if_begun(out: Path) -> Iterator[None]:
    """A bundle that is refused leaves no folder behind."""
    is_new = not out.exists()
    try:
        yield
    except InputError:
        if is_new and not _has_begun(out):
            shutil.rmtree(out, ignore_errors=True)
        raise


def _opened(source: Path, scratch: Path) -> Path:
    if not source.exists():
        raise InputError(f"{source} does not exist")
    return top_of(source.absolute(), source) if source.is_dir() else unpack(source, scratch)


class _Bundle:
    def __init__(self, folder: Path, models: Sequence[Path]) -> None:
        self.folder = folder
        self.manifest = manifest = Manifest.read(folder)
        self._models = self._matched(models)
        self._threads = _threads(manifest.machine)
        self._found = differences.checksums_now(manifest, folder)
        before = differences.beforehand(manifest, self._found, self._models, self._threads)
        self.identity = digest(self._found, [each for each in before if each["kind"] == "model"])
        self.checked: Record = {
            "kind": manifest.kind,
            "revisions": manifest.revisions,
            "left_out": [each.model_dump() for each in manifest.left_out],
            "setup": before,
        }

    def _matched(self, given: Sequence[Path]) -> dict[str, Path | None]:
        """For each local model that the bundle lacks, the folder that has its files, or the one put in its place."""
        lacking = [model for model in self.manifest.models if not model.is_included]
        found = {each.path: own if (own := self.folder / each.path).is_dir() else None for each in lacking}
        for folder in given:
            if not (folder / "config.json").is_file():
                raise InputError(f"--model {folder}: it is no model's folder, since it has no config.json")
            fitting = [each for each in lacking if same_model(each.identity, identity_of(folder))]
            if not (fitting or len(lacking) == 1):
                names = ", ".join(each.path for each in lacking) or "none"
                raise InputError(f"--model {folder}: it is not among the models that the bundle lacks ({names})")
            found |= {each.path: folder.resolve() for each in fitting or lacking}
        return found

    def require_whole(self) -> None:
        for each in self.manifest.left_out:
            if each.stops_a_repeat:
                raise InputError(f"the bundle cannot be repeated without {each.what}: {each.why}.")
        for name, folder in self._models.items():
            if folder is None:
                raise InputError(
                    f"the bundle lacks the local model {name}. Get that folder from the author and pass --model DIR, "
                    "or ask for a bundle made with --weights."
                )
        if lost := [name for name, found in self._found.items() if found is None and name != "README.md"]:
            raise InputError(f"the bundle has lost {lost[0]}. Unpack it again.")

    def run(self, results: Path) -> None:
        self._link_models()
        project, kind = self.folder / PROJECT, self.manifest.kind
        command = ["study"] if kind == "study" else ["train", "--resume"]
        files = [self.folder / self.manifest.start, "--registry", project / "registry.yaml", "--out", results]
        # This verihub, and what the caller's own path adds, come after the bundle's modules.
        paths = [str(self.folder / LIBRARY), str(Path(__file__).parents[2])]
        paths += os.environ.get("PYTHONPATH", "").split(os.pathsep)
        path = os.pathsep.join(str(Path(each).absolute()) for each in paths if each)
        status = run_stoppable(
            [sys.executable, "-P", "-c", _COMMAND, *command, *map(str, files), "--json"],
            cwd=project,
            env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": str(self._threads)},
            stdout=subprocess.DEVNULL,
        )
        if status == 130:
            raise KeyboardInterrupt
        if status:
            error = InputError if status == 2 else VerihubError
            raise error(f"the {kind} could not be repeated, for the cause above. The same command tries it again.")

    def _link_models(self) -> None:
        for name, folder in self._models.items():
            place = self.folder / name
            if folder is None or not folder.exists() or place.resolve() == folder.resolve():
                continue
            if place.exists() and not place.is_symlink():
                raise InputError(f"{place} has a model already. Remove it, or leave out --model.")
            place.parent.mkdir(parents=True, exist_ok=True)
            place.unlink(missing_ok=True)
            place.symlink_to(folder)


def _threads(original: Mapping[str, object]) -> int:
    """The original's number of threads, which decides how sums round, but no more than there are cores."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    threads = original.get("threads")
    return min(threads, available_cores()) if isinstance(threads, int) and threads > 0 else available_cores()
