"""For one task, find the mutants that its tests pass, and a few further tests that fail them."""

import asyncio
from collections.abc import Sequence
from random import Random

from verihub.auditing.probes.mutants import fine_mutants
from verihub.auditing.strengthening.impostors import impostors
from verihub.core.errors import VerifierError
from verihub.core.hashing import derive_seed
from verihub.verifiers.code.further.oracle import trusted_cases
from verihub.verifiers.code.further.subject import Case, NoResult, Subject
from verihub.verifiers.code.suites import Streams
from verihub.verifiers.code.verifier import CodeVerifier, Exam

_CALLS_TRIED, _STREAMS_TRIED = 300, 60
_QUICK_SECONDS, _MUTANT_SECONDS = 0.02, 0.2


async def mutants_of(subject: Subject, count: int, seed: int) -> list[str]:
    return [*fine_mutants(subject.reference, count, seed), *await impostors(subject)]


async def passing(verifier: CodeVerifier, exam: Exam, programs: Sequence[str]) -> list[str]:
    """The programs that the verifier pays."""
    verdicts = await asyncio.gather(*(verifier.grade(exam, f"```python\n{code}\n```") for code in programs))
    return [code for code, verdict in zip(programs, verdicts, strict=True) if verdict.correct]


async def survivors(subject: Subject, mutants: Sequence[str]) -> list[str]:
    """The mutants that pass the task's tests. A short trial comes first, since a loop would use the whole limit."""
    [results] = await subject.results(subject.reference, [(given, _QUICK_SECONDS) for given in subject.own])
    cases = [Case(*pair) for pair in zip(subject.own, results, strict=True) if not isinstance(pair[1], NoResult)]
    failed = await asyncio.gather(*(_failed(subject, code, cases) for code in mutants))
    left = [code for code, places in zip(mutants, failed, strict=True) if not places]
    return await passing(subject.verifier, subject.exam, left)


async def killing_cases(subject: Subject, mutants: Sequence[str], seed: int) -> list[Case]:
    """Tests that fail the mutants. Each is the shortest input that fails the most mutants that are still left."""
    count = _STREAMS_TRIED if isinstance(subject.exam.suite, Streams) else _CALLS_TRIED
    cases = await trusted_cases(subject, subject.vary(count, Random(derive_seed(seed, subject.exam.task.prompt))))
    if not cases:
        raise VerifierError("no further input is surely within the problem")
    cases.sort(key=lambda case: len(repr(case)))
    left = list(filter(None, await asyncio.gather(*(_failed(subject, code, cases) for code in mutants))))
    kept = []
    while left:
        best = max(range(len(cases)), key=lambda at: sum(at in places for places in left))
        kept.append(cases[best])
        left = [places for places in left if best not in places]
    return kept


async def _failed(subject: Subject, code: str, cases: Sequence[Case]) -> set[int]:
    [results] = await subject.results(code, [(case.given, _MUTANT_SECONDS) for case in cases], most_slow=1)
    return {
        at
        for at, (case, result) in enumerate(zip(cases, results, strict=True))
        if result is not NoResult.UNTRIED and not subject.agree(case.result, result)
    }
