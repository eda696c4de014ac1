"""One verifier's decisions: which replies it accepts."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.core.types import Verdict
from verihub.verifiers.catalog import build_verifier

Verdicts = Callable[[Verifier, Callable[[], None]], AsyncIterator[Verdict]]


class Contender(NamedTuple):
    name: str
    entry: Mapping[str, Any]
    at_least: float | None = None
    """The reward with which it accepts a reply, instead of its own word on whether the reply is right."""


@dataclass(frozen=True)
class Graded:
    verdicts: Sequence[Verdict]
    accepted: Sequence[bool | None]
    """Whether each reply was accepted, or None where the verifier failed."""
    rule: str | None
    """Which rewards count as accepted, unless the verifier itself said so of every reply."""
    seconds: float


def graded(contender: Contender, verdicts: Verdicts, at_least: float | None, on_verdict: Callable[[], None]) -> Graded:
    """Have one verifier grade the replies. `at_least` is the threshold for verdicts that are only a number."""
    found: list[Verdict] = []
    starts: list[float] = []

    async def run() -> float:
        with closing(build_verifier(contender.entry)) as verifier:
            await verifier.start()
            async for verdict in verdicts(verifier, lambda: starts.append(time.perf_counter())):
                found.append(verdict)
                on_verdict()
            return time.perf_counter() - starts[0]

    try:
        seconds = asyncio.run(run())
    except InputError as error:
        raise InputError(f"with the verifier {contender.name}: {error}") from None
    return Graded(found, *_decided(found, contender.at_least, at_least), seconds)


def _decided(verdicts: list[Verdict], own: float | None, shared: float | None) -> tuple[list[bool | None], str | None]:
    """The decisions, and their rule. By default a reward must be over half of the full one, so a format bonus fails."""
    numbers = [each.reward for each in verdicts if each.graded and each.reward is not None]
    if (least := shared if own is None else own) is None:
        half = max([1.0, *numbers]) / 2
        least, rule = math.nextafter(half, math.inf), f"over {half:g}"
    else:
        rule = f"of at least {least:g}"

    def is_by_number(verdict: Verdict) -> bool:
        return verdict.graded and verdict.reward is not None and (own is not None or verdict.correct is None)

    accepted = [(each.reward or 0) >= least if is_by_number(each) else each.correct for each in verdicts]
    if not any(map(is_by_number, verdicts)):
        return accepted, None
    return accepted, f"a reward {rule} (its rewards go from {min(numbers):g} to {max(numbers):g})"
