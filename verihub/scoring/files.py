"""Grade replies that were sampled elsewhere."""

import asyncio
import itertools
import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.messages import as_reply, reply_of
from verihub.core.protocols import Verifier
from verihub.core.types import Reply, Task, Verdict
from verihub.core.ungraded import Floor
from verihub.data.cells.values import answer_text
from verihub.data.formats.tables import Table, cell
from verihub.data.left_out import LeftOut, Unusable
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import TaskRows

logger = logging.getLogger(__name__)

_IN_FLIGHT = 256
_REPLIES_THAT_SHOW_A_FORMAT = 200

Vet = Callable[[Sequence[Task]], None]
"""A check that is given the first tasks before any reply is graded. It raises to refuse the verifier."""


async def score_file(
    path: Path | Table, verifier: Verifier, settings: SchemaSettings, response: str = "", vet: Vet = lambda tasks: None
) -> AsyncIterator[Verdict]:
    """Yields a verdict for each row, in order. The whole file is read first, so bad input fails before any output.

    A reply that broke its checker gets the worst reward of the file, so the rows from there on wait for the last.
    """
    floor, held = Floor(), list[Verdict]()
    async for verdict, lowest in _verdicts(path, verifier, settings, response, vet):
        floor.lowered([verdict], lowest)
        if held or not verdict.graded:
            held.append(verdict)
        else:
            yield verdict
    for verdict in floor.lowered(held):
        yield verdict


async def _verdicts(
    path: Path | Table, verifier: Verifier, settings: SchemaSettings, response: str, vet: Vet
) -> AsyncIterator[tuple[Verdict, float]]:
    rows = TaskRows(path, settings, verifier, response)
    faults = [task for task, _ in tasks_and_replies(rows) if isinstance(task, Unusable)]
    if faults and 2 * len(faults) >= len(rows.table):  # So many show a misread file.
        raise InputError(f"{faults[0]} ({len(faults)} of {len(rows.table)} rows cannot be graded)")
    vet([task for task, _ in itertools.islice(tasks_and_replies(rows), _IN_FLIGHT) if isinstance(task, Task)])
    await verifier.start()
    unread: list[tuple[Task, str]] = []
    missed = 0

    groups = _Groups(verifier, rows) if verifier.takes_group else None

    async def score(index: int, task: Task | LeftOut | Unusable, reply: str) -> tuple[Verdict, float]:
        nonlocal missed
        if isinstance(task, LeftOut):
            return Verdict.error(f"the row is no task, since {task}"), math.inf
        if isinstance(task, Unusable):
            return Verdict.error(str(task)), math.inf
        verdict = await groups.verdict(index) if groups else (await verifier.verdicts(task, [reply]))[0]
        if verdict.correct is False and verdict.extracted is None:
            missed += 1
            if len(unread) < _REPLIES_THAT_SHOW_A_FORMAT:
                unread.append((task, reply))
        is_mismatch = verdict.correct is False and verdict.extracted and verifier.reads_only_answer
        if is_mismatch and (doubt := verifier.doubt(task)):
            return Verdict.error(f"the reply may be right, since {doubt}"), math.inf
        return verdict, math.inf if verdict.graded else await verifier.ungraded_reward(task)

    pending: deque[asyncio.Task[tuple[Verdict, float]]] = deque()
    for index, (task, reply) in enumerate(tasks_and_replies(rows)):
        pending.append(asyncio.create_task(score(index, task, reply)))
        if len(pending) >= _IN_FLIGHT:
            yield await pending.popleft()
    while pending:
        yield await pending.popleft()
    if 2 * missed > len(rows.table) and (advice := verifier.advice(unread)):
        logger.warning("%d of %d replies have no answer in the verifier's format. %s", missed, len(rows.table), advice)


class _Groups:
    """The rows of each task, wherever they stand in the file. A group is graded when its first row is asked for."""

    def __init__(self, verifier: Verifier, rows: TaskRows) -> None:
        self._verifier = verifier
        self._places: dict[int, tuple[str, int]] = {}
        self._replies: dict[str, list[Reply]] = {}
        self._graded: dict[str, asyncio.Task[list[Verdict]]] = {}
        for index, (task, text) in enumerate(tasks_and_replies(rows)):
            if isinstance(task, Task):
                # Without a prompt, only the other columns tell two tasks with one answer apart.
                of_reply = (rows.response, "completion_ids")
                shown = task.prompt or [each for each in task.info.items() if each[0] not in of_reply]
                group = self._replies.setdefault(key := repr((shown, task.context, task.tools, task.answer)), [])
                self._places[index] = key, len(group)
                group.append(reply := as_reply(task, text))
                reply.task = task

    async def verdict(self, index: int) -> Verdict:
        key, place = self._places[index]
        if replies := self._replies.pop(key, None):
            assert replies[0].task
            self._graded[key] = asyncio.create_task(self._verifier.verdicts(replies[0].task, replies))
        return (await self._graded[key])[place]


def tasks_and_replies(rows: TaskRows) -> Iterator[tuple[Task | LeftOut | Unusable, str]]:
    for index, row in enumerate(rows.table):
        reply = cell(row, str(rows.response))
        reply = [reply] if isinstance(reply, dict) and "role" in reply else reply
        is_chat = isinstance(reply, list) and bool(reply) and isinstance(reply[-1], dict)
        if not is_chat and isinstance(reply, list) and len(reply) == 1:
            [reply] = reply
        if not is_chat and not isinstance(reply, str | int | float):
            where = rows.table.locate(index)
            yield (
                Unusable(f"{where}: the reply ('{rows.response}') is missing or is not text. For none, write \"\"."),
                "",
            )
            continue
        try:
            task: Task | LeftOut | Unusable = rows.task(index, row)
        except LeftOut as reason:
            task = reason
        except Unusable as fault:
            task = Unusable(f"{rows.table.locate(index)}: {fault}.")
        if not isinstance(task, Task):
            yield task, ""
            continue
        tokens = ids if isinstance(ids := row.get("completion_ids"), list) else []
        said = reply if is_chat or isinstance(reply, str) else answer_text(reply) or ""
        try:
            if is_chat or tokens:
                said = reply_of(task, said if is_chat else [{"content": said}], tokens)
        except InputError as error:
            task, said = Unusable(f"{rows.table.locate(index)}: {error}"), ""
        yield task, said
