"""What a local workspace shows of this machine. It is laid out as Docker's Python images are."""

import functools
import importlib.metadata
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from verihub.sandbox.base import SandboxUnavailable
from verihub.sandbox.local import distributions_of, package_paths
from verihub.sandbox.workspaces.requests import PATH
from verihub.sandbox.workspaces.supervisor.wire import Message

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Not all of /usr, since projects are often kept in /usr/src and /usr/local.
_SYSTEM = [f"{top}/{name}" for top in ("/usr", "") for name in _PROGRAMS]
_SYSTEM += [f"/usr/{name}" for name in ("libexec", "include", "share")]
_SYSTEM += [f"/etc/{name}" for name in ("alternatives", "ld.so.cache", "mime.types", "protocols", "services")]
_FOLDERS = dict.fromkeys(("/home", "/mnt", "/opt", "/root", "/run", "/srv", "/var/lib", "/var/log"), 0o755)
_FOLDERS |= {"/tmp": 0o1777, "/var/tmp": 0o1777}
_TEXTS = {
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/hostname": "workspace\n",
    "/etc/hosts": "127.0.0.1 localhost workspace\n::1 ip6-localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_LINKS = {"/etc/os-release": "../usr/lib/os-release", "/var/run": "/run"}
_SCRIPT = "#!/usr/local/bin/python3\nimport sys\nfrom {module} import {name}\nsys.exit({call}())\n"
_SOURCE = Path(__file__).resolve().parents[2]


def environment() -> dict[str, str]:
    # Some builds of Python find their own library only by this variable.
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    own = ":".join(folder for folder in folders if Path(folder).is_relative_to(sys.base_prefix))
    return {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8"} | ({"LD_LIBRARY_PATH": own} if own else {})


@functools.lru_cache(maxsize=64)
def view(packages: tuple[str, ...]) -> Message:
    """The paths that are `shown`, the folders in them that are `hidden`, and the `packages` and `files` to add."""
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library, headers = Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("include"))
    tools = {name: path for name in ("bash", "git") if (path := _find(name))}
    if "bash" not in tools:
        raise SandboxUnavailable("a local workspace needs bash, which is not on this machine's PATH")
    wanted = [*map(Path, _SYSTEM), python, library.parent, Path(sys.base_prefix, "lib"), headers]
    wanted += [part for tool in tools.values() for part in _installation(tool)]
    wanted = [path for path in wanted if path.exists()]
    shown = _outermost(path.resolve() for path in wanted)
    site = f"/usr/local/lib/{library.name}/site-packages"

    programs = dict.fromkeys(("python", "python3", python.name), python)
    programs |= {name: tool for name, tool in tools.items() if tool.parent not in map(Path, _SYSTEM)}
    links = _LINKS | {f"/usr/local/bin/{name}": str(target) for name, target in programs.items()}
    aliases = _outermost(path for path in wanted if path != path.resolve())
    links |= {str(path): os.path.relpath(path.resolve(), path.parent) for path in aliases}
    # With this file, Python takes /usr/local for a virtual environment.
    texts = _TEXTS | {"/usr/local/pyvenv.cfg": f"home = {python.parent}\ninclude-system-site-packages = false\n"}
    files = {path: ("", mode, "folder") for path, mode in (_FOLDERS | {site: 0o755}).items()}
    files |= {path: (text, 0o644, "file") for path, text in texts.items()}
    files |= {path: (text, 0o755, "file") for path, text in _scripts(packages).items()}
    files |= {path: (target, 0o777, "link") for path, target in links.items()}
    installed = [path for path in map(Path, package_paths(packages)) if path.exists() and path.resolve() != _SOURCE]
    return {
        "shown": [str(path) for path in shown],
        "hidden": [str(path) for path in _private(shown, library.resolve())],
        "packages": {f"{site}/{path.name}": str(path) for path in installed},
        "files": {path: file for path, file in files.items() if not any(map(Path(path).is_relative_to, shown))},
        "shell": str(tools["bash"]),
    }


def _find(name: str) -> Path | None:
    path = shutil.which(name, path="/usr/bin:/bin") or shutil.which(name)
    return Path(path).resolve() if path else None


def _installation(tool: Path) -> list[Path]:
    """Return the parts of a tool's installation that hold code. The whole prefix might be a home folder."""
    return [tool, *(tool.parent.parent / part for part in ("lib", "libexec", "share/git-core"))]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def _private(shown: list[Path], library: Path) -> list[Path]:
    """Return the folders to hide: the caller's own, and installed packages, which may hold a benchmark's solutions."""
    installed = [found for path in (*shown, library.parent) for found in path.glob("python*/*-packages")]
    own = [_SOURCE.parent, Path.cwd(), Path(sys.prefix), Path(os.environ.get("HOME", "/"))]
    folders = (path.resolve() for path in (*installed, _SOURCE, *own) if path.is_dir())
    return _outermost(path for path in folders if set(shown) & set(path.parents) and not library.is_relative_to(path))


def _scripts(packages: tuple[str, ...]) -> dict[str, str]:
    """The commands that those packages install, such as `pytest`."""
    names = (name for package in packages if package.isidentifier() for name in distributions_of(package))
    points = (point for name in names for point in importlib.metadata.distribution(name).entry_points)
    return {
        f"/usr/local/bin/{point.name}": _SCRIPT.format(
            module=point.module, name=point.attr.partition(".")[0], call=point.attr
        )
        for point in points
        if point.group == "console_scripts"
    }
