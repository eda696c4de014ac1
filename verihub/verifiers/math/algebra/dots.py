"""Read the dots in a_1 + a_2 + ... + a_n."""

from verihub.verifiers.math.algebra.tree import DOTS, ONE, Node, Unreadable, joined, number, replaced, symbol

_INDEX = symbol("place")


def without_dots(op: str, terms: list[Node]) -> Node:
    """Builds the sum or product. Dots whose pattern is unclear become an unknown function of the terms around them."""
    while DOTS in terms:
        at = terms.index(DOTS)
        before, after = terms[max(0, at - 2) : at], terms[at + 1 : at + 2]
        if not before:
            raise Unreadable
        if after and (series := _series(op, before, after[0])):
            terms[at - 1 : at + 2] = [series]
        else:
            terms[at] = Node("call", (*before, *after), f"{op} of {len(before)} and dots")
    return joined(op, terms)


def _series(op: str, before: list[Node], last: Node) -> Node | None:
    """Builds the series from the term before the dots to the last, if they differ only in an index that counts up."""
    changes: set[tuple[Node, Node]] = set()
    pattern = _pattern(before[-1], last, changes)
    if len(changes) != 1:
        return None
    [(first, end)] = changes
    if first.op != "number" or not first.text.isdigit():
        return None
    previous = replaced(pattern, lambda node: number(int(first.text) - 1) if node == _INDEX else None)
    if not (first == ONE if len(before) == 1 else _pattern(previous, before[0], changes) and len(changes) == 1):
        return None
    return Node("sum" if op == "add" else "prod", (pattern, first, end), _INDEX.text)


def _pattern(first: Node, last: Node, changes: set[tuple[Node, Node]]) -> Node:
    """What the two have in common, with the index where they differ. Each such pair is added to `changes`."""
    kinds = [(node.op, node.text.partition("_")[0], len(node.args)) for node in (first, last)]
    if first == last:
        return first
    if kinds[0] == kinds[1] and first.args:
        return first._replace(args=tuple(_pattern(*pair, changes) for pair in zip(first.args, last.args, strict=True)))
    changes.add((first, last))
    return _INDEX
