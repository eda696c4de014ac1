"""Write and unpack a bundle's archive: a tar file, or a zip file if its name says so."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from verihub.bundles.manifest import MAX_BYTES_WITH_WEIGHTS, MAX_FILES, NAME
from verihub.core.errors import InputError, describe
from verihub.core.runfolder import atomic_file

_ENDINGS = (".tar.gz", ".tgz", ".tar", ".zip")


def bare_name(path: Path) -> str:
    return next((path.name.removesuffix(end) for end in _ENDINGS if path.name.endswith(end)), path.name) or "bundle"


def write_archive(out: Path, members: Mapping[str, Path]) -> None:
    """Write the members inside one folder that is named after the archive. A link is stored as its target."""
    named = {f"{bare_name(out)}/{name}": path.resolve() for name, path in members.items()}
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as partial:
        try:
            _write_zip(partial, named) if out.suffix == ".zip" else _write_tar(partial, named, out.suffix != ".tar")
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


def _write_zip(path: Path, members: Mapping[str, Path]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in members.items():
            archive.write(file, name)


def _write_tar(path: Path, members: Mapping[str, Path], is_compressed: bool) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if member.mode & 0o100 else 0o644
        return member.replace(uid=0, gid=0, uname="", gname="", mode=mode, deep=False)

    with (
        tarfile.open(path, "w:gz", compresslevel=3, dereference=True)
        if is_compressed
        else tarfile.open(path, "w", dereference=True)
    ) as archive:
        for name, file in members.items():
            archive.add(file, name, filter=without_owner)


def unpack(path: Path, folder: Path) -> Path:
    """Unpack an archive safely, and return the folder that has the manifest."""
    if not hasattr(tarfile, "data_filter"):
        raise InputError(f"this Python cannot unpack {path} safely. Use 3.11.4 or later, or unpack it yourself.")
    try:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                _check_size(path, (member.size for member in tar))
                if odd := next((member for member in tar if not (member.isfile() or member.isdir())), None):
                    raise InputError(f"{path} is no bundle, since {odd.name!r:.80} in it is a link or a device.")
                tar.extractall(folder, filter="data")
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, (member.file_size for member in archive.infolist()))
                archive.extractall(folder)
        else:
            raise InputError(f"{path} is no archive. Give what `verihub bundle` wrote, or the folder in it.")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path} cannot be unpacked ({describe(error):.200}). Get a whole copy of it.") from None
    return top_of(folder, path)


def top_of(folder: Path, given: Path) -> Path:
    """The folder that has the manifest, which is `folder` or one directly inside it."""
    found = [folder / NAME] if (folder / NAME).is_file() else list(folder.glob(f"*/{NAME}"))
    if len(found) != 1:
        raise InputError(f"{given} is no bundle, since it has no {NAME}. `verihub bundle RUN_OR_STUDY` makes one.")
    return found[0].parent


def _check_size(path: Path, sizes: Iterable[int]) -> None:
    total = 0
    for count, size in enumerate(sizes, 1):
        if (total := total + size) > MAX_BYTES_WITH_WEIGHTS or count > 2 * MAX_FILES:  # Folders may be listed too.
            raise InputError(
                f"{path} is over the limit of {MAX_BYTES_WITH_WEIGHTS >> 30} GiB or {MAX_FILES:,} files for a bundle."
            )
