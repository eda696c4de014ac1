"""Read the structure of a tidy answer: lists, tuples, intervals and matrices, down to single values."""

import re
from dataclasses import dataclass

from verihub.verifiers.math.latex import Splitter, enclosed
from verihub.verifiers.math.numbers import GROUPED_DIGITS

_ITEMS = Splitter(r"[,;] ?(?:(?:or|and)\b)?|\b(?:or|and)\b|\\(?:lor|vee)\b")
_COMMAS = Splitter("[,;]")
_UNION = Splitter(r"\\cup(?![a-z])|(?<=[)\]]) ?U ?(?=[(\[])")
_ORDER = Splitter(r"[<>]|\\[lg]e(?![a-z])")
_ROWS, _CELLS = Splitter(r"\\\\"), Splitter("&")

_GROUPED_NUMBER = re.compile(rf"(?<![\d,.]){GROUPED_DIGITS}(?!,?\d)")
_VARIABLE = r"(?:[a-zA-Z]|\\(?!pi|infty)[a-z]+)(?:_\{\w+\})?"
_MEMBERSHIP = re.compile(rf"{_VARIABLE} ?\\in(?![a-z]) ?")
_SET_BUILDER = re.compile(rf"{_VARIABLE}(?: ?\\in ?\\mathbb\{{R\}})? ?(?:\||:|\\mid) ?(.+)")
_MATRIX = re.compile(r"(.*?)[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[clr]+\})?(.*)\\end\{\2\} ?[)\]]?")
_CASES = re.compile(r"\\begin\{cases\}(.*)\\end\{cases\}")
_ALL_REALS = re.compile(r"\\mathbb ?\{?R\}?|(?:\\text\{ ?)?all real numbers ?\}?", re.IGNORECASE)
_EMPTY = re.compile(r"\\emptyset|\\\{ ?\\\}|(?:\\text\{ ?)?no (?:real )?solutions? ?\}?", re.IGNORECASE)
_PLUS_MINUS = re.compile(r"\\(pm|mp)(?![a-z])")
_INFINITY = r"\infty"


@dataclass(frozen=True)
class Items:
    """Values in no order: a list of solutions, or a set."""

    values: list[str]
    may_be_ordered: bool = False


@dataclass(frozen=True)
class Bracketed:
    """A tuple or an interval. The two cannot be told apart, and need not be."""

    brackets: str
    values: list[str]
    variable: str | None = None


@dataclass(frozen=True)
class Union:
    parts: list[str]


@dataclass(frozen=True)
class Matrix:
    rows: list[list[str]]


Shape = Items | Bracketed | Union | Matrix | str


def read_shape(text: str, *, commas_group_digits: bool = True) -> Shape:
    """`commas_group_digits` says whether 100,200 is one number. In brackets it is always two."""
    if membership := _MEMBERSHIP.match(text):
        text = text[membership.end() :]
    if system := _CASES.fullmatch(text):
        return Items([row.replace("&", "").strip(" ,") for row in _ROWS(system[1]) if row], may_be_ordered=True)
    if _EMPTY.fullmatch(text):
        return Items([])
    if _ALL_REALS.fullmatch(text):
        return Bracketed("()", [f"-{_INFINITY}", _INFINITY])
    if commas_group_digits and not re.search(r"[(\[]|\\\{", text):
        text = _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", ""), text)

    items, separators = _ITEMS.cut(text)
    if len(items) > 1:
        either = all("or" in separator or "vee" in separator for separator in separators)
        if either and all(_inequality(item) for item in items):
            return Union(items)
        if separators == ["and"] and (both := _both_bounds(*map(_inequality, items))):
            return both
        return Items(_both_signs(items), may_be_ordered=not either)
    if len(parts := _UNION(text)) > 1:
        return Union(parts)
    if _PLUS_MINUS.search(text) and not text.startswith(r"\{"):
        return Items(_both_signs([text]))
    return _matrix(text) or _in_brackets(text) or _inequality(text) or text


def _both_bounds(first: Bracketed | None, second: Bracketed | None) -> Bracketed | None:
    """x > 1 and x < 3, as one interval."""
    for low, high in ((first, second), (second, first)):
        if (
            low
            and high
            and low.variable == high.variable
            and (low.values[1], high.values[0]) == (_INFINITY, f"-{_INFINITY}")
        ):
            return Bracketed(low.brackets[0] + high.brackets[1], [low.values[0], high.values[1]], low.variable)
    return None


def _both_signs(items: list[str]) -> list[str]:
    expanded = []
    for item in items:
        if _PLUS_MINUS.search(item):
            expanded.append(_PLUS_MINUS.sub(lambda sign: "+" if sign[1] == "pm" else "-", item))
            expanded.append(_PLUS_MINUS.sub(lambda sign: "-" if sign[1] == "pm" else "+", item))
        else:
            expanded.append(item)
    return expanded


def _in_brackets(text: str) -> Shape | None:
    found = enclosed(text)
    if found is None:
        return None
    opening, inside, closing = found
    if opening == r"\{" and (builder := _SET_BUILDER.fullmatch(inside)):
        return read_shape(builder[1])
    values = _COMMAS(inside)
    if opening == r"\{" or (opening == "{" and len(values) > 1):
        return Items(_both_signs(values))
    if len(values) > 1:
        return Bracketed(opening + closing, values)
    return read_shape(inside) if opening + closing in ("()", "{}") else None


def _matrix(text: str) -> Matrix | None:
    match = _MATRIX.fullmatch(text) if r"\begin" in text else None
    if match is None or r"\begin" in match[3] or re.search(r"=|.[-+] ?$", match[1]):
        return None
    factor = match[1].strip().removesuffix(r"\cdot")
    scale = "{}" if not factor else "-({})" if factor == "-" else None
    rows = [_CELLS(row.strip()) for row in _ROWS(match[3]) if row.strip()]
    return Matrix([[scale.format(cell) if scale else rf"({factor})\cdot({cell})" for cell in row] for row in rows])


def _inequality(text: str) -> Bracketed | None:
    """Bounds on one variable, as an interval."""
    parts, signs = _ORDER.cut(text)
    if signs and all(sign in (">", r"\ge") for sign in signs):
        parts, signs = parts[::-1], [{">": "<", r"\ge": r"\le"}[sign] for sign in reversed(signs)]
    if not signs or not all(sign in ("<", r"\le") for sign in signs):
        return None
    if len(parts) == 2:
        if re.fullmatch(_VARIABLE, parts[0]):
            parts, signs = [f"-{_INFINITY}", *parts], ["<", *signs]
        else:
            parts, signs = [*parts, _INFINITY], [*signs, "<"]
    if len(parts) != 3 or not re.fullmatch(_VARIABLE, parts[1]):
        return None
    brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return Bracketed(brackets, [parts[0], parts[2]], parts[1])
