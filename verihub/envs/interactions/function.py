"""A user's `respond(task, replies)` as an interaction."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from verihub.core.protocols import Responder
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.envs.interactions.turns import MaxTurns
from verihub.verifiers.own.function import UserFunction


class _FunctionSettings(Settings):
    """The settings of an interaction that is a function, `respond(task, replies)`. Any other key is passed to it."""

    model_config = ConfigDict(extra="allow")

    max_turns: MaxTurns = 8
    """The most replies that the policy may give. The verifier grades the last one."""


def own_function(name: str, root: Path | None, options: Mapping[str, Any]) -> UserFunction:
    return UserFunction(name, root, "replies", _FunctionSettings.parse(options, "interaction").model_extra or {})


class FunctionInteraction(Responder):
    def __init__(self, name: str, root: Path | None, options: Mapping[str, Any]) -> None:
        self._respond = own_function(name, root, options)
        self.max_turns = _FunctionSettings.parse(options, "interaction").max_turns
        self.revision = self._respond.revision

    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        observation: str | None = await self._respond(task, list(replies))
        return observation

    async def start(self) -> None:
        await self._respond.start()

    def close(self) -> None:
        self._respond.close()
