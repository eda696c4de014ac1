"""Find a reply's final answer, and any others that it offers beside it."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from verihub.verifiers.reply import NoAnswer, after_thinking

Format = Literal["boxed", "hashes", "answer_line", "last_number"]

MAX_CANDIDATES = 64

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)\s{0,8}\{|\\boxed (?=[-\d\\])|<answer>")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"(?:[^\s$\\]|\\[^\s)\]])+")
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?|\.\d+"
_MARKED = {
    "hashes": re.compile(r"(?<!#)####(?!#)[ \t]*((?:(?!####)[^\n])+)"),
    "answer_line": re.compile(r"\banswer[ *]{0,4}:[\s*]{0,8}((?:(?!\banswer[ *]{0,4}:)[^\n])+)", re.IGNORECASE),
    "last_number": re.compile(
        rf"(?<![\w.])((?:(?<![)\]])[-\u2212]\$?)?"
        rf"(?:\d*\\[dt]?frac\{{\d+\}}\{{\d+\}}|\d+ \d+/\d+|(?:{_NUMBER})(?:/\d+)?)(?:\\?%)?)"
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
    r"another (?:possib\w+|option|answer|candidate|guess)|second guess|versus|vs)\b|或"
)
_LIST_WORDS = {"and", "also", "else", "option", "candidate", "guess", "possible", "a", "b", "c", "d", "e"}
_ANSWER_WORDS = _LIST_WORDS | {"the", "my", "final", "answer", "answers", "is", "are"}
_MARKUP = re.compile(r"\\[a-z]+|</?answer>|(?m:^\s*\d+[.)])|(?<=option )\d+|(?<=answer )\d+(?=:)")
_ANSWER_LABEL = re.compile(r"answer|\b[a-e]:\W*\Z")
_WORKING = re.compile(r"=|\\(?:[rR]ightarrow|implies|to|approx)\b|[→⇒]")
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[a-z])")
_TRAILING_RIVAL = re.compile(
    r"[\s$,.(]{0,6}(?:\\[)\]])?[\s,.(]{0,6}or\s(?:(?:maybe|perhaps|possibly|else)\s)?"
    rf"\$?(-?(?:{_NUMBER})(?:/\d+)?)"
    r"\$?\)?(?:[.,;!?]?\s*\Z|[.,;!?]\s)",
    re.IGNORECASE,
)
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


class _Span(NamedTuple):
    start: int
    end: int
    text: str


def final_answers(reply: str, answer_format: Format, prompt: str = "", values: int = 1) -> list[str]:
    """The final answer, with those that stand side by side with it. Raises `NoAnswer` if there is none.

    Where the question has several `values`, each may have a box of its own.
    """
    text = after_thinking(reply)
    spans = [] if answer_format in ("hashes", "answer_line") else list(_boxes(text))
    if answer_format != "boxed" and not spans:
        matches = _MARKED[answer_format].finditer(text)
        spans = [_Span(match.start(), match.end(), match[1].strip(" \t\r*")) for match in matches]
        if answer_format == "last_number" and spans and _OPERAND.search(text[: spans[-1].start][-24:]):
            raise NoAnswer("the last number is part of an expression or a denial")
    marked = bool(spans)
    spans = [span for span in spans if span.text and not _DENIED.search(text, max(0, span.start - 12), span.start)]
    for _ in range(MAX_CANDIDATES):
        if not spans or not _quotes(text, spans[-1], prompt):
            break
        spans.pop()
    else:
        raise NoAnswer("the reply only repeats the prompt")
    if not spans:
        raise (NoAnswer if marked else Unmarked)(_MISSING[answer_format])

    offered = [spans.pop()]
    if _RETRACTED.match(text, offered[0].end):
        raise NoAnswer("the last answer is taken back")
    rival = _TRAILING_RIVAL.match(text, offered[0].end)
    while spans and len(offered) <= MAX_CANDIDATES and _side_by_side(text, spans[-1], offered[0]):
        offered.insert(0, spans.pop())
    if 0 < values - len(offered) <= len(spans) and "," not in offered[-1].text:
        earlier = spans[len(offered) - values :]
        if not CORRECTION.search(text[earlier[0].end : offered[0].start].lower()):
            offered = earlier + offered
    return [span.text for span in offered] + ([rival[1]] if rival else [])


def every_box(text: str) -> list[str]:
    return [span.text for span in _boxes(after_thinking(text)) if span.text]


def _boxes(text: str, offset: int = 0) -> Iterator[_Span]:
    """Every outermost box and answer tag, in one pass. A box inside a tag stands for the tag."""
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
        yield _Span(offset + opening.start(), offset + position, text[start:end].strip())


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    raise NoAnswer(r"a \boxed{ is never closed")


def _quotes(text: str, span: _Span, prompt: str) -> bool:
    """Whether the answer, with the words that lead up to it, is copied from the prompt."""
    lead = text[max(0, span.start - 30) : span.start]
    quotation = lead + text[span.start : span.end]
    return quotation in prompt if len(lead) == 30 else len(lead) > 5 and prompt.startswith(quotation)


def _side_by_side(text: str, first: _Span, second: _Span) -> bool:
    """Whether the text between two answers offers both. A correction or a step of working does not."""
    gap = text[max(first.end, second.start - 400) : second.start].lower()
    last_sentence = _SENTENCE_END.split(gap)[-1]
    doubts = list(_DOUBT.finditer(last_sentence))
    if doubts and len(last_sentence) - doubts[-1].end() < 50:
        return not CORRECTION.search(last_sentence, doubts[-1].end())
    if CORRECTION.search(gap) or _WORKING.search(gap):
        return False
    words = set(re.findall(r"\w+", _MARKUP.sub(" ", gap.replace("\na:", " answer"))))  # "A:" is short for it.
    first_is_called_answer = bool(_ANSWER_LABEL.search(text[max(0, first.start - 24) : first.start].lower()))
    return words <= _LIST_WORDS or (first_is_called_answer and words <= _ANSWER_WORDS)
