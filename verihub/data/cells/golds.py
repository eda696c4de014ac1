"""A column of golds: which column it is, and what each of its cells means to the verifier that will read it."""

import functools
import json
import re
from decimal import Decimal
from typing import Any, Literal

from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.data.cells.columns import TRUTH_NAMES, Columns
from verihub.data.cells.values import answer_text, final_part, plain_decimal, structured
from verihub.data.formats.tables import Table, WrittenNumber, cell, plain_name
from verihub.data.left_out import LeftOut, Unusable

GoldKind = Literal["number", "text", "literal", "any"]
"""How a verifier reads a gold: as a value, as words, character by character, or in a way of its own."""

IS_LIST = "gold_is_list"
"""The key of a task's `info` that says that the gold was a list of numbers in its file."""

# Unlike `answer`, which in a file of results is the model's, these can name only the truth.
_TRUTHS = (
    *("target", "ground_truth", "gold", "gold_answer", "correct_answer", "expected_answer", "reference_answer"),
    *TRUTH_NAMES,
)
_MAY_BE_A_MODELS = ("answer", "final_answer")
_OF_ALTERNATIVES = re.compile(r"answers|aliases|ground_truth\.target|golds|targets")
_ASKS_FOR_SEVERAL = re.compile(
    r"\b(?:(?:name|find|give|extract|select) (?:all|every|both)|sort|in order(?! to))\b|^list\b", re.I
)
_ROWS_THAT_SHOW_TUPLES = 10
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_FORMULA = re.compile(r"[\\^=]|\d ?[/*+] ?\d")
_WHOLE_FLOAT = re.compile(r"-?(?:0|[1-9]\d*)\.0+")
_DECIMAL_COMMA = re.compile(r"-?\d+(?:\.\d{3})*,\d+\s?%?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}\s?%?")
_NO_DECIMAL_COMMA = re.compile(r"\A-?\d*\.(?!\d{3}\Z)\d+\s?%?\Z|\d,\d+,\d|\\[a-z]")
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d+))?E\+(\d\d)")
_AMOUNT = r"[$£€]?\d+(?:,\d{3})*(?:\.\d+)?"
_AS_IN_ACCOUNTS = re.compile(rf"\({_AMOUNT}\)|{_AMOUNT}[-\u2212]")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAMAGE = {
    "is a date, which is what a spreadsheet makes of 1/2": re.compile(rf"\u2063.*|\d\d?-{_MONTH}|{_MONTH}-\d\d"),
    "is a spreadsheet's error": re.compile(r"#(?:VALUE!|REF!|DIV/0!|NAME\?|N/A|NUM!|NULL!|#{3,})"),
}
_RETYPE = "Format the column as text, and type it again."
_SHOWN_IN_FULL = 11
"""A spreadsheet writes a number with an exponent, unasked, from this power of ten on."""


def gold_kind(verifier: Verifier | None) -> GoldKind:
    """How a verifier reads golds. With no verifier yet, they are numbers, since `math` is the likeliest."""
    if verifier is None:
        return "number"
    if (half := verifier.ballot("0.5")) is not None and half == verifier.ballot("1/2"):
        return "number"
    if not verifier.reads_only_answer:
        return "any"
    return "literal" if verifier.ballot("A") != verifier.ballot("a") else "text"


def meaning(value: Any) -> str | None:
    try:
        return final_part(answer_text(value))
    except InputError:  # It is raised again, with the row's place, when the row is read.
        return None


def truth_beside(columns: Columns, answer: str, prompt: str | None) -> str | None:
    """The column that holds the golds, if `answer` holds a model's attempts at them."""
    if plain_name(answer) not in _MAY_BE_A_MODELS:
        return None
    for other in filter(None, map(columns.first, _TRUTHS)):
        pairs = [(_spelled(cell(row, answer, None)), _spelled(cell(row, other, None)), row) for row in columns.rows]
        pairs = [(a, b, row) for a, b, row in pairs if a and b]  # A model may have given no answer.
        alike = [(a, b, row) for a, b, row in pairs if _are_alike(a, b)]
        if 2 * len(alike) <= len(pairs) or all(a == b for a, b, _ in alike):
            continue
        is_asked = all(b in str(cell(row, prompt or "", "")).casefold() for a, b, row in alike if a != b)
        if is_asked and plain_name(other) == "target":
            continue  # Something that the question is about, such as the number to look for.
        if any(a == b for a, b, _ in alike):
            return other
        raise InputError(
            f"both '{answer}' and '{other}' could be the answer, and they differ. "
            "Choose with --answer COLUMN, or `answer: COLUMN` under the entry's tasks."
        )
    return None


def _spelled(value: Any) -> str:
    """A gold in one standard spelling. A formula has too many, so only its digits stand for it."""
    whole = " ".join((meaning(value) or "").casefold().split())
    text = whole.strip("$().") or whole
    if _NUMBER.fullmatch(number := text.replace(",", "")) and len(number) < 100:
        return plain_decimal(number)
    return "=" + "".join(sorted(re.findall(r"\d", text))) if _FORMULA.search(text) else text


def _are_alike(first: str, second: str) -> bool:
    """Whether they could be two answers to one question, as an answer and its explanation could not."""
    fewer, more = sorted(len(text.split()) for text in (first, second))
    return _shape(first) == _shape(second) and more <= max(4, 2 * fewer)


def _shape(text: str) -> tuple[bool, bool, bool]:
    is_number, is_formula = bool(_NUMBER.fullmatch(text)), text.startswith("=")
    return is_number, is_formula, not is_number and len(text) == 1


class Golds:
    """The reader of a file's column of golds."""

    def __init__(self, table: Table, columns: Columns, column: str | None, kind: GoldKind, decimal: str | None) -> None:
        self._table, self._columns, self._column, self._kind, self._decimal = (
            table,
            columns,
            column or "",
            kind,
            decimal,
        )

    def written(self, value: Any) -> str | None:
        """One cell as text, with what a spreadsheet did to it undone."""
        if self._kind == "literal" and isinstance(value, WrittenNumber):
            return value.text
        is_cell = self._table.is_sheet and isinstance(value, str) and not value.isdigit()
        return answer_text(self._from_sheet(value.strip()) if is_cell else value)

    def read(self, value: Any) -> str | None:
        if self._kind == "any" and isinstance(value, list | dict) and self._is_structured:
            return json.dumps(value, ensure_ascii=False, default=str)
        if self._kind == "number" and isinstance(value, str) and value.startswith('{"'):
            raise Unusable("the gold answer is an object, such as a program's tests, and not a single text or number")
        if self.is_list(value):
            return _as_list(value)
        if listed := self.alternatives(value):
            return listed[0]
        if self._kind == "number" and len(parts := self._texts(value)) > 1:
            if plain_name(self._column) == "final_answer":
                return ", ".join(parts)
            raise LeftOut("its gold is a list, and the file does not show whether a reply needs one item or all")
        if self._kind == "number" and parts:
            return final_part(parts[0])
        return final_part(self.written(value))

    @functools.cached_property
    def lists_alternatives(self) -> bool:
        """Whether each cell lists spellings of one answer, as those of question answering sets do."""
        values = [structured(value) for value in self._columns.values(self._column)]
        return self._by_type or any(_aliases(value) or (self._is_named and _strings(value)) for value in values)

    @functools.cached_property
    def _is_named(self) -> bool:
        return bool(_OF_ALTERNATIVES.search(plain_name(self._column)))

    @functools.cached_property
    def _by_type(self) -> bool:
        """Lists of texts are spellings. Where all have as many items, those are the parts of an answer."""
        lengths = [len(value) for value in self._columns.values(self._column) if _strings(value)]
        are_tuples = len(lengths) >= _ROWS_THAT_SHOW_TUPLES and len(set(lengths)) == 1 and lengths[0] > 1
        return bool(lengths) and not are_tuples and not self._is_named and self._kind != "literal"

    def is_list(self, value: Any) -> bool:
        """Whether it is one answer of several numbers."""
        return self._kind != "any" and isinstance(value, list) and len(value) > 1 and _holds_numbers(value)

    def is_read_by_type(self, value: Any) -> bool:
        """Whether it is a list that only its items' types give a meaning to."""
        is_several = isinstance(value, list) and len(value) > 1
        return is_several and (self.is_list(value) or (self._by_type and bool(self.alternatives(value))))

    def are_parts(self, spellings: list[str], prompt: str) -> bool:
        """Whether the question shows that what looks like spellings is wanted whole, as words to sort are."""
        if len(spellings) < 2 or not self._by_type:
            return False
        return bool(_ASKS_FOR_SEVERAL.search(prompt)) or all(each in prompt for each in spellings)

    def alternatives(self, value: Any) -> list[str]:
        if self._kind not in ("text", "literal") or not self.lists_alternatives:
            return []
        return _aliases(value := structured(value)) or _strings(value)

    def _texts(self, value: Any) -> list[str]:
        """The different texts in a list. `["84"]` as text is such a list, where `[1, 2]` may be an interval."""
        is_json = isinstance(value, str) and value.startswith(('["', "['"))
        return _strings(structured(value) if is_json else value)

    @functools.cached_property
    def _is_structured(self) -> bool:
        """Lists that all hold one plain value are only how the file wraps its golds."""
        values = [value for value in self._columns.values(self._column) if isinstance(value, list | dict)]
        return not values or any(isinstance(v, dict) or len(v) != 1 or isinstance(v[0], list | dict) for v in values)

    def _from_sheet(self, text: str) -> str:
        for cause, damage in _DAMAGE.items():
            if damage.fullmatch(text):
                raise InputError(f"the answer '{text.lstrip(chr(0x2063))}' {cause}. {_RETYPE}")
        if scientific := _SCIENTIFIC.fullmatch(text):
            return self._with_exponent(text, len(scientific[1] or ""), int(scientific[2]))
        if self._kind == "number" and _AS_IN_ACCOUNTS.fullmatch(text):
            raise Unusable(
                f"the answer '{text}' may be a negative number, as accounts write them. "
                "Write it with a minus sign in front, or with no sign or brackets"
            )
        if _DECIMAL_COMMA.fullmatch(text) and self._has_decimal_comma(text):
            text = text.replace(".", "").replace(",", ".")
        return text.partition(".")[0] if self._kind != "literal" and _WHOLE_FLOAT.fullmatch(text) else text

    def _with_exponent(self, text: str, decimals: int, exponent: int) -> str:
        if decimals < exponent and (decimals == 5 or exponent >= _SHOWN_IN_FULL):
            fault = InputError if decimals == 5 else Unusable  # That is the very width that a spreadsheet rounds to.
            raise fault(
                f"the answer '{text}' is a long number that a spreadsheet has rounded. {_RETYPE} "
                "If it is exact, write it with a small e"
            )
        return f"{Decimal(text.replace(',', '.')).normalize():f}" if self._kind == "number" else text

    def _has_decimal_comma(self, text: str) -> bool:
        if self._decimal:
            return self._decimal == ","
        doubt = (
            f"in the answer '{text}' the comma may be a decimal point. If it is, set --decimal , (in the entry, "
            "`decimal: ','` under tasks). If not, set it to a full stop"
        )
        if self._table.comma_may_be_decimal:
            if not re.fullmatch(r"-?\d+,00?", text):
                raise InputError(f"{doubt}.")
            return True
        if self._kind == "number" and not _THOUSANDS.fullmatch(text) and not self._has_decimal_points:
            raise Unusable(doubt)
        return False

    @functools.cached_property
    def _has_decimal_points(self) -> bool:
        """Whether other golds show that a comma here parts the items of a list: 2.5, or 1,2,3, or LaTeX."""
        cells = (cell(row, self._column, None) for row in self._table)
        return any(isinstance(text, str) and _NO_DECIMAL_COMMA.search(text.strip()) for text in cells)


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_holds_numbers, value))
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool) and value == value


def _as_list(value: Any) -> str:
    return f"[{', '.join(map(_as_list, value))}]" if isinstance(value, list) else str(answer_text(value))


def _strings(value: Any) -> list[str]:
    is_listed = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return list(dict.fromkeys(filter(None, map(answer_text, value)))) if is_listed else []


def _aliases(value: Any) -> list[str]:
    """SQuAD's spans, and TriviaQA's value with its aliases."""
    if isinstance(value, list) and value and all(isinstance(each, dict) and "answer_start" in each for each in value):
        return _strings([each.get("text") for each in value])
    if cell(value, "answer_start", None) is not None:
        return _strings(cell(value, "text"))
    aliases = cell(value, "aliases", None)
    return _strings([cell(value, "value", ""), *aliases]) if isinstance(aliases, list) else []
