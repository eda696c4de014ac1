"""The tasks that a run has made. They are kept in its `pool` log, which a resume rewinds with the other logs."""

import random
from collections import defaultdict
from typing import NamedTuple

from verihub.core.runfolder import RunFolder, read_log
from verihub.core.transcripts import stored_task, task_fields
from verihub.core.types import Record, Task, TaskId

_NEEDED = ("step", "method", "kind", "env", "split", "index", "prompt", "task")


class Entry(NamedTuple):
    address: TaskId
    """The id of the task that this one came from, whose environment prompts and grades it."""
    task: Task
    step: int = 0


class Pool:
    def __init__(self, folder: RunFolder, method: str) -> None:
        self._folder, self._method = folder, method
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        """The tasks of each kind, the oldest first."""
        self._unsaved: list[Record] = []
        for line in read_log(folder.log_path("pool"), needs=_NEEDED):
            if line["method"] == method and (task := stored_task(line)):
                address = TaskId(line["env"], line["split"], line["index"], line.get("difficulty"))
                self.entries[line["kind"]].append(Entry(address, task, line["step"]))

    def __len__(self) -> int:
        return sum(map(len, self.entries.values()))

    def add(self, kind: str, entry: Entry, accuracy: float | None) -> None:
        self.entries[kind].append(entry)
        address, task, step = entry
        place = {"env": address.env, "split": address.split, "index": address.index, "difficulty": address.difficulty}
        line = {"step": step, "method": self._method, "kind": kind, **place, "accuracy": accuracy}
        self._unsaved.append({**line, "prompt": task.prompt, **task_fields(task)})

    def take(self, kind: str, count: int, step: int, rng: random.Random) -> list[Entry]:
        """That step's new tasks first, and then older ones. None comes twice."""
        entries = self.entries[kind]
        old = len(entries)
        while old and entries[old - 1].step == step:
            old -= 1
        new = rng.sample(entries[old:], min(count, len(entries) - old))
        return new + [entries[at] for at in rng.sample(range(old), min(count - len(new), old))]

    def save(self) -> None:
        if self._unsaved:
            self._folder.append("pool", self._unsaved)
            self._unsaved = []
