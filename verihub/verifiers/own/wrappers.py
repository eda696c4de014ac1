"""The signature of a `(*args, **kwargs)` wrapper, which only the functions that it wraps can show."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from verihub.verifiers.own.conventions import Convention

_MAX_DEPTH = 8


def is_opaque(signature: inspect.Signature) -> bool:
    kinds = [each.kind for each in signature.parameters.values()]
    return kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]


def signature_of(function: Callable[..., Any], depth: int = 0) -> inspect.Signature:
    """The function's signature, or that of the TRL or verl function to which it passes its arguments."""
    own = inspect.signature(function)
    if not (is_opaque(own) and inspect.isfunction(function)) or depth > _MAX_DEPTH:
        return own
    inner = []
    for each in _enclosed(function) if _unpacks(function.__code__) else ():
        with suppress(TypeError, ValueError):
            inner.append(signature_of(each, depth + 1))
    kinds = {Convention.of(each, ()).kind for each in inner}
    if kinds == {"trl"} and len(inner) > 1:  # Together they need all that TRL passes.
        return own.replace(parameters=list(own.parameters.values())[1:])
    return inner[0] if len(kinds) == 1 and Convention.of(inner[0], ()).is_foreign else own


def _unpacks(code: Any) -> bool:
    """Whether it, or a comprehension in it, makes a call with `*` or `**`."""
    is_here = any(each.opname == "CALL_FUNCTION_EX" for each in dis.get_instructions(code))
    return is_here or any(_unpacks(each) for each in code.co_consts if inspect.iscode(each))


def _enclosed(function: Any) -> Iterator[Callable[..., Any]]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            held = cell.cell_contents
            for each in held if isinstance(held, list | tuple) else [held]:
                if callable(each) and each is not function and not inspect.isclass(each):
                    yield each
