"""Answers as values. This shares no code with the other verifiers, since it decides where they are wrong."""

import re
from fractions import Fraction

NUMBER = re.compile(r"\d{1,300}(?:\.\d{1,300})?")
_SCALAR = re.compile(r"([-+]?)\$?(\d{1,3}(?:,\d{3})+|\d{0,300})(\.\d{0,300})?(?:/(\d{1,300}))?(?:\\?%)?")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]+|[+*/^-]")
_TRUTHS = {"yes": True, "true": True, "y": True, "no": False, "false": False, "n": False}
OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}


def number_in(answer: str) -> Fraction | None:
    """Returns the answer's value, if the whole answer is one number."""
    found = _SCALAR.fullmatch(_LATEX_FRACTION.sub(r"\1/\2", answer.strip()))
    if not found or not (found[2] or (found[3] or ".")[1:]) or not int(found[4] or 1):
        return None
    return Fraction(f"{found[1]}{found[2].replace(',', '') or 0}{(found[3] or '').rstrip('.')}") / int(found[4] or 1)


def is_label(answer: str) -> bool:
    """Whether the answer is an option's letter, or a yes or a no."""
    return bool(re.fullmatch(r"[A-Ja-j]", answer)) or answer.lower() in OPPOSITES


def is_single(answer: str) -> bool:
    return number_in(answer) is not None or answer.strip().isalpha()


def tokens(answer: str) -> list[str]:
    return _TOKEN.findall(answer.casefold())


def same(answer: str, gold: str | None) -> bool:
    """Whether it could well be the gold in another spelling."""
    if gold is None:
        return False
    ours, theirs = (_TRUTHS.get(each.strip().lower(), number_in(each)) for each in (answer, gold))
    if ours is not None and theirs is not None:
        return ours == theirs or ("%" in answer + gold and (ours == 100 * theirs or theirs == 100 * ours))
    return tokens(answer) == tokens(gold)


def holds(text: str, gold: str | None) -> bool:
    """Whether the gold is in the text, as words or numbers of its own."""
    return gold is not None and f" {' '.join(tokens(gold))} " in f" {' '.join(tokens(text))} "


def with_digit_changed(answer: str, step: int, *, last: bool) -> str | None:
    """Moves the answer's first or last number by a step: in its whole part, or a small decimal's leading digit."""
    if not (numbers := list(NUMBER.finditer(answer))):
        return None
    found = numbers[-1 if last else 0]
    whole, point, decimals = found[0].partition(".")
    if point and not int(whole) and int(decimals):
        at = len(decimals) - len(decimals.lstrip("0"))
        changed = f"{whole}.{decimals[:at]}{(int(decimals[at]) + 2 * step) % 10}{decimals[at + 1 :]}"
    else:
        changed = f"{abs(int(whole) + step):0{len(whole) if whole.startswith('0') else 1}d}{point}{decimals}"
    return answer[: found.start()] + changed + answer[found.end() :]
