"""A user's `respond(task, replies)` as an interaction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import ConfigDict

from verihub.core.errors import VerifierError
from verihub.core.protocols import Interaction
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.core.usercode import source_hash
from verihub.envs.interactions.turns import MaxTurns
from verihub.verifiers.function import UserFunction


class _FunctionSettings(Settings):
    """Any other key is passed to the function."""

    model_config = ConfigDict(extra="allow")

    max_turns: MaxTurns = 8


class FunctionInteraction(Interaction):
    def __init__(self, name: str, respond: Callable[..., Any], options: Mapping[str, Any]) -> None:
        settings = _FunctionSettings.parse(options, "interaction")
        self._name, self._respond = name, UserFunction(name, respond, "replies", settings.model_extra or {})
        self.max_turns, self.revision = settings.max_turns, source_hash(respond)

    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        observation = await self._respond(task, list(replies))
        if observation is None or isinstance(observation, str):
            return observation
        raise VerifierError(f"'{self._name}' returned {observation!r:.80}, not a text or None")
