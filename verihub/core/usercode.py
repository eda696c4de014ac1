"""Load the function that a user names as `module:function`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from verihub.core.errors import InputError, describe, unknown_name
from verihub.core.hashing import digest


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def load_function(reference: str, root: Path | None) -> Callable[..., Any]:
    """Look for the module in `root` first, then among the installed ones."""
    module_name, _, function_name = reference.partition(":")
    try:
        module = _import(module_name.removesuffix(".py"), root)
    except Exception as error:
        where = f" (looked in {root} and among installed packages)" if isinstance(error, ImportError) else ""
        raise InputError(f"cannot import '{reference}'{where}: {describe(error)}") from error
    functions: dict[str, Callable[..., Any]] = {name: value for name, value in vars(module).items() if callable(value)}
    if function_name not in functions:
        raise InputError(f"{module_name}: {unknown_name('function', function_name, functions)}")
    return functions[function_name]


def source_hash(function: Callable[..., Any]) -> str:
    """A hash of the file that defines a function, to notice an edit between a run and its resumption."""
    path = getattr(sys.modules.get(function.__module__), "__file__", None)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else ""


def _import(name: str, root: Path | None) -> ModuleType:
    if root is None:
        return importlib.import_module(name)
    if str(root) not in sys.path:
        sys.path.append(str(root))  # The module may import its neighbours.
    path = root / f"{name}.py"
    if not path.is_file():
        importlib.invalidate_caches()
        return importlib.import_module(name)
    # A name of its own, so that two folders' checks.py, or a user's code.py, clash with nothing.
    unique_name = f"verihub_user_{digest(path)[:8]}_{name}"
    if unique_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(unique_name, path)
        assert spec and spec.loader
        module = sys.modules[unique_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[unique_name]
            raise
    return sys.modules[unique_name]
