"""Rules for each word of a reply, or for the word in some place."""

import math
import re
from collections import Counter
from itertools import pairwise
from string import ascii_lowercase

from pydantic import PositiveInt

from verihub.core.words import sentences, words
from verihub.verifiers.instructions.base import Check, Text, stands_at, terms
from verihub.verifiers.instructions.english import opens_with_verb, syllables, unaccented
from verihub.verifiers.instructions.markup import lines_of

_CLUSTER = re.compile(r"[b-df-hj-np-tv-z]{2}")
_CLAUSE_END = re.compile(r"[,:;.!?\n]")
_PALINDROMES, _PALINDROME_LETTERS = 10, 5
_VOWEL_TYPES = 3


def initials(text: str) -> list[str]:
    return [unaccented(term[0]) for term in terms(text)]


def is_palindrome(letters: str, least: int) -> bool:
    """Neither one repeated letter nor a number counts as a palindrome."""
    return len(letters) >= least and letters == letters[::-1] and letters.isalpha() and len(set(letters)) > 1


class Alphabet(Check):
    def holds(self, text: str) -> bool:
        places = [ascii_lowercase.find(letter) for letter in initials(text)]
        return len(places) > 1 and -1 not in places and all((a + 1) % 26 == b for a, b in pairwise(places))


class ThreeVowels(Check):
    def holds(self, text: str) -> bool:
        vowels = set("aeiou") & set(unaccented("".join(terms(text))))
        return len(lines_of(text)) == 1 and 0 < len(vowels) <= _VOWEL_TYPES


class ConsonantClusters(Check):
    def holds(self, text: str) -> bool:
        return all(_CLUSTER.search(unaccented(term)) for term in terms(text))


class Palindromes(Check):
    def holds(self, text: str) -> bool:
        return sum(is_palindrome(term, _PALINDROME_LETTERS) for term in set(terms(text))) >= _PALINDROMES


class PrimeLengths(Check):
    def holds(self, text: str) -> bool:
        lengths = {sum(map(str.isalnum, term)) for term in set(terms(text))}
        return all(size > 1 and all(size % by for by in range(2, math.isqrt(size) + 1)) for size in lengths)


class OpensWithVerb(Check):
    def holds(self, text: str) -> bool:
        clause = next(filter(None, map(terms, _CLAUSE_END.split(text))), None)
        return clause is not None and opens_with_verb(clause)


class FewRepeats(Check):
    small_n: PositiveInt

    def holds(self, text: str) -> bool:
        return all(count <= self.small_n for count in Counter(terms(text)).values())


class AlternatingSyllables(Check):
    def holds(self, text: str) -> bool:
        parities = (syllables(term) % 2 for term in terms(text))
        return len(words(text)) > 1 and all(a != b for a, b in pairwise(parities))


class ChainedSentences(Check):
    def holds(self, text: str) -> bool:
        found = sentences(text)
        return len(found) > 1 and all(a[-1:] == b[:1] for a, b in pairwise(map(terms, found)))


class RingParagraphs(Check):
    def holds(self, text: str) -> bool:
        return all(len(found) > 1 and found[0] == found[-1] for found in filter(None, map(terms, lines_of(text))))


class NoAlliteration(Check):
    def holds(self, text: str) -> bool:
        return all(a != b for a, b in pairwise(initials(text)))


class KeywordInPlace(Check):
    """The `m`th word of the `n`th sentence."""

    keyword: Text
    n: PositiveInt
    m: PositiveInt

    def holds(self, text: str) -> bool:
        return any(stands_at(self.keyword, terms(each), self.m - 1) for each in sentences(text)[self.n - 1 : self.n])


class SecondFromEachEnd(Check):
    keyword: Text

    def holds(self, text: str) -> bool:
        found = terms(text)
        return stands_at(self.keyword, found, 1) and stands_at(self.keyword, found, -2)


KINDS: dict[str, type[Check]] = {
    "words:alphabet": Alphabet,
    "words:vowel": ThreeVowels,
    "words:consonants": ConsonantClusters,
    "words:palindrome": Palindromes,
    "words:prime_lengths": PrimeLengths,
    "words:start_verb": OpensWithVerb,
    "words:repeats": FewRepeats,
    "words:odd_even_syllables": AlternatingSyllables,
    "words:last_first": ChainedSentences,
    "words:paragraph_last_first": RingParagraphs,
    "words:no_consecutive": NoAlliteration,
    "words:keywords_specific_position": KeywordInPlace,
    "words:words_position": SecondFromEachEnd,
}
