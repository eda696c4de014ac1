"""Which column holds what, judged from a file's first rows."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.data.formats.tables import MISSING, Row, cell, plain_name

# The first rank that a file has wins. Two names of one rank that hold different things are an error.
PROMPT_RANKS = (
    ("responses_create_params.input",),  # NeMo Gym sends the policy this, whatever else the row holds.
    ("prompt",),
    ("question", "problem"),
    ("messages", "conversations", "conversation"),
    ("body.messages", "request.messages", "input.messages", "body.input"),
    ("instruction",),
    ("question_text", "problem_text", "problem_statement", "sql_prompt", "questions", "problems", "prompts"),
    ("query",),
    ("input",),
    ("turns",),
    ("quiz", "task", "text", "q"),
    ("goal", "startphrase"),
)
TRUTH_NAMES = ("gt", "gt_answer", "gt_ans", "golden_answer", "true_answer", "groundtruth")
ANSWER_RANKS = (
    ("final_answer",),
    ("answer", "correct_answer", "ground_truth", "gold", "gold_answer", "expected_answer"),
    ("reward_model.ground_truth.solution",),  # The `target` beside it has lost its row breaks and its \text.
    ("reward_model.ground_truth.target",),
    ("reward_model.ground_truth",),
    (
        "answer_key",
        "answerkey",
        "answers",
        "golden_answers",
        "gold_answers",
        "reference_answer",
        "reference",
        "expected",
        "expected_output",
    ),
    ("target",),
    TRUTH_NAMES,
    ("solution",),
    ("output", "result", "label", "correct"),
)
PROMPT_NAMES = frozenset(name for rank in PROMPT_RANKS for name in rank) | {
    "nums",
    "response",
    "responses_create_params",
}


_OF_A_GOLD = frozenset(
    {"final", "short", "correct", "right", "gold", "true", "expected", "ref", "possible", "accepted", "standard"}
)
_GOLD_CORES = ({"answer"}, {"solution"}, {"decision"}, {"an"})  # The last is what `words_of` makes of "ans".
_OF_A_NUMBER = frozenset({"numeric", "number", "value"})


def words_of(name: str) -> set[str]:
    """A name's words in the singular, whether they are joined as in final_answers or as in finalAnswers."""
    return {word.removesuffix("s") for word in re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())}


class Columns:
    """The columns of a file, as a sample of its rows shows them."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.names = list(dict.fromkeys(key for row in rows for key in row))
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(plain_name(name), []).append(name)

    def _may_have(self, name: str) -> bool:
        return plain_name(name) in self._spellings or plain_name(name.partition(".")[0]) in self._spellings

    def values(self, name: str) -> list[Any]:
        """The values of a column that are filled in."""
        rows = self.rows if self._may_have(name) else []
        return [value for row in rows if (value := cell(row, name, None)) is not None and value != ""]

    def first(self, *names: str) -> str | None:
        """The first of these that the file has, as the file spells it."""
        for name in filter(self._may_have, names):
            spellings = self._spellings.get(plain_name(name), [])
            if name not in spellings and any(sum(key in row for key in spellings) > 1 for row in self.rows):
                raise InputError(f"both {spellings[0]!r} and {spellings[1]!r} are columns. Name the one to use.")
            if spellings:
                return name if name in spellings else spellings[0]
            if "." in name and any(cell(row, name) is not MISSING for row in self.rows):
                return name
        return None

    def named_as_golds(self) -> str | None:
        """The only column whose name says no more than that it is the answer, as shortAnswer does.

        One such as answer_number counts only where there is no other, since it may number an option.
        """
        cores = {name: {word for word in words_of(name) if len(word) > 1} - _OF_A_GOLD for name in self.names}
        found = [name for name, core in cores.items() if core - _OF_A_NUMBER in _GOLD_CORES]
        found = [name for name in found if self.values(name)]
        found = [name for name in found if not cores[name] & _OF_A_NUMBER] or found
        return found[0] if len(found) == 1 else None

    def has(self, *names: str) -> bool:
        return all(self.first(name) for name in names)

    def holds(self, name: str, kind: Any) -> bool:
        return any(isinstance(value, kind) for value in self.values(name))

    def named(self, name: str) -> str:
        if (found := self.first(name)) is None:
            raise InputError(unknown_name("column", name, self.names))
        return found

    def choose(
        self, role: str, ranks: Iterable[Iterable[str]], read: Callable[[Any], Any], taken: Iterable[str | None] = ()
    ) -> str | None:
        """The best-ranked column for a role. `read` gives a value's meaning, so two spellings do not conflict."""
        unfilled = None
        for rank in ranks:
            present = [found for name in rank if (found := self.first(name)) and found not in taken]
            usable = [name for name in present if self.values(name)]
            unfilled = unfilled or next(iter(present), None)
            for other in usable[1:]:
                if any(read(cell(row, other, None)) != read(cell(row, usable[0], None)) for row in self.rows):
                    raise InputError(
                        f"both '{usable[0]}' and '{other}' could be the {role}, and they differ. "
                        f"Choose with --{role} COLUMN, or `{role}: COLUMN` under the entry's tasks."
                    )
            if usable:
                return usable[0]
        return unfilled
