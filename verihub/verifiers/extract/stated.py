"""The one answer that a reply states, for verifiers whose answers are not math. `picks` does it for a choice."""

import re
from collections import deque
from collections.abc import Callable

import regex

from verihub.core.words import is_ideograph, words
from verihub.verifiers.extract.answers import CORRECTION, Span, final_answers, marked_spans
from verihub.verifiers.extract.cues import ANSWER_IS, DOUBT, SENTENCE_END, denies, is_denied, offers_either
from verihub.verifiers.extract.reply import NoAnswer, after_thinking

BOX_INSTRUCTION = r"Put your final answer in \boxed{}."
HEDGED = "several answers are offered"
MAX_ANSWER_CHARACTERS = 100_000

_LABELS_READ = 8
_CLOSING_STARS = r"(?:[*_]{1,3}(?=\s))?\s{0,8}"
_CALLED_THE_ANSWER = regex.compile(rf"{ANSWER_IS}{_CLOSING_STARS}", regex.IGNORECASE)
# A few words that open a line or a sentence, and end in a colon.
_LABEL = regex.compile(
    r"(?:^|(?<=\p{Sentence_Terminal}))[ *_#>]{0,8}\p{L}[\p{L}\p{M} ,'\u2019-]{0,48}[*_]{0,3} ?"
    rf"(?::(?=[\s*]|[^\x00-\x7f])|\uff1a){_CLOSING_STARS}",
    regex.MULTILINE,
)
_FULL_STOP = regex.compile(r"\p{Sentence_Terminal}(?!\S)|。")
_GOES_ON = re.compile(r"[0-9a-z]|[.,/]\d")
_PAUSE = re.compile(r"[,;\n\uff0c、\u060c]")
_RELATION = re.compile(r"[=<>≈≤≥≠]|\\(?:approx|gg|ll|[gl]eq?|neq?|sim|propto|equiv|Rightarrow|implies)\b")
_AFTER_A_BOX = re.compile(r"(?:[\s$,.(*\uff0c。]|\\[)\]]){0,8}(\w{1,13})\b(?! (?:equivalently|in other words))")
_STYLE = re.compile(r"\\(?:text|math)(?:bf|rm|tt|it|sf)?\s?\{([^{}]*)\}")
_LAYOUT = re.compile(r"\\begin\{\w{1,12}\}(?:\{[clr| ]{1,40}\})?|\\end\{\w{1,12}\}|\\hline|\\left\b|\\right\b|\\[,;! ]")
_WRAPPED = re.compile(r"\*\*(.+)\*\*|\*(\w[^*]*(?<=\w))\*|\$(.+)\$|\\\((.+)\\\)|```\w*\n(.+)```|`(.+)`", re.DOTALL)


def stated_answer(reply: str, prompt: str = "", is_answer: Callable[[str], bool] | None = None) -> str:
    """Returns the last box or answer tag, or else all that follows the last label, or else the whole reply.

    The last two are safe because each verifier requires the whole text to be one answer and nothing else. `is_answer`
    tells a reply that is an answer as it stands, though it seems to have a label. Raises `NoAnswer`.
    """
    text = after_thinking(reply).strip()
    if boxes := marked_spans(text, prompt):
        answer = _boxed(text, prompt, boxes)
    elif len(text) <= MAX_ANSWER_CHARACTERS and not _CALLED_THE_ANSWER.search(text) and is_answer and is_answer(text):
        answer = text
    else:
        answer = _labelled(text, _CALLED_THE_ANSWER) or _labelled(text, _LABEL) or text
    if not (answer := answer.strip()) or len(answer) > MAX_ANSWER_CHARACTERS:
        raise NoAnswer(f"the answer is empty, or is over {MAX_ANSWER_CHARACTERS:,} characters")
    return answer.removesuffix("**").strip() if answer.count("**") == 1 and answer.endswith("**") else answer


def is_replaced(text: str, first: Span, second: Span) -> bool:
    """Whether a reply moves on from one answer to another, and does not offer both.

    That takes a correction, or a new sentence with a clause of its own. In math an earlier box may be a step, and less
    is enough.
    """
    gap = text[max(first.end, second.start - 400) : second.start].rstrip(" \n*:\uff1a$")
    _, *sentences = SENTENCE_END.split(gap)
    lead = " ".join(words(sentences[-1] if sentences else gap)[-8:]).lower()
    if (offers_either(lead) or offers_either(lead.replace(" ", "")) or DOUBT.search(lead)) and not denies(lead):
        return False
    if CORRECTION.search(gap.lower()) or denies(gap):
        return True
    said = "\n".join(filter(str.strip, sentences))
    length = sum(0.5 if is_ideograph(word) else 1 for word in words(said))
    return length >= (3 if _PAUSE.search(said) else 8) or second.start - first.end > 400


def is_working(box: str) -> bool:
    """Whether a box holds a relation, as one that marks a step on the way does."""
    return bool(_RELATION.search(box))


def _boxed(text: str, prompt: str, boxes: list[Span]) -> str:
    *others, answer = final_answers(text, "boxed", prompt)
    last = boxes[-1]
    if is_denied(text, last.start, reach=1):
        raise NoAnswer("the last answer is denied")
    if len(boxes) > 1 and not is_working(boxes[-2].text) and not is_replaced(text, boxes[-2], last):
        gap = text[boxes[-2].end : last.start]
        is_offered = offers_either(gap) or not (SENTENCE_END.search(gap) or _PAUSE.search(gap) or is_working(gap))
        others += [boxes[-2].text] * is_offered
    following = _AFTER_A_BOX.match(text, last.end)
    is_rivalled = following and (offers_either(following[1]) or following[1].lower() == "alternatively")
    if is_rivalled or any(_core(other) != _core(answer) for other in others):
        raise NoAnswer(HEDGED)
    tail = text[last.end :]
    label = _last(_CALLED_THE_ANSWER, tail) or (_last(_LABEL, tail) if is_working(answer) else None)
    if not label or not re.search("[:\uff1a]", label[0]) or "\n" in (later := tail[label.end() :]) or not words(later):
        return answer
    if _core(answer) in _core(later):
        return answer
    if is_working(answer) or is_replaced(text, last, Span(len(text) - len(later), len(text), later)):
        return later if label.re is _CALLED_THE_ANSWER or len(words(later)) <= 3 else answer
    raise NoAnswer(HEDGED)


def _last(label: regex.Pattern[str], text: str) -> regex.Match[str] | None:
    return next(iter(deque(label.finditer(text), 1)), None)


def _labelled(text: str, label: regex.Pattern[str]) -> str | None:
    """Returns all that follows the last label. An earlier label with another answer must have been replaced."""
    labels = deque(label.finditer(text), _LABELS_READ)
    if not labels:
        return None
    last = labels.pop()
    is_english = label is _CALLED_THE_ANSWER
    if is_denied(text, last.start() if is_english else last.end() - len(last[0]) + len(last[0].rstrip())):
        raise NoAnswer("the last answer is denied")
    final = Span(last.end(), len(text), text[last.end() :])
    for earlier in reversed(labels):
        between = text[earlier.end() : last.start()]
        line, sentence = between.partition("\n")[0], _FULL_STOP.split(between, maxsplit=1)[0]
        value = sentence.partition("\n")[0].partition(", ")[0]
        # Under another label, a longer text is reasoning and no answer.
        is_alike = is_english or earlier[0].strip() == last[0].strip()
        if not words(value) or not (is_alike or len(words(line)) <= len(words(final.text)) + 1):
            break
        if sentence == between and offers_either(" ".join(words(between[-40:])[-2:]).lower()):
            raise NoAnswer(HEDGED)  # An "or" right before the label offers both, whatever words the first one holds.
        # A list or a grid goes on past its first comma or line, so one that only begins alike is another answer.
        if not (_opens(value, final.text) or _opens(sentence, final.text) or _opens(final.text, sentence)):
            if not is_replaced(text, Span(earlier.end(), earlier.end() + len(value), value), final):
                raise NoAnswer(HEDGED)
            break
        last = earlier
    return final.text


def _opens(text: str, start: str) -> bool:
    """Whether a text begins with the whole of an answer, as "12 apples" does with 12 and not with 1."""
    text, start = _core(text), _core(start)
    return text.startswith(start) and not _GOES_ON.match(text, len(start))


def _core(answer: str) -> str:
    return " ".join(without_markup(answer.strip("* \n")).casefold().split())


def without_markup(answer: str) -> str:
    """The answer with no LaTeX or Markdown styling, and no final full stop."""
    for _ in range(3):
        answer = _STYLE.sub(r"\1", answer).strip().removesuffix(".").removesuffix("。").strip()
        if wrapped := _WRAPPED.fullmatch(answer):
            answer = wrapped[wrapped.lastindex or 1]
    return _LAYOUT.sub(" ", answer.replace("\\\\", "\n")).strip()
