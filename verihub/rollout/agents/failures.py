"""How an agent's episode ended, and whether its failures are the policy's doing or a bug."""

import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from verihub.core.errors import describe
from verihub.core.types import Verdict

logger = logging.getLogger(__name__)

MAX_IN_A_ROW = 512
"""How many episodes may fail in a row, whatever the cause, before the run stops."""
_MAX_WARNINGS = 20


@dataclass(frozen=True)
class AgentEnding:
    kind: Literal["returned", "stopped", "crashed", "error"]
    """A limit ends an episode that is `stopped`. An `error` is none of the policy's doing."""
    reason: str = ""
    text: str | None = None
    verdict: Verdict | None = None
    reached: tuple[float, ...] = ()
    """How far into the agent's code a crash came: the instruction in each of its frames."""


def crash(error: BaseException, function: Callable[..., Any]) -> AgentEnding:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    own = [each for each in steps if code and each.tb_frame.f_code.co_filename == code.co_filename] or steps
    reason = f"the agent raised {describe(error):.400}"
    if own:
        reason += f" ({Path(own[-1].tb_frame.f_code.co_filename).name}, line {own[-1].tb_lineno})"
    if error.__cause__:
        reason += f", from {describe(error.__cause__):.200}"
    return AgentEnding("crashed", reason, reached=tuple(each.tb_lasti for each in own))


@dataclass
class AgentHistory:
    """How one environment's agent has done over all batches."""

    has_worked: bool = False
    failed_in_a_row: int = 0
    _warned: set[object] = field(default_factory=set)

    def warn(self, message: str, kind: object = None) -> None:
        """Log a warning once for each `kind`, which by default is the message."""
        if (kind := kind or message) not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(kind)
            logger.warning("%s", message)


def got_further(trials: Sequence[AgentEnding], crashes: Sequence[AgentEnding]) -> bool:
    """Whether another reply takes the agent past every place where it crashed on the policy's."""
    furthest = max(each.reached for each in crashes)
    return any(each.kind == "returned" or (each.kind == "crashed" and each.reached > furthest) for each in trials)
