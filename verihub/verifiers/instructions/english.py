"""English grammar, for the kinds that ask for it. Words come in lower case."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from itertools import takewhile


def _set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


CONJUNCTIONS = _set("for and nor but or yet so")
ARTICLES = _set("a an the")
PREPOSITIONS = _set("as at by down from in into like near of off on onto out over past per than to up upon via vs with")
_PERSONAL = _set(
    "i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers "
    "herself it its itself they them their theirs themselves"
)
_POINTING = _set("this that these those who whom which what all any both each some")
PRONOUNS = (
    _PERSONAL
    | _POINTING
    | _set("mine whose whoever whomever whatever whichever either neither none nobody nothing")
    | {start + end for start in ("any", "every", "some") for end in ("body", "one", "thing")}
)
_FINITE = _set("am is are was were has have had do does did can could will would shall should may might must")
# The same words as NLTK's English list, by which IFBench counts.
_STOP_WORDS = (
    (_PERSONAL - {"us"})
    | _POINTING
    | ARTICLES
    | (_FINITE - _set("could would shall may might must"))
    | _set(
        "be been being having doing and but for nor or so if because as until while than of at by with about against "
        "between into through during before after above below to from up down in out on off over under again further "
        "then once here there when where why how few more most other such no not only own same too very just now"
    )
)
_CLAUSE_OPENERS = ARTICLES | PRONOUNS | _set("how why when where whether if because not")
_LOADING = threading.Lock()


def without_clitic(word: str) -> str:
    """Returns the word up to its apostrophe, such as the `it` of `it's`."""
    return word.partition("'")[0]


def is_stop_word(word: str) -> bool:
    return without_clitic(word) in _STOP_WORDS or word.endswith("n't")


def unaccented(text: str) -> str:
    if text.isascii():
        return text
    return "".join(each for each in unicodedata.normalize("NFD", text) if not unicodedata.combining(each))


def _parts_of_speech(word: str) -> dict[str, tuple[str, ...]]:
    with _LOADING:
        from lemminflect import getAllLemmas

        return dict(getAllLemmas(word))


def opens_with_verb(clause: Sequence[str]) -> bool:
    """A lexicon says what the first word can be. Where it can be more than a verb, the words after it decide."""
    first, second, third = without_clitic(clause[0]), *[*clause[1:3], "", ""][:2]
    if clause[0].endswith("n't") or first in _FINITE:
        return second not in _FINITE
    parts = _parts_of_speech(first)
    if "VERB" not in parts or first in PREPOSITIONS or (is_stop_word(first) and first not in ("be", "being", "having")):
        return False
    is_inflected = first not in parts["VERB"]
    if second in _CLAUSE_OPENERS or (set(parts) == {"VERB"} and not is_inflected):
        return not (is_inflected and first.endswith("s"))
    # The opening words are a subject if a verb follows them: "Research on bees is new", "Water boils".
    main = takewhile(lambda word: word not in _CLAUSE_OPENERS - ARTICLES, clause)
    if not second.isalpha() or second == "of" or not _FINITE.isdisjoint(main) or {"ADJ", "ADV"} & set(parts):
        return False
    if is_inflected:
        return first.endswith("ing")
    is_noun = set(_parts_of_speech(second)) == {"NOUN"}
    return is_stop_word(second) or not _is_inflected_verb(third if is_noun else second)


def _is_inflected_verb(word: str) -> bool:
    return bool(word) and any(lemma != word for lemma in _parts_of_speech(word).get("VERB", ()))


_VOWELS = re.compile(r"[aeiouy]+")
_SILENT = re.compile(
    r"(?<![aeiouy])(?<![^aeiouylrw]l)e(?:$|(?=(?:ly|ful|fully|less|ness|ments?|ty|thing|times?|where|one|body)$))"
    r"|(?<![aeiouytd])(?<![^aeiouylrw]l)ed$|(?<![aeiouyscxzg])(?<![cs]h)(?<![^aeiouylrw]l)es$|(?<=[gq])ue[sd]?$"
    r"|(?<=ic)al(?=ly$)|(?<=^ev)e(?=ry)|(?<=^som)e(?!thing|time|where|one|body)|(?<=^ther)e(?=[fb])"
)
# Two vowels that are spoken apart, and a last m that is spoken alone.
_EXTRA = re.compile(
    r"(?<![cts])(?<!ll)ia(?!ge)|(?<=[ct])ia(?=t)|(?<![ctsgxhn])(?<!ll)io|iu|(?<![gq])u(?=[ao])|(?<![pg])eo(?!us)"
    r"|[aeiouy](?=ings?$)|(?<![ct])(?<!fr)ien(?=[ct])|(?<=sc)ie|ie(?=t)|ie(?=r$|st$)|(?<=[aeou])y(?=[aeiou])(?!ed$|es?$|ing)"
    r"|(?<=cr)ea(?=t[eio])|(?<=[aeiou][dr])ea(?=s?$|l)|(?<=re)a(?=ct|li)|(?<=p)oe|ue(?=nc|nt)(?<!que)|(?<=s|h)ms?$"
)


def syllables(word: str) -> int:
    """Counts syllables by rules of spelling. A word without English letters has none."""
    count = 0
    for part in re.findall(r"[a-z]+", unaccented(word).replace("'", "")):
        spoken = _SILENT.sub("", part) if len(part) > 3 or part[0] in "aeiou" else part
        count += max(1, len(_VOWELS.findall(spoken)) + len(_EXTRA.findall(part)))
    return count + bool(re.search(r"[^aeiou]n't$", word))
