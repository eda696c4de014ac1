"""The tests' end of the link. It keeps the solution from reaching the tests, and from answering their questions."""

import io
import operator
import sys
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from .libraries import is_data_class
from .link import TESTS, Broken
from .objects import Objects, find
from .proxies import COMPARISONS, OPERATORS, SPECIAL, is_remote
from .wire import Reader, Writer, plain_copy

# Their objects have state that a copy would lose, and no public method that runs code of the caller's choice.
_SERVED_MODULES = frozenset(
    "tempfile queue _queue threading _thread sqlite3 random re csv _csv xml.etree.ElementTree zipfile "  # noqa: SIM905
    "asyncio.queues asyncio.locks".split()
)
_LABELS = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")
# The solution must not pose as a part of the test runner, nor as an array whose methods the tests would believe.
_NEVER_CLAIMED = ("unittest", "pytest", "_pytest", "pluggy", "verihub_inside", "numpy", "pandas")
_SAFE_TO_UNPICKLE = frozenset(
    "builtins.set builtins.frozenset builtins.bytearray builtins.list builtins.dict builtins.int collections.Counter "  # noqa: SIM905
    "collections.OrderedDict collections.defaultdict collections.deque _codecs.encode".split()
)
_STILL_OPAQUE = ("__neg__", "__pos__", "__abs__", "__invert__", "__round__", *OPERATORS)
_AS_NUMBER = tuple(f"__{name}__" for name in ("bool", "int", "float", "complex", "index", "trunc", "floor", "ceil"))


class Guard(Objects):
    """A solution's object is shown a plain value only if the tests built it, from a class that the task asks for.

    Otherwise `result == expected` and `abs(result - expected) < 1e-6` would let it say that it is right.
    """

    own_modules = ("tests",)

    def __init__(self, *, threads: bool) -> None:
        super().__init__(TESTS, threads=threads)
        self.asked_for: set[int] = set()
        """The classes that the task asks for. These sets hold ids, since the solution chooses a stand-in's hash."""
        self._built: set[int] = set()
        self._told: set[int] = set()
        """Results of arithmetic with a plain value, on an object that the tests did not build."""
        self.doubt: str | None = None
        """Why no reply can be graded, if it happens to the task's own solution too."""
        self.not_carried: str | None = None
        """Why no reply can be graded, unless the task's own solution passes."""

    def call(self, function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
        result = super().call(function, args, named)
        if id(function) in self.asked_for and type(result) is function:
            self._built.add(id(result))
        return result

    def special(self, owner: type, name: str, instance: Any, args: tuple[Any, ...]) -> Any:
        is_built, other = id(instance) in self._built, args[0] if args else None
        if name == "__eq__" and instance is other:
            return True
        if not is_built and name == "__contains__":
            return self._contains(owner, instance, other)
        with_plain = (name in COMPARISONS or name in OPERATORS) and not is_remote(other)
        is_told = id(instance) in self._told or id(other) in self._told
        if with_plain and not is_built:
            if not is_told and (data := self._plain(instance)) is not NotImplemented:
                return _apply(name, data, other)
            if name in COMPARISONS or name.endswith("sub__"):
                return NotImplemented
            is_told = True
        if is_told and name in _AS_NUMBER:
            raise TypeError("the result is an object, where the tests need a number")
        result = super().special(owner, name, instance, args)
        if name == "__eq__" and result is not NotImplemented:
            return bool(result) and not self.request("equals_anything", instance)
        if name in _STILL_OPAQUE and result is not NotImplemented:
            if is_told and not is_remote(result):
                raise TypeError("the result is an object, where the tests need a number")
            if is_remote(result) and (is_told or is_built):
                (self._told if is_told else self._built).add(id(result))
        return result

    def _plain(self, instance: Any) -> Any:
        data = self.request("plain", instance)
        return NotImplemented if is_remote(data) else data

    def _contains(self, owner: type, container: Any, item: Any) -> Any:
        if (data := self._plain(container)) is not NotImplemented:
            return item in data
        try:
            items = iter(container)
        except TypeError:
            return super().special(owner, "__contains__", container, (item,))
        return any(item == each for each in items)

    def local_class(self, module: str, path: str) -> type | None:
        if module.partition(".")[0] in _NEVER_CLAIMED or path.startswith("_"):
            return None
        if (module, path) == ("builtins", "generator"):
            return GeneratorType
        # The setup runs on both sides, so each has its classes.
        found = super().local_class("tests" if module == "solution" else module, path)
        is_safe = found not in (None, type) and str(found.__module__).partition(".")[0] not in _NEVER_CLAIMED
        return found if is_safe else None

    def _error_class(self, module: str, name: str) -> type | None:
        known = find(module, name)
        is_error = isinstance(known, type) and issubclass(known, BaseException) and not name.startswith("_")
        return known if is_error and known.__module__.partition(".")[0] not in _NEVER_CLAIMED[:5] else None

    def resolve(self, reader: Reader, tag: str, *parts: Any) -> Any:
        value = super().resolve(reader, tag, *parts)
        self._built.discard(id(value))  # It has come back as a result, as from `return self`.
        return value

    def refer(self, writer: Writer, value: Any) -> Any:
        """The solution trusts this side, so it is sent more: names to import, and pickles."""
        kind = type(value)
        if self.stands_in(value) or issubclass(kind, BaseException):
            return super().refer(writer, value)
        if issubclass(kind, ModuleType):
            return ["named", value.__name__, ""]
        if issubclass(kind, type | FunctionType | BuiltinFunctionType):
            module, path = str(value.__module__), value.__qualname__
            if module != "tests" and find(module, path) is value and not module.startswith(_NEVER_CLAIMED[:5]):
                return ["named", module, path]
            return super().refer(writer, value)
        if kind is property:
            return ["descriptor", "property", writer.encode((value.fget, value.fset, value.fdel))]
        if kind in (staticmethod, classmethod):
            return ["descriptor", kind.__name__, writer.encode((value.__func__,))]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return ["namedtuple", kind.__name__, value._fields, writer.encode(tuple(value))]
        if issubclass(kind, list | dict | set):
            return writer.container(value)
        if issubclass(kind, int | float | str | tuple) and not hasattr(value, "_value_"):
            return writer.encode(plain_copy(value))
        if not (_is_served(value) or hasattr(kind, "__next__") or kind is object) and (pickled := _pickled(value)):
            return ["pickled", pickled.hex()]
        return super().refer(writer, value)

    # With attributes, the solution could walk from any object of the tests' to the tests themselves.

    def perform(self, operation: str, *args: Any) -> Any:
        if operation != "describe" and not (args and self.own.get(id(args[0])) is args[0]):
            self.broken = True
            raise Broken
        return super().perform(operation, *args)

    def do_call(self, function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
        if isinstance(function, type) and function.__module__ != "tests":
            raise TypeError(f"{function.__name__} cannot be called from here")
        return super().do_call(function, args, named)

    def do_special(self, owner: type, name: str, instance: Any, args: tuple[Any, ...]) -> Any:
        if name not in SPECIAL or not isinstance(instance, owner) or self.own.get(id(instance)) is not instance:
            raise AttributeError(name)
        return super().do_special(owner, name, instance, args)

    def do_inherited(self, owner: type, name: str, instance: Any) -> Any:
        raise AttributeError(name)

    def do_getattr(self, owner: Any, name: str) -> Any:
        if name == "__dict__":
            return {key: value for key, value in vars(owner).items() if _may_read(owner, key)}
        if name in _LABELS or _may_read(owner, name):
            return getattr(owner, name)
        is_library_s = not (type(owner).__module__ == "builtins" or _is_served(owner) or callable(owner))
        if is_library_s and not name.startswith("_") and hasattr(type(owner), name):
            self.not_carried = f"a solution cannot use the tests' {type(owner).__name__} object"
        raise AttributeError(name)

    def do_setattr(self, owner: Any, name: str, value: Any) -> None:
        self._require_writable(owner, name)
        setattr(owner, name, value)

    def do_delattr(self, owner: Any, name: str) -> None:
        self._require_writable(owner, name)
        delattr(owner, name)

    def _require_writable(self, owner: Any, name: str) -> None:
        if isinstance(owner, type) or not _may_read(owner, name) or callable(getattr(type(owner), name, None)):
            raise AttributeError(name)


def _apply(name: str, data: Any, other: Any) -> Any:
    word = name.strip("_")
    if word.startswith("r") and word != "rshift":
        word, data, other = word[1:], other, data
    return (divmod if word == "divmod" else getattr(operator, f"__{word}__"))(data, other)


def _is_mock(value: Any) -> bool:
    return (mock := sys.modules.get("unittest.mock")) is not None and issubclass(type(value), mock.NonCallableMock)


def _is_served(value: Any) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    if any(each.__name__ == "TestCase" for each in kind.__mro__):
        return False
    if kind.__module__ == "tests":
        return True
    return kind is not value and (kind.__module__ in _SERVED_MODULES or issubclass(kind, io.IOBase) or _is_mock(value))


def _may_read(owner: Any, name: str) -> bool:
    if type(name) is not str or name.startswith("__") or is_remote(owner):
        return False
    if _is_mock(owner):  # Its record of calls is the tests' evidence.
        return not (
            name.startswith(("_mock", "_spec", "assert"))
            or name == "method_calls"
            or hasattr(type(owner).__base__, name)
        )
    if type(owner) is FunctionType:
        return not hasattr(owner, "mock")
    if type(owner) is GeneratorType:
        return name in ("send", "throw", "close")
    kind = owner if isinstance(owner, type) else type(owner)
    is_public = not name.startswith("_") and "extension" not in name  # SQLite's would load a library.
    return type(owner) is not MethodType and _is_served(owner) and (is_public or kind.__module__ == "tests")


def _pickled(value: Any) -> bytes | None:
    import pickle

    class Whole(pickle.Pickler):
        def persistent_id(self, part: Any) -> None:
            if is_remote(part) or getattr(part, "__module__", None) == "tests":
                raise pickle.PicklingError

    try:
        Whole(file := io.BytesIO()).dump(value)
    except Exception:
        return None
    return file.getvalue()


def unpickle_only_data(guard: Guard) -> None:
    """The tests may load a file that the solution wrote, and a pickle can name any function."""

    def watch(event: str, args: tuple[Any, ...]) -> None:
        if event == "pickle.find_class":
            name = f"{args[0].partition('.')[0]}.{args[1]}"
            if not (name in _SAFE_TO_UNPICKLE or is_data_class(name)):
                guard.doubt = f"the tests may unpickle only plain data, and not {name[:80]}"
                raise TypeError(guard.doubt)

    sys.addaudithook(watch)
