"""Golds that are worked out again from the question, for the data sets whose own are sometimes wrong."""

import ast
import itertools
import re
from collections.abc import Callable
from datetime import datetime, timedelta

import numpy as np

from verihub.core.types import Task
from verihub.verifiers.puzzles import countdown

# Each region of a Venn diagram of three terms, as whether it is inside each.
_REGIONS = list(itertools.product([False, True], repeat=3))


def right_gold(task: Task) -> str | None:
    work = CORRECTED.get(task.info["dataset"])
    gold: str | None = (work and work(task)) or task.info["gold"]
    return gold


def syllogism_readings(task: Task) -> set[bool]:
    """Whether the conclusion follows if a term may be empty, as modern logic has it, and if none may, as Aristotle."""
    texts = (task.info["metadata"][name] for name in ("premise1", "premise2", "conclusion"))
    claims = [re.findall(r"(All|No|Some) (.+) are (not )?(.+)", text)[0] for text in texts]
    terms = sorted({term for _, subject, _, predicate in claims for term in (subject, predicate)})

    def holds(claim: tuple[str, ...], world: list[tuple[bool, ...]]) -> bool:
        kind, subject, negated, predicate = claim
        found = [region[terms.index(predicate)] != bool(negated) for region in world if region[terms.index(subject)]]
        return {"All": all(found), "No": not any(found), "Some": any(found)}[kind]

    worlds = (list(itertools.compress(_REGIONS, filled)) for filled in itertools.product([0, 1], repeat=8))
    against = [world for world in worlds if [holds(claim, world) for claim in claims] == [True, True, False]]
    return {not against, not any(world and all(map(any, zip(*world, strict=True))) for world in against)}


def _syllogism(task: Task) -> str | None:
    readings = syllogism_readings(task)
    return None if len(readings) > 1 else "Yes" if True in readings else "No"


def _aiw(task: Task) -> str | None:
    """Matilda is one of the women of each circle, and also has the woman at the centre of the first."""
    if task.info["metadata"]["task_type"] != "colleagues":
        return None
    return str(sum(map(int, re.findall(r"(\d+) female colleagues", task.prompt))) - 1)


def _basic_arithmetic(task: Task) -> str:
    """reasoning-gym's gold rounds each quotient down."""
    return str(countdown.value_of(ast.parse(task.info["metadata"]["expression"].strip(), mode="eval").body, []))


def _mahjong_puzzle(task: Task) -> str:
    last = task.info["metadata"]["rounds"][-1]
    hand, card = [ord(each) for each in last["cards"][:-1] + last["remove"]], ord(last["add"])
    if hand.count(card) >= 2:
        return "Peng"
    runs = ({low, low + 1, low + 2} - {card} for low in range(card - 2, card + 1))
    return "Chi" if any(run <= set(hand) for run in runs) else "Pass"


def real_roots(task: Task) -> list[float]:
    terms = re.findall(r"(-?) ?(\d*)\*?([a-z]?)(?:\*\*(\d+))?", task.info["metadata"]["polynomial_expr"])
    factors = {
        int(power or bool(letter)): int(sign + (factor or "1"))
        for sign, factor, letter, power in terms
        if factor or letter
    }
    roots = np.roots([factors.get(power, 0) for power in range(max(factors), -1, -1)])
    real = sorted(float(root.real) for root in roots if abs(root.imag) < 1e-6)
    return [root for before, root in itertools.pairwise([-np.inf, *real]) if root - before > 1e-6]


def _polynomial_equations(task: Task) -> str:
    """reasoning-gym's gold holds only the roots that sympy can show to be real."""
    return ", ".join(str(round(root, 4) + 0.0) for root in real_roots(task))


def elapsed(task: Task) -> timedelta:
    start, end = (datetime.fromisoformat(task.info["metadata"][name]) for name in ("start_time", "end_time"))
    return end - start


def _time_intervals(task: Task) -> str | None:
    """reasoning-gym's gold loses a millisecond to floating point, and is negative for a time that ends at midnight."""
    kind = task.info["metadata"]["task_type"]
    if not kind.startswith("time"):
        return None
    clock = (datetime.min + elapsed(task) % timedelta(days=1)).time()
    return clock.isoformat({"time": "minutes", "time_seconds": "seconds", "time_ms": "milliseconds"}[kind])


CORRECTED: dict[str, Callable[[Task], str | None]] = {
    "aiw": _aiw,
    "basic_arithmetic": _basic_arithmetic,
    "mahjong_puzzle": _mahjong_puzzle,
    "polynomial_equations": _polynomial_equations,
    "syllogism": _syllogism,
    "time_intervals": _time_intervals,
}
