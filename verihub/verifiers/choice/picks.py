"""The option that a reply picks. As its form is known, it can be found in a sentence of any language."""

import re
from typing import NamedTuple

import regex

from verihub.core.words import words
from verihub.verifiers.choice.options import Mention, Options, plain
from verihub.verifiers.choice.places import CALLED_THE_ANSWER, ENDS_CLAUSE, NEAR, Places, Prominence, between
from verihub.verifiers.extract.answers import CORRECTION, Span, marked_spans, taken_back
from verihub.verifiers.extract.cues import ANSWER_IS, DOUBT, REASON, SENTENCE_END, denies, is_denied, offers_either
from verihub.verifiers.extract.reply import NoAnswer, after_thinking
from verihub.verifiers.extract.stated import HEDGED, is_replaced, is_working

_BOXES_READ = 64
_NO_OPTION = "the answer is not one of the choices"
_LABEL = regex.compile(rf"""(?:{ANSWER_IS}|[\p{{L}}\p{{M}}]["' ]?:)\s{{0,4}}""", regex.IGNORECASE)
_INTERJECTION = re.compile(r"\s*(\w{1,12}),")
_OFFERS = re.compile(r"\b(?:or|unless it is|unless it's|as well as)(?: \w+)? \Z")
_OWN_LABEL = regex.compile(r"[\p{L}\p{M}]{2,20}(?:\]? ?:|\])\s{0,2}\Z")
_LAST_ANSWER_LINE = regex.compile(rf"{ANSWER_IS}(?:(?<=:)|(?= \(| none\b))[^\n]{{2,}}\Z", regex.IGNORECASE)


class _Statement(NamedTuple):
    span: Span
    """Where the statement is. The span's text is the letters that it picks."""
    place: Prominence


def picked_options(reply: str, prompt: str, options: Options) -> str:
    """Returns the letters of the last statement in the surest place. Raises `NoAnswer` for none, or for a hedge."""
    text = plain(after_thinking(reply)).strip()
    if whole := options.read(text):
        return whole
    if len(text) > 20 and text in (prompt := plain(prompt)):
        raise NoAnswer("the reply only repeats the prompt")
    return _Reading(text, options, marked_spans(text, prompt)[-_BOXES_READ:]).letters()


def _in_box(content: str, options: Options) -> str | None:
    """A box may have a few words before its letter, and after it a reason, or more or less of the option's text."""
    if found := options.read(content) or options.read(re.sub(r"\\?[{}]", "", content)):
        return found
    if len(content) > 10 * NEAR or is_working(content):
        return None
    mentions = [each for each in options.mentions(content) if not each.is_a_word]
    if len(mentions) != 1 or not (only := mentions[0]).by_letter or is_denied(content, only.start):
        return None
    before, rest = content[: only.start], content[only.end :].strip(" .:,-)")
    own = set(words(options.texts.get(only.letters, "").casefold()))
    given = set(words(rest.casefold())) | own.intersection(words(content[only.start : only.end].casefold()))
    is_own = REASON.match(rest) or (not denies(rest) and not DOUBT.search(rest) and (given <= own or own <= given))
    return only.letters if is_own and len(words(before)) <= 5 and "\\" not in before else None


class _Reading:
    def __init__(self, text: str, options: Options, boxes: list[Span]) -> None:
        self._text, self._options = text, options
        self._boxes = {box: _in_box(box.text, options) for box in boxes}
        self._mentions = [
            each for each in options.mentions(text) if not any(box.start <= each.start < box.end for box in boxes)
        ]
        self._places = Places(text, self._mentions)

    def letters(self) -> str:
        if not (statements := self._statements()):
            raise NoAnswer(_NO_OPTION if self._boxes else "the reply picks no choice")
        final = max(statements, key=lambda each: (each.place, each.span.start))
        own_mention = (each for each in self._mentions if each.start == final.span.start)
        if final.place == Prominence.LABELLED and any(map(self._places.is_defined, own_mention)):
            raise NoAnswer("the reply uses a letter as a name, and picks no choice")
        span = self._with_those_before(final, statements)
        own = " ".join(self._options.texts.get(letter, "") for letter in span.text)
        later_boxes = [box.text for box, letters in self._boxes.items() if box.start > span.start and not letters]
        if any(not is_working(box) and box not in own for box in later_boxes):
            raise NoAnswer(_NO_OPTION)
        if any(self._is_offered_before(box, span) and box.text not in own for box in self._boxes):
            raise NoAnswer(HEDGED)
        if taken_back(self._text, span) or self._is_answered_again(span) or self._is_regretted(span):
            raise NoAnswer("the last answer is taken back")
        if any(each.span.start > span.start and self._differs(each.span.text, span) for each in statements):
            raise NoAnswer(HEDGED)
        if any(self._is_rival(each, span, final.place) for each in self._mentions):
            raise NoAnswer(HEDGED)
        return span.text

    def _statements(self) -> list[_Statement]:
        found = [
            _Statement(box._replace(text=letters), Prominence.MARKED)
            for box, letters in self._boxes.items()
            if letters
            and (":" in self._text[box.start - 2 : box.start] or not is_denied(self._text, box.start, reach=2))
        ]
        for mention in self._mentions:
            if place := self._places.of(mention):
                found.append(_Statement(Span(mention.start, mention.end, mention.letters), place))
        if not (found := found + self._last_line()) and not self._boxes:
            reasoned = filter(self._places.leads_a_reason, self._mentions[-3:])
            found = [_Statement(Span(each.start, each.end, each.letters), Prominence.EDGE) for each in reasoned]
        return sorted(found)

    def _last_line(self) -> list[_Statement]:
        """Reads the last line, which may hold what is too common to look for elsewhere, such as a small letter."""
        text = self._text
        start = max(text.rfind("\n") + 1, len(text) - 10 * NEAR)
        labels = [each for each in _LABEL.finditer(text, max(0, start - 40)) if each.end() >= start]
        start = labels[-1].end() if labels else start
        if any(each.end > start for each in self._mentions) or not (letters := self._options.read(text[start:])):
            return []
        if is_denied(text, labels[-1].start() + 1 if labels else start):
            return []
        return [_Statement(Span(start, len(text), letters), Prominence.LABELLED if labels else Prominence.EDGE)]

    def _differs(self, letters: str, span: Span) -> bool:
        return not set(self._options.first_alike(letters)) <= set(self._options.first_alike(span.text))

    def _with_those_before(self, final: _Statement, statements: list[_Statement]) -> Span:
        """An earlier answer must be replaced, and not just stand there. Where several are ticked, boxes add up."""
        span = nearest = final.span
        for earlier, place in reversed([each for each in statements if each.span.start < span.start]):
            gap = between(self._text, earlier, nearest)
            if place < min(final.place, Prominence.LABELLED) and words(gap):
                continue
            if is_replaced(self._text, earlier, nearest):
                break
            if self._differs(earlier.text, span):
                if not self._options.adds_to(gap):
                    raise NoAnswer(HEDGED)
                span = Span(earlier.start, span.end, "".join(sorted({*earlier.text, *span.text})))
            nearest = earlier
        return span

    def _is_offered_before(self, box: Span, span: Span) -> bool:
        """Whether a box that holds no option is the answer's alternative, with little more than "or" between them."""
        if self._boxes[box] or box.end > span.start:
            return False
        gap = between(self._text, box, span)
        return offers_either(gap) and len(words(gap)) <= 3 and not is_replaced(self._text, box, span)

    def _is_answered_again(self, span: Span) -> bool:
        """Whether the reply ends with the answer's label once more, and now no option, as in "Answer: none"."""
        start = max(span.end, len(self._text) - NEAR)
        tail, own = self._text[start:], _OWN_LABEL.search(self._text[max(0, span.start - 40) : span.start])
        again = _LAST_ANSWER_LINE.search(tail)
        at = again.start() if again else tail.rfind(own[0].strip()) if own else -1
        if at < 0 or "\n" in tail[at:].partition(":")[2].strip():
            return False
        ends = [each.end for each in self._mentions] + [box.end for box in self._boxes]
        return not any(end > start + at for end in ends)

    def _is_regretted(self, span: Span) -> bool:
        """Whether a last remark on an answer that has no box opens with "Wait," or "No,", in any language."""
        tail = self._text[span.end :]
        if len(tail) > NEAR or any(box.start == span.start for box in self._boxes):
            return False
        openings = (_INTERJECTION.match(each) for each in SENTENCE_END.split(tail)[1:])
        return any(denies(each[0]) or CORRECTION.match(each[1].lower()) for each in openings if each)

    def _is_rival(self, other: Mention, span: Span, place: Prominence) -> bool:
        """Whether a mention that is no statement is offered beside the answer, as in "B or C"."""
        is_near = span.start - NEAR <= other.end and other.start <= span.end + NEAR
        if not is_near or span.start <= other.start < span.end or other.is_a_word:
            return False
        if not self._differs(other.letters, span):
            return False
        lead = self._text[max(span.end, other.start - 16) : other.start]
        if other.by_letter and _OFFERS.search(lead) and self._is_next(other, span):
            return True
        if is_denied(self._text, other.start):
            return False
        return self._leads_up(other, span, place) if other.start < span.start else self._follows_on(other, span)

    def _is_next(self, other: Mention, span: Span) -> bool:
        """Whether it is in the answer's sentence, with no option between, as there is in "as A or C would fail"."""
        is_first = not any(span.end <= each.start < other.start for each in self._mentions)
        return is_first and self._places.sentence_of(other)[0] <= span.end

    def _leads_up(self, other: Mention, span: Span, place: Prominence) -> bool:
        gap = between(self._text, other, span)
        if not other.by_letter or len(words(gap)) > 2 or denies(gap):
            return False
        if re.search(r"[:\n]|, \w|^ is\b", gap) or CALLED_THE_ANSWER.search(gap):
            return False
        if SENTENCE_END.search(gap):
            return place == Prominence.EDGE and bool(words(gap)) and not self._places.is_listed(other)
        return True

    def _follows_on(self, other: Mention, span: Span) -> bool:
        """Whether a later mention is a second answer. The nearer it is and the less is said of it, the likelier."""
        text, (start, end) = self._text, self._places.sentence_of(other)
        gap, rest = between(text, span, other), text[other.end : end]
        if REASON.search(gap) or denies(rest):
            return False
        distance, said = len(words(gap)), len(words(rest))
        if not other.by_letter:
            return distance <= 2 and not said and "\n" not in gap
        if start <= span.end:
            return distance <= 4 or said <= 1 or bool(ENDS_CLAUSE.match(rest))
        if self._places.is_listed(other) or len(SENTENCE_END.findall(gap.strip() + " ")) > 1:
            return False
        is_heading = not distance and "\n" in gap and bool(text[other.end : other.end + 3].strip(" .\n"))
        return bool(distance <= 12 and DOUBT.search(text[start:end])) or (
            distance <= 6 and said <= 1 and not is_heading
        )
