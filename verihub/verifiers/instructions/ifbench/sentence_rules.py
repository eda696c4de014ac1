"""Rules for a reply's sentences. One that compares sentences needs at least two."""

from collections import Counter
from itertools import groupby, pairwise

import regex
from pydantic import PositiveInt

from verihub.core.words import marks_named, occurrences, sentences, shown
from verihub.verifiers.instructions.base import Check, Text, terms
from verihub.verifiers.instructions.ifbench.word_rules import initials

_TAIL = regex.compile(r"(?r)[^\p{L}\p{N}]*")
_STOP = regex.compile(r"[\p{Sentence_Break=STerm}\p{Sentence_Break=ATerm}]")
_EMOJI = regex.compile(r"(?![\u00a9\u00ae\u2122](?!\ufe0f))[\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]")


def _tail(sentence: str) -> str:
    """Returns what follows the sentence's last word."""
    return found[0] if (found := _TAIL.match(sentence)) else ""


def _moods(text: str) -> Counter[str]:
    """How many sentences end with each of `.`, `?` and `!`, or with what another script has for it."""

    def mood(sentence: str) -> str:
        stop = "".join(_STOP.findall(_tail(sentence))[-1:])
        return (
            "?"
            if stop in marks_named("QUESTION MARK")
            else "!"
            if stop in marks_named("EXCLAMATION MARK")
            else stop and "."
        )

    return Counter(map(mood, sentences(text)))


class TwoStatementsToAQuestion(Check):
    def holds(self, text: str) -> bool:
        moods = _moods(text)
        return moods["."] == 2 * moods["?"] > 0


class BalancedMoods(Check):
    def holds(self, text: str) -> bool:
        moods = _moods(text)
        return moods["."] == moods["?"] == moods["!"] > 0


class ThreeOfOneLength(Check):
    def holds(self, text: str) -> bool:
        found, used = sentences(text), terms(text)
        return len(found) == 3 and len({len(shown(each)) for each in found}) == 1 and len(used) == len(set(used))


class GrowingAlliteration(Check):
    def holds(self, text: str) -> bool:
        longest = [max((len(list(run)) for _, run in groupby(initials(each))), default=0) for each in sentences(text)]
        return len(longest) > 1 and all(a < b for a, b in pairwise(longest))


class KeywordInSentence(Check):
    word: Text
    N: PositiveInt

    def holds(self, text: str) -> bool:
        return any(occurrences(self.word, each) for each in sentences(text)[self.N - 1 : self.N])


class GrowingSentences(Check):
    small_n: PositiveInt

    def holds(self, text: str) -> bool:
        found = sentences(text)
        return len(found) > 1 and all(len(b) - len(a) == self.small_n for a, b in pairwise(map(terms, found)))


class EmojiEndings(Check):
    def holds(self, text: str) -> bool:
        return all(_EMOJI.search(_tail(each)) for each in sentences(text))


KINDS: dict[str, type[Check]] = {
    "ratio:sentence_type": TwoStatementsToAQuestion,
    "ratio:sentence_balance": BalancedMoods,
    "ratio:sentence_words": ThreeOfOneLength,
    "sentence:alliteration_increment": GrowingAlliteration,
    "sentence:keyword": KeywordInSentence,
    "sentence:increment": GrowingSentences,
    "format:emoji": EmojiEndings,
}
