"""Decide whether two tidy answers are equal. Only what is left as algebra goes to a parser."""

import itertools
import re
from collections.abc import Sequence
from fractions import Fraction

from verihub.verifiers.math.lists import Lists
from verihub.verifiers.math.notation.labels import Labelled, is_lone_name, is_name, labelled, name_of
from verihub.verifiers.math.notation.latex import EQUALS, squeeze, tidy
from verihub.verifiers.math.notation.numbers import BARE_DECIMAL, half_step, is_simplified, read_number
from verihub.verifiers.math.notation.remarks import Remarked, without_remarks
from verihub.verifiers.math.notation.sets import MAY_BE_SET, RELATION, RealInterval, ascending, read_set
from verihub.verifiers.math.notation.shapes import Bracketed, Items, Matrix, Shape, read_shape
from verihub.verifiers.math.notation.units import in_two_parts, split_unit
from verihub.verifiers.math.notation.variables import variables_in
from verihub.verifiers.math.notation.words import stems, words_in
from verihub.verifiers.math.protocol import Algebra
from verihub.verifiers.math.quantities import Quantities
from verihub.verifiers.math.question import MathQuestion
from verihub.verifiers.math.renaming import spellings
from verihub.verifiers.math.sentences import point_of, says_the_same, verdict_of

EQUAL, UNEQUAL, RESTATED = "equal", "unequal", "restated"

# A choice's letter with its value, as in "(C) 12". Words after the letter could be a hedge or a denial.
_LETTERED = re.compile(r"(?:\\text\{ ?)?(?:\(|(?=[A-E][.)] ))([A-E])[.)] ?\}? ?((?:[-\d]|\\(?!text))[^,]*)")
_CHOSEN = re.compile(r"(?:\\text\{ ?)?\(?([A-E])(?:[.):]|(?= ?\}?$))(?: ?\})?(.*)")
_SYNONYMS = {("y", "f(x)"), ("y", "f^{-1}(x)"), ("r", r"\rho")}
_FROM_THE_START = re.compile(r"[nk] ?(?:\\ge ?[01]|> ?0)")


class Comparer:
    def __init__(self, question: MathQuestion, algebra: Algebra, gold: str) -> None:
        self._question, self._algebra, self._gold = question, algebra, gold
        amounts = [Fraction(each or 0) for each in question.tolerances]
        values = [sides[-1] for sides in self._values(gold)] if len(amounts) > 1 else []
        tolerances = dict(zip(values, amounts, strict=True)) if len(values) == len(amounts) else {"": min(amounts)}
        self._quantities = Quantities(question, algebra, tolerances)
        self._lists = Lists(question, self.same, self._at_most)

    def judge(self, answers: Sequence[str]) -> str:
        """Answers side by side must all be the gold, or together be the list that the gold is."""
        if not all(map(self._same_answer, answers)):
            answers = [", ".join(answers)] if len(answers) > 1 else []
            if not answers or not self._same_answer(answers[0]):
                return UNEQUAL
        return RESTATED if all(map(self._restates, answers)) else EQUAL

    def _same_answer(self, answer: str) -> bool:
        if squeeze(self._gold) == squeeze(answer):
            return True
        if BARE_DECIMAL.fullmatch(self._gold) and BARE_DECIMAL.fullmatch(answer):
            return self._quantities.same(self._gold, answer)
        if says_the_same(self._question, self._gold, answer):
            return True
        if (settled := self._same_option(answer)) is not None:
            return settled
        theirs = without_remarks(verdict_of(answer) or answer)
        for gold in filter(None, (self._gold, point_of(self._gold))):
            ours = without_remarks(gold)
            if self._remarks_agree(ours, theirs) and any(
                self.same(ours.value, each) for each in spellings(self._question, ours, theirs)
            ):
                return True
        return False

    def _same_option(self, answer: str) -> bool | None:
        """In a multiple-choice question, a letter and its text stand for each other. None if no letter is involved."""
        ours, theirs = _CHOSEN.fullmatch(self._gold), _CHOSEN.fullmatch(answer)
        if not (ours or theirs) or not (options := self._question.options):
            return None
        if not all(chosen[1] in options for chosen in (ours, theirs) if chosen):
            return None
        if theirs is None:
            assert ours is not None
            return [letter for letter, text in options.items() if self.same(text, answer)] == [ours[1]] or None
        if (rest := tidy(theirs[2])) and not self.same(options[theirs[1]], rest):
            return False
        return ours[1] == theirs[1] if ours else self.same(self._gold, options[theirs[1]])

    def _remarks_agree(self, gold: Remarked, answer: Remarked) -> bool:
        """Whether the two sides' remarks agree. A remark that only one side makes must go without saying."""
        question = self._question
        if gold.modulus != answer.modulus:
            modulus = gold.modulus or answer.modulus
            if (gold.modulus and answer.modulus) or not question.says(
                rf"(?:mod|divided by)\D{{0,8}}{re.escape(modulus)}\b"
            ):
                return False
        if gold.condition and answer.condition:
            if not self.same(gold.condition, answer.condition):
                return False
        elif (lone := gold.condition or answer.condition) and not (
            _FROM_THE_START.fullmatch(lone) or question.has(lone)
        ):
            return False
        if gold.domains and answer.domains:
            return gold.domains == answer.domains
        if answer.declared & set("kmn") and r"\pi" in answer.value:
            return answer.domains <= {"Z"}
        is_argument = any(re.search(rf"[a-zA-Z]\({re.escape(name)}\)", answer.value) for name in answer.declared)
        usual = {"R"} if is_argument or answer.declared <= set("CcKxy") else {"R", "Z"}
        return answer.domains <= usual | question.domains | ({"N"} if "n" in answer.declared else set())

    def same(self, gold: str, answer: str) -> bool:
        if squeeze(gold) == squeeze(answer):
            return bool(gold)
        if read_number(gold) is not None and read_number(answer) is not None and "," not in gold:
            return self._quantities.same(gold, answer)
        if (MAY_BE_SET.search(gold) or MAY_BE_SET.search(answer)) and (
            settled := self._same_set(gold, answer)
        ) is not None:
            return settled
        gold_shape = read_shape(gold, commas_group_digits=not self._question.has_several_answers)
        answer_shape = read_shape(answer, commas_group_digits=not _lists_ungrouped(gold_shape, answer))
        ours, theirs = (
            shape if isinstance(shape, str) else text for shape, text in ((gold_shape, gold), (answer_shape, answer))
        )
        are_lists = isinstance(gold_shape, Items) and isinstance(answer_shape, Items)
        if not are_lists and (settled := self._same_labelled(ours, theirs)) is not None:
            return settled
        if isinstance(gold_shape, str) and isinstance(answer_shape, str):
            is_inequality = len(RELATION(ours)) > 1 or len(RELATION(theirs)) > 1
            return self._same_inequality(ours, theirs) if is_inequality else self._same_sides(ours, theirs)
        if isinstance(gold_shape, str) and not isinstance(answer_shape, Items) and (value := _assigned(ours)):
            return self.same(value, answer)
        if isinstance(answer_shape, str) and (value := _assigned(theirs)) and not isinstance(read_shape(value), str):
            return self.same(gold, value)
        return self._same_shape(gold_shape, answer_shape)

    def _same_set(self, gold: str, answer: str) -> bool | None:
        """Compares the two as sets of real numbers. Returns None if they must be compared in another way."""
        ours, theirs = read_set(gold), read_set(answer)
        if ours is None or labelled(gold) or labelled(answer):
            return None
        if theirs and len({ours[1], theirs[1]} - {None}) < 2 and self._algebra.same_set(ours[0], theirs[0]):
            return True
        # An inequality that is solved for its one variable is not answered by one that is not.
        return False if len(variables_in(gold)) < 2 and not _assigned(answer) else None

    def _same_labelled(self, gold: str, answer: str) -> bool | None:
        """Words before a value may be passed over, unless the other side has other words."""
        ours, theirs = self._label(gold, answer), self._label(answer, gold)
        if not (ours or theirs):
            return None
        said = [
            stems([*(label.words if label else ()), *split_unit(text).nouns])
            for label, text in ((ours, gold), (theirs, answer))
        ]
        if all(said) and not said[0] & said[1]:
            return False
        return self.same(ours.value if ours else gold, theirs.value if theirs else answer)

    def _label(self, text: str, other: str) -> Labelled | None:
        """Words that nothing ties to the value must be known ones, since a strange word could be a denial."""
        label = labelled(text)
        known = label and (
            label.is_stated or stems(label.words) <= {"min", "max"} | stems(words_in(other)) | self._question.stems
        )
        return label if known else None

    def _same_shape(self, gold: Shape, answer: Shape) -> bool:
        lists = self._lists
        match gold, answer:
            case Items(values=[_, *_] as forms), str() if len(forms) == 1 or not gold.may_be_ordered:
                return all(self.same(form, answer) for form in forms)  # One value may be given in two forms.
            case Items(values=[only]), Bracketed(brackets=brackets, values=values):
                return self.same(only, f"{brackets[0]}{','.join(values)}{brackets[1]}")
            case Bracketed() | Matrix(), Items(values=[only]):
                return self._same_shape(gold, read_shape(only))
            case Items(), Items():
                return lists.same(gold, answer)
            case Items(), Bracketed(brackets="()") if lists.by_name(gold) or lists.is_ordered(gold):
                return lists.in_order(gold.values, answer.values)
            case str(), Items() if len(terms := RELATION(gold)) > 2 and all(map(is_name, terms)):
                return answer.may_be_ordered and lists.in_order(terms, answer.values)  # b < a < c is the order b, a, c.
            case str(), Items() if (value := _assigned(gold)) and isinstance(read_shape(value), Items | Bracketed):
                return self._same_shape(read_shape(value), answer)
            case str(), Items(values=[large, small], may_be_ordered=True) if in_two_parts(f"{large} {small}"):
                return self.same(gold, f"{large} {small}")
            case str(), Items(values=[_, *_]):
                return all(self.same(gold, value) for value in answer.values)
            case Bracketed(), Bracketed():
                return gold.brackets == answer.brackets and lists.in_order(gold.values, answer.values)
            case Bracketed(brackets="()"), Items(may_be_ordered=True):
                named = lists.by_name(answer)
                return lists.in_order(gold.values, lists.arranged(named) if named else answer.values)
            case Matrix(), Matrix():
                return len(gold.rows) == len(answer.rows) and all(map(lists.in_order, gold.rows, answer.rows))
            case Matrix(rows=[_, _, *_]), Bracketed(brackets="[]") if all(row.startswith("[") for row in answer.values):
                return lists.in_order([f"[{','.join(row)}]" for row in gold.rows], answer.values)
            case Matrix(), Bracketed(brackets="()" | "[]"):
                return lists.in_order(_vector(gold), answer.values)
            case Bracketed(brackets="()"), Matrix():
                return lists.in_order(gold.values, _vector(answer))
        return False

    def _at_most(self, low: str, high: str) -> bool:
        between = RealInterval(split_unit(_sides(low)[-1]).value, split_unit(_sides(high)[-1]).value, "[]")
        return self._algebra.same_set(between, between)

    def _same_inequality(self, gold: str, answer: str) -> bool:
        (ours, our_signs), (theirs, their_signs) = ascending(gold), ascending(answer)
        return our_signs == their_signs and all(
            self._lists.in_order(first, second) or self._algebra.same_relation(first, second, ordered=sign != r"\ne")
            for sign, first, second in zip(our_signs, itertools.pairwise(ours), itertools.pairwise(theirs), strict=True)
        )

    def _same_sides(self, gold: str, answer: str) -> bool:
        """Compares two texts, each of which is a value, an assignment, an equation, or a chain of equalities."""
        gold_sides, answer_sides = _sides(gold), _sides(answer)
        rounded_gold, rounded_answer = _approximation(gold), _approximation(answer)
        if rounded_answer and rounded_answer != rounded_gold and _holds_more(rounded_answer):
            return False
        if rounded_gold and not rounded_answer and len(answer_sides) == 1 and self.same(rounded_gold, answer):
            return True
        if rounded_answer and self._rounds_to(gold_sides[-1], answer_sides[-1], rounded_answer):
            answer_sides[-1] = rounded_answer
        if len(gold_sides) == len(answer_sides) == 1:
            return self._same_quantity(gold_sides[0], answer_sides[0])
        if len(gold_sides) == 1:
            values = answer_sides[:]
            while (
                len(values) > 1
                and self._names_a_value(values[0], values[-1])
                and not self.same(gold_sides[0], values[0])
            ):
                values.pop(0)
            return all(self.same(gold_sides[0], value) for value in values)
        if len(answer_sides) == 1:
            if is_lone_name(gold_sides[0]) or self._is_asked_for(gold_sides[0], gold_sides[-1]):
                return self.same(gold_sides[-1], answer_sides[0])
            is_curve = (
                set(variables_in(gold)) >= {"x", "y"}
                and "x" in variables_in(answer)
                and "y" not in variables_in(answer)
            )
            return (
                is_curve
                and len(gold_sides) == 2
                and self._algebra.same_relation(gold_sides, ["y", answer], ordered=False)
            )
        is_same_name = _same_name(gold_sides[0], answer_sides[0])
        if is_same_name and all(self.same(gold_sides[-1], value) for value in answer_sides[1:]):
            return True
        return len(gold_sides) == len(answer_sides) == 2 and self._algebra.same_relation(
            gold_sides, answer_sides, ordered=False
        )

    def _rounds_to(self, gold: str, exact: str, rounded: str) -> bool:
        """Whether "exact ≈ rounded" is true, and gives the gold as its rounded value."""
        value, step = split_unit(gold).value, half_step(split_unit(gold).value)
        return (
            step is not None
            and self.same(gold, rounded)
            and "." in value
            and self._algebra.same_value(value, split_unit(exact).value, step)
        )

    def _names_a_value(self, left: str, right: str) -> bool:
        return is_name(left) or self._is_asked_for(left, right)

    def _is_asked_for(self, left: str, right: str) -> bool:
        """Whether the question asks for the value of this expression, such as x + y, and states no equation with it."""
        return (
            bool(variables_in(left))
            and not variables_in(split_unit(right).value)
            and [squeeze(left)] in (list(map(squeeze, sides)) for sides in self._question.formulas)
        )

    def _same_quantity(self, gold: str, answer: str) -> bool:
        if lettered := _LETTERED.fullmatch(answer):
            only_one = not re.search(r"\b(?:[A-E]|or|and|not)\b", lettered[2])
            if wanted := _LETTERED.fullmatch(gold):
                return wanted[1] == lettered[1] and self.same(wanted[2], lettered[2])
            return only_one and (self.same(gold, lettered[1]) or self.same(gold, lettered[2]))
        if wanted := _LETTERED.fullmatch(gold):
            return self.same(wanted[1], answer) or self.same(wanted[2], answer)
        return self._quantities.same(gold, answer)

    def _restates(self, answer: str) -> bool:
        """Whether an answer that equals the gold is the question's own expression, still to be worked out."""
        question, gold = self._question, self._gold
        if not question.text or squeeze(answer) == squeeze(gold):
            return False
        if (
            read_number(split_unit(answer).value) is not None
            and question.says(r"\b(?:as|to|into) an? (?:\w+ )?(?:fraction|decimal|percent|mixed)")
            and [answer] in question.formulas
            and _form(answer) != _form(gold)
        ):
            return True
        if "|" in answer and "|" not in gold and len(RELATION(answer)) > 1 and question.has(answer):
            return True
        ours, theirs = _sides(gold), _sides(answer)
        if (
            len(ours) == len(theirs) == 2
            and not _same_name(ours[0], theirs[0])
            and any(len(each) == 2 for each in question.formulas)
        ) and self._algebra.restates_equation(ours, theirs):
            return True
        wanted = [sides[-1] for sides in self._values(gold)]
        for sides in self._values(answer):
            if not any(map(is_simplified, sides)) and question.formulas:
                equals = [value for value in wanted if len(wanted) == 1 or self.same(value, sides[-1])]
                if equals and all(
                    squeeze(side) != squeeze(equals[0]) and self._algebra.restates_value(equals[0], side)
                    for side in sides
                ):
                    return True
        return False

    def _values(self, text: str) -> list[list[str]]:
        """Each single value of an answer, in each form that it is given in, without names and units."""
        match shape := read_shape(
            without_remarks(text).value, commas_group_digits=not self._question.has_several_answers
        ):
            case Items(values=parts) | Bracketed(values=parts):
                return [value for part in parts for value in self._values(part)]
            case Matrix(rows=rows):
                return [[cell] for row in rows for cell in row]
        sides = _sides(label.value if (label := labelled(shape)) else shape)
        return [[split_unit(side).value for side in sides[len(sides) > 1 and is_name(sides[0]) :]]]


def count_values(gold: str) -> int:
    """How many boxes a reply may spread this gold over."""
    shape = gold if BARE_DECIMAL.fullmatch(gold) else read_shape(without_remarks(gold).value)
    is_list = isinstance(shape, Items) or (isinstance(shape, Bracketed) and shape.brackets == "()")
    return len(shape.values) if is_list and isinstance(shape, Items | Bracketed) else 1


def _lists_ungrouped(gold: Shape, answer: str) -> bool:
    """Against a list of two, 100,200 is that list and not one number."""
    return isinstance(gold, Items) and len(gold.values) == answer.count(",") + 1 > 1


def _approximation(text: str) -> str | None:
    """The rounded value that follows an exact one."""
    sides, signs = EQUALS.cut(text)
    follows_a_value = signs[-1:] == [r"\approx"] and not (
        len(sides) == 2 and (not sides[0] or (is_name(sides[0]) and r"\pi" not in sides[0]))
    )
    return sides[-1] if follows_a_value else None


def _holds_more(rounded: str) -> bool:
    """Whether more than a rounded value follows the sign, such as other answers to choose from."""
    return bool(re.search(r"\d [-\d]|\\text\{[^{}]*\} ?[-\d]", rounded))


def _sides(text: str) -> list[str]:
    """The sides of an equality, without an approximation that follows an exact value."""
    sides = EQUALS(text)
    sides = sides[:-1] if _approximation(text) is not None else sides
    return sides[1:] if len(sides) > 1 and not sides[0] else sides


def _assigned(text: str) -> str | None:
    sides = EQUALS(text)
    return sides[1] if len(sides) == 2 and is_name(sides[0]) else None


def _same_name(gold: str, answer: str) -> bool:
    """Whether two names mean the same, as y and f(x) do, or S_max and "maximum"."""
    ours, theirs = sorted(map(squeeze, (gold, answer)), key=len)
    if ours == theirs or theirs in (f"{ours}(x)", f"{ours}(t)") or (ours, theirs) in _SYNONYMS:
        return True
    names = [name_of(f"{each}=0") for each in (ours, theirs)]
    return names[0] == names[1] in (("min", "0"), ("max", "0"))


def _form(text: str) -> tuple[bool, bool, int]:
    return "." in text, "%" in text, len(re.findall(r"\d+", text))


def _vector(matrix: Matrix) -> list[str]:
    one_line = len(matrix.rows) == 1 or all(len(row) == 1 for row in matrix.rows)
    return [cell for row in matrix.rows for cell in row] if one_line else []
