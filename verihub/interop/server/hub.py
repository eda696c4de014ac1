"""The environments that are served. Each loads when it is first asked for."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, cast

from verihub.auditing.execution import PLAYING, NeedsSandbox, refuse_if_executing
from verihub.core.errors import VerifierError, VerihubError, describe, unknown_name
from verihub.core.protocols import Verifier
from verihub.core.types import Message, Split, Task, Verdict
from verihub.core.ungraded import Floor
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.envs.registry.registry import Registry
from verihub.interop.server import brought
from verihub.interop.server.messages import Refusal, ScoreItem
from verihub.rollout.records import verdict_record
from verihub.verifiers.catalog import build_verifier

logger = logging.getLogger(__name__)

SEE_THE_LOG = "The server's log says why."
_TO_TRUST = "A server whose callers may read its files can be started with --trust-callers."


class _Job(NamedTuple):
    verifier: Verifier
    task: Task
    is_own: bool
    """The task is the server's, so a reason could give away its gold or its files."""


class Hub:
    def __init__(
        self, entries: Registry, ids: Sequence[str], shows_reasons: bool, trusts_callers: bool = False
    ) -> None:
        self.specs = {env_id: entries.spec(env_id) for env_id in ids or entries}
        self._shows_reasons, self._trusts_callers = shows_reasons, trusts_callers
        self._own_tasks: dict[str, brought.OwnTasks] = {}
        self._confined: dict[str, Verifier] = {}
        # A caller's task can earn any reward, and must not move the floor of the server's own.
        self._floors: dict[tuple[str, bool], Floor] = defaultdict(Floor)
        self._envs: dict[str, Environment] = {}
        self._refused: dict[str, str] = {}
        self._clearing = threading.Lock()
        self._loading = {env_id: asyncio.Lock() for env_id in self.specs}

    async def env(self, env_id: str | None) -> Environment:
        if env_id is None and len(self.specs) > 1:
            raise Refusal(422, "name the environment as `env`. GET /envs lists them.")
        env_id = next(iter(self.specs)) if env_id is None else env_id
        if env_id not in self.specs:
            raise Refusal(404, unknown_name("environment", env_id[:200], self.specs, listed=0))
        if not self._trusts_callers and brought.runs_unisolated(self.specs[env_id]):
            raise Refusal(403, f"{env_id} runs replies with `sandbox: unisolated`, so it is not served. {_TO_TRUST}")
        async with self._loading[env_id]:
            if env_id in self._refused:
                raise Refusal(403, self._refused[env_id])
            if env_id not in self._envs:
                env = None
                try:
                    env = await asyncio.to_thread(self._cleared, env_id)
                    await env.start()
                except NeedsSandbox as error:
                    logger.warning("%s", error)
                    self._refused[env_id] = f"{error} Until then it is not served."
                    raise Refusal(403, self._refused[env_id]) from None
                except VerihubError as error:
                    env.close() if env else None
                    raise _unavailable(env_id, error) from None
                self._envs[env_id] = env
        return self._envs[env_id]

    def _cleared(self, env_id: str) -> Environment:
        """Build an environment and refuse it if it executes replies.

        Users' functions are tried one at a time, since a trial stops the process in which another may be loading.
        """
        spec = self.specs[env_id]
        with self._clearing if brought.has_own_code(spec) else nullcontext():
            env = Environment(env_id, spec)
            try:
                refuse_if_executing([] if self._trusts_callers else [env], roles=PLAYING)
            except VerihubError:
                env.close()
                raise
        return env

    async def tasks(self, env: Environment, split: Split | None) -> tuple[Split, Sequence[Task]]:
        def load() -> tuple[Split, Sequence[Task]]:
            name = split or env.default_split
            return name, env.tasks(name) if env.size(name) else ()

        async with self._loading[env.id]:
            try:
                return await asyncio.to_thread(load)
            except VerihubError as error:
                raise _unavailable(env.id, error) from None

    async def drawable(self, env: Environment, split: Split) -> Sequence[int]:
        try:
            return await asyncio.to_thread(env.drawable, split)
        except VerihubError as error:
            raise _unavailable(env.id, error) from None

    async def task(self, env: Environment, tasks: Sequence[Task], index: int) -> Task:
        if index >= len(tasks):
            raise Refusal(404, f"{env.id} has {len(tasks):,} tasks in that split, and the index is past them")
        try:
            return await asyncio.to_thread(tasks.__getitem__, index)
        except VerihubError as error:
            raise _unavailable(env.id, error) from None

    async def resolved(self, item: ScoreItem) -> tuple[Environment, Task]:
        env, own = await self.env(item.env), item.task
        if own is None:
            return env, await self.task(env, (await self.tasks(env, item.split))[1], item.index or 0)
        context = tuple(cast(Message, each.model_dump(exclude_none=True)) for each in own.context)
        return env, Task(own.prompt, own.answer, own.info, context=context, tools=tuple(own.tools))

    async def score(self, item: ScoreItem, env: Environment, task: Task) -> dict[str, Any]:
        job = _Job(env.verifier, task, is_own=not item.task)
        try:
            job = job if job.is_own else await self._brought(env, task)
            replies = [each if isinstance(each, str) else each.reply() for each in item.replies]
            verdicts = await job.verifier.verdicts(job.task, replies, ranked=item.ranked)
            # With no replies, the caller asks what one that it has cut off should get.
            floor = await (
                job.verifier.floor_for(job.task, verdicts) if verdicts else job.verifier.ungraded_reward(job.task)
            )
            verdicts = self._floors[env.id, job.is_own].lowered(verdicts, floor)
        except Exception as error:  # A caller's own task may be of any shape, and must not cost the others theirs.
            reason = str(error) if isinstance(error, VerifierError) else f"the verifier failed: {describe(error):.300}"
            verdicts, floor = [Verdict.error(reason)] * len(item.replies), 0.0
        if job.is_own and not self._shows_reasons:
            verdicts = [without_reason(env, verdict) for verdict in verdicts]
        elif job.verifier is not env.verifier:
            hint = f". The task is not the server's, so its checker ran in a sandbox. {_TO_TRUST}"
            verdicts = [Verdict.error(each.reason + hint) if each.status == "error" else each for each in verdicts]
        records = [
            {"parts": {}, **verdict_record(each), **({} if each.graded else {"graded": False})} for each in verdicts
        ]
        return {"verdicts": records, "lowest_reward": floor}

    async def lowered(self, env: Environment, task: Task, verdict: Verdict) -> Verdict:
        floor = await env.verifier.floor_for(task, [verdict])
        return self._floors[env.id, True].lowered([verdict], floor)[0]

    async def _brought(self, env: Environment, task: Task) -> _Job:
        """Choose a verifier that is safe for a caller's task. No verifier may see the task before this."""
        verifier = env.verifier
        if not self._trusts_callers and (doubted := brought.doubted_parts(env.spec, task)):
            async with self._loading[env.id]:
                if own := await self._own_copy(env, task):
                    return _Job(verifier, own, is_own=True)
                if others := [name for name in doubted if not is_reference(name)]:
                    raise VerifierError(
                        f"'{others[0]}' might open a file that this task names, so the server grades it only if it is "
                        f"among its own tasks, and it is not. {_TO_TRUST}"
                    )
                verifier = await self._confined_verifier(env)
        return _Job(verifier, replace(task, answer=verifier.final_answer(task)), is_own=False)

    async def _own_copy(self, env: Environment, task: Task) -> Task | None:
        try:
            return await asyncio.to_thread(self._own_tasks.setdefault(env.id, brought.OwnTasks(env)).find, task)
        except VerihubError as error:
            raise VerifierError(str(_unavailable(env.id, error))) from None

    async def _confined_verifier(self, env: Environment) -> Verifier:
        if env.id not in self._confined:
            verifier = None
            try:
                verifier = await asyncio.to_thread(lambda: build_verifier(brought.confined(env.spec)))
                await verifier.start()
            except VerihubError as error:
                verifier.close() if verifier else None
                logger.warning("%s: %s", env.id, error)
                raise VerifierError(
                    f"the task is not the server's, and its checker cannot run in a sandbox. {SEE_THE_LOG} {_TO_TRUST}"
                ) from None
            self._confined[env.id] = verifier
        return self._confined[env.id]

    def close(self) -> None:
        for env in self._envs.values():
            env.close()
        for verifier in self._confined.values():
            verifier.close()


def without_reason(env: Environment, verdict: Verdict) -> Verdict:
    if verdict.status == "ok":
        return replace(verdict, reason="")
    logger.warning("%s: %s", env.id, verdict.reason)
    return Verdict.error(f"the verifier failed. {SEE_THE_LOG}")


def _unavailable(env_id: str, error: VerihubError) -> Refusal:
    """Log the cause and keep it from the caller, since it may name files or quote a gold."""
    logger.warning("%s: %s", env_id, error)
    return Refusal(503, f"{env_id} cannot be loaded. {SEE_THE_LOG}")
