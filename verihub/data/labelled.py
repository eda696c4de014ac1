"""A file with one or several replies on each row, and perhaps a label that says whether each is right."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.errors import InputError, unknown_name
from verihub.data.cells.columns import ANSWER_RANKS, Columns, words_of
from verihub.data.cells.values import structured
from verihub.data.formats.readers import open_table
from verihub.data.formats.tables import Row, Table, is_filled, plain_name
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import OF_A_MODEL, RESPONSE_NAMES, TaskRows

RESPONSE = "response"

_SPELLINGS = (("true", "false"), ("1", "0"), ("yes", "no"), ("correct", "incorrect"), ("right", "wrong"))
_LABELS = {word: word == pair[0] for pair in (*_SPELLINGS, ("pass", "fail"), ("y", "n")) for word in pair}
_LABELS |= {f"{number}{mark}0": bool(number) for number in (0, 1) for mark in ".,"}
_OF_A_LABEL = frozenset({"correct", "correctnes", "label", "right", "solved", "passed"})
_OF_A_GOLD = frozenset({"answer", "option", "choice", "index"})
_OF_SEVERAL = ("responses", "completions", "generations", "replies")
_IN_AN_OBJECT = (*RESPONSE_NAMES, *OF_A_MODEL, "solution", "text", "output")
_MAX_DEPTH = 3


class ReplyColumns(NamedTuple):
    """A column of replies, and the column of their labels."""

    response: str
    label: str | None


class LabelledReplies(Table):
    """A row for each reply, which is in `response`. It has no labels, so that no verifier can read them."""

    def __init__(
        self, path: Path, settings: SchemaSettings, responses: Sequence[str], labels: Sequence[str] | None
    ) -> None:
        """Columns that are not named are looked for. With `labels` None, no label is read."""
        named = (settings.answer, *responses, *(labels or ()), *settings.columns.values())
        self._whole = whole = open_table(path, settings, tuple(filter(None, named)))
        self.path, self.is_sheet, self.encoding = whole.path, whole.is_sheet, whole.encoding
        self.comma_may_be_decimal = whole.comma_may_be_decimal
        rows = list(whole)
        fields = list(map(_fields, _unpacked(rows, responses) if whole.is_sheet else rows))
        try:
            finder = _Finder(whole, settings, fields)
            self.pairs = finder.pairs(responses, labels)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        self.unused = finder.unused(self.pairs)
        """Columns that could be labels, and were not taken for them."""
        labelled = [pair for pair in finder.objects if pair.label]
        hidden = {name for pair in (*labelled, *self.pairs) for name in pair if name}
        self._rows: list[Row] = []
        self.origins: list[tuple[int, str]] = []
        """The file's row and column of each reply."""
        self.labels: list[bool | None] = []
        for index, (row, own) in enumerate(zip(rows, fields, strict=True)):
            found = [each for pair in self.pairs for each in _replies(own, pair, whole.locate(index))]
            # One row's tokens cannot be those of several replies.
            shared = _without(row, hidden | {"completion_ids"} if len(found) > 1 else hidden)
            for column, reply, label in found:
                self._rows.append({**shared, RESPONSE: reply})
                self.origins.append((index, column))
                self.labels.append(label)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def place(self, index: int) -> str:
        row, column = self.origins[index]
        return self._whole.place(row) + (f", {column}" if len(self) > len(self._whole) else "")


class _Finder:
    def __init__(self, table: Table, settings: SchemaSettings, fields: list[Row]) -> None:
        self._table, self._settings = table, settings
        self._values: dict[str, list[Any]] = {}
        for name, value in itertools.chain.from_iterable(row.items() for row in fields):
            self._values.setdefault(name, []).extend(filter(is_filled, _items(value) or [value]))
        self._columns = Columns([dict.fromkeys(self._values)])
        outers = dict.fromkeys(filter(None, map(_outer, self._values)))
        self.objects = [pair for outer in outers if (pair := self._in_object(outer))]
        """Objects that each hold a reply."""

    def pairs(self, responses: Sequence[str], named: Sequence[str] | None) -> list[ReplyColumns]:
        responses, labels = list(map(self._named, responses)), list(map(self._named, named or ()))
        if len(set(responses)) < len(responses):
            raise InputError("a column is given to --response twice, so its replies would count twice")
        if not responses:
            beside = {_outer(pair.response): pair.response for pair in self.objects}
            is_beside = labels and all(_outer(label) in beside for label in labels)
            responses = [beside[_outer(label)] for label in labels] if is_beside else self._responses()
        if named is None:
            return [ReplyColumns(each, None) for each in responses]
        if not labels:
            return [ReplyColumns(each, self._label_of(each, alone=len(responses) == 1)) for each in responses]
        if len(labels) != len(responses):
            raise InputError(
                f"the replies are in {_listed(responses)}, and the labels in {_listed(labels)}. Give one --label for "
                "each --response, in the same order."
            )
        return list(map(ReplyColumns, responses, labels))

    def unused(self, pairs: Sequence[ReplyColumns]) -> list[str]:
        return [name for name in self._values if self._holds_labels(name) and all(name not in pair for pair in pairs)]

    def _named(self, name: str) -> str:
        found = name if name in self._values else self._columns.first(name)
        if found is None:
            inner = [each for each in self._values if each.startswith(f"{name}.")]
            raise InputError(
                f"'{name}' holds objects. Name one of their fields: {_listed(inner)}."
                if inner
                else unknown_name("column", name, self._values)
            )
        return found

    def _responses(self) -> list[str]:
        if (usual := self._columns.first(*RESPONSE_NAMES)) and self._values[usual]:
            return [usual]
        likely = list(filter(None, map(self._columns.first, {*OF_A_MODEL, *_OF_SEVERAL})))
        if any(pair.label for pair in self.objects):
            return [pair.response for pair in self.objects]
        if len(likely) == 1 or usual:
            return [usual or likely[0]]
        if len(self.objects) > 1:  # Without a label, a lone object with a `solution` is more likely the gold.
            return [pair.response for pair in self.objects]
        raise InputError(
            f"found no replies among {_listed(list(self._values))}. Name each column of them with --response COLUMN."
        )

    def _in_object(self, outer: str) -> ReplyColumns | None:
        """An object holds a reply if one of its texts is named as one, or if it is one text beside a label."""
        own = {plain_name(name.rpartition(".")[2]): name for name in self._values if _outer(name) == outer}
        if own.keys() & {"question", "prompt", "problem"}:  # It describes the task, as verl's `extra_info` does.
            return None
        texts = [name for name in own.values() if self._holds_text(name)]
        labels = self._labels_in(outer)
        label = labels[0] if len(labels) == 1 else None
        named = [own[each] for each in _IN_AN_OBJECT if own.get(each) in texts]
        is_gold = plain_name(outer) in itertools.chain(*ANSWER_RANKS[:-1])
        found = named or (texts if label and len(texts) == 1 else [])
        return ReplyColumns(found[0], label) if found and not is_gold else None

    def _label_of(self, response: str, *, alone: bool) -> str | None:
        """The column of a reply's label: in its own object, or anywhere on a row that has one reply."""
        outer = _outer(response)
        found = self._labels_in(outer) if outer else []
        if not found and alone and (found := self._labels_in("")):
            found = [name for name in found if name != self._gold(response)]
        if len(found) > 1:
            raise InputError(f"the labels could be in any of {_listed(found)}. Choose with --label COLUMN.")
        return next(iter(found), None)

    def _labels_in(self, outer: str) -> list[str]:
        """The columns that are named as labels and hold them. A column such as `truncated` only holds them."""
        own = {name: words_of(name.removeprefix(outer)) for name in self._values if _outer(name) == outer}
        named = [name for name, words in own.items() if words & _OF_A_LABEL and not words & _OF_A_GOLD]
        return list(filter(self._holds_labels, named))

    def _gold(self, response: str) -> str | None:
        """`label` or `correct` is the task's answer in a file that has no other."""
        with suppress(InputError):
            return getattr(TaskRows(self._table, self._settings, None, response).schema, "answer", None)
        return self._settings.answer

    def _holds_labels(self, name: str) -> bool:
        """Most values are enough, so that a mistyped one is reported and does not hide the column."""
        return 2 * sum(_label(value) is not None for value in self._values[name]) > len(self._values[name])

    def _holds_text(self, name: str) -> bool:
        return any(isinstance(value, str | list) for value in self._values[name]) and not self._holds_labels(name)


def _outer(name: str) -> str:
    return name.rpartition(".")[0]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:30])


def _label(value: Any) -> bool | None:
    return _LABELS.get(str(value).strip().casefold()) if isinstance(value, str | int | float) else None


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def _items(value: Any) -> list[Any] | None:
    """The items of a list of replies or labels. A list of messages is one reply."""
    return value if isinstance(value, list) and not any(map(_is_message, value)) else None


def _fields(row: Mapping[str, Any], depth: int = _MAX_DEPTH) -> Row:
    """Each value under its dotted name. A list of objects gives a list for each of their fields."""
    found: Row = {}
    for name, value in row.items():
        if depth and isinstance(value, dict) and value and not _is_message(value):
            found |= {f"{name}.{key}": each for key, each in _fields(value, depth - 1).items()}
        elif depth and (items := _items(value)) and all(isinstance(each, dict) for each in items):
            inner = [_fields(each, depth - 1) for each in items]
            keys = dict.fromkeys(itertools.chain(*inner))
            found |= {f"{name}.{key}": [each.get(key) for each in inner] for key in keys}
        else:
            found[name] = value
    return found


def _unpacked(rows: list[Row], responses: Sequence[str]) -> list[Row]:
    """A sheet holds lists and objects as text. A column is read as those only if all its cells are.

    A reply may itself be written in JSON, so a column that is named as one reply stays text.
    """
    texts = {*_IN_AN_OBJECT, *map(plain_name, responses)} - {*_OF_SEVERAL}
    packed = [
        name
        for name in dict.fromkeys(itertools.chain(*rows))
        if plain_name(name.rpartition(".")[2]) not in texts and plain_name(name) not in texts
        if all(isinstance(structured(row[name]), list | dict) for row in rows if is_filled(row.get(name)))
    ]
    return [row | {name: structured(row[name]) for name in packed if name in row} for row in rows]


def _replies(fields: Row, pair: ReplyColumns, where: str) -> Iterator[tuple[str, Any, bool | None]]:
    """The column, the text and the label of each of a row's replies in one column."""
    reply, label = fields.get(pair.response), fields.get(pair.label or "")
    replies = _items(reply) or [reply]
    labels = _items(label) or ([label] if is_filled(label) else [None] * len(replies))
    if len(labels) != len(replies):
        raise InputError(
            f"{where}: '{pair.response}' has {len(replies)} replies, and '{pair.label}' has {len(labels)} labels. "
            "Give each reply a label, or null."
        )
    for number, (text, written) in enumerate(zip(replies, labels, strict=True)):
        if is_filled(written) and _label(written) is None:
            raise InputError(
                f"{where}: '{pair.label}' is {written!r:.60}, which is no label. Write "
                f"{', '.join(map('/'.join, _SPELLINGS))}, or leave it blank."
            )
        yield pair.response + f"[{number}]" * (len(replies) > 1), text, _label(written)


def _without(row: Mapping[str, Any], hidden: set[str], outer: str = "") -> Row:
    kept: Row = {}
    for name, value in row.items():
        if not any(each.startswith(f"{outer}{name}.") for each in hidden):
            kept |= {} if f"{outer}{name}" in hidden else {name: value}
        elif isinstance(value, dict) and (rest := _without(value, hidden, f"{outer}{name}.")):
            kept[name] = rest
    return kept
