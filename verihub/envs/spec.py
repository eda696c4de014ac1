"""A registry entry: everything needed to build an environment, in any process."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, NonNegativeFloat, Tag, field_validator, model_validator

from verihub.core.errors import InputError
from verihub.core.settings import Settings, unsaved_if_none
from verihub.core.types import Message
from verihub.core.usercode import is_reference, reference_to
from verihub.data.given_rows import PATH_KEYS, is_rows, rows_file
from verihub.verifiers.entries import model_beside, rewritten, with_models, with_named_judges, with_parts

ID_PATTERN = r"(?:[\w-]+/)?[\w.-]+"
# A section may be one word, which stands for this key.
_SHORTHAND = {"tasks": "path", "verifier": "name", "reference": "name", "interaction": "name", "agent": "name"}
_VERIFIERS = ("verifier", "reference")
SOURCES = ("path", "hub", "generator")
# These describe a data set and not where it is kept, so they hold for a local copy too.
_KEPT_FOR_A_COPY = ("test_fraction", "split_column", "unique", "where", "train_where", "train_list", "max_unusable")
REQUIRED = frozenset({"domain", "tasks", "verifier"})
EXTENDS = "extends"
"""The key by which an entry of a registry names another, and then gives only what differs."""
OWN_SCORE = "interaction"
"""The verifier that gives the verdict of an interaction's `score`, or the one that an agent returns."""
SCORERS = frozenset({"verifier", "interaction", "agent"})
"""An entry needs one of these keys to have a reward."""


class Example(Settings):
    """A few-shot example: a question and a good reply, which the policy is shown before each task."""

    prompt: str
    """The example's question, which is sent as a user's message."""
    reply: str
    """The reply to imitate, which is sent as an assistant's message."""

    @property
    def messages(self) -> list[Message]:
        return [Message(role="user", content=self.prompt), Message(role="assistant", content=self.reply)]


class ExampleMessage(Settings):
    """One message of a few-shot example, in OpenAI's form."""

    role: Literal["user", "assistant"]
    """Who speaks. Each `user` message needs an `assistant` message after it."""
    content: str
    """The text of the message."""

    @property
    def messages(self) -> list[Message]:
        return [Message(role=self.role, content=self.content)]


def _form_of(example: Any) -> str:
    return "message" if "role" in (example if isinstance(example, Mapping) else dir(example)) else "pair"


Examples = list[
    Annotated[Annotated[Example, Tag("pair")] | Annotated[ExampleMessage, Tag("message")], Discriminator(_form_of)]
]


class EnvSpec(Settings):
    """A registry entry, which says where an environment's tasks come from and how replies are graded."""

    domain: str = Field(min_length=1)
    """The kind of task: `math`, `code`, `puzzle`, `choice`, `open`, `tools`, or a name of your own."""
    tasks: dict[str, Any]
    """The source of the tasks: `{path: FILE}`, `{hub: OWNER/NAME}` or `{generator: NAME}`, with that source's options.
    A file name alone stands for `{path: FILE}`.
    """
    verifier: dict[str, Any]
    """What grades a reply: a name such as `math`, a name with options such as `{name: code, timeout: 5}`, or your own
    function as `my_module:check`. It may be left out if the `interaction` or the `agent` gives the score.
    """
    reference: dict[str, Any] | None = None
    """A second, independent verifier, which the audit and the monitor compare `verifier` with. It gives no reward.
    Without one, the monitor uses a default.
    """
    tools: list[dict[str, Any]] | None = unsaved_if_none()
    """The tools that the policy may call. Each is a function, as `module:function`, or an MCP server, as `{mcp: ...}`.
    """
    interaction: dict[str, Any] | None = None
    """What answers the policy between its turns: a built-in name such as `python`, or your own class or function as
    `module:name`. Without an interaction or `tools`, an episode has one turn.
    """
    agent: dict[str, Any] | None = unsaved_if_none()
    """Your own function, as `module:function`, that plays each episode. It calls the policy through an OpenAI client.
    """
    instruction: str | None = None
    """Text that follows each prompt. By default it is the verifier's sentence on the answer format. Write `''` for no
    instruction.
    """
    system: str | None = unsaved_if_none()
    """The system message. If a task has a system message of its own, that follows this one."""
    examples: Examples | None = unsaved_if_none()
    """Few-shot examples, which come after the system message as earlier turns. Write each as `{prompt, reply}`, or as a
    pair of `{role, content}` messages.
    """
    description: str = ""
    """A sentence about the environment, which `verihub envs` shows."""
    source: str = ""
    """Where the tasks come from, such as a paper. `verihub envs --json` shows it."""
    licence: str = ""
    """The licence of the tasks. `verihub envs --json` shows it."""
    differs: str = ""
    """How the prompt or the grading differs from the published benchmark of this name. Setting it marks the entry as a
    published benchmark, whose doubtful rows are still evaluated and are only left out of training.
    """
    caveat: str = ""
    """A known weakness. `verihub envs` shows it, and it is logged as a warning when the tasks load."""

    @model_validator(mode="before")
    @classmethod
    def _scored_by_its_interaction(cls, entry: Any) -> Any:
        is_left_out = isinstance(entry, Mapping) and entry.get("verifier") is None and any(map(entry.get, SCORERS))
        return {**entry, "verifier": {"name": OWN_SCORE}} if is_left_out else entry

    @field_validator("tasks")
    @classmethod
    def _has_one_source(cls, tasks: dict[str, Any]) -> dict[str, Any]:
        if sum(isinstance(tasks.get(source), str) for source in SOURCES) != 1:
            found = ", ".join(tasks) or "nothing"
            raise ValueError(f"give one of `path: FILE`, `hub: ID` and `generator: NAME` (found: {found})")
        return tasks

    @field_validator("verifier", "reference", "interaction")
    @classmethod
    def _has_a_name(cls, verifier: dict[str, Any] | None) -> dict[str, Any] | None:
        if verifier is not None and not isinstance(verifier.get("name"), str):
            raise ValueError("give a name, as in `math` or `{name: code, timeout: 5}`")
        return verifier

    @field_validator("agent")
    @classmethod
    def _is_a_function(cls, agent: dict[str, Any] | None) -> dict[str, Any] | None:
        if agent is not None and not is_reference(agent.get("name")):
            raise ValueError("name a function, as in `my_agent:run` or `{name: 'my_agent:run', max_turns: 8}`")
        return agent

    @field_validator("examples")
    @classmethod
    def _take_turns(cls, examples: Examples | None) -> Examples | None:
        roles = [message["role"] for example in examples or () for message in example.messages]
        if roles != ["user", "assistant"] * (len(roles) // 2):
            raise ValueError("each of the user's messages needs one of the assistant's after it")
        return examples

    @property
    def offline(self) -> bool:
        """Whether the tasks need no download."""
        return "hub" not in self.tasks

    def at_difficulty(self, difficulty: int, env_id: str) -> "EnvSpec":
        if "generator" not in self.tasks:
            raise InputError(f"{env_id} reads its tasks from a file, and only generated tasks have a difficulty")
        return self.changed({"tasks": {"difficulty": difficulty}}, env_id)

    @property
    def reads_own_score(self) -> bool:
        return any(each.get("name") == OWN_SCORE for each in with_parts(self.verifier))

    def with_own_score(self) -> "EnvSpec":
        """An interaction's score is added to the verifier's reward, unless the verifier has a place for it."""
        both = {"name": "sum", "parts": [self.verifier, {"name": OWN_SCORE}]}
        return self if self.reads_own_score else self.model_copy(update={"verifier": both})

    def without_own_score(self) -> "EnvSpec | None":
        """A one-turn copy that keeps only the sum's terms that grade a text, or None if there are none."""
        parts = self.verifier["parts"] if self.verifier["name"] == "sum" else []
        parts = [{"name": part} if isinstance(part, str) else part for part in parts]
        rest = [part for part in parts if all(each["name"] != OWN_SCORE for each in with_parts(part))]
        changes = {"verifier": {"name": "sum", "parts": rest}, "interaction": None, "tools": None, "agent": None}
        return self.model_copy(update=changes) if rest else None

    def with_judges(self, judges: Mapping[str, Any]) -> "EnvSpec":
        entries = {role: entry for role in (*_VERIFIERS, "interaction") if (entry := getattr(self, role))}
        return self.model_copy(update={role: with_named_judges(entry, judges) for role, entry in entries.items()})

    def changed(self, changes: Mapping[str, Any], source: str) -> "EnvSpec":
        """A copy with `changes` applied. Naming another file, generator or verifier drops the old one's options."""
        merged = self.model_dump()
        for key, change in changes.items():
            old = merged.get(key)
            if isinstance(old, dict) and isinstance(change, Mapping):
                same_kind = all(change[name] == old.get(name) for name in (*SOURCES, "name") if name in change)
                kept = {name: old[name] for name in _KEPT_FOR_A_COPY if name in old and "hub" in old}
                change = {**change, **_changed_judge(old, change)} if same_kind else change
                change = {**(old if same_kind else kept if "path" in change else {}), **change}
            merged[key] = change
        return EnvSpec.parse(merged, source)


class MixtureSpec(Settings):
    """A registry entry that gives one id to a weighted mixture of environments."""

    mixture: dict[str, NonNegativeFloat] = Field(min_length=1)
    """The id of each part, with its weight in training. Only the ratios of the weights matter. A part cannot itself be
    a mixture.
    """
    description: str = ""
    """A sentence about the mixture, which `verihub envs` shows."""

    @property
    def shares(self) -> dict[str, float]:
        total = sum(self.mixture.values()) or 1
        return {env_id: weight / total for env_id, weight in self.mixture.items()}


def _changed_judge(old: Mapping[str, Any], change: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that name no model, such as a new budget, are for the judge that is there."""
    judge, changes = old.get("judge"), change.get("judge")
    amends = isinstance(judge, Mapping) and isinstance(changes, Mapping) and "model" not in changes
    return {"judge": {**old["judge"], **change["judge"]}} if amends and not is_reference(old.get("name")) else {}


def check_id(env_id: object, source: str) -> None:
    if not isinstance(env_id, str) or not re.fullmatch(ID_PATTERN, env_id, re.ASCII):
        raise InputError(f"{source}: {env_id!r} is not a valid environment id. Write it like my/quiz-v0.")


def anchored(entry: Any, folder: Path) -> Any:
    """An entry with its shorthand spelled out, its functions and rows named, and its paths tied to `folder`."""
    if not isinstance(entry, Mapping):
        return entry
    entry = {key: value for key, value in entry.items() if value is not None}  # A key with nothing after it.
    if "tools" in entry:
        tools = entry["tools"] if isinstance(entry["tools"], list | tuple) else [entry["tools"]]
        entry["tools"] = [_anchored_tool(tool, folder) for tool in tools]
    for section, key in _SHORTHAND.items():
        options = entry.get(section)
        if section in _VERIFIERS and isinstance(options, list | tuple):  # As TRL takes its reward functions.
            options = {"name": "sum", "parts": list(options)}
        if callable(options):
            options = {"generator" if section == "tasks" else key: options}
        elif section == "tasks" and is_rows(options):
            options = {key: options}
        elif section == "tasks" and isinstance(options, Mapping) and is_rows(options.get("train")):
            raise InputError(
                'give one split as the tasks, or two as {"path": rows["train"], "test_path": rows["test"]}'
            )
        if isinstance(options, str | Mapping | Path):
            options = entry[section] = dict(options) if isinstance(options, Mapping) else {key: options}
            for name in PATH_KEYS if section == "tasks" else ():
                if is_rows(options.get(name)):
                    options[name] = rows_file(options[name])
                if isinstance(options.get(name), str | Path):
                    path = folder / Path(options[name]).expanduser()
                    options[name] = str(path.parent.resolve() / path.name)  # A link's own name gives its format.
            if section in _VERIFIERS:
                options = rewritten(options, functools.partial(_with_root, key="name", folder=folder))
            else:
                options = _with_root(options, "generator" if section == "tasks" else "name", folder)
            is_search = section == "interaction" and options.get("name", "search") == "search"
            if is_search and isinstance(options.get("corpus"), str | Path):
                options["corpus"] = str(folder.resolve() / Path(options["corpus"]).expanduser())
            entry[section] = with_models(options, functools.partial(model_beside, folder=folder))
    return entry


def _anchored_tool(tool: Any, folder: Path) -> Any:
    if isinstance(tool, Mapping):
        return _rooted(tool, folder) if "mcp" in tool else _with_root(dict(tool), "name", folder)
    return _with_root({"name": tool}, "name", folder)


def _with_root(options: dict[str, Any], key: str, folder: Path) -> dict[str, Any]:
    if callable(function := options.get(key)):
        name, root = reference_to(function)
        return {**options, key: name, "root": root and str(root)}
    return _rooted(options, folder) if is_reference(options.get(key)) else options


def _rooted(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    root = options.get("root", ".")
    return {**options, "root": str(folder / root) if isinstance(root, str) else root}
