"""Where registry files are. This module is light enough for `import verihub`."""

import functools
import importlib.metadata
import importlib.util
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from verihub.core.imports import ENTRY_POINT_GROUP

BUILT_IN = Path(__file__).parents[2] / "registry.yaml"
REGISTERED: dict[str, dict[str, Any]] = {}
"""The entries that `verihub.register` has made in this process."""


def own_registry(registry: str | os.PathLike[str] | None = None) -> Path | None:
    """The registry file that is named, or else ./registry.yaml if it is there."""
    own = Path(registry or "registry.yaml").expanduser().absolute()
    return own if (registry or own.is_file()) and own != BUILT_IN else None


@functools.cache
def plugins() -> list[str]:
    """The modules that installed packages name as holding environments."""
    return sorted({point.module for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)})


def ids_in(path: Path) -> list[Any]:
    """The ids in a registry file. The built-in file is read by pattern, so `import verihub` needs no YAML parser."""
    if path == BUILT_IN:
        return re.findall(r"(?m)^  (\S+):$", path.read_text("utf-8"))
    from verihub.core.yamlfile import read_yaml

    return list(read_yaml(path).get("environments") or ())


def plugin_folders() -> dict[Path, str]:
    """The folder of each plug-in that is a package, with its module's name."""
    folders: dict[Path, str] = {}
    for name in plugins():
        with suppress(Exception):  # Importing it reports the fault.
            spec = importlib.util.find_spec(name)
            folders |= {Path(folder): name for folder in (spec and spec.submodule_search_locations) or ()}
    return folders


def packaged_registries() -> list[Path]:
    """The built-in file, then the registry.yaml of each plug-in that has one."""
    files = [BUILT_IN, *(folder / "registry.yaml" for folder in plugin_folders())]
    return [file for file in files if file.is_file()]
