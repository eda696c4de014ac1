"""Programs that know a task's tests and not its problem."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from verihub.verifiers.code.further.literals import written
from verihub.verifiers.code.further.subject import NoResult, Subject
from verihub.verifiers.code.suites import Streams

_SECONDS = 1.0
_PRINTS = "import sys\ngiven = sys.stdin.read()\nprint(next((y for x, y in {table} if x == given), {default}))"
_RETURNS = "def {name}(*given):\n    return next((y for x, y in {table} if x == given), {default})"
_AS_METHOD = "\nclass Solution:\n    {name} = staticmethod({name})"


async def impostors(subject: Subject) -> list[str]:
    """A constant program and two tables of the tests. The tables differ in what they answer for unknown inputs."""
    known: Sequence[tuple[Any, Any]]
    if isinstance(suite := subject.exam.suite, Streams):
        known, template = suite.cases, _PRINTS
    else:
        [results] = await subject.results(subject.reference, [(given, _SECONDS) for given in subject.tested])
        known = [pair for pair in zip(subject.tested, results, strict=True) if not isinstance(pair[1], NoResult)]
        template = _RETURNS + _AS_METHOD * subject.function.startswith("Solution")
    usual = [text for text, _ in Counter(written(result) for _, result in known).most_common(2)]
    choices = [("[]", text) for text in usual[:1]] + [(written(list(known)), text) for text in usual]
    name = subject.function.rpartition(".")[2]
    return [template.format(name=name, table=table, default=default) for table, default in choices]
