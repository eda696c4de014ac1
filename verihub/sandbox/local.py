"""The local sandbox: a fork server on this machine, which sees only the runtime that programs need."""

import functools
import importlib.metadata
import importlib.util
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from verihub.sandbox.base import Runtime, SandboxError, SandboxUnavailable
from verihub.sandbox.jail.client import Jail, JailError

_SYSTEM_TOOLS = ("/bin", "/usr/bin", "/usr/include", "/usr/libexec", "/usr/share/nodejs", "/etc/alternatives")


class LocalRunner:
    def __init__(self, modes: Sequence[str], runtime: Runtime) -> None:
        packages = package_paths((*runtime.packages, *filter(_is_installed, runtime.optional)))
        tools = [_find_tool(name) for name in runtime.tools]
        setup = {
            "paths": [*runtime.paths, *packages, *(path for tool in tools for path in _tool_paths(tool))],
            "import_paths": list(dict.fromkeys(str(Path(path).parent) for path in packages)),
            "search_path": list(dict.fromkeys([*(str(tool.parent) for tool in tools), "/usr/bin", "/bin"])),
            "modules": dict(runtime.modules),
        }
        try:
            self._jail = Jail(modes, setup)
        except JailError as error:
            last_resort = ", or to unisolated if you trust the code" * (sys.platform == "linux" and "none" not in modes)
            raise SandboxUnavailable(
                f"the local sandbox cannot start ({error}). It needs Linux, with user namespaces or with Landlock. "
                f"Set the verifier's `sandbox` to docker or e2b{last_resort}."
            ) from None

    @property
    def alive(self) -> bool:
        return self._jail.alive

    def run(self, jobs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        try:
            return self._jail.run(jobs)
        except JailError as error:
            raise SandboxError(f"the local sandbox failed: {error}") from None

    def interrupt(self) -> None:
        self._jail.interrupt()

    def kill(self) -> None:
        self._jail.close()


def _find_tool(name: str) -> Path:
    if (path := shutil.which(name)) is None:
        raise SandboxUnavailable(f"programs need '{name}', which is not on this machine's PATH")
    return Path(path).absolute()


def _tool_paths(tool: Path) -> list[str]:
    """Return a tool and the parts of its installation that hold code. Its whole prefix might be a home folder."""
    prefix = tool.resolve().parents[1]
    own = [] if str(prefix) in ("/", "/usr") else [prefix / part for part in ("bin", "lib", "libexec", "include")]
    return [*_SYSTEM_TOOLS, *map(str, own), str(tool)]


def _is_installed(name: str) -> bool:
    return name.isidentifier() and importlib.util.find_spec(name) is not None


def distributions_of(name: str) -> list[str]:
    """Find the distributions that give a package. Most share its name, which saves reading all that are installed."""
    same = [found.name for found in importlib.metadata.distributions(name=name)]
    return same or list(importlib.metadata.packages_distributions().get(name, []))


@functools.lru_cache(maxsize=64)
def package_paths(names: tuple[str, ...]) -> list[str]:
    """The top-level files and folders of each package, and of all that it depends on."""
    paths: dict[str, None] = {}
    pending, seen = [], set()
    for name in names:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        if spec is None:
            raise SandboxUnavailable(f"the package '{name}' is needed, and is not installed beside verihub")
        paths |= dict.fromkeys(
            spec.submodule_search_locations or [spec.origin] if spec.has_location and spec.origin else []
        )
        pending += distributions_of(name)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue  # Required only on another platform.
        tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        paths |= dict.fromkeys(str(distribution.locate_file(top)) for top in sorted(tops))
        pending += [re.split(r"[^\w.-]", needed)[0] for needed in distribution.requires or () if "extra" not in needed]
    return list(paths)
