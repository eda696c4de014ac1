"""Objects that stay on their own side: how each crosses as a reference, and what the other side may ask of it."""

import sys
from copy import copy, deepcopy
from types import BuiltinFunctionType, CoroutineType, FunctionType, MethodType
from typing import Any

from . import proxies
from .libraries import class_named, is_data_class, name_of
from .link import Link
from .proxies import SPECIAL, Function, Method, error_mirror, mirror
from .wire import DATA_TYPES, Reader, Writer

_IS_ASYNC = 0x80  # A flag of a function's code.
_POLL_SECONDS = 0.001
_QUICK_POLLS = 20
_SAY_NOTHING = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_KEPT_OUTSIDE_ARGS = ("filename", "name", "value")


def find(module: str, path: str) -> Any:
    """What a module that is already loaded holds under a dotted name. Looking runs none of its code."""
    found: Any = sys.modules.get(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, "__dict__", {}).get(name)
    return found


class Objects(Link):
    own_modules: tuple[str, ...]

    def __init__(self, side: int, *, threads: bool) -> None:
        super().__init__(side, threads=threads)
        proxies.link = self
        self.own: dict[int, Any] = {}
        self._stand_ins: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._ancestry: dict[int, tuple[tuple[str, str], ...]] = {}
        self._tasks: dict[int, Any] = {}
        self._loop: Any = None

    # What stand-ins ask for.

    def stands_in(self, value: Any) -> bool:
        return id(value) in self._numbers

    def call(self, function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
        return self.request("call", function, args, named)

    def special(self, owner: type, name: str, instance: Any, args: tuple[Any, ...]) -> Any:
        return self.request("special", owner, name, instance, (*args[:2], None) if name.endswith("exit__") else args)

    def local_class(self, module: str, path: str) -> type | None:
        found = find(module, path)
        return found if type.__instancecheck__(type, found) and not proxies.is_remote(found) else None

    def known_as(self, kind: type, *, exactly: bool = False) -> type | None:
        """Returns the nearest ancestor of the other side's class that this side has too."""
        ancestry = self._ancestry.get(id(kind), ())[: 1 if exactly else None]
        return next(filter(None, (self.local_class(*name) for name in ancestry)), None)

    async def awaited(self, awaitable: Any) -> Any:
        """Awaits an object in the other side's event loop, step by step, so that several can wait for each other."""
        import asyncio

        polls = 0
        while not (result := self.request("step", awaitable)):
            try:
                await asyncio.sleep(_POLL_SECONDS if (polls := polls + 1) > _QUICK_POLLS else 0)
            except asyncio.CancelledError:
                self.request("cancel", awaitable)
        return result[0]

    # References.

    def refer(self, writer: Writer, value: Any) -> Any:
        if (number := self._numbers.get(id(value))) is not None:
            return ["yours", number]
        kind = type(value)
        self.own[number := id(value)] = value
        if kind is FunctionType:
            return (
                ["async function", number, value.__name__]
                if value.__code__.co_flags & _IS_ASYNC
                else ["function", number]
            )
        if kind is MethodType or kind is BuiltinFunctionType:
            return ["method", number]
        if kind is CoroutineType:
            return ["coroutine", number]
        if issubclass(kind, type):
            return self._refer_to_class(writer, value)
        if issubclass(kind, BaseException):
            held = {name: getattr(value, name, None) for name in _KEPT_OUTSIDE_ARGS if hasattr(kind, name)}
            held = {name: each for name, each in held.items() if each is not None} | vars(value)
            return ["error", number, writer.encode((kind, value.args, tuple(held.items()), value.__cause__))]
        self.own[id(kind)] = kind
        return ["object", number, id(kind)]

    def _refer_to_class(self, writer: Writer, kind: type) -> list[Any]:
        if DATA_TYPES.get(kind.__name__) is kind or is_data_class(name_of(kind)):
            return ["data class", name_of(kind)]
        if issubclass(kind, BaseException):
            bases = tuple(base for base in kind.__bases__ if issubclass(base, BaseException))
            return ["error class", id(kind), kind.__module__, kind.__name__, writer.encode(bases)]
        return ["class", id(kind)]

    def resolve(self, reader: Reader, tag: str, *parts: Any) -> Any:
        number = parts[0]
        if tag == "yours":
            return self.own[number]
        if tag == "data class":
            return class_named(number) if is_data_class(number) else DATA_TYPES[number.partition(".")[2]]
        # What an exception holds is read even if it is known, since the rest of the message may point into it.
        held = reader.decode(parts[-1]) if tag.startswith("error") else None
        if number in self._stand_ins:
            return self._stand_ins[number]
        if tag == "error class":
            if (known := self._error_class(*parts[1:3])) is not None:
                return known
            if not (held and all(issubclass(base, BaseException) for base in held)):
                raise TypeError("not an exception")
            return self._adopt(number, error_mirror(parts[2], held))
        if tag == "error":
            return self._adopt(number, _error(*held))  # type: ignore[misc]
        if tag == "class":
            return self._mirror(number)
        kind = self._mirror(parts[1]) if tag == "object" else Function if tag == "function" else Method
        stand_in = self._adopt(number, object.__new__(kind))
        if tag == "coroutine":
            return self._adopt(number, self.awaited(stand_in))
        return self._adopt(number, _async_function(stand_in, parts[1])) if tag == "async function" else stand_in

    def _error_class(self, module: str, name: str) -> type | None:
        known = None if module in ("tests", "solution") else self.local_class(module, name)
        return known if known is not None and issubclass(known, BaseException) else None

    def _adopt(self, number: int, stand_in: Any) -> Any:
        self._stand_ins[number], self._numbers[id(stand_in)] = stand_in, number
        self.own[id(stand_in)] = stand_in  # Its id must not pass to another object.
        return stand_in

    def _mirror(self, number: int) -> Any:
        if number not in self._stand_ins:
            name, module, bases, names, ancestry = self.request("describe", number)
            if not all(type(base) is proxies.Mirror for base in bases):
                raise TypeError("not a class of the other side's")
            if number not in self._stand_ins:  # Another thread may have asked too.
                self._ancestry[id(self._adopt(number, mirror(name, module, bases, names)))] = ancestry
        return self._stand_ins[number]

    # What the other side may ask.

    def do_describe(self, number: int) -> tuple[Any, ...]:
        kind = self.own[number]
        bases = tuple(base for base in kind.__bases__ if base.__module__ in self.own_modules)
        mirrored = {ancestor for base in bases for ancestor in base.__mro__}
        names = {name for each in kind.__mro__ if each not in mirrored for name in vars(each)}
        names = names if kind.__module__ in self.own_modules else names & {*SPECIAL, "__call__"}
        ancestors = [each for each in kind.__mro__ if name_of(each) not in _SAY_NOTHING]
        ancestry = tuple((str(each.__module__), each.__qualname__) for each in ancestors)
        return kind.__name__, str(kind.__module__), bases, tuple(names), ancestry

    def do_call(self, function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
        return function(*args, **dict(named))

    def do_special(self, owner: type, name: str, instance: Any, args: tuple[Any, ...]) -> Any:
        return _bound(owner, name, instance)(*args)

    def do_inherited(self, owner: type, name: str, instance: Any) -> Any:
        return _bound(owner, name, instance)

    def do_getattr(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        return dict(value) if name == "__dict__" and isinstance(owner, type) else value

    def do_setattr(self, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, value)

    def do_delattr(self, owner: Any, name: str) -> None:
        delattr(owner, name)

    def do_dir(self, owner: Any) -> tuple[str, ...]:
        return tuple(dir(owner))

    def do_text(self, value: Any) -> str:
        return str(value)

    def do_copy(self, value: Any, deep: bool) -> Any:
        return deepcopy(value) if deep else copy(value)

    def do_members(self, kind: Any) -> tuple[Any, ...]:
        return tuple(kind)

    def do_item(self, kind: Any, key: Any) -> Any:
        item = kind[key]
        return kind if getattr(item, "__origin__", None) is kind else item

    def do_parameters(self, function: Any) -> tuple[Any, ...]:
        from inspect import signature

        return tuple(
            (each.name, int(each.kind), tuple((key, value) for key, value in more if value is not each.empty))
            for each in signature(function).parameters.values()
            for more in [(("default", each.default), ("annotation", each.annotation))]
        )

    def do_step(self, awaitable: Any) -> tuple[Any, ...]:
        import asyncio

        running = asyncio._get_running_loop()
        self._loop = self._loop or running or asyncio.new_event_loop()
        if self._loop.is_closed():
            self._loop = running or asyncio.new_event_loop()
        if id(awaitable) not in self._tasks:
            self._tasks[id(awaitable)] = asyncio.ensure_future(awaitable, loop=running or self._loop)
        task = self._tasks[id(awaitable)]
        if running is None:
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
        return (task.result(),) if task.done() else ()

    def do_cancel(self, awaitable: Any) -> None:
        self._tasks[id(awaitable)].cancel()


def _bound(owner: type, name: str, instance: Any) -> Any:
    found = next(vars(each)[name] for each in owner.__mro__ if name in vars(each))
    if found is None:
        raise TypeError(f"'{owner.__name__}' object does not support {name}")
    return found.__get__(instance, type(instance)) if hasattr(type(found), "__get__") else found


def _async_function(remote: Any, name: str) -> Any:
    async def function(*args: Any, **kwargs: Any) -> Any:
        return await remote(*args, **kwargs)

    function.__name__ = name
    return function


def _error(kind: Any, args: tuple[Any, ...], held: tuple[Any, ...], cause: Any) -> BaseException:
    base: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    error: BaseException = base.__new__(kind, *args)
    try:
        base.__init__(error, *args)
    except TypeError:
        error.args = args
    for name, value in held:
        if name in _KEPT_OUTSIDE_ARGS or not (name.startswith("__") or hasattr(kind, name)):
            setattr(error, name, value)
    if cause is not None:
        error.__cause__ = cause
    return error
