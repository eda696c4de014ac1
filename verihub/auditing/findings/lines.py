"""Find the line of a user's function that decided a finding."""

import linecache
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing

from verihub.auditing.examiner import Examiner
from verihub.auditing.tally import Example
from verihub.core.types import Record
from verihub.core.usercode import is_reference
from verihub.verifiers.composed import PartSettings
from verihub.verifiers.entries import with_parts

_MOST_PARTS = 8
_ONLY_RETURNS = re.compile(r"return \w+|for .*:")
"""A line that decides nothing. The line that ran before it is named instead."""


async def deciding_lines(examiner: Examiner, examples: Sequence[Example | None]) -> list[Record | None]:
    """The line that decided each example. Among several functions, it is in the one whose reward differs most."""
    own = [each for each in with_parts(examiner.entry) if is_reference(each.get("name"))][:_MOST_PARTS]
    alone = [{key: value for key, value in each.items() if key not in PartSettings.model_fields} for each in own]
    with ExitStack() as cleanup:
        parts = [cleanup.enter_context(closing(Examiner(each, examiner.patience))) for each in alone if len(own) > 1]
        found = []
        for example in examples:
            lines = [await _line(part, example) for part in parts or [examiner]] if example and own else []
            found.append(max(lines, key=lambda each: each[0], default=(0, None))[1])
        return found


async def _line(examiner: Examiner, example: Example) -> tuple[float, Record | None]:
    """Compare the example with an honest reply that should get the other verdict.

    Returns the gap between their rewards, and the last line at which their paths through the code part. If they take
    the same path, that is the line that returns.
    """
    subject, claim = example.subject, example.claim
    honest = subject.form(subject.rival if claim and not claim.is_refused else subject.gold or "")
    honest = claim.baseline if claim and claim.baseline is not None else honest
    ours, theirs = [
        await examiner.score(subject.task, reply, risky=True, slow=True, watched=True)
        for reply in (example.reply, honest)
    ]
    gap = abs((ours.verdict.reward or 0) - (theirs.verdict.reward or 0))
    steps = [step for step in ours.steps if "site-packages" not in step[0]] or ours.steps
    shared = {(file, line) for file, _, line in theirs.steps}
    forks = [(file, before) for file, before, line in steps if (file, line) not in shared and (file, before) in shared]
    last = [(file, line) for file, _, line in reversed(steps)]
    for file, number in [*reversed(forks), *last]:
        source = linecache.getline(file, number).strip()
        if source and not _ONLY_RETURNS.fullmatch(source):
            return gap, {"file": file, "number": number, "source": source[:200]}
    return gap, None
