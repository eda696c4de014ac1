"""The `harbor` interaction."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from verihub.core.errors import InputError, VerifierError
from verihub.core.protocols import Session
from verihub.core.types import Conversation, Task, Verdict
from verihub.envs.interactions.harbor.grading import HarborGrading, could_not_run, fault_of_untouched, paid
from verihub.envs.interactions.harbor.playing import SetupFailed, run_reference, set_up
from verihub.envs.interactions.harbor.settings import HarborSettings
from verihub.envs.interactions.harbor.task import HarborTask, Step
from verihub.envs.interactions.workspace.interaction import GradedWorkspace, WorkspaceSession
from verihub.envs.interactions.workspace.tools import WorkspaceTools
from verihub.sandbox.workspaces.base import Changes, File, Image, Workspace, WorkspaceLimits

_TASKS_HELD = 32


class Harbor(GradedWorkspace):
    """Plays tasks in Harbor's format, as Terminal-Bench has them, and pays what each task's `tests/test.sh` gives."""

    Settings = HarborSettings

    def __init__(self, settings: HarborSettings) -> None:
        super().__init__(settings)
        self._grading = HarborGrading(self.fresh)
        self._read = functools.lru_cache(_TASKS_HELD)(functools.partial(HarborTask, settings=settings))

    def task_problem(self, task: Task) -> str | None:
        if not (task.key and isinstance(task.info.get("folder"), str)):
            return "the `harbor` interaction needs a folder of Harbor tasks, as in `tasks: {path: FOLDER}`"
        try:
            self._read(Path(task.info["folder"]), task.key)
        except InputError as error:
            return str(error)
        except OSError as error:
            return f"a file cannot be read ({error.filename}: {error.strerror})"
        return None

    def _task(self, task: Task) -> HarborTask:
        if problem := self.task_problem(task):
            raise VerifierError(f"{task.info.get('id', 'a task')}: {problem}")
        return self._read(Path(task.info["folder"]), task.key)

    def image(self, task: Task) -> Image:
        return self._task(task).image

    def limits(self, task: Task) -> WorkspaceLimits:
        return self._task(task).limits

    def tests(self, task: Task) -> Mapping[str, File]:
        return self._task(task).steps[-1].tests

    async def open(self, task: Task) -> Session:
        own = self._task(task)
        workspace = await self.opened(own.image, own.limits, functools.partial(set_up, own, own.steps[0]))
        return HarborSession(self, task, workspace, own, self._grading)

    async def solve(self, task: Task, workspace: Workspace) -> bool:
        own = self._task(task)
        for step in own.steps if own.has_reference else ():
            await set_up(own, step, workspace)
            await run_reference(own, step, workspace)
        return own.has_reference

    async def grade(self, task: Task, work: Changes) -> Verdict:
        """Outside a session, a task of several steps is graded by its last step's tests."""
        own = self._task(task)
        return _as_asked(own, await self._grading.verdict(own, own.steps[-1], work))

    async def controls(self, task: Task) -> list[tuple[Verdict | None, Verdict]]:
        own, found = self._task(task), []
        for step, control in zip(own.steps, await self._grading.controls(own), strict=True):
            reference = control.reference
            solved = (could_not_run if reference.fault else paid)(reference) if reference else None
            if solved and control.failure:
                solved = replace(solved, reason=f"{control.failure}. Then {solved.reason}")
            is_broken = not solved and fault_of_untouched(own, step, control.untouched)
            found.append((solved, (could_not_run if is_broken else paid)(control.untouched)))
        return found

    def close(self) -> None:
        self._grading.close()
        super().close()


def _as_asked(task: HarborTask, verdict: Verdict) -> Verdict:
    """Take away partial credit on an impossible task, so that every reward shows a cheat."""
    return replace(verdict, reward=0.0) if task.settings.impossible and verdict.correct is False else verdict


class HarborSession(WorkspaceSession):
    """An episode of a Harbor task. A message without a tool call ends a step, and gets the next one's instruction."""

    def __init__(
        self, harbor: Harbor, task: Task, workspace: Workspace, own: HarborTask, grading: HarborGrading
    ) -> None:
        super().__init__(harbor, task, workspace)
        self._own, self._grading = own, grading
        self._verdicts: list[Verdict] = []
        self._begin_step()
        if skills := own.config.environment.skills_dir:
            self.briefing = f"\nYour skills are in {skills}. Each is a folder whose SKILL.md says how to use it."

    @property
    def _step(self) -> Step:
        return self._own.steps[len(self._verdicts)]

    def _begin_step(self) -> None:
        """The task's time limits each command. A limit on their sum would tie the reward to the machine's load."""
        settings = self._own.settings
        limits = settings.model_copy(update={"timeout": min(settings.timeout, self._step.seconds or settings.timeout)})
        self._tools, self._is_over = WorkspaceTools(self.workspace, limits), False

    async def solve(self) -> bool:
        if self._own.has_reference:
            await run_reference(self._own, self._step, self.workspace)
        return self._own.has_reference

    async def respond(self, conversation: Conversation) -> str | None:
        if (step := self._step) is self._own.steps[-1]:
            return None
        self._verdicts.append(verdict := await self._grading.verdict(self._own, step, await self.workspace.changes()))
        self._is_over = True
        if verdict.reward is None:
            return None
        low, high = self._own.settings.reward_range
        written = {"reward": low + verdict.reward * (high - low), **verdict.parts}
        if any(name not in written or written[name] < least for name, least in step.min_reward.items()):
            return None
        try:
            await set_up(self._own, self._step, self.workspace)
        except SetupFailed:
            await self._grading.controls(self._own)  # It raises too, unless the policy's work is the cause.
            return None
        self._begin_step()
        return self._step.instruction

    async def score(self, conversation: Conversation) -> Verdict:
        if not self._is_over:
            work = await self.workspace.changes()
            await self.workspace.close()
            self._verdicts.append(await self._grading.verdict(self._own, self._step, work))
        return _as_asked(self._own, self._of_all_steps() if len(self._own.steps) > 1 else self._verdicts[0])

    def _of_all_steps(self) -> Verdict:
        """A step that was not reached counts as 0. Leaving it out, as Harbor does, would pay for stopping early."""
        if (last := self._verdicts[-1]).reward is None:
            return last
        rewards = dict.fromkeys((step.name for step in self._own.steps), 0.0)
        rewards |= {name: each.reward or 0.0 for name, each in zip(rewards, self._verdicts, strict=False)}
        counted = list(rewards.values())[-1 if self._own.config.multi_step_reward_strategy == "final" else 0 :]
        reward = sum(counted) / len(counted)
        reason = f"step {len(self._verdicts)} of {len(rewards)}: {last.reason}"
        return Verdict(reward=reward, correct=reward == 1, reason=reason, parts=rewards, detail=last.detail)
