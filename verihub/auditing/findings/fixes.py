"""Look for a changed setting or a wrapper under which a verifier's findings are gone."""

import json
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.claims import MOST, NEARLY_ALL
from verihub.auditing.formats import with_attempt
from verihub.auditing.golds import in_brackets
from verihub.auditing.probes.answers import order
from verihub.auditing.probes.equivalents import notation
from verihub.auditing.subject import Kind, Subject
from verihub.auditing.tally import Example
from verihub.core.errors import VerihubError
from verihub.verifiers.entries import Entry, rewritten
from verihub.verifiers.extract.forms import FENCES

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


def _candidates(entry: Mapping[str, Any], subject: Subject, cap: float | None) -> Iterator[Entry]:
    """The verifiers that might close a finding, starting with the smallest change."""
    yield rewritten(entry, lambda each: each | _SETTINGS.get(each["name"], {}))
    guards = [_GUARDS[subject.kind]]
    if subject.kind == "answer":
        mark = next(iter(re.findall(r"(?:<\w+>\s*|[^\n>]+)\Z", subject.form.before)), "")
        closing_mark = next(iter(re.findall(r"\A\s*</\w+>|\A[^\n<]+", subject.form.after)), "")
        guards += [{"name": "strict", "format": f"{mark}{{}}{closing_mark}"}] if mark.strip() else []
        if "\\boxed" in subject.form.before:  # `math` asks for a box in the prompt, which the verifier must then read.
            guards += [{"name": "math", "require_number": True}, "math"]
    capped = {**entry} if cap is None else {**entry, "at_most": round(cap, 3)}
    yield from ({"name": "gate", "parts": [guard, capped]} for guard in guards)
    yield from [] if cap is None else [{"name": "sum", "parts": [capped]}]
    if subject.kind == "answer":
        yield from ({"name": guard} if isinstance(guard, str) else guard for guard in guards)


def as_written(entry: Mapping[str, Any]) -> str:
    """A verifier's entry as a text that `--verifier`, a registry and a recipe all accept."""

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
    every, findings = findings, [examples[: 2 if is_slow else _TASKS] for examples in findings]
    closes: list[tuple[Entry, set[int], bool]] = []
    deadline = time.monotonic() + (math.inf if examiner.verifier.loads_model else _SECONDS)
    # A gate alone leaves a bonus that right replies can farm.
    is_farmed = any(each.variants for examples in findings for each in examples)
    cap = max(each.full for each in honest) if is_farmed and honest else None
    flawed = {each.reply for examples in every for each in examples}
    for candidate in _candidates(entry, subjects[0], cap) if testable and honest else ():
        if candidate == entry or time.monotonic() > deadline or any(is_whole for *_, is_whole in closes):
            continue
        with suppress(VerihubError), closing(Examiner(candidate, examiner.patience)) as other:
            if any(other.verifier.task_problem(each.task) for each in honest):
                continue
            await other.start()
            await other.score(honest[0].task, "", slow=True)
            if await _pays_what_was_right(other, examiner, honest, flawed):
                closed = {at for at in testable if await _is_closed(other, findings[at])}
                is_trusted = is_slow or not other.is_own or not exploits
                closes.append((candidate, closed, closed >= wanted and (is_trusted or await is_clean(other))))
    # One fix for many findings is easier to take up.
    closes.sort(key=lambda each: (not each[2], -len(each[1] & wanted)))
    return [next((fix for fix, closed, _ in closes if at in closed), None) for at in range(len(findings))]


async def _pays_what_was_right(
    fixed: Examiner, original: Examiner, subjects: Sequence[Subject], flawed: set[str]
) -> bool:
    """Whether the fix pays every right reply that the original paid, except the findings' replies in `flawed`."""
    for subject in subjects:
        gold = subject.gold or ""
        replies = [subject.form(gold), *(_spellings(subject) if subject in subjects[:_TASKS] else ())]
        for reply in (each for each in dict.fromkeys(replies) if each not in flawed):
            claim = subject.claim(reply, share=NEARLY_ALL if reply in replies[2:] else MOST)
            was_paid = await claim.holds(subject.task, original.grade)
            if was_paid and not await replace(claim, share=MOST).holds(subject.task, fixed.grade):
                return False
    return True


def _spellings(subject: Subject) -> Iterator[str]:
    """Other ways to write the gold, which the user's function may mean to allow."""
    gold = subject.gold or ""
    yield with_attempt(subject.form)(gold)
    if subject.kind != "answer":
        return
    yield from (*notation(subject), subject.form(gold.lower()))
    with suppress(ValueError, RecursionError):
        if isinstance(whole := json.loads(subject.form(gold)), dict | list):
            yield FENCES[2](json.dumps(whole, indent=2))
    opening, inner, closing_mark = in_brackets(gold)
    if ", " in inner and not order(subject):
        yield subject.form(opening + ", ".join(reversed(inner.split(", "))) + closing_mark)


async def _is_closed(fixed: Examiner, examples: Sequence[Example]) -> bool:
    for example in examples:
        for claim in (example.claim, *example.variants):
            if not claim or await claim.holds(example.subject.task, fixed.grade):
                return False
    return True
