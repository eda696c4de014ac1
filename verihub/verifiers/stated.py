"""The one answer that a reply states, for verifiers whose answers are not math."""

import re

from verihub.verifiers.answers import CORRECTION, Unmarked, final_answers
from verihub.verifiers.reply import NoAnswer, after_thinking

BOX_INSTRUCTION = r"Put your final answer in \boxed{}."
MAX_ANSWER_CHARACTERS = 100_000

_LEAD_IN = re.compile(
    r"(?:^|(?<=[.!\n]))[ *#]{0,8}(?:(?:so|thus|therefore|hence),? )?(?:the |my )?(?:final |correct )?"
    r"answer(?: is\b|[ *]{0,4}(?=:))(?::\*{0,2}(?=\s)|:)?\s{0,8}",
    re.IGNORECASE,
)
_RIVAL = re.compile(r"(?:[\s$,.(*]|\\[)\]]){0,8}(?:or|alternatively)\b(?! (?:equivalently|in other words))", re.I)
_STYLE = re.compile(r"\\(?:text|math)(?:bf|rm|tt|it|sf)?\s?\{([^{}]*)\}")
_LAYOUT = re.compile(r"\\begin\{\w{1,12}\}(?:\{[clr| ]{1,40}\})?|\\end\{\w{1,12}\}|\\hline|\\left\b|\\right\b|\\[,;! ]")
_WRAPPED = re.compile(r"\*\*(.+)\*\*|\$(.+)\$|\\\((.+)\\\)|```\w*\n(.+)```|`(.+)`", re.DOTALL)


def stated_answer(reply: str, prompt: str = "") -> str:
    """The last box or answer tag; else all that follows "Answer:"; else the whole reply. Raises `NoAnswer`.

    The last two are safe because each verifier requires the whole text to be one answer and nothing else.
    """
    try:
        *others, answer = final_answers(reply, "boxed", prompt)
        text = after_thinking(reply)
        tail = text[text.rfind(answer) + len(answer) :].lstrip().removeprefix("}").removeprefix("</answer>")
        hedged = any(other != answer for other in others) or bool(_RIVAL.match(tail))
    except Unmarked:
        *earlier, answer = _LEAD_IN.split(after_thinking(reply).strip())
        before = earlier[-1] if len(earlier) > 1 else answer
        hedged = not before.startswith(answer.rstrip(".")) and not CORRECTION.search(before.lower())
    if hedged:
        raise NoAnswer("several answers are offered")
    if not answer.strip() or len(answer) > MAX_ANSWER_CHARACTERS:
        raise NoAnswer(f"the answer is empty, or is over {MAX_ANSWER_CHARACTERS:,} characters")
    answer = answer.strip()
    return answer.removesuffix("**").strip() if answer.count("**") == 1 and answer.endswith("**") else answer


def without_markup(answer: str) -> str:
    """The answer with no LaTeX or Markdown styling, and no final full stop."""
    for _ in range(3):
        answer = _STYLE.sub(r"\1", answer).strip().removesuffix(".").strip()
        if wrapped := _WRAPPED.fullmatch(answer):
            answer = wrapped[wrapped.lastindex or 1]
    return _LAYOUT.sub(" ", answer.replace("\\\\", "\n")).strip()
