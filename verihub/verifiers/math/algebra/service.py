"""What a math worker does: the comparisons that need a parser."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import mpmath

from verihub.verifiers.math.algebra.equality import cleared_of_fractions, constant_ratio, equal, fixed_at, is_real_at
from verihub.verifiers.math.algebra.parser import parse_all
from verihub.verifiers.math.algebra.points import point_at
from verihub.verifiers.math.algebra.restating import restates_equation, restates_value
from verihub.verifiers.math.algebra.sets import same_members
from verihub.verifiers.math.algebra.tree import Node, Unreadable, difference, variables, walk
from verihub.verifiers.math.compare import UNEQUAL, Comparer
from verihub.verifiers.math.notation.sets import RealSet
from verihub.verifiers.math.protocol import Algebra
from verihub.verifiers.math.question import MathQuestion


class Service:
    def judge(self, question: Mapping[str, Any], gold: str, answers: Sequence[str]) -> str:
        asked = MathQuestion(**question)
        try:
            return Comparer(asked, NumericAlgebra(asked), gold).judge(answers)
        except (MemoryError, RecursionError):
            raise
        except Exception:
            return UNEQUAL  # mpmath fails in many ways on nonsense, and a reply must not gain by causing an error.


class NumericAlgebra(Algebra):
    """Text that cannot be parsed equals nothing here. The caller has compared it as text."""

    def __init__(self, question: MathQuestion) -> None:
        self._question = question

    def same_value(self, gold: str, answer: str, slack: Fraction) -> bool:
        has_bare_log = r"\log" in (gold + answer).replace(r"\log_", "")
        with suppress(Unreadable):
            for natural in (False, True)[: 1 + (has_bare_log and self._question.log_may_be_natural)]:
                ours, theirs = parse_all(gold, answer, natural_log=natural)
                if equal(self._question, ours, theirs, Fraction(0) if variables(ours) else slack):
                    return True
                if self._same_antiderivative(ours, theirs):
                    return True
        return False

    def _same_antiderivative(self, gold: Node, answer: Node) -> bool:
        """Whether each has a constant of integration added, and they differ only by a number."""
        ours, theirs = self._added_constant(gold), self._added_constant(answer)
        if not theirs or not (ours or self._question.asks_for_integral):
            return False
        bare = [fixed_at(each, {ours: Fraction(0), theirs: Fraction(0)}) for each in (gold, answer)]
        starts = (point_at(sorted(variables(*bare)), index) for index in range(4 if variables(bare[0]) else 0))
        start = next((point for point in starts if is_real_at(bare[0], point)), None)
        if start is None:
            return False
        first, second = (difference(each, fixed_at(each, start)) for each in bare)
        return equal(self._question, first, second)

    def _added_constant(self, node: Node) -> str:
        terms = node.args if node.op == "add" else ()
        names = [
            term.text
            for term in terms
            if term.op == "symbol" and self._question.is_constant(term.text, variables(node))
        ]
        once = len(names) == 1 and sum(each.op == "symbol" and each.text == names[0] for each in walk(node)) == 1
        return names[0] if once else ""

    def same_relation(self, gold: Sequence[str], answer: Sequence[str], *, ordered: bool) -> bool:
        with suppress(Unreadable):
            sides = parse_all(*gold, *answer)
            ours, theirs = difference(*sides[:2]), difference(*sides[2:])
            ratio = constant_ratio(self._question, ours, theirs)
            if ordered:
                return ratio is not None and not mpmath.im(ratio) and mpmath.re(ratio) > 0
            if ratio is None:
                ratio = constant_ratio(self._question, cleared_of_fractions(ours), cleared_of_fractions(theirs))
            return ratio is not None
        return False

    def same_set(self, gold: RealSet, answer: RealSet) -> bool:
        with suppress(Unreadable):
            return same_members(gold, answer)
        return False

    def restates_value(self, gold: str, answer: str) -> bool:
        return restates_value(self._question, gold, answer)

    def restates_equation(self, gold: list[str], answer: list[str]) -> bool:
        return restates_equation(self._question, gold, answer)
