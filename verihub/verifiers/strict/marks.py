"""The places where a reply says that its answer stands."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from verihub.verifiers.extract.forms import Form

_MAX_MARKS, _MAX_LENGTH = 200, 2000
_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,3}\{")
_TAG = re.compile(r"<answer>((?:(?!<answer>).){0,2000}?)</answer>", re.DOTALL | re.IGNORECASE)
_FIELD = re.compile(r'"(?:final_)?answer": ?(?:"([^"\n]{0,2000})"|([^\s,}"]{1,300}))', re.IGNORECASE)
_CUE = re.compile(r"\banswer\**(?: is\b\**:?|:)\**\s{0,20}", re.IGNORECASE)
_HASHES = re.compile(r"####(?!#) {0,20}([^\n]{1,2000})(?=(\s{0,20}\Z|\s{1,20}####)?)")
_INNER = re.compile("|".join([_BOX.pattern, "<answer>", _CUE.pattern]), re.IGNORECASE)
_ALTERNATIVE = re.compile(r"(?:\}|</answer>)[$ ,]{1,4}or ([^\s]{1,80}?)\.?\s{0,20}\Z")
_BEFORE_ANOTHER = re.compile(r"([-\d]\S{0,80}?|[A-Z]\w{0,80})(?:[.,;]? or|[.,;])? [$ ]{0,3}(?:[Tt]he )?")


class MarkedText(NamedTuple):
    text: str
    enclosed: bool
    """Whether the mark is closed, so that all of the text is the answer. Otherwise the text may go on as prose."""


def boxes(text: str) -> Iterator[str]:
    for opening in islice(_BOX.finditer(text), _MAX_MARKS):
        depth, inside = 1, text[opening.end() : opening.end() + _MAX_LENGTH]
        for brace in re.finditer(r"(?<!\\)[{}]", inside):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                yield inside[: brace.start()]
                break


def _line_at(text: str, start: int) -> str:
    """Returns the line, joined with any lines of a bare number or letter after it, since those continue a list."""
    line, _, rest = text[start : start + _MAX_LENGTH].partition("\n")
    return ", ".join([line, *takewhile(re.compile(r"-?[\d.]+|[A-J]").fullmatch, map(str.strip, rest.split("\n")))])


def common_spans(text: str) -> list[MarkedText]:
    """A mark around another mark, as in "the answer is \\boxed{2}", counts once."""
    enclosed = [*boxes(text), *_TAG.findall(text), *("".join(each) for each in _FIELD.findall(text))]
    lines = [_line_at(text, cue.end()) for cue in islice(_CUE.finditer(text), _MAX_MARKS)]
    # Markdown's headings begin in the same way, but they have words and something follows them.
    lines += [each[1] for each in _HASHES.finditer(text) if each[2] is not None or not re.search(r"[^\W\d]", each[1])]
    spans = [*(MarkedText(each, True) for each in enclosed), *(MarkedText(each, False) for each in lines)]
    spans += [MarkedText(each, False) for each in _ALTERNATIVE.findall(text)] if enclosed else []
    # What comes before an inner mark may be another answer.
    outer = [_INNER.split(span.text)[0] for span in spans if _INNER.search(span.text)]
    hedges = [MarkedText(found[1], False) for each in outer if (found := _BEFORE_ANOTHER.fullmatch(each))]
    return [span for span in (*spans, *hedges) if span.text.strip() and not _INNER.search(span.text)]


def spans_in_form(text: str, form: Form) -> list[MarkedText]:
    before, after = (r"\s{0,20}".join(map(re.escape, side.split())) for side in (form.before, form.after))
    if not before:
        return [
            MarkedText(found[1], True)
            for found in re.finditer(rf"(?m)^([^\n]{{1,{_MAX_LENGTH}}}?){after or '$'}", text)
        ]
    if _BOX.search(form.before):
        return [MarkedText(each, True) for each in boxes(text)]
    if form.after.strip(" .\n"):
        inside = rf"(?s){before}((?:(?!{before}).){{0,{_MAX_LENGTH}}}?){after}"
        return [MarkedText(found[1], True) for found in islice(re.finditer(inside, text), _MAX_MARKS)]
    marks = islice(re.finditer(rf"{before}\s{{0,20}}", text), _MAX_MARKS)
    return [MarkedText(_line_at(text, mark.end()), False) for mark in marks]
