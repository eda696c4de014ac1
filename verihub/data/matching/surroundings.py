"""Whether the sentences around the aligned part of two questions are wrappers, or more of the problem."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz import fuzz

from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.edits import LONG, RULES, Side, has_digits, is_a_typo
from verihub.data.matching.wording import Sentence, Wording, is_word, size, skeleton

SURE = 20
"""So many words are a question of their own, whatever is around them."""

_PASSAGE = 25


class Shared(NamedTuple):
    """The part of two questions that is aligned."""

    tokens: list[str]
    own_words: float
    asks: bool


class Around(NamedTuple):
    """The whole sentences on either side of the aligned part, each from the nearest."""

    side: Side
    before: list[Sentence]
    after: list[Sentence]

    @property
    def wording(self) -> Wording:
        return self.side.wording

    @property
    def boilerplate(self) -> Boilerplate:
        return self.side.boilerplate

    @property
    def number(self) -> str:
        """The question's number, from a label such as `Problem 17:`."""
        label = self.wording.of(self.before[0]) if self.before else []
        return label[1] if len(label) == 2 and label[1].isdecimal() else self.wording.number

    def words(self, sentences: Sequence[Sentence]) -> float:
        return sum(size(self.wording.of(each)) for each in sentences)

    def has_a_clue(self, sentences: Sequence[Sentence], other: Boilerplate) -> bool:
        """Whether the nearest of these is a template's, filled in, as one more clue of a puzzle is."""
        nearest = (range(each.start, each.end) for each in self.own(sentences[:1]) if not other.recurs(each.letters))
        return any(len(at) > 3 and 3 * len(self.side.templated.intersection(at)) >= 2 * len(at) for at in nearest)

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


def are_wrappers(shared: Shared, ours: Around, theirs: Around) -> bool:
    is_long = shared.own_words >= LONG
    for our_side, their_side in ((ours.before, theirs.before), (ours.after, theirs.after)):
        if _conflict(shared, ours, our_side, theirs, their_side):
            return False
    if ours.after and any(each.letters == ours.after[0].letters and each.asks for each in theirs.after):
        # The same question follows in both, but theirs first says more.
        between = itertools.takewhile(lambda each: each.letters != ours.after[0].letters, theirs.after)
        if not shared.asks and list(between):
            return False
    ours, theirs = _without(ours, theirs), _without(theirs, ours)
    if not is_long and _has_more_to_it(ours, theirs):
        return False
    # A word or a list of numbers asks nothing without the instruction before it.
    is_only_data = size(shared.tokens) < 3 and not shared.asks and all(map(str.isalnum, shared.tokens))
    if is_only_data and ((ours.before and theirs.before) or not (theirs.is_wrapper and ours.is_wrapper)):
        return False
    if theirs.is_wrapper and ours.is_wrapper:
        return True
    if len(shared.tokens) < 4 and not has_digits(shared.tokens):
        return False
    if ours.is_wrapper:  # All of ours is in theirs.
        return True
    # What is left of ours is not known to be a wrapper, so it must not read as a part of the problem.
    if ours.poses(ours.after):
        return False
    if theirs.is_wrapper:  # All of theirs is in ours.
        if all(theirs.boilerplate.recurs(each) for each in _sentences_in(shared, theirs)):
            return False
        is_whole = shared.asks or ours.boilerplate.is_unknown or has_digits(shared.tokens)
        return is_long or (ours.has_examples and shared.asks) or (is_whole and not ours.poses(ours.before))
    if theirs.poses(theirs.after):
        return False
    if ours.poses(ours.before) or theirs.poses(theirs.before):
        return is_long and shared.asks and (ours.has_examples or not ours.own(ours.before)) and theirs.has_examples
    if ours.boilerplate.is_unknown:
        return shared.asks or (is_long and has_digits(shared.tokens))
    return shared.asks and (shared.own_words >= SURE or sum(map(str.isdecimal, shared.tokens)) > 1)


def _has_more_to_it(ours: Around, theirs: Around) -> bool:
    """Whether a short question is only the end of a problem, after other clues or another passage."""
    for rest, other in ((ours, theirs.boilerplate), (theirs, ours.boilerplate)):
        if rest.has_a_clue(rest.after, other) or (rest.has_a_clue(rest.before, other) and not rest.has_examples):
            return True
    if min(ours.words(ours.before), theirs.words(theirs.before)) < _PASSAGE or theirs.has_examples:
        return False
    share = max(ours.boilerplate.share(each.letters) for each in ours.before)
    return share < 0.1 or (share <= 0.5 and bool(theirs.own(theirs.before)))


def _sentences_in(shared: Shared, rest: Around) -> list[bytes]:
    letters = skeleton("".join(shared.tokens))
    return [each.letters for each in rest.wording.sentences if each.letters in letters] or [letters]


def _conflict(
    shared: Shared, ours: Around, our_side: list[Sentence], theirs: Around, their_side: list[Sentence]
) -> bool:
    """Whether the sentences beside the aligned part are a template's, filled in in two ways."""
    for own, other in zip(our_side, their_side, strict=False):
        old, new = ours.wording.of(own), theirs.wording.of(other)
        changed = set(old) ^ set(new)
        has_a_typo = len(changed) == 2 and is_a_typo(*changed) and not changed <= ours.boilerplate.vocabulary
        if old == new or (has_a_typo and all(map(is_word, changed))):
            continue
        if not (own.letters or other.letters or RULES.issuperset(old) or RULES.issuperset(new)):
            return True
        if fuzz.ratio(old, new) >= 50 and len(old) > 2:
            if not changed or (has_digits(changed) and has_digits(old) and has_digits(new)):
                return fuzz.ratio(old, new) >= 60 and not (ours.has_examples and shared.asks)
            is_an_item = any(token in shared.tokens for token in changed if len(token) > 3 or not is_word(token))
            return shared.own_words < LONG and len(changed) <= 4 and (not shared.asks or is_an_item)
        return own.asks and other.asks and not shared.asks
    return False


def _without(rest: Around, other: Around) -> Around:
    """The sentences that the other does not have too."""
    shared = {tuple(other.wording.of(each)) for each in other.before + other.after if each.letters}
    before, after = (
        [each for each in side if tuple(rest.wording.of(each)) not in shared] for side in (rest.before, rest.after)
    )
    return rest._replace(before=before, after=after)
