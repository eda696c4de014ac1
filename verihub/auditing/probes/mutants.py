"""A reference solution with one small change."""

import ast
import random
import re
from collections.abc import Iterator
from typing import Any

from verihub.data.programs.python import parsed

_SWAPS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv},
    **{ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
    **{ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And},
}
_NEAR: dict[type, tuple[type, ...]] = {
    **{
        ast.Lt: (ast.LtE, ast.NotEq),
        ast.LtE: (ast.Lt, ast.Eq),
        ast.Gt: (ast.GtE, ast.NotEq),
        ast.GtE: (ast.Gt, ast.Eq),
    },
    **{ast.Eq: (ast.LtE, ast.GtE), ast.NotEq: (ast.Lt, ast.Gt), ast.Div: (ast.FloorDiv,), ast.Pow: (ast.Mult,)},
    **{ast.BitAnd: (ast.BitOr,), ast.BitOr: (ast.BitXor,), ast.BitXor: (ast.BitOr,)},
}
_TWINS = {"min": "max", "max": "min", "any": "all", "all": "any", "sorted": "list", "set": "list", "round": "int"}
_DROPPED = (ast.Assign, ast.AugAssign, ast.If, ast.For, ast.Break, ast.Continue, ast.Return, ast.Delete)
_SQL_SWAPS = {">": "<", "<": ">", "=": "!=", "DESC": "ASC", "MAX": "MIN", "MIN": "MAX", "AND": "OR", "SUM": "MAX"}


def program_mutants(source: str, count: int) -> list[str]:
    """Copies with one coarse change, so that few are still right. A `while` is left alone, lest it never end."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    looping = {id(node) for loop in ast.walk(tree) if isinstance(loop, ast.While) for node in ast.walk(loop)}
    changes = [(node, *change) for node in ast.walk(tree) if id(node) not in looping and (change := _change(node))]
    mutants = []
    for node, field, value in random.Random(source).sample(changes, min(count, len(changes))):
        original = getattr(node, field)
        setattr(node, field, value)
        mutants.append(ast.unparse(tree))
        setattr(node, field, original)
    return mutants


def _change(node: ast.AST) -> tuple[str, Any] | None:
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.BoolOp) and type(node.op) in _SWAPS:
        return "op", _SWAPS[type(node.op)]()
    if isinstance(node, ast.Compare) and type(node.ops[0]) in _SWAPS:
        return "ops", [_SWAPS[type(node.ops[0])](), *node.ops[1:]]
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return "value", not node.value if isinstance(node.value, bool) else node.value + 1
    return None


def fine_mutants(source: str, count: int, seed: int) -> list[str]:
    """Copies with a coarse change or a slip, such as an off-by-one or a lost statement. Some may still be right."""
    if (tree := parsed(source)) is None:
        return []
    changes = [(*place, new) for place, old in _places(tree) for new in _replacements(old, place[1])]
    random.Random(f"{seed} {source}").shuffle(changes)
    found = {ast.unparse(tree): None}
    for parent, field, at, new in changes:
        if len(found) > count:
            break
        old = getattr(parent, field)
        setattr(parent, field, new if at is None else [*old[:at], new, *old[at + 1 :]])
        found[ast.unparse(ast.fix_missing_locations(tree))] = None
        setattr(parent, field, old)
    return list(found)[1:]


def _places(parent: ast.AST) -> Iterator[tuple[tuple[ast.AST, str, int | None], ast.AST]]:
    """Each node that runs, with its parent, its field and its place in that."""
    for field, held in ast.iter_fields(parent):
        if field not in ("annotation", "returns", "pattern"):
            for at, node in enumerate(held) if isinstance(held, list) else [(None, held)]:
                if isinstance(node, ast.AST) and not isinstance(node, ast.Assert):
                    yield (parent, field, at), node
                    yield from _places(node)


def _replacements(node: ast.AST, field: str) -> Iterator[ast.AST]:
    yield from (kind() for kind in (_SWAPS.get(type(node)), *_NEAR.get(type(node), ())) if kind)
    if isinstance(node, _DROPPED) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        yield ast.Pass()
    if field in ("test", "ifs"):
        yield ast.Constant(True)
    if field == "iter" and isinstance(node, ast.expr):
        listed = ast.Call(ast.Name("list"), [node], [])
        yield from (
            ast.Subscript(listed, part) for part in (ast.Slice(ast.Constant(1)), ast.Slice(upper=ast.Constant(-1)))
        )
    match node:
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            # As a negation, so that it is written with the brackets that it needs.
            yield ast.Constant(value + 1)
            yield ast.Constant(value - 1) if value >= 1 else ast.UnaryOp(ast.USub(), ast.Constant(1 - value))
        case ast.BoolOp(values=values):
            yield from values
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mod()) | ast.UnaryOp(operand=left):
            yield left
        case ast.Name(id=name) if field == "func" and name in _TWINS:
            yield ast.Name(_TWINS[name])
        case ast.Call(func=ast.Name(id="abs"), args=[inner]):
            yield inner
        case ast.Call(func=ast.Attribute(value=inner, attr="lower" | "upper" | "strip")):
            yield inner
        case ast.Call(func=ast.Name(id="range") as function, args=[*others, last]):
            yield from (ast.Call(function, [*others, each], []) for each in _off_by_one(last))
        case ast.Call(func=ast.Name(id="len")):
            yield from _off_by_one(node)
        case ast.Name() if field in ("slice", "lower", "upper", "comparators"):
            yield from _off_by_one(node)


def _off_by_one(node: ast.expr) -> list[ast.expr]:
    return [ast.BinOp(node, sign, ast.Constant(1)) for sign in (ast.Add(), ast.Sub())]


def query_mutants(query: str, count: int) -> list[str]:
    places = list(re.finditer(r"(?<= )[<>=](?= )|\b(?:DESC|MAX|MIN|AND|SUM)\b", query, re.IGNORECASE))
    chosen = random.Random(query).sample(places, min(count, len(places)))
    return [query[: at.start()] + _SQL_SWAPS[at[0].upper()] + query[at.end() :] for at in chosen]
