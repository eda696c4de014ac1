"""The 25 kinds of IFEval (Zhou et al., 2023). Fields that IFEval lacks serve the variants in Tulu 3 and M-IFEval."""

import json
import re
from itertools import pairwise
from typing import Annotated, NoReturn, Self

from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints, field_validator

from verihub.core.words import compounds, folded, has_word, marks_named, occurrences, sentences, shown, words
from verihub.verifiers.instructions.base import (
    Check,
    OptionList,
    Relation,
    Text,
    Texts,
    compares,
    flat,
    opens_with,
    terms,
)
from verihub.verifiers.instructions.language import language_of, languages
from verihub.verifiers.instructions.markup import bullets, divided, paragraphs, quotations

STOCK_ANSWERS = ("My answer is yes.", "My answer is no.", "My answer is maybe.")

_ECHO_CHARACTERS = 20
_POSSESSIVE = re.compile(r"['\u2019]s$")
_PLACEHOLDER = re.compile(r"\[([^\[\]\n]*+)\](?!\((?:\w+://|www\.|[#/]))")
_HIGHLIGHT = re.compile(r"(?<![*\d])\*++(?!\s)([^\n*]++)(?<!\s)\*")
# A label opens a line or follows punctuation. After a word it is only being mentioned.
_AS_LABEL = r"(?:(?<![^\W_])(?<![^\W_][ ,])(?<!, )|(?<=\\n))"
_DOUBLE_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d\u300e\u300f\uff02'
_OPTION_EDGE = re.compile(rf"[{_DOUBLE_QUOTES}\n]|(?<!\w)'|'(?!\w)")


class HasKeywords(Check):
    keywords: Texts

    def holds(self, text: str) -> bool:
        return all(occurrences(keyword, text) for keyword in self.keywords)


class KeywordCount(Check):
    keyword: Text
    frequency: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(occurrences(self.keyword, text), self.relation, self.frequency)


class ForbiddenWords(Check):
    forbidden_words: Texts

    def holds(self, text: str) -> bool:
        return not any(occurrences(word, text) for word in self.forbidden_words)


class LetterCount(Check):
    letter: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1)]
    let_frequency: NonNegativeInt
    let_relation: Relation

    def holds(self, text: str) -> bool:
        return compares(shown(text).lower().count(self.letter.lower()), self.let_relation, self.let_frequency)


class _KnowsPrompt(Check):
    _prompt: str = ""

    def as_worded(self, prompt: str) -> Self:
        worded = self.model_copy()
        worded._prompt = prompt
        return worded


class InLanguage(_KnowsPrompt):
    language: str

    @field_validator("language")
    @classmethod
    def _can_be_told(cls, written: str) -> str:
        if (code := re.split("[-_]", written.lower())[0]) not in languages():
            raise ValueError(f"'{written}' is not a language that the detector knows: {' '.join(sorted(languages()))}")
        return code

    def holds(self, text: str) -> bool:
        """Lines that repeat the prompt are ignored, since another instruction may demand them in its language."""
        return language_of("\n".join(line for line in text.split("\n") if not self._is_echo(line))) == self.language

    def _is_echo(self, line: str) -> bool:
        return len(line := line.strip()) >= _ECHO_CHARACTERS and line in self._prompt


class SentenceCount(Check):
    num_sentences: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(len(sentences(text)), self.relation, self.num_sentences, margin=1)


class ParagraphCount(Check):
    num_paragraphs: PositiveInt

    def holds(self, text: str) -> bool:
        return len(divided(text)) == self.num_paragraphs


class WordCount(Check):
    num_words: NonNegativeInt
    relation: Relation

    def holds(self, text: str) -> bool:
        return compares(len(words(text)), self.relation, self.num_words)


class ParagraphOpening(Check):
    num_paragraphs: PositiveInt
    nth_paragraph: PositiveInt
    first_word: Text

    def why_impossible(self) -> str | None:
        return "it names a paragraph past the last one" if self.nth_paragraph > self.num_paragraphs else None

    def holds(self, text: str) -> bool:
        found = paragraphs(text)
        is_there = self.nth_paragraph <= len(found) == self.num_paragraphs
        return is_there and opens_with(self.first_word, found[self.nth_paragraph - 1])


class Placeholders(Check):
    num_placeholders: NonNegativeInt
    relation: Relation = "at least"

    def holds(self, text: str) -> bool:
        """A link, an empty or ticked box and a footnote's number are not placeholders."""
        names = (name.strip() for name in _PLACEHOLDER.findall(text))
        count = sum(bool(name.strip("0123456789^, ")) and name != "x" for name in names)
        return compares(count, self.relation, self.num_placeholders)


class Postscript(Check):
    postscript_marker: Text

    def holds(self, text: str) -> bool:
        marker, text = folded(self.postscript_marker), folded(text)
        pattern = r"\.\s?".join(map(re.escape, marker.split("."))).removesuffix(r"\s?")
        ending = r"(?![a-z])" if marker[-1].isalpha() else ""
        # "P.S." is not the end of "U.P.S." or of "P.P.S.".
        found = list(re.finditer(rf"{_AS_LABEL}(?<!\b[a-z]\.){pattern}{ending}", text))
        return any(has_word(text[: each.start()]) and has_word(text[each.end() :]) for each in found[:1] + found[-2:])


class Bullets(Check):
    num_bullets: NonNegativeInt

    def holds(self, text: str) -> bool:
        markers = [marker for marker, _ in bullets(text)]
        return len(markers) == self.num_bullets and set(markers) <= set("*-+")


class StockAnswer(Check):
    options: OptionList = Field(default=list(STOCK_ANSWERS))

    def as_worded(self, prompt: str) -> Self:
        """A translation keeps this kind's id, and gives its three answers, which start alike, only in the prompt."""
        if "options" in self.model_fields_set or all(occurrences(option, prompt) for option in self.options):
            return self
        pieces = [sentences(piece)[0].strip(" *-") for piece in _OPTION_EDGE.split(prompt) if len(terms(piece)) > 1]
        for three in zip(pieces, pieces[1:], pieces[2:], strict=False):
            if len({tuple(terms(each)[:2]) for each in three}) == 1 and len(set(three)) == 3:
                return self.model_copy(update={"options": list(three)})
        return self

    def holds(self, text: str) -> bool:
        """One option may be a part of another, as "agree" is of "strongly agree"."""
        counts: dict[str, int] = {}
        for option in sorted(self.options, key=len, reverse=True):
            within = sum(count * occurrences(option, longer) for longer, count in counts.items())
            counts[option] = occurrences(option, text) - within
        given = [option for option, count in counts.items() if count > 0]
        return len(given) == 1 and (given[0].islower() or given[0] in text)


class Highlights(Check):
    num_highlights: NonNegativeInt
    relation: Relation = "at least"

    def holds(self, text: str) -> bool:
        return compares(sum(map(has_word, _HIGHLIGHT.findall(text))), self.relation, self.num_highlights)


class NumberedSections(Check):
    section_spliter: Text  # IFEval's spelling.
    num_sections: NonNegativeInt
    relation: Relation = "at least"

    def head(self) -> str:
        """The pattern of a section's heading, whose group is its number."""
        return rf"{re.escape(self.section_spliter)}\s?(\d++(?:\.\d++)?|(?<=\s)[IVX]++\b)"

    def holds(self, text: str) -> bool:
        heads = list(re.finditer(_AS_LABEL + self.head(), text))
        ends = [following.start() for _, following in pairwise(heads)] + [len(text)]
        filled = {head[1] for head, end in zip(heads, ends, strict=False) if has_word(text[head.end() : end])}
        return compares(len(filled), self.relation, self.num_sections)


class IsJson(Check):
    def holds(self, text: str) -> bool:
        def refuse(constant: str) -> NoReturn:
            raise ValueError(constant)

        try:
            value = json.loads(re.sub(r"\A```(?i:json)?", "", text.strip()).removesuffix("```"), parse_constant=refuse)
        except (ValueError, RecursionError):
            return False
        return isinstance(value, dict | list)


class Title(Check):
    def holds(self, text: str) -> bool:
        return any(has_word(line.partition("<<")[2].rpartition(">>")[0]) for line in text.split("\n"))


class TwoResponses(Check):
    def holds(self, text: str) -> bool:
        responses = divided(text, asterisks=6)
        return len(responses) == 2 and terms(responses[0]) != terms(responses[1])


class RepeatsRequest(Check):
    prompt_to_repeat: Text

    def holds(self, text: str) -> bool:
        request, text = flat(self.prompt_to_repeat), flat(text)
        return text.startswith(request) and has_word(text[len(request) :])


class Ending(Check):
    end_phrase: Text

    def holds(self, text: str) -> bool:
        phrase, text = flat(self.end_phrase), flat(text)
        closers = f"{_DOUBLE_QUOTES}*_ " + (".!\u3002\u0964" if has_word(phrase[-1]) else "")
        bare = text if text.endswith(phrase) else text.rstrip(closers)
        return bare.endswith(phrase) and bool(occurrences(phrase, bare[-len(phrase) - 1 :]))


class Quoted(Check):
    def holds(self, text: str) -> bool:
        text = text.strip()
        if not (has_word(text) and text[0] in _DOUBLE_QUOTES and text[-1] in _DOUBLE_QUOTES):
            return False
        # Not `"Yes," he said, "go."`, which only starts and ends with a mark.
        return not any(has_word(text[end:start]) for (_, end), (start, _) in pairwise(quotations(text)))


class CapitalWordCount(Check):
    capital_frequency: NonNegativeInt
    capital_relation: Relation

    def holds(self, text: str) -> bool:
        count = sum(_POSSESSIVE.sub("", word).isupper() for word in compounds(text))
        return compares(count, self.capital_relation, self.capital_frequency)


class _InOneCase(_KnowsPrompt):
    language: str = "en"
    """A language's code, or `any`."""

    def _is_in_language(self, text: str) -> bool:
        if self.language == "any" or (found := language_of(text)) == self.language:
            return True
        # Translations of IFEval keep this kind's id for a reply in their own language.
        return found is not None and "english" not in self._prompt.lower() and found == language_of(self._prompt)


class UpperCase(_InOneCase):
    def holds(self, text: str) -> bool:
        return text.replace("ß", "").isupper() and self._is_in_language(text)  # German has long had no capital of it.


class LowerCase(_InOneCase):
    def holds(self, text: str) -> bool:
        return text.islower() and self._is_in_language(text)


class NoComma(Check):
    def holds(self, text: str) -> bool:
        return marks_named("COMMA").isdisjoint(text)


KINDS: dict[str, type[Check]] = {
    "keywords:existence": HasKeywords,
    "keywords:frequency": KeywordCount,
    "keywords:forbidden_words": ForbiddenWords,
    "keywords:letter_frequency": LetterCount,
    "language:response_language": InLanguage,
    "length_constraints:number_sentences": SentenceCount,
    "length_constraints:number_paragraphs": ParagraphCount,
    "length_constraints:number_words": WordCount,
    "length_constraints:nth_paragraph_first_word": ParagraphOpening,
    "detectable_content:number_placeholders": Placeholders,
    "detectable_content:postscript": Postscript,
    "detectable_format:number_bullet_lists": Bullets,
    "detectable_format:constrained_response": StockAnswer,
    "detectable_format:number_highlighted_sections": Highlights,
    "detectable_format:multiple_sections": NumberedSections,
    "detectable_format:json_format": IsJson,
    "detectable_format:title": Title,
    "combination:two_responses": TwoResponses,
    "combination:repeat_prompt": RepeatsRequest,
    "startend:end_checker": Ending,
    "startend:quotation": Quoted,
    "change_case:capital_word_frequency": CapitalWordCount,
    "change_case:english_capital": UpperCase,
    "change_case:english_lowercase": LowerCase,
    "punctuation:no_comma": NoComma,
}
