"""Whether a training row holds one question: align the two, then judge the edits and what is left around them."""

import difflib
import functools
import itertools
from collections.abc import Sequence

from rapidfuzz import fuzz

from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.edits import LONG, Edit, Side, are_light, count_own_words, has_digits, is_a_typo, is_number
from verihub.data.matching.surroundings import SURE, Around, Shared, are_wrappers
from verihub.data.matching.wording import Wording, is_word, normal, size, skeleton, without_options

# Alignment takes time in proportion to the product of the two lengths, in tokens.
_ALIGNED_QUICKLY, _ALIGNED_AT_ALL = 250_000, 25_000_000
_GAP, _INSERTION = 6, 40


class Question:
    """A text, among the others of its set."""

    def __init__(self, text: str, boilerplate: Boilerplate) -> None:
        self.text, self.boilerplate = boilerplate.set_apart(text), boilerplate
        body, options = without_options(self.text)
        # Numbered rules, or a yes and a no, that most of the set has are no options of this question.
        self.options = () if all(boilerplate.is_usual(skeleton(normal(each))) for each in options) else options
        self.body = Wording(body)

    @functools.cached_property
    def whole(self) -> Wording:
        return Wording(self.text)

    @functools.cached_property
    def _unmistakable(self) -> str:
        """Its text, if that ends a sentence and has so many words of its own that no row holds it by chance."""
        templated, plain = self.boilerplate.templated(self.body), normal(self.text).strip()
        words = size([token for at, token in enumerate(self.body.tokens) if at not in templated])
        return plain if words >= SURE and not self.body.number and plain.endswith(("?", ".")) else ""

    def is_plainly_in(self, normal_row: str) -> bool:
        """A quick yes for the usual copy, which has only a wrapper around it."""
        if not self._unmistakable:
            return False
        before, found, after = normal_row.partition(self._unmistakable)
        return bool(found) and not (before[-1:].strip() or after[:1].strip())


def similarity(wanted: Question, row: Question) -> float | None:
    """The share of the compared tokens that are the same, or None if `row` does not hold `wanted`."""
    found = _Pair(wanted, row, wanted.body, row.body).similarity(wanted.options, row.options)
    lists = sum(each.body.text != each.text for each in (wanted, row))
    if found is None and lists:  # The two lists may have been read in two ways.
        return _Pair(wanted, row, wanted.whole, row.whole, allows_edits=lists == 1).similarity((), ())
    return found


class _Pair:
    def __init__(
        self, wanted: Question, row: Question, ours: Wording, theirs: Wording, allows_edits: bool = True
    ) -> None:
        self._ours, self._theirs, self._allows_edits = ours, theirs, allows_edits
        self._boilerplates = wanted.boilerplate, row.boilerplate

    def similarity(self, our_options: Sequence[str], their_options: Sequence[str]) -> float | None:
        if not (self._ours.tokens and self._theirs.tokens and (blocks := self._aligned())):
            return None
        self._widen(blocks)
        first, last = blocks[0], blocks[-1]
        spans = range(first.a, last.a + last.size), range(first.b, last.b + last.size)
        ours, theirs = (
            Side(each, set().union(*(known.templated(each) for known in self._boilerplates)), own)
            for each, own in zip((self._ours, self._theirs), self._boilerplates, strict=True)
        )
        self._shared = self._ours.tokens[spans[0].start : spans[0].stop]
        own_words = size([self._ours.tokens[at] for at in spans[0] if at not in ours.templated])
        self._sure_words = count_own_words(ours, theirs, (), spans[0])
        (our_head, our_tail, our_rest), (their_head, their_tail, their_rest) = (
            _cut(*each) for each in zip((ours, theirs), spans, strict=True)
        )
        if len({our_rest.number, their_rest.number} - {""}) > 1 and self._sure_words < LONG:
            return None  # In "Order 17: refund it", the number is the task.
        self._asks = any(each.asks and each.end - 1 in spans[0] for each in self._ours.sentences) or any(
            each.asks and each.end - 1 in range(spans[1].start, their_tail.stop) for each in self._theirs.sentences
        )
        if our_options and their_options:
            if not self._are_the_same_options(our_options, their_options):
                return None
        elif our_options and _are_among(our_options, self._theirs.tokens[spans[1].stop :]):
            their_tail, their_rest = their_tail[:0], their_rest._replace(after=[])
        elif their_options and _are_among(their_options, self._ours.tokens[spans[0].stop :]):
            our_tail, our_rest = our_tail[:0], our_rest._replace(after=[])
        elif (our_options or their_options) and size(self._shared) < SURE:
            bare = their_rest if our_options else our_rest
            if size(self._shared) < 8 or bare.own(bare.after):
                return None
        edits = [
            *self._edge(ours, theirs, Edit(our_head, their_head), is_head=True),
            *filter(self._counts, itertools.starmap(_between, itertools.pairwise(blocks))),
            *self._edge(ours, theirs, Edit(our_tail, their_tail), is_head=False),
        ]
        span = range(our_head.start, max(spans[0].stop, our_tail.stop))
        shared = Shared(self._shared, own_words, self._asks)
        if not (are_light(ours, theirs, edits, span) and are_wrappers(shared, our_rest, their_rest)):
            return None
        same = sum(block.size for block in blocks)
        return same / (same + sum(max(map(len, edit)) for edit in edits))

    def _aligned(self) -> list[difflib.Match]:
        """The runs of tokens that the core of our question shares with theirs, in the longest stretch."""
        sentences = self._ours.sentences
        core = self._boilerplates[0].core([each.letters for each in sentences])
        start, end = sentences[core.start].start, sentences[core.stop - 1].end
        ours, theirs = self._ours.tokens[start:end], self._theirs.tokens
        before, found, _ = f" {' '.join(theirs)} ".rpartition(f" {' '.join(ours)} ")
        if found:
            return [difflib.Match(start, before.count(" "), len(ours))]
        if (product := len(ours) * len(theirs)) > _ALIGNED_AT_ALL or not self._allows_edits:
            return []
        stretches: list[list[difflib.Match]] = []
        matcher = difflib.SequenceMatcher(None, ours, theirs, autojunk=product > _ALIGNED_QUICKLY)
        for block in matcher.get_matching_blocks()[:-1]:
            block = block._replace(a=block.a + start)
            if not (stretches and self._follows(stretches[-1][-1], block)):
                stretches.append([])
            stretches[-1].append(block)
        blocks = max(stretches, key=lambda each: sum(block.size for block in each), default=[])
        # A word or two that both have in the next sentence is there by chance.
        while len(blocks) > 1 and blocks[0].size < 3 and blocks[0].a > start and self._are_apart(*blocks[:2]):
            del blocks[0]
        while len(blocks) > 1 and blocks[-1].size < 3 and blocks[-1].a + 2 < end and self._are_apart(*blocks[-2:]):
            del blocks[-1]
        return blocks

    def _widen(self, blocks: list[difflib.Match]) -> None:
        """Take in the sentences of our wrapper that theirs has run together with the question."""
        ours, theirs = self._ours, self._theirs
        for sentence in reversed(ours.sentences):
            a, b, length = blocks[0]
            count = sentence.end - sentence.start
            is_inside = b and theirs.sentence_at(b - 1) == theirs.sentence_at(b)
            if sentence.end == a and is_inside and theirs.tokens[max(0, b - count) : b] == ours.of(sentence):
                blocks[0] = difflib.Match(a - count, b - count, length + count)
        for sentence in ours.sentences:
            a, b, length = blocks[-1]
            count, end = sentence.end - sentence.start, b + length
            is_inside = theirs.sentence_at(end - 1) == theirs.sentence_at(end)
            if sentence.start == a + length and is_inside and theirs.tokens[end : end + count] == ours.of(sentence):
                blocks[-1] = difflib.Match(a, b, length + count)

    def _follows(self, first: difflib.Match, second: difflib.Match) -> bool:
        gap = _between(first, second)
        words = (
            size(each.tokens[at.start : at.stop]) for each, at in zip((self._ours, self._theirs), gap, strict=True)
        )
        is_an_insertion = min(map(len, gap)) <= 2 < min(first.size, second.size)
        return max(map(len, gap)) <= _INSERTION and (is_an_insertion or max(words) <= _GAP)

    def _are_apart(self, first: difflib.Match, second: difflib.Match) -> bool:
        return self._ours.sentence_at(first.a + first.size - 1) != self._ours.sentence_at(second.a)

    def _counts(self, edit: Edit) -> bool:
        """A heading that most of its set has, such as "Input:", is no edit."""
        if all(edit):
            return True
        wording, known = (self._ours, self._boilerplates[0]) if edit.ours else (self._theirs, self._boilerplates[1])
        added = edit.ours or edit.theirs
        return not all(known.is_usual(wording.sentences[wording.sentence_at(at)].letters) for at in added)

    def _edge(self, ours: Side, theirs: Side, edit: Edit, *, is_head: bool) -> list[Edit]:
        """What differs in the first or the last sentence, unless it is a wrapper that runs into the question."""
        is_long = self._sure_words >= LONG

        def is_wrapper(side: Side, positions: range, other: range) -> bool:
            tokens = side.wording.tokens[positions.start : positions.stop]
            if not tokens or not all(map(is_word, tokens[-2:] if is_head else tokens[:2])):
                return False
            recurs = size(tokens) >= 4 and 3 * len(side.templated.intersection(positions)) >= 2 * len(positions)
            if other:
                return is_long and (recurs or (side is theirs and size(tokens) > _GAP and len(other) < 3))
            if is_long:
                return recurs or side is theirs or (ours.boilerplate.is_unknown and not has_digits(tokens))
            if any(is_number(token) or (len(token) > 3 and token in self._shared) for token in tokens):
                return False
            return recurs or (is_head and self._asks)

        kept = Edit(
            edit.ours[:0] if is_wrapper(ours, edit.ours, edit.theirs) else edit.ours,
            edit.theirs[:0] if is_wrapper(theirs, edit.theirs, edit.ours) else edit.theirs,
        )
        return [kept] if any(kept) else []

    def _are_the_same_options(self, ours: Sequence[str], theirs: Sequence[str]) -> bool:
        fewer, more = ([Wording(text).tokens for text in each] for each in sorted((ours, theirs), key=len))
        found = sum(any(_is_the_same_option(option, other) for other in more) for option in fewer)
        return found == len(fewer) or (size(self._shared) >= SURE and 2 * found >= len(fewer))


def _between(first: difflib.Match, second: difflib.Match) -> Edit:
    return Edit(range(first.a + first.size, second.a), range(first.b + first.size, second.b))


def _cut(side: Side, span: range) -> tuple[range, range, Around]:
    """The rest of the span's first sentence and of its last, and the other sentences."""
    wording = side.wording
    first, last, sentences = wording.sentence_at(span.start), wording.sentence_at(span.stop - 1), wording.sentences
    around = Around(side, sentences[:first][::-1], sentences[last + 1 :])
    return range(sentences[first].start, span.start), range(span.stop, sentences[last].end), around


def _are_among(options: Sequence[str], tokens: Sequence[str]) -> bool:
    letters = skeleton("".join(tokens))
    return all(fuzz.partial_ratio(skeleton(normal(option)), letters) >= 85 for option in options) and bool(letters)


def _is_the_same_option(ours: list[str], theirs: list[str]) -> bool:
    shorter, longer = sorted((ours, theirs), key=len)
    if "".join(ours) == "".join(theirs) or (longer[: len(shorter)] == shorter and size(longer[len(shorter) :]) > 3):
        return True  # An instruction may have run into the last option.
    has_same_figures = [each for each in ours if not is_word(each)] == [each for each in theirs if not is_word(each)]
    texts = "".join(ours), "".join(theirs)
    return has_same_figures and (is_a_typo(*texts) or fuzz.ratio(*texts) >= 85)
