"""The files and packages that a user's module imports, found by reading it. None of it is run."""

import ast
import functools
import importlib.metadata
import importlib.util
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ENTRY_POINT_GROUP = "verihub.environments"
_VAST = ("torch", "transformers", "vllm", "ray", "deepspeed")
"""Even if one is installed from a checkout, only its version is taken. Reading it would delay every run."""


@dataclass
class Imports:
    files: dict[Path, Path | None] = field(default_factory=dict)
    """Each file that pip could not fetch. One that lies outside the user's folder maps to its top package."""
    packages: set[str] = field(default_factory=set)
    """The names of the installed distributions that are imported."""
    unknown: set[str] = field(default_factory=set)
    """The modules that were given to `add`, and could not be found."""

    def add(self, module: str, root: Path | None) -> None:
        """Add a module and all that it imports, looking where `load_module` does."""
        if root and (file := root / f"{module}.py").is_file():
            self.add_script(file)
            self.packages.update(_plugins().get(module, ()))
        elif not self._follow(module, root):
            self.unknown.add(module)

    def add_script(self, file: Path) -> None:
        self._read(file, file.parent, file.parent, None)

    def _follow(self, module: str, root: Path | None) -> bool:
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top == "verihub":
            return True
        self.packages.update(_plugins().get(top, ()))
        if root and (files := list(_files_of(module, root))):
            for file in files:
                self._read(file, root, root, None)
            return True
        if not top.isidentifier() or not (origin := _origin(top)):
            return False
        self.packages.update(providers := _plugins().get(top) or _distributions().get(top, []))
        if all(map(is_read_from_its_folder, providers)):
            for file in _files_of(module, origin.parent):
                self._read(file, origin.parent, root, origin)
        return True

    def _read(self, file: Path, base: Path, root: Path | None, origin: Path | None) -> None:
        if file in self.files:
            return
        self.files[file] = origin
        for name in _imported(syntax_of(file), ".".join(file.relative_to(base).parts[:-1])):
            self._follow(name, root)


def syntax_of(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError, OSError):  # Importing it reports the fault.
        return ast.Module([], [])


def is_read_from_its_folder(package: str) -> bool:
    """Whether it was installed from a folder of this machine, so that its name and version cannot fetch it."""
    if package in _VAST:
        return False
    with suppress(importlib.metadata.PackageNotFoundError, ValueError):
        return "dir_info" in json.loads(importlib.metadata.distribution(package).read_text("direct_url.json") or "{}")
    return False


def packages_of_plugin(module: str) -> list[str]:
    return _plugins().get(module.partition(".")[0], [])


def _imported(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError):
                    parent = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{parent}.{each.name}" for each in names)  # Each may be a module itself.
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                [ast.Constant(str(name)), *_],
            ) if not name.startswith("."):
                yield name


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    """Yield the files of a module and of its parent packages. A folder without `__init__.py` is a package too."""
    for part in filter(str.isidentifier, module.split(".")):
        if (marker := folder / part / "__init__.py").is_file():
            yield marker
        elif (file := folder / f"{part}.py").is_file():
            yield file
            return
        folder /= part


def _origin(top: str) -> Path | None:
    """The file or folder of a module that is not inside another."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin)
            return Path(place).absolute() if place else None
    return None


@functools.cache
def _plugins() -> dict[str, list[str]]:
    """Map each plugin's top module to its distribution. An editable install may list no module but that one."""
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {point.module.partition(".")[0]: [point.dist.name] for point in points if point.dist}


_distributions = functools.cache(importlib.metadata.packages_distributions)
