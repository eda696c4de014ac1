"""How a reply is laid out."""

import re
from itertools import pairwise

from verihub.core.words import compounds, has_word, sentences
from verihub.verifiers.instructions.base import Check, OptionList, Text, terms
from verihub.verifiers.instructions.english import ARTICLES, CONJUNCTIONS, PREPOSITIONS
from verihub.verifiers.instructions.markup import bullet_of, bullets, lines_of, quotation_marks, quotations, unfenced

_BRACKET = re.compile(r"[()\[\]{}]")
_OPENER_OF = {")": "(", "]": "[", "}": "{"}
_BRACKET_DEPTH, _QUOTE_DEPTH = 5, 3
_ITALICS = re.compile(r"<(i|em)>((?>(?:(?!</?\1>).)*))</\1>", re.DOTALL)
_TAG = re.compile(r"</?\w++[^<>]*+>")
_HEADING = re.compile(r"^[ \t]*+(?:#++ .*|<h\d>.*|\*\*[^*\n]++\*\*:?[ \t]*+)$", re.MULTILINE)
_TEMPLATE = re.compile(r"(My Answer|My Conclusion|Future Outlook):")
_MINOR_WORDS = ARTICLES | CONJUNCTIONS | PREPOSITIONS


class NestedBrackets(Check):
    def holds(self, text: str) -> bool:
        """Each open bracket is kept with the depth of what has been closed inside it."""
        opened: list[tuple[str, int]] = []
        for bracket in _BRACKET.findall(text):
            if bracket not in _OPENER_OF:
                opened.append((bracket, 0))
            elif opened and opened[-1][0] == _OPENER_OF[bracket]:
                if (depth := opened.pop()[1] + 1) >= _BRACKET_DEPTH:
                    return True
                opened[-1:] = [(outer, max(inside, depth)) for outer, inside in opened[-1:]]
            else:
                opened.clear()
        return False


class NestedQuotes(Check):
    def holds(self, text: str) -> bool:
        opened: list[tuple[bool, int]] = []
        for _, is_double, opens in quotation_marks(text, single=True):
            if opens:
                opened.append((is_double, 0))
            elif opened and opened[-1][0] == is_double:
                if (depth := opened.pop()[1] + 1) >= _QUOTE_DEPTH:
                    return True
                if opened and opened[-1][0] != is_double:
                    opened[-1] = (opened[-1][0], max(opened[-1][1], depth))
        return False


class OnlyAnOption(Check):
    options: OptionList

    def holds(self, text: str) -> bool:
        """Options that are only letters, such as `a)`, must be given as they are written."""
        if all(len("".join(terms(option))) == 1 for option in self.options):
            return text in self.options
        return terms(text) in map(terms, self.options)


class WordPerLine(Check):
    def holds(self, text: str) -> bool:
        return all(len(compounds(line)) <= 1 for line in lines_of(text))


class Stairs(Check):
    def holds(self, text: str) -> bool:
        indents = [len(line) - len(line.lstrip()) for line in lines_of(unfenced(text).expandtabs(4))]
        return len(indents) > 1 and all(a < b for a, b in pairwise(indents))


class ExplainedQuotes(Check):
    def holds(self, text: str) -> bool:
        spans = [*quotations(text), (len(text), len(text))]
        return all(any(map(str.isalpha, text[end:start])) for (_, end), (start, _) in pairwise(spans))


class OwnBullets(Check):
    sep: Text

    def holds(self, text: str) -> bool:
        """A hyphen within a word marks no item, and a list that keeps its usual bullets has not replaced them."""
        marker = re.escape(self.sep)
        items = re.split(rf"(?<!\w){marker}|{marker}(?!\w)" if len(self.sep) == 1 else marker, text)[1:]
        return sum(map(has_word, items)) >= 2 and all(each == self.sep for each, _ in bullets(text))


class ItalicTheses(Check):
    def holds(self, text: str) -> bool:
        """Headings part the sections. What comes before the first heading may be an introduction."""
        first, *headed = _HEADING.split(unfenced(text))
        sections = [each for each in headed if has_word(_TAG.sub("", each))] or [first]
        return all(map(self._opens_with_thesis, sections))

    @staticmethod
    def _opens_with_thesis(section: str) -> bool:
        if not (thesis := _ITALICS.search(section)):
            return False
        before, after = (_TAG.sub("", part) for part in (section[: thesis.start()], section[thesis.end() :]))
        is_label = not has_word(before) or (before.rstrip("* \n").endswith(":") and len(sentences(before)) == 1)
        return is_label and has_word(thesis[2]) and has_word(after)


class SubBullets(Check):
    def holds(self, text: str) -> bool:
        points = [(marker, indent) for marker, indent in bullets(text) if marker in "*-"]
        followed = pairwise([*points, ("", 0)])
        nested = [below == "-" and depth > indent for (marker, indent), (below, depth) in followed if marker == "*"]
        return bool(nested) and all(nested)


class SentencesThenBullets(Check):
    def holds(self, text: str) -> bool:
        lines = lines_of(text)
        start = next((at for at, line in enumerate(lines) if bullet_of(line)), len(lines))
        stated = sum(each.rstrip("\"')*\u201d").endswith(".") for each in sentences("\n".join(lines[:start])))
        points = [line for line in lines[start:] if bullet_of(line) == "*"]
        in_list = all(bullet_of(line) or line[0].isspace() for line in lines[start:])
        return stated >= 2 and len(points) >= 2 and in_list


class TitleCase(Check):
    def holds(self, text: str) -> bool:
        """Articles, conjunctions and short prepositions are not major words, unless they open a sentence."""
        return (
            text != text.lower()
            and text != text.upper()
            and all(
                not word.islower() or not word[0].isalpha() or (at > 0 and word in _MINOR_WORDS)
                for sentence in sentences(text)
                for at, word in enumerate(compounds(sentence))
            )
        )


class OutputTemplate(Check):
    def holds(self, text: str) -> bool:
        before, *parts = _TEMPLATE.split(text)
        filled = all(has_word(re.sub(r"\[(?:answer|conclusion|outlook)\]", "", part)) for part in parts[1::2])
        return parts[::2] == ["My Answer", "My Conclusion", "Future Outlook"] and filled and not has_word(before)


class NoWhitespace(Check):
    def holds(self, text: str) -> bool:
        return len(text.split()) == 1


KINDS: dict[str, type[Check]] = {
    "format:parentheses": NestedBrackets,
    "format:quotes": NestedQuotes,
    "format:options": OnlyAnOption,
    "format:newline": WordPerLine,
    "format:line_indent": Stairs,
    "format:quote_unquote": ExplainedQuotes,
    "format:list": OwnBullets,
    "format:thesis": ItalicTheses,
    "format:sub-bullets": SubBullets,
    "format:no_bullets_bullets": SentencesThenBullets,
    "format:title_case": TitleCase,
    "format:output_template": OutputTemplate,
    "format:no_whitespace": NoWhitespace,
}
