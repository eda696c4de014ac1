"""The read-only file system that programs see: Python, shared libraries and a few devices."""

import os
import sys
from pathlib import Path

from . import kernel

WORK = "/tmp"
STDIN_FILE = f"{WORK}/.stdin"

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_STAGE = Path("/sys")  # Any folder that exists and that no runtime lives under.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def enter() -> None:
    kernel.mount("", "/", flags=kernel.RECURSIVE | kernel.PRIVATE)
    kernel.mount("tmpfs", str(_STAGE), "tmpfs", kernel.NO_SUID, "mode=755,size=1m")
    os.umask(0o022)
    runtime = [*_LIBRARIES, f"{sys.base_prefix}/{sys.platlibdir}", sys.executable]
    for path in runtime:
        _expose(Path(path))
    for path in _DEVICES:
        _expose(Path(path))
    _hide_installed_packages(runtime)
    _inside(Path(WORK)).mkdir(exist_ok=True)
    _inside(Path("/dev/stdin")).symlink_to(STDIN_FILE)
    _inside(Path("/dev/shm")).symlink_to(WORK)
    kernel.change_root(str(_STAGE))
    _make_read_only(Path("/"))


def _inside(path: Path) -> Path:
    return _STAGE / path.relative_to("/")


def _expose(path: Path) -> None:
    real = path.resolve()
    if not real.exists():
        return
    target = _inside(real)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if real.is_dir() else target.touch()
        kernel.mount(str(real), str(target), flags=kernel.BIND | kernel.RECURSIVE)
        _make_read_only(target)
    if real != path and not os.path.lexists(_inside(path)):
        _inside(path).parent.mkdir(parents=True, exist_ok=True)
        _inside(path).symlink_to(os.path.relpath(real, path.parent))


def _hide_installed_packages(runtime: list[str]) -> None:
    """They may hold a benchmark's solutions, and a verdict should not depend on what is installed."""
    for folder in {Path(path).resolve() for path in runtime}:
        for packages in _inside(folder).glob("python*/*-packages"):
            kernel.mount("tmpfs", str(packages), "tmpfs", kernel.READ_ONLY)


def _make_read_only(path: Path) -> None:
    # A remount fails unless it repeats the flags that the host's mount has.
    inherited = os.statvfs(path).f_flag & _LOCKED_FLAGS
    kernel.mount("", str(path), flags=kernel.REMOUNT | kernel.BIND | kernel.READ_ONLY | inherited)
