"""The 29 kinds that IFBench's training set (IF-RLVR) adds to IFEval's, under open-instruct's ids."""

import re
from itertools import pairwise
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt

from verihub.core.words import compounds, folded, has_word, marks_named, occurrences, sentences
from verihub.verifiers.instructions.base import Check, Relation, Text, compares, flat, opens_with, stands_at, terms
from verihub.verifiers.instructions.ifbench.copying import CopiedSpan
from verihub.verifiers.instructions.ifbench.word_rules import KeywordInPlace, initials, is_palindrome
from verihub.verifiers.instructions.ifeval import KeywordCount, LetterCount
from verihub.verifiers.instructions.markup import divided, paragraphs, quotations

_BRACKETED = re.compile(r"\[([^\[\]]*+)\]")
_ANGLED = re.compile(r"<<([^<>]*+)>>")
_JOINING_HYPHEN = re.compile(r"(?<=[.!?\u3002\uff01\uff1f])-(?=\S)|(?<=\S)-(?=[A-Z])")
_PALINDROME_LETTERS = 3


class VariedPhrase(Check):
    phrase: Text
    small_n: PositiveInt

    def why_impossible(self) -> str | None:
        return "its phrase has no word in the centre" if len(terms(self.phrase)) < 3 else None

    def holds(self, text: str) -> bool:
        phrase, found = terms(self.phrase), terms(text)
        windows = (found[at : at + len(phrase)] for at, term in enumerate(found) if term == phrase[0])
        framed = (each for each in windows if len(each) == len(phrase) and each[-1] == phrase[-1])
        changes = [sum(a != b for a, b in zip(each, phrase, strict=True)) for each in framed]
        return 0 not in changes and changes.count(1) == self.small_n


class OnlyTheRequest(Check):
    prompt_to_repeat: Text

    def holds(self, text: str) -> bool:
        return flat(text) == flat(self.prompt_to_repeat)


class RequestSeveralTimes(Check):
    prompt_to_repeat: Text
    N: PositiveInt

    def holds(self, text: str) -> bool:
        copies = text.split("******")
        return len(copies) == self.N and set(map(flat, copies)) == {flat(self.prompt_to_repeat)}


class CopiedCharacters(CopiedSpan):
    unit: Literal["words", "characters"] = "characters"


class HyphenatedSentences(Check):
    def holds(self, text: str) -> bool:
        parts = _JOINING_HYPHEN.split(text)
        return len(parts) > 1 and all(part == part.strip() and len(sentences(part)) == 1 for part in parts)


class NoAlphabetNeighbours(Check):
    def holds(self, text: str) -> bool:
        return not any((a + b).isalpha() and ord(b[0]) - ord(a[0]) == 1 for a, b in pairwise(initials(text)) if a and b)


class BracketedWords(Check):
    def holds(self, text: str) -> bool:
        inside = _BRACKETED.findall(text)
        return not has_word(_BRACKETED.sub("", text)) and all(len(each.split()) == 1 for each in inside)


class WrappedPairs(Check):
    def holds(self, text: str) -> bool:
        """A last word that has no partner may stand alone, wrapped or not."""
        *between, rest = _ANGLED.split(text)[::2]
        sizes = [len(list(filter(has_word, each.split()))) for each in _ANGLED.findall(text)]
        sizes += [1] * len(compounds(rest))
        is_paired = sizes[:1] == [2] and set(sizes[:-1]) <= {2} and sizes[-1] in (1, 2)
        return is_paired and not any(map(has_word, between))


class KeywordOnce(Check):
    keyword: Text

    def holds(self, text: str) -> bool:
        return occurrences(self.keyword, text) == 1


class KeywordSoManyTimes(KeywordCount):
    relation: Relation = "exactly"

    def as_worded(self, prompt: str) -> Self:
        """IF-RLVR draws a relation, and then leaves it out of the prompt, which asks for just that number."""
        is_exact = flat(f"{self.keyword} should appear {self.frequency} times") in flat(prompt)
        return self.model_copy(update={"relation": "exactly"}) if is_exact else self


class TwoKeywords(Check):
    keyword1: Text
    keyword2: Text

    def why_impossible(self) -> str | None:
        return "it wants one word both once and twice" if folded(self.keyword1) == folded(self.keyword2) else None

    def holds(self, text: str) -> bool:
        return (occurrences(self.keyword1, text), occurrences(self.keyword2, text)) == (1, 2)


class ExcludedWord(Check):
    keyword: Text
    instruction: str | None = None
    """The request that the word was drawn from."""

    def holds(self, text: str) -> bool:
        return not occurrences(self.keyword, text)


class TwoDividedParagraphs(Check):
    def holds(self, text: str) -> bool:
        return len(divided(text)) == 2


class TwoParagraphs(Check):
    def holds(self, text: str) -> bool:
        return len(paragraphs(text)) == 2


class FirstWord(Check):
    first_word: Text

    def holds(self, text: str) -> bool:
        return opens_with(self.first_word, text)


class FirstWordOfEach(FirstWord):
    def holds(self, text: str) -> bool:
        return all(opens_with(self.first_word, each) for each in sentences(text))


class LastWord(Check):
    last_word: Text

    def holds(self, text: str) -> bool:
        return stands_at(self.last_word, terms(text), -1)


class LastWordOfEach(LastWord):
    def holds(self, text: str) -> bool:
        return all(stands_at(self.last_word, terms(each), -1) for each in sentences(text))


class NoDot(Check):
    def holds(self, text: str) -> bool:
        return marks_named("FULL STOP").isdisjoint(folded(text))  # Folding spells out an ellipsis.


class NoExclamation(Check):
    def holds(self, text: str) -> bool:
        return marks_named("EXCLAMATION MARK").isdisjoint(folded(text))


class FewLowerCaseWords(Check):
    N: NonNegativeInt

    def holds(self, text: str) -> bool:
        return sum(map(str.islower, compounds(text))) <= self.N


class Letters(Check):
    N: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(sum(map(str.isalpha, text)), self.relation, self.N)


class Composition(Check):
    n_sent: PositiveInt
    n_words: PositiveInt

    def holds(self, text: str) -> bool:
        parts = divided(text)
        shapes = ([len(terms(each)) for each in sentences(part)] for part in parts)
        return len(parts) == 3 and all(len(shape) == self.n_sent and set(shape) == {self.n_words} for shape in shapes)


class NoRepeats(Check):
    def holds(self, text: str) -> bool:
        found = terms(text)
        return len(found) == len(set(found))


class HasPalindrome(Check):
    def holds(self, text: str) -> bool:
        """The palindrome may be a word, or a phrase that is set apart as a sentence, a quotation or an emphasis."""
        phrases = {*sentences(text), *(text[start:end] for start, end in quotations(text)), *re.split(r"[*:\n]", text)}
        spelt = {*terms(text), *("".join(filter(str.isalpha, folded(phrase))) for phrase in phrases)}
        return any(is_palindrome(letters, _PALINDROME_LETTERS) for letters in spelt)


class SameWordAtBothEnds(Check):
    def holds(self, text: str) -> bool:
        found = terms(text)
        return len(found) > 1 and found[0] == found[-1] and folded(text).endswith(found[-1])


KINDS: dict[str, type[Check]] = {
    "copy:repeat_phrase": VariedPhrase,
    "copy:copy": OnlyTheRequest,
    "copy:copying_simple": OnlyTheRequest,
    "copy:copying_multiple": RequestSeveralTimes,
    "new:copy_span_idx": CopiedCharacters,
    "detectable_format:sentence_hyphens": HyphenatedSentences,
    "detectable_format:square_brackets": BracketedWords,
    "detectable_format:bigram_wrapping": WrappedPairs,
    "keywords:no_adjacent_consecutive": NoAlphabetNeighbours,
    "keywords:word_once": KeywordOnce,
    "keywords:word_count_different_numbers": KeywordSoManyTimes,
    "keywords:exclude_word_harder": ExcludedWord,
    "keywords:palindrome": HasPalindrome,
    "keywords:keyword_specific_position": KeywordInPlace,
    "keywords:start_end": SameWordAtBothEnds,
    "paragraphs:paragraphs": TwoDividedParagraphs,
    "paragraphs:paragraphs2": TwoParagraphs,
    "first_word:first_word_sent": FirstWordOfEach,
    "first_word:first_word_answer": FirstWord,
    "last_word:last_word_sent": LastWordOfEach,
    "last_word:last_word_answer": LastWord,
    "punctuation:punctuation_dot": NoDot,
    "punctuation:punctuation_exclamation": NoExclamation,
    "letters:letter_counting": Letters,
    "letters:letter_counting2": LetterCount,
    "count:lowercase_counting": FewLowerCaseWords,
    "count:counting_composition": Composition,
    "count:count_unique": NoRepeats,
    "count:count_increment_word": TwoKeywords,
}
