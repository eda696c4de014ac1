"""Letters whose names are the writer's choice: a function's argument, a constant of integration, the k of kπ."""

import itertools
import re
from collections.abc import Iterator

from verihub.verifiers.math.notation.remarks import Remarked
from verihub.verifiers.math.notation.variables import VARIABLE, renamed, variables_in
from verihub.verifiers.math.question import MathQuestion

_DEFINED = re.compile(rf"({VARIABLE}(?:'+|\^\{{-1\}})?) ?\( ?({VARIABLE}(?: ?, ?{VARIABLE})*) ?\) ?=")
_TERM = re.compile(r"([a-zA-Z])_\{([a-z])\} ?=")
_COUNTERS = frozenset("kmnlt")
_MOST_RENAMED = 4


def spellings(question: MathQuestion, gold: Remarked, answer: Remarked) -> Iterator[str]:
    """Yields the answer as it is, and then with its own letters changed to the gold's."""
    text = _with_golds_arguments(question, gold.value, answer.value)
    yield text
    ours, theirs = variables_in(gold.value), variables_in(text)
    answer = answer._replace(value=text)
    wanted = [name for name in ours if _is_free(question, name, gold, answer, ours)]
    given = [name for name in theirs if _is_free(question, name, answer, gold, theirs)]
    if set(wanted) != set(given) or (len(wanted) > 1 and not all(question.is_constant(name, ours) for name in wanted)):
        wanted, given = [name for name in wanted if name not in theirs], [name for name in given if name not in ours]
    if not 0 < len(wanted) == len(given) <= _MOST_RENAMED:
        return
    for order in itertools.permutations(wanted):
        if list(order) != given:
            yield renamed(text, dict(zip(given, order, strict=True)))
    # A periodic family is the same from whichever member it starts.
    if len(wanted) == 1 and wanted[0] in _COUNTERS and _is_periodic(gold.value) and "N" not in gold.domains:
        for other in ("({}+1)", "({}-1)", "(-{})"):
            yield renamed(text, {given[0]: other.format(wanted[0])})


def _with_golds_arguments(question: MathQuestion, gold: str, answer: str) -> str:
    """Renames a function's arguments to the gold's, so that f(x) = 3x becomes f(t) = 3t."""
    ours, theirs = (_DEFINED.match(text) or _TERM.match(text) for text in (gold, answer))
    if ours is None or (ours.re is _TERM and ours[2] not in variables_in(gold)):
        return answer
    wanted = variables_in(ours[2])
    if theirs and theirs[1] == ours[1]:
        given = variables_in(theirs[2])
    else:  # The value alone, in the letter that the question uses.
        asked = re.findall(rf"{re.escape(ours[1])}\(([a-z])\)", question.text)
        given = [name for name in variables_in(answer) if name in asked and "=" not in answer]
    clashes = (set(wanted) - set(given)) & set(variables_in(answer)) or (set(given) - set(wanted)) & set(
        variables_in(gold)
    )
    return answer if clashes or len(given) != len(wanted) else renamed(answer, dict(zip(given, wanted, strict=True)))


def _is_periodic(text: str) -> bool:
    return r"\pi" in text or r"\circ" in text


def _is_free(question: MathQuestion, name: str, own: Remarked, other: Remarked, beside: list[str]) -> bool:
    defined = _DEFINED.match(own.value) or _TERM.match(own.value)
    if (defined and name in variables_in(defined[0])) or re.match(rf"{re.escape(name)} ?(?:=|\\in)", own.value):
        return False
    if question.is_constant(name, beside):
        return len(beside) > 1
    if question.uses(name) and not (name in own.declared and name not in variables_in(other.value)):
        return False
    if name in own.declared or (other.declared and name not in variables_in(other.value)):
        return True
    if not question.letters:
        return False
    # A letter that the question does not have is a parameter of a family of solutions, or else a constant such as g.
    is_family = "," in own.value or bool(defined) or any(map(question.uses, beside))
    is_only_letter = variables_in(own.value.rpartition("=")[2]) == [name]
    counts = name in _COUNTERS and is_only_letter and bool(re.search(r"\d|\\pi", own.value))
    return counts or (is_family and question.asks_for_every_solution)
