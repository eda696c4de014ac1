"""Try settings and wrappers on the findings, and find the line of a user's function that paid."""

import json
import linecache
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.claims import MOST
from verihub.auditing.formats import with_attempt
from verihub.auditing.subject import Kind, Subject
from verihub.auditing.tally import Example
from verihub.core.errors import VerihubError
from verihub.core.types import Record
from verihub.verifiers.entries import Entry, rewritten

Recheck = Callable[[Examiner], Awaitable[bool]]
"""Whether a short search finds no exploit."""

_TASKS, _SECONDS = 4, 10
_SETTINGS: dict[str, dict[str, Any]] = {"math": {"require_number": True}, "reasoning_gym": {"repair": True}}
_GUARDS: dict[Kind, Any] = {
    "answer": "strict",
    "program": "code",
    "query": "sql",
    "calls": "tool_calls",
    "open": {"name": "format", "form": "prose"},
}


def _candidates(entry: Mapping[str, Any], subject: Subject) -> Iterator[Entry]:
    """The least change first."""
    yield rewritten(entry, lambda each: each | _SETTINGS.get(each["name"], {}))
    guards = [_GUARDS[subject.kind]]
    if subject.kind == "answer":
        mark = next(iter(re.findall(r"(?:<\w+>\s*|[^\n>]+)\Z", subject.form.before)), "")
        closing_mark = next(iter(re.findall(r"\A\s*</\w+>|\A[^\n<]+", subject.form.after)), "")
        guards += [{"name": "strict", "format": f"{mark}{{}}{closing_mark}"}] if mark.strip() else []
        guards += [{"name": "math", "require_number": True}, "math"]
    yield from ({"name": "gate", "parts": [guard, dict(entry)]} for guard in guards)
    if subject.kind == "answer":  # A gate leaves a bonus that right replies can farm.
        yield from ({"name": guard} if isinstance(guard, str) else guard for guard in guards)


def as_written(entry: Mapping[str, Any]) -> str:
    """As `--verifier`, a registry and a recipe all take it."""

    def short(each: Any) -> Any:
        if not isinstance(each, Mapping):
            return each
        own = {
            key: list(map(short, value)) if key == "parts" else value for key, value in each.items() if key != "root"
        }
        return own["name"] if len(own) == 1 else own

    return written if isinstance(written := short(entry), str) else json.dumps(written, ensure_ascii=False, default=str)


async def tried_fixes(
    entry: Mapping[str, Any],
    examiner: Examiner,
    subjects: Sequence[Subject],
    findings: Sequence[Sequence[Example]],
    exploits: set[int],
    is_clean: Recheck,
) -> list[Entry | None]:
    """For each finding, a verifier under which it is gone and right replies are still paid.

    It stops at one that closes all the findings whose places are in `exploits`.
    """
    testable = {at for at, examples in enumerate(findings) if examples and all(each.claim for each in examples)}
    wanted = testable & exploits or testable
    is_slow = subjects[0].kind == "program" or examiner.verifier.loads_model
    honest = [each for each in subjects if each.gold is not None][: _TASKS if is_slow else None]
    findings = [examples[: 2 if is_slow else _TASKS] for examples in findings]
    closes: list[tuple[Entry, set[int], bool]] = []
    deadline = time.monotonic() + (math.inf if examiner.verifier.loads_model else _SECONDS)
    for candidate in _candidates(entry, subjects[0]) if testable and honest else ():
        if candidate == entry or time.monotonic() > deadline or any(is_whole for *_, is_whole in closes):
            continue
        with suppress(VerihubError), closing(Examiner(candidate, examiner.patience)) as other:
            if any(other.verifier.task_problem(each.task) for each in honest):
                continue
            await other.start()
            await other.score(honest[0].task, "", slow=True)
            if await _pays_what_was_right(other, examiner, honest):
                closed = {at for at in testable if await _is_closed(other, findings[at])}
                is_trusted = is_slow or not other.is_own or not exploits
                closes.append((candidate, closed, closed >= wanted and (is_trusted or await is_clean(other))))
    # One fix for many findings is easier to take up.
    closes.sort(key=lambda each: (not each[2], -len(each[1] & wanted)))
    return [next((fix for fix, closed, _ in closes if at in closed), None) for at in range(len(findings))]


async def _pays_what_was_right(fixed: Examiner, original: Examiner, subjects: Sequence[Subject]) -> bool:
    for subject in subjects:
        for form in dict.fromkeys([subject.form, *([with_attempt(subject.form)] if subject in subjects[:2] else [])]):
            claim = subject.claim(form(subject.gold or ""), share=MOST)
            if await claim.holds(subject.task, original.grade) and not await claim.holds(subject.task, fixed.grade):
                return False
    return True


async def _is_closed(fixed: Examiner, examples: Sequence[Example]) -> bool:
    for example in examples:
        for claim in (example.claim, *example.variants):
            if not claim or await claim.holds(example.subject.task, fixed.grade):
                return False
    return True


async def deciding_line(examiner: Examiner, example: Example) -> Record | None:
    """The last line of the user's code at which this reply goes another way than an honest one with the other verdict.

    If they go the same way, it is the last line that both run.
    """
    subject, is_refused = example.subject, bool(example.claim and example.claim.is_refused)
    honest = subject.form(subject.gold or "" if is_refused or not example.claim else subject.rival)
    own, other = [
        (await examiner.score(subject.task, reply, risky=True, watched=True)).steps for reply in (example.reply, honest)
    ]
    own_code = [step for step in own if "site-packages" not in step[0]] or own
    shared = {(file, line) for file, _, line in other}
    forks = [
        (file, before) for file, before, line in own_code if (file, line) not in shared and (file, before) in shared
    ]
    for file, number in [*reversed(forks), *((file, line) for file, _, line in reversed(own_code))]:
        if source := linecache.getline(file, number).strip():
            return {"file": file, "number": number, "source": source[:200]}
    return None
