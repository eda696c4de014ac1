"""Find a reply's final answer, and any others that it offers beside it.

Only the last answer is ever graded, so a hedge gains nothing where these rules miss it. They go by punctuation and by
how much stands between two answers, which holds in any language. English words settle only what that leaves open.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from verihub.verifiers.extract.closing import point_among
from verihub.verifiers.extract.reply import NoAnswer, after_thinking

Format = Literal["boxed", "hashes", "answer_line", "last_number"]

MAX_CANDIDATES = 64

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)\s{0,8}\{|\\boxed (?=[-\d\\])|<answer>")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_FLAT = re.compile(r"[^\\{}]*+\}")
_NESTING = {"{": 1, "}": -1}
_UNBRACED = re.compile(r"(?:[^\s$\\]|\\[^\s)\]])+")
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?|\.\d+"
_DISPLAY = r"(?:\\\[|\$\$) *\n[^\n]{1,1000}\n *(?:\\\]|\$\$)"
_MARKED = {
    "hashes": re.compile(r"(?<!#)####(?!#)[ \t]*((?:(?!####)[^\n])+)"),
    "answer_line": re.compile(
        rf"\banswer[ *]{{0,4}}:[\s*]{{0,8}}({_DISPLAY}|(?:(?!\banswer[ *]{{0,4}}:)[^\n])+)", re.I
    ),
    "last_number": re.compile(
        rf"(?<![\w.])((?:(?<![)\]])[-\u2212]\$?)?"
        rf"(?:\d*\\[dt]?frac\{{\d+\}}\{{\d+\}}|\d+ \d+/\d+|(?:{_NUMBER})(?:/\d+)?)(?:\\?%)?)"
    ),
}
# A heading also starts with ####, and a prompt may end in "Answer:" only to show where the reply begins.
_ASKED: dict[Format, re.Pattern[str]] = {
    "hashes": re.compile(r"[^\s#] ?####(?!#)|(?m:^####[ \t]*(?:[<\[{$\d]|$))"),
    "answer_line": re.compile(
        r"(?i)[\"'`\u201c*](?:final )?answer: ?[\"'`\u201d*]|answer:[ \t]*(?:[<\[{]|\$answer|[xn]\b|\.\.\.)"
    ),
}
_MISSING = {
    "boxed": r"no \boxed{} or <answer> in the reply",
    "hashes": "no #### line in the reply",
    "answer_line": "no 'Answer:' line in the reply",
    "last_number": "no number in the reply",
}

CORRECTION = re.compile(
    r"\b(?:wait|actually|correction|corrected|mistake|error|oops|sorry|instead|rather|wrong|incorrect|"
    r"withdraw|scratch|misread|miscounted|meant?|should be|no[,:.!]|re-?check\w*|reconsider\w*|reflection)"
)
_DOUBT = re.compile(
    r"\b(?:or|alternativ\w+|maybe|perhaps|possibly|otherwise|(?:could|might|may) (?:also |just as well )?be|"
    r"another (?:possib\w+|answer)|option|candidate|guess|versus|vs)\b"
)
_MARKUP = re.compile(r"\\[a-z]+|</?answer>|(?m:^\W*(?:\d+|[a-z])[.):])|\((?:\d|[a-z])\)|(?<=answer )\d+(?=:)")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+")  # Most Chinese words have two characters.
_WORKING = re.compile(r"=|\\(?:[rR]ightarrow|implies|to|approx)\b|[→⇒]|\b(?:so|hence|thus|then)\b")
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[^\W\d_])|[。\uff01\uff1f]")
_PAUSE = re.compile(r"\w[ *]{0,3}[,:!\uff0c\uff1a\uff01]")
_TRAILING_RIVAL = re.compile(
    r"[\s$,.(\uff0c]{0,6}(?:\\[)\]])?[\s,.(]{0,6}(?:or\s(?:(?:maybe|perhaps|possibly|else)\s)?|"
    r"(?<![.\n])(?<![.\n]\s)(?P<word>[\u3040-\u9fff]{1,2} ?|[^\W\d_]{1,6} ))"
    rf"\$?(?P<value>-?(?:{_NUMBER})(?:/\d+)?)"
    r"\$?\)?(?:[.,;!?。]?\s*\Z|(?(word)[.!?]|[.,;!?])\s)",
    re.IGNORECASE,
)
_HEADING = re.compile(r"(?:\d+\. )?\**[^\W\d_]{4}")
_DENIED = re.compile(r"\bnot[\s$]{1,3}(?:\\[(\[])?\Z")
_RETRACTED = re.compile(
    r"(?:[\s$,.;]|\\[)\]]){0,8}(?:(?:but|wait|no|however|actually),? ){0,3}"
    r"(?:(?:that|this|which|it)(?:'s| is| was)|is) (?:wrong|incorrect|not (?:right|correct))\b",
    re.IGNORECASE,
)
_OPERAND = re.compile(
    r"(?:[\d)]\s?[-+*/\u00d7÷^\u2212x]|\\times|\\cdot|\\div|\^|√|sqrt|[<>≠±]|!=|"
    r"\bnot(?: equal to)?|n't|\bexcept|\bthan|\b(?:plus|minus|times))[\s({$]{0,3}\Z",
    re.IGNORECASE,
)


class Unmarked(NoAnswer):
    """Nothing in the reply is marked as an answer."""


class Span(NamedTuple):
    start: int
    end: int
    text: str


def final_answers(reply: str, answer_format: Format, prompt: str = "", values: int = 1) -> list[str]:
    """Returns the final answer, with any that are offered beside it. Raises `NoAnswer` if there is none.

    Where the question has several `values`, each may have a box of its own.
    """
    text = after_thinking(reply)
    found = [] if answer_format in ("hashes", "answer_line") else list(_boxes(text))
    are_numbers = answer_format == "last_number" and not found
    if answer_format != "boxed" and not found:
        found = [span for match in _MARKED[answer_format].finditer(text) for span in _on_line(match)]
        if answer_format == "hashes":  # Words alone, with more lines to come, are a Markdown heading.
            found = [span for span in found[:-1] if not _HEADING.match(span.text)] + found[-1:]
        if are_numbers and found:
            del found[point_among(text, found, prompt) + 1 :]
        if are_numbers and found and _OPERAND.search(text[: found[-1].start][-24:]):
            raise NoAnswer("the last number is part of an expression or a denial")
    # A prompt's worked examples may end in the very words and number that the reply does.
    concludes = are_numbers and found and text.endswith("answer is ", 0, found[-1].start) and text.strip() not in prompt
    if not (spans := _meant(text, found, "" if concludes and prompt.count("answer is ") > 1 else prompt)):
        raise (NoAnswer if found else Unmarked)(_MISSING[answer_format])

    offered = [spans.pop()]
    if not spans and offered[0].end == len(text):
        return [offered[0].text]
    if taken_back(text, offered[0]):
        raise NoAnswer("the last answer is taken back")
    rival = _TRAILING_RIVAL.match(text, offered[0].end)
    if rival and rival["word"] and rival["value"] in prompt:  # As in "7 by 2030".
        rival = None
    beside = _numbers_side_by_side if are_numbers else side_by_side
    while spans and len(offered) <= MAX_CANDIDATES and beside(text, spans[-1], offered[0]):
        offered.insert(0, spans.pop())
    if 0 < values - len(offered) <= len(spans) and "," not in offered[-1].text:
        earlier = spans[len(offered) - values :]
        if not CORRECTION.search(text[earlier[0].end : offered[0].start].lower()):
            offered = earlier + offered
    return [span.text for span in offered] + ([rival["value"]] if rival else [])


def marked_spans(text: str, prompt: str = "") -> list[Span]:
    """The boxes and answer tags of a reply's visible text, without those that are denied or quoted from the prompt."""
    return _meant(text, list(_boxes(text)), prompt)


def taken_back(text: str, span: Span) -> bool:
    return bool(_RETRACTED.match(text, span.end))


def _meant(text: str, spans: list[Span], prompt: str) -> list[Span]:
    spans = [span for span in spans if span.text and not _DENIED.search(text, max(0, span.start - 12), span.start)]
    for _ in range(MAX_CANDIDATES):
        if not spans or not _quotes(text, spans[-1], prompt):
            return spans
        spans.pop()
    raise NoAnswer("the reply only repeats the prompt")


def _on_line(match: re.Match[str]) -> list[Span]:
    """A line's answer is its box, if it has one."""
    boxes = list(_boxes(match[1], match.start(1))) if r"\boxed" in match[1] else []
    if len(boxes) == 1 and _TRAILING_RIVAL.match(match.string, boxes[0].end) is None:
        return [Span(match.start(), boxes[0].end, boxes[0].text)]
    return [Span(match.start(), match.end(), match[1].strip(" \t\r*"))]


def asked_format(prompt: str) -> Format | None:
    """The line that a prompt asks for its answer to be written on, unless it asks for a box too."""
    if "boxed" in prompt or not ("####" in prompt or "nswer:" in prompt.lower()):
        return None
    return next((name for name, pattern in _ASKED.items() if pattern.search(prompt)), None)


def every_box(text: str) -> list[str]:
    return [span.text for span in _boxes(after_thinking(text)) if span.text]


def _boxes(text: str, offset: int = 0) -> Iterator[Span]:
    """Yields every outermost box and answer tag, in one pass. A box inside a tag stands for the tag."""
    position = 0
    last_tag_end = text.rfind("</answer>")
    while opening := _OPENING.search(text, position):
        start = position = opening.end()
        if opening[0] == "<answer>":
            if start > last_tag_end:
                if not _OPENING.search(text, start):
                    raise NoAnswer("the last <answer> is never closed")
                continue
            end = text.index("</answer>", start)
            start = text.rindex("<answer>", opening.start(), end) + len("<answer>")
            position = end + len("</answer>")
            if inner := list(_boxes(text[start:end], offset + start)):
                yield from inner
                continue
        elif opening[0].endswith("{"):
            end = _closing_brace(text, start)
            position = end + 1
        else:
            unbraced = _UNBRACED.match(text, start)
            end = position = unbraced.end() if unbraced else start
        yield Span(offset + opening.start(), offset + position, text[start:end].strip())


def _closing_brace(text: str, start: int) -> int:
    if flat := _FLAT.match(text, start):
        return flat.end() - 1
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += _NESTING.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    raise NoAnswer(r"a \boxed{ is never closed")


def _quotes(text: str, span: Span, prompt: str) -> bool:
    """Whether the answer, with the words that lead up to it, is copied from the prompt."""
    lead = text[max(0, span.start - 30) : span.start]
    quotation = lead + text[span.start : span.end]
    return quotation in prompt if len(lead) == 30 else len(lead) > 5 and prompt.startswith(quotation)


def side_by_side(text: str, first: Span, second: Span) -> bool:
    """Whether the text between two answers offers both. A correction or a step of working does not."""
    gap = text[max(first.end, second.start - 400) : second.start].lower()
    last_sentence = _SENTENCE_END.split(gap)[-1]
    doubts = list(_DOUBT.finditer(last_sentence))
    if doubts and len(last_sentence) - doubts[-1].end() < 50:
        return not CORRECTION.search(last_sentence, doubts[-1].end())
    if CORRECTION.search(gap) or _WORKING.search(gap):
        return False
    words = _words(gap)
    lead = _words(_SENTENCE_END.split(text[max(0, first.start - 80) : first.start].lower() + "x")[-1][:-1])
    if not words or words == lead[-len(words) :] or (len(words) <= 4 and "answer" in words and "answer" in lead[-3:]):
        return True  # A bare list, or the same words twice.
    if _PAUSE.search(gap) or "\n\n" in gap:  # "No, ..." and "Result: ..." begin something new.
        return False
    # With no words of its own, the first is not the value of something else.
    return len(words) <= (3 if not lead else 1 if last_sentence == gap else 0)


def _numbers_side_by_side(text: str, first: Span, second: Span) -> bool:
    """Prose is full of numbers that a word or two parts, so only a bare list of them, or a doubt, offers both."""
    gap = text[max(first.end, second.start - 400) : second.start].lower()
    words = set(_words(gap)) - {"and"}
    is_labelled = "\na:" in gap and not re.search(
        r"answer|\b[a-e]:\W*\Z", text[max(0, first.start - 24) : first.start].lower()
    )
    return (bool(_DOUBT.search(gap)) or "answer" in words or not (words or is_labelled)) and (
        side_by_side(text, first, second)
    )


def _words(text: str) -> list[str]:
    return _WORD.findall(_MARKUP.sub(" ", text))
