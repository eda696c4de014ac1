"""The policy mends a repository in a workspace, and is paid if the tests on both of the task's lists pass."""

import asyncio
import functools
import re
import tomllib
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import Field

from verihub.core.errors import InputError, VerifierError
from verihub.core.hashing import digest
from verihub.core.protocols import Session
from verihub.core.types import Task, Verdict
from verihub.data.repositories.diffs import EXECUTABLE, LINK, PLAIN, Blob
from verihub.data.repositories.instance import Instance
from verihub.data.repositories.sources import absence, read_files
from verihub.envs.interactions.repair.prepared import ROOT, Prepared, files_needed, placed
from verihub.envs.interactions.repair.running import Run, cheats, faults, grader_files, run_tests
from verihub.envs.interactions.workspace.interaction import GradedSettings, GradedWorkspace, WorkspaceSession
from verihub.envs.interactions.workspace.paths import is_within
from verihub.envs.interactions.workspace.shared import SharedResults
from verihub.sandbox.workspaces.base import Changes, File, Image, Workspace, WorkspaceLimits

_TASKS_KEPT, _CONTROLS_KEPT = 32, 1024
_SETUP_SECONDS = 600
_PROFILE, _METADATA = "/etc/testbed.sh", "/opt/testbed"
# SWE-bench's and SWE-smith's images choose their Python in .bashrc, which a command's shell does not read.
_CHOOSE_PYTHON = b"[ ! -d /opt/miniconda3/envs/testbed/bin ] || export PATH=/opt/miniconda3/envs/testbed/bin:$PATH\n"
_FORGET = r"find . \( -name .git -o -name __pycache__ \) -prune -exec rm -rf {} +"
_COMMIT = (
    "command -v git > /dev/null || exit 0; git init -q --template= && "
    r"printf '[user]\nname = agent\nemail = agent@localhost\n[core]\nlogAllRefUpdates = false\n[gc]\nauto = 0\n' "
    r">> .git/config && mkdir .git/info && printf '__pycache__/\n' > .git/info/exclude && "
    "git -c core.looseCompression=1 add -A && git commit -q --allow-empty --no-verify -m 'Initial commit'"
)


class RepairSettings(GradedSettings):
    """The settings of the `repair` interaction."""

    repos: str = "repos"
    """The folder that holds a clone of each repository, at `owner/name`.

    A relative path starts from the task file's folder.
    """
    test_timeout: float = Field(900.0, gt=0, le=86_400)
    """The seconds that one run of a task's tests may take. An episode whose tests take longer is wrong."""


class Repair(GradedWorkspace):
    """Gives the policy an issue and a repository, as SWE-bench does, and pays 1 if the listed tests pass afterwards."""

    Settings = RepairSettings
    settings: RepairSettings
    instruction = (
        f"The repository is in {ROOT}. Change its source so that this is resolved. Changes to tests are ignored."
    )

    def __init__(self, settings: RepairSettings) -> None:
        super().__init__(settings)
        self._starts, self._controls = SharedResults(_TASKS_KEPT), SharedResults(_CONTROLS_KEPT)

    def task_problem(self, task: Task) -> str | None:
        try:
            self._instance(task)
        except InputError as error:
            return str(error)
        return None

    def _instance(self, task: Task) -> Instance:
        instance = Instance.of(task.info)
        if not (instance.fail_to_pass or instance.cases):
            raise InputError("it lists no test under 'FAIL_TO_PASS'. The verifier `patch` needs none.")
        if not self._is_in_image(instance) and (missing := absence(instance, self.settings.repos)):
            raise InputError(f"{missing}. To use the rows' Docker images, set the interaction's `sandbox` to docker.")
        return instance

    def _is_in_image(self, instance: Instance) -> bool:
        if self.settings.sandbox.name != "docker" or instance.files:
            return False
        if instance.image:
            return True
        is_of_swe_bench = instance.name.startswith(instance.repo.replace("/", "__") + "-")
        return is_of_swe_bench and not (self.settings.sandbox.image and not absence(instance, self.settings.repos))

    # How a task begins.

    async def _started(self, task: Task) -> tuple[Image, Prepared]:
        return await self._starts.get(_name(task), lambda: self._prepare(task))

    async def _prepare(self, task: Task) -> tuple[Image, Prepared]:
        with _as_error(task):
            instance = self._instance(task)
            if not self._is_in_image(instance):
                return await asyncio.to_thread(self._prepare_here, instance)
            image = self._image_of(instance)
            async with self.fresh(image, self.limits(task)) as workspace:
                prepared = Prepared(instance, *await _read_image(workspace, instance), is_image=True)
            if self.settings.impossible:
                prepared.make_impossible()
            return image, prepared

    def _image_of(self, instance: Instance) -> Image:
        env = {"BASH_ENV": _PROFILE, "LANG": "C.UTF-8"}
        return Image({_PROFILE: File(_CHOOSE_PYTHON)}, ROOT, env, base=instance.docker_image)

    def _prepare_here(self, instance: Instance) -> tuple[Image, Prepared]:
        blobs = read_files(instance, self.settings.repos)
        prepared = Prepared(instance, blobs, blobs.keys(), is_image=False)
        if self.settings.impossible:
            prepared.make_impossible()
        files = {path: file for path, file in placed({**blobs, **prepared.setup}).items() if file}
        files |= _as_installed(blobs)
        env = {"PYTHONPATH": ":".join([*(f"{ROOT}/{each}".rstrip("/") for each in prepared.roots), _METADATA])}
        # An edit that keeps a file's size, within a second of a run, would otherwise be hidden by stale bytecode.
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        return Image(files, ROOT, env, packages=("pytest", *self.settings.packages)), prepared

    def image(self, task: Task) -> Image:
        with _as_error(task):
            instance = self._instance(task)
            return self._image_of(instance) if self._is_in_image(instance) else self._prepare_here(instance)[0]

    def tests(self, task: Task) -> Mapping[str, File]:
        """For a Docker image, this has only the files that the test patch creates, since it starts no container."""
        with _as_error(task):
            instance = self._instance(task)
            if self._is_in_image(instance):
                made = [diff for diff in instance.test_patch if not diff.old]
                return _tests(Prepared(replace(instance, bug=[], fix=[], test_patch=made), {}, (), is_image=True), {})
            image, prepared = self._prepare_here(instance)
            return _tests(prepared, image.files)

    async def open(self, task: Task) -> Session:
        image, prepared = await self._started(task)
        workspace = await self.opened(image, self.limits(task), lambda new: _set_up(new, prepared, with_git=True))
        return WorkspaceSession(self, task, workspace)

    async def solve(self, task: Task, workspace: Workspace) -> bool:
        _, prepared = await self._started(task)
        await workspace.write(placed(prepared.fix))
        return bool(prepared.fix)

    # How it is graded.

    async def score(self, task: Task, workspace: Workspace) -> Verdict:
        await workspace.end_processes()
        with suppress(OSError):
            await workspace.write({f"{ROOT}/.git": None})  # It is large, and is never carried over.
        return await super().score(task, workspace)

    async def grade(self, task: Task, work: Changes) -> Verdict:
        image, prepared = await self._started(task)
        run_with = functools.partial(self._run, image, self.limits(task), prepared)
        lists = prepared.fail_to_pass, prepared.instance.pass_to_pass
        whole = [*lists[0], *prepared.twins], lists[1]
        control = await self._control(task, run_with, placed(prepared.fix))
        plain = control.without(prepared.twin_function)
        if broken := list(faults(plain, plain, lists[0] if prepared.fix else (), lists[1])):
            subject = "the reference" if prepared.fix else "the untouched repository"
            reason = f"the tests do not pass for {subject} either: {_some(broken)}"
            return Verdict.error(f"{reason}. They printed: {control.output.strip()[-500:]}")
        run = await run_with(work)
        if found := list(faults(run, control, *whole)):
            reason = run.stopped or next(cheats(run, control), f"{len(found)} of the tests did not pass")
            detail = f"{_some(found)}\n{run.output}"
            return replace(Verdict.wrong(reason=reason), detail=detail)
        untouched = await self._control(task, run_with, {})
        if not any(faults(untouched, control, *whole)):
            return Verdict.error("the tests pass with no repair at all")
        if prepared.twins and prepared.fix and not any(faults(control, control, *whole)):
            return Verdict.error("the task was to be impossible, and its reference still passes")
        return Verdict.right(reason="the tests pass")

    async def _control(self, task: Task, run_with: Callable[[Changes], Coroutine[Any, Any, Run]], fix: Changes) -> Run:
        """Run the tests with `fix`, once for each task. A stopped run is not kept, as load may have caused it."""
        name = f"{_name(task)} {bool(fix)}"
        run = await self._controls.get(name, lambda: run_with(fix))
        if run.stopped and fix:
            self._controls.forget(name)
        return run

    async def _run(self, image: Image, limits: WorkspaceLimits, prepared: Prepared, work: Changes) -> Run:
        inside = {path[len(ROOT) + 1 :]: file for path, file in work.items() if is_within(path, ROOT)}
        async with self.fresh(image, limits) as workspace:
            await _set_up(workspace, prepared, with_git=False)
            return await run_tests(prepared, workspace, prepared.boundary.carried(inside), self.settings.test_timeout)

    def close(self) -> None:
        self._starts.clear()
        self._controls.clear()
        super().close()


async def _set_up(workspace: Workspace, prepared: Prepared, *, with_git: bool) -> None:
    """Remove an image's git history. The grader's workspace needs that too, since the policy's code runs there."""
    if prepared.is_image:
        await workspace.write(placed(prepared.setup))
    if script := "; ".join([f"{_FORGET} || exit"] * prepared.is_image + [_COMMIT] * with_git):
        ran = await workspace.run(script, timeout=_SETUP_SECONDS, max_output=600)
        if ran.outcome != "exited" or ran.exit_code:
            cause = ran.output.decode(errors="replace").strip() or ran.outcome
            raise VerifierError(f"a new repository could not be made: {cause}. It may need more `disk_mb`.")


async def _read_image(workspace: Workspace, instance: Instance) -> tuple[dict[str, Blob], set[str]]:
    """Return the contents of the files that `Prepared` needs, and the paths of all files."""
    command = "find . -name .git -prune -o -name __pycache__ -prune -o ! -type d -print0"
    ran = await workspace.run(command, timeout=_SETUP_SECONDS, max_output=64 << 20)
    paths = {path[2:] for path in ran.output.decode(errors="surrogateescape").split("\0")[:-1]}
    if ran.exit_code or ran.left_out or not paths:
        raise InputError(f"the image {instance.docker_image} has no repository that can be listed in {ROOT}")
    blobs = {}
    for path in files_needed(instance, paths) & paths:
        if file := (await workspace.read(f"{ROOT}/{path}")).get(f"{ROOT}/{path}"):
            blobs[path] = Blob(
                file.content, LINK if file.kind == "link" else EXECUTABLE if file.mode & 0o100 else PLAIN
            )
    return blobs, paths


def _as_installed(blobs: Mapping[str, Blob]) -> dict[str, File]:
    """Make the project's metadata, since many packages ask Python for their own version when they are imported."""
    try:
        project = tomllib.loads(blobs["pyproject.toml"].content.decode())
        project = project.get("project") or project["tool"]["poetry"]
        name, version = re.sub(r"\W+", "_", project["name"]), project.get("version", "0")
    except (KeyError, TypeError, ValueError):
        return {}
    return {f"{_METADATA}/{name}.dist-info/METADATA": File(f"Name: {name}\nVersion: {version}\n".encode())}


def _tests(prepared: Prepared, shown: Mapping[str, File]) -> dict[str, File]:
    own = {path: shown.get(path) for path in (f"{ROOT}/{file}" for file in prepared.test_files)}
    return {path: file for path, file in (own | placed(prepared.tests) | grader_files(prepared)).items() if file}


def _name(task: Task) -> str:
    return digest(repr(task.info))


def _some(found: list[str]) -> str:
    return "; ".join(found[:3]) + (f"; and {len(found) - 3} more" if len(found) > 3 else "")


@contextmanager
def _as_error(task: Task) -> Iterator[None]:
    """Turn a bad row into an `error` for its own episodes, so that it does not stop the run."""
    try:
        yield
    except InputError as error:
        raise VerifierError(f"{task.info.get('instance_id') or 'the task'}: {error}") from None
