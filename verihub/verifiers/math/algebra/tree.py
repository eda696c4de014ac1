"""The tree of an expression."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple


class Node(NamedTuple):
    """`op` is one of number, symbol, add, mul, pow, call, sum, prod, cases, relation, or a known function's name.

    A symbol's argument is its subscript, if that is an expression. A `call` is of a function that has no definition.
    """

    op: str
    args: tuple["Node", ...] = ()
    text: str = ""


class Unreadable(Exception):
    """The text is no expression that the parser knows."""


def number(value: Fraction | int) -> Node:
    return Node("number", text=str(value))


def symbol(name: str) -> Node:
    return Node("symbol", text=name)


def joined(op: str, args: list[Node]) -> Node:
    return args[0] if len(args) == 1 else Node(op, tuple(args))


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)
PI, E, INFINITY, DOTS = symbol(r"\pi"), symbol("e"), symbol(r"\infty"), symbol(r"\dots")
_CONSTANTS = {r"\pi", "e", "i"}


def negative(node: Node) -> Node:
    return Node("mul", (MINUS_ONE, node))


def inverse(node: Node) -> Node:
    return Node("pow", (node, MINUS_ONE))


def difference(left: Node, right: Node) -> Node:
    return Node("add", (left, negative(right)))


def walk(*nodes: Node) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(*node.args)


def variables(*nodes: Node) -> set[str]:
    """Returns the names of the free variables. A sum's index is not free."""
    names = set()
    for node in nodes:
        if node.op == "symbol":
            names.add(node.text)
        elif node.op in ("sum", "prod"):
            names |= variables(*node.args[1:]) | (variables(node.args[0]) - {node.text})
        else:
            names |= variables(*node.args)
    return names - _CONSTANTS


def replaced(node: Node, replacement: Callable[[Node], Node | None]) -> Node:
    return replacement(node) or node._replace(args=tuple(replaced(each, replacement) for each in node.args))


def canonical(node: Node) -> Node:
    """Returns one form for all trees that differ only in order, in grouping, and in adding 0 or multiplying by 1."""
    args = [canonical(each) for each in node.args]
    if node.op == "pow" and (args[1] == ONE or args[0] == ONE):
        return args[0]
    if node.op not in ("add", "mul"):
        return node._replace(args=tuple(args))
    neutral = ZERO if node.op == "add" else ONE
    flat = [inner for each in args for inner in (each.args if each.op == node.op else [each])]
    return joined(node.op, sorted(each for each in flat if each != neutral) or [neutral])
