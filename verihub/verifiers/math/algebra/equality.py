"""Whether two expressions have the same value wherever both have one."""

from fractions import Fraction
from typing import Any

import mpmath

from verihub.verifiers.math.algebra.evaluate import UNDEFINED, Evaluation, Point, TooLarge, real
from verihub.verifiers.math.algebra.points import point_at, points
from verihub.verifiers.math.algebra.tree import (
    MINUS_ONE,
    ONE,
    Node,
    canonical,
    inverse,
    replaced,
    symbol,
    variables,
    walk,
)
from verihub.verifiers.math.question import MathQuestion

_GUARD_BITS = 192
PRECISION = 2 * _GUARD_BITS


def equal(question: MathQuestion, gold: Node, answer: Node, slack: Fraction = Fraction(0)) -> bool:
    """Whether the two have the same value at every sample point. `slack` is how far apart they may be."""
    if canonical(gold) == canonical(answer):
        return True
    added = variables(answer) - variables(gold)
    if len(added) > 1 or any(name.startswith(r"\text") for name in added):
        return False  # These are words, and "0 is wrong" would be a product that equals 0.
    has_absolute = any(node.op == "abs" for node in walk(gold))
    agreed = doubted = False
    for index, point in enumerate(points(question, gold, answer)):
        try:
            same, gold_is_real, answer_is_real = _compare_at(gold, answer, point, slack)
        except UNDEFINED:
            continue
        except TooLarge as error:
            if index == 0:
                return equal(question, *_with_stand_in(question, gold, answer, error.args[0]), slack)
            continue
        if gold_is_real and answer_is_real:
            if not same:
                return False
            agreed = True
        elif not same:  # Two forms may take a branch cut differently. But ln x is not ln |x|.
            if gold_is_real and has_absolute:
                return False
            doubted = True
        elif not doubted and index == (1 if variables(gold, answer) else 0):
            agreed = True
    return agreed


def _compare_at(gold: Node, answer: Node, point: Point, slack: Fraction) -> tuple[bool, bool, bool]:
    """Whether they agree, and whether each stayed within the real numbers."""
    bits = PRECISION
    while True:
        with mpmath.workprec(bits):
            first, second = Evaluation(point), Evaluation(point)
            ours, theirs = first(gold), second(answer)
            # Enough bits that the smallest part still shows beside the largest.
            magnitude = max(first.magnitude_bits, second.magnitude_bits)
            needed = 2 * (magnitude + _GUARD_BITS // 2)
            if bits >= needed:
                noise = mpmath.ldexp(max(abs(ours), abs(theirs)), 64 - bits) + mpmath.ldexp(1, 64 - bits + magnitude)
                return abs(ours - theirs) <= noise + real(slack), not first.left_the_reals, not second.left_the_reals
        bits = needed + 64


def _with_stand_in(question: MathQuestion, gold: Node, answer: Node, part: Node) -> tuple[Node, Node]:
    """Put one variable in place of a part too large to compute, wherever the same operation has equal inputs."""
    stand_in = symbol(f"huge {len(variables(gold, answer))} {len(list(walk(gold, answer)))}")

    def replacement(node: Node) -> Node | None:
        alike = (node.op, node.text, len(node.args)) == (part.op, part.text, len(part.args))
        is_part = node == part or (
            alike and all(equal(question, *pair) for pair in zip(node.args, part.args, strict=True))
        )
        return stand_in if is_part else None

    return replaced(gold, replacement), replaced(answer, replacement)


def constant_ratio(question: MathQuestion, first: Node, second: Node) -> Any:
    """first / second, if that is the same number everywhere and is not 0. Otherwise None."""
    names = sorted(variables(first))
    if not names or set(names) != variables(second):
        return None
    ratio = Node("mul", (first, inverse(second)))
    for index in range(3):
        point = point_at(names, index)
        try:
            with mpmath.workprec(PRECISION):
                value = Evaluation(point)(ratio)
        except (*UNDEFINED, TooLarge):
            continue
        return value if value and equal(question, ratio, fixed_at(ratio, point)) else None
    return None


def is_real_at(node: Node, point: Point) -> bool:
    evaluation = Evaluation(point)
    try:
        evaluation(node)
    except (*UNDEFINED, TooLarge):
        return False
    return not evaluation.left_the_reals


def fixed_at(node: Node, point: Point) -> Node:
    def value(each: Node) -> Node | None:
        return Node("number", text=str(point[each.text])) if each.op == "symbol" and each.text in point else None

    return replaced(node, value)


def cleared_of_fractions(node: Node) -> Node:
    """Multiplies the expression by each of its denominators, so that y - 1/x becomes xy - 1."""
    return Node("mul", (ONE, node, *sorted(_denominators(canonical(node)))))


def _denominators(node: Node) -> set[Node]:
    if node.op == "pow" and node.args[1] == MINUS_ONE:
        below = node.args[0]
        return set(below.args) if below.op == "mul" else {below}
    return {each for part in node.args for each in _denominators(part)} if node.op in ("add", "mul") else set()
