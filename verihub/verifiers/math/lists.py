"""Decide which value of an answer's list stands for which of the gold's."""

from collections.abc import Callable, Sequence

from verihub.verifiers.math.notation.labels import labelled, name_of
from verihub.verifiers.math.notation.shapes import Items
from verihub.verifiers.math.notation.units import split_unit
from verihub.verifiers.math.question import MathQuestion

Same = Callable[[str, str], bool]


class Lists:
    def __init__(self, question: MathQuestion, same: Same, at_most: Same) -> None:
        self._question, self._same, self._at_most = question, same, at_most

    def in_order(self, gold: Sequence[str], answer: Sequence[str]) -> bool:
        return len(gold) == len(answer) and all(map(self._same, gold, answer))

    def in_any_order(self, gold: Sequence[str], answer: Sequence[str]) -> bool:
        unpaired = list(answer)
        if len(gold) != len(answer):
            return False
        for value in gold:
            partner = next((other for other in unpaired if self._same(value, other)), None)
            if partner is None:
                return False
            unpaired.remove(partner)
        return True

    def same(self, gold: Items, answer: Items) -> bool:
        if len(gold.values) != len(answer.values):
            return False
        gold, answer = self._roots_alike(gold), self._roots_alike(answer)
        ours, theirs = self.by_name(gold), self.by_name(answer)
        if ours and theirs:
            return self._same_by_name(ours, theirs)
        if ours:  # x = 1, y = 2 is 1, 2 and is not 2, 1.
            return answer.may_be_ordered and self.in_order(gold.values, answer.values)
        is_ordered = self.is_ordered(gold) or (answer.is_ordered and gold.may_be_ordered)
        if theirs and not any(name_of(value) for value in gold.values):
            return self._same_as_unnamed(gold.values, theirs, is_ordered=is_ordered)
        if is_ordered:
            return answer.may_be_ordered and self.in_order(gold.values, answer.values)
        if not self.in_any_order(gold.values, answer.values):
            return False
        if len(gold.values) == 2 and gold.may_be_ordered and (asked := self._question.extremes):
            # Some golds give the two in another order than their question does, so both orders are right.
            low, high = answer.values if asked[0] == "min" else answer.values[::-1]
            return self.in_order(gold.values, answer.values) or self._at_most(low, high)
        return True

    def is_ordered(self, gold: Items) -> bool:
        are_solutions = (
            all(value.startswith("(") for value in gold.values) and "respectiv" not in self._question.request
        )
        asked = gold.may_be_ordered and not are_solutions and self._question.fixes_order(len(gold.values))
        return gold.is_ordered or asked

    def by_name(self, items: Items) -> dict[str, str] | None:
        """Returns the items by name, if each has a different name."""
        names = [named[0] if (named := name_of(item)) else " ".join(split_unit(item).nouns) for item in items.values]
        is_named = all(names) and len(set(names)) == len(names) > 1
        return dict(zip(names, items.values, strict=True)) if is_named else None

    def _roots_alike(self, items: Items) -> Items:
        """The x_1 and x_2 of two roots only count them, unless the question gives each a meaning."""
        letter = items.values[0][:1] if items.values else ""
        names = [f"{letter}_{{{n + 1}}}" for n in range(len(items.values))]
        are_counted = len(names) > 1 and all(map(str.startswith, items.values, names))
        if not are_counted or (self._question.has(names[-1]) and not self._question.allows_any_order):
            return items
        values = [letter + value.removeprefix(name) for value, name in zip(items.values, names, strict=True)]
        return Items(values, items.may_be_ordered) if all(map(name_of, values)) else items

    def _same_by_name(self, gold: dict[str, str], answer: dict[str, str]) -> bool:
        shared = gold.keys() & answer.keys()
        if not all(
            self._same(gold[name], answer[name]) or self._same(_value(gold[name]), _value(answer[name]))
            for name in shared
        ):
            return False
        ours, theirs = ([item for name, item in each.items() if name not in shared] for each in (gold, answer))
        # Other words for the same things cannot be matched by meaning, so they keep their places.
        return self.in_order(ours, theirs) if any(map(_has_words, ours + theirs)) else self.in_any_order(ours, theirs)

    def _same_as_unnamed(self, gold: list[str], answer: dict[str, str], *, is_ordered: bool) -> bool:
        if answer.keys() == {"min", "max"}:
            in_place = self._at_most(_value(answer["min"]), _value(answer["max"]))
            return in_place and self.in_any_order(gold, list(answer.values()))
        has_words = any(map(_has_words, answer.values()))
        if has_words and not is_ordered and self._question.order_of(list(answer)) is None:
            return self.in_any_order(gold, list(answer.values()))
        return self.in_order(gold, self.arranged(answer))

    def arranged(self, named: dict[str, str]) -> list[str]:
        """Returns the values in the order in which the question asks for them, or else in the usual order."""
        names = list(named)
        is_usual = any(set(names) <= set(letters) for letters in ("xyz", "abcd"))
        return [named[name] for name in self._question.order_of(names) or (sorted(names) if is_usual else names)]


def _has_words(item: str) -> bool:
    return bool(labelled(item) or split_unit(item).nouns)


def _value(item: str) -> str:
    return named[1] if (named := name_of(item)) else item
