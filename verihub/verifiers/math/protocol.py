"""What a comparison asks of the algebra, which only a worker may run."""

from collections.abc import Sequence
from fractions import Fraction

from verihub.verifiers.math.notation.sets import RealSet


class NeedsAlgebra(Exception):
    """The answer cannot be settled without parsing it."""


class Algebra:
    """The calling process's algebra, whose every method raises `NeedsAlgebra`. A worker has a subclass that answers."""

    def same_value(self, gold: str, answer: str, slack: Fraction) -> bool:
        raise NeedsAlgebra

    def same_relation(self, gold: Sequence[str], answer: Sequence[str], *, ordered: bool) -> bool:
        """Compares two equations or, if `ordered`, two inequalities. Each is given as its left and right sides."""
        raise NeedsAlgebra

    def same_set(self, gold: RealSet, answer: RealSet) -> bool:
        """Whether the sets have the same members, and are not empty."""
        raise NeedsAlgebra

    def restates_value(self, gold: str, answer: str) -> bool:
        raise NeedsAlgebra

    def restates_equation(self, gold: list[str], answer: list[str]) -> bool:
        raise NeedsAlgebra
