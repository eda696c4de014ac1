"""A question's text, without what two copies of it may differ in: case, spacing, Unicode forms and punctuation."""

import bisect
import functools
import html
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

from verihub.data.cells.listed_options import listed_options

_DENSE = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_SIGNS = str.maketrans(
    dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "*")
    | dict.fromkeys("\u00f7\u2044\u2215", "/")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u3002\u0964\u06d4", ".\n")
    | {"\u061f": "?", "\u0131": "i"}
)
_COMMANDS = {
    **dict.fromkeys(("left", "right", "quad", "qquad", "displaystyle", "text", "textbf", "mathrm", "mbox"), " "),
    **dict.fromkeys(("dfrac", "tfrac"), "\\frac"),
    **dict.fromkeys(("times", "cdot"), "*"),
    **dict.fromkeys(("ldots", "cdots", "dots"), "..."),
    **{"div": "/", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠", "neq": "≠", "pi": "π", "sqrt": "√"},
}
_COMMAND = re.compile(r"\\(?:([a-z]+)|[][(),;:! ])")
_RAISED = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_UNSEEN = regex.compile(r"(?<![=<>\u2200-\u22ff])[\u0300-\u036f]+|[\p{Cf}\p{Variation_Selector}]+")
_NUMBERING = re.compile(r"[\s#*\[(]*(?:\d+[.)]|(?:[^\W\d_]+ ?#?)?\d+[:\]])[*\s]+(?=[^\W\d])")
_TAG = re.compile(r"<\|(\w+)\|>|</?([a-z_]{3,})>|\[/?([a-z_]{3,})\]")
_ENTITY, _CLOSING = re.compile(r"&#?\w+;"), re.compile(r"</([a-z]\w*)>")
_ELEMENT = re.compile(r"<(/?)([a-z]\w*)(?:\s[^<>]*)?/?>")
_INLINE = frozenset(("a", "b", "code", "em", "font", "i", "mark", "small", "span", "strong", "sub", "sup", "u", "var"))
_CELL = re.compile(r"\.(?:(?<=[\s.#*|_@-].)|[#*|_@-])")
_GRID_ROW = re.compile(r"^(?![ .]{3}$)(?=.*(?<![\w)\]$])\.)(?:[ .#*|_@-]|(?<!\w)\w(?!\w)){3,}$", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.:\n](?:(?<=\n)|[\"')*$]*\s)")
_UNSPACED_END = regex.compile(rf"(?<=[{_UNSPACED}]) (?=\D)|(?<=\D) (?=[{_UNSPACED}])|(?<=[!:])(?=[^\0-\x7f])")
_THOUSANDS = re.compile(r"(?<=\d)(?:,\s?(?=000)|,|\{,?\})(?=\d{3}(?!\d))")
_OF_LAYOUT = re.compile(r"\\[a-z]|[_^]\{|\$")
# A dot, a colon or a hyphen counts only where it is no punctuation of prose.
_SYMBOL = r"[+*/=<>^%()\[\]{}|&_#~@]|(?<![a-z]{2})-(?![a-z]{2})|-(?=\s*\d)|(?<=\d)[.:](?=\d)"
_ASCII_TOKEN = re.compile(rf"\d+|\\?[a-z]+|{_SYMBOL}|(?<=[\d)])!", re.ASCII)
_TOKEN = regex.compile(
    rf"\d+|[{_DENSE}{_UNSPACED}]\p{{M}}*|\\?[[\p{{L}}\p{{M}}]--[{_DENSE}{_UNSPACED}]]+|{_SYMBOL}|(?<=[\d)])!"
    r"|[\p{Sm}\p{So}\p{N}]",
    regex.V1,
)
_IS_DENSE, _IS_UNSPACED = regex.compile(f"[{_DENSE}]").match, regex.compile(f"[{_UNSPACED}]").match
_NO_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}\0-\x7f]+")
_ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())
_NO_DIGITS = bytes(code for code in range(256) if chr(code) not in string.digits)
_LABEL = re.compile(r"[(\[\uff08]?\w ?[)\].:、\uff09\uff0e\uff1a]{1,2}\s*\Z|[①-⑨]\s*\Z")
_OPTION_END = re.compile(r"[.?!]\s")


def _without_markup(text: str) -> str:
    """A tag that is never closed may be what the question asks about, or two inequalities, so it stays."""
    closed = {"br", *_CLOSING.findall(text)}

    def shown(tag: re.Match[str]) -> str:
        if tag[2] not in closed:
            return tag[0]
        return "^" * (tag[2] == "sup" and not tag[1]) if tag[2] in _INLINE else "\n"

    return _ELEMENT.sub(shown, text)


def _folded(text: str) -> str:
    text = _without_markup(text) if "<" in text else text
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _RAISED.sub(r"^\g<0>", text)).casefold()
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", text)).translate(_SIGNS)
    text = text.lower()
    return _COMMAND.sub(_command, text) if "\\" in text else text


def normal(text: str) -> str:
    """A text in standard form, without the number that it has in its set, such as `Problem 17:`."""
    return _numbered(text)[1]


def _numbered(text: str) -> tuple[str, str]:
    found = _NUMBERING.match(text := _folded(text))
    return ("".join(filter(str.isdecimal, found[0])), text[found.end() :]) if found else ("", text)


def _command(found: re.Match[str]) -> str:
    return _COMMANDS.get(found[1], found[0]) if found[1] else " "


def skeleton(normal_text: str) -> bytes:
    """The letters and digits alone."""
    letters = normal_text if normal_text.isascii() else _NO_LETTERS.sub("", normal_text)
    return letters.encode().translate(None, _ASCII_MARKS)


def digits(letters: bytes) -> bytes:
    return letters.translate(None, _NO_DIGITS)


def sentences(normal_text: str) -> list[str]:
    """Split a text into sentences. A label such as `Question:` is one too, and so is a chat template's tag."""
    text = _TAG.sub(r"\n\1\2\3\n", normal_text) if "<" in normal_text or "[" in normal_text else normal_text
    text = (
        _GRID_ROW.sub(lambda row: row[0].replace(".", "\u25a1"), text) if "\n" in text and _CELL.search(text) else text
    )
    text = text if text.isascii() else _UNSPACED_END.sub("\n", text)
    text = text.replace("?", "?\n").replace("! ", "!\n")
    return [each for each in _SENTENCE_END.split(text) if each and not each.isspace()]


def tokens_of(sentence: str) -> list[str]:
    found: list[str] = (_ASCII_TOKEN if sentence.isascii() else _TOKEN).findall(sentence)
    return found


def is_word(token: str) -> bool:
    return token[0].isalpha()


def size(tokens: Sequence[str]) -> float:
    """A length in words. A script without spaces has a token for each letter, which is a part of a word."""
    return sum(map(_size, tokens))


@functools.lru_cache(maxsize=1 << 14)
def _size(token: str) -> float:
    return 0.6 if _IS_DENSE(token) else 0.35 if _IS_UNSPACED(token) else float(is_word(token))


class QuestionParts(NamedTuple):
    body: str
    options: tuple[str, ...]


def without_options(text: str) -> QuestionParts:
    """A multiple-choice question's options are taken out, so that their order and labels do not count."""
    if not (listed := listed_options(text)) or not all(each and each[0] not in ",;" for each in listed.texts):
        return QuestionParts(text, ())
    *others, last = listed.texts
    start = text.rfind(last)
    # An instruction or a tag may follow on its line.
    if ended := _OPTION_END.search(last, max(map(len, others)) // 2) or _TAG.search(last.lower(), 1):
        last = last[: ended.start()].rstrip()
    end = start + len(last)
    for option in reversed(others):
        start = text.rfind(option, 0, _label_start(text, start))
    before = text[: _label_start(text, start)]
    if before[-1:].isalnum() and before[-1].isascii():  # These are calls, as in f(1) and f(2).
        return QuestionParts(text, ())
    return QuestionParts(f"{before}\n{text[end:]}", (*others, last))


def _label_start(text: str, option_start: int) -> int:
    label = _LABEL.search(text, max(0, option_start - 12), option_start)
    return label.start() if label else option_start


class Sentence(NamedTuple):
    start: int
    end: int
    letters: bytes
    asks: bool
    text: str


class Wording:
    """A text as tokens: words, runs of digits, operators and LaTeX commands."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = []
        self.sentences: list[Sentence] = []
        self.number, plain = _numbered(text)
        for sentence in sentences(_THOUSANDS.sub("", plain)):
            start = len(self.tokens)
            self.tokens += tokens_of(sentence)
            if len(self.tokens) > start:
                asks = sentence.endswith("?")
                self.sentences.append(Sentence(start, len(self.tokens), skeleton(sentence), asks, sentence))
        self._starts = [sentence.start for sentence in self.sentences]

    @functools.cached_property
    def phrases(self) -> list[tuple[str, ...]]:
        """The run of about four words that starts at each token, with every number as 0."""
        masked = ["0" if token.isdecimal() else token for token in self.tokens]
        is_spaced = self.text.isascii() or not any(0 < _size(token) < 1 for token in masked)
        return list(zip(*(masked[start:] for start in range(4 if is_spaced else 7)), strict=False))

    def sentence_at(self, position: int) -> int:
        return bisect.bisect_right(self._starts, position) - 1

    def is_latex_at(self, position: int) -> bool:
        return bool(_OF_LAYOUT.search(self.sentences[self.sentence_at(position)].text))

    def of(self, sentence: Sentence) -> list[str]:
        return self.tokens[sentence.start : sentence.end]

    def is_name(self, word: str) -> bool:
        """Whether the text writes it with a capital."""
        return word != word.capitalize() and word not in self._words_as_written

    def is_quoted(self, word: str) -> bool:
        """Whether the text speaks of the word itself, in quotes or in capitals."""
        if len(word) > 1 and word != word.upper() in self._words_as_written and not self.text.isupper():
            return True
        return bool(re.search(rf"(?i)(?<!\w)[\"'`\u2018\u201c]{re.escape(word)}[.,]?[\"'`\u2019\u201d]", self.text))

    @functools.cached_property
    def _words_as_written(self) -> set[str]:
        return set(re.findall(r"[^\W\d_]+", _UNSEEN.sub("", unicodedata.normalize("NFKD", self.text))))
