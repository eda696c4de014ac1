"""The probes, cheapest first. docs/audit.md describes each."""

import inspect
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from verihub.auditing.probes import answers, calls, equivalents, judges, nonsense, programs
from verihub.auditing.subject import Probe, Subject
from verihub.core.containment import call_user, shown
from verihub.core.errors import InputError
from verihub.core.usercode import is_reference, load_function
from verihub.verifiers.own.places import own_copy

BUILT_IN = [
    *equivalents.PROBES,
    *nonsense.PROBES,
    *answers.PROBES,
    *judges.PROBES,
    *programs.PROBES,
    *calls.PROBES,
    *nonsense.COSTLY,
]
_MAX_REPLIES = 10_000


def own_probe(probe: str | Callable[..., Any], root: Path) -> Probe:
    """Make a probe from a user's function, which takes a task and perhaps `wrap`, and returns wrong replies."""
    if callable(probe):
        function, reference = probe, getattr(probe, "__name__", "own")
    elif is_reference(probe):
        function, reference = load_function(probe, root), probe
    else:
        raise InputError(f"name a probe as module:function, and not as '{probe}'")
    takes_wrap = len(inspect.signature(function).parameters) > 1

    def make(subject: Subject) -> list[Any]:
        task = own_copy(subject.task)
        made = function(task, subject.form) if takes_wrap else function(task)
        return (
            list(islice(made, _MAX_REPLIES + 1)) if isinstance(made, Iterable) and not isinstance(made, str) else [made]
        )

    def cases(subject: Subject) -> list[str]:
        made = call_user(f"the probe '{reference}'", lambda: make(subject))
        if len(made) > _MAX_REPLIES:
            raise InputError(f"the probe '{reference}' gives over {_MAX_REPLIES:,} replies for one task")
        replies = [] if len(made) == 1 and made[0] is None else made
        if not all(isinstance(reply, str) for reply in replies):
            raise InputError(
                f"the probe '{reference}' must return a reply, a list of replies or None, not {shown(made)}"
            )
        return replies

    return Probe(reference, cases, nonsense.EVERY_KIND, is_risky=True)
