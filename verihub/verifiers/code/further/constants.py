"""Read a solution's constants, since its boundaries lie at them and random inputs seldom do."""

import ast
from collections.abc import Iterator

from verihub.data.programs.python import parsed

Constant = int | float | str

_LONGEST_TEXT, _MOST_CONSTANTS = 20, 48


def constants_of(source: str) -> list[Constant]:
    """Returns its short texts, and its numbers and lengths with their neighbours. Compared values come first."""
    nodes = list(ast.walk(module)) if (module := parsed(source)) else []
    compared = [part for node in nodes if isinstance(node, ast.Compare) for part in ast.walk(node)]
    return list(dict.fromkeys(each for node in [*compared, *nodes] for each in _constants(node)))[:_MOST_CONSTANTS]


def _constants(node: ast.AST) -> Iterator[Constant]:
    match node:
        case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
            yield from _around(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            yield from _around(-number)
        case ast.Constant(value=str(text)) if len(text) <= _LONGEST_TEXT:
            yield text
            yield from _around(len(text))
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            yield from _around(len(items))


def _around(number: float) -> tuple[float, ...]:
    # Rounding keeps 1.1 - 1 from having more digits than the tests have.
    return number, round(number - 1, 9), round(number + 1, 9)
