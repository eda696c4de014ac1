"""Strengthen each task, check it as it will be read back, and count what was gained."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from verihub.auditing.strengthening.rows import COLUMN, Entry
from verihub.auditing.strengthening.search import killing_cases, mutants_of, passing, survivors
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Record
from verihub.data.formats.tables import Row
from verihub.data.left_out import LeftOut, Unusable
from verihub.sandbox.base import SandboxError
from verihub.verifiers.code.further.subject import Subject
from verihub.verifiers.code.suites import Asserts
from verihub.verifiers.code.verifier import CodeVerifier, Exam


@dataclass(frozen=True)
class Outcome:
    place: str
    row: Row
    passed_over: str | None = None
    tests_added: int = 0
    mutants: int = 0
    survived_before: int = 0
    survivors: list[str] = field(default_factory=list)
    """The programs that still pass."""


async def strengthen_all(
    verifier: CodeVerifier,
    entries: Sequence[Entry],
    count: int | None,
    mutants: int,
    seed: int,
    on_progress: Callable[[int, int, str], object],
) -> list[Outcome]:
    await verifier.start()
    outcomes, chosen = [], entries[:count]
    for entry in chosen:
        try:
            outcomes.append(await _strengthen(verifier, entry, mutants, seed))
        except SandboxError:
            raise
        except (VerifierError, InputError, LeftOut, Unusable) as reason:
            outcomes.append(Outcome(entry.place, entry.row, str(reason)))
        on_progress(len(outcomes), len(chosen), "")
    return outcomes + [
        Outcome(each.place, each.row, f"it is not among the first {count}") for each in entries[len(chosen) :]
    ]


async def _strengthen(verifier: CodeVerifier, entry: Entry, count: int, seed: int) -> Outcome:
    task = entry.read(entry.row)
    if missing := verifier.missing_packages(task):
        raise VerifierError(f"its tests need {', '.join(missing)}")
    subject = Subject(verifier, task)
    if not await passing(verifier, subject.exam, [subject.reference]):
        raise VerifierError("its own solution fails its tests")
    mutants = await mutants_of(subject, count, seed)
    before = await survivors(subject, mutants)
    outcome = Outcome(entry.place, entry.row, mutants=len(mutants), survived_before=len(before), survivors=before)
    try:
        return await _with_tests(subject, entry, outcome, seed) if before else outcome
    except SandboxError:
        raise
    except VerifierError as reason:
        return replace(outcome, passed_over=str(reason))  # Its survivors still count.


async def _with_tests(subject: Subject, entry: Entry, outcome: Outcome, seed: int) -> Outcome:
    verifier, before = subject.verifier, outcome.survivors
    if not (cases := await killing_cases(subject, before, seed)):
        return outcome
    row = entry.row | {COLUMN: [*(entry.row.get(COLUMN) or ()), *json.loads(json.dumps(subject.tests(cases)))]}
    exam = verifier.exam(entry.read(row))
    if not _only_adds(subject.exam, exam):
        raise VerifierError("a further column of tests would change how its own are read")
    if not await passing(verifier, exam, [subject.reference]):
        raise VerifierError("its own solution fails the further tests when they follow its own")
    return replace(outcome, row=row, tests_added=len(cases), survivors=await passing(verifier, exam, before))


def _only_adds(old: Exam, new: Exam) -> bool:
    before: Any = old.suite
    after: Any = new.suite
    if old.task.prompt != new.task.prompt or type(before) is not type(after):
        return False
    if isinstance(before, Asserts):
        is_kept = set(before.tests.splitlines()) < set(after.tests.splitlines())
        return is_kept and replace(after, tests=before.tests) == before
    is_kept = set(map(repr, before.cases)) < set(map(repr, after.cases))
    return bool(is_kept and replace(after, cases=before.cases) == before)


def summary_of(outcomes: Sequence[Outcome]) -> Record:
    return {
        "tasks": len(outcomes),
        "strengthened": sum(each.tests_added > 0 for each in outcomes),
        "tests_added": sum(each.tests_added for each in outcomes),
        "mutants": sum(each.mutants for each in outcomes),
        "survived_before": sum(each.survived_before for each in outcomes),
        "survived_after": sum(len(each.survivors) for each in outcomes),
        "possibly_equivalent": sum(len(each.survivors) for each in outcomes if not each.passed_over),
        "passed_over": dict(Counter(each.passed_over for each in outcomes if each.passed_over).most_common()),
        "rows": [{key: value for key, value in vars(each).items() if key != "row"} for each in outcomes],
    }
