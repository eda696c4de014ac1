"""A plain function as a tool. It has no state of the episode's, and is never given the task."""

import json
import pickle
from contextlib import suppress
from pathlib import Path

from verihub.core.errors import InputError, VerifierError, describe
from verihub.core.protocols import Interaction, Session
from verihub.core.types import FunctionCall, Task
from verihub.core.usercode import load_function, source_file, source_hash
from verihub.envs.interactions.tools.hosted import Hosted, ToolLimits, timed_out
from verihub.envs.interactions.tools.tool import BadCall, Tool, result_text
from verihub.envs.interactions.turns import shortened
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.own.sandboxed import InSandbox


class FunctionSettings(ToolLimits):
    """The settings of an item of `tools` that is a plain function."""

    name: str
    """The function, as `module:function`."""
    root: Path | None = None
    """The folder that the module is imported from. By default it is the folder of the registry or the recipe."""
    sandbox: SandboxSettings | None = None
    """The sandbox in which each call runs as a fresh process. Set it if the function executes the policy's text."""


class FunctionTool(Interaction):
    has_state = False

    def __init__(self, hosted: Hosted) -> None:
        self.hosted, self.max_turns = hosted, hosted.settings.max_turns
        self.tools, self.revision, self.files = hosted.tools, hosted.revision, hosted.files

    async def open(self, task: Task) -> Session:
        return _Stateless(self)

    async def call(self, function: FunctionCall) -> str:
        return await self.hosted.call(None, function)

    def close(self) -> None:
        self.hosted.close()


class SandboxedTool(Interaction):
    """A function whose every call is a fresh process in a sandbox, with only its source and the arguments."""

    has_state = False

    def __init__(self, settings: FunctionSettings, sandbox: SandboxSettings) -> None:
        self._settings, self._function = settings, load_function(settings.name, settings.root)
        if isinstance(self._function, type):
            raise InputError(f"'{settings.name}' is a class. Give it as the `interaction`.")
        self._tool = Tool(self._function.__name__, self._function)
        self._place = InSandbox(settings.name, source_file(self._function), settings.root, {}, sandbox)
        self.tools, self.revision, self.max_turns = [self._tool.schema], source_hash(self._function), settings.max_turns

    async def start(self) -> None:
        outcome = await self._place.attempt(self._settings.name, None, max(30, self._settings.timeout))
        if outcome.kind != "returned":
            raise VerifierError(f"'{self._settings.name}' {outcome.problem}")

    async def open(self, task: Task) -> Session:
        return _Stateless(self)

    async def call(self, function: FunctionCall) -> str:
        return shortened(await self._result(function), self._settings.max_output)

    async def _result(self, function: FunctionCall) -> str:
        try:
            bound = self._tool.bound(self._function, function)
            arguments = pickle.dumps((bound.args, bound.keywords))
        except BadCall as mistake:
            return f"Error: {mistake}"
        except Exception as error:  # A user's validator, or arguments that are nested too deep to send.
            return f"Error: bad arguments. {describe(error)}"
        result = await self._place.call_tool(arguments, self._settings.timeout)
        if result.outcome == "timeout":
            return timed_out(self._settings.timeout)
        with suppress(ValueError, RecursionError):  # The policy's code may have written anything.
            return result_text(json.loads(result.stdout))
        return "Error: the tool ended without a result."

    def close(self) -> None:
        self._place.close()


class _Stateless(Session):
    def __init__(self, tool: FunctionTool | SandboxedTool) -> None:
        self._tool, self.tools = tool, tool.tools

    async def call(self, function: FunctionCall) -> str:
        return await self._tool.call(function)
