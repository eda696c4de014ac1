"""Settle the truth, let each verifier grade, and say what the figures show."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from verihub.core.types import Record
from verihub.evaluation.comparing.figures import agrees_more, disagreements, verifier_figures
from verihub.evaluation.comparing.grading import Contender, Graded, Verdicts, graded
from verihub.evaluation.comparing.sources import Case, SavedSource, Source


class Reference(NamedTuple):
    """A verifier whose decisions stand for the truth on some of a source's cases."""

    contender: Contender
    cases: Sequence[int]
    verdicts: Verdicts


def given_reference(source: Source, contender: Contender) -> Reference:
    source.vet("reference", contender.entry)
    return Reference(contender, range(len(source.cases)), source.verdicts)


def own_references(source: SavedSource) -> Iterator[Reference]:
    for env_id, env in source.envs.items():
        cases = [index for index, own in enumerate(source.env_of) if own == env_id]
        if cases and (entry := env.independent_reference):
            source.vet("reference", entry, env_id)
            contender = Contender(f"{entry['name']} of {env_id}", entry)
            yield Reference(contender, cases, functools.partial(source.verdicts, only=env_id))


def compared(
    source: Source,
    contenders: Sequence[Contender],
    references: Sequence[Reference],
    at_least: float | None,
    on_progress: Callable[[int, int], None],
) -> tuple[Record, list[Record]]:
    """The summary, and the disagreements. The verifiers take turns, so that each one's time is its own."""
    for contender in contenders:
        source.vet("verifier", contender.entry)
    done, total = 0, len(source.cases) * len(contenders) + sum(len(each.cases) for each in references)

    def count() -> None:
        nonlocal done
        on_progress(done := done + 1, total)

    cases, notes = [case._replace(label=None) if references else case for case in source.cases], list(source.notes)
    reference_errors = 0
    for reference in references:
        truth = graded(reference.contender, reference.verdicts, at_least, count)
        for index, accepted in zip(reference.cases, truth.accepted, strict=True):
            cases[index] = cases[index]._replace(label=accepted)
        notes += _of_a_reference(reference.contender.name, truth)
        reference_errors += truth.accepted.count(None)
    results = {each.name: graded(each, source.verdicts, at_least, count) for each in contenders}
    labels, found = [case.label for case in cases], disagreements(cases, results)
    summary = {
        "replies": len(cases),
        "tasks": len({case.task for case in cases}),
        "truth": None if set(labels) == {None} else "reference" if references else "labels",
        **{name: labels.count(label) for name, label in (("right", True), ("wrong", False), ("unlabelled", None))},
        "reference_errors": reference_errors,
        "disagreements": len(found),
        "verifiers": {
            name: verifier_figures(cases, own, {other: each for other, each in results.items() if other != name})
            for name, own in results.items()
        },
        "notes": notes,
    }
    return {**summary, "findings": [*_findings(summary, cases, results), *_caveats(summary)]}, found


def _of_a_reference(name: str, truth: Graded) -> Iterator[str]:
    yield f"The truth is the reference {name}" + (f", which accepts {truth.rule}." if truth.rule else ".")
    if errors := [each.reason for each in truth.verdicts if each.status == "error"]:
        first = " ".join(errors[0].split())
        yield f"It failed on {len(errors):,} replies, which are left unlabelled. The first: {first:.200}"
    if broken := sum(each.status == "ok" and not each.graded for each in truth.verdicts):
        yield f"{broken:,} replies broke it, and count as wrong."


def _findings(summary: Record, cases: Sequence[Case], results: Mapping[str, Graded]) -> Iterator[str]:
    figures = summary["verifiers"]
    if not summary["truth"]:
        yield (
            f"The verifiers differ or fail on {summary['disagreements']:,} of {summary['replies']:,} replies. Without "
            "labels or a reference, nothing shows which is right. Pass --reference V, or for a file --label COLUMN."
        )
        return
    best, *rest = sorted(figures, key=lambda name: -figures[name]["agrees"])
    tied = [name for name in rest if figures[name]["agrees"] == figures[best]["agrees"]]
    leaders = f"{' and '.join([best, *tied])} {'agree' if tied else 'agrees'} with the {summary['truth']}"
    labelled = summary["right"] + summary["wrong"]
    most = " most often:" if len(tied) < len(rest) else ""
    yield f"{leaders}{most} on {figures[best]['agrees']:,} of {labelled:,} replies."
    ours = results[best].accepted
    if close := [name for name in rest if name not in tied and not agrees_more(cases, ours, results[name].accepted)]:
        yield f"The lead over {' and '.join(close)} is within chance."
    for kind, does in (("false_accepts", "accepts the most wrong"), ("false_rejects", "rejects the most right")):
        counts = {name: own[kind]["count"] for name, own in figures.items() if own[kind]}
        if len(set(counts.values())) > 1:
            worst = max(counts, key=counts.__getitem__)
            equal = "".join(f", as does {name}" for name in counts if name != worst and counts[name] == counts[worst])
            yield f"{worst} {does} replies: {counts[worst]:,} of {figures[worst][kind]['of']:,}{equal}."


def _caveats(summary: Record) -> Iterator[str]:
    if summary["truth"] and summary["unlabelled"]:
        yield f"{summary['unlabelled']:,} replies have no label, and count only towards the disagreements."
    for name, own in summary["verifiers"].items():
        if own["accepts"]:
            yield f"{name} counts as accepting {own['accepts']}. To change that, pass --at-least or set its `at_least`."
        if own["errors"]:
            yield (
                f"{name} failed on {own['errors']:,} replies, and its ranges allow any decision on those. The first: "
                f"{' '.join(own['first_error'].split()):.200}"
            )
        if own["ungraded"]:
            yield f"{own['ungraded']:,} replies broke {name}. They count as rejected, as they would in training."
