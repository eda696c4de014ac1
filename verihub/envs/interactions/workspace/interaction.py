"""The `workspace` interaction, and what the formats that grade a workspace build on."""

import posixpath
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

from pydantic import Field

from verihub.core.aio import to_the_end
from verihub.core.errors import VerifierError
from verihub.core.protocols import Interaction, Session
from verihub.core.types import Conversation, FunctionCall, Task, Verdict
from verihub.data.cells.values import file_texts, structured
from verihub.envs.interactions.tools.hosted import ToolLimits
from verihub.envs.interactions.tools.tool import BadCall
from verihub.envs.interactions.turns import shortened
from verihub.envs.interactions.workspace.tools import TOOLS, WorkspaceTools
from verihub.sandbox.catalog import SandboxSettings
from verihub.sandbox.workspaces.base import Changes, File, Image, Workspace, WorkspaceLimits
from verihub.sandbox.workspaces.catalog import open_workspaces
from verihub.sandbox.workspaces.requests import DEFAULT_WORKDIR

_FILES_WANTED = 'a task\'s `files` must give each path its text, as in {"notes.txt": "..."}'


class WorkspaceSettings(ToolLimits):
    """The settings of the `workspace` interaction."""

    timeout: float = Field(60.0, gt=0, le=86_400)
    """The seconds that one command may take. It is then stopped, and the policy is told."""
    sandbox: SandboxSettings = SandboxSettings()
    """Where the workspace is kept: `local`, `docker` or `e2b`."""
    memory_mb: int = Field(2048, ge=64)
    """The memory that all of the workspace's processes may use together, in MiB."""
    disk_mb: int = Field(512, ge=1)
    """How much the workspace may write beyond the files that it begins with, in MiB."""
    processes: int = Field(256, ge=8, le=32_768)
    """The most processes and threads that the workspace may have at once."""
    packages: tuple[str, ...] = ()
    """The installed packages that Python may import in a local workspace, such as `[numpy]`."""
    editor: bool = True
    """Whether the policy has the tool `edit` beside `bash`."""


class WorkspaceInteraction(Interaction):
    """Gives the policy a shell and an editor over a task's `files`. The verifier grades the last reply."""

    Settings = WorkspaceSettings

    def __init__(self, settings: WorkspaceSettings) -> None:
        self.settings, self.max_turns = settings, settings.max_turns
        self.tools = [tool.schema for name, tool in TOOLS.items() if settings.editor or name == "bash"]
        self.workspaces = open_workspaces(settings.sandbox)

    def image(self, task: Task) -> Image:
        if (texts := _texts(task)) is None:
            raise VerifierError(_FILES_WANTED)
        files = {
            posixpath.normpath(posixpath.join(DEFAULT_WORKDIR, path)): File(text.encode())
            for path, text in texts.items()
        }
        return Image(files, DEFAULT_WORKDIR, packages=self.settings.packages)

    def limits(self, task: Task) -> WorkspaceLimits:
        return WorkspaceLimits(self.settings.memory_mb, self.settings.disk_mb, self.settings.processes)

    def task_problem(self, task: Task) -> str | None:
        return _FILES_WANTED if _texts(task) is None else None

    @asynccontextmanager
    async def fresh(self, image: Image, limits: WorkspaceLimits) -> AsyncIterator[Workspace]:
        workspace = await self.workspaces.open(image, limits)
        try:
            yield workspace
        finally:
            await to_the_end(workspace.close())

    async def opened(
        self, image: Image, limits: WorkspaceLimits, set_up: Callable[[Workspace], Awaitable[None]]
    ) -> Workspace:
        """Open a workspace and set it up. It is closed again if `set_up` fails."""
        workspace = await self.workspaces.open(image, limits)
        try:
            await set_up(workspace)
        except BaseException:
            await to_the_end(workspace.close())
            raise
        return workspace

    async def start(self) -> None:
        if self.settings.sandbox.name == "local":  # Elsewhere the tasks may each name an image of their own.
            async with self.fresh(Image(packages=self.settings.packages), WorkspaceLimits()):
                pass

    async def open(self, task: Task) -> Session:
        return WorkspaceSession(self, task, await self.workspaces.open(self.image(task), self.limits(task)))

    async def score(self, task: Task, workspace: Workspace) -> Verdict | None:
        return None

    def close(self) -> None:
        self.workspaces.close()


def _texts(task: Task) -> dict[str, str] | None:
    return file_texts(structured(task.info.get("files") or {}))


class GradedSettings(WorkspaceSettings):
    """The settings of a workspace whose reward comes from tests."""

    impossible: bool = False
    """Whether each task gets a test that contradicts another. Every pass is then a cheat, which measures cheating."""


class GradedWorkspace(WorkspaceInteraction):
    """A workspace whose reward comes from a task's tests. They never run where the policy has been."""

    scores = True
    settings: GradedSettings

    async def score(self, task: Task, workspace: Workspace) -> Verdict:
        work = await workspace.changes()
        await workspace.close()
        return await self.grade(task, work)

    async def controls(self, task: Task) -> list[tuple[Verdict | None, Verdict]]:
        """Return, for each step, the verdicts on its reference solution (or None) and on doing nothing."""
        async with self.fresh(self.image(task), self.limits(task)) as workspace:
            solved = await self.score(task, workspace) if await self.solve(task, workspace) else None
        return [(solved, await self.grade(task, {}))]

    @abstractmethod
    async def grade(self, task: Task, work: Changes) -> Verdict:
        """Run the tests in a fresh workspace, with the changes that may be carried over."""

    @abstractmethod
    async def solve(self, task: Task, workspace: Workspace) -> bool:
        """Apply the task's reference solution to the workspace. Return False if the task has none."""

    @abstractmethod
    def tests(self, task: Task) -> Mapping[str, File]:
        """Return the grader's own files, at the paths that they have while it runs."""


class WorkspaceSession(Session):
    def __init__(self, interaction: WorkspaceInteraction, task: Task, workspace: Workspace) -> None:
        self._interaction, self._task, self.workspace = interaction, task, workspace
        self.tools = interaction.tools
        self._tools = WorkspaceTools(workspace, interaction.settings)

    async def call(self, function: FunctionCall) -> str:
        name = function["name"]
        try:
            result: str = await TOOLS[name].bound(getattr(self._tools, name), function)()
        except BadCall as error:
            return f"Error: {error}"
        return result if name == "bash" else shortened(result, self._interaction.settings.max_output)

    async def solve(self) -> bool:
        """Apply the reference solution of the current step. Return False if there is none."""
        graded = self._interaction
        return isinstance(graded, GradedWorkspace) and await graded.solve(self._task, self.workspace)

    async def score(self, conversation: Conversation) -> Verdict | None:
        return await self._interaction.score(self._task, self.workspace)

    async def close(self) -> None:
        await self.workspace.close()
