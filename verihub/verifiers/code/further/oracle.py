"""Get further inputs' results from the task's own solution, and keep those that no right program should differ on."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from verihub.core.errors import VerifierError
from verihub.data.cells.values import structured
from verihub.data.schemas.code import SOLUTION_COLUMNS, python_solutions
from verihub.verifiers.code.extract import find_program
from verihub.verifiers.code.further.subject import Case, Input, NoResult, Subject
from verihub.verifiers.code.suites import names_under_test
from verihub.verifiers.extract.reply import NoAnswer

_OWN_SECONDS = 0.5
_NEW_SECONDS = 0.05  # A right program may be many times slower than the task's own.
_MOST_OTHERS, _MOST_TRIED = 3, 6
_LONGEST_RESULT = 4000
_BREAKS_TIES = re.compile(r"\bkey ?=")
_SENTINEL = re.compile(r"\s*-")


async def trusted_cases(subject: Subject, inputs: Sequence[Input]) -> list[Case]:
    """Returns the cases that are safe to test. It takes one sandbox run, and one for each other solution."""
    own = len(subject.own)
    timed = [(given, _OWN_SECONDS) for given in subject.own] + [(given, _NEW_SECONDS) for given in inputs]
    variants = ["plain", "sets", *["ties"] * bool(_BREAKS_TIES.search(subject.reference))]
    results, again, *rivals = await subject.results(subject.reference, timed, variants)
    known = [at for at in range(own) if not isinstance(results[at], NoResult)]
    if not known:
        raise VerifierError("its own solution gives no plain result on its tests' inputs")

    def is_right(other: list[Any]) -> bool:
        return all(subject.agree(results[at], other[at]) for at in known)

    # Where the task's tests show how ties are broken, the other way is no longer right.
    voters, others = [again, *filter(is_right, rivals)], 0
    for code in itertools.islice(_other_solutions(subject), _MOST_TRIED):
        if others < _MOST_OTHERS and is_right(other := (await subject.results(code, timed))[0]):
            voters, others = [*voters, other], others + 1
    kinds = {_kind(results[at]) for at in known}
    return [
        Case(given, result)
        for at, (given, result) in enumerate(zip(inputs, results[own:], strict=True), own)
        if subject.can_expect(result) and _kind(result) in kinds and len(repr(result)) <= _LONGEST_RESULT
        if all(subject.agree(result, other[at]) for other in voters)
    ]


def _kind(result: Any) -> tuple[type, bool]:
    """A None, a -1 or an empty result that no test shows is often a solution's way to refuse an input."""
    if isinstance(result, int | float) and not isinstance(result, bool):
        return float, result < 0
    if isinstance(result, str):
        return str, not result or bool(_SENTINEL.match(result))
    return type(result), isinstance(result, list | tuple | set | dict) and not result


def _other_solutions(subject: Subject) -> Iterator[str]:
    exam, seen = subject.exam, {subject.reference.strip()}
    for name in SOLUTION_COLUMNS:
        listed = structured(exam.task.info.get(name))
        for text in python_solutions(listed) if isinstance(listed, list | Mapping) else ():
            with suppress(NoAnswer):
                reply = text if "```" in text else f"```\n{text}\n```"
                code = textwrap.dedent(find_program(reply, exam.language, names_under_test(exam.suite)))
                if code.strip() not in seen:
                    seen.add(code.strip())
                    yield code
