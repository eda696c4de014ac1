"""A user's `check(task, reply)` as a verifier."""

import asyncio
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from verihub.core.errors import InputError, VerifierError, describe
from verihub.core.protocols import Verifier
from verihub.core.types import Task, Verdict
from verihub.core.usercode import source_hash


class UserFunction:
    """A plain or async function of a task and one more argument. Its exceptions become `VerifierError`."""

    def __init__(self, name: str, function: Callable[..., Any], argument: str, options: Mapping[str, Any]) -> None:
        try:
            inspect.signature(function).bind("task", argument, **options)
        except TypeError as error:
            arguments = ", ".join(["task", argument, *(f"{key}=..." for key in options)])
            raise InputError(f"'{name}' cannot be called with ({arguments}): {error}") from None
        self._name, self._function, self._options = name, function, options

    async def __call__(self, task: Task, argument: object) -> Any:
        try:
            if inspect.iscoroutinefunction(self._function):
                result = self._function(task, argument, **self._options)
            else:
                result = await asyncio.to_thread(self._function, task, argument, **self._options)
            return await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise VerifierError(f"'{self._name}' raised {describe(error)}") from error


class FunctionVerifier(Verifier):
    def __init__(self, name: str, check: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._name, self._check = name, UserFunction(name, check, "reply", options)
        self.revision = source_hash(check)

    async def score(self, task: Task, reply: str) -> Verdict:
        result = await self._check(task, reply)
        if isinstance(result, Verdict):
            return result
        if isinstance(result, bool | np.bool_):
            return Verdict.right(reply) if result else Verdict.wrong(reply)
        if isinstance(result, numbers.Real) and math.isfinite(result):
            return Verdict(reward=float(result), extracted=reply)
        raise VerifierError(f"'{self._name}' returned {result!r:.80}, not a bool, a finite number or a Verdict")
