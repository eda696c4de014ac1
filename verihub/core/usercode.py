"""Load the function that a user names as `module:function`, or hands over as an object."""

import hashlib
import importlib
import importlib.util
import itertools
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from verihub.core.containment import IMPORT_SECONDS, call_user
from verihub.core.errors import InputError, describe, unknown_name
from verihub.core.hashing import digest
from verihub.core.outline import Outline

# Functions that were handed over as objects. A notebook's or a script's cannot be imported again.
_GIVEN: dict[tuple[str, Path | None], Callable[..., Any]] = {}
# For each function that `unpack_functions` received, by its id: itself, and its file and hash where it came from.
_RECEIVED: dict[int, tuple[object, Path | None, str]] = {}
# The folders that were added to `sys.path`, with the one that was used last at the end.
_ROOTS: list[Path] = []
LOADED: dict[str, tuple[str, Path | None]] = {}
"""For each module that verihub imported, by its name in `sys.modules`, the arguments of `load_module`."""


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def reference_to(function: Callable[..., Any]) -> tuple[str, Path | None]:
    """The arguments with which `load_function` finds it, here and in a process that is given `pack_functions`.

    One that no import finds by its name has a hash of its code after a `#`, so that two functions never share a name.
    """
    module, path = getattr(function, "__module__", None) or "__main__", source_file(function)
    alone = path is not None and "." not in module and path.stem != "__init__" and not _is_installed(path)
    module, root = (path.stem, path.parent) if path and alone else (module, None)
    name, outline = getattr(function, "__qualname__", type(function).__name__), Outline(function)
    plain = [f"{module}:{name}"] if path and name.isidentifier() and hasattr(function, "__qualname__") else []
    hashed = f"{module}:{name}#{outline.hash[:8]}"
    for reference in itertools.chain(plain, [hashed], (f"{hashed}.{number}" for number in itertools.count(2))):
        holder = Outline(_GIVEN.get((reference, root), function))
        if (holder.hash, holder.state) == (outline.hash, outline.state):
            break
    _GIVEN[reference, root] = function
    return reference, root


def without_copy_number(reference: str) -> str:
    """Strip the number that tells copies of the same code apart, since it differs from process to process."""
    return re.sub(r"(#[0-9a-f]{8})\.\d+$", r"\1", reference)


def edited_functions(old: object, new: object) -> list[str]:
    """List the notebook functions that both settings name, and whose code differs between them."""
    before, now = (
        {(each.partition("#")[0], without_copy_number(each)) for each in _references_in(settings) if "#" in each}
        for settings in (old, new)
    )
    return sorted(name.partition(":")[2] for name, _ in before - now if name in dict(now - before))


def pack_functions(*settings: object) -> bytes:
    """For another process: the functions and classes that these entries or recipes name, and that it cannot import.

    `settings` are plain dicts and lists, at any depth. That process calls `unpack_functions` before it builds them.
    """
    import cloudpickle

    named = {re.sub(r"^.*/|\.py(?=:)", "", text) for text in _references_in(settings)}
    keys = {(each, None) for each in named if each.startswith("__main__:")} | {key for key in _GIVEN if key[0] in named}
    functions = {key: function for key in keys if not _is_importable(key[0], function := load_function(*key))}
    if not functions:
        return b""
    own = {each.__module__ for each in functions.values() if (file := source_file(each)) and not _is_installed(file)}
    with ExitStack() as cleanup:
        for name in own - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            cleanup.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            packed = cloudpickle.dumps({key: (f, source_file(f), source_hash(f)) for key, f in functions.items()})
        except Exception as error:
            raise InputError(
                f"cannot send {', '.join(sorted(repr(name) for name, _ in functions))} to another process: "
                f"{describe(error)}. Open files, locks and connections inside the function, or move it to a module."
            ) from None
    return pickle.dumps(([str(Path(each).absolute()) for each in sys.path], packed))


def unpack_functions(packed: bytes, moved: Mapping[str, str] | None = None) -> None:
    """Let `load_function` find what `pack_functions` packed. `moved` has the roots that have another path here."""
    if not packed:
        return
    folders, functions = pickle.loads(packed)
    sys.path += [each for each in folders if each not in sys.path]  # They may import the caller's other modules.
    for (reference, root), (function, file, revision) in pickle.loads(functions).items():
        _GIVEN[reference, root and Path((moved or {}).get(str(root), root))] = function
        _RECEIVED[id(function)] = function, file, revision


def _references_in(value: object) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _references_in(each)
    elif isinstance(value, str) and is_reference(value):
        yield value


def _is_importable(reference: str, function: Callable[..., Any]) -> bool:
    """Whether another process can import it. Importing a script, or a running module, would repeat its work."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if getattr(module, reference.partition(":")[2], None) is not function or source_file(function) is None:
        return False
    frames = (frame for last in sys._current_frames().values() for frame, _ in traceback.walk_stack(last))
    is_running = any(each.f_globals is vars(module) and each.f_code.co_name == "<module>" for each in frames)
    return function.__module__ != "__main__" and not is_running


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or path.is_relative_to(Path(pickle.__file__).parent)


def load_module(name: str, root: Path | None, wanted_as: str | None = None) -> ModuleType:
    """Import a module from `root`, or else from the installed packages."""
    name = name.removesuffix(".py")
    is_new = name not in sys.modules
    try:
        module = call_user("it", lambda: _import(name, root), IMPORT_SECONDS)
    except InputError as error:
        absent = root and isinstance(error.__cause__, ImportError)
        where = f" (looked in {root} and among installed packages)" if absent else ""
        cause = describe(error.__cause__) if error.__cause__ else error
        raise InputError(f"cannot import '{wanted_as or name}'{where}: {cause}") from error.__cause__
    if is_new or module.__name__ != name:
        LOADED[module.__name__] = name, root
    return module


def belongs_to_caller(reference: str, root: Path | None) -> bool:
    """Whether it is the calling program's own, as a notebook's or a script's is, and may share that one's state."""
    module, _, name = reference.partition(":")
    if (function := _GIVEN.get((reference, root))) is None:
        return module == "__main__"
    module = getattr(function, "__module__", "")
    return module not in LOADED or getattr(sys.modules[module], name, None) is not function


def load_function(reference: str, root: Path | None) -> Callable[..., Any]:
    if (reference, root) in _GIVEN:
        return _GIVEN[reference, root]
    module_name, _, function_name = reference.partition(":")
    if "#" in function_name and module_name == "__main__":
        return _defined_again(reference)
    module = load_module(module_name, root, reference)
    if (reference, root) in _GIVEN:  # Importing the module handed it over.
        return _GIVEN[reference, root]
    functions: dict[str, Callable[..., Any]] = {name: value for name, value in vars(module).items() if callable(value)}
    if function_name not in functions and callable(lazy := getattr(module, function_name, None)):
        return cast(Callable[..., Any], lazy)  # A lazy module, as TRL's are, lists none of its functions.
    if isinstance(listed := vars(module).get(function_name), list | tuple) and all(map(callable, listed)):
        names = ", ".join(f"{module_name}:{getattr(each, '__name__', 'NAME')}" for each in listed)
        raise InputError(f"'{reference}' is a list of functions. For their sum, give the verifier as '[{names}]'")
    if function_name not in functions:
        raise InputError(f"{module_name}: {unknown_name('function', function_name, functions)}")
    return functions[function_name]


def _defined_again(reference: str) -> Callable[..., Any]:
    """Find the notebook function that a stored folder names. This process may define it without registering it."""
    name = reference.partition(":")[2].partition("#")[0]
    if callable(defined := getattr(sys.modules["__main__"], name, None)):
        reference_to(defined)
    wanted = without_copy_number(reference)
    copies = [function for (other, _), function in _GIVEN.items() if without_copy_number(other) == wanted]
    if len(copies) != 1:
        raise InputError(
            f"'{name}' was defined in a notebook, and here it is missing or has changed. Define and register it as it "
            "was, and call verihub from that notebook."
        )
    return copies[0]


def source_file(function: Callable[..., Any]) -> Path | None:
    if id(function) in _RECEIVED:
        return _RECEIVED[id(function)][1]
    path = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
    return Path(path).absolute() if path and Path(path).is_file() else None


def source_hash(function: Callable[..., Any]) -> str:
    """A hash of the file that defines a function, to notice an edit between a run and its resumption.

    Of a notebook's or a script's function it is a hash of the code, since the call that resumes is in the same file.
    """
    if id(function) in _RECEIVED:
        return _RECEIVED[id(function)][2]
    file = source_file(function)
    return file_hash(file) if file and function.__module__ != "__main__" else Outline(function).hash


def file_hash(path: Path | None) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else ""


def _look_in(root: Path) -> None:
    """Put `root` on the import path, and forget modules of the same names from another copy of the project."""
    if str(root) in sys.path and root not in _ROOTS[:-1]:
        return
    others = [each for each in _ROOTS if each != root]
    names = {path.name.removesuffix(".py") for path in root.glob("*")} - {"verihub"} if others else ()
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in names]:
        file, top = Path(getattr(sys.modules[name], "__file__", None) or ""), name.partition(".")[0]
        if any(file == other / f"{top}.py" or file.is_relative_to(other / top) for other in others):
            del sys.modules[name]
    _ROOTS[:] = [*others, root]
    ours = [str(each) for each in reversed(_ROOTS)]
    sys.path[:] = [*(each for each in sys.path if each not in ours), *ours]


def _import(name: str, root: Path | None) -> ModuleType:
    if root is None:
        return importlib.import_module(name)
    _look_in(root)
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
