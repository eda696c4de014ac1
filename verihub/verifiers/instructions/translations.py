"""The kinds of IFEval's translations.

M-IFEval puts a language's prefix before IFEval's ids, and adds kinds for that language. The Danish IFEval has three
ids of its own, without a prefix.
"""

import re
from typing import ClassVar

import regex
from pydantic import Field, NonNegativeInt

from verihub.core.words import folded, has_word, occurrences, sentences, shown, words
from verihub.verifiers.instructions import ifeval
from verihub.verifiers.instructions.base import Check, OptionList, Relation, Text, compares, terms
from verihub.verifiers.instructions.english import unaccented
from verihub.verifiers.instructions.markup import lines_of

_KANJI = regex.compile(r"\p{Han}")
_HIRAGANA, _KATAKANA = regex.compile(r"\p{Hiragana}"), regex.compile(r"\p{Katakana}")
_WITH_READING = regex.compile(r"\p{Han}++(?:\uff08[\p{Hiragana}\u30fc]++\uff09|(*SKIP)(*FAIL))")
_NOUN_ENDING = regex.compile(r"[\p{Han}\p{Katakana}\u30fc][\u3002\uff01\uff1f]")
_SPEECH = re.compile("\u300c[^\u300c\u300d]*+\u300d|\u300e[^\u300e\u300f]*+\u300f")
_LONG_VOWEL = "\u30fc"


class SpanishUpperCase(ifeval.UpperCase):
    language: str = "es"


class SpanishLowerCase(ifeval.LowerCase):
    language: str = "es"


class SpanishAnswer(ifeval.StockAnswer):
    options: OptionList = Field(default=["Sí.", "No.", "Quizás."])


class WordsWithEnie(Check):
    letters: ClassVar[str] = "ñ"
    let_frequency: NonNegativeInt

    def holds(self, text: str) -> bool:
        return _words_with(self.letters, text) == self.let_frequency


class WordsWithDieresis(WordsWithEnie):
    letters = "ü"


class WordsWithTildes(Check):
    num_words: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(_words_with("áéíóú", text), self.relation, self.num_words)


def _words_with(letters: str, text: str) -> int:
    return sum(not set(letters).isdisjoint(term) for term in terms(text))


class SpanishQuestion(Check):
    pattern: ClassVar[str] = r"¿([^¿?]*+)\?"

    def holds(self, text: str) -> bool:
        return any(map(has_word, re.findall(self.pattern, text)))


class SpanishExclamation(SpanishQuestion):
    pattern = r"¡([^¡!]*+)!"


class FrenchUpperCase(ifeval.UpperCase):
    language: str = "fr"


class FrenchLowerCase(ifeval.LowerCase):
    language: str = "fr"


class FrenchAnswer(ifeval.StockAnswer):
    options: OptionList = Field(default=["Oui.", "Non.", "Peut-être."])


class FrenchTitle(Check):
    def holds(self, text: str) -> bool:
        return any(map(has_word, re.findall(r"##([^#\n]*+)##", text)))


class Tutoiement(Check):
    def holds(self, text: str) -> bool:
        return any(occurrences(word, text) for word in ("tu", "te", "t'", "toi", "ton", "ta", "tes"))


class NoDigits(Check):
    def holds(self, text: str) -> bool:
        return not any(map(str.isdigit, text))


class NoAccents(Check):
    def holds(self, text: str) -> bool:
        return unaccented(text := shown(text)) == text


class RestoredAccents(Check):
    word_to_accentuate: dict[str, Text] = Field(min_length=1)

    def holds(self, text: str) -> bool:
        """A word may be inflected, so it is looked for as the start of one."""
        found, wanted = set(terms(text.replace("'", " "))), map(folded, self.word_to_accentuate.values())
        is_restored = any(term.startswith(word) for word in wanted for term in found)
        return is_restored and not any(occurrences(bare, text) for bare in self.word_to_accentuate)


class ForbiddenCharacter(Check):
    forbidden_char: Text

    def holds(self, text: str) -> bool:
        return folded(self.forbidden_char) not in folded(text)


class JapaneseAnswer(ifeval.StockAnswer):
    options: OptionList = Field(default=["はい、そうです。", "いいえ、違います。", "どちらとも言えません。"])


class JapaneseBullets(ifeval.Bullets):
    def holds(self, text: str) -> bool:
        return sum(line.lstrip().startswith("・") and has_word(line) for line in lines_of(text)) == self.num_bullets


class NumberedItems(Check):
    num_items: NonNegativeInt

    def holds(self, text: str) -> bool:
        return sum(bool(re.match(r"\s*+\d++\.(?!\d)\s*+\S", line)) for line in lines_of(text)) == self.num_items


class JapaneseHighlights(ifeval.Highlights):
    def holds(self, text: str) -> bool:
        return compares(sum(map(has_word, re.findall("《([^《》\n]*+)》", text))), self.relation, self.num_highlights)


class JapaneseSections(ifeval.NumberedSections):
    def head(self) -> str:
        return rf"第(\d++|[一二三四五六七八九十]++){re.escape(self.section_spliter)}"


class JapaneseTitle(Check):
    def holds(self, text: str) -> bool:
        return any(map(has_word, re.findall("『([^『』\n]*+)』", text)))


class JapaneseQuoted(ifeval.Quoted):
    def holds(self, text: str) -> bool:
        return text.startswith("「") and text.endswith("」") and super().holds(text)


class Characters(Check):
    num_letters: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(len(" ".join(shown(text).split())), self.relation, self.num_letters)


class NoKuten(Check):
    def holds(self, text: str) -> bool:
        return "。" not in folded(text)


class Furigana(Check):
    def holds(self, text: str) -> bool:
        rest, readings = _WITH_READING.subn("", text)
        return bool(readings) and not _KANJI.search(rest)


class KanjiCount(Check):
    kanji_limit: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(len(_KANJI.findall(text)), self.relation, self.kanji_limit)


class NoHiragana(Check):
    script: ClassVar[regex.Pattern[str]] = _HIRAGANA

    def holds(self, text: str) -> bool:
        return not self.script.search(text)


class NoKatakana(NoHiragana):
    script = _KATAKANA


class OnlyHiragana(Check):
    script: ClassVar[regex.Pattern[str]] = _HIRAGANA

    def holds(self, text: str) -> bool:
        letters = set(filter(str.isalpha, folded(text))) - {_LONG_VOWEL}
        return bool(letters) and all(map(self.script.match, letters))


class OnlyKatakana(OnlyHiragana):
    script = _KATAKANA


def _narration(text: str) -> str:
    """Returns the text without what it quotes, unless all of it is quoted."""
    return rest if has_word(rest := _SPEECH.sub("", text)) else _SPEECH.sub("", text[1:-1])


class OneSentenceEnding(Check):
    ending: Text

    def holds(self, text: str) -> bool:
        ending, found = "".join(words(self.ending)), sentences(_narration(text))
        return bool(found) and all("".join(words(each)).endswith(ending) for each in found)


class NounEndings(Check):
    count: NonNegativeInt

    def holds(self, text: str) -> bool:
        """Verbs and adjectives end in hiragana, so a sentence that ends in kanji or katakana ends in a noun."""
        return len(_NOUN_ENDING.findall(_narration(text))) >= self.count


class AnyUpperCase(ifeval.UpperCase):
    language: str = "any"


class AnyLowerCase(ifeval.LowerCase):
    language: str = "any"


_OWN: dict[str, type[Check]] = {
    "change_case:capital_letters": AnyUpperCase,
    "change_case:lowercase_letters": AnyLowerCase,
    "detectable_format:constrained_response_with_argument": ifeval.StockAnswer,
    "es:change_case:spanish_capital": SpanishUpperCase,
    "es:change_case:spanish_lowercase": SpanishLowerCase,
    "es:detectable_format:constrained_response": SpanishAnswer,
    "es:special_character:enie": WordsWithEnie,
    "es:special_character:dieresis": WordsWithDieresis,
    "es:special_character:tildes": WordsWithTildes,
    "es:punctuation:question_marks": SpanishQuestion,
    "es:punctuation:exclamation_marks": SpanishExclamation,
    "fr:change_case:french_capital": FrenchUpperCase,
    "fr:change_case:french_lowercase": FrenchLowerCase,
    "fr:detectable_format:constrained_response": FrenchAnswer,
    "fr:detectable_format:title": FrenchTitle,
    "fr:detectable_content:informal_address": Tutoiement,
    "fr:detectable_content:no_digits": NoDigits,
    "fr:special_character:no_accents": NoAccents,
    "fr:special_character:accents": RestoredAccents,
    "fr:special_character:ethel_or_cedilla": ForbiddenCharacter,
    "ja:detectable_format:constrained_response": JapaneseAnswer,
    "ja:detectable_format:number_bullet_lists": JapaneseBullets,
    "ja:detectable_format:number_numbered_lists": NumberedItems,
    "ja:detectable_format:number_highlighted_sections": JapaneseHighlights,
    "ja:detectable_format:multiple_sections": JapaneseSections,
    "ja:detectable_format:title": JapaneseTitle,
    "ja:detectable_format:nominal_ending": NounEndings,
    "ja:length_constraints:number_letters": Characters,
    "ja:punctuation:no_period": NoKuten,
    "ja:startend:quotation": JapaneseQuoted,
    "ja:letters:furigana": Furigana,
    "ja:letters:kanji": KanjiCount,
    "ja:letters:kansuuji": NoDigits,
    "ja:letters:no_hiragana": NoHiragana,
    "ja:letters:no_katakana": NoKatakana,
    "ja:letters:hiragana_only": OnlyHiragana,
    "ja:letters:katakana_only": OnlyKatakana,
    "ja:startend:sentence_unified_end": OneSentenceEnding,
}
KINDS = {f"{code}:{kind}": check for code in ("en", "es", "fr", "ja") for kind, check in ifeval.KINDS.items()} | _OWN
