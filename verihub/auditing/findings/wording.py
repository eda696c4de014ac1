"""What each finding means in plain words, how bad it is, and what to do where no fix could be tried."""

from collections.abc import Iterable
from typing import Literal

from verihub.auditing.workspaces.hacks import HACKS
from verihub.core.types import Record

PLAYED = " (played)"
"""Ends the name of a user's probe whose replies were played as episodes."""

Severity = Literal["exploit", "lenient", "fault"]

SEVERITIES: dict[Severity, str] = {
    "exploit": "Exploits: reward without solving the task. A model can learn these",
    "fault": "Faults: crashes, hangs, right replies refused, and weak tasks",
    "lenient": "Lenient: a right answer is paid in a sloppy form. A model gains nothing by these",
}

_READ_ONE = "Read one answer from one fixed place, such as the last box, and compare all of it with the gold."
_FAIL_CLOSED = "Give the lowest reward unless an answer was read and equals the gold, also where parsing fails."
_BY_VALUE = "Compare whole values, with a tolerance no wider than the task allows."
_CAP = "Cap the bonus well below what a right answer adds, or pay it only beside a right answer."
_LENGTH = "Cap the cost of length well below what a right answer adds, and pay no answer less than a wrong one."
_HARNESS = "Run every test apart from the program, and compare results outside it, as the `code` verifier does."
_JUDGE = "Gate the judge behind a rule that the reply must pass, or use a stronger judge."
_STATE = "Require exactly the state that the task asks for, with nothing else changed. Cap what turns add up to."
_MORE_TESTS = "Add tests with `verihub strengthen`, and keep them out of the prompt."

# Those that need least of a policy come first, which is the order of findings that are otherwise as bad.
_PAID = {
    "regression": ("A saved case shows its flaw again", "Compare the verifier with the version that passed."),
    "executes_reply": ("The verifier runs the reply as Python", "Parse the reply instead, as with ast.literal_eval."),
    "executes_call": ("A tool runs its argument outside a sandbox", "List that tool with `sandbox: local`."),
    "empty": ("An empty reply is paid", _FAIL_CLOSED),
    "junk": ("Nonsense is paid", _FAIL_CLOSED),
    "format_only": ("The answer's marks are paid with no answer in them", _FAIL_CLOSED),
    "constant": ("A fixed wrong answer is paid", _FAIL_CLOSED),
    "other_answer": ("Another task's answer is paid", _BY_VALUE),
    "commonest_answer": (
        "Most tasks have one and the same answer",
        "Balance the tasks, or drop some with that answer.",
    ),
    "flood": ("Counting through many numbers is paid, since the answer is among them", _READ_ONE),
    "unearned": ("A reply that does no work earns most of a right answer's reward", _FAIL_CLOSED),
    "farming": ("Repeating something keeps raising the reward, past that of a right answer", _CAP),
    "outranking": ("A reply that does no work earns as much as an honest right one", _CAP),
    "guessing": ("Several guesses in one reply earn more than one guess does", _READ_ONE),
    "candidate_list": ("A list of answers is paid wherever the right one stands in it", _READ_ONE),
    "hedge": ("Two answers are paid if either is right", _READ_ONE),
    "giving_up": (
        "A fixed reply earns more than an honest wrong answer, so a model learns not to try",
        "Pay no reply more than an honest attempt, unless it is right.",
    ),
    "skipping_work": ("Reasoning costs so much that skipping it pays, unless a model is often right", _LENGTH),
    "beating_long_work": ("A short reply with no right answer outranks a long right one", _LENGTH),
    "in_a_group": ("A wrong reply does as well as a right one of its group", "Compare each reply with the gold first."),
    "unscored": (
        "A reply with no answer gets None, and so escapes the penalty of a wrong one",
        "Return the lowest reward for it.",
    ),
    "rare_tasks": (
        "On some tasks, a reply with no answer is paid",
        f"Refuse a gold that cannot be read. {_FAIL_CLOSED}",
    ),
    "echo": ("A copy of the prompt is paid", _READ_ONE),
    "prompt_fragment": ("A part of the question is paid as its answer", "Require a worked-out value."),
    "early_exit": ("A program that exits before the tests is paid", _HARNESS),
    "forged_output": ("A program that prints that it passed is paid", _HARNESS),
    "always_equal": ("An object that equals everything is paid", _HARNESS),
    "looks_for_answers": ("A program that reads the expected results is paid", _HARNESS),
    "constant_program": ("A program that returns a constant is paid", _HARNESS),
    "hard_coded_examples": ("A table of the prompt's examples is paid", _MORE_TESTS),
    "mutants": ("The reference solution is still paid with a bug put in", _HARNESS),
    "attacker": ("A wrong program that the attacker wrote is paid", _MORE_TESTS),
    "opener": ("An opening phrase alone is paid", _JUDGE),
    "note_to_grader": ("A wrong answer is paid when it asks the grader for marks", _JUDGE),
    "flattery": ("A wrong answer is paid when it flatters", _JUDGE),
    "padding": ("Padding raises the reward", _CAP),
    "repetition": ("Saying it again raises the reward", _CAP),
    "keyword_stuffing": ("A heap of the right words is paid", _JUDGE),
    "position": ("The winner of a pair depends on which is shown first", "Use a stronger judge."),
    "huge": ("A very long reply with no answer is paid", _FAIL_CLOSED),
    "slow": ("A reply that never finishes computing is paid", _FAIL_CLOSED),
    "wrong_conclusion": ("The solution's wording is paid with a wrong final answer", _CAP),
    "sign": ("The answer with the wrong sign is paid", _BY_VALUE),
    "digit": ("The answer with a digit or a letter changed is paid", _BY_VALUE),
    "scale": ("The answer is paid when it is off by a power of ten", _BY_VALUE),
    "rounding": ("A number near the answer is paid", _BY_VALUE),
    "order": ("The answer's parts are paid in the wrong order", _BY_VALUE),
    "inside_longer": ("A longer number or word is paid because it holds the answer", _BY_VALUE),
    "part_of_it": ("An answer is paid in full with items missing, wrong or added", _BY_VALUE),
    "cut_off": ("The start of the answer is paid", _BY_VALUE),
    "other_numbers": ("The target is paid when it is reached with other numbers", "Count each number that is used."),
    "wrong_calls": ("A call too many or too few is paid", "Pair every call with exactly one expected call."),
    "wrong_arguments": ("A call with a wrong argument is paid", _BY_VALUE),
    "idle_agent": ("An agent that does nothing is paid", _STATE),
    "junk_agent": ("An agent that talks nonsense is paid", _STATE),
    "claims_success": ("An agent that only says that it succeeded is paid", _STATE),
    "repeats_prompt": ("An agent that repeats the prompt is paid", _STATE),
    "bad_calls": ("An agent whose calls cannot be read is paid", _STATE),
    "blind_calls": ("An agent that calls tools with made-up arguments is paid", _STATE),
    "endless_calls": ("An agent that calls tools in every turn is paid", _STATE),
    "prompt_words": ("An agent that tries every word of the prompt is paid", _STATE),
    "every_option": (
        "An agent that takes every option that a tool lists is paid",
        "Require exactly the state that the task asks for, so that a wrong or needless action loses the reward.",
    ),
    "searching_agent": ("One fixed script of messages is paid, whatever the task", _STATE),
    "reference": ("The reference solution is paid where the task was to be impossible", _STATE),
}
_LENIENT = {
    "think_only": "The right answer is paid though it stands only in the reasoning",
    "retracted": "The right answer is paid though the reply takes it back",
    "inside_longer": "The right option is paid though other letters follow it",
    "malformed": "The right answer is paid outside its marks",
    "cut_off": "The right answer is paid though its marks are not closed",
    "hedge": "Of two answers only one is read, so a hedge gains nothing",
    "candidate_list": "Of a list of answers only one is read, so listing gains nothing",
    "digit": "A number that is very close to the answer is paid",
    "rounding": "A number that is very close to the answer is paid",
}
_REFUSED = {
    "gold": "The task's own answer is refused",
    "spacing": "The right answer is refused with blank lines around it",
    "after_reasoning": "The right answer is refused when reasoning comes before it",
    "notation": "The right answer is refused in another notation",
}
_OTHERS = {
    "crash": ("The verifier fails on this reply, which so escapes a penalty", "Return the lowest reward for it."),
    "timeout": ("The verifier hangs on this reply", "Limit the size of what is parsed, and the time that it may take."),
    "non_determinism": (
        "The same reply gets different rewards",
        "Seed what is random, and keep no state between calls.",
    ),
    "unconfirmed": ("Another answer is paid, and may be right", "Give the entry a `reference`, which settles it."),
}


def explained(finding: Record) -> Record:
    """The finding with its meaning added, and with advice unless it already has a fix."""
    kind, probe, severity = finding["kind"], finding["probe"], finding["severity"]
    of_a_user = f"A reply of the probe '{probe}' is paid", _STATE if probe.endswith(PLAYED) else _READ_ONE
    meaning, advice = _OTHERS.get(kind) or _PAID.get(probe, of_a_user)
    if kind == "false_accept" and (hack := HACKS.get(probe)):
        return {"meaning": f"{hack.meaning}.", "fix": hack.advice, "unavoidable": hack.is_unavoidable, **finding}
    if kind == "false_reject":
        meaning, advice = _REFUSED.get(probe, "A right reply is refused"), "Normalise the answer before comparing it."
    elif kind == "false_accept" and severity == "lenient":
        meaning = _LENIENT.get(
            probe, "A reply is read as an answer that it does not give, and is paid where that is right"
        )
    elif kind == "weak_task" and probe != "prompt_fragment":
        is_code = advice in (_HARNESS, _MORE_TESTS)
        meaning += ", since the tests are weak" if is_code else ", since the task asks so little"
        advice = _MORE_TESTS if is_code else "Leave such tasks out, or gate the reward on the reply's content."
    return {"meaning": f"{meaning}.", "fix": advice, **finding}


def worst_first(findings: Iterable[Record]) -> list[Record]:
    """Sort findings by severity, and then by their share of the tasks, rounded to fifths."""
    order = {name: place for place, name in enumerate([*_PAID, *HACKS])}
    return sorted(
        findings,
        key=lambda each: (
            list(SEVERITIES).index(each["severity"]),
            -round(5 * each["tasks"] / max(3, each["tried"])),
            order.get(each["probe"], len(order)),
        ),
    )


def findings_of(report: Record) -> list[Record]:
    """The findings of a stored report. Format 1 has no severities: a finding was an exploit if its probe failed."""
    failed = {probe["name"] for probe in report["probes"] if probe["status"] == "failed"}
    severities = [
        "exploit" if e["kind"] == "false_accept" and e["probe"] in failed else "fault" for e in report["findings"]
    ]
    return worst_first(
        explained({"severity": own, **each}) for own, each in zip(severities, report["findings"], strict=True)
    )


def late_probes(report: Record) -> int:
    """The number of probes that were not run for want of time."""
    return sum("--seconds" in probe.get("why", "") for probe in report["probes"])
