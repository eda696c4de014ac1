"""Track the open episodes: limit their number, expire idle ones, and answer steps that are sent again."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from verihub.core.hashing import digest
from verihub.interop.server.hub import Hub
from verihub.interop.server.messages import Refusal, Reset, State, Step, StepResponse
from verihub.interop.server.served_episode import ServedEpisode, tools_before_reset

_SECONDS_BETWEEN_SWEEPS = 1.0

Work = Callable[[ServedEpisode], Awaitable[StepResponse]]


@dataclass
class _Attempt:
    """One run of a step. It goes on if its caller leaves, and all who send that step get its one answer."""

    action_hash: str
    answer: asyncio.Task[StepResponse | Refusal]
    is_delivered: bool = False

    async def outcome(self) -> StepResponse | Refusal:
        await asyncio.wait([self.answer])
        if self.answer.cancelled():
            return Refusal(409, "the episode was reset during this step")
        return self.answer.result()


@dataclass
class _Held:
    """An episode that is known by its id: one that is played over HTTP, or an MCP session's."""

    episode: ServedEpisode
    used_at: float = field(default_factory=time.monotonic)
    last: _Attempt | None = None
    by_id: dict[str, _Attempt] = field(default_factory=dict)

    @property
    def is_busy(self) -> bool:
        return self.last is not None and not self.last.answer.done()

    def earlier(self, request_id: str | None, action_hash: str) -> _Attempt | None:
        """Find the attempt that a request repeats. Without an id, that is an unanswered one with the same action."""
        if request_id is None:
            last = self.last
            return last if last and not last.is_delivered and last.action_hash == action_hash else None
        if (attempt := self.by_id.get(request_id)) and attempt.action_hash != action_hash:
            raise Refusal(409, "that `request_id` was used for another action. Give each step its own.")
        return attempt


class OpenEpisodes:
    """Every open episode, so that each is closed whichever way it is left."""

    def __init__(self, hub: Hub, limit: int, idle_seconds: float) -> None:
        self._hub, self._limit, self._idle_seconds = hub, limit, idle_seconds
        self._open: OrderedDict[str, _Held] = OrderedDict()
        """The open episodes by id, with the longest idle first."""
        self._ended: OrderedDict[str, _Held] = OrderedDict()
        """Ended episodes, kept in case their last step is resent. They do not count towards the limit."""
        self._places_elsewhere = 0
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeper.cancel()
            for episode_id in list(self._open):
                self._drop(episode_id)
            await asyncio.gather(*self._closing)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(self._idle_seconds, _SECONDS_BETWEEN_SWEEPS))
            self._expire()

    def _expire(self) -> None:
        oldest, idle = time.monotonic() - self._idle_seconds, []
        for episodes in (self._open, self._ended):
            for episode_id, held in episodes.items():
                if held.used_at >= oldest:
                    break
                idle += [] if held.is_busy else [episode_id]
        for episode_id in idle:
            self._drop(episode_id)

    def _drop(self, episode_id: str) -> asyncio.Task[None] | None:
        self._ended.pop(episode_id, None)
        held = self._open.pop(episode_id, None)
        return self.close(held.episode, held.last.answer if held.last else None) if held else None

    def close(
        self, episode: ServedEpisode, step: asyncio.Task[StepResponse | Refusal] | None = None
    ) -> asyncio.Task[None]:
        """Close an episode in a task that the server awaits before it stops. A step in progress is cancelled."""

        async def close() -> None:
            if step and step.cancel():
                await asyncio.wait([step])
            await episode.close()

        self._closing.add(closing := asyncio.create_task(close()))
        closing.add_done_callback(self._closing.discard)
        return closing

    @contextmanager
    def place(self) -> Iterator[None]:
        """Reserve room for one episode, on behalf of a socket or of an episode that is opening."""
        self._expire()
        if len(self._open) + self._places_elsewhere >= self._limit:
            raise Refusal(429, f"{self._limit:,} episodes are open, which is the limit. Try again later.")
        self._places_elsewhere += 1
        try:
            yield
        finally:
            self._places_elsewhere -= 1

    async def reset(self, asked: Reset) -> StepResponse:
        episode = await ServedEpisode.draw(self._hub, asked)
        await self.end(episode.id)
        with self.place():
            opening = await episode.open()
        self._drop(episode.id)  # Another reset may have taken the id meanwhile.
        self._open[episode.id] = _Held(episode)
        return opening

    async def begin(self, asked: Reset) -> str:
        """Add a new episode and return its id. Its interaction opens only when it is first used."""
        episode = await ServedEpisode.draw(self._hub, asked.model_copy(update={"episode_id": None}))
        with self.place():
            self._open[episode.id] = _Held(episode)
        return episode.id

    async def end(self, episode_id: str) -> None:
        if closing := self._drop(episode_id):
            await asyncio.shield(closing)

    def is_open(self, episode_id: str) -> bool:
        return episode_id in self._open

    def episode(self, episode_id: str) -> ServedEpisode:
        if (episode := self._find(episode_id).episode).is_over:
            raise self._not_open()
        return episode

    def _find(self, episode_id: str | None) -> _Held:
        self._expire()
        if episode_id is None and len(self._open) == 1:
            episode_id = next(iter(self._open))
        if episode_id is None:
            raise Refusal(422, "give the `episode_id` that /reset returned")
        if not (held := self._open.get(episode_id) or self._ended.get(episode_id)):
            raise self._not_open()
        return held

    def _not_open(self) -> Refusal:
        return Refusal(404, f"no such episode is open. It is over, or was idle for {self._idle_seconds:g} s.")

    def state(self, episode_id: str | None) -> State:
        self._expire()
        return State() if episode_id is None and len(self._open) != 1 else self._find(episode_id).episode.state

    async def step(self, request: Step, has_left: Callable[[], Awaitable[bool]] | None = None) -> StepResponse:
        """`has_left` tells whether the caller has stopped waiting for the answer."""
        action, request_id = request.action, request.request_id
        if action.type == "list_tools":
            if request.episode_id is None and not self._open:
                return await tools_before_reset(self._hub)
            return await self._find(request.episode_id).episode.step(action)
        held, action_hash = self._find(request.episode_id), digest(action.said)
        attempt = held.earlier(request_id, action_hash)
        attempt = attempt or self._attempt(held, lambda episode: episode.step(action), action_hash, request_id)
        answer = await attempt.outcome()
        attempt.is_delivered |= not (has_left and await has_left())
        is_settled = held.last is attempt and attempt.is_delivered and not held.by_id
        if is_settled and self._ended.get(held.episode.id) is held:
            del self._ended[held.episode.id]
        return _unless_refused(answer)

    async def in_turn(self, episode_id: str, work: Work) -> StepResponse:
        """Do `work` after the step in progress, since an MCP client sends all of a message's calls at once."""
        held = self._find(episode_id)
        while held.last and held.is_busy:
            await held.last.outcome()
        if self._open.get(episode_id) is not held:
            raise self._not_open()
        return _unless_refused(await self._attempt(held, work).outcome())

    def _attempt(self, held: _Held, work: Work, action_hash: str = "", request_id: str | None = None) -> _Attempt:
        if held.is_busy:
            raise Refusal(409, "another step of this episode is in progress")
        if held.episode.is_over:
            raise self._not_open()
        held.last = _Attempt(action_hash, asyncio.create_task(self._run(held, work, request_id)))
        if request_id is not None:
            held.by_id[request_id] = held.last
        return held.last

    async def _run(self, held: _Held, work: Work, request_id: str | None) -> StepResponse | Refusal:
        episode = held.episode
        try:
            return await work(episode)
        except Refusal as refusal:
            if not episode.is_over:  # Nothing ran that must not run again, so a resend is a new attempt.
                held.last = None
                held.by_id.pop(request_id or "", None)
            return refusal
        finally:
            if self._open.get(episode.id) is held:
                held.used_at = time.monotonic()
                (self._ended if episode.is_over else self._open)[episode.id] = self._open.pop(episode.id)
                if len(self._ended) > self._limit:
                    self._ended.popitem(last=False)


def _unless_refused(answer: StepResponse | Refusal) -> StepResponse:
    if isinstance(answer, Refusal):
        raise Refusal(answer.status, str(answer))
    return answer
