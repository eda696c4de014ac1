"""An entry's `agent`: a user's function that plays an episode, and reaches the policy at a URL."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ConfigDict, Field

from verihub.core.errors import InputError, unknown_name
from verihub.core.hashing import digest
from verihub.core.imports import Imports
from verihub.core.protocols import Interaction
from verihub.core.settings import Settings
from verihub.core.usercode import file_hash, load_function, source_hash, without_copy_number
from verihub.envs.interactions.turns import MaxTurns
from verihub.envs.spec import EnvSpec
from verihub.verifiers.catalog import split_entry

_WAYS_IN = ("base_url", "client")
_OF_AN_INTERACTION = ("call_tool", "respond")
_OFFERED = (*_WAYS_IN, "api_key", "model", "task", "prompt", "messages", "seed", "tools", *_OF_AN_INTERACTION)


class AgentSettings(Settings):
    """The settings of an entry's `agent`. Any other key is passed to the agent's function.

    The function also gets `max_turns` or `timeout` if it has a parameter of that name.
    """

    model_config = ConfigDict(extra="allow")

    max_turns: MaxTurns = 32
    """The most calls that the agent may make to the policy in one episode. One more gives it the worst reward."""
    timeout: float = Field(600.0, gt=0, le=86_400)
    """The seconds that one episode may take, not counting waits for the policy. A run may resume with another value."""


class Agent:
    def __init__(self, spec: EnvSpec, interaction: Interaction | None) -> None:
        self.name, self._options, self._root = split_entry(spec.agent or {})
        self.settings = AgentSettings.parse(self._options, "agent")
        self.function: Callable[..., Any] = load_function(self.name, self._root)
        self.scores = spec.reads_own_score and not (interaction and interaction.scores)
        """Whether the function's return value is the episode's verdict."""
        code = (self.function, type(self.function).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, code))
        is_generator = any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in code)
        if inspect.isclass(self.function) or is_generator:
            raise InputError(f"the agent '{self.name}' must be a function that plays one episode and returns")
        self._signature = inspect.signature(self.function)
        self.wanted, self._given = self._parameters(interaction is not None)

    def _parameters(self, has_interaction: bool) -> tuple[list[str], dict[str, Any]]:
        """Return the parameters that each episode fills in, and the arguments that are the same in all episodes."""
        every = self._signature.parameters.values()
        named = {each.name: each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
        required = [name for name, each in named.items() if each.default is each.empty]
        given = dict(self.settings.model_extra or {})
        for key in AgentSettings.model_fields:
            if key in required or (key in named and key in self._options):
                given[key] = getattr(self.settings, key)
        offered = [name for name in _OFFERED if has_interaction or name not in _OF_AN_INTERACTION]
        is_opaque = takes_any and named.keys().isdisjoint(_WAYS_IN)
        wanted = [name for name in offered if name in named or (is_opaque and name != "client")]
        if "tools" not in required and not has_interaction:  # The agent's own default then holds.
            wanted = [name for name in wanted if name != "tools"]
        subject = f"the agent '{self.name}'"
        for name in (name for name in given if name not in named and not takes_any):
            raise InputError(f"{subject}: {unknown_name('key', name, {*named, *AgentSettings.model_fields})}")
        for name in (name for name in required if name not in (*wanted, *given)):
            if name in _OF_AN_INTERACTION:
                raise InputError(f"{subject} takes `{name}`, which needs an `interaction` or `tools` in the entry")
            raise InputError(
                f"{subject} takes `{name}`, which verihub has no value for. Name it as one of {', '.join(offered)}, "
                "or give it a default, or a value beside the agent's name."
            )
        if set(wanted).isdisjoint(_WAYS_IN) or not given.keys().isdisjoint(_WAYS_IN):
            raise InputError(f"{subject} must take `base_url` or `client`, to reach the policy. No entry may set them.")
        if has_interaction and set(wanted).isdisjoint(_OF_AN_INTERACTION):
            raise InputError(
                f"{subject} would never use the entry's `interaction` or `tools`. Give it the parameters `tools` and "
                "`call_tool`, or `respond`, or take those keys out of the entry."
            )
        return wanted, given

    def call(self, offered: Mapping[str, Any]) -> Any:
        keywords = {name: offered[name] for name in self.wanted} | self._given
        leading = [each for each in self._signature.parameters.values() if each.kind is each.POSITIONAL_ONLY]
        return self.function(*[keywords.pop(each.name, each.default) for each in leading], **keywords)

    def fingerprint(self) -> str:
        """Hash the agent with the user's modules that it imports, since its prompts and tools are often there."""
        imports = Imports()
        if getattr(self.function, "__module__", None) != "__main__":  # A script also holds the call that resumes.
            imports.add(self.name.partition(":")[0].removesuffix(".py"), self._root)
        settings = {key: value for key, value in self._options.items() if key != "timeout"}
        files = sorted(map(file_hash, imports.files))
        return digest(without_copy_number(self.name), settings, source_hash(self.function), files)
