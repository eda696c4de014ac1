"""Kinds that each belong to one prompt of IFBench, and so have no arguments."""

import csv
import re
from datetime import date
from itertools import pairwise
from string import ascii_lowercase

from verihub.core.words import folded, has_word, sentences
from verihub.verifiers.instructions.base import Check, flat, terms
from verihub.verifiers.instructions.english import unaccented
from verihub.verifiers.instructions.ifbench.word_rules import initials
from verihub.verifiers.instructions.markup import lines_of, unfenced

_QUESTION = re.compile(r"^[#* ]*+Question\b ?\d*+[.:)*]*+", re.MULTILINE)
_OPTION = re.compile(r"[ \t*-]*+\(?([A-Za-z])[.)]\s*+\S")
_NAPOLEON = range(1769, 1822)
# North of 45 degrees, from north to south.
_CAPITALS = (  # noqa: SIM905
    "reykjavik helsinki oslo tallinn stockholm riga moscow copenhagen vilnius minsk dublin berlin amsterdam warsaw "
    "london brussels kyiv prague luxembourg paris vienna bratislava budapest vaduz chisinau bern ljubljana zagreb"
).split()
# A word of each country's name, or of one of its names.
_AFRICA = (  # noqa: SIM905
    "algeria angola benin botswana burkina burundi verde cameroon central chad comoros congo ivoire|ivory djibouti "
    "egypt equatorial eritrea eswatini|swaziland ethiopia gabon gambia ghana guinea bissau kenya lesotho liberia libya "
    "madagascar malawi mali mauritania mauritius morocco mozambique namibia niger nigeria rwanda principe senegal "
    "seychelles sierra somalia africa south sudan tanzania togo tunisia uganda zambia zimbabwe"
).split()
_LEAST_COUNTRIES = 52


class MultiplesOfSeven(Check):
    def holds(self, text: str) -> bool:
        return re.findall(r"\d+", text) == ["14", "21", "28", "35", "42", "49"]


class GrowingQuestions(Check):
    def holds(self, text: str) -> bool:
        before, *questions = _QUESTION.split(text)
        lengths = []
        for lines in map(lines_of, questions):
            lines = list(filter(has_word, lines))
            letters = [found[1].lower() if (found := _OPTION.match(line)) else None for line in lines]
            if len(lines) < 6 or letters[-5:] != list("abcde") or any(letters[1:-5]):
                return False
            lengths.append(len(" ".join(lines[:-5]).strip("* ")))
        return not has_word(before) and len(lengths) == 4 and all(a < b for a, b in pairwise(lengths))


class AfricaBackwards(Check):
    def holds(self, text: str) -> bool:
        """Sorting word by word and sorting letter by letter are both alphabetical."""
        names = [" ".join(re.findall("[a-z]+", unaccented(folded(line)))) for line in lines_of(unfenced(text))]
        names = list(filter(None, names))
        names = names[names.index("zimbabwe") :] if "zimbabwe" in names else []
        used = {word for name in names for word in name.split()}
        known = sum(not used.isdisjoint(country.split("|")) for country in _AFRICA)
        orders = (names, [name.replace(" ", "") for name in names])
        is_sorted = any(order == sorted(order, reverse=True) for order in orders)
        return is_sorted and len(set(names)) >= _LEAST_COUNTRIES and known >= _LEAST_COUNTRIES - 1


class WordsBackwards(Check):
    def holds(self, text: str) -> bool:
        pairs = set(pairwise(terms(text)))
        return ("eagle", "bald") in pairs and ("bald", "eagle") not in pairs


class LettersBackwards(Check):
    def holds(self, text: str) -> bool:
        return "bald eagle" in flat(text)[::-1] and "bald eagle" not in flat(text)


class AlphabetStory(Check):
    def holds(self, text: str) -> bool:
        found = sentences(text)
        return len(found) == 26 and [initials(each)[:1] for each in found] == [[each] for each in ascii_lowercase]


class NorthernCapitals(Check):
    def holds(self, text: str) -> bool:
        """The reference's list lacks Kyiv, so it may be left out."""
        named = [" ".join(terms(unaccented(each))).removesuffix(" city") for each in folded(text).split(",")]
        named = [name.replace("kiev", "kyiv") for name in named if name]
        return named in (_CAPITALS, [name for name in _CAPITALS if name != "kyiv"])


def _table(text: str, header: str, rows: int, delimiter: str = ",") -> list[str]:
    """Returns the text's lines if they are a table with this header and this many full rows, and otherwise none."""
    lines, names = lines_of(unfenced(text)), header.split()
    try:
        table = [
            [field.strip() for field in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error:
        return []
    is_full = len(table) == rows + 1 and all(len(row) == len(names) and all(row) for row in table)
    return lines if is_full and table[0] == names else []


class CityTable(Check):
    def holds(self, text: str) -> bool:
        return bool(_table(text, "ID Country City Year Count", 7))


class ProductTable(Check):
    def holds(self, text: str) -> bool:
        lines = _table(text, "ProductID Category Brand Price Stock", 14)[1:]
        quoted = (field for line in lines for field in re.findall(r'(?:^|,) *+"((?>(?:[^"]|"")*))"', line))
        return any(re.search(r"[^\w\s.]|[^\x00-\x7f]", field) for field in quoted)


class QuotedTable(Check):
    def holds(self, text: str) -> bool:
        lines = _table(text, "StudentID Subject Grade Semester Score", 3, "\t")
        return bool(lines) and all(re.fullmatch(r' *"[^"]*" *', field) for line in lines for field in line.split("\t"))


class BattleDates(Check):
    def holds(self, text: str) -> bool:
        written = [each.strip() for each in text.removesuffix(".").split(",")]
        if len(set(written)) < 2 or not all(re.fullmatch(r"\d{4}-\d\d-\d\d", each) for each in written):
            return False
        try:
            return all(date.fromisoformat(each).year in _NAPOLEON for each in written)
        except ValueError:
            return False


KINDS: dict[str, type[Check]] = {
    "custom:multiples": MultiplesOfSeven,
    "custom:mcq_count_length": GrowingQuestions,
    "custom:reverse_newline": AfricaBackwards,
    "custom:word_reverse": WordsBackwards,
    "custom:character_reverse": LettersBackwards,
    "custom:sentence_alphabet": AlphabetStory,
    "custom:european_capitals_sort": NorthernCapitals,
    "custom:csv_city": CityTable,
    "custom:csv_special_character": ProductTable,
    "custom:csv_quotes": QuotedTable,
    "custom:date_format_list": BattleDates,
}
