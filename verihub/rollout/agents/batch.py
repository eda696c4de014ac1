"""What the agents' episodes of one batch share: a server, the engine's first batch, and the watch for a bug."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from verihub.core.aio import to_the_end
from verihub.core.errors import VerifierError
from verihub.core.types import EpisodeKey, Request, Turn
from verihub.rollout.agents.failures import MAX_IN_A_ROW, AgentEnding, AgentHistory, got_further

if TYPE_CHECKING:
    from verihub.rollout.agents.server import AgentServer

MAX_RUNNING = 2048
"""The most agents that run at once. Each has a thread."""
_QUIET_SECONDS = 1.0
"""Once no first call has come for this long, the batch is sent without the missing ones."""

Generate = Callable[[Sequence[Request]], AsyncIterator[tuple[int, list[Turn]]]]
Trial = Callable[[], Awaitable[list[AgentEnding]]]


class _FirstCalls:
    """The episodes' first calls. They go to the engine together, in an order that does not depend on timing."""

    def __init__(self, generate: Generate) -> None:
        self._generate = generate
        self.awaited: set[EpisodeKey] = set()
        self.is_sent = False
        self._waiting: list[tuple[Request, asyncio.Future[Turn]]] = []
        self._has_news = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    def stop_awaiting(self, episode: EpisodeKey) -> None:
        self.awaited.discard(episode)
        self._has_news.set()

    async def sample(self, request: Request) -> Turn:
        self._waiting.append((request, turn := asyncio.Future[Turn]()))
        self.stop_awaiting(request.episodes[0])
        sender = self._sender = self._sender or asyncio.create_task(self._send())
        try:
            return await turn
        finally:
            # An engine that shares the learner's weights must be idle by the time the last episode ends.
            if all(each.done() for _, each in self._waiting):
                self.is_sent = True
                if any(each.cancelled() for _, each in self._waiting):
                    sender.cancel()
                await to_the_end(asyncio.wait([sender]))

    async def _send(self) -> None:
        while self.awaited and self._has_news.is_set():
            self._has_news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _QUIET_SECONDS)
        self.is_sent = True
        waiting = sorted(self._waiting, key=lambda each: (each[0].episodes, each[0].seed))
        try:
            async for index, [turn] in self._generate([request for request, _ in waiting]):
                if not waiting[index][1].done():
                    waiting[index][1].set_result(turn)
        except Exception as error:
            for _, future in waiting:
                if not future.done():
                    future.set_exception(error)


class AgentBatch:
    def __init__(self, generate: Generate, histories: Mapping[str, AgentHistory], slots: asyncio.Semaphore) -> None:
        self._generate, self.histories, self.slots = generate, histories, slots
        self._first = _FirstCalls(generate)
        self._open: Counter[str] = Counter()
        self._endings: dict[str, list[AgentEnding]] = defaultdict(list)
        self._is_cleared: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.server: AgentServer

    def expect(self, env: str, episodes: Sequence[EpisodeKey]) -> None:
        self._open[env] += len(episodes)
        self._first.awaited.update(episodes)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        if not self._open:
            yield
            return
        from verihub.rollout.agents.server import AgentServer

        self.server = AgentServer()
        try:
            yield
        finally:
            await to_the_end(asyncio.to_thread(self.server.close))

    async def sample(self, episode: EpisodeKey, request: Request) -> Turn:
        request = replace(request, episodes=(episode,))
        if not self._first.is_sent:
            return await self._first.sample(request)
        [(_, [turn])] = [each async for each in self._generate([replace(request, is_later_turn=True)])]
        return turn

    async def check(self, env: str, episode: EpisodeKey, ending: AgentEnding, trial: Trial) -> None:
        """Raises if the agent fails in every episode. So a failure waits here for one that works, or for the last."""
        self._first.stop_awaiting(episode)
        self._open[env] -= 1
        self._endings[env].append(ending)
        history, is_cleared = self.histories[env], self._is_cleared[env]
        if ending.kind == "returned":
            history.has_worked, history.failed_in_a_row = True, 0
            is_cleared.set()
        elif not (self._open[env] or is_cleared.is_set()):
            await _require_no_bug(env, self._endings[env], history, trial)
            is_cleared.set()
        elif ending.kind != "stopped" and not history.has_worked:
            await is_cleared.wait()


async def _require_no_bug(env: str, endings: Sequence[AgentEnding], history: AgentHistory, trial: Trial) -> None:
    """Raise if a batch in which no episode worked shows a bug in the agent, and not just a weak policy."""
    failed = [each for each in endings if each.kind != "stopped"]
    crashes = [each for each in failed if each.kind == "crashed"]
    history.failed_in_a_row += len(failed)
    if 2 * len(failed) < len(endings):
        return
    is_hopeless = history.failed_in_a_row >= MAX_IN_A_ROW
    if is_hopeless or not (history.has_worked or (crashes and got_further(await trial(), crashes))):
        cause = max(failed, key=lambda each: each.reached)
        advice = " If the policy's replies are the cause, catch that in the agent and return a wrong answer."
        raise VerifierError(
            f"{env}: the agent failed in {history.failed_in_a_row} episodes, and finished none: "
            f"{cause.reason.removesuffix('.')}.{advice * bool(crashes)}"
        )
