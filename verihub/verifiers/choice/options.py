"""A question's options, and the ways in which a text can name one."""

import functools
import re
import string
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import regex

from verihub.verifiers.extract.cues import REASON, denies, offers_either

_UNLISTED = 10
_MAX_MENTIONS = 200

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: " ", 0xA0: " ", 0x202F: " ", 0x2019: "'"}
_NARROW |= {0x24B6 + at: f"({letter})" for at, letter in enumerate(string.ascii_uppercase)}
_NARROW |= dict.fromkeys(map(ord, "【「『\u3014"), "[") | dict.fromkeys(map(ord, "】」』\u3015"), "]")
_NARROW |= dict.fromkeys([0x200B, 0x200E, 0x200F, 0xFEFF, ord("\r")], "")
_NARROW |= {0x1D400 + at: letter for at, letter in enumerate(string.ascii_uppercase)}  # Mathematical bold.
_LOOKALIKES = str.maketrans("\u0410\u0412\u0421\u0415\u0391\u0392\u0395", "ABCEABE")
_STYLE = re.compile(r"\\(?:text|math|bold|operator)[a-z]{0,6}\s?\{([^{}]*)\}")
_BOLD_LETTER = re.compile(r"(?<![*\w(])\*{2,3}([A-Z])\*{2,3}(?![*A-Za-z])")
# A star between two terms is a product.
_MARKUP = re.compile(
    r"(?<![A-Za-z\d)*])\*++(?! \w)|(?<![ *])\*++(?![A-Za-z\d(])|(?<=:)\*++|(?<!\w)_++|_++(?!\w|\{)|\\?\$|`|\\[()\[\]]|"
    r"\\(?:left|right|displaystyle|bf|rm)\b|</?(?:b|i|u|em|strong)>"
)
_SPACE = re.compile(r"(?:[ \t~]|\\[ ,;:!]|\\q?quad\b){2,}|[\t~]|\\[ ,;:!]|\\q?quad\b")
_SPELLING = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d_]"
_LETTER = regex.compile(
    rf"(?<!{_SPELLING}|[\\°^=+]|[=+] |\w[-'])"
    r"""(?:[(\["'“]{1,2} ?(?P<letter>[A-Za-z]) ?[)\]"'”]{1,2}|(?<!\d |\w[(\[{])(?P<letter>[A-Z]|[a-z](?=\)))\)?)"""
    rf"(?!{_SPELLING}|[\^(]|[+#]| ?=|-[a-z]|\.[A-Z]\.)"
)
_GLUED = regex.compile(rf"(?<!{_SPELLING})[A-Z]{{2,10}}(?!{_SPELLING})")
_IS_SPELLING = regex.compile(_SPELLING)
_TO_ITS_TEXT = re.compile(r"""(?:[ .:,;)=|/→\-\u2013\u2014、]|\\(?:[rR]ightarrow|to)){0,4}[("'“]?""")
_JOINS = re.compile(r"[\s,;、&+\\]{0,6}(?:[^\W\d]{1,4}[\s,]{0,2})?")
_STARTS_A_SENTENCE = re.compile(r"""(?:\A|[\n.!?:"“]) ?\Z""")
_NEXT_WORD = re.compile(r"(?! (?:is|and)\b) [A-Za-z\d]+|'(?:m|d|ll|ve)\b")
_BEFORE_A_LETTER = re.compile(r" \w{1,8} (?:\(?[A-Z]\b|\\boxed)")
_PICTURE = re.compile(r"[\[<{]{2}.*[\]>}]{2}(?<!\d\]\])|!?[\[<(] ?(?:im[ag]|pic|fig|photo|图).*[\]>)]", re.IGNORECASE)
_TRIMMED = """ \n.。!"'“”"""


class Mention(NamedTuple):
    start: int
    end: int
    letters: str
    by_letter: bool
    is_a_word: bool = False
    """Whether the letter is an ordinary word here, as "A" and "I" are before another word."""


def plain(text: str) -> str:
    """Removes Markdown's and LaTeX's styling, and turns full-width forms into the usual ones. Boxes stay."""
    text = text if text.isascii() and "\r" not in text else text.translate(_NARROW)
    for _ in range(3):
        text = _STYLE.sub(r"\1", text)
    return _SPACE.sub(" ", _MARKUP.sub("", _BOLD_LETTER.sub(r"(\1)", text)))


def _lower(text: str) -> str:
    """Lowers the case and keeps the length, so that positions in the result are positions in the text."""
    return text.replace("\u0130", "i").lower()


@dataclass(frozen=True)
class Options:
    written: tuple[str, ...] = ()
    """The options' texts, if they are known."""
    labels: str = ""
    """The labels that the prompt gives the options, if those are not A, B, C."""
    several: bool = False
    """Whether more than one is to be ticked."""

    @functools.cached_property
    def letters(self) -> str:
        return string.ascii_uppercase[: len(self.written) or _UNLISTED]

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        return {at: " ".join(plain(text).split()).strip(_TRIMMED) for at, text in zip(self.letters, self.written)}  # noqa: B905

    @functools.cached_property
    def unseen(self) -> set[str]:
        """The options whose text only stands for a picture: most options have it, or several do and it says so."""
        same = [" ".join(text.split()) for text in self.written]
        return {
            at
            for at, text in zip(self.letters, same, strict=False)
            if (count := same.count(text)) > 1
            and (count > max(2, len(same) / 2) or count == len(same) or _PICTURE.fullmatch(text))
        }

    def first_alike(self, letters: str) -> str:
        """Options with the very same text are one answer."""
        same = [" ".join(text.split()) for text in self.written]
        seen = ((at, text) for at, text in zip(self.letters, same, strict=False) if text and at not in self.unseen)
        firsts = {at: self.letters[same.index(text)] for at, text in seen}
        return "".join(sorted({firsts.get(letter, letter) for letter in letters}))

    def read(self, text: str) -> str | None:
        """Returns the letters that a text names, if it says nothing else. Text after a letter must be its option's."""
        text = " ".join(text.split()).strip(_TRIMMED)
        if not text or len(text) > 2000 + max(map(len, self.written), default=0):
            return None
        if found := self._label(text) or self._by_text(text):
            return found
        if self.several and (listed := self._listed(text)):
            return listed
        first, _, rest = text.partition(" ")
        if first.lower() in ("option", "choice") and (letter := self._label(rest)):
            return letter
        if (letter := self._label(first)) and self._by_text(rest.strip(" -:=")) == letter:
            return letter
        match self.mentions(text):
            case [only] if not (text[: only.start] + text[only.end :]).strip(_TRIMMED + "()[]"):
                return only.letters
        return None

    def _label(self, text: str) -> str | None:
        bare = text.strip("()[]{}<> .:")
        if len(bare) != 1:
            return None
        if bare in (own := self.labels.translate(_NARROW)) or bare.swapcase() in own:
            return self.letters[own.lower().index(bare.lower())]
        letter = bare.translate(_LOOKALIKES).upper()
        return letter if len(letter) == 1 and letter in self.letters else None

    def _listed(self, text: str) -> str | None:
        labels = [self._label(each) for each in re.split(r"[\s,;、&]+(?:and )?", text.strip("()[]{}\\"))]
        return "".join(sorted(set(map(str, labels)))) if all(labels) else None

    def _by_text(self, text: str) -> str | None:
        """Case counts only where it tells two options apart, as with CO and Co."""
        for key in (str, str.casefold, lambda each: each.casefold().replace(" ", "")):
            if alike := "".join(at for at, own in self.texts.items() if own and key(own) == key(text)):
                return first if len(first := self.first_alike(alike)) == 1 else None
        return None

    def mentions(self, text: str) -> list[Mention]:
        """The last places at which a plain text names options. A letter with its own text is one mention."""
        found: list[Mention] = []
        for mention in sorted(
            [*self._letters_in(text), *self._texts_in(text)], key=lambda each: (each.start, -each.end)
        ):
            if found and mention.start < found[-1].end:
                continue
            if found and (joined := self._joined(text, found[-1], mention)):
                found[-1] = joined
            else:
                found.append(mention)
        return found

    def adds_to(self, gap: str) -> bool:
        """Whether what stands between two mentions ticks both: a comma or a short word, unless that is "or"."""
        return self.several and bool(_JOINS.fullmatch(gap)) and not offers_either(gap) and not denies(gap)

    def _joined(self, text: str, first: Mention, second: Mention) -> Mention | None:
        if second.start - first.end > 16:
            return None
        gap, by_letter = text[first.end : second.start], first.by_letter or second.by_letter
        is_same = self.first_alike(second.letters) in self.first_alike(first.letters)
        # In "(B) Neon. Neon is rare", the letter has its text already, and the second opens a new sentence.
        is_whole = first.by_letter and "." in gap and first.end - first.start > len(first.letters) + 4
        if is_same and not is_whole and first.by_letter != second.by_letter and _TO_ITS_TEXT.fullmatch(gap):
            closes = gap.endswith("(") and text.startswith(")", second.end)
            return Mention(first.start, second.end + closes, (first if first.by_letter else second).letters, True)
        if self.adds_to(gap) and first.by_letter == second.by_letter:
            return Mention(first.start, second.end, "".join(sorted({*first.letters, *second.letters})), by_letter)
        return None

    def _letters_in(self, text: str) -> list[Mention]:
        found = []
        for match in deque(_LETTER.finditer(text), _MAX_MENTIONS):
            # A bracketed letter that is no option is still an answer, and a wrong one.
            if (letter := match["letter"].upper()) in self.letters or re.fullmatch(r"\([A-HJ]\)", match[0]):
                following = text[match.end() : match.end() + 20]
                word = _NEXT_WORD.match(following)
                leads = word is not None and not REASON.match(following, 1) and not offers_either(word[0])
                opens = match[0] == "A" and _STARTS_A_SENTENCE.search(text[max(0, match.start() - 2) : match.start()])
                is_article = opens and not _BEFORE_A_LETTER.match(following)
                is_a_word = leads and bool(match[0] == "I" or is_article)
                found.append(Mention(match.start(), match.end(), letter, True, is_a_word))
        for match in deque(_GLUED.finditer(text), _MAX_MENTIONS) if self.several else ():
            if len(set(match[0]) & set(self.letters)) == len(match[0]):
                found.append(Mention(match.start(), match.end(), "".join(sorted(match[0])), True))
        return found

    def _texts_in(self, text: str) -> list[Mention]:
        lower, found = _lower(text), []
        for letter, own in self.texts.items():
            end, own = len(text), _lower(own)
            for _ in range(0 if not own or letter in self.unseen or self._label(own) else _MAX_MENTIONS // 10):
                if (start := lower.rfind(own, 0, end)) < 0:
                    break
                end, stop = start, start + len(own)
                if _stands_alone(text, start, stop):
                    found.append(Mention(start, stop, self._by_text(text[start:stop]) or letter, False))
        return found


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether this span of the text is not a part of a longer word or number."""
    before, after = text[max(0, start - 2) : start], text[end : end + 2]
    if _IS_SPELLING.match(text[start]) and (_IS_SPELLING.match(before[-1:]) or re.search(r"\d[.,/]\Z", before)):
        return False
    if text[start].isdigit() and before.endswith(("-", "\u2212")):
        return False
    return not (_IS_SPELLING.match(text[end - 1]) and (_IS_SPELLING.match(after) or re.match(r"[.,/]\d", after)))
