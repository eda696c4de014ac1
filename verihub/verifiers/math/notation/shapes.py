"""Read the structure of a tidy answer: lists, tuples, intervals and matrices, down to single values."""

import itertools
import re
from dataclasses import dataclass

from verihub.verifiers.math.notation.labels import in_parts, is_name, name_of
from verihub.verifiers.math.notation.latex import EQUALS, Splitter, enclosed, unwrapped
from verihub.verifiers.math.notation.numbers import GROUPED_DIGITS
from verihub.verifiers.math.notation.variables import VARIABLE

COMMAS = Splitter("[,;]")
SET_BUILDER = re.compile(rf"({VARIABLE})(?: ?\\in ?\\mathbb\{{R\}})? ?(?:\||:|\\mid) ?(.+)")

_ITEMS = Splitter(r"[,;] ?(?:(?:or|and)\b)?|\b(?:or|and)\b")
_ROWS, _CELLS = Splitter(r"\\\\"), Splitter("&")
_GROUPED_NUMBER = re.compile(rf"(?<![\d,.]){GROUPED_DIGITS}(?!,?\d)")
_MEMBERSHIP = re.compile(rf"(?:{VARIABLE}|\((?:{VARIABLE},? ?)+\)) ?\\in(?![a-z]) ?")
_MATRIX = re.compile(r"(.*?)[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[clr]+\})?(.*)\\end\{\2\} ?[)\]]?")
_CASES = re.compile(r"\\begin\{cases\}(.*)\\end\{cases\}")
_EMPTY = re.compile(
    r"\\emptyset|\\\{ ?\\\}|none|(?:the )?empty set"
    r"|(?:there (?:is|are) )?no (?:real )?(?:solution|root)s?(?: exists?)?\.?",
    re.IGNORECASE,
)
_SEPARATOR_IN_TEXT = re.compile(r"\\text\{ ?(,|,? ?(?:and|or)\b)([^{}]+)\}|\\text\{([^{},]+?)(,| and| or) ?\}")
_PERMUTED = re.compile(
    r"(.+?),? \(?(?:(?:and|or|up to|with) )?(?:(?:all|any|its|their) )*permutations?(?: thereof)?\)?"
)
_PLUS_MINUS = re.compile(r"\\(pm|mp)(?![a-z])")
_MOST_SIGNS = 4


@dataclass(frozen=True)
class Items:
    """A list of values, whose order may or may not matter."""

    values: list[str]
    may_be_ordered: bool = False
    """Whether the order can matter. It cannot in a set, or among alternatives."""
    is_ordered: bool = False


@dataclass(frozen=True)
class Bracketed:
    """A tuple or an interval. The two cannot be told apart, and need not be."""

    brackets: str
    values: list[str]


@dataclass(frozen=True)
class Matrix:
    rows: list[list[str]]


Shape = Items | Bracketed | Matrix | str


def read_shape(text: str, *, commas_group_digits: bool = True) -> Shape:
    """`commas_group_digits` says whether 100,200 is one number. In brackets it is always two."""
    if (system := _CASES.fullmatch(text)) and not re.search(r"&(?! ?=)(?<!\\\\&)(?<!\\\\ &)", system[1].lstrip(" &")):
        return Items([row.replace("&", "").strip(" ,") for row in _ROWS(system[1]) if row], may_be_ordered=True)
    if _EMPTY.fullmatch(unwrapped(text)):
        return Items([])
    if "permutation" in text and (permuted := _PERMUTED.fullmatch(unwrapped(text))):
        return _permutations(permuted[1]) or text
    if commas_group_digits and not re.search(r"[(\[]|\\\{", text):
        text = _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", ""), text)

    items, separators = _ITEMS.cut(_SEPARATOR_IN_TEXT.sub(_separator_outside, text).strip())
    if len(items) > 1:
        if parts := in_parts(items):
            return Items(parts, may_be_ordered=True, is_ordered=True)
        values = _as_solutions(items) or both_signs(items)
        return Items(values, may_be_ordered=len(values) == len(items) and not any("or" in each for each in separators))
    if membership := _MEMBERSHIP.match(text):
        text = text[membership.end() :]
    if _PLUS_MINUS.search(text) and r"\{" not in text and len(values := both_signs([text])) > 1:
        return Items(values)
    return _named_tuple(text) or _matrix(text) or _in_brackets(text) or text


def _separator_outside(match: re.Match[str]) -> str:
    return rf" {match[1]} \text{{{match[2]}}}" if match[1] else rf"\text{{{match[3]}}}{match[4]} "


def both_signs(items: list[str]) -> list[str]:
    """Each ± is chosen freely, as in (±1, ±1), unless a ∓ shows that the signs go together."""
    expanded = []
    for item in items:
        first, *rest = _PLUS_MINUS.split(item)
        kinds, texts = rest[::2], rest[1::2]
        if "mp" in kinds:
            choices = [tuple(signs[kind == "mp"] for kind in kinds) for signs in ("+-", "-+")]
        elif len(kinds) <= _MOST_SIGNS:
            choices = list(itertools.product("+-", repeat=len(kinds)))
        else:
            return items
        expanded += [first + "".join(map(str.__add__, signs, texts)) for signs in choices]
    return expanded


def _as_solutions(items: list[str]) -> list[str] | None:
    """x = 1, y = 2 or x = 3, y = 4 is two pairs."""
    named = [each for item in items if (each := name_of(item))]
    names = list(dict.fromkeys(name for name, _ in named))
    size = len(names)
    if (
        not 1 < size < len(items)
        or [name for name, _ in named] != names * (len(items) // size)
        or len(named) < len(items)
    ):
        return None
    values = [value for _, value in named]
    return both_signs(
        [f"({','.join(names)})=({','.join(values[at : at + size])})" for at in range(0, len(items), size)]
    )


def _permutations(text: str) -> Items | None:
    shape = read_shape(re.sub(r"^\([a-z, ]+\) ?= ?", "", text))
    tuples = list(map(read_shape, shape.values)) if isinstance(shape, Items) else [shape]
    small = [each.values for each in tuples if isinstance(each, Bracketed) and len(each.values) <= 4]
    orders = dict.fromkeys(order for values in small for order in itertools.permutations(values))
    return Items([f"({','.join(order)})" for order in orders]) if len(small) == len(tuples) else None


def _named_tuple(text: str) -> Items | None:
    """Reads an assignment such as (x, y) = (1, 2)."""
    sides = EQUALS(text)
    if len(sides) == 2 and sides[0].startswith("(") and is_name(sides[0]):
        names, values = map(_in_brackets, sides)
        if isinstance(names, Bracketed) and isinstance(values, Bracketed) and len(names.values) == len(values.values):
            return Items(list(map("{}={}".format, names.values, values.values)), may_be_ordered=True)
    return None


def _in_brackets(text: str) -> Shape | None:
    found = enclosed(text)
    if found is None:
        return None
    opening, inside, closing = found
    if opening == r"\{" and (builder := SET_BUILDER.fullmatch(inside)):
        is_solved = EQUALS(builder[2])[0] == builder[1] != builder[2]
        return read_shape(builder[2]) if is_solved else None
    values = COMMAS(inside)
    if opening == r"\{" or (opening == "{" and len(values) > 1):
        return Items(both_signs(values))
    if len(values) > 1:
        named = opening + closing == "()" and all(map(name_of, values))
        return Items(values, may_be_ordered=True) if named else Bracketed(opening + closing, values)
    return read_shape(inside) if opening + closing in ("()", "{}") else None


def _matrix(text: str) -> Matrix | None:
    match = _MATRIX.fullmatch(text) if r"\begin" in text else None
    if match is None or r"\begin" in match[3] or re.search(r"=|.[-+] ?$", match[1]):
        return None
    factor = match[1].strip().removesuffix(r"\cdot")
    scale = "{}" if not factor else "-({})" if factor == "-" else None
    rows = [_CELLS(row.strip()) for row in _ROWS(match[3]) if row.strip()]
    return Matrix([[scale.format(cell) if scale else rf"({factor})\cdot({cell})" for cell in row] for row in rows])
