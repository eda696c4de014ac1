"""What many questions of a set share. It shows nothing about whether two of them are the same."""

import functools
from collections import Counter
from collections.abc import Sequence

from verihub.data.matching.wording import Wording, normal, sentences, size, skeleton

_SAMPLE = 1000
_WRAPPER_SHARE = 0.02
_FEW_QUESTIONS = 10


class Boilerplate:
    """A wrapper is made of whole sentences that recur. A template is made of phrases that do, whatever the numbers."""

    def __init__(self, texts: Sequence[str], *, template_rows: int, template_share: float) -> None:
        """A phrase is a template's if at least so many of the questions have it, and so large a share."""
        texts = texts if all(texts) else list(filter(None, texts))
        # These steps wrap around the set with no period, so wrappers that take turns are all seen.
        places = (int(step * 0.6180339887 % 1 * len(texts)) for step in range(_SAMPLE))
        self._sample = list(dict.fromkeys(texts if len(texts) <= _SAMPLE else map(texts.__getitem__, places)))
        self._template_count = max(template_rows, template_share * len(self._sample))
        self._wrapper_count = max(2, _WRAPPER_SHARE * len(self._sample))
        self.is_unknown = len(self._sample) < _FEW_QUESTIONS
        """Whether the set is too small for its wrappers to be sure to recur."""

    @functools.cached_property
    def _sentences(self) -> Counter[bytes]:
        different = {tuple(map(skeleton, sentences(normal(text)))) for text in self._sample}
        return Counter(letters for question in different for letters in set(question))

    def recurs(self, letters: bytes) -> bool:
        return self._sentences[letters] >= self._wrapper_count

    def is_usual(self, letters: bytes) -> bool:
        """Whether most of the questions have this sentence."""
        return self.recurs(letters) and 2 * self._sentences[letters] > len(self._sample)

    def core(self, letters: Sequence[bytes]) -> range:
        """Of a question's sentences, those inside its wrapper. The rarest always are."""
        counts = {at: self._sentences[each] for at, each in enumerate(letters) if each}
        limit = max(self._wrapper_count, min(counts.values(), default=0) + 1)
        own = [at for at, count in counts.items() if count < limit]
        if not own:
            return range(len(letters))
        first, last = own[0], own[-1] + 1
        while first and not letters[first - 1]:  # Lines of symbols, such as a grid, are a part of the question.
            first -= 1
        while last < len(letters) and not letters[last]:
            last += 1
        return range(first, last)

    @functools.cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        counts: Counter[tuple[str, ...]] = Counter()
        seen = set()
        for wording in map(Wording, self._sample):
            letters = [sentence.letters for sentence in wording.sentences]
            if (core := tuple(letters[at] for at in self.core(letters))) not in seen:  # Once, however it is wrapped.
                seen.add(core)
                counts.update(set(_phrases(wording.tokens)))
        return {phrase for phrase, count in counts.items() if count >= self._template_count}

    def templated(self, tokens: Sequence[str]) -> set[int]:
        """The positions of the tokens that are in a phrase of a template."""
        known = self._phrases
        found = (range(at, at + len(phrase)) for at, phrase in enumerate(_phrases(tokens)) if phrase in known)
        return set().union(*found) if known else set()


def _phrases(tokens: Sequence[str]) -> list[tuple[str, ...]]:
    masked = ["0" if token.isdecimal() else token for token in tokens]
    is_spaced = "".join(masked).isascii() or not any(0 < size([token]) < 1 for token in masked)
    return list(zip(*(masked[start:] for start in range(4 if is_spaced else 7)), strict=False))
