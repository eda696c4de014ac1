"""The options that a question's own text lists."""

import functools
import itertools
import re
import string
from typing import NamedTuple

# The ways in which exams label their options.
ALPHABETS = (
    string.ascii_uppercase,
    string.ascii_lowercase,
    "".join(map(chr, range(0xFF21, 0xFF2B))),  # Full-width capitals.
    *("".join(map(chr, range(first, first + 6))) for first in (0x410, 0x430, 0x391, 0x3B1)),  # Cyrillic and Greek.
    *("أبجده", "אבגדה", "कखगघङ", "কখগঘঙ", "กขคงจ", "가나다라마", "アイウエオ", "甲乙丙丁戊", "①②③④⑤⑥⑦⑧⑨"),
    "123456789",
)
_READ = 20_000
_NAME = f"([{''.join(ALPHABETS)}])"
_LABEL = rf"(?:[(\[\uff08]{_NAME}[)\]\uff09][.:]?|{_NAME}(?: ?\)|[.:、\uff09\uff0e\uff1a])|([①-⑨]))"
_ON_A_LINE = re.compile(rf"^[ \t*-]{{0,8}}{_LABEL}", re.MULTILINE)
_IN_A_LINE = re.compile(rf"(?<![A-Za-z\d_^]){_LABEL}")


class Listed(NamedTuple):
    labels: str
    texts: tuple[str, ...]


@functools.lru_cache(maxsize=256)
def listed_options(prompt: str) -> Listed | None:
    """The last run of options with labels such as `(A)`, `B.` or `c)`. On one line, it takes three to count."""
    text = prompt[-_READ:]
    on_lines, in_lines = list(_ON_A_LINE.finditer(text)), list(_IN_A_LINE.finditer(text))
    for alphabet in ALPHABETS:
        run, loose = _last_run(on_lines, alphabet), _last_run(in_lines, alphabet)
        run = loose if len(loose) > max(len(run), 2) else run
        if len(run) > 1:
            texts = [text[own.end() : following.start()] for own, following in itertools.pairwise(run)]
            texts.append(text[run[-1].end() :].strip().partition("\n")[0])
            return Listed(alphabet[: len(run)], tuple(each.strip().rstrip(",; ") for each in texts))
    return None


def _last_run(labels: list[re.Match[str]], alphabet: str) -> list[re.Match[str]]:
    best: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for label in labels:
        place = alphabet.find(label[label.lastindex or 1])
        # An "A." in an option's text starts nothing, so the run before it is still the best until a "B." follows.
        if place == 0:
            run = [label]
        elif place == len(run):
            run.append(label)
            best = run
        elif place == len(best) > 0:
            best.append(label)
    return best
