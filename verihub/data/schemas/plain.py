"""A prompt and an answer: GSM8K, MATH, verl's parquet, chat messages, and most files of people's own."""

import functools
import re
from contextlib import suppress
from typing import Any

from verihub.core.errors import InputError
from verihub.core.types import Message, Task
from verihub.data.cells.columns import ANSWER_RANKS, PROMPT_RANKS, Columns
from verihub.data.cells.golds import IS_LIST, Golds, meaning, truth_beside
from verihub.data.cells.passages import (
    Passages,
    as_text,
    find_passages,
    flag_of,
    is_a_label,
    only_prose,
    picture_flags,
    with_passages,
)
from verihub.data.cells.values import messages
from verihub.data.formats.tables import Row, cell, is_filled, plain_name
from verihub.data.left_out import LeftOut
from verihub.data.schemas.base import Layout, Schema

_FIELD = re.compile(r"\{([^{}]+)\}")
_NO_PROMPT = Message(role="user", content="")


class Plain(Schema):
    """A prompt and an answer. Other schemas extend this one, by naming their own columns or by changing the task."""

    name = "prompt and answer"
    prompt_names: tuple[str, ...] = ()
    answer_names: tuple[str, ...] | None = None

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        columns, settings = layout.columns, layout.settings
        template = settings.prompt if isinstance(settings.prompt, str) else ""
        self._fields = {name for name in _FIELD.findall(template) if columns.first(name)}
        self._listed = list(map(self._named, settings.prompt)) if isinstance(settings.prompt, list) else []
        self.prompt = template if self._fields else self._prompt_column()
        if settings.answer:
            self.answer: str | None = columns.named(settings.answer)
        elif self.answer_names is not None:
            self.answer = columns.first(*self.answer_names)
        else:
            self.answer = self._answer_column()
        self._system = columns.first("system_prompt", "system")

    def _named(self, name: str) -> str:
        return self.layout.columns.first(name) or self.layout.all_columns.named(name)

    def _answer_column(self) -> str | None:
        columns = self.layout.columns
        ranks = [*ANSWER_RANKS, *([("a",)] if self.prompt in ("q", "Q") else [])]
        found = columns.choose("answer", ranks, meaning, [self.prompt, self.layout.response])
        is_lacking = found is None or not (columns.values(found) or self.layout.all_columns.values(found))
        if is_lacking and (named := columns.named_as_golds()) != self.layout.response:
            found = named or found
        if found and (truth := truth_beside(columns, found, self.prompt)):
            self.notes.append(
                f"The golds are in '{truth}'. '{found}' differs from it in some rows, as a model's answers would."
            )
            return truth
        return found

    def _prompt_column(self) -> str | None:
        columns, named = self.layout.columns, self.layout.settings.prompt
        if self._listed:  # The question is the one of them that is named as one.
            usual = Columns([dict.fromkeys(self._listed)]).first(*self.prompt_names, *sum(PROMPT_RANKS, ()))
            return usual or self._listed[-1]
        found = columns.named(str(named)) if named else columns.first(*self.prompt_names)
        found = found or columns.choose("prompt", PROMPT_RANKS, lambda value: value)
        if found is None and self.layout.response is None and not (found := only_prose(columns)):
            raise InputError(
                f"found no prompt column among {', '.join(f'{name!r:.40}' for name in columns.names[:30])}. If that "
                "is the header, name the column with --prompt COLUMN, or `prompt: COLUMN` under the entry's tasks."
            )
        return found

    @property
    def takes_passages(self) -> bool:
        """Whether columns beside the question are looked at. A schema that builds its own prompt knows its columns."""
        return type(self) is Plain or self.domain in ("choice", "open")

    @functools.cached_property
    def passages(self) -> Passages:
        if self._listed:
            at = self._listed.index(str(self.prompt))
            return Passages(self._listed[:at], self._listed[at + 1 :], [])
        if self.layout.settings.prompt or self.prompt is None or not self.takes_passages:
            return Passages([], [], [])
        found = self._find_passages()
        if found.before or found.after or not found.doubtful or not is_a_label(self.layout.columns, self.prompt):
            return found
        if (prose := only_prose(self.layout.columns)) in found.doubtful:  # A category alone asks nothing.
            return Passages([], [str(prose)], [name for name in found.doubtful if name != prose])
        if self.layout.response:
            return found
        raise InputError(
            f"'{self.prompt}' has only a few short values, as a category does, and the question may be in "
            f"{', '.join(map(repr, found.doubtful))}. Name its column with --prompt COLUMN, or `prompt: COLUMN` "
            "under the entry's tasks."
        )

    @functools.cached_property
    def _picture_flags(self) -> dict[str, bool]:
        return picture_flags(self.layout.columns)

    def doubt(self, row: Row) -> str | None:
        flag = next((name for name, mark in self._picture_flags.items() if flag_of(row.get(name)) is mark), None)
        return flag and f"'{flag}' says that it has a picture, which the policy is not shown"

    @property
    def doubtful(self) -> list[str]:
        """Columns that are not in the prompt, and that the policy may need."""
        if not self.layout.settings.prompt or self._fields or not self.takes_passages:
            return self.passages.doubtful
        return [name for names in self._find_passages() for name in names if name not in self._listed]

    def _find_passages(self) -> Passages:
        def said(row: Row) -> str:
            with suppress(InputError):
                return "\n".join(message["content"] for message in self._messages(row))
            return ""

        layout, prompt = self.layout, str(self.prompt)
        own = [prompt, self.answer, self._system, layout.response, *self.roles, *layout.settings.columns.values()]
        taken = {part for name in own if name for part in (name, name.partition(".")[0])}
        outer = prompt if prompt in layout.columns.names else prompt.partition(".")[0]
        return find_passages(layout.all_columns, outer, taken, said, self.answer, meaning)

    @property
    def found(self) -> dict[str, Any]:
        """The keys of an entry that name the columns which were chosen."""
        before, after, _ = self.passages
        prompt = [*before, self.prompt, *after] if before or after else self.prompt
        return {key: value for key, value in (("prompt", prompt), ("answer", self.answer)) if value}

    @property
    def _beside(self) -> list[str]:
        return [*self.passages.before, *self.passages.after]

    @property
    def only_columns(self) -> tuple[str, str] | None:
        """The columns of the prompt and of the answer, if a task's text comes from these two alone."""
        plain = type(self) is Plain and not (self._beside or self.layout.settings.columns or self._picture_flags)
        names = self.layout.columns.names
        return (str(self.prompt), str(self.answer)) if plain and self.prompt in names and self.answer in names else None

    @property
    def checked_columns(self) -> list[str] | None:
        """The file's columns that a task's prompt and answer come from. None if that could be any of them."""
        if type(self) is not Plain or self.layout.settings.columns:
            return None
        used = [*(self._fields or [self.prompt]), self.answer, self._system, *self._beside, *self._picture_flags]
        outer = {plain_name(part) for name in used if name for part in (name, name.partition(".")[0])}
        return [name for name in self.layout.table.names or () if plain_name(name) in outer] or None

    @functools.cached_property
    def golds(self) -> Golds:
        layout = self.layout
        return Golds(layout.table, layout.columns, self.answer, layout.gold_kind, layout.settings.decimal)

    def written_answer(self, value: Any) -> str | None:
        return self.golds.written(value)

    def read_answer(self, value: Any) -> str | None:
        return self.golds.read(value)

    def task(self, row: Row) -> Task:
        *context, last = self._messages(row)
        answer = self.read_answer(cell(row, self.answer)) if self.answer else None
        if last["role"] == "assistant" and context:  # A whole conversation, whose last reply is the reference.
            answer = answer or self.read_answer(last["content"])
            last = context.pop()
        if last["role"] != "user":
            raise InputError(f"the last message in '{self.prompt}' must be the user's, not the {last['role']}'s")
        if self._system and isinstance(system := cell(row, self._system), str) and system.strip() and not context:
            context = [Message(role="system", content=system.strip())]
        prompt = self._with_passages(row, last["content"], [*context, last])
        spellings = self.golds.alternatives(cell(row, self.answer)) if self.answer else []
        if self.golds.are_parts(spellings, prompt):
            raise LeftOut("its gold is a list, and the question may ask for all of its items")
        info = {**row, "accepted_answers": spellings} if len(spellings) > 1 else row
        if type(self) is Plain and self.answer and self.golds.is_list(cell(row, self.answer)):
            info = {**info, IS_LIST: True}
        return Task(prompt, answer, info, context=tuple(context))

    def question(self, row: Row) -> str:
        said = [message for message in self._messages(row) if message["role"] != "system"]
        while len(said) > 1 and said[-1]["role"] != "user":
            said.pop()
        return self._with_passages(row, "\n".join(message["content"] for message in said), said)

    def _with_passages(self, row: Row, prompt: str, said: list[Message]) -> str:
        if not self._beside:
            return prompt
        before, after = ([cell(row, name, None) for name in names] for names in self.passages[:2])
        return with_passages(prompt, "\n".join(each["content"] for each in said), before, after)

    def _messages(self, row: Row) -> list[Message]:
        def fill(field: re.Match[str]) -> str:
            if field[1] not in self._fields:
                return field[0]  # LaTeX has braces too.
            if (value := cell(row, field[1], None)) is None:
                raise InputError(f"the prompt needs '{field[1]}', which this row lacks")
            return as_text(value) if is_filled(value) else str(value)

        if self.prompt is None:
            return [_NO_PROMPT]
        value = _FIELD.sub(fill, self.prompt) if self._fields else self.prompt_value(row)
        return [_NO_PROMPT] if self.layout.response and not value else messages(value, self.prompt)

    def prompt_value(self, row: Row) -> Any:
        return cell(row, str(self.prompt), None)
