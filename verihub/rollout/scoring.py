"""Grade replies that were sampled elsewhere."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.core.types import Task, Verdict
from verihub.data.columns import ReplyColumns
from verihub.data.tables import open_table

_IN_FLIGHT = 256


async def score_file(
    path: Path, verifier: Verifier, response: str | None, answer: str | None
) -> AsyncIterator[Verdict]:
    """A verdict for each row, in order. The whole file is read first, so bad input fails before any output."""
    table = open_table(path)
    try:
        columns = ReplyColumns(list(itertools.islice(table, 100)), response, answer)
    except InputError as error:
        raise (error if str(path) in str(error) else InputError(f"{path}: {error}")) from None
    for index, row in enumerate(table):
        try:
            columns.task_and_reply(row)
        except InputError as error:
            raise InputError(f"{table.locate(index)}: {error}") from None
    await verifier.start()

    async def score(task: Task, reply: str) -> Verdict:
        return (await verifier.score_group(task, [reply]))[0]

    pending: deque[asyncio.Task[Verdict]] = deque()
    for row in table:
        pending.append(asyncio.create_task(score(*columns.task_and_reply(row))))
        if len(pending) >= _IN_FLIGHT:
            yield await pending.popleft()
    while pending:
        yield await pending.popleft()
