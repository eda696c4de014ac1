"""Multiple choice: ARC, MMLU, GPQA, BBH, and a column for each option. The options are lettered in the prompt."""

import bisect
import functools
import logging
import random
import re
import string
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.types import Task
from verihub.data.cells.listed_options import listed_options
from verihub.data.cells.values import structured
from verihub.data.formats.tables import Row, cell, plain_name
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

logger = logging.getLogger(__name__)

LETTERS = string.ascii_uppercase

_LISTS = ("choices", "question.choices", "options", "alternatives", "endings", "answer_choices")
_SCORED = ("mc1_targets", "target_scores")
_GOLDS = (
    *("answer", "answer_letter", "answer_idx", "answer_index", "answer_key", "answerkey", "label", "correct_option"),
    *("correct_choice", "correct_answer_num", "correct_index", "gold_index", "cop", "answer_text"),
)
_OPTION_COLUMN = re.compile(r"(?:(?:option|choice|answer)_?|op(?=[a-e]$))?([a-j])|(?:option|choice|mc_answer)_?(\d)")
_NUMBERED_COLUMN = re.compile(r"(?:ans(?:wer)?|ending|sol(?:ution)?|hyp(?:othesis)?|opt?|alternative|candidate)_?\d")
_WRONG_COLUMN = re.compile(r"(?:incorrect_answer|wrong_answer|distractor)_?\d")
_LABELLED = re.compile(r"[(\uff08]?([A-Za-z])[).:\uff09\uff0e\uff1a、]\s*(.*)", re.DOTALL)
_SHARE_THAT_SHOWS_A_LAYOUT = 0.9


def _is_number(answer: str) -> bool:
    return answer.isdecimal() and len(answer) < 1000  # Python refuses to read much longer ones.


def _columns_like(layout: Layout, pattern: re.Pattern[str]) -> list[str]:
    return sorted((name for name in layout.columns.names if pattern.fullmatch(plain_name(name))), key=plain_name)


def _option_columns(layout: Layout) -> list[str]:
    """Two columns called a and b are more likely a formula's terms, so bare letters need a third."""
    if not (names := _columns_like(layout, _OPTION_COLUMN)):
        return _indexed_columns(layout)
    enough = 3 if all(len(name) == 1 for name in names) else 2
    return names if len(names) >= enough and not layout.settings.prompt else []


def _indexed_columns(layout: Layout) -> list[str]:
    """Columns such as sol1 and sol2 are options only where the gold is the number of one, and no prompt has them."""
    names, columns = _columns_like(layout, _NUMBERED_COLUMN), layout.columns
    gold = layout.settings.answer or columns.first(*filter(columns.values, _GOLDS)) if len(names) > 1 else None
    golds = {str(value) for value in columns.values(gold)} if gold else set()
    is_asked = any(name in str(layout.settings.prompt) for name in names)
    are_indices = any(golds <= {str(first + at) for at in range(len(names))} for first in (0, 1))
    return names if golds and are_indices and not is_asked and all(columns.holds(name, str) for name in names) else []


def _nested(layout: Layout, names: tuple[str, ...]) -> str | None:
    """The first of these columns that holds lists or objects."""
    holding = (
        name for name in names if any(isinstance(structured(v), list | dict) for v in layout.columns.values(name))
    )
    return layout.columns.first(*holding)


def _index_of_answers(layout: Layout) -> str | None:
    """The column that picks one of a row's `answers`, which are then options and not spellings, as in ReClor."""
    columns = layout.columns
    if not columns.holds("answers", list) or not (gold := columns.first(*filter(columns.values, (*_GOLDS, "correct")))):
        return None
    picks = [(cell(row, gold, None), cell(row, "answers", None)) for row in columns.rows]
    are_indices = all(
        type(at) is int and isinstance(own, list) and len(own) > 1 and 0 <= at <= len(own) for at, own in picks
    )
    # Of 0 and 1 beside longer lists, it is more likely a mark of whether a reply was right.
    is_a_mark = are_indices and {at for at, _ in picks} <= {0, 1} and any(len(own) > 2 for _, own in picks)
    return gold if are_indices and not is_a_mark else None


def _written_out(layout: Layout) -> str | None:
    """A column whose text lists the options, as in "a ) 38 , b ) 27 , c ) 30"."""
    samples = {name: layout.columns.values(name)[:5] for name in _LISTS}
    return layout.columns.first(*(name for name, own in samples.items() if any(listed_options(str(v)) for v in own)))


def _with_listing(task: Task, texts: list[str]) -> Task:
    listing = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, texts, strict=False))
    return replace(task, prompt=f"{task.prompt}\n\n{listing}")


class MultipleChoice(Plain):
    name, domain, verifier = "multiple choice", "choice", "choice"
    prompt_names: tuple[str, ...] = ("question.stem", "question_stem", "ctx")

    @staticmethod
    def fits(layout: Layout) -> bool:
        in_columns = _option_columns(layout) and not layout.answer_as_written
        listed = _nested(layout, _LISTS + _SCORED) or _written_out(layout) or _index_of_answers(layout)
        return bool(listed or in_columns or _columns_like(layout, _WRONG_COLUMN))

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._list, self._scored = _nested(layout, _LISTS) or _written_out(layout), _nested(layout, _SCORED)
        if not (self._list or self._scored) and (index := _index_of_answers(layout)):
            self._list, self.answer = layout.columns.first("answers"), self.answer if layout.settings.answer else index
        self._wrong, self._options = _columns_like(layout, _WRONG_COLUMN), _option_columns(layout)
        if not layout.settings.answer and not (self.answer and layout.columns.values(self.answer)):
            self.answer = layout.columns.first(*filter(layout.columns.values, _GOLDS)) or self.answer
        self.roles |= dict.fromkeys(filter(None, [self._list or self._scored, *self._wrong, *self._options]), "options")
        self._numbering: int | None = layout.settings.first_choice
        self._numbering_known = self._numbering is not None
        if self._is_unordered:
            self.notes.append(
                "The options have no order of their own, so the golds are spread evenly over the letters."
            )
            if layout.response:
                logger.warning(
                    "%s: the options' order depends on all of a file's questions. Unless these are the task file's "
                    "questions, give each row the `choices` that its reply saw, and the gold's letter.",
                    layout.table.path,
                )

    @property
    def _is_unordered(self) -> bool:
        return bool(self._scored and not self._list) or bool(self._wrong and not (self._list and self.layout.response))

    def read_answer(self, value: Any) -> str | None:
        several = structured(value)
        if isinstance(several, list) and len(several) > 1 and all(re.fullmatch("[A-Za-z]", str(at)) for at in several):
            return ", ".join(several).upper()
        return self.written_answer(value)

    def task(self, row: Row) -> Task:
        task = super().task(row)
        if self._is_unordered and (texts := self._gold_first(row)):
            return self._shuffled(task, texts)
        labels, texts = self._choices(row)
        answer = self._letter(task.answer, labels, texts) if task.answer else None
        listed = _with_listing(task, texts)
        shown = listed_options(task.prompt)
        if (
            shown
            and len(shown.texts) == len(texts)
            and all(a.startswith(b.rstrip(",; ")) for a, b in zip(shown.texts, texts, strict=True))
        ):
            listed = replace(task, key=listed.identity)  # The question lists them itself.
        return replace(listed, answer=answer, info={**row, "choices": texts})

    def question(self, row: Row) -> str:
        asked = super().question(row)
        with suppress(InputError):  # Options that cannot be read leave the question alone.
            texts = (self._is_unordered and self._gold_first(row)) or self._choices(row)[1]
            if not (all(text in asked for text in texts) and listed_options(asked)):
                return _with_listing(Task(asked), texts).prompt
        return asked

    def _gold_first(self, row: Row) -> list[str]:
        """The options of a file that says which is right, and leaves their order to us."""
        if self._wrong:
            names = [str(self.answer), *self._wrong]
            gold, *wrong = (self.written_answer(cell(row, name, None)) for name in names)
            return [gold, *filter(None, wrong)] if gold else []
        scores = structured(cell(row, str(self._scored), None))
        if isinstance(scores, dict) and isinstance(scores.get("choices"), list):
            scores = dict(zip(scores["choices"], scores.get("labels") or (), strict=False))
        if not isinstance(scores, dict) or list(scores.values()).count(1) != 1 or not 2 <= len(scores) <= len(LETTERS):
            raise InputError(f"'{self._scored}' must give 2 to {len(LETTERS)} options, of which one has the score 1")
        return sorted(map(str, scores), key=lambda text: scores[text] != 1)

    @functools.cached_property
    def _lots(self) -> list[int]:
        """A number for each question of the file. Their order has nothing to do with the rows'."""
        lots, renamed = set(), self.layout.settings.columns
        for row in self.layout.table:
            with suppress(InputError):  # It is raised again, with the row's place, when that row is read.
                lots.add(
                    derive_seed(*self._gold_first(row | {new: cell(row, own, None) for new, own in renamed.items()}))
                )
        return sorted(lots)

    def _shuffled(self, task: Task, texts: list[str]) -> Task:
        """The gold takes each place in turn, since a shuffle alone can favour one letter in a set of hundreds."""
        order = random.Random(derive_seed(task.prompt)).sample(range(len(texts)), len(texts))
        # The split follows from this first order, which no other row can change.
        key = _with_listing(task, [texts[at] for at in order]).identity
        place = (bisect.bisect_left(self._lots, derive_seed(*texts)) + self._lots[0]) % len(texts) if self._lots else 0
        order.remove(0)
        order.insert(place, 0)
        answer, texts = texts[0] if self.layout.answer_as_written else LETTERS[place], [texts[at] for at in order]
        return replace(_with_listing(task, texts), answer=answer, info={**task.info, "choices": texts}, key=key)

    def _choices(self, row: Row) -> tuple[list[str], list[str]]:
        """The file's own labels, if it has any, and the texts."""
        given = structured(cell(row, self._list, None)) if self._list else [row.get(name) for name in self._options]
        labels: list[Any] = []
        if isinstance(given, str) and (listed := listed_options(given)):
            given = list(listed.texts)
        if isinstance(given, list) and given and all(isinstance(each, dict) for each in given):
            if all("text" in each for each in given):
                given = {"label": [each.get("label") for each in given], "text": [each["text"] for each in given]}
            else:  # Each is {label: text}. From Parquet it also has all the other labels, with no text.
                given = {label: text for each in given for label, text in each.items() if text is not None}
        if isinstance(given, dict):
            labels, given = (
                (given.get("label", []), given["text"]) if "text" in given else ([*given], [*given.values()])
            )
        texts = [self.written_answer(text) or "" for text in given] if isinstance(given, list) else []
        while texts and not texts[-1]:
            texts.pop()
        if not 2 <= len(texts) <= len(LETTERS) or not all(texts):
            raise InputError(f"a question needs 2 to {len(LETTERS)} choices, with none left empty between them")
        own = [_LABELLED.fullmatch(text) for text in texts]
        if all(match and match[1].upper() == letter for match, letter in zip(own, LETTERS, strict=False)):
            texts = [match[2] for match in own if match]
        return [str(label) for label in labels], texts

    def _letter(self, answer: str, labels: list[str], texts: list[str]) -> str:
        if answer in labels:
            return LETTERS[labels.index(answer)]
        if self.layout.answer_as_written:
            return answer
        letters = list(LETTERS[: len(texts)])
        if answer.strip("().").upper() in letters:
            return answer.strip("().").upper()
        if _is_number(answer) and (first := self._first_number()) is not None:
            return letters[int(answer) - first] if int(answer) - first in range(len(texts)) else answer
        spelled = [[text.casefold(), f"{at}. {text}".casefold()] for at, text in zip(letters, texts, strict=True)]
        return next((at for at, forms in zip(letters, spelled, strict=True) if answer.casefold() in forms), answer)

    def _first_number(self) -> int | None:
        """Whether the file's numbers count from 0 or 1. None if they are the choices' own texts."""
        if not self._numbering_known:
            fits, seen = {0: True, 1: True, None: True}, 0
            for row in self.layout.table:
                answer, texts = self.written_answer(cell(row, str(self.answer))) or "", self._choices(row)[1]
                fits[None] &= answer in texts or not _is_number(answer)
                for first in (0, 1):
                    fits[first] &= _is_number(answer) and int(answer) - first in range(len(texts))
                if (seen := seen + 1) >= 1000 and sum(fits.values()) <= 1:
                    break
            if sum(fits.values()) > 1:
                raise InputError(
                    "the answers are numbers, and the file does not show whether they count the choices from 0 or "
                    "from 1, or are the choices themselves. Give letters, or set `first_choice: 0` or 1 under tasks."
                )
            self._numbering = next((first for first, fitting in fits.items() if fitting), None)
            self._numbering_known = True
        return self._numbering


class OptionsInPrompt(Plain):
    """Multiple choice whose prompt lists the options, as in BBH. The verifier reads them from there."""

    name, domain, verifier = "multiple choice in the prompt", "choice", "choice"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return _mostly(layout, _gold_is_a_label)


class WordsInPrompt(Plain):
    """Questions whose prompt lists answers with no letters, as in BBH's yes-or-no tasks."""

    name, domain, verifier = "listed answers in the prompt", "choice", "exact"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return _mostly(layout, lambda task: f"- {task.answer}" in map(str.rstrip, task.prompt.splitlines()[-10:]))


def _gold_is_a_label(task: Task) -> bool:
    gold = re.sub(r"[\s,;().]", "", task.answer or "")
    listed = listed_options(task.prompt) if 0 < len(gold) < 10 and not gold.isdecimal() else None
    return listed is not None and set(gold.lower()) <= set(listed.labels.lower()) | set(
        LETTERS[: len(listed.labels)].lower()
    )


def _mostly(layout: Layout, holds: Callable[[Task], bool]) -> bool:
    rows = layout.columns.rows
    try:
        plain = Plain(layout)
        return bool(rows) and sum(holds(plain.task(row)) for row in rows) >= _SHARE_THAT_SHOWS_A_LAYOUT * len(rows)
    except InputError:
        return False  # `Plain` is tried last, and raises it again.
