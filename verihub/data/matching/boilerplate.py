"""What many questions of a set share. It shows nothing about whether two of them are the same."""

import functools
from collections import Counter
from collections.abc import Sequence

from rapidfuzz import fuzz, process

from verihub.data.matching.wording import Wording, digits, is_word, normal, sentences, size, skeleton, tokens_of

_SAMPLE, _SAMPLE_CHARACTERS = 1000, 2_000_000
_WRAPPER_SHARE = 0.02
_FEW_QUESTIONS = 10
_MOST_SENTENCES_COMPARED, _MOST_DOUBTED, _MOST_SET_APART = 10_000, 300, 20
_VARIANTS_OF_A_TEMPLATE = 5


class Boilerplate:
    """The wrappers and templates of a set of questions.

    A wrapper is made of whole sentences that recur. A template is made of phrases that do, whatever the numbers.
    """

    def __init__(self, texts: Sequence[str], *, template_rows: int, template_share: float) -> None:
        """A phrase is a template's if at least so many of the questions have it, and so large a share."""
        texts = texts if all(texts) else list(filter(None, texts))
        sample = texts if len(texts) <= _SAMPLE else [texts[at] for at in _spread(_SAMPLE, len(texts))]
        if (stride := sum(map(len, sample)) // _SAMPLE_CHARACTERS) > 1:
            sample = [sample[at] for at in _spread(max(len(sample) // stride, _FEW_QUESTIONS), len(sample))]
        self._sample = list({"".join(text.lower().split()): text for text in sample}.values())
        self._template_count = max(template_rows, template_share * len(self._sample))
        self.is_unknown = len(self._sample) < _FEW_QUESTIONS
        """Whether the set is too small for its wrappers to be sure to recur."""

    @functools.cached_property
    def _wrappers(self) -> dict[bytes, tuple[int, str]]:
        """By its letters, each sentence of a wrapper: how many questions have it, and its text."""
        spelt: dict[bytes, str] = {}
        counter: Counter[bytes] = Counter()
        for text in self._sample:
            spelt |= (its := {skeleton(each): each.strip() for each in sentences(normal(text))})
            counter.update(its.keys())
        counts, total = counter.most_common(), len(self._sample)
        tokens = [tokens_of(spelt[letters]) for letters, _ in counts[:_MOST_SENTENCES_COMPARED]]
        found, doubted = {}, 0
        for (letters, count), own in zip(counts, tokens, strict=False):
            if count < max(2, _WRAPPER_SHARE * total) or doubted == _MOST_DOUBTED:
                break
            doubted += (is_doubted := 2 * count <= total)
            if _has_words(own) and not (is_doubted and _is_filled_in(spelt[letters], own, tokens)):
                found[letters] = count, spelt[letters]
        return found

    def share(self, letters: bytes) -> float:
        """The share of the questions that have this sentence in their wrapper."""
        return self._wrappers[letters][0] / len(self._sample) if letters in self._wrappers else 0

    def recurs(self, letters: bytes) -> bool:
        return letters in self._wrappers

    def is_usual(self, letters: bytes) -> bool:
        return self.share(letters) > 0.5

    @functools.cached_property
    def has_digits(self) -> bool:
        """Whether any of the set's wrappers has a digit."""
        return any(map(digits, self._wrappers))

    def set_apart(self, text: str) -> str:
        """Put a line break before a wrapper's sentences, which run into a question that ends in no full stop."""
        lower = text.lower()
        for sentence in self._long_wrappers if len(lower) == len(text) else ():
            if (start := lower.rfind(sentence)) > 0 and text[start - 1] == " ":
                text = f"{text[: start - 1]}\n{text[start:]}"
        return text

    @functools.cached_property
    def _long_wrappers(self) -> list[str]:
        texts = (text.rstrip(".!:") for count, text in self._wrappers.values() if count >= len(self._sample) / 20)
        return [text for text in texts if size(tokens_of(text)) >= 3][:_MOST_SET_APART]

    def core(self, letters: Sequence[bytes]) -> range:
        """The positions of a question's sentences that are inside its wrapper. The rarest always are."""
        shares = {at: self.share(each) for at, each in enumerate(letters) if each}
        rarest = min(shares.values(), default=0)
        if not (own := [at for at, share in shares.items() if share <= rarest * 1.5]):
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
            inside = self.core([sentence.letters for sentence in wording.sentences])
            core = (wording.number, *(wording.sentences[at].text for at in inside))
            if core not in seen:  # A question counts once, however it is wrapped.
                seen.add(core)
                counts.update(set(wording.phrases))
        return {phrase for phrase, count in counts.items() if count >= self._template_count}

    @functools.cached_property
    def vocabulary(self) -> set[str]:
        return {token for text in self._sample for token in tokens_of(normal(text))}

    def templated(self, wording: Wording) -> set[int]:
        """The positions of the tokens that are in a phrase of a template."""
        known = self._phrases
        found = (range(at, at + len(phrase)) for at, phrase in enumerate(wording.phrases) if phrase in known)
        return set().union(*found) if known else set()


def _spread(count: int, length: int) -> list[int]:
    """Positions spread over a set. The steps have no period, so wrappers that take turns are all seen."""
    return [int(step * 0.6180339887 % 1 * length) for step in range(count)]


def _has_words(tokens: list[str]) -> bool:
    """Whether a sentence has words. A label such as `Q:` does, and a row of a grid does not."""
    return any(is_word(token) and (len(tokens) == 1 or len(token.encode()) > 1) for token in tokens)


def _is_filled_in(text: str, tokens: list[str], all_sentences: list[list[str]]) -> bool:
    """Whether the set has this sentence with other numbers or items too. It is then a part of its problems."""
    if len(tokens) < 3:
        return False
    alike = process.extract(tokens, all_sentences, scorer=fuzz.ratio, score_cutoff=60, limit=None)
    variants = [other for other, _, _ in alike if tokens not in (other[: len(tokens)], other[-len(tokens) :])]
    numbers = list(filter(str.isdecimal, tokens))
    has_other_numbers = bool(numbers) and any(list(filter(str.isdecimal, other)) != numbers for other in variants)
    return has_other_numbers or len(variants) >= (1 if text.endswith("?") else _VARIANTS_OF_A_TEMPLATE)
