"""Look a set's questions up in many rows. Shared n-grams pick the few pairs that are worth aligning."""

import functools
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation
from rapidfuzz import fuzz

from verihub.core.types import text_identity
from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.pair import Question, similarity
from verihub.data.matching.wording import digits, normal, sentences, skeleton, without_options
from verihub.data.overlap import wording_mark

_GRAM = 12
"""The length of an n-gram, in bytes of letters and digits. That is about three words."""
_ALL_GRAMS, _FEWEST_GRAMS, _MOST_GRAMS = 500_000, 4, 64
_RARE, _SAME_LETTERS = 6, 64
_LONGEST_GRAM = 256
_ENOUGH = 4
_ROWS_PER_REPORT = 10_000


class Match(NamedTuple):
    row: int
    question: int
    similarity: float


class _Core(NamedTuple):
    """The questions that are the same inside their wrappers, by their letters and digits."""

    letters: bytes
    digits: bytes
    has_examples: bool
    questions: list[int]


class QuestionIndex:
    """A set of questions, indexed so that rows can be searched for copies of them."""

    def __init__(self, questions: Sequence[str], others: Sequence[str] = ()) -> None:
        """Where the questions are a few of a set, `others` show what the set's wrappers and templates are."""
        known = [*questions, *others] if others else questions
        self._boilerplate = Boilerplate(known, template_rows=3, template_share=0.005)
        self._question = functools.lru_cache(maxsize=4096)(lambda at: Question(questions[at], self._boilerplate))
        self._copies: dict[int, list[int]] = {}
        """By the mark of a wording, the questions that have it. Only the first is indexed."""
        self._marks = array("q", map(_mark, questions))
        for at, mark in enumerate(self._marks):
            self._copies.setdefault(mark, []).append(at)
        self._skeletons = {hash(skeleton(normal(text))) for text in questions}
        self._cores: list[_Core] = []
        holders = self._grams(questions)
        self._needed = [0] * len(self._cores)
        grams = [gram for gram, cores in holders.items() if len(cores) <= _RARE]
        self._gram_counts = counts = Counter(core for gram in grams for core in holders[gram])
        self._holders = [holders[gram] for gram in grams]
        whole: dict[bytes, list[int]] = {}
        for number, core in enumerate(self._cores):
            self._needed[number] = max(min(math.ceil(counts[number] / 4), _ENOUGH - 1), counts[number] // 12, 1)
            if counts[number] < _FEWEST_GRAMS - 1 and core.letters:  # A template's question is looked for whole.
                whole.setdefault(core.letters[-_LONGEST_GRAM:], []).append(number)
        whole = {gram: cores for gram, cores in whole.items() if len(cores) <= _SAME_LETTERS}
        self._holders += whole.values()
        self._automaton = BytesAhoCorasick([*grams, *whole], implementation=Implementation.ContiguousNFA)

    def _grams(self, questions: Sequence[str]) -> dict[bytes, list[int]]:
        """The cores that have each n-gram. These start where sentences do, so a wrapper does not shift them."""
        most = min(max(_ALL_GRAMS // max(len(self._copies), 1), _FEWEST_GRAMS), _MOST_GRAMS)
        numbers: dict[tuple[bytes, ...], int] = {}
        holders: dict[bytes, list[int]] = {}
        for at, *_ in self._copies.values():
            body, options = without_options(self._boilerplate.set_apart(questions[at]))
            letters = list(map(skeleton, said := sentences(normal(body))))
            inside = self._boilerplate.core(letters)
            letters = letters[inside.start : inside.stop]
            listed = sorted(skeleton(normal(option)) for option in options)
            joined = b"".join(letters)
            if (number := numbers.setdefault((joined, *listed), len(numbers))) == len(self._cores):
                has_examples = sum(said[place].endswith("?") for place in inside) > 2
                # Options that are cut from the middle part the digits before them from those after.
                figures = max(map(digits, letters), key=len, default=b"") if options else digits(joined)
                self._cores.append(_Core(joined, figures, has_examples, []))
                grams = list(dict.fromkeys(gram for each in letters + listed for gram in _cut(each)))
                for gram in grams if len(grams) <= most else (grams[n * len(grams) // most] for n in range(most)):
                    holders.setdefault(gram, []).append(number)
            self._cores[number].questions.append(at)
        return holders

    def find(
        self, rows: Sequence[str], boilerplate: Boilerplate | None = None, report: Callable[[int], object] | None = None
    ) -> Iterator[Match]:
        """Each row with the first copy of each question that it holds, in order. `report` counts the rows."""
        boilerplate = boilerplate or boilerplate_of_rows(rows)
        held_by = functools.lru_cache(maxsize=1 << 16)(lambda text: self.held_by(text, boilerplate))
        for number, text in enumerate(rows):
            if report and not number % _ROWS_PER_REPORT:
                report(number)
            for question, share in held_by(text):
                yield Match(number, question, share)

    def copies(self, question: int) -> Sequence[int]:
        """This question, and those that differ from it only in case and spacing."""
        return self._copies[self._marks[question]]

    def held_by(self, text: str, boilerplate: Boilerplate) -> Sequence[tuple[int, float]]:
        """The questions in one row, with their similarities. `boilerplate` is that of the row's set."""
        if not text:
            return ()
        letters = skeleton(plain := normal(text))
        found = dict.fromkeys(self._copies.get(_mark(text), ())[:1], 1.0) if hash(letters) in self._skeletons else {}
        row = None
        for at in self._candidates(plain, letters, boilerplate):
            if at in found or self._question(at).is_plainly_in(plain):
                found[at] = 1.0
            elif share := similarity(self._question(at), row := row or Question(text, boilerplate)):
                found[at] = share
        return sorted(found.items()) if found else ()

    def _candidates(self, plain: str, letters: bytes, boilerplate: Boilerplate) -> Iterator[int]:
        if not (hits := self._automaton.find_matches_as_indexes(letters, overlapping=True)):
            return
        counts: dict[int, int] = {}
        for gram in {hit[0] for hit in hits}:
            for number in self._holders[gram]:
                counts[number] = counts.get(number, 0) + 1
        figures, inside = digits(letters), None
        for number, count in counts.items():
            # A short row may be all of a question whose wrapper is not known to be one.
            if count < self._needed[number] and 3 * _GRAM * count < len(letters):
                continue
            core = self._cores[number]
            if len(core.questions) > _SAME_LETTERS:
                continue
            if core.digits not in figures:
                if inside is None:
                    own = list(map(skeleton, sentences(plain))) if boilerplate.has_digits else [letters]
                    inside = digits(b"".join(own[at] for at in boilerplate.core(own)))
                if inside not in core.digits and not (core.has_examples and count >= _ENOUGH):
                    continue
            is_enough = count >= min(_ENOUGH, self._gram_counts[number]) or self._boilerplate.is_unknown
            if is_enough or fuzz.partial_ratio(core.letters, letters, score_cutoff=75):
                yield from core.questions


def boilerplate_of_rows(rows: Sequence[str]) -> Boilerplate:
    """Training data may have many edited copies of one question, so it takes more rows to show a template."""
    return Boilerplate(rows, template_rows=12, template_share=0.02)


def _mark(text: str) -> int:
    return wording_mark(text_identity(text))


def _cut(letters: bytes) -> list[bytes]:
    """A sentence's n-grams, end to end. The last one ends with it."""
    starts = range(0, len(letters) - _GRAM // 2, _GRAM)
    return [letters[max(0, min(at, len(letters) - _GRAM)) : at + _GRAM] for at in starts]
