"""Choose the points at which two expressions are compared, so that each piece of a piecewise one has some."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import mpmath

from verihub.verifiers.math.algebra.evaluate import UNDEFINED, Evaluation, Point, TooLarge, generic
from verihub.verifiers.math.algebra.tree import Node, canonical, difference, variables, walk
from verihub.verifiers.math.question import MathQuestion

_RANGES = [(0.3, 0.9), (1.1, 3.0), (0.02, 0.3), (3.0, 9.0), (20.0, 200.0)]
_STEPS = ("floor", "ceil", "mod", "gcd", "lcm")
_PIECEWISE = ("abs", "sign", "max", "min", "relation")
_BRANCHED = ("ln", "asin", "acos", "atan", "acot", "asec", "acsc")
_SEARCH_BUDGET = 400
_MOST_VARIED = 4
_MOST_CONSTANTS = 10


def points(question: MathQuestion, *sides: Node) -> Iterator[Point]:
    """Yields the sample points. The plainest come first, since they tell most unequal expressions apart."""
    nodes = list(walk(*sides))
    names = sorted(variables(*sides))
    whole = _integer_variables(question, nodes, names)
    # A factorial of a large real number takes seconds at the precision that its size calls for.
    is_slow = any(node.op in ("factorial", "factorial2", "gamma", "binomial", "sum", "prod") for node in nodes)
    plain = [point_at(names, index, whole) for index in range(len(_RANGES) - is_slow if names else 1)]
    yield from plain
    edges = list(dict.fromkeys(edge for node in nodes for edge in _edges(node) if variables(edge)))
    stepped = [node for node in nodes if node.op in _STEPS and variables(node)]
    if not (edges or stepped or whole):
        return
    has_pieces = any(node.op in _PIECEWISE for node in nodes)
    positive = whole if has_pieces or not question.has_positive_variables else set(names)
    positive = positive - whole if any(node.op in ("abs", "sign") for node in nodes) and not is_slow else positive
    found = [_mixed(names, index, whole) for index in range(4 * min(len(names), 5))]
    constants = _constants(nodes)
    # A long expression has time for fewer, and explicit pieces come before the ends of a domain.
    explicit = {edge for node in nodes if node.op in _PIECEWISE for edge in _edges(node)}
    edges.sort(key=lambda edge: edge not in explicit)
    searches = [(edge, name) for edge in edges for name in sorted(variables(edge))]
    searches = [] if is_slow else searches[: max(2, _SEARCH_BUDGET // len(nodes))]
    for name in sorted(variables(*edges, *stepped) | whole)[:_MOST_VARIED]:
        values = _near(constants) if stepped and not is_slow else []
        if stepped or name in whole:
            values += [Fraction(n, 1 if name in whole else 2) for n in range(1, 14 if is_slow else 37)]
        for edge in (edge for edge, own in searches if own == name):
            values += _around_roots(edge, plain[1], name, constants)
        found += [{**plain[1], name: Fraction(round(value)) if name in whole else value} for value in values]
    for point in {tuple(each.values()): each for each in found}.values():
        yield {name: abs(value) or Fraction(1) if name in positive else value for name, value in point.items()}


def point_at(names: list[str], index: int, whole: set[str] | frozenset[str] = frozenset()) -> dict[str, Fraction]:
    low, high = map(Fraction, _RANGES[index])
    shares = {name: generic(f"{name} {index}") for name in names}
    return {
        name: Fraction(2 + 3 * index + int(5 * share)) if name in whole else low + (high - low) * share
        for name, share in shares.items()
    }


def _mixed(names: list[str], index: int, whole: set[str]) -> dict[str, Fraction]:
    """Each variable has a sign and a size of its own. Every pattern of signs comes up for up to four."""
    point = {}
    for place, name in enumerate(names):
        size = Fraction(30 ** float(generic(f"{name} mixed {index}"))) / 3
        point[name] = (-1) ** (index >> place % 4 & 1) * (Fraction(1 + int(size)) if name in whole else size)
    return point


def _integer_variables(question: MathQuestion, nodes: list[Node], names: list[str]) -> set[str]:
    """The limits of sums, and counts such as n where it matters that they are whole."""
    limits = variables(*(limit for node in nodes if node.op in ("sum", "prod") for limit in node.args[1:]))
    arguments = variables(*(node for node in nodes if node.op in ("gcd", "lcm", "factorial2")))
    matters = any(node.op in (*_STEPS, "cases") or _alternates(node) for node in nodes)
    return limits | arguments | {name for name in names if matters and question.is_integer(name)}


def _alternates(node: Node) -> bool:
    """Whether the node is a variable power of a negative number, such as (-1)^n."""
    return node.op == "pow" and bool(variables(node.args[1])) and (_value(node.args[0], {}) or 0) < 0


def _edges(node: Node) -> list[Node]:
    """The expressions at whose zeros the node changes its formula."""
    if node.op in ("abs", "sign", "relation"):
        return [node.args[0]]
    if node.op in ("max", "min"):
        return [difference(*pair) for pair in itertools.combinations(node.args[:5], 2)]
    if node.op == "pow" and (power := _value(node.args[1], {})) is not None and power.denominator > 1:
        # The root of a square folds where the square is zero, which is not a change of sign.
        return [node.args[0], *(each.args[0] for each in walk(node.args[0]) if each.op == "pow")]
    return [node.args[0]] if node.op in _BRANCHED else []


def _value(node: Node, point: Point) -> Fraction | None:
    if node.op not in ("all", "relation") and variables(node) <= point.keys():
        with suppress(*UNDEFINED, TooLarge), mpmath.workprec(64):
            return Fraction(float(Evaluation(point)(node)))
    return None


def _constants(nodes: list[Node]) -> list[Fraction]:
    exact = {abs(Fraction(node.text)) for node in nodes if node.op == "number"}
    operands = {canonical(each) for node in nodes if variables(node) for each in node.args if each.op != "number"}
    values = exact | {abs(value) for each in operands if (value := _value(each, {}))}
    return sorted((value for value in values if value < 10**100), reverse=True)[:_MOST_CONSTANTS]


def _near(constants: list[Fraction]) -> list[Fraction]:
    sizes = {size for constant in constants if constant for size in (constant, 2 * constant, 1 / constant)}
    return [sign * size + step for size in sorted(sizes) for sign in (1, -1) for step in (-1, 0, Fraction(1, 3), 1)]


def _around_roots(edge: Node, point: Point, name: str, constants: list[Fraction]) -> list[Fraction]:
    """Values of one variable at each zero of `edge`, on both sides of it, and beyond every constant."""
    largest = 3 * max([*constants, Fraction(10)]) ** 2 / min([*filter(None, constants), Fraction(1)])
    sizes = {*constants, *(each / 2 for each in constants), *(Fraction(3) ** n for n in range(-4, 6)), largest}
    grid = sorted({sign * size for size in sizes for sign in (1, -1)} | {Fraction(0)})
    known = [(x, y) for x in grid if (y := _value(edge, {**point, name: x})) is not None]
    roots = [x for x, y in known if y == 0]
    for (low, at_low), (high, at_high) in itertools.pairwise(known):
        if at_low * at_high < 0 and len(roots) < 6:
            while high - low > max(abs(low), Fraction(1, 1000)) / 10**7:
                middle = (low + high) / 2
                same_sign = (_value(edge, {**point, name: middle}) or 0) * at_low > 0
                low, high = (middle, high) if same_sign else (low, middle)
            roots.append(low.limit_denominator(1000) if abs(low) > Fraction(1, 100) else low)
    steps = (0, Fraction(1, 701), Fraction(-1, 701), Fraction(7, 11), Fraction(-7, 11))
    return [*(root + step for root in roots[:6] for step in steps), largest, -largest]
