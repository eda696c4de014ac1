"""Files of labelled pairs: a prompt, two replies, and which is better."""

from pathlib import Path
from typing import NamedTuple

from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.data.cells.columns import PROMPT_RANKS, Columns
from verihub.data.cells.values import answer_text, is_chat, messages, structured
from verihub.data.formats.readers import FileFormatSettings, open_table
from verihub.data.formats.tables import Row, cell

MAX_PAIRS = 100_000
_SIDES = (
    ("chosen", "rejected"),
    *((f"{stem}_1", f"{stem}_2") for stem in ("output", "response", "reply", "answer")),
    *((f"{stem}_a", f"{stem}_b") for stem in ("output", "response", "reply", "answer")),
)
_LABELS = {"1": 0, "2": 1, "a": 0, "b": 1, "model_a": 0, "model_b": 1, "a>b": 0, "b>a": 1}


class Pair(NamedTuple):
    task: Task
    better: str
    worse: str


class PairColumns(NamedTuple):
    sides: list[str]
    label: str | None
    """None where the first side is always the better."""


def pair_columns(columns: Columns) -> PairColumns | None:
    sides = next(([columns.named(name) for name in names] for names in _SIDES if columns.has(*names)), None)
    is_ordered = columns.has(*_SIDES[0])
    label = None if is_ordered else columns.first("label", "winner", "preferred")
    return PairColumns(sides, label) if sides and (is_ordered or label) else None


def prompt_columns(columns: Columns) -> tuple[str | None, str | None]:
    """The column of the prompt, and the column of an instruction's input."""
    prompt = columns.first(*(name for rank in PROMPT_RANKS for name in rank))
    return prompt, columns.first("input") if prompt == columns.first("instruction") else None


def read_pairs(path: Path) -> tuple[list[Pair], int]:
    """The pairs, and how many rows were left out as ties."""
    table = open_table(path, FileFormatSettings(), tuple(first for first, _ in _SIDES))
    if len(table) > MAX_PAIRS:
        raise InputError(f"{path} has {len(table):,} pairs, and the limit is {MAX_PAIRS:,}. Take a sample.")
    rows = list(table)
    columns = Columns(rows[:100])
    if (found := pair_columns(columns)) is None:
        raise InputError(
            f"{path}: found no pair of replies among {', '.join(f'{name!r:.40}' for name in columns.names[:30])}. "
            "It needs 'chosen' and 'rejected', or 'output_1', 'output_2' and a 'label' of 1 or 2."
        )
    sides, label = found
    prompt, extra = prompt_columns(columns)
    pairs = []
    for index, row in enumerate(rows):
        try:
            if (better := better_side(row, label)) is not None:
                pairs.append(pair_in(row, prompt, extra, sides[better], sides[1 - better]))
        except InputError as error:
            raise InputError(f"{table.locate(index)}: {error}") from None
    if not pairs:
        raise InputError(f"{path} has no pair in which one reply is better")
    return pairs, len(rows) - len(pairs)


def better_side(row: Row, column: str | None) -> int | None:
    """The index of the better reply, or None for a tie."""
    if column is None:
        return 0
    label = (answer_text(cell(row, column, None)) or "").strip().lower()
    if label.startswith("tie"):
        return None
    if label not in _LABELS:
        raise InputError(f"'{column}' is {label!r:.40}. It must name the better reply as 1 or 2, or A or B, or be tie.")
    return _LABELS[label]


def pair_in(row: Row, prompt: str | None, extra: str | None, better: str, worse: str) -> Pair:
    """Read a row's pair. A reply may be a whole conversation that ends in it."""
    chosen = structured(cell(row, better, None))
    if is_chat(chosen) and len(chosen) > 1:
        *context, last = messages(chosen, better)[:-1]
    else:
        *context, last = messages(cell(row, prompt, None) if prompt else None, prompt or "prompt")
        if extra and (more := answer_text(cell(row, extra, None))):
            last["content"] += f"\n\n{more}"
    gold = answer_text(cell(row, "answer", None) or cell(row, "reference_answer", None))
    replies = reply_in(row, better), reply_in(row, worse)
    if not any(replies):
        raise InputError(f"both replies ('{better}' and '{worse}') are empty. Fill them in, or remove the row.")
    return Pair(Task(last["content"], gold, row, context=tuple(context)), *replies)


def reply_in(row: Row, column: str) -> str:
    value = cell(row, column, None)
    if is_chat(structured(value)):
        return messages(structured(value), column)[-1]["content"]
    if not isinstance(value, str | int | float):
        raise InputError(f"the reply ('{column}') is missing or is not text. For none, write \"\".")
    return value if isinstance(value, str) else answer_text(value) or ""
