"""Parse a tidy expression by the conventions of print, in which sin x · cos x is a product of two functions."""

import functools
import re
from contextlib import suppress
from fractions import Fraction

from verihub.verifiers.math.algebra.dots import without_dots
from verihub.verifiers.math.algebra.tokens import FUNCTIONS, LETTER, TRIGONOMETRIC, closing, functions_in, tokens_of
from verihub.verifiers.math.algebra.tree import (
    DOTS,
    INFINITY,
    ONE,
    PI,
    ZERO,
    Node,
    Unreadable,
    difference,
    inverse,
    joined,
    negative,
    number,
    replaced,
    symbol,
    variables,
)
from verihub.verifiers.math.notation.numbers import read_number

_BRACKETS = {"(": ")", "[": "]", "{": "}", r"\{": r"\}", r"\lfloor": r"\rfloor", r"\lceil": r"\rceil", r"\|": r"\|"}
_BRACKET_FUNCTIONS = {r"\lfloor": "floor", r"\lceil": "ceil", r"\|": "norm"}
_ACCENTS = {r"\overline": r"\bar", r"\widehat": r"\hat", r"\widetilde": r"\tilde"} | {
    name: name for name in (r"\bar", r"\hat", r"\tilde", r"\dot", r"\ddot", r"\mathcal", r"\mathbb")
}
_VECTORS = (r"\vec", r"\overrightarrow")
_LARGE_OPERATORS = (r"\sum", r"\prod", r"\int")
_RELATIONS = ("<", ">", "=", r"\le", r"\ge", r"\ne")
_OPERATORS = {"+", "-", "*", "/", ":", ",", "&", "\\\\", r"\cdot", r"\bmod", r"\choose", "", *_RELATIONS}
_CLOSERS = {")", "]", "}", r"\}", r"\rfloor", r"\rceil"}
_MATRIX = re.compile(r"\\begin\{([pb]?matrix|array)\}")
_PARITY = re.compile(r"([a-z])(?:is)?(even|odd)")


@functools.lru_cache(maxsize=4096)
def parse_all(*texts: str, natural_log: bool = False) -> tuple[Node, ...]:
    """Texts that are to be compared are parsed together, so that a letter is a function in all or in none."""
    tokens = [tokens_of(text) for text in texts]
    functions = functions_in(*tokens)
    return tuple(
        _Parser(own, functions, natural_log).whole() if (value := read_number(text)) is None else number(value)
        for text, own in zip(texts, tokens, strict=True)
    )


class _Parser:
    def __init__(self, tokens: list[str], functions: frozenset[str], natural_log: bool) -> None:
        self._tokens, self._functions, self._natural_log = tokens, functions, natural_log
        self._at = 0
        self._open_bars: list[str] = []

    def whole(self) -> Node:
        node = self._sum()
        if self._at < len(self._tokens):
            raise Unreadable
        return node

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead] if 0 <= self._at + ahead < len(self._tokens) else ""

    def _take(self, *wanted: str) -> str:
        """Consumes and returns the next token if it is one of these, and otherwise returns an empty text."""
        token = self._peek() if self._peek() in wanted else ""
        self._at += bool(token)
        return token

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise Unreadable

    def _inner(self, tokens: list[str]) -> "_Parser":
        return _Parser(tokens, self._functions, self._natural_log)

    def _group(self) -> list[str]:
        """The tokens in the next braces, or the next token."""
        start = self._at
        if self._peek() != "{":
            self._at += 1
            return self._tokens[start : self._at]
        self._at = closing(self._tokens, start) + 1
        if self._at > len(self._tokens):
            raise Unreadable
        return self._tokens[start + 1 : self._at - 1]

    def _braced(self) -> Node:
        return self._inner(self._group()).whole()

    def _sum(self) -> Node:
        terms = [self._product()]
        while sign := self._take("+", "-"):
            term = self._product()
            terms.append(negative(term) if sign == "-" and term != DOTS else term)
        node = without_dots("add", terms)
        return Node("binomial", (node, self._sum())) if self._take(r"\choose") else node

    def _product(self) -> Node:
        factors = self._signed()
        while operator := self._take("*", r"\cdot", "/", ":", r"\bmod"):
            if operator == r"\bmod":
                factors = [Node("mod", (without_dots("mul", factors), without_dots("mul", self._signed())))]
            elif operator in "/:":
                below = self._signed()
                # 1/2 x is half of x, and x/2 (x + 1) has its bracket above. In hc/kT both letters are below.
                letters_follow = all(each.op in ("symbol", "pow") for each in below[1:])
                split = below[0].op == "number" and (factors[-1].op == "number" or not letters_follow)
                factors += [inverse(below[0]), *below[1:]] if split else [inverse(without_dots("mul", below))]
            else:
                factors += self._signed()
        return DOTS if factors == [DOTS] else without_dots("mul", factors)

    def _signed(self) -> list[Node]:
        """Factors written side by side, with any sign before them."""
        if sign := self._take("+", "-"):
            return [*([number(-1)] if sign == "-" else []), *self._signed()]
        factors = [self._power()]
        while self._starts_factor():
            if self._peek()[0] in "0123456789." and self._peek(-1)[0] in "0123456789.":
                raise Unreadable
            factors.append(self._power())
        return factors

    def _starts_factor(self) -> bool:
        token = self._peek()
        if self._open_bars and token == self._open_bars[-1]:  # The second bar of |2|x| - 1| opens.
            enough = self._tokens[self._at :].count(token) >= len(self._open_bars) + 2
            return enough and self._peek(-1).isdigit() and self._peek(1).isalpha()
        return token not in _OPERATORS and token not in _CLOSERS

    def _power(self) -> Node:
        node = self._atom()
        while suffix := self._take("^", "!", "!!", r"\%"):
            if suffix == r"\%":
                node = Node("mul", (node, number(Fraction(1, 100))))
            elif suffix != "^":
                node = Node("factorial" if suffix == "!" else "factorial2", (node,))
            elif self._take(r"\circ"):
                node = Node("mul", (node, PI, number(Fraction(1, 180))))
            else:
                node = Node("pow", (node, self._exponent()))
        return node

    def _exponent(self) -> Node:
        exponent = (
            negative(self._atom()) if self._take("-") else self._braced() if self._peek() == "{" else self._atom()
        )
        return Node("pow", (exponent, self._exponent())) if self._take("^") else exponent

    def _atom(self) -> Node:
        token = self._peek()
        self._at += 1
        if (value := read_number(token)) is not None:
            return self._number(token, value)
        if LETTER.fullmatch(token):
            return self._letter(token)
        if token in _BRACKETS or token == "|":
            return self._bracketed(token)
        if token.startswith("\\") and token[1:] in FUNCTIONS:
            return self._function(FUNCTIONS[token[1:]])
        if token == r"\frac":
            return Node("mul", (self._braced(), inverse(self._braced())))
        if token == r"\binom":
            return Node("binomial", (self._braced(), self._braced()))
        if token == r"\sqrt":
            degree = self._arguments()[0] if self._peek() == "[" else number(2)
            return Node("pow", (self._braced() if self._peek() == "{" else self._atom(), inverse(degree)))
        if token in _ACCENTS or token in _VECTORS:
            return self._letter(_ACCENTS.get(token, "") + "".join(self._group()))
        if token in _LARGE_OPERATORS:
            return self._large_operator(token[1:])
        if token == r"\begin{cases}":
            return self._cases()
        if matrix := _MATRIX.fullmatch(token):
            return self._matrix(matrix[1])
        raise Unreadable

    def _number(self, token: str, value: Fraction) -> Node:
        mixed = token + "".join(self._tokens[self._at : self._at + 7])
        if re.fullmatch(r"\d+\\frac\{\d+\}\{\d+\}", mixed) and (whole := read_number(mixed)) and whole < value + 1:
            self._at += 7
            return number(whole)
        return number(value)

    def _letter(self, letter: str) -> Node:
        name = letter.replace(" ", "")
        index: list[str] = []
        if letter == r"\Delta" and self._peek().isalpha():
            name += self._group()[0]
        while mark := self._take("_", "'"):
            index = self._group() if mark == "_" else index
            name += "_" + re.sub(r"\\text|[\\{} ]", "", "".join(index)) if mark == "_" else mark
        if letter == "C" and (binomial := self._binomial(index)):
            return binomial
        if self._peek() == "(" and (letter in self._functions or name.endswith("'")):
            return Node("gamma" if name == r"\Gamma" else "call", self._arguments(), name)
        with suppress(Unreadable):
            return Node("symbol", (self._inner(index).whole(),) if index else (), name)
        return symbol(name)

    def _binomial(self, index: list[str]) -> Node | None:
        """Parses C(n, k) or C_n^k. A constant's square, such as C_1^2, is neither."""
        if index and index not in (["0"], ["1"], ["2"]) and self._take("^"):
            return Node("binomial", (self._inner(index).whole(), self._braced()))
        if (
            not index
            and self._peek() == "("
            and self._tokens[self._at : closing(self._tokens, self._at)].count(",") == 1
        ):
            return Node("binomial", self._arguments())
        return None

    def _arguments(self) -> tuple[Node, ...]:
        end = _BRACKETS[self._take(*_BRACKETS)]
        self._open_bars.append("(")
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        self._open_bars.pop()
        self._expect(end)
        return tuple(arguments)

    def _bracketed(self, opening: str) -> Node:
        self._open_bars.append(opening if "|" in opening else "(")
        inside = self._sum()
        self._open_bars.pop()
        self._expect(_BRACKETS.get(opening, "|"))
        name = "abs" if opening == "|" else _BRACKET_FUNCTIONS.get(opening)
        is_quotient = inside.op == "mul" and inside.args[-1].args[1:] == (number(-1),) and bool(variables(inside))
        if opening == "[" and is_quotient and inside.args[-1].args[0].op == "number" and self._peek() != "^":
            name = "floor"  # Square brackets around n/2 alone group nothing.
        return inside if name is None else Node("call", (inside,), name) if name == "norm" else Node(name, (inside,))

    def _function(self, name: str) -> Node:
        base = power = None
        while mark := self._take("_", "^"):
            base, power = (self._braced(), power) if mark == "_" else (base, self._braced())
        if name in TRIGONOMETRIC and power == negative(ONE):
            name, power = f"a{name}", None
        if base and name != "log":
            raise Unreadable
        if self._peek() in ("(", "[", r"\{"):
            arguments = self._arguments()
        else:
            arguments = (self._braced() if self._peek() == "{" else self._bare_argument(name),)
        if len(arguments) > 1 and name not in ("max", "min", "gcd", "lcm"):
            raise Unreadable
        node = Node("ln" if name in ("log", "lg") else name, arguments)
        if base or name == "lg" or (name == "log" and not self._natural_log):
            node = Node("mul", (node, inverse(Node("ln", (base or number(10),)))))
        return Node("pow", (node, power)) if power else node

    def _bare_argument(self, function: str) -> Node:
        """With no brackets, a function takes the numbers and letters that follow, as in sin 2πx, and no more."""
        factors = [*([number(-1)] if self._take("-") else []), self._power()]
        while not (
            self._peek(-1) in ("|", ")") or self._peek() in ("e", "i", r"\dots") or self._peek() in self._functions
        ):
            coefficient = all(each.op == "number" for each in factors)
            if not (LETTER.fullmatch(self._peek()) or (coefficient and self._peek() == r"\sqrt")):
                break
            factors.append(self._power())
        if function in TRIGONOMETRIC and PI in factors and self._peek() == "/" and self._peek(1).isdigit():
            self._at += 1
            factors.append(inverse(self._atom()))
        return joined("mul", factors)

    def _large_operator(self, op: str) -> Node:
        low: list[str] = []
        high: list[str] = []
        while mark := self._take("_", "^"):
            low, high = (self._group(), high) if mark == "_" else (low, self._group())
        if op == "int":
            return self._integral([self._inner(limit).whole() for limit in (low, high) if limit])
        if low[1:2] != ["="]:
            raise Unreadable
        first, last, term = self._inner(low[2:]).whole(), self._inner(high).whole(), self._product()
        if last != INFINITY:
            return Node(op, (term, first, last), low[0])
        # It is known by its first terms, whatever its index is called and wherever that starts.
        return Node("call", (Node(op, (term, first, Node("add", (first, number(7)))), low[0]),), f"endless {op}")

    def _integral(self, limits: list[Node]) -> Node:
        """Parses an integral without working it out. It equals one of the same function between the same limits."""
        rest = self._tokens[self._at :]
        end = next((at for at, token in enumerate(rest[:-1]) if token == "d" and LETTER.fullmatch(rest[at + 1])), None)
        if end is None:
            raise Unreadable
        self._at += end + 2
        integrand, bound = self._inner(rest[:end]).whole(), symbol(rest[end + 1])
        if limits:
            integrand = replaced(integrand, lambda node: symbol("integrated") if node == bound else None)
        limits = [replaced(limit, lambda node: symbol("endless") if node == INFINITY else None) for limit in limits]
        return Node("call", (integrand, *(limits or [bound])), "integral")

    def _rows(self, environment: str) -> list[list[list[str]]]:
        rows: list[list[list[str]]] = [[[]]]
        while not self._take(rf"\end{{{environment}}}"):
            if not (token := self._peek()):
                raise Unreadable
            self._at += 1
            if token == "\\\\":
                rows.append([[]])
            elif token == "&":
                rows[-1].append([])
            else:
                rows[-1][-1].append(token)
        return [row for row in rows if row != [[]]]

    def _matrix(self, environment: str) -> Node:
        """Parses a matrix with an unknown for each position, which is right for sums and multiples of matrices."""
        if environment == "array":
            self._group()
        rows = self._rows(environment)
        cells = [(f"entry {r} {c}", cell) for r, row in enumerate(rows) for c, cell in enumerate(row)]
        if not cells or any(map(_MATRIX.fullmatch, self._tokens[self._at : self._at + 3])):
            raise Unreadable
        return Node("add", tuple(Node("mul", (self._inner(cell).whole(), symbol(place))) for place, cell in cells))

    def _cases(self) -> Node:
        """Parses a piecewise definition. The node's arguments are a value and a condition for each row."""
        parts = []
        for row in self._rows("cases"):
            if len(row) != 2:
                raise Unreadable
            value, condition = ([token for token in cell if token not in (",", ".", ";")] for cell in row)
            parts += [self._inner(value).whole(), self._condition(condition)]
        return Node("cases", tuple(parts))

    def _condition(self, tokens: list[str]) -> Node:
        words = re.sub(r"\\text|[{} ,.]|\b(?:if|for|when)\b", "", "".join(tokens))
        if parity := _PARITY.fullmatch(words):
            remainder = Node("mod", (symbol(parity[1]), number(2)))
            return Node("all", (Node("relation", (remainder,), "=" if parity[2] == "even" else r"\ne"),))
        if words in ("otherwise", "else", "elsewhere"):
            return Node("all", (Node("relation", (ZERO,), "="),))
        parser = self._inner([token for token in tokens if not re.fullmatch(r"\\text\{ ?(?:if|for|when) ?\}", token)])
        left, relations = parser._sum(), []
        while sign := parser._take(*_RELATIONS):
            right = parser._sum()
            relations.append(Node("relation", (difference(left, right),), sign))
            left = right
        if parser._peek() or not relations or any(name.startswith(r"\text") for name in variables(*relations)):
            raise Unreadable
        return Node("all", tuple(relations))
