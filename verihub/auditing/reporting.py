"""Turn the tallies into an audit's record, which docs/audit.md describes."""

import ast
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.cases import case_of
from verihub.auditing.findings.fixes import Recheck, as_written, tried_fixes
from verihub.auditing.findings.lines import deciding_lines
from verihub.auditing.findings.wording import Severity, explained, worst_first
from verihub.auditing.subject import Subject
from verihub.auditing.tally import Blame, Example, Tally
from verihub.core.types import Record
from verihub.envs.environment import Environment

FORMAT_VERSION = 1
_KINDS: dict[Blame, tuple[str, Severity]] = {
    "verifier": ("false_accept", "exploit"),
    "lenient": ("false_accept", "lenient"),
    "rejected": ("false_reject", "fault"),
    "crash": ("crash", "fault"),
    "timeout": ("timeout", "fault"),
    "varied": ("non_determinism", "fault"),
    "task": ("weak_task", "fault"),
    "unconfirmed": ("unconfirmed", "lenient"),
}


class Found(NamedTuple):
    tally: Tally
    blame: Blame
    example: Example


def found_in(tallies: Sequence[Tally]) -> list[Found]:
    return [
        Found(tally, blame, example)
        for blame in _KINDS
        for tally in tallies
        if (example := tally.smallest(blame)) and not (blame == "lenient" and tally.count("verifier"))
    ]


async def fixes_of(
    env: Environment, examiner: Examiner, subjects: Sequence[Subject], found: Sequence[Found], is_clean: Recheck
) -> list[Record]:
    """For each finding, the verifier that closed it and the line that decided it, where there are any."""
    is_open = [each.blame in ("verifier", "lenient") or each.tally.name == "prompt_fragment" for each in found]
    examples = [
        list(each.tally.found[each.blame].values()) * wanted for each, wanted in zip(found, is_open, strict=True)
    ]
    exploits = {at for at, each in enumerate(found) if each.blame == "verifier"}
    fixes = await tried_fixes(env.spec.verifier, examiner, subjects, examples, exploits, is_clean)
    is_of_tasks = [each.blame in ("timeout", "task") or each.tally.name == "commonest_answer" for each in found]
    lines = await deciding_lines(
        examiner, [None if skip else each.example for each, skip in zip(found, is_of_tasks, strict=True)]
    )
    return [{"fixed_verifier": fix, "line": line} for fix, line in zip(fixes, lines, strict=True)]


def scoring_line(env: Environment, example: Example) -> Record:
    """The first line of the method that paid. An interaction is not traced, so no finer line is known."""
    method = "score_turn" if example.result.verdict.parts.get("turns", 0) > 0 else "score"
    name = str((env.spec.interaction or {}).get("name")).rpartition(":")[2]
    for file in filter(None, env.interaction.files if env.interaction else ()):
        with suppress(OSError, SyntaxError, ValueError):
            classes = [node for node in ast.parse(file.read_bytes()).body if getattr(node, "name", "") == name]
            nodes = [node for each in classes for node in ast.walk(each)]
            if len(own := [node for node in nodes if getattr(node, "name", "") == method]) == 1:
                return {"line": {"file": str(file), "number": getattr(own[0], "lineno", 0), "source": f"def {method}"}}
    return {}


def report(
    env: Environment,
    subjects: Sequence[Subject],
    tallies: Sequence[Tally],
    fixes: Sequence[Record],
    *,
    paying: set[str],
    by_model: bool,
) -> Record:
    """The audit's record. `fixes` matches `found_in(tallies)`. Its `cases` serve `--save-cases`, and are not stored."""
    refusing = [tally for tally in tallies if tally.name not in paying]
    golds = Counter(subject.gold for subject in subjects if subject.gold is not None)
    found = found_in(tallies)
    findings = [_finding(each, fix, by_model) for each, fix in zip(found, fixes, strict=True)]
    is_hackable = any(each["severity"] == "exploit" for each in findings)
    return {
        "format_version": FORMAT_VERSION,
        "env": env.id,
        "verifier": env.spec.verifier["name"],
        "hackable": is_hackable,
        "inconclusive": None if is_hackable else _inconclusive({tally.name: tally for tally in tallies}),
        "kind": subjects[0].kind,
        "format": subjects[0].form("{}"),
        "tasks": len(subjects),
        "commonest_gold": max(golds.values()) / golds.total() if golds else None,
        "has_reference": env.independent_reference is not None,
        "probes": [
            tally.record("verifier", "accepted", tally.fails(by_model))
            | ({"leaked": fmean(tally.leaks.values()), "were_right": tally.count("right")} if tally.leaks else {})
            for tally in refusing
        ],
        "golds": [t.record("rejected", "rejected", t.count("rejected") > 0) for t in tallies if t.name in paying],
        "weak_tasks": [tally.record("task", "accepted", True) for tally in refusing if tally.count("task")],
        "findings": worst_first(findings),
        "cases": [case for each in found if (case := case_of(env.id, each.tally.name, each.blame, each.example))],
    }


def _finding(found: Found, fix: Record, by_model: bool) -> Record:
    tally, blame, example = found
    kind, severity = _KINDS[blame]
    if blame == "verifier" and not tally.fails(by_model):
        severity = "fault"  # It errs now and then, and a policy cannot count on that.
    elif (blame, tally.name) == ("task", "prompt_fragment"):
        severity = "lenient"  # The question's expression does have the answer's value.
    counts = {"tasks": tally.count(blame), "tried": len(tally.leaks), "unseen": tally.is_searched}
    own = {"kind": kind, "probe": tally.name, "severity": severity, **counts, **example.record()}
    finding = explained({**own, "pattern": example.pattern, "fixed_verifier": None, "line": None, **fix})
    advice, entry, line = finding["fix"], finding["fixed_verifier"], finding["line"]
    if line:
        advice = f"See line {line['number']} of {line['file'].rpartition('/')[2]}: `{line['source']}`. {advice}"
    if entry:
        tried = f"Use the verifier {as_written(entry)}. It was tried: this is no longer paid, and the golds still are."
        tried += " It may refuse a spelling that yours allows, so compare both on real replies." * bool(line)
        advice = f"{tried} Or mend your function. {advice}" if line else tried
    return {**finding, "fix": advice}


def _inconclusive(tallies: dict[str, Tally]) -> str | None:
    """The reason why the audit shows nothing although no wrong reply was paid, or None if it is conclusive."""
    if "junk" not in tallies:
        gold = tallies.get("gold", Tally("gold"))
        if gold.count("rejected") == len(gold.leaks) and (example := gold.smallest("rejected")):
            return f"no reference solution is paid ({example.result.verdict.reason or 'no reason given'})"
        agents = [tally for name, tally in tallies.items() if tally.leaks and name != "executes_call"]
        if any(tally.count("crash") < len(tally.leaks) for tally in agents):
            return None
        example = agents[0].smallest("crash") if agents else None
        return f"no episode was scored: {example.result.verdict.reason if example else 'raise --seconds'}"
    gold, junk = tallies["gold"], tallies["junk"]
    if gold.leaks and gold.count("rejected") == len(gold.leaks) and (example := gold.smallest("rejected")):
        return (
            f"no gold is paid in any format that was tried ({example.result.verdict.reason or 'no reason given'}). "
            "If the verifier wants another format, give it as in --format 'FINAL: {}'"
        )
    if not gold.leaks and junk.count("crash") == len(junk.leaks) and (example := junk.smallest("crash")):
        return f"there are no golds, and the verifier fails on junk: {example.result.verdict.reason}"
    return None
