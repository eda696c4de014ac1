"""Words and sentences in any script, for everything that counts or finds them.

The rules are those of Unicode's text segmentation (UAX #29), written over the `regex` module's character properties
so that a pass is linear and runs in C. Each tailoring is explained where it is made.
"""

import functools
import unicodedata
from collections.abc import Iterator

import regex


def _compile(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)


_IDEOGRAPH = r"[\p{Ideographic}\p{Hiragana}]"
_KATAKANA = r"[\p{Word_Break=Katakana}&&\p{L}]"
_UNSPACED = r"[\p{Line_Break=Complex_Context}&&\p{L}]"  # Thai, Lao, Khmer and Burmese.
_SPACED = rf"[[\p{{L}}\p{{Nl}}\p{{Nd}}]--{_IDEOGRAPH}--{_KATAKANA}--{_UNSPACED}]"
_RUN = rf"{_SPACED}[{_SPACED}\p{{M}}]*+"
_JOINT = (
    r"(?<=[\p{L}\p{M}])['\u2019\u00b7\u05f4](?=\p{L})"
    r"|(?<=\d)[.,'\u2019\u066b\u066c](?=\d)"
    # Unicode also joins whole words by a dot, a colon or an underscore, which would hide any number of them in one.
    r"|(?<=(?<![\p{L}\p{M}])\p{L})\.(?=\p{L}(?![\p{L}\p{M}]))"
)
# Unicode leaves the unspaced scripts to a dictionary. Three letters with their marks are about a word there.
_OTHER = rf"{_IDEOGRAPH}\p{{M}}*+|{_KATAKANA}[{_KATAKANA}\p{{M}}]*+|(?:{_UNSPACED}\p{{M}}*+){{1,3}}"
_WORD = _compile(rf"{_RUN}(?>(?:(?:{_JOINT}){_RUN})*)|{_OTHER}")
_COMPOUND = _compile(rf"{_RUN}(?>(?:(?:[\-\u2010\u2011]|{_JOINT}){_RUN})*)|{_OTHER}")
_INVISIBLE = _compile(r"\p{Default_Ignorable_Code_Point}+")
_IS_IDEOGRAPH = _compile(_IDEOGRAPH)
_IS_SPACED = _compile(rf"{_SPACED}\p{{M}}*")
_IS_HANGUL = _compile(r"\p{Hangul}")
_WITHIN_WORD = _compile(rf"(?<={_SPACED}\p{{M}}{{0,4}})[{_SPACED}\p{{M}}]")
# Korean writes its particles onto the word. "can't" does not have the word "can".
_GOES_ON = _compile(rf"(?<=[{_SPACED}--\p{{Hangul}}]\p{{M}}{{0,4}})(?:[[{_SPACED}--\p{{Hangul}}]\p{{M}}]|'t\b)")
_ALPHANUMERIC = _compile(r"[[\p{L}\p{Nl}\p{Nd}]--\p{Default_Ignorable_Code_Point}]")
_CHARACTER = _compile(r"\X")
# Normalising sorts a run of combining marks in quadratic time, and no script stacks this many.
_PILED_MARKS = _compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")


def shown(text: str) -> str:
    """The text that a reader sees: composed, and without invisible characters."""
    return text if text.isascii() else unicodedata.normalize("NFC", _PILED_MARKS.sub(r"\1", _INVISIBLE.sub("", text)))


def folded(text: str) -> str:
    """Remove differences of case, width and the shape of an apostrophe, so that texts can be compared."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", shown(text)).casefold().replace("\u2019", "'").replace("i\u0307", "i")


def words(text: str) -> list[str]:
    """Split a text into words. `don't`, `3.5` and each ideograph are one word, and `well-known` is two."""
    return list(_WORD.findall(shown(text)))


def compounds(text: str) -> list[str]:
    """Split as `words` does, but keep `well-known` whole, for rules about a word's spelling or place."""
    return list(_COMPOUND.findall(shown(text)))


def has_word(text: str) -> bool:
    return bool(_ALPHANUMERIC.search(text))


def is_ideograph(word: str) -> bool:
    """Whether it is a Chinese character or a hiragana. Each counts as a word, though real words have about two."""
    return not word.isascii() and bool(_IS_IDEOGRAPH.match(word))


def occurrences(phrase: str, text: str) -> int:
    """How often a word or a phrase stands in the text, in any case, and not as a part of a longer word."""
    phrase, text = " ".join(folded(phrase).split()), _searchable(text)
    count, start = 0, text.find(phrase) if phrase else -1
    while start >= 0:
        end = start + len(phrase)
        is_whole = not (_WITHIN_WORD.match(text, start) or _GOES_ON.match(text, end))
        count, start = count + is_whole, text.find(phrase, end if is_whole else start + 1)
    return count


@functools.lru_cache(maxsize=4)
def _searchable(text: str) -> str:
    return " ".join(folded(text).split())


@functools.cache
def marks_named(name: str) -> frozenset[str]:
    """The punctuation of every script that Unicode calls by this name, such as COMMA."""
    marks = (each for each in map(chr, range(0x20000)) if unicodedata.category(each) == "Po")
    return frozenset(mark for mark in marks if f" {name} " in f" {unicodedata.name(mark, '')} ")


_STOP = r"[\p{Sentence_Break=STerm}\p{Sentence_Break=ATerm}\u2026\u0f0d]"
_CLOSER = r"""[\p{Pe}\p{Pf}"'*_`]"""
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\ufe0f\u200d]"
_ENDING = _compile(
    rf"(?P<stop>{_STOP}++|(?<=\p{{Greek}})[;\u037e])"  # Greek asks with a semicolon.
    rf"(?P<closers>(?>(?:{_CLOSER}|[\u201c\u00ab](?!\w)|[ \u00a0\u202f]\u00bb(?!\w)|</\w{{1,9}}>|>>)*))"
    rf"(?>(?:[ ]?{_EMOJI})*)(?P<gap>\s*+)|(?P<gap>[\n\r\u2028\u2029]\s*+)"
)
_BLANK_LINE = _compile(r"\n[^\S\n]*+\n")
_ENDS_WITH_STOP = _compile(rf"(?r){_STOP}(?:{_CLOSER}|\s){{0,8}}")
_STEM = _compile(r"(?r)[\p{L}\p{M}\d.'\u2019]{0,24}")
_NEXT = _compile(r"""[\p{Ps}\p{Pi}"'*_`\u00bf\u00a1]{0,8}+(.?)""")
_CONTINUES = _compile(r"[\p{Sentence_Break=SContinue};]")
_ITEM = _compile(r"(?:[\-*+\u2022]|\d{1,3}[.)])\s")
_ITEM_NUMBER = _compile(r"(?r)(?<=(?:\A|[\n:])[ \t#*_(>]{0,12})(?:\d{1,3}(?:\.\d{1,3})*|[IVX]{1,4}|\p{Cased})")
_HEADING = _compile(r"""\s*+"?(?:#.*|<<.*>>|\*.*\*|\[.*\]|\(.*\)|<.*>|```.*)""")
_DOTTED = _compile(r"(?:\p{L}{1,2}\.)+\p{L}")
_NO_VOWEL = _compile(r"[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,3}")
# What stands before a name or a number, and has no shape to tell it by.
_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof sr jr st vs inc ltd co corp gen lt col sen rep ave ft jan feb aug sept oct nov dec".split()  # noqa: SIM905
)
_LONGEST_CLIPPED_WORD = 3


@functools.lru_cache(maxsize=4)
def sentences(text: str) -> tuple[str, ...]:
    """Split a text into sentences, each with at least one word. A heading goes with the sentence after it."""
    found: list[str] = []
    start = 0
    for end in _sentence_ends(text):
        found.append(text[start:end].strip())
        start = end
    if has_word(rest := text[start:]):
        found.append(rest.strip())
    elif found:
        found[-1] += rest.rstrip()
    return tuple(found)


def _sentence_ends(text: str) -> Iterator[int]:
    first, line_start, block_end, is_punctuated = _ALPHANUMERIC.search(text), 0, -1, False
    for ending in _ENDING.finditer(text):
        if first is None:
            return
        if not ending["stop"] and ending.start() > block_end:
            block_end = found.start() if (found := _BLANK_LINE.search(text, ending.start())) else len(text)
            is_punctuated = bool(_ENDS_WITH_STOP.match(text, 0, block_end))
        if first.start() < ending.start() and (
            _stop_ends(text, ending, first[0].isupper())
            if ending["stop"]
            else _line_ends(text[line_start : ending.start()].rstrip(), text, ending, is_punctuated)
        ):
            yield ending.end()
            first = _ALPHANUMERIC.search(text, ending.end())
        if "\n" in ending["gap"] or not ending["stop"]:
            line_start = ending.end()


def _following(text: str, position: int) -> str:
    found = _NEXT.match(text, position)
    return found[1] if found else ""


def _line_ends(line: str, text: str, ending: regex.Match[str], is_punctuated: bool) -> bool:
    """Unicode ends a sentence at every line break. Here one goes on over wrapped lines and verses, up to its stop."""
    if not has_word(line) or _CONTINUES.match(line.rstrip("*_")[-1:]):
        return False
    if _ITEM.match(line.lstrip()):
        return not _following(text, ending.end()).islower() or ending["gap"].count("\n") > 1
    if _HEADING.fullmatch(line):
        return False
    if ending["gap"].count("\n") > 1 or _ITEM.match(text, ending.end()):
        return True
    return not (is_punctuated or _following(text, ending.end()).islower())


def _stop_ends(text: str, ending: regex.Match[str], capitalised: bool) -> bool:
    stop, gap, following = ending["stop"], ending["gap"], _following(text, ending.end())
    if "\n" in gap:
        return True
    if not gap and (_CONTINUES.match(following) or (following.isdigit() and stop[-1] in ".\uff0e")):
        return False
    if stop.endswith(("..", "\u2026")):
        return bool(gap) and following.isupper()
    if stop != ".":
        # `"Why?" she asked` goes on, and so does an address such as `a.org/?b=1`.
        goes_on = following.islower() and (bool(ending["closers"]) or not gap)
        return not (goes_on or (not gap and stop.isascii() and following.isascii() and not following.isupper()))
    stem = found[0] if (found := _STEM.match(text, 0, ending.start())) else ""
    if not gap:
        # Not `example.com` or `ASP.NET`, but sentences that are run together.
        return stem[-2:].isalpha() and following.isalpha() and _runs_on(stem, text[ending.end() : ending.end() + 2])
    if _ITEM_NUMBER.match(text, 0, ending.start()) or _is_abbreviation(stem):
        return False
    if stem.isdigit():
        return not following.islower()
    # Unicode never ends a sentence before a small letter, which would make one of a whole reply in lower case.
    clipped = len(stem) <= _LONGEST_CLIPPED_WORD and stem.isalpha() and stem.lower() != stem.upper()
    return not (clipped and ((capitalised and following.islower()) or (stem.istitle() and following.isdigit())))


def _runs_on(stem: str, following: str) -> bool:
    return is_ideograph(following[:1]) or (len(stem) > 2 and stem[-2:].islower() and following.istitle())


def _is_abbreviation(stem: str) -> bool:
    if stem.lower() in _ABBREVIATIONS or _DOTTED.fullmatch(stem) or _NO_VOWEL.fullmatch(stem):
        return True
    is_initial = _CHARACTER.fullmatch(stem) and _IS_SPACED.match(stem) and not _IS_HANGUL.match(stem)
    return bool(is_initial) and stem not in ("I", "i") and not stem.isdigit()
