"""The replies to compare on: those of a file, or the held-out ones of a run or an evaluation."""

import functools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from verihub.auditing.execution import refuse_if_seen_executing
from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.core.runfolder import RunFolder
from verihub.core.types import Task, Verdict
from verihub.data.labelled import RESPONSE, LabelledReplies
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import TaskRows
from verihub.evaluation.folder import EvalFolder
from verihub.evaluation.rescore import open_saved
from verihub.scoring.files import score_file, tasks_and_replies
from verihub.scoring.regrading import regraded

_TASKS_TO_VET_ON = 256


class Case(NamedTuple):
    """One reply."""

    where: str
    task: str
    """A key that is the same for all replies to one task."""
    prompt: str
    answer: str | None
    reply: str
    label: bool | None = None


class Source(Protocol):
    cases: list[Case]
    notes: list[str]
    """What was guessed or left out in reading it."""

    def vet(self, role: str, entry: Mapping[str, Any]) -> None:
        """Refuse a function that executes replies."""

    def verdicts(self, verifier: Verifier, on_ready: Callable[[], None]) -> AsyncIterator[Verdict]:
        """A verdict for each case, in order. `on_ready` is called when reading ends and grading begins."""


class FileSource:
    """The replies in a file. `reader` reads the tasks for showing and vetting, and each verifier reads them again."""

    def __init__(self, table: LabelledReplies, settings: SchemaSettings, reader: Verifier) -> None:
        self._table, self._settings = table, settings
        rows = TaskRows(table, settings, reader, RESPONSE)
        self.cases: list[Case] = []
        self._tasks: dict[str, Task] = {}
        for index, (task, reply) in enumerate(tasks_and_replies(rows)):
            where, label = table.place(index), table.labels[index]
            if isinstance(task, Task):
                columns = [each for each in task.info.items() if each[0] != RESPONSE]
                key = repr((task.context, task.prompt, task.answer) if task.prompt or task.answer else columns)
                self._tasks.setdefault(key, task)
                self.cases.append(Case(where, key, task.prompt, task.answer, str(reply), label))
            else:
                reply = str(table[index][RESPONSE] or "")
                self.cases.append(Case(where, f"row {table.origins[index][0]}", "", None, reply, label))
        self.notes = [f"The replies are in {', '.join(repr(pair.response) for pair in table.pairs)}."]
        if gold := getattr(rows.schema, "answer", None):
            self.notes[0] += f" The golds are in '{gold}'."
        if gold and not any(case.prompt for case in self.cases):
            self.notes.append("No prompt was found, so replies with the same gold count as replies to one task.")

    def vet(self, role: str, entry: Mapping[str, Any]) -> None:
        tasks = list(self._tasks.values())[:_TASKS_TO_VET_ON]
        refuse_if_seen_executing(str(self._table.path), role, entry, lambda: tasks)

    def verdicts(self, verifier: Verifier, on_ready: Callable[[], None]) -> AsyncIterator[Verdict]:
        return score_file(self._table, verifier, self._settings, RESPONSE, lambda _: on_ready())


class SavedSource:
    def __init__(self, folder: Path, only: Sequence[str], step: int | None, cleanup: ExitStack) -> None:
        if not (EvalFolder(folder).manifest.exists() or RunFolder(folder).manifest.exists()):
            raise InputError(f"{folder} holds neither an evaluation nor a training run. Name a file of replies in it.")
        saved = open_saved(folder, only, step)
        self.envs = saved.environments(only, cleanup)
        groups = [group for group in saved.groups if group[0]["env"] in self.envs]
        # A group's first line may hold its task, so the replies that no verifier sees stay in the groups.
        self._groups = [group for group in groups if any(each["graded"] for each in group)]
        self.cases = [
            Case(f"{task}, reply {number}", task, each["prompt"], each["answer"], each["reply"])
            for group in self._groups
            for task in [f"{group[0]['env']}, task {group[0]['index']}"]
            for number, each in enumerate(group, 1)
            if each["graded"]
        ]
        self.env_of = [each["env"] for group in self._groups for each in group if each["graded"]]
        """The environment of each case."""
        self.notes = [f"The replies are those of {saved.manifest['settings']['model']} to {', '.join(self.envs)}."]
        if unseen := sum(map(len, groups)) - len(self.cases):
            self.notes.append(f"{unseen:,} more were cut off or never finished, so no verifier is given them.")
        if not self.cases:
            raise InputError(f"{folder} has no reply to grade: {unseen} were cut off or never finished")

    def vet(self, role: str, entry: Mapping[str, Any], only: str | None = None) -> None:
        for env in [self.envs[only]] if only else self.envs.values():
            refuse_if_seen_executing(env.id, role, entry, functools.partial(env.tasks, "all"))

    async def verdicts(
        self, verifier: Verifier, on_ready: Callable[[], None], only: str | None = None
    ) -> AsyncIterator[Verdict]:
        groups = [group for group in self._groups if only in (None, group[0]["env"])]
        for group in groups:  # Loading the tasks is no part of a verifier's time.
            self.envs[group[0]["env"]].task_of(group[0])
        on_ready()
        async for records in regraded(groups, self.envs, verifier):
            for each in records:
                if each["graded"]:
                    fields = {name: each[name] for name in ("status", "reward", "correct", "extracted", "reason")}
                    yield Verdict(**fields, graded=not each.get("ungradable"))
