"""Verifiers and interactions on workers. Each worker holds those of every environment, with their own processes.

Grading is repeated when a worker is lost. A session stays on one worker, and is lost with it.
"""

import asyncio
import contextlib
import logging
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, NamedTuple

from verihub.core.errors import InputError, VerifierError, VerihubError, describe
from verihub.core.protocols import Interaction, Session, Verifier
from verihub.core.types import Conversation, FunctionCall, Task, ToolSchema, Verdict
from verihub.core.usercode import pack_functions, unpack_functions
from verihub.envs.environment import Environment
from verihub.envs.interactions import build_interaction
from verihub.trainer.workers.handles import Handle, P, T, WorkerLost, all_of
from verihub.trainer.workers.pool import WorkerPool
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import Entry, has_simulated_user, is_remote, rewritten, with_parts

logger = logging.getLogger(__name__)

MAX_SOURCE_BYTES = 32 << 20
_SECONDS_TO_STOP = 60


class InteractionEntries(NamedTuple):
    """The arguments of `build_interaction`."""

    interaction: Entry | None
    verifier: Entry
    tools: Sequence[Entry]


@dataclass(frozen=True)
class Shipment:
    """All that a worker is sent."""

    verifiers: Mapping[str, Entry]
    interactions: Mapping[str, InteractionEntries]
    sources: Mapping[str, Mapping[str, bytes]]
    """For each folder that an entry has as its `root`, the Python files in it."""
    functions: bytes
    """The pickled functions that a worker cannot import, such as a notebook's."""

    @classmethod
    def of(cls, envs: Mapping[str, Environment]) -> "Shipment":
        verifiers = {name: env.spec.verifier for name, env in envs.items() if not _stays_in_driver(env)}
        interactions = {
            name: InteractionEntries(env.spec.interaction, env.spec.verifier, env.spec.tools or ())
            for name, env in envs.items()
            if env.interaction and not has_simulated_user(env.spec.interaction)
        }
        entries = [part for entry in verifiers.values() for part in with_parts(entry)]
        entries += [entry for each in interactions.values() for entry in (each.interaction, *each.tools) if entry]
        roots = {str(entry["root"]) for entry in entries if entry.get("root")}
        return cls(verifiers, interactions, {root: read_sources(Path(root)) for root in roots}, pack_functions(entries))


def _stays_in_driver(env: Environment) -> bool:
    """Whether the verifier must stay in the driver, which has the learner and a judge's one copy, budget and key."""
    return bool(env.verifier.judges) or env.verifier.needs_policy or is_remote(env.spec.verifier)


def read_sources(root: Path) -> dict[str, bytes]:
    """The Python files in a user's folder and in the packages under it."""
    files, size, folders = {}, 0, [root]
    while folders:
        folder = folders.pop()
        folders += [marker.parent for marker in folder.glob("*/__init__.py") if not marker.parent.is_symlink()]
        for path in folder.glob("*.py"):
            if (size := size + path.stat().st_size) > MAX_SOURCE_BYTES:
                raise InputError(f"{root} holds over {MAX_SOURCE_BYTES >> 20} MiB of Python to send to the workers")
            files[str(path.relative_to(root))] = path.read_bytes()
    return files


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.unsent: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.unsent.append(record.getMessage())


@contextlib.contextmanager
def _failing_one_episode() -> Iterator[None]:
    """Turn an exception into a VerifierError, or it would end the worker and all its other episodes."""
    try:
        yield
    except VerihubError:
        raise
    except Exception as error:
        raise VerifierError(f"the interaction raised {describe(error)}") from error


class VerifierWorker:
    """Holds every environment's verifier and interaction in a worker process."""

    def __init__(self, shipment: Shipment) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="verihub-")
        roots = {root: self._place(root, files, str(n)) for n, (root, files) in enumerate(shipment.sources.items())}
        unpack_functions(shipment.functions, roots)

        def here(entry: Entry) -> Entry:
            return rewritten(
                entry, lambda each: each | {"root": roots[str(each["root"])]} if each.get("root") else each
            )

        self._verifiers = {env: build_verifier(here(entry)) for env, entry in shipment.verifiers.items()}
        self._interactions = {
            env: build_interaction(entry and here(entry), verifier, list(map(here, tools)))
            for env, (entry, verifier, tools) in shipment.interactions.items()
        }
        self._sessions: dict[str, Session] = {}
        self._warnings = _Warnings()
        logging.getLogger("verihub.envs").addHandler(self._warnings)

    def _place(self, root: str, files: Mapping[str, bytes], name: str) -> str:
        """The user's own folder if this node has it unchanged, so that its data files are found too. Else a copy."""
        if Path(root).is_dir() and read_sources(Path(root)) == files:
            return root
        (copy := Path(self._scratch.name, name)).mkdir()
        for relative, content in files.items():
            (copy / relative).parent.mkdir(parents=True, exist_ok=True)
            (copy / relative).write_bytes(content)
        return str(copy)

    @property
    def _parts(self) -> list[Verifier | Interaction]:
        return [*self._verifiers.values(), *self._interactions.values()]

    async def start(self) -> None:
        await asyncio.gather(*(part.start() for part in self._parts))

    async def stop(self) -> None:
        await asyncio.gather(*map(self.close, list(self._sessions)))
        logging.getLogger("verihub.envs").removeHandler(self._warnings)
        for part in self._parts:
            await asyncio.to_thread(part.close)
        self._scratch.cleanup()

    async def verifier_revision(self, env: str) -> str:
        return self._verifiers[env].revision

    async def score_group(self, env: str, task: Task, replies: Sequence[str]) -> list[Verdict]:
        return await self._verifiers[env].verdicts(task, replies, ranked=True)

    async def ungraded_reward(self, env: str, task: Task) -> float:
        return await self._verifiers[env].ungraded_reward(task)

    async def describe(self, env: str) -> tuple[str, Sequence[ToolSchema]]:
        """An interaction's revision and tools. An MCP server's are known only once it has started."""
        return self._interactions[env].revision, self._interactions[env].tools

    async def ping(self) -> None:
        """Do nothing, which shows that the worker is alive."""

    async def open(self, session: str, env: str, task: Task) -> tuple[str, Sequence[ToolSchema]]:
        """Returns the session's briefing and tools."""
        with _failing_one_episode():
            opened = self._sessions[session] = await self._interactions[env].open(task)
        return opened.briefing, opened.tools

    async def call(self, session: str, function: FunctionCall) -> str:
        with _failing_one_episode():
            return await self._sessions[session].call(function)

    async def respond(self, session: str, conversation: Conversation) -> str | None:
        with _failing_one_episode():
            return await self._sessions[session].respond(conversation)

    async def score_turn(self, session: str, conversation: Conversation) -> float:
        with _failing_one_episode():
            return await self._sessions[session].score_turn(conversation)

    async def score(self, session: str, conversation: Conversation) -> Verdict | None:
        with _failing_one_episode():
            return await self._sessions[session].score(conversation)

    async def state(self, session: str) -> dict[str, Any] | None:
        with _failing_one_episode():
            return await self._sessions[session].state()

    async def score_unfinished(self, session: str, conversation: Conversation) -> float:
        with _failing_one_episode():
            return await self._sessions[session].score_unfinished(conversation)

    async def close(self, session: str) -> list[str]:
        """Returns what interactions have warned of since the last call, as a worker's log does not reach the user."""
        if closing := self._sessions.pop(session, None):
            with _failing_one_episode():
                await closing.close()
        warnings, self._warnings.unsent = self._warnings.unsent, []
        return warnings


class VerifierPool:
    """The driver's side of the workers. It replaces the environments' verifiers and interactions with proxies."""

    def __init__(
        self,
        envs: Mapping[str, Environment],
        spawn: Callable[[int, Shipment], Awaitable[Handle[VerifierWorker]]],
        size: int,
        max_restarts: int,
    ) -> None:
        shipment = Shipment.of(envs)

        async def start(slot: int) -> Handle[VerifierWorker]:
            worker = await spawn(slot, shipment)
            await worker.call(VerifierWorker.start)
            return worker

        self.pool = WorkerPool([None] * size, start, max_restarts, work="scoring", fails_with=VerifierError)
        self._warned: set[str] = set()
        self._left: set[asyncio.Task[None]] = set()
        for name, env in envs.items():
            env.close()  # It may have started workers to check the tasks.
            if name in shipment.verifiers:
                env.verifier = PooledVerifier(self, name, env.verifier)
            if env.interaction and name in shipment.interactions:
                env.interaction = PooledInteraction(self, name, env.interaction)

    async def start(self) -> None:
        await all_of(self.pool.retrying(slot, _alive) for slot in range(len(self.pool.workers)))

    async def stop(self) -> None:
        """Close the sessions that are still open."""
        stopping = [worker.call(VerifierWorker.stop) for worker in self.pool.workers if worker]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*stopping, return_exceptions=True), _SECONDS_TO_STOP)

    async def retrying(
        self,
        method: Callable[Concatenate[VerifierWorker, P], Coroutine[Any, Any, T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Make a call that changes nothing, on any worker."""
        self.pool.loads[slot := self.pool.idlest] += 1
        try:
            return await self.pool.retrying(slot, lambda worker: worker.call(method, *args, **kwargs))
        finally:
            self.pool.loads[slot] -= 1

    async def open(self, env: str, task: Task, *, scores: bool) -> Session:
        self.pool.loads[slot := self.pool.idlest] += 1
        try:
            # An `open` cannot be repeated, so a worker that died while idle must be found out before it.
            worker = await self.pool.retrying(slot, _alive)
        except BaseException:
            self.pool.loads[slot] -= 1
            raise
        session = PooledSession(self, slot, worker, scores=scores)
        opening = asyncio.create_task(session.open(env, task))
        try:
            await asyncio.shield(opening)
        except asyncio.CancelledError:
            # A cancelled caller does not wait, and the worker must have opened it before it can close it.
            self._left.add(closing := asyncio.create_task(session.close_after(opening)))
            closing.add_done_callback(self._left.discard)
            raise
        except Exception:
            await session.close()
            raise
        return session

    def warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:  # Every worker warns of the same.
                self._warned.add(warning)
                logger.warning("%s", warning)


async def _alive(worker: Handle[VerifierWorker]) -> Handle[VerifierWorker]:
    await worker.call(VerifierWorker.ping)
    return worker


class PooledVerifier(Verifier):
    def __init__(self, workers: VerifierPool, env: str, local: Verifier) -> None:
        self._workers, self._env, self._local = workers, env, local
        self.takes_group = local.takes_group

    def lowest_reward(self, task: Task) -> float:
        return self._local.lowest_reward(task)

    async def ungraded_reward(self, task: Task) -> float:
        try:
            return await self._workers.retrying(VerifierWorker.ungraded_reward, self._env, task)
        except VerifierError:
            return self.lowest_reward(task)

    async def start(self) -> None:
        await self._workers.start()
        self.revision = await self._workers.retrying(VerifierWorker.verifier_revision, self._env)

    async def score(self, task: Task, reply: str) -> Verdict:
        return (await self.score_group(task, [reply]))[0]

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        return await self._workers.retrying(VerifierWorker.score_group, self._env, task, replies) if replies else []


class PooledInteraction(Interaction):
    def __init__(self, workers: VerifierPool, env: str, local: Interaction) -> None:
        self._workers, self._env, self._local = workers, env, local
        self.instruction, self.max_turns, self.revision = local.instruction, local.max_turns, local.revision
        self.tools, self.scores, self.files = local.tools, local.scores, local.files
        self.has_state = local.has_state

    def task_problem(self, task: Task) -> str | None:
        return self._local.task_problem(task)

    async def start(self) -> None:
        await self._workers.start()
        self.revision, self.tools = await self._workers.retrying(VerifierWorker.describe, self._env)

    async def open(self, task: Task) -> Session:
        return await self._workers.open(self._env, task, scores=self.scores)


class PooledSession(Session):
    """A proxy for a session on a worker. It counts towards that worker's load until it is closed."""

    def __init__(self, workers: VerifierPool, slot: int, worker: Handle[VerifierWorker], *, scores: bool) -> None:
        self._workers, self._slot, self._worker, self._scores = workers, slot, worker, scores
        self._id = uuid.uuid4().hex

    async def _once(
        self,
        method: Callable[Concatenate[VerifierWorker, str, P], Coroutine[Any, Any, T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        try:
            return await self._worker.call(method, self._id, *args, **kwargs)
        except WorkerLost as loss:
            self._workers.pool.discard(self._slot, self._worker, loss)
            raise VerifierError(f"{loss}, and the episode's state was lost with it") from None

    async def open(self, env: str, task: Task) -> None:
        self.briefing, self.tools = await self._once(VerifierWorker.open, env, task)

    async def call(self, function: FunctionCall) -> str:
        return await self._once(VerifierWorker.call, function)

    async def respond(self, conversation: Conversation) -> str | None:
        return await self._once(VerifierWorker.respond, conversation)

    async def score_turn(self, conversation: Conversation) -> float:
        return await self._once(VerifierWorker.score_turn, conversation)

    async def score(self, conversation: Conversation) -> Verdict | None:
        return await self._once(VerifierWorker.score, conversation) if self._scores else None

    async def state(self) -> dict[str, Any] | None:
        return await self._once(VerifierWorker.state)

    async def score_unfinished(self, conversation: Conversation) -> float:
        try:
            return await self._once(VerifierWorker.score_unfinished, conversation) if self._scores else 0.0
        except VerifierError:
            return 0.0

    async def close(self) -> None:
        self._workers.pool.loads[self._slot] -= 1
        with contextlib.suppress(VerifierError):
            self._workers.warn(await self._once(VerifierWorker.close))

    async def close_after(self, opening: Awaitable[None]) -> None:
        await asyncio.gather(opening, return_exceptions=True)
        await self.close()
