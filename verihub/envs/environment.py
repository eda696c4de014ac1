"""An environment, built from its entry. Building checks the settings; tasks load and workers start on first use."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from verihub.core.errors import InputError, under
from verihub.core.hashing import digest
from verihub.core.messages import joined
from verihub.core.protocols import TaskSource
from verihub.core.runfolder import RunFolder
from verihub.core.transcripts import stored_task
from verihub.core.types import Message, Origin, Split, Task, Verdict
from verihub.core.usercode import is_reference
from verihub.data.files import FileSettings, FileTasks
from verihub.data.generated import GeneratedTasks
from verihub.data.hub import HubSettings
from verihub.envs.agent import Agent
from verihub.envs.flags import with_flags
from verihub.envs.generators import generated_tasks
from verihub.envs.interactions import build_interaction
from verihub.envs.spec import EnvSpec
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import essentials, with_parts

logger = logging.getLogger(__name__)

_EPISODES_COMPARED = 5000
_OF_A_MACHINE = ("root", "timeout", "sandbox", "mcp")
"""A run may resume with other values for these keys of a tool."""


class Environment:
    """An entry's tasks, verifier and interaction, ready to play and to score."""

    agent: Agent | None = None

    def __init__(self, env_id: str, spec: EnvSpec) -> None:
        self.id, self.spec = env_id, (spec := with_flags(spec))
        self._splits: dict[Split, Sequence[Task]] = {}
        self._levels: dict[int, GeneratedTasks] = {}
        try:
            has_turns = spec.interaction or spec.tools
            self.interaction = build_interaction(spec.interaction, spec.verifier, spec.tools) if has_turns else None
            with under("agent"):
                self.agent = Agent(spec, self.interaction) if spec.agent else None
            with under("verifier"):
                if self.interaction and self.interaction.scores:
                    self.spec = spec = spec.with_own_score()
                elif spec.reads_own_score and not self.agent:
                    raise InputError("it needs a `verifier`, or as its `interaction` a class with a `score` method")
                self.verifier = build_verifier(spec.verifier)
            with under("reference"):
                build_verifier(spec.reference) if spec.reference else None
            with under("tasks"):
                self._origin = _origin(spec)
        except InputError as error:
            error.args = (f"{env_id}: {error}",)
            raise
        self._how_to_play = self.interaction.instruction if self.interaction else ""
        self.built_verifier = self.verifier  # On Ray, a stand-in replaces `verifier`.
        self.reads_state = self.verifier.reads_state

    @functools.cached_property
    def instruction(self) -> str:
        """The text that follows each prompt. It is found late, since a remote verifier must ask its server."""
        return self.built_verifier.instruction if self.spec.instruction is None else self.spec.instruction

    @functools.cached_property
    def source(self) -> TaskSource:
        if self.spec.caveat:
            logger.warning("%s: %s", self.id, self.spec.caveat)
        origin = self._origin
        if isinstance(origin, GeneratedTasks):
            return origin
        is_published, unplayable = bool(self.spec.differs), self.interaction.task_problem if self.interaction else None
        try:
            return FileTasks(
                *origin.files(), origin, self.built_verifier, is_published=is_published, unplayable=unplayable
            )
        except InputError as error:
            raise InputError(f"{self.id}: {error}") from None

    @property
    def independent_reference(self) -> dict[str, Any] | None:
        """The reference's entry, unless it is only the verifier again."""
        reference = self.spec.reference
        return reference if reference and essentials(reference) != essentials(self.spec.verifier) else None

    def size(self, split: Split) -> int:
        if split not in self._splits:
            tasks = self.source.split(split)
            if self.interaction and tasks and (problem := self.interaction.task_problem(tasks[0])):
                raise InputError(f"{self.id}: {problem}")
            self._splits[split] = tasks
        return len(self._splits[split])

    def unusable_rows(self, split: Split) -> dict[str, int]:
        """The counts of unusable and usable rows for a score's record, or nothing if all are usable."""
        count = self.source.unusable(split) if isinstance(self.source, FileTasks) else 0
        return {"unusable": count, "usable": self.size(split)} if count else {}

    @property
    def default_split(self) -> Split:
        return "train" if self.trainable else "test"

    @property
    def trainable(self) -> int:
        """How many tasks training can draw."""
        return self.size("train") - (int(self.source.not_drawn.sum()) if isinstance(self.source, FileTasks) else 0)

    def tasks(self, split: Split, difficulty: int | None = None) -> Sequence[Task]:
        if difficulty is not None:
            if difficulty not in self._levels:
                self._levels[difficulty] = _generated(self.spec.at_difficulty(difficulty, self.id))
            return self._levels[difficulty].split(split)
        if not self.size(split):
            advice = "It can still be evaluated, with weight 0" if self.size("test") else "Add rows"
            if isinstance(self.source, FileTasks) and self.source.is_unfit:
                raise InputError(f"{self.id} has no task that is fit to train on. {advice}.")
            if isinstance(self.source, FileTasks) and self.source.is_kept_whole:
                raise InputError(
                    f"{self.id} has no {split} tasks, since tasks.where keeps only held-out rows. {advice}."
                )
            if isinstance(self.source, FileTasks) and self.source.found:
                raise InputError(
                    f"{self.id} has no {split} tasks, since its name or its `split` column shows it to be a test set. "
                    f"{advice}. To train on a part of it, set tasks.test_fraction."
                )
            raise InputError(f"{self.id} has no {split} tasks. {advice}, or change tasks.test_fraction.")
        return self._splits[split]

    def origin(self, split: Split, index: int) -> Origin:
        return self.source.origin(split, index) if isinstance(self.source, FileTasks) else Origin()

    def origin_of(self, episode: Mapping[str, Any]) -> Origin:
        """Where a saved episode's task is in its file. It is empty if the address no longer gives that task."""
        is_there = isinstance(self.source, FileTasks) and self._task_at(episode)
        return self.origin(episode["split"], int(episode["index"])) if is_there else Origin()

    def drawable(self, split: Split) -> Sequence[int]:
        """The indices of a split, without the training tasks that repeat a held-out one or are unfit to train on."""
        if split == "train" and isinstance(self.source, FileTasks) and self.source.not_drawn.any():
            if self.source.untrainable.all():
                raise InputError(f"{self.id} has no task that is fit to train on. Evaluate it, with weight 0.")
            if self.source.not_drawn.all():
                raise InputError(f"{self.id}: every training task is also held out, apart from case and spacing")
            return list(np.flatnonzero(~self.source.not_drawn).tolist())
        return range(self.size(split))

    def split_as_stored(self, fingerprint: str, folder: RunFolder | None = None, *, keeps_rivals: bool = False) -> None:
        """Read and split the file as a stored folder did, given the hash of that folder's tasks.

        A folder that split a test set, or kept a prompt with several golds, goes on doing so. The hash is of the file
        and its settings, so only the episodes can show that the same file now gives other tasks. `keeps_rivals` is for
        a run that resumes, which takes its held-out rivals from the folder wherever they first came from.
        """
        if not isinstance(source := self.source, FileTasks):
            return
        for by_hash, conflicts in itertools.product({False, source.is_split_as_named}, {False, bool(source.conflicts)}):
            if fingerprint == digest(source.fingerprint(by_hash=by_hash, with_conflicts=conflicts), self.instruction):
                break
        else:
            return
        if conflicts:
            logger.warning(
                "%s: this folder was begun with prompts that have several golds, "
                "or with other rows than are read now. Its rows are kept.",
                self.id,
            )
            source.keep_conflicts()
        if by_hash:
            logger.warning("%s is a test set that was split when this folder was begun. That split is kept.", self.id)
            source.split_by_hash()
        self._splits.clear()
        logs = (folder.read("episodes"), folder.read("eval_episodes")) if folder else ()
        own = [each for log in logs for each in itertools.islice(log, _EPISODES_COMPARED) if each["env"] == self.id]
        own = [each for each in own if each.get("source") not in ("given", "derived")]
        replies = {each.get("reply") for each in own}
        for episode in {(each["split"], each["index"]): each for each in own}.values():
            task = self._task_at(episode)
            stored = episode.get("answer", task and task.answer)
            # A task with no answer is stored with its rival in that place, which is the run's own first reply.
            is_rival = self.verifier.ranks_group and (keeps_rivals or stored in replies)
            if task is None or not (stored == task.answer or (task.answer is None and is_rival)):
                raise InputError(
                    f"{self.id}: this folder was begun when its file was read in another way, and task "
                    f"{episode['index']} is no longer the one that was asked. Start anew in another folder."
                )

    def _task_at(self, episode: Mapping[str, Any]) -> Task | None:
        split, difficulty, index = episode["split"], episode.get("difficulty"), int(episode["index"])
        tasks = self.tasks(split, difficulty) if self.size(split) else ()
        return task if index < len(tasks) and (task := tasks[index]).prompt == episode["prompt"] else None

    @property
    def rebuilds_tasks(self) -> bool:
        """Whether an address is sure to give its task again. A user's generator may draw on more than its seed."""
        return not is_reference(self.spec.tasks.get("generator", ""))

    def task_of(self, episode: Mapping[str, Any]) -> Task:
        """The task that a saved episode answered."""
        if task := stored_task(episode) or self._task_at(episode):
            return task
        if isinstance(source := self.source, FileTasks) and (source.conflicts or source.is_split_as_named):
            source.keep_conflicts() if source.conflicts else source.split_by_hash()
            self._splits.clear()
            return self.task_of(episode)
        if task := self._by_prompt.get(episode["prompt"]):  # Rows before it have been left out since.
            return task
        raise InputError(
            f"{self.id}: task {episode['index']} is no longer the one that was asked. Restore its task file. "
            "If that is unchanged, this version of verihub reads it in another way."
        )

    @functools.cached_property
    def _by_prompt(self) -> dict[str, Task | None]:
        """A file's tasks, or None for a prompt that several different rows have."""
        found: dict[str, Task | None] = {}
        for task in self.tasks("all") if isinstance(self.source, FileTasks) else ():
            found[task.prompt] = task if found.get(task.prompt, task) == task else None
        return found

    def question(self, task: Task, *, with_format: bool = True) -> str:
        """The prompt, then the instructions that it does not have already."""
        instruction = (
            self.built_verifier.instruction_for(task) if self.spec.instruction is None else self.spec.instruction
        )
        instructions = (self._how_to_play, instruction if with_format else "")
        return "\n".join([task.prompt, *(each for each in instructions if each not in task.prompt)])

    def opening(self, task: Task, *, with_format: bool = True) -> list[Message]:
        """The messages that an episode begins with."""
        messages = [*task.context, Message(role="user", content=self.question(task, with_format=with_format))]
        if not (self.spec.system or self.spec.examples):
            return messages
        own = list(itertools.takewhile(lambda message: message["role"] == "system", messages))
        # One system message, since many templates take no second.
        system = "\n\n".join(filter(None, [self.spec.system, joined(own)]))
        examples = (message for example in self.spec.examples or () for message in example.messages)
        return [*([Message(role="system", content=system)] if system else []), *examples, *messages[len(own) :]]

    def observation(self, task: Task) -> str:
        """The opening messages as one text."""
        return joined(self.opening(task))

    def owner_of(self, task: Task) -> "Environment":
        """The environment that plays a task. For a mixture it is one of the parts."""
        return self

    def require_playable(self, player: str) -> None:
        """Refuse an environment that only its agent can score, for a `player` that runs no agent."""
        if self.agent and self.agent.scores:
            raise InputError(
                f"{self.id} is scored by its agent, which {player} does not run. Use `verihub train` or "
                "`verihub eval`, or give it a `verifier`."
            )

    async def score(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        return await self.verifier.verdicts(task, replies)

    async def start(self) -> None:
        await asyncio.gather(self.verifier.start(), *([self.interaction.start()] if self.interaction else []))

    def tasks_fingerprint(self) -> str:
        shown = self.spec.model_dump(include={"system", "examples"}).items()
        return digest(self.source.fingerprint(), self.instruction, *shown)

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the tasks and of what grades them. Call it after `start`."""
        playing: Any = self.interaction and [essentials(self.spec.interaction or {}), self.interaction.revision]
        if playing and self.spec.tools:
            playing.append([{k: v for k, v in each.items() if k not in _OF_A_MACHINE} for each in self.spec.tools])
        return {
            "tasks": self.tasks_fingerprint(),
            "verifier": digest(essentials(self.spec.verifier), self.verifier.revision, playing),
            **({"agent": self.agent.fingerprint()} if self.agent else {}),
        }

    def close(self) -> None:
        self.verifier.close()
        if self.interaction:
            self.interaction.close()


def _generated(spec: EnvSpec) -> GeneratedTasks:
    sandboxes = (each.get("sandbox") for each in with_parts(spec.verifier))
    return generated_tasks(spec.tasks, next(filter(None, sandboxes), None))


def _origin(spec: EnvSpec) -> GeneratedTasks | FileSettings | HubSettings:
    if "generator" in spec.tasks:
        return _generated(spec)
    if "hub" in spec.tasks:
        return HubSettings.parse(spec.tasks, "tasks")
    settings = FileSettings.parse(spec.tasks, "tasks")
    for key, path in (("path", settings.path), ("test_path", settings.test_path)):
        if path and not path.exists():
            with under(key):
                raise InputError(
                    f"{path}: No such file. A path in a registry or a recipe starts from that file's folder, and "
                    "one in a built-in recipe from the current folder."
                )
    return settings
