"""Stand-ins for the other side's objects and classes. They hold no state, and pass everything to the link."""

from collections.abc import Callable
from types import MethodType
from typing import Any

ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift".split()  # noqa: SIM905
OPERATORS = frozenset(f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i"))
COMPARISONS = frozenset(f"__{name}__" for name in ("eq", "lt", "le", "gt", "ge"))
SPECIAL = OPERATORS | COMPARISONS | {
    f"__{name}__"
    for name in "hash str repr format bytes bool int float complex index round trunc floor ceil neg pos abs invert "  # noqa: SIM905
    "len iter next reversed contains getitem setitem delitem enter exit aenter aexit aiter anext await fspath".split()
}  # fmt: skip
# Other names of this form stay here, or numpy and others would let a stand-in take part in a comparison.
DESCRIPTIVE = frozenset(
    f"__{name}__"
    for name in "name qualname module doc dict annotations wrapped slots members abstractmethods".split()  # noqa: SIM905
)

link: Any = None
"""The link of the run in progress."""


def is_remote(value: Any) -> bool:
    return issubclass(type(value), Remote | Mirror)


def _is_local(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name not in DESCRIPTIVE


class Remote:
    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # `isinstance` looks here too.
            return link.known_as(type(self)) or type(self)
        return object.__getattribute__(self, name) if _is_local(name) else link.request("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        link.request("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        link.request("delattr", self, name)

    def __dir__(self) -> Any:
        return link.request("dir", self)

    def __copy__(self) -> Any:
        return link.request("copy", self, False)

    def __deepcopy__(self, memo: Any) -> Any:
        return link.request("copy", self, True)


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return link.call(self, args, tuple(kwargs.items()))


class Method(Remote):
    __call__ = _call

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        described = link.request("parameters", self)
        return Signature([Parameter(name, kind, **dict(more)) for name, kind, more in described])


class Function(Method):
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class _Inherited:
    """What `super()` finds, in a class that extends one of the other side's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        return self if instance is None else link.request("inherited", self._owner, self._name, instance)


class Mirror(type):
    """The type of the other side's classes."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        """Handles a class statement on this side. The class is made beside its bases, and its methods call back."""
        cell = namespace.pop("__classcell__", None)
        made = link.request("subclass", name, bases, tuple(namespace.items()))
        if cell is not None:
            cell.cell_contents = made
        return made

    __call__ = _call
    __setattr__, __delattr__, __dir__ = Remote.__setattr__, Remote.__delattr__, Remote.__dir__
    __hash__ = type.__hash__

    def __getattribute__(cls, name: str) -> Any:
        if _is_local(name) or name in ("mro", "__name__", "__qualname__", "__module__"):
            return type.__getattribute__(cls, name)
        return link.request("getattr", cls, name)

    def __eq__(cls, other: object) -> bool:
        return cls is other or (other is not None and link.known_as(cls, exactly=True) is other)

    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__subclasscheck__(cls, type(instance)) or isinstance(
            instance, link.known_as(cls, exactly=True) or ()
        )

    # An Enum's class is a collection.

    def __iter__(cls) -> Any:
        return iter(link.request("members", cls))

    def __len__(cls) -> int:
        return len(link.request("members", cls))

    def __bool__(cls) -> bool:
        return True

    def __getitem__(cls, key: Any) -> Any:
        return link.request("item", cls, key)


def mirror(name: str, module: str, bases: tuple[type, ...], names: tuple[str, ...]) -> type:
    namespace: dict[str, Any] = {"__module__": module}

    def special(method: str) -> Callable[..., Any]:
        return lambda self, *args: link.special(made, method, self, args)

    for each in names:
        if each in SPECIAL:
            namespace[each] = special(each)
        elif each == "__call__":
            namespace[each] = _call
        elif each == "__init__" or not each.startswith("__"):
            namespace[each] = _Inherited()
    if "__await__" in namespace:
        namespace["__await__"] = lambda self: link.awaited(self).__await__()
    made: type = type.__new__(Mirror, name, bases or (Remote,), namespace)
    return made


class ErrorMirror(type):
    """The type of the other side's exception classes. They are real ones, since `except` takes nothing else."""

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return _call(cls, *args, **kwargs) if link.stands_in(cls) else super().__call__(*args, **kwargs)


def error_mirror(name: str, bases: tuple[type, ...]) -> type:
    def attribute(self: Any, name: str) -> Any:
        if name.startswith("_") or not link.stands_in(self):
            raise AttributeError(name)
        return link.request("getattr", self, name)

    def text(self: Any) -> str:
        return str(link.request("text", self)) if link.stands_in(self) else BaseException.__str__(self)

    return ErrorMirror(name, bases, {"__getattr__": attribute, "__str__": text})
