"""One call of a user's function, and how it went. The sandbox imports this too, so it needs little of verihub."""

import dis
import inspect
import math
import numbers
import reprlib
import socket
import sys
import urllib.error
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from types import FrameType
from typing import Any, Literal

from verihub.core.errors import VerifierError, describe
from verihub.core.types import Reply, Task, Verdict
from verihub.verifiers.own.conventions import Convention, Notes, scalar

MAX_REWARD = 1e15
"""Sums and squares of such rewards are still finite in 32 bits."""
MAX_PARTS = 256
DOES_NOT_APPLY = "the reward function gave None, so it does not apply to this reply"

CodeLocation = tuple[str, int]
"""A file and a line."""

_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror, urllib.error.URLError)
_STATUSES_OF_A_REQUEST = (400, 413, 414, 422)


@dataclass(frozen=True)
class Call:
    task: Task
    argument: str | list[str] | tuple[Reply, ...]
    """A checker's reply, an interaction's replies as a list, or a group as a tuple."""
    options: Mapping[str, Any]
    watch: CodeLocation | None = None
    convention: Convention = field(default_factory=Convention)
    on_main_thread: bool = False
    """TRL and verl call a plain function there, one call at a time, so it may set alarms as math-verify does."""


@dataclass(frozen=True)
class Outcome:
    kind: Literal["returned", "failed", "outage", "hung", "ended", "wants_messages"]
    """An outage is a failure that no reply can have caused."""
    value: Any = None
    """A verdict's fields, a list of those for a group, or an interaction's text."""
    problem: str = ""
    site: CodeLocation | None = None
    """The line of the function's own file that failed. It is None if that line is a `raise`."""
    passed: bool = False
    """Whether the call ran the line that was watched."""


_watched: ContextVar[tuple[CodeLocation, list[bool]] | None] = ContextVar("watched", default=None)


def attempt(function: Callable[..., Any], call: Call, finish: Callable[[Any], Any]) -> Outcome:
    """`finish` waits for what an async function returns."""
    passes: list[bool] = []
    watched = (call.watch, passes) if call.watch else None
    notes = Notes()

    async def caught(result: Awaitable[Any]) -> Outcome:
        _watch(watched)
        try:
            return read_result(await result, call, passes, notes)
        except BaseException as error:  # An event loop would end on some of these.
            return read_failure(error, function)

    _watch(watched)
    try:
        if call.convention.kind == "positional":
            result = function(call.task, call.argument, **call.options)
        else:
            result = function(**{**call.convention.keywords(call.task, _replies(call), notes), **call.options})
        is_async = inspect.isawaitable(result)
        outcome: Outcome = finish(caught(result)) if is_async else read_result(result, call, passes, notes)
    except BaseException as error:
        outcome = read_failure(error, function)
    return Outcome("wants_messages") if notes.wants_messages else outcome


def _replies(call: Call) -> Sequence[Reply]:
    assert isinstance(call.argument, Reply | tuple)
    return call.argument if isinstance(call.argument, tuple) else [call.argument]


def _watch(watched: tuple[CodeLocation, list[bool]] | None) -> None:
    _watched.set(watched)
    if watched:
        sys.settrace(_trace)


def _trace(frame: FrameType, event: str, argument: object) -> Any:
    if (watched := _watched.get()) is None or frame.f_code.co_filename != watched[0][0]:
        return None
    if event == "line" and frame.f_lineno == watched[0][1]:
        watched[1].append(True)
        return None
    return _trace


def read_result(result: Any, call: Call, passes: list[bool], notes: Notes | None = None) -> Outcome:
    if call.convention.is_foreign:
        replies = _replies(call)
        is_a_list = call.convention.is_batched and not isinstance(result, str | Mapping) and hasattr(result, "__iter__")
        rewards = list(result) if is_a_list else [] if call.convention.is_batched else [result]
        if len(rewards) == len(replies):
            found = [_foreign_fields(each, at, call, notes or Notes()) for at, each in enumerate(rewards)]
            if all(found):
                return Outcome("returned", found if isinstance(call.argument, tuple) else found[0], passed=bool(passes))
        one = "a finite number or None" if call.convention.kind == "trl" else "a finite number or a dict with a `score`"
        wanted = f"a list of {len(replies)}, each {one}" if call.convention.is_batched else one
    elif isinstance(call.argument, str):
        if value := _verdict_fields(result, call.argument):
            return Outcome("returned", value, passed=bool(passes))
        wanted = f"a bool, a finite number of at most {MAX_REWARD:g} in size, or a Verdict of such numbers"
    elif result is None or isinstance(result, str):
        return Outcome("returned", result and "".join(result), passed=bool(passes))  # A subclass may not travel.
    else:
        wanted = "a text or None"
    is_huge = isinstance(result, int) and result.bit_length() > 128
    return Outcome("failed", problem=f"returned {'a huge integer' if is_huge else reprlib.repr(result)}, not {wanted}")


def _foreign_fields(reward: Any, place: int, call: Call, notes: Notes) -> dict[str, Any] | None:
    """The verdict that TRL's or verl's reward for one reply stands for. TRL takes NaN as it takes None."""
    reply, is_trls, reward = _replies(call)[place], call.convention.kind == "trl", scalar(reward)
    if is_trls and (reward is None or (isinstance(reward, float) and math.isnan(reward))):
        return _verdict_fields(Verdict.error(DOES_NOT_APPLY), reply)
    told = {name: values[place] for name, values in notes.columns.items() if place < len(values)}
    if isinstance(reward, Mapping) and not is_trls:
        told = {str(name): scalar(value) for name, value in reward.items()}
        reward = told.pop("score", None)
    if (found := _verdict_fields(reward, reply)) is None or found["reward"] is None:
        return found
    parts = {name: value for name, value in told.items() if isinstance(value, int | float) and abs(value) <= MAX_REWARD}
    reason = ", ".join(f"{name}: {value!s:.200}" for name, value in told.items() if name not in parts)
    verdict = replace(Verdict(**found), reason=reason or found["reason"], parts=found["parts"] | notes.metrics | parts)
    is_told = not is_trls and parts.get("acc") in (0, 1)
    return _verdict_fields(replace(verdict, correct=bool(parts["acc"])) if is_told else verdict, reply)


def _verdict_fields(result: Any, reply: str) -> dict[str, Any] | None:
    if isinstance(result, bool | getattr(sys.modules.get("numpy"), "bool_", bool)):
        result = Verdict.right(reply) if result else Verdict.wrong(reply)
    elif isinstance(result, numbers.Real) and abs(result) <= MAX_REWARD:  # type: ignore[operator]
        result = Verdict(reward=float(result), extracted=reply)
    if not isinstance(result, Verdict) or not is_in_bounds(result):
        return None
    return {each.name: getattr(result, each.name) for each in fields(Verdict)} | {"parts": dict(result.parts or {})}


def is_in_bounds(verdict: Verdict) -> bool:
    parts = dict(verdict.parts or {})
    return len(parts) <= MAX_PARTS and all(abs(each) <= MAX_REWARD for each in (verdict.reward or 0, *parts.values()))


def read_failure(error: BaseException, function: Callable[..., Any]) -> Outcome:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    files = [step.tb_frame.f_code.co_filename for step in steps]
    own = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", None)
    own = own if own in files else next((file for file in files if file != __file__), None)
    last = next((step for step, file in zip(steps[::-1], files[::-1], strict=True) if file == own), None)
    problem, site = f"raised {describe(error):.300}", None
    if last and own:
        problem += f" (line {last.tb_lineno})"
        only_raises = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
        site = None if only_raises or not isinstance(error, Exception) else (own, last.tb_lineno)
    # A name or an import that the source lacks is a bug. A reply that is executed fails in a file of its own.
    is_bug = type(error) in (NameError, ImportError, ModuleNotFoundError) and last is steps[-1]
    is_outage = is_bug or any(map(_is_from_a_service, _with_causes(error)))
    return Outcome("outage" if is_outage else "failed", problem=problem, site=site)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):
        if error:
            yield error
            error = error.__cause__ or error.__context__


def _is_from_a_service(error: BaseException) -> bool:
    """Whether the error is an outage. A refusal of one request, such as for its length, may be the reply's fault."""
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    if status := next((each for each in statuses if isinstance(each, int) and 400 <= each < 600), None):
        return status not in _STATUSES_OF_A_REQUEST
    return isinstance(error, (VerifierError, *_NETWORK_ERRORS))
