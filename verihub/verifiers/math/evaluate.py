"""The numeric value of a parsed expression, at a precision that its own magnitudes call for."""

from collections.abc import Mapping
from typing import Any

import mpmath
import sympy

MAX_MAGNITUDE_BITS = 60_000

_CONSTANTS = {sympy.pi: mpmath.pi, sympy.E: mpmath.e, sympy.I: mpmath.j, sympy.GoldenRatio: mpmath.phi}
_FUNCTIONS = {
    **{
        name: getattr(mpmath, name)
        for stem in ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh")
        for name in (stem, f"a{stem}")
    },
    **{name: getattr(mpmath, name) for name in ("exp", "log", "factorial", "gamma", "binomial", "re", "im")},
    **{"Abs": abs, "conjugate": mpmath.conj, "Max": max, "Min": min, "UnevaluatedExpr": lambda value: value},
    "floor": lambda value: mpmath.floor(_snap(value)),
    "ceiling": lambda value: mpmath.ceil(_snap(value)),
}


class TooLarge(Exception):
    """Some part of the expression is too huge or too tiny to compute. `args[0]` is that part."""


class NotNumeric(Exception):
    pass


class Evaluation:
    """Evaluates at mpmath's current precision, and notes what it met on the way."""

    def __init__(self, point: Mapping[str, Any]) -> None:
        self._point = point
        self.magnitude_bits = 0
        self.left_the_reals = False

    def __call__(self, node: Any) -> Any:
        value = self._compute(node)
        if not mpmath.isfinite(value):
            raise ZeroDivisionError
        if value:
            self.magnitude_bits = max(self.magnitude_bits, abs(mpmath.mag(value)))
            if abs(mpmath.mag(value)) > MAX_MAGNITUDE_BITS:
                raise TooLarge(node)
        self.left_the_reals |= bool(mpmath.im(value))
        return value

    def _compute(self, node: Any) -> Any:
        if not isinstance(node, sympy.Expr):
            raise NotNumeric
        if node.is_Rational or node.is_Float:
            exact = sympy.Rational(str(node)) if node.is_Float else node
            self.magnitude_bits = max(self.magnitude_bits, min(exact.q.bit_length(), MAX_MAGNITUDE_BITS))
            return mpmath.mpf(exact.p) / exact.q
        if node.is_Symbol:
            return self._point[node.name]
        if node.is_Atom:
            if node not in _CONSTANTS:
                raise NotNumeric
            return +_CONSTANTS[node]
        name = type(node).__name__
        if not (node.is_Add or node.is_Mul or node.is_Pow or name in _FUNCTIONS):
            raise NotNumeric
        values = [self(argument) for argument in node.args]
        if node.is_Add:
            total = mpmath.fsum(values)
            cancelled = abs(total) < mpmath.ldexp(max(map(abs, values)), 20 - mpmath.mp.prec)
            return mpmath.mpf(0) if cancelled else total
        if node.is_Mul:
            return mpmath.fprod(values)
        if node.is_Pow:
            return self._power(node, *values)
        if name in ("exp", "factorial", "gamma", "binomial", "sinh", "cosh") and abs(values[0]) > 1e12:
            raise TooLarge(node)
        result = _FUNCTIONS[name](*values)
        is_zero = name in ("sin", "cos", "tan", "cot") and abs(result) < mpmath.ldexp(
            abs(values[0]), 20 - mpmath.mp.prec
        )
        return mpmath.mpf(0) if is_zero else result

    @staticmethod
    def _power(node: Any, base: Any, exponent: Any) -> Any:
        if base and abs(exponent * mpmath.log(abs(base), 2)) > MAX_MAGNITUDE_BITS:
            raise TooLarge(node)
        if not mpmath.im(base) and not mpmath.im(exponent) and mpmath.re(base) < 0 < abs(exponent) < 1:
            degree = _snap(1 / exponent)
            if mpmath.isint(degree) and int(degree) % 2:
                return -((-base) ** exponent)  # The cube root of -8 is -2.
        return base ** _snap(exponent)


def _snap(value: Any) -> Any:
    """The nearest integer, if only rounding keeps the value from it."""
    nearest = mpmath.nint(value)
    return nearest if abs(value - nearest) <= mpmath.ldexp(abs(value), 20 - mpmath.mp.prec) else value
