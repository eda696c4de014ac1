"""Which language a reply is in."""

import functools
import threading
from collections import Counter
from itertools import islice
from typing import Any

import regex

from verihub.core.words import folded, has_word, sentences, words
from verihub.verifiers.instructions.english import is_stop_word
from verihub.verifiers.instructions.markup import outside_code

_SAMPLE = 10_000
_LOADING = threading.Lock()
_LATIN = regex.compile(r"\p{Latin}")
_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_KANA_OR_HANGUL = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}]")
# Inline code, addresses and formulas are in Latin letters in every language.
_NOTATION = regex.compile(
    r"`[^`\n]{1,200}`|\b\w{1,9}://\S+|\$[^$\n]{0,200}[\\^_=][^$\n]{0,200}\$|\\[(\[].{1,400}?\\[)\]]|\\[a-z]+",
    regex.DOTALL,
)
_FEW_WORDS = 12
_PASSAGE_WORDS = 8
_SUSPECTS = 3
_MIN_SHARE_IN_SCRIPT = 2 / 3


@functools.cache
def _detectors() -> Any:
    from langdetect import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)  # It samples, and would otherwise give one reply different rewards.
    return factory


def languages() -> set[str]:
    with _LOADING:
        return {code.partition("-")[0] for code in _detectors().get_lang_list()}


def language_of(text: str) -> str | None:
    """Returns the text's ISO 639-1 code, or None if it has no letters or is plainly in two languages."""
    if len(text) > _SAMPLE:  # The detector reads only so much, so give it pieces from all over.
        step = len(text) // 20
        text = " ".join(text[start : start + _SAMPLE // 21] for start in range(0, len(text), step))
    text = prose if has_word(prose := _NOTATION.sub(" ", "\n".join(outside_code(text)))) else text
    passages = [[word for word in words(each) if word[0].isalpha()] for each in sentences(text)]
    found = [word for passage in passages for word in passage]
    if not found:
        return None
    [(script, count)] = Counter(map(_script, found)).most_common(1)
    passages = [passage for passage in passages if len(passage) >= _PASSAGE_WORDS]
    if count < _MIN_SHARE_IN_SCRIPT * len(found) or any(script not in map(_script, each) for each in passages):
        return None
    if script == "east asian" and not _KANA_OR_HANGUL.search(text):
        return "zh"  # The detector often takes it for Korean.
    if script != "latin":
        return _detected(_LATIN.sub("", text))  # Names in Latin letters would sway it.
    # Of a word in capitals the detector reads only the first letter.
    language = "en" if _is_brief_english(found) else _detected(text.lower() if text.isupper() else text)
    if language == "en":
        return language
    suspects = islice(filter(_looks_english, passages), _SUSPECTS)
    return None if any(_detected(" ".join(each).lower()) == "en" for each in suspects) else language


def _script(word: str) -> str:
    return "latin" if _LATIN.match(word) else "east asian" if _EAST_ASIAN.match(word) else "other"


def _looks_english(found: list[str]) -> bool:
    common = [word for word in map(folded, found) if is_stop_word(word)]
    has_enough = 3 * len(common) >= len(found) and len(set(common)) > 1 and max(map(len, common)) > 2
    return has_enough and all(map(str.isascii, found))


def _is_brief_english(found: list[str]) -> bool:
    """The detector guesses at a few words, but English shows by its commonest ones."""
    return len(found) < _FEW_WORDS and _looks_english(found)


def _detected(text: str) -> str | None:
    from langdetect import LangDetectException

    with _LOADING:
        detector = _detectors().create()
    detector.append(text)
    try:
        return str(detector.detect()).partition("-")[0]
    except LangDetectException:
        return None
