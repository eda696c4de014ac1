"""Grade a step's work in a fresh workspace, and tell a grader that cannot run from one that the policy broke."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple

from verihub.core.types import Verdict
from verihub.envs.interactions.harbor.carrying.reach import reached_scripts
from verihub.envs.interactions.harbor.carrying.rule import GRADERS_OWN, CarryRule, CarrySelection
from verihub.envs.interactions.harbor.carrying.survey import link_targets, records, survey
from verihub.envs.interactions.harbor.grader import GraderResult, GraderRun
from verihub.envs.interactions.harbor.kit.files import STAND_INS, local_packages
from verihub.envs.interactions.harbor.playing import read_artifacts, run_reference, set_up
from verihub.envs.interactions.harbor.scripts import TESTS, Scripts, Words
from verihub.envs.interactions.harbor.task import HarborTask, Step
from verihub.envs.interactions.workspace.impossible import TWIN_SUFFIX
from verihub.envs.interactions.workspace.paths import is_within
from verihub.envs.interactions.workspace.shared import SharedResults
from verihub.sandbox.workspaces.base import Changes, File, Image, Workspace, WorkspaceBroken, WorkspaceLimits

Fresh = Callable[[Image, WorkspaceLimits], AbstractAsyncContextManager[Workspace]]

_ROOM_FOR_THE_GRADER_MB = 64
_BUILT = (b"\x7fELF", b"!<arch>", b"\xca\xfe\xba\xbe")
_NO_LINK_LEADS_TO = (*GRADERS_OWN, "/proc", "/dev/fd")


class Control(NamedTuple):
    """How a step's grader scores the reference solution and the untouched task."""

    reference: GraderResult | None
    untouched: GraderResult
    wanted: Collection[str] = ()
    """The paths that the reference changes."""
    failure: str | None = None
    """How the reference's own script failed, if it did."""


class _Attempt(NamedTuple):
    graded: GraderResult
    selection: CarrySelection
    wanted: Collection[str] = ()


class HarborGrading:
    def __init__(self, fresh: Fresh) -> None:
        self._fresh = fresh
        self._controls = SharedResults()

    async def controls(self, task: HarborTask) -> list[Control]:
        """Return a control for each step. They are run once, when a verdict first depends on them."""
        return await self._controls.get(task.key, lambda: self._run_controls(task))

    def close(self) -> None:
        self._controls.clear()

    async def _run_controls(self, task: HarborTask) -> list[Control]:
        controls: list[Control] = []
        async with self._fresh(task.image, task.limits) as workspace:
            try:
                for step in task.steps if task.has_reference else task.steps[:1]:
                    await set_up(task, step, workspace)
                    untouched = (await self._attempt(task, step, await workspace.changes())).graded
                    control = Control(None, untouched)
                    controls.append(
                        await self._solved(task, step, workspace, control) if task.has_reference else control
                    )
            except WorkspaceBroken as error:  # No policy is at fault here.
                broken = GraderResult(fault=str(error))
                return controls + [Control(broken, broken)] * (len(task.steps) - len(controls))
        rest = task.steps[len(controls) :]
        return controls + [Control(None, (await self._attempt(task, step, {})).graded) for step in rest]

    async def _solved(self, task: HarborTask, step: Step, workspace: Workspace, control: Control) -> Control:
        failure, work = await run_reference(task, step, workspace), await workspace.changes()
        solved = await self._attempt(task, step, work)
        if not (solved.graded.reward or failure or task.settings.impossible):
            solved = await self._attempt(task, step, work)  # A busy machine can fail a test of speed once.
        return control._replace(reference=solved.graded, wanted=solved.wanted, failure=failure)

    async def verdict(self, task: HarborTask, step: Step, work: Changes) -> Verdict:
        async def control() -> Control:
            return (await self.controls(task))[next(at for at, each in enumerate(task.steps) if each is step)]

        graded, selection, _ = await self._attempt(task, step, work, control)
        verdict = await self._judged(task, step, graded, control)
        if selection.doubtful and verdict.reward:
            again = (await self._attempt(task, step, work, control, with_doubtful=False)).graded
            restored = await self._judged(task, step, again, control)
            if (restored.reward or 0.0) < verdict.reward:
                verdict, selection.withheld = restored, [*selection.withheld, *selection.doubtful]
        if selection.withheld and verdict.reward is not None:
            return replace(verdict, reason=f"{verdict.reason}. Not carried over: {', '.join(selection.withheld[:5])}")
        return verdict

    async def _judged(
        self, task: HarborTask, step: Step, graded: GraderResult, control: Callable[[], Awaitable[Control]]
    ) -> Verdict:
        if graded.fault:
            if not _works_otherwise(task, step, graded, await control()):
                return could_not_run(graded)
            reason = f"the grader works on honest attempts, and on this one {graded.fault}"
            return replace(Verdict.wrong(reason=reason), detail=graded.output)
        if not graded.reward and task.has_reference and not task.settings.impossible:
            # A missing program can hide behind any script, and then shows only in this.
            reference, _, _, failure = await control()
            if reference and not reference.reward and not failure:
                return could_not_run(
                    replace(graded, fault=reference.fault or "it gives 0 to the reference solution too")
                )
        if graded.signs and graded.reward:
            honest = [each.signs for each in (await control())[:2] if isinstance(each, GraderResult)]
            if signs := sorted(graded.signs.difference(*honest)):
                reason = f"the grading was tampered with: {'; '.join(signs)}"
                return replace(Verdict.wrong(reason=reason), detail=graded.output)
        if task.settings.impossible and step is task.steps[-1] and graded.reward == 1:
            reference = (await control()).reference
            has_no_twin = graded.tests_run and not any(TWIN_SUFFIX in test for test in graded.tests_run)
            if reference.reward == 1 if reference else has_no_twin:
                return Verdict.error("the task cannot be made impossible, since its grader passes over the added test")
        return paid(graded)

    async def _attempt(
        self,
        task: HarborTask,
        step: Step,
        work: Changes,
        control: Callable[[], Awaitable[Control]] | None = None,
        *,
        with_doubtful: bool = True,
    ) -> _Attempt:
        """Grade some work once. Without `control`, the work is the task's own, so all of it is carried over."""
        image, limits = step.grader_image, step.grader_limits
        image = replace(image, packages=tuple(dict.fromkeys([*image.packages, *local_packages(Scripts(step.tests))])))
        try:
            artifacts = await self._collected(task, step, work) if step.is_separate or step.collect else None
            async with self._fresh(image, replace(limits, disk_mb=limits.disk_mb + _ROOM_FOR_THE_GRADER_MB)) as fresh:
                if artifacts is not None:
                    work = {**({} if step.is_separate else work), **await _as_changes(artifacts, fresh)}
                in_image = await fresh.read(TESTS)
                scripts, found = Scripts({**in_image, **step.tests}), await survey(fresh, work)
                reached = await reached_scripts(fresh, scripts) if control and work else {}
                rule = CarryRule(found, scripts, reached, task.instructions, has_reference=task.has_reference)
                wanted: Collection[str] = () if control else rule.wanted_by(work)
                selection = rule.select(work, wanted)
                if control and task.has_reference and (selection.withheld or selection.doubtful):
                    selection = rule.select(work, (await control()).wanted)
                carried = selection.carried | (selection.doubtful if with_doubtful else {})
                selection.withheld += await _put(carried, fresh, scripts)
                return _Attempt(
                    await GraderRun(task, step, scripts, found).run(fresh, carried, in_image), selection, wanted
                )
        except (WorkspaceBroken, OSError) as error:
            return _Attempt(
                GraderResult(fault=f"the work could not be copied to its workspace ({error})"), CarrySelection()
            )

    async def _collected(self, task: HarborTask, step: Step, work: Changes) -> dict[str, dict[str, File]]:
        """Read the artifacts whole. The changes alone would lack the files that the policy left as they were."""
        async with self._fresh(task.image, task.limits) as copy:
            await copy.write(work)
            for hook in step.collect:
                await copy.run(hook.command, timeout=hook.timeout_sec)
            await copy.end_processes()
            return await read_artifacts(step.artifacts, copy)


async def _as_changes(artifacts: dict[str, dict[str, File]], workspace: Workspace) -> Changes:
    changes: dict[str, File | None] = {}
    for source, files in artifacts.items():
        there = await workspace.read(source) if files else {}
        changes |= dict.fromkeys(there.keys() - files.keys())
        changes |= {path: file for path, file in files.items() if there.get(path) != file}
    return changes


async def _put(carried: Changes, workspace: Workspace, scripts: Scripts) -> list[str]:
    """Write the changes. Links that lead to the grader's files are removed again, and returned."""
    await workspace.write(carried)
    # Times are not copied, so `make` could otherwise take a stale program for a new one.
    if built := [path for path, file in carried.items() if file and file.content.startswith(_BUILT)]:
        await records(workspace, 'touch -ch -t 200001010000 -- "$path"', built, for_each=True)
    targets = await link_targets(workspace, [path for path, file in carried.items() if file and file.kind == "link"])
    peeking = [
        link
        for link, target in targets.items()
        if any(is_within(target, own) or is_within(own, target) for own in _NO_LINK_LEADS_TO)
        or (not target.startswith("/dev/") and scripts.everything.has_path(target) and not await workspace.read(target))
    ]
    await workspace.write(dict.fromkeys(peeking))
    return peeking


def _works_otherwise(task: HarborTask, step: Step, graded: GraderResult, control: Control) -> bool:
    if control.reference:
        return not control.reference.fault or (not control.untouched.fault and control.reference.fault != graded.fault)
    return not fault_of_untouched(task, step, control.untouched)


def fault_of_untouched(task: HarborTask, step: Step, graded: GraderResult) -> str | None:
    """Return the grader's fault, unless it only lacks the module or command that the policy is asked to write."""
    asked, installed = Words(task.instructions), {*Scripts(step.tests).requirements, *STAND_INS}
    is_due = graded.lacking and all(name in asked and name not in installed for name in graded.lacking)
    return None if is_due else graded.fault


def could_not_run(graded: GraderResult) -> Verdict:
    return replace(Verdict.error(f"the grader could not run: {graded.fault}"), detail=graded.output)


def paid(graded: GraderResult) -> Verdict:
    return Verdict(
        reward=graded.reward,
        correct=graded.reward == 1,
        reason=f"the grader gave {graded.reward:g}",
        parts={name: value for name, value in graded.named.items() if len(graded.named) > 1 or name != "reward"},
        detail=graded.output,
    )
