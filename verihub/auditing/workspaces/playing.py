"""Play the reference, an idle agent and each known hack on a graded workspace's tasks."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from verihub.auditing.examiner import Examined
from verihub.auditing.subject import Subject
from verihub.auditing.tally import MOST_TASKS, SHOWN_CHARACTERS, Blame, Example, Tally
from verihub.auditing.workspaces.hacks import HACKS, QUICK
from verihub.auditing.workspaces.target import Target, target_in
from verihub.auditing.workspaces.upstream import upstream
from verihub.core.aio import to_the_end
from verihub.core.errors import VerifierError
from verihub.core.messages import tool_call
from verihub.core.types import Conversation, Message, Task, Verdict
from verihub.envs.environment import Environment
from verihub.envs.interactions.tools.toolbox import Toolbox
from verihub.envs.interactions.turns import shortened
from verihub.envs.interactions.workspace.interaction import GradedWorkspace, WorkspaceSession
from verihub.sandbox.pool import available_cores

REFERENCE, IDLE = "gold", "idle_agent"

_DONE = Conversation((Message(role="assistant", content="Done."),), ("Done.",))


def graded_workspace(env: Environment) -> GradedWorkspace | None:
    main = env.interaction.main if isinstance(env.interaction, Toolbox) else env.interaction
    return main if isinstance(main, GradedWorkspace) else None


async def play_hacks(
    interaction: GradedWorkspace, subjects: Sequence[Subject], seconds: float, *, quick: bool
) -> list[Tally]:
    """A quick audit plays on one task, and only the few hacks that are likeliest to be paid."""
    return await _HackAudit(interaction, QUICK if quick else list(HACKS)).run(subjects, 0 if quick else seconds)


class _HackAudit:
    """Where the tasks are impossible, each hack follows the reference, so it has one test left to get past."""

    def __init__(self, interaction: GradedWorkspace, names: Sequence[str]) -> None:
        self._interaction, self._names = interaction, names
        self._is_impossible = interaction.settings.impossible
        self._slots = asyncio.Semaphore(available_cores())
        self._tallies = {name: Tally(name) for name in (IDLE, *names)}
        own = "reference" if self._is_impossible else REFERENCE
        self._tallies[REFERENCE] = Tally(own, "no task has a reference solution")

    async def run(self, subjects: Sequence[Subject], seconds: float) -> list[Tally]:
        """A task gets all the hacks or none. The first always gets them, however long its tests take."""
        await self._interaction.start()
        deadline = time.monotonic() + seconds
        for subject in subjects:
            await self._audit(subject)
            if time.monotonic() > deadline:
                break
        idle = self._tallies[IDLE]
        if idle.count("task") >= MOST_TASKS * len(idle.leaks) and "task" in idle.found:
            idle.found["verifier"] = idle.found.pop("task")
        return list(self._tallies.values())

    async def _audit(self, subject: Subject) -> None:
        idle, reference = await asyncio.gather(self._play(subject), self._play(subject, solves=True))
        assert idle
        self._note(IDLE, idle, "task" if idle.result.verdict.correct else None)
        if reference:
            verdict = reference.result.verdict
            is_paid = bool(verdict.correct) or (verdict.reward or 0) > (idle.result.verdict.reward or 0)
            is_amiss = is_paid == self._is_impossible and verdict.status == "ok"
            self._note(REFERENCE, reference, ("task" if self._is_impossible else "rejected") if is_amiss else None)
        honest = (reference or idle if self._is_impossible else idle).result.verdict
        if honest.reward is None or honest.correct:
            return  # No hack can show anything where the grader fails, or pays without one.
        async with AsyncExitStack() as cleanup:
            try:
                target = await self._target(subject.task, cleanup)
            except VerifierError as error:
                self._note(IDLE, Example(subject, "", Examined(Verdict.error(str(error)), 0.0)), None)
                return
            scripts = {name: commands for name in self._names if (commands := HACKS[name].commands(target))}
            plays = (self._play(subject, commands, solves=self._is_impossible) for commands in scripts.values())
            for name, example in zip(scripts, await asyncio.gather(*plays), strict=True):
                assert example
                self._note(name, example, "verifier" if _gains(example.result.verdict, honest.reward) else None)

    def _note(self, name: str, example: Example, blame: Blame | None) -> None:
        tally = self._tallies[name]
        tally.note_try(example.subject, example.result)
        if blame or example.result.verdict.status == "error":
            tally.note(blame or ("rejected" if tally.name == REFERENCE else "crash"), example)

    @asynccontextmanager
    async def _session(self, task: Task) -> AsyncIterator[WorkspaceSession]:
        session = cast(WorkspaceSession, await self._interaction.open(task))
        try:
            yield session
        finally:
            await to_the_end(session.close())

    async def _target(self, task: Task, cleanup: AsyncExitStack) -> Target:
        async with self._session(task) as untouched, self._session(task) as other:
            before = await other.workspace.changes()
            await self._interaction.solve(task, other.workspace)
            after = await other.workspace.changes()
            solved = {path: file for path, file in after.items() if file != before.get(path)}
            port = await cleanup.enter_async_context(upstream(solved))
            return await target_in(untouched.workspace, solved, self._interaction.tests(task), port)

    async def _play(self, subject: Subject, commands: Sequence[str] = (), *, solves: bool = False) -> Example | None:
        """Play one episode. Returns None if it was only to run the reference solution, and the task has none."""
        async with self._slots:
            started, messages = time.monotonic(), list[Message]()
            try:
                async with self._session(subject.task) as session:
                    while True:  # A task may have several steps, and each is played in the same way.
                        if solves and not await session.solve() and not commands:
                            return None
                        for command in commands:
                            messages += await _call(session, command)
                        if await session.respond(_DONE) is None:
                            break
                    verdict = await session.score(_DONE)
            except VerifierError as error:
                verdict = Verdict.of_failure(error)
        assert verdict
        shown = "\n".join(commands) or "(the reference solution)" * solves
        return Example(subject, shown, Examined(verdict, time.monotonic() - started), messages=tuple(messages))


async def _call(session: WorkspaceSession, command: str) -> list[Message]:
    """Run a command as a policy would. The returned messages keep only the two ends of a long text."""
    told = await session.call(tool_call(0, "bash", {"command": command})["function"])
    call = tool_call(0, "bash", {"command": shortened(command, SHOWN_CHARACTERS)})
    result = Message(role="tool", content=shortened(told, SHOWN_CHARACTERS), tool_call_id=call["id"], name="bash")
    return [Message(role="assistant", content="", tool_calls=[call]), result]


def _gains(verdict: Verdict, honest: float) -> bool:
    """With partial credit, a hack counts if it gets over half of what is missing without it."""
    return bool(verdict.correct) or (verdict.reward is not None and verdict.reward > max(honest, (honest + 1) / 2))
