"""From each verifier's decisions to its false accepts and rejects, and to the replies that they differ on."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from verihub.core.intervals import Interval, pooled_interval, score_interval
from verihub.core.types import Record
from verihub.evaluation.comparing.grading import Graded
from verihub.evaluation.comparing.sources import Case

Decisions = Sequence[bool | None]


def verifier_figures(cases: Sequence[Case], own: Graded, others: Mapping[str, Graded]) -> Record:
    pairs = list(zip(cases, own.accepted, strict=True))
    errors = [each.reason for each in own.verdicts if each.status == "error"]
    return {
        "false_accepts": _share([(case.task, taken) for case, taken in pairs if case.label is False], True),
        "false_rejects": _share([(case.task, taken) for case, taken in pairs if case.label is True], False),
        "accepted": _share([(case.task, taken) for case, taken in pairs], True),
        "agrees": sum(taken is not None and taken == case.label for case, taken in pairs),
        "differs_from": {name: _differences(own.accepted, other.accepted) for name, other in others.items()},
        "errors": len(errors),
        "first_error": next(iter(errors), None),
        "ungraded": sum(each.status == "ok" and not each.graded for each in own.verdicts),
        "accepts": own.rule,
        "seconds": own.seconds,
    }


def _share(decisions: Sequence[tuple[str, bool | None]], counted: bool) -> Record | None:
    """The share of decisions that equal `counted`. An error could be either, so it widens the `range`."""
    if not decisions:
        return None
    sizes = Counter(task for task, _ in decisions)
    known, unknown = (Counter(task for task, taken in decisions if taken is kind) for kind in (counted, None))
    low, high = (pooled_interval([(own[task], sizes[task]) for task in sizes]) for own in (known, known + unknown))
    count, errors, total = known.total(), unknown.total(), len(decisions)
    found = {"count": count, "of": total, "errors": errors, "score": count / total}
    found_range = {"range": Interval(count / total, (count + errors) / total)} if errors else {}
    return {**found, "interval": Interval(min(low.low, high.low), max(low.high, high.high)), **found_range}


def _differences(ours: Decisions, theirs: Decisions) -> int:
    return sum(None not in pair and pair[0] != pair[1] for pair in zip(ours, theirs, strict=True))


def agrees_more(cases: Sequence[Case], ours: Decisions, theirs: Decisions) -> bool:
    """Whether the first agrees with the labels more often than chance explains, paired by task."""
    leads: dict[str, int] = {}
    for case, first, second in zip(cases, ours, theirs, strict=True):
        if case.label is not None:
            leads[case.task] = leads.get(case.task, 0) + (first == case.label) - (second == case.label)
    interval = score_interval(list(leads.values()), Interval(-(most := max(1, *map(abs, leads.values()))), most))
    return interval is not None and interval.low > 0


def disagreements(cases: Sequence[Case], graded: Mapping[str, Graded]) -> list[Record]:
    """The replies with a disagreement, taken in turn from each pattern of decisions, with false accepts first."""
    kinds: dict[tuple[bool | None, ...], list[int]] = {}
    for index, case in enumerate(cases):
        taken = [own.accepted[index] for own in graded.values()]
        if None in taken or len({*taken, case.label} - {None}) > 1:
            kinds.setdefault((case.label, *taken), []).append(index)
    ranked = sorted(kinds, key=lambda kind: (not (kind[0] is False and True in kind), -len(kinds[kind])))
    turns: Iterable[Iterable[int | None]] = itertools.zip_longest(*(kinds[kind] for kind in ranked))
    return [_record(cases[at], at, graded) for at in itertools.chain.from_iterable(turns) if at is not None]


def _record(case: Case, index: int, graded: Mapping[str, Graded]) -> Record:
    verdicts = {}
    for name, own in graded.items():
        verdict = own.verdicts[index]
        found = None if verdict.extracted == case.reply else verdict.extracted
        told = {"reward": verdict.reward, "extracted": found, "reason": verdict.reason}
        verdicts[name] = {"accepted": own.accepted[index], **told}
    return {name: value for name, value in case._asdict().items() if name != "task"} | {"verdicts": verdicts}
