"""Whether a training row holds one question: align the two, then judge the edits and what is left around them."""

import difflib
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz import fuzz

from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.edits import LONG, Edit, Side, are_light, has_digits, is_number
from verihub.data.matching.wording import Sentence, Wording, is_word, normal, size, skeleton, without_options

# Alignment takes time in proportion to the product of the two lengths, in tokens.
_ALIGNED_QUICKLY, _ALIGNED_AT_ALL = 250_000, 25_000_000
_GAP, _INSERTION = 6, 40
_SURE = 20
"""So many words are a question of their own, whatever options follow."""


class Question:
    """A text, among the others of its set."""

    def __init__(self, text: str, boilerplate: Boilerplate) -> None:
        self.text, self.boilerplate = text, boilerplate
        body, options = without_options(text)
        # Numbered rules, or a yes and a no, that most of the set has are no options of this question.
        self.options = () if all(boilerplate.is_usual(skeleton(normal(each))) for each in options) else options
        self.body = Wording(body)

    @functools.cached_property
    def whole(self) -> Wording:
        return Wording(self.text)


def similarity(wanted: Question, row: Question) -> float | None:
    """The share of the compared tokens that are the same, or None if `row` does not hold `wanted`."""
    found = _Pair(wanted, row, wanted.body, row.body).similarity(wanted.options, row.options)
    if found is None and (wanted.body.text == wanted.text) != (row.body.text == row.text):
        return _Pair(wanted, row, wanted.whole, row.whole).similarity((), ())  # Only one's list was seen as a list.
    return found


class _Around(NamedTuple):
    """The whole sentences on either side of the aligned part, each from the nearest."""

    wording: Wording
    boilerplate: Boilerplate
    before: list[Sentence]
    after: list[Sentence]

    def own(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        return [each for each in sentences if not self.boilerplate.recurs(each.letters)]

    def poses(self, sentences: Sequence[Sentence]) -> bool:
        """Whether these ask something or give figures, unlike an instruction."""
        return any(each.asks or has_digits(self.wording.of(each)) or not each.letters for each in self.own(sentences))

    @property
    def is_wrapper(self) -> bool:
        return not self.own([each for each in self.before + self.after if each.letters])

    @property
    def has_examples(self) -> bool:
        return any(each.asks for each in self.before[1:])


class _Pair:
    def __init__(self, wanted: Question, row: Question, ours: Wording, theirs: Wording) -> None:
        self._ours, self._theirs = ours, theirs
        self._boilerplates = wanted.boilerplate, row.boilerplate

    def similarity(self, our_options: Sequence[str], their_options: Sequence[str]) -> float | None:
        if not (self._ours.tokens and self._theirs.tokens and (blocks := self._aligned())):
            return None
        first, last = blocks[0], blocks[-1]
        spans = range(first.a, last.a + last.size), range(first.b, last.b + last.size)
        wordings = self._ours, self._theirs
        ours, theirs = (
            Side(each, set().union(*(known.templated(each.tokens) for known in self._boilerplates)))
            for each in wordings
        )
        self._shared = self._ours.tokens[spans[0].start : spans[0].stop]
        self._own_words = size([self._ours.tokens[at] for at in spans[0] if at not in ours.templated])
        (our_head, our_tail, our_rest), (their_head, their_tail, their_rest) = (
            _cut(*each) for each in zip(wordings, self._boilerplates, spans, strict=True)
        )
        self._asks = any(each.asks and each.end - 1 in spans[0] for each in self._ours.sentences) or any(
            each.asks and each.end - 1 in range(spans[1].start, their_tail.stop) for each in self._theirs.sentences
        )
        if our_options and their_options:
            if not self._are_the_same_options(our_options, their_options):
                return None
        elif our_options and _are_among(our_options, self._theirs.tokens[spans[1].stop :]):
            their_tail, their_rest = range(0), their_rest._replace(after=[])
        elif their_options and _are_among(their_options, self._ours.tokens[spans[0].stop :]):
            our_tail, our_rest = range(0), our_rest._replace(after=[])
        elif (our_options or their_options) and size(self._shared) < _SURE:
            bare = their_rest if our_options else our_rest
            if size(self._shared) < 8 or bare.own(bare.after):
                return None
        edits = [
            *self._edge(ours, theirs, Edit(our_head, their_head), is_head=True),
            *filter(self._counts, itertools.starmap(_between, itertools.pairwise(blocks))),
            *self._edge(ours, theirs, Edit(our_tail, their_tail), is_head=False),
        ]
        span = range(our_head.start, max(spans[0].stop, our_tail.stop))
        if not (are_light(ours, theirs, edits, span) and self._is_the_rest_a_wrapper(our_rest, their_rest)):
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
        if (product := len(ours) * len(theirs)) > _ALIGNED_AT_ALL:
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

    def _follows(self, first: difflib.Match, second: difflib.Match) -> bool:
        gap = _between(first, second)
        shorter, longer = sorted((size(self._ours.tokens[gap.ours.start : gap.ours.stop]), len(gap.ours)))
        is_near = max(shorter, size(self._theirs.tokens[gap.theirs.start : gap.theirs.stop])) <= _GAP
        longer = max(longer, len(gap.theirs))
        return longer <= _INSERTION and (is_near or (min(map(len, gap)) <= 2 < min(first.size, second.size)))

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
        is_long = self._own_words >= LONG

        def is_wrapper(side: Side, positions: range, other: range) -> bool:
            tokens = side.wording.tokens[positions.start : positions.stop]
            if not tokens or not all(map(is_word, tokens[-2:] if is_head else tokens[:2])):
                return False
            recurs = size(tokens) >= 4 and 3 * len(side.templated.intersection(positions)) >= 2 * len(positions)
            if other:
                return is_long and (recurs or (side is theirs and size(tokens) > _GAP and len(other) < 3))
            if is_long:
                return recurs or side is theirs
            return recurs if not is_head else not any(map(is_number, tokens)) and (recurs or self._asks)

        kept = Edit(
            range(0) if is_wrapper(ours, edit.ours, edit.theirs) else edit.ours,
            range(0) if is_wrapper(theirs, edit.theirs, edit.ours) else edit.theirs,
        )
        return [kept] if any(kept) else []

    def _are_the_same_options(self, ours: Sequence[str], theirs: Sequence[str]) -> bool:
        fewer, more = ([Wording(text).tokens for text in each] for each in sorted((ours, theirs), key=len))
        found = sum(any(_is_the_same_option(option, other) for other in more) for option in fewer)
        return found == len(fewer) or (size(self._shared) >= _SURE and 2 * found >= len(fewer))

    def _is_the_rest_a_wrapper(self, ours: _Around, theirs: _Around) -> bool:
        is_long = self._own_words >= LONG
        for our_side, their_side in ((ours.before, theirs.before), (ours.after, theirs.after)):
            if self._conflict(ours, our_side, theirs, their_side):
                return False
        if ours.after and any(each.letters == ours.after[0].letters and each.asks for each in theirs.after):
            # The same question follows in both, but theirs first says more.
            between = itertools.takewhile(lambda each: each.letters != ours.after[0].letters, theirs.after)
            if not self._asks and list(between):
                return False
        our_letters, their_letters = ({each.letters for each in rest.before + rest.after} for rest in (ours, theirs))
        ours, theirs = _without(ours, their_letters), _without(theirs, our_letters)
        if theirs.is_wrapper and ours.is_wrapper:
            return True
        if len(self._shared) < 4 and not has_digits(self._shared):
            return False
        if ours.is_wrapper:  # All of ours is there. A short question may still be about our wrapper, as of a passage.
            is_about_ours = any(not ours.boilerplate.is_usual(each.letters) for each in ours.before)
            return is_long or has_digits(self._shared) or not (is_about_ours and theirs.own(theirs.before))
        if ours.poses(ours.after):
            return False
        if theirs.is_wrapper:  # All of theirs is in ours.
            if all(theirs.boilerplate.recurs(each) for each in self._shared_sentences(theirs)):
                return False
            return is_long or (ours.has_examples and self._asks) or (self._is_whole and not ours.poses(ours.before))
        if theirs.poses(theirs.after):
            return False
        if ours.poses(ours.before) or theirs.poses(theirs.before):
            return is_long and self._asks and (ours.has_examples or not ours.own(ours.before)) and theirs.has_examples
        if ours.boilerplate.is_unknown:
            return self._asks or (is_long and has_digits(self._shared))
        return self._asks and self._own_words >= _SURE

    @property
    def _is_whole(self) -> bool:
        return self._asks or self._boilerplates[0].is_unknown or has_digits(self._shared)

    def _shared_sentences(self, rest: _Around) -> list[bytes]:
        shared = skeleton("".join(self._shared))
        return [each.letters for each in rest.wording.sentences if each.letters in shared] or [shared]

    def _conflict(self, ours: _Around, our_side: list[Sentence], theirs: _Around, their_side: list[Sentence]) -> bool:
        """Whether the sentences beside the aligned part are a template's, filled in in two ways."""
        for own, other in zip(our_side, their_side, strict=False):
            old, new = ours.wording.of(own), theirs.wording.of(other)
            if old == new:
                continue
            changed = set(old) ^ set(new)
            if fuzz.ratio(old, new) >= 50 and len(old) > 2:
                if not changed or (has_digits(changed) and has_digits(old) and has_digits(new)):
                    return fuzz.ratio(old, new) >= 60 and not (ours.has_examples and self._asks)
                is_an_item = any(token in self._shared for token in changed if len(token) > 3 or not is_word(token))
                return self._own_words < LONG and len(changed) <= 4 and (not self._asks or is_an_item)
            return own.asks and other.asks and not self._asks
        return False


def _between(first: difflib.Match, second: difflib.Match) -> Edit:
    return Edit(range(first.a + first.size, second.a), range(first.b + first.size, second.b))


def _cut(wording: Wording, boilerplate: Boilerplate, span: range) -> tuple[range, range, _Around]:
    """The rest of the span's first sentence and of its last, and the other sentences."""
    first, last, sentences = wording.sentence_at(span.start), wording.sentence_at(span.stop - 1), wording.sentences
    around = _Around(wording, boilerplate, sentences[:first][::-1], sentences[last + 1 :])
    return range(sentences[first].start, span.start), range(span.stop, sentences[last].end), around


def _without(rest: _Around, shared: set[bytes]) -> _Around:
    before, after = (
        [each for each in side if not (each.letters and each.letters in shared)] for side in (rest.before, rest.after)
    )
    return rest._replace(before=before, after=after)


def _are_among(options: Sequence[str], tokens: Sequence[str]) -> bool:
    letters = skeleton("".join(tokens))
    return all(fuzz.partial_ratio(skeleton(normal(option)), letters) >= 85 for option in options) and bool(letters)


def _is_the_same_option(ours: list[str], theirs: list[str]) -> bool:
    shorter, longer = sorted((ours, theirs), key=len)
    if "".join(ours) == "".join(theirs) or (longer[: len(shorter)] == shorter and size(longer[len(shorter) :]) > 3):
        return True  # An instruction may have run into the last option.
    has_same_figures = [each for each in ours if not is_word(each)] == [each for each in theirs if not is_word(each)]
    return has_same_figures and fuzz.ratio("".join(ours), "".join(theirs)) >= 85
