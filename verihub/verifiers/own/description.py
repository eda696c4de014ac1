"""What is known of a user's function without calling it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from verihub.core.errors import InputError
from verihub.core.outline import Outline
from verihub.core.usercode import source_file
from verihub.verifiers.extract.forms import literals_of
from verihub.verifiers.own.wrappers import signature_of


def is_async(function: Callable[..., Any]) -> bool:
    inner = function.func if isinstance(function, partial) else function
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


@dataclass(frozen=True)
class Description:
    """A function's signature and files. It refers to nothing in the function's module, so it can be pickled."""

    signature: inspect.Signature
    file: Path | None
    module_file: Path | None
    """The file of the module in which the function was named, which may only import it."""
    is_async: bool
    is_class: bool = False
    outline: Outline | None = None
    """The outline of a function that has no file to read."""

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], module_file: Path | None) -> Self:
        try:
            parameters = signature_of(function).parameters.values()
        except (TypeError, ValueError) as error:
            raise InputError(f"'{name}' is not a Python function: {error}") from None
        bare = [
            each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else None)
            for each in parameters
        ]
        file = source_file(function.func if isinstance(function, partial) else function)
        outline = None if file else Outline(function)
        return cls(
            inspect.Signature(bare), file, module_file or file, is_async(function), inspect.isclass(function), outline
        )

    def takes(self, keyword: str) -> bool:
        parameters = self.signature.parameters
        return keyword in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def literals(self, name: str) -> list[str]:
        """The texts in its source, which may show the form in which it wants an answer."""
        if self.outline:
            return [text for text in self.outline.texts if text.strip() and len(text) <= 80]
        with suppress(SyntaxError, ValueError):
            return list(literals_of(self.file.read_bytes(), name.partition(":")[2])) if self.file else []
        return []
