"""Read a set of real numbers, whether it is written with intervals or with inequalities."""

import re
from typing import Literal, NamedTuple

from verihub.verifiers.math.notation.latex import Splitter, enclosed, unwrapped
from verihub.verifiers.math.notation.shapes import COMMAS, SET_BUILDER, both_signs
from verihub.verifiers.math.notation.variables import VARIABLE

RELATION = Splitter(r"[<>]|\\[lgn]e(?![a-z])")
MAY_BE_SET = re.compile(r"[<>]|\\(?:[lgn]e|cup|cap|setminus|notin|mathbb)(?![a-z])|[)\]] ?U ?[(\[]|- ?\\\{|real")

_OR, _AND, _LISTED = Splitter(r",? ?\bor\b"), Splitter(r",? ?\band\b"), Splitter(r"[,;](?! ?and\b)|,? ?\band\b")
_UNION = Splitter(r"\\cup(?![a-z])|(?<=[)\]]) ?U ?(?=[(\[])")
_MINUS = Splitter(r"\\setminus|(?<=[)\]}R]) ?- ?(?=\\\{)")
_MEET = Splitter(r"\\cap(?![a-z])")
_STATEMENT = re.compile(rf"({VARIABLE}) ?(=|\\in(?![a-z])|\\notin) ?(.+)")
_ALL_REALS = re.compile(
    r"\\mathbb\{R\}|R|(?:all|any) real(?: number| value)?s?(?: except(?: for)? (.+))?", re.IGNORECASE
)
_POSITIVE = re.compile(r"\\mathbb\{R\}[_^](?:\+|\{\+\}|\{> ?0\})")
_SIZE = re.compile(rf"\| ?({VARIABLE}) ?\|")
_INFINITY, _MINUS_INFINITY = r"\infty", r"-\infty"


class RealInterval(NamedTuple):
    low: str
    high: str
    brackets: str


class Combined(NamedTuple):
    op: Literal["union", "intersection", "difference", "listed"]
    """Inequalities that are only listed hold together if they can, and are alternatives if they cannot."""
    parts: tuple["RealSet", ...]


RealSet = RealInterval | Combined
_REALS = RealInterval(_MINUS_INFINITY, _INFINITY, "()")


class _NoSet(Exception):
    pass


def read_set(text: str) -> tuple[RealSet, str | None] | None:
    """Returns the set and the variable that it is stated in, or None for anything else, such as a finite set."""
    reader = _Reader()
    try:
        found = reader.read(text)
    except _NoSet:
        return None
    return (found, next(iter(reader.variables), None)) if len(reader.variables) < 2 and reader.has_interval else None


def ascending(text: str) -> tuple[list[str], list[str]]:
    """The terms and signs of a chain of inequalities, turned so that it goes up."""
    terms, signs = RELATION.cut(text)
    if signs and all(sign in (">", r"\ge") for sign in signs):
        return terms[::-1], [{">": "<", r"\ge": r"\le"}[sign] for sign in reversed(signs)]
    return terms, signs


def _points(values: list[str]) -> RealSet:
    return Combined("union", tuple(RealInterval(value, value, "[]") for value in both_signs(values)))


class _Reader:
    def __init__(self) -> None:
        self.variables: set[str] = set()
        self.has_interval = False

    def read(self, text: str) -> RealSet:
        if everything := _ALL_REALS.fullmatch(unwrapped(text)):
            values = [value.rpartition("=")[2].strip() for value in _LISTED(everything[1])] if everything[1] else []
            return self._all_but(_points(values))
        if len(parts := _OR(text)) > 1:
            return Combined("union", tuple(map(self.read, parts)))
        if len(parts := _LISTED(text)) > 1:
            return self._listed(parts, only_and=parts == _AND(text))
        if statement := _STATEMENT.fullmatch(text):
            if statement[2] != "=" or not statement[3].startswith(("(", "[", r"\{", r"\mathbb")):
                self.variables.add(statement[1])
            inner = self.read(statement[3])
            return self._all_but(inner) if statement[2] == r"\notin" else inner
        if len(RELATION(text)) > 1:
            return self._inequality(text)
        if len(parts := _MINUS(text)) > 1:
            return Combined("difference", tuple(map(self.read, parts)))
        if len(parts := _UNION(text)) > 1:
            return Combined("union", tuple(map(self.read, parts)))
        if len(parts := _MEET(text)) > 1:
            return Combined("intersection", tuple(map(self.read, parts)))
        if _POSITIVE.fullmatch(text):
            return self._interval("0", _INFINITY, "()")
        return self._bracketed(text) or _points([text])

    def _interval(self, low: str, high: str, brackets: str) -> RealInterval:
        self.has_interval = True
        return RealInterval(low.lstrip("+ "), high.lstrip("+ "), brackets)

    def _all_but(self, excluded: RealSet) -> RealSet:
        self.has_interval = True
        return Combined("difference", (_REALS, excluded))

    def _listed(self, parts: list[str], *, only_and: bool) -> RealSet:
        for at in range(1, len(parts)):  # x ≠ 1, 2.
            terms, signs = RELATION.cut(parts[at - 1])
            if signs == [r"\ne"] and not re.search(r"[=<>]|\\(?:[lgn]e|in)(?![a-z])", parts[at]):
                parts[at] = rf"{terms[0]} \ne {parts[at]}"
        parts = [part for part in parts if not re.fullmatch(rf"{VARIABLE} ?\\in ?\\mathbb\{{R\}}", part)]
        sets = tuple(map(self.read, parts))
        if any(r"\ne" in RELATION.cut(part)[1] for part in parts):
            return Combined("intersection", sets)
        if all(len(RELATION(part)) > 1 for part in parts):
            return Combined("intersection" if only_and else "listed", sets)
        return Combined("union", sets)

    def _bracketed(self, text: str) -> RealSet | None:
        if (found := enclosed(text)) is None:
            return None
        opening, inside, closing = found
        if opening in (r"\{", "{") and (builder := SET_BUILDER.fullmatch(inside)):
            outer, self.variables = self.variables, set()
            inner = self.read(builder[2])
            if self.variables - {builder[1]}:
                raise _NoSet
            self.variables = outer
            return inner
        values = COMMAS(inside)
        if opening == r"\{" and not MAY_BE_SET.search(inside):
            return _points(values)
        if len(values) == 2 and opening in "([" and closing in ")]":
            return self._interval(values[0], values[1], opening + closing)
        return self.read(inside) if len(values) == 1 else None

    def _inequality(self, text: str) -> RealSet:
        terms, signs = ascending(text)
        if signs == [r"\ne"] and re.fullmatch(VARIABLE, terms[0]):
            self.variables.add(terms[0])
            return self._all_but(_points(terms[1:]))
        if not all(sign in ("<", r"\le") for sign in signs):
            raise _NoSet
        if len(terms) == 2:  # The variable is the one that was written first.
            first = RELATION(text)[0]
            is_variable = re.fullmatch(VARIABLE, first) or _SIZE.fullmatch(first)
            if (first == terms[0]) == bool(is_variable and first != "e"):
                terms, signs = [_MINUS_INFINITY, *terms], ["<", *signs]
            else:
                terms, signs = [*terms, _INFINITY], [*signs, "<"]
        size = _SIZE.fullmatch(terms[1])
        if len(terms) != 3 or not (size or re.fullmatch(VARIABLE, terms[1])):
            raise _NoSet
        self.variables.add(size[1] if size else terms[1])
        low, _, high = terms
        brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
        if not size:
            return self._interval(low, high, brackets)
        mirrored = brackets[::-1].translate(str.maketrans("()[]", ")(]["))
        below = _MINUS_INFINITY if high == _INFINITY else f"-({high})"
        if low == _MINUS_INFINITY:
            return self._interval(below, high, mirrored[0] + brackets[1])
        return Combined("union", (self._interval(below, f"-({low})", mirrored), self._interval(low, high, brackets)))
