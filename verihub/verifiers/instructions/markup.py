"""The parts of a reply's layout. Each pass is linear in the reply's length, since it runs in the calling process."""

import re
from collections.abc import Iterator

from verihub.core.words import has_word

_FENCE = re.compile(r"[ \t]*+(?:```|~~~)[^`]*")
_BULLET = re.compile(r"([ \t]*+)([-*+\u2022\u25e6\u25aa\u2023\u25cf])[ \t]++(?=\S)")
_RULE = re.compile(r"[-*_ \t]*+")
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")
_ASTERISKS = re.compile(r"\*++")
_SPACED_DIVIDER = re.compile(r"(?<!\S)\* \* \*(?!\S)")
_QUOTE = re.compile("[\"'\u201c\u201d\u201e\u00ab\u00bb\u2018\u2019\u300c-\u300f\uff02]")
_SINGLE = "'\u2018\u2019"
_OPENERS, _CLOSERS = "\u201e\u2018\u300c\u300e", "\u2019\u300d\u300f"
_BEFORE_OPENING = "([{<*_:=\u2014-\uff1a"


def lines_of(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def unfenced(text: str) -> str:
    """Returns what is in the fence if the whole text is one fenced block, and otherwise the text."""
    first, *rest = text.strip().split("\n")
    is_block = _FENCE.fullmatch(first) and [bool(_FENCE.fullmatch(line)) for line in rest[-1:]] == [True]
    return "\n".join(rest[:-1]) if is_block and not any(map(_FENCE.fullmatch, rest[:-1])) else text


def bullet_of(line: str) -> str | None:
    """Returns a line's bullet marker. A rule such as `---` has none, nor has a line that opens `*emphasis*` or `-5`."""
    found = _BULLET.match(line)
    return found[2] if found and not _RULE.fullmatch(line) else None


def outside_code(text: str) -> Iterator[str]:
    """Yields the lines that are in no fenced block. A fence around the whole text does not make code of it."""
    in_code = False
    for line in unfenced(text).split("\n"):
        if _FENCE.fullmatch(line):
            in_code = not in_code
        elif not in_code:
            yield line


def bullets(text: str) -> list[tuple[str, int]]:
    """The marker and the indent of each bullet point outside code."""
    lines = outside_code(text.removeprefix('"'))
    return [(marker, line.index(marker)) for line in lines if (marker := bullet_of(line))]


def paragraphs(text: str) -> list[str]:
    """Splits the text at empty lines, and keeps the pieces that have a word."""
    return list(filter(has_word, _BLANK_LINE.split(text)))


def divided(text: str, asterisks: int = 3) -> list[str]:
    """Splits the text at dividers of this many asterisks. Returns nothing if two have no word between them."""
    pieces: list[list[str]] = [[]]
    for line in (_SPACED_DIVIDER.sub("***", text) if asterisks == 3 else text).split("\n"):
        runs, start = list(_ASTERISKS.finditer(line)), 0
        for run in runs:
            # Three that touch a word are emphasis, if the line has others to pair them with.
            touches = (line[run.start() - 1 : run.start()] + line[run.end() : run.end() + 1]).strip()
            if len(run[0]) == asterisks and (asterisks > 3 or len(runs) == 1 or not touches):
                pieces[-1].append(line[start : run.start()])
                pieces.append([])
                start = run.end()
        pieces[-1].append(line[start:])
    parts = ["\n".join(piece).strip() for piece in pieces]
    return list(filter(has_word, parts)) if all(map(has_word, parts[1:-1])) else []


def quotation_marks(text: str, single: bool = False) -> Iterator[tuple[int, bool, bool]]:
    """Yields each mark's position, whether it is double, and whether it opens, which its neighbours show."""
    opened_at, depth = -2, 0
    for mark in _QUOTE.finditer(text):
        at, is_double = mark.start(), mark[0] not in _SINGLE
        before, after = text[at - 1 : at], text[at + 1 : at + 2]
        if not is_double and (not single or (before.isalnum() and after.isalnum())):
            continue
        free_before = not before.strip() or before in _BEFORE_OPENING or opened_at == at - 1
        if mark[0] in _OPENERS + _CLOSERS:
            opens = mark[0] in _OPENERS
        elif free_before != (not after.isalnum()) or (mark[0] in "\"'" and free_before and after.strip()):
            opens = free_before and (after.isalnum() or not depth or after not in ".,;:!?)]}")
        else:
            opens = not depth or mark[0] == "\u00ab" or (mark[0] == "\u201c" and bool(after.strip()))
        opened_at, depth = at if opens else -2, max(0, depth + (1 if opens else -1))
        yield at, is_double, opens


def quotations(text: str) -> list[tuple[int, int]]:
    """Where each outermost passage in double quotation marks starts and ends."""
    spans, depth, start = [], 0, 0
    for at, _, opens in quotation_marks(text):
        if opens:
            start, depth = start if depth else at, depth + 1
        elif depth and not (depth := depth - 1):
            spans.append((start, at + 1))
    return [*spans, (start, len(text))] if depth else spans
