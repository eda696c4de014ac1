"""Whether the differences between two aligned questions are light edits, or make another problem."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.distance import OSA

from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.wording import Sentence, Wording, is_word, size

LONG = 13
"""A question with fewer words of its own has none to spare: any of them may be what it asks about."""
RULES = frozenset("-=#*_~")
"""A line of these only sets parts of a prompt apart."""

_LONGEST_REPLACED = 4
_DECORATION = frozenset("()[]{}*_#|~-/&")
_NUMBER_WORDS = frozenset(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "  # noqa: SIM905
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion half "
    "twice thrice first second third fourth fifth sixth seventh eighth ninth tenth".split()
)
_NEGATIONS = frozenset({"not", "no", "never", "neither", "nor", "cannot", "except"})


class Side(NamedTuple):
    wording: Wording
    templated: set[int]
    """The positions of the tokens that a template gives."""
    boilerplate: Boilerplate


class Edit(NamedTuple):
    """The positions of the tokens that differ, in each of the two questions."""

    ours: range
    theirs: range


def is_number(token: str) -> bool:
    return token.isnumeric() or token in _NUMBER_WORDS


def has_digits(tokens: Iterable[str]) -> bool:
    return any(map(str.isdecimal, tokens))


def _allowance(own_words: float) -> float:
    return min((own_words - 8) / 4, 3 + own_words / 10) if own_words >= LONG else 0


def _sentence_of(wording: Wording, positions: range, span: range) -> Sentence:
    """Words that the other question adds belong to the sentence that they are in, or that they end."""
    return wording.sentences[
        wording.sentence_at(positions.start if positions else max(positions.start - 1, span.start))
    ]


def count_own_words(ours: Side, theirs: Side, edits: Sequence[Edit], span: range) -> float:
    """Count the words outside wrappers and templates. In a very small set, a plain sentence counts only if edited."""
    wording, words = ours.wording, 0.0
    edited = {_sentence_of(wording, edit.ours, span) for edit in edits}
    for sentence in wording.sentences:
        is_plain = not (sentence in edited or sentence.asks or has_digits(wording.of(sentence)))
        if not (is_plain and (ours.boilerplate.is_unknown or theirs.boilerplate.is_usual(sentence.letters))):
            inside = range(max(sentence.start, span.start), min(sentence.end, span.stop))
            words += size([wording.tokens[at] for at in inside if at not in ours.templated])
    return words


def are_light(ours: Side, theirs: Side, edits: Sequence[Edit], span: range) -> bool:
    """Whether the edits leave the same problem. `span` is the part of our question that is aligned with theirs."""
    if not edits:
        return True
    tokens = ours.wording.tokens
    own_words = count_own_words(ours, theirs, edits, span)
    has_figures = sum(tokens[at].isdecimal() for at in span) > 1 and size(tokens[span.start : span.stop]) >= 8
    is_bare = own_words >= LONG - 5 and (_is_bare(ours.wording) or _is_bare(theirs.wording))
    costs: dict[tuple[str, str], float] = {}  # A name that is changed throughout counts once.
    changed: defaultdict[Sentence, float] = defaultdict(float)
    for edit in edits:
        old, new = (_meant(side.wording, at, is_bare) for side, at in zip((ours, theirs), edit, strict=True))
        if ours.wording.is_latex_at(edit.ours.start) or theirs.wording.is_latex_at(edit.theirs.start):  # x^{2} is x^2.
            old, new = ([token for token in each if token not in "{}"] for each in (old, new))
        texts = "".join(old).replace("\\", ""), "".join(new).replace("\\", "")
        if texts[0] == texts[1] and (is_bare or not has_digits(old)):  # A gap between digits counts: 1 23 is not 12 3.
            continue
        if not all(map(is_word, old + new)):
            return False
        is_a_slip = is_a_typo(*texts) and (own_words >= LONG or not ours.boilerplate.vocabulary.issuperset(texts))
        if _changes_an_item(ours, theirs, edit, old, new) and not (is_a_slip and ours.templated.issuperset(edit.ours)):
            return False
        if old and new and max(size(old), size(new)) > _LONGEST_REPLACED:
            return False
        is_a_name = len(old) == len(new) == 1 and ours.wording.is_name(old[0]) and theirs.wording.is_name(new[0])
        if is_a_name and has_figures and own_words >= 6:
            continue
        # Among a template's few free words, or in a name, one letter makes another item.
        may_slip = own_words >= LONG or (not is_a_name and (own_words >= 3 or ours.templated.issuperset(edit.ours)))
        if not (may_slip and is_a_slip):
            costs[texts] = max(size(old), size(new))
            changed[_sentence_of(ours.wording, edit.ours, span)] += 0 if is_a_name else costs[texts]
    # Another question about the same passage is another task, however long the passage is.
    if any(each.asks and 3 * words >= size(ours.wording.of(each)) for each, words in changed.items() if words):
        return False
    return sum(costs.values()) <= _allowance(own_words)


def _is_bare(wording: Wording) -> bool:
    """Whether a text has been stripped of its punctuation, operators included."""
    return not any(mark in wording.text for mark in ".?!,+-*/=()\u3002\uff1f")


def _meant(wording: Wording, positions: range, is_bare: bool) -> list[str]:
    """These tokens, without the brackets and dashes of prose."""
    tokens = wording.tokens
    own = tokens[positions.start : positions.stop]
    if is_bare:
        return [token for token in own if token[-1].isalnum() or is_word(token)]
    has_prose = wording.sentences[wording.sentence_at(positions.start)].letters or RULES.issuperset(own)
    if _DECORATION.isdisjoint(own) or not has_prose:
        return own
    before, after = (
        not 0 <= at < len(tokens) or (is_word(tokens[at]) and size([tokens[at]]) * len(tokens[at]) != 1)
        for at in (positions.start - 1, positions.stop)
    )
    is_prose = (before and after) or ((before or after) and {"-", "/"}.isdisjoint(own))
    return [token for token in own if token not in _DECORATION] if is_prose else own


def is_a_typo(old: str, new: str) -> bool:
    return max(len(old), len(new)) > 4 and OSA.distance(old, new, score_cutoff=1) == 1


def _changes_an_item(ours: Side, theirs: Side, edit: Edit, old: Sequence[str], new: Sequence[str]) -> bool:
    if _NEGATIONS.isdisjoint(old) != _NEGATIONS.isdisjoint(new) and "t" not in (*old, *new):
        return OSA.distance("".join(old), "".join(new)) > 1
    if not (old and new):
        return False
    if any(map(ours.wording.is_quoted, old)) and any(map(theirs.wording.is_quoted, new)):
        return True
    if any(map(is_number, old)) and any(map(is_number, new)):
        return list(filter(is_number, old)) != list(filter(is_number, new))
    if len(old) > 1 or len(new) > 1 or size(old) < 1:
        return False
    if ours.templated.issuperset(edit.ours) and theirs.templated.issuperset(edit.theirs):
        return True  # Both fill a place in a template, as knight and knave do.
    if max(len(old[0]), len(new[0])) < 3:
        return _is_a_variable(ours.wording, edit.ours.start) and _is_a_variable(theirs.wording, edit.theirs.start)
    is_item = min(len(old[0]), len(new[0])) > 3 or (ours.wording.is_name(old[0]) and theirs.wording.is_name(new[0]))
    return is_item and new[0] in ours.wording.tokens and old[0] in theirs.wording.tokens


def _is_a_variable(wording: Wording, at: int) -> bool:
    near = wording.tokens[max(0, at - 1) : at + 2]
    return wording.is_name(wording.tokens[at]) or any(not token.isalnum() for token in near)
