"""Where in a reply an option is named, and how surely that place makes it the answer."""

import functools
import re
from enum import IntEnum

import regex

from verihub.core.words import words
from verihub.verifiers.choice.options import Mention
from verihub.verifiers.extract.answers import Span
from verihub.verifiers.extract.cues import ANSWER_IS, DOUBT, REASON, SENTENCE_END, denies, is_denied, only_names

NEAR = 200
"""No rule looks much further than this many characters from a mention, which keeps the time linear."""

# A label may be followed by a word or two, as in "Antwort: Option B" and "the answer is therefore B".
_FILLER = r"""(?:[\s>#"'(\[…-]|\.\.\.){0,8}(?P<filler>(?:(?:[\p{L}\p{M}]{2,14},? ){1,2}|\p{Han}{1,3})?)"""
CALLED_THE_ANSWER = regex.compile(rf"(?P<label>{ANSWER_IS}){_FILLER}\Z", regex.IGNORECASE)
_LABELLED = regex.compile(rf"""(?P<label>[\p{{L}}\p{{M}}]["')\] ]{{0,2}}:|\[[\p{{L}} ]{{2,20}}\]){_FILLER}\Z""")
_IS_THE_ANSWER = re.compile(r",? is (?:the |my )?(?:(?:correct|right|best|final)\b(?! (?:only|if|in|about)\b)|answer)")
# Where the verb comes last, as in Japanese, Korean, Hindi and Turkish, a short one may follow the letter.
_VERB = r"(?:[\p{Hiragana}\p{Hangul}]{1,5}| ?[\p{Devanagari}\p{Bengali}\p{Thai}]{1,4}|'\p{Ll}{2,4})?"
_STOP = r"(?![?\u061f])\p{Sentence_Terminal}|\n|\Z|<[/|\w]|\p{So}"
ENDS_CLAUSE = regex.compile(rf"""(?P<verb>{_VERB})[ )\]}}"'”]{{0,4}}(?:{_STOP}|[,;:(、\u060c\u2013\u2014]|- )""")
_BEFORE_AN_ITEM = re.compile(r"(?:\A|\n|[.;。] ?)[ >#-]{0,6}\Z")
_DEFINITION = re.compile(r"[\s\d.)*•-]{0,6}([^\W\d][^:\n]{1,80}): ?([A-Za-z])[\s.,;]{0,3}")
_STATES = re.compile(r"\b(?:is|are|was|were)(?:(?: \w+ed)? (?:in|at|on))?(?: an?| the)? \Z")
_EXPLORES = re.compile(r"\b(?:let|consider|check|try|see|look|start|begin|first|next|option|choice)", re.IGNORECASE)
_TAG = re.compile(r"<[/|\w]{1,20}>")


class Prominence(IntEnum):
    EDGE = 1
    """The option opens the reply, or ends a clause of the first or the last sentence."""
    LABELLED = 2
    MARKED = 3
    """The option is in a box, or is called the answer."""


class Places:
    def __init__(self, text: str, mentions: list[Mention]) -> None:
        self._text = text
        self._letters = [each for each in mentions if each.by_letter and not each.is_a_word]

    def of(self, mention: Mention) -> Prominence | None:
        text, start = self._text, max(0, mention.start - NEAR // 2)
        before, after = text[start : mention.start], text[mention.end : mention.end + NEAR]
        ending = ENDS_CLAUSE.match(after)
        if mention.is_a_word or (ending and denies(ending["verb"])):
            return None
        if mention.by_letter and _IS_THE_ANSWER.match(after) and not is_denied(text, mention.start):
            return Prominence.LABELLED
        if label := CALLED_THE_ANSWER.search(before):
            goes_on = mention.by_letter and not label["filler"].istitle() and after[:1] == " "
            is_whole = ending or REASON.match(after, 1) or (goes_on and not denies(" ".join(after.split()[:2])))
            is_meant = not denies(label["filler"]) and not is_denied(text, start + label.start())
            return Prominence.MARKED if is_whole and is_meant and not self._opens_a_list(mention) else None
        opens_with_a_reason = mention.start == 0 and REASON.match(after, 1)
        if not (ending or opens_with_a_reason) or is_denied(text, mention.start) or self.is_listed(mention):
            return None
        if label := _LABELLED.search(before):
            is_meant = not is_denied(text, start + label.end("label"))
            return Prominence.LABELLED if is_meant and self._answers_its_label(mention, label["filler"]) else None
        return Prominence.EDGE if mention.by_letter and self._is_at_an_edge(mention) else None

    def leads_a_reason(self, mention: Mention) -> bool:
        """Whether it reads like "Antwort: B weil ...". A remark looks the same, so this is the last resort."""
        text, (start, end) = self._text, self.sentence_of(mention)
        label, rest = _LABELLED.search(text[start : mention.start]), text[mention.end : end]
        if not label or mention not in self._letters or len(words(rest)) < 4 or denies(text[start:end]):
            return False
        return (start == 0 or self._is_last(mention)) and not self._others_in(mention, 0, len(text))

    def _answers_its_label(self, mention: Mention, filler: str) -> bool:
        """Further up, a label may be "Analysis:", so the letter must end its line, or the reply's talk of options."""
        if not mention.by_letter:
            return not filler and self._is_last(mention)
        if self._is_last(mention) or not words(self._text[mention.end : mention.end + NEAR].partition("\n")[0]):
            return True
        return not self._others_in(mention, mention.end, len(self._text))

    def is_defined(self, mention: Mention) -> bool:
        """Whether its line gives a thing a letter for its name, as "Chess club: C" does in a list of variables."""
        text = self._text
        *above, lead = text[max(0, mention.start - NEAR) : mention.start].split("\n")
        rest, *below = text[mention.start : mention.end + NEAR].split("\n")
        if not (own := _DEFINITION.fullmatch(lead + rest)):
            return False
        beside = (_DEFINITION.fullmatch(line) for line in (*above[-1:], *below[:1]))
        others = [each for each in beside if each and each[1] != own[1] and each[2] != own[2]]
        if self._is_last(mention):
            return _is_initial(own) and any(map(_is_initial, others))
        return bool(others) or (_is_initial(own) and bool(above) and above[-1].rstrip().endswith(":"))

    def _others_in(self, mention: Mention, start: int, end: int) -> bool:
        others = (each for each in self._letters if start <= each.start < end and each.letters != mention.letters)
        return any(not is_denied(self._text, each.start) for each in others)

    @functools.cached_property
    def _items(self) -> list[Mention]:
        """The letters that open a line or a sentence."""
        leads = ((each, self._text[max(0, each.start - 8) : each.start]) for each in self._letters)
        return [each for each, lead in leads if _BEFORE_AN_ITEM.search(lead)]

    def _opens_a_list(self, mention: Mention) -> bool:
        """Whether it opens its line, and another option opens the very next one."""
        line_end = self._text.find("\n", mention.end, mention.end + 2 * NEAR)
        if line_end < 0 or "\n" not in self._text[max(0, mention.start - 4) : mention.start]:
            return False
        return any(0 < each.start - line_end < 4 and self._text[line_end + 1] != "\n" for each in self._items)

    def is_listed(self, mention: Mention) -> bool:
        """Whether it heads an item of a list that goes through the options."""
        text, is_item = self._text, mention in self._items
        is_introduced = text[max(0, mention.start - 8) : mention.start].rstrip(" \n>#-").endswith(":")
        if not (is_item or is_introduced):
            return False
        before = next((each for each in reversed(self._items) if each.start < mention.start), None)
        after = next((each for each in self._items if each.start > mention.start), None)
        if after and ord(after.letters[0]) == ord(mention.letters[0]) + 1:
            return is_item or text[mention.end : mention.end + 2].strip(" .") != "\n"
        if is_introduced or not before or ord(before.letters[0]) != ord(mention.letters[0]) - 1:
            return False
        # A letter that stands alone after the list's last words is the answer.
        return bool(words(text[mention.end : mention.end + NEAR])) or not words(between(text, before, mention))

    def sentence_of(self, mention: Mention) -> tuple[int, int]:
        start, limit = max(0, mention.start - 2 * NEAR), min(len(self._text), mention.end + 2 * NEAR)
        earlier = [each.end() for each in SENTENCE_END.finditer(self._text, start, mention.start + 1)]
        end = SENTENCE_END.search(self._text, mention.end, limit)
        return max([start, *(each for each in earlier if each <= mention.start)]), end.start() if end else limit

    def _is_last(self, mention: Mention) -> bool:
        end = self.sentence_of(mention)[1]
        return len(self._text) - end < NEAR and not words(_TAG.sub("", self._text[end:]))

    def _is_stated(self, mention: Mention, start: int, end: int) -> bool:
        """Whether the reply's only option, with its text, completes a statement: "they were in Kentucky (B)"."""
        lead, has_text = self._text[start : mention.start], len(words(self._text[mention.start : mention.end])) > 1
        if not has_text or words(self._text[mention.end : end]) or self._letters != [mention]:
            return False
        return bool(_STATES.search(lead)) and not (denies(lead) or DOUBT.search(lead) or _EXPLORES.search(lead))

    def _is_at_an_edge(self, mention: Mention) -> bool:
        text, (start, end) = self._text, self.sentence_of(mention)
        is_last = self._is_last(mention)
        if not (start == 0 or is_last or mention is self._letters[-1]):
            return False
        if text.startswith("?", end) or self._others_in(mention, start, end):
            return False
        if only_names(text[start : mention.start]) and not self._is_stated(mention, start, end):
            return False
        rest = words(text[mention.end : end])
        if not words(text[start : mention.start]):  # It opens its sentence, so it must open the reply or stand alone.
            return start == 0 or (is_last and not rest)
        # A bare capital may be a variable's name. One that is in brackets or in bold, or has its text, is not.
        if text[mention.start] in "([" or mention.end - mention.start > len(mention.letters) + 2:
            return start == 0 or is_last or not rest
        if re.search(rf"\b{mention.letters} ?=", text[max(0, start - 10 * NEAR) : end]):
            return False
        is_short = len(text) < 2 * NEAR and len(SENTENCE_END.findall(text)) <= 3
        return (is_last and (start == 0 or len(rest) <= 1)) or (start == 0 and is_short)


def _is_initial(definition: re.Match[str]) -> bool:
    return any(word[0].upper() == definition[2].upper() for word in definition[1].split())


def between(text: str, first: Span | Mention, second: Span | Mention) -> str:
    return text[first.end : min(second.start, first.end + 2 * NEAR)]
