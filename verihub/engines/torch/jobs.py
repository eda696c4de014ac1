"""A request as the torch engine works on it. Its replies outlive the batch that they began in."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from verihub.core.types import Request, Turn
from verihub.engines.replies import GrowingReply


@dataclass(eq=False, slots=True)
class Call:
    results: asyncio.Queue[tuple[int, list[Turn]] | Exception] = field(default_factory=asyncio.Queue)


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    call: Call
    position: int
    request: Request
    replies: list[GrowingReply]

    @property
    def is_begun(self) -> bool:
        return self.replies[0].is_begun

    @property
    def rows(self) -> int:
        """Its replies that have not ended."""
        return sum(not reply.finished for reply in self.replies)

    def parts(self) -> list["Part"]:
        """Once begun, each reply that is left goes on from a prompt of its own: all that it has read and written."""
        if not self.is_begun:
            return [Part(self, self.request, self.replies)]
        each = replace(self.request, n=1, is_later_turn=False)
        return [
            Part(self, replace(each, prompt=reply.so_far, episodes=each.episodes[at : at + 1]), [reply])
            for at, reply in enumerate(self.replies)
            if not reply.finished
        ]

    def finish(self) -> None:
        self.call.results.put_nowait((self.position, [reply.turn() for reply in self.replies]))


@dataclass(frozen=True, slots=True)
class Part:
    """Replies that go on from the same tokens."""

    job: Job
    request: Request
    replies: list[GrowingReply]


def rows_of(jobs: Iterable[Job]) -> int:
    return sum(job.rows for job in jobs)
