"""An environment, built from its entry."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, VerifierError
from verihub.core.hashing import digest
from verihub.core.protocols import TaskSource, Verifier
from verihub.core.types import Split, Task, Verdict
from verihub.data.files import FileSettings, FileTasks
from verihub.envs.generators import generated_tasks
from verihub.envs.spec import EnvSpec
from verihub.verifiers.catalog import build_verifier


class Environment:
    def __init__(self, env_id: str, spec: EnvSpec) -> None:
        self.id, self.spec = env_id, spec
        self._splits: dict[Split, Sequence[Task]] = {}
        self._source: TaskSource
        try:
            self.verifier = verifier_from_entry(spec.verifier)
            if spec.reference:
                verifier_from_entry(spec.reference)  # Checks its name and options. Nothing starts until it is used.
            if "path" in spec.tasks:
                self._source = FileTasks(FileSettings.parse(spec.tasks, "tasks"), self.verifier.task_problem)
            else:
                self._source = generated_tasks(spec.tasks)
        except InputError as error:
            raise InputError(f"{env_id}: {error}") from None
        self.instruction = self.verifier.instruction if spec.instruction is None else spec.instruction

    def tasks(self, split: Split) -> Sequence[Task]:
        if split not in self._splits:
            self._splits[split] = self._source.split(split)
        if not self._splits[split]:
            raise InputError(f"{self.id} has no {split} tasks. Add rows, or change tasks.test_fraction.")
        return self._splits[split]

    def question(self, task: Task) -> str:
        """The prompt, then the instruction unless the prompt has it already."""
        return task.prompt if self.instruction in task.prompt else f"{task.prompt}\n{self.instruction}"

    def observation(self, task: Task) -> str:
        """All that a policy is told, as one text."""
        return "\n\n".join([*(message["content"] for message in task.context), self.question(task)])

    async def score(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        try:
            return await self.verifier.score_group(task, replies)
        except VerifierError as error:
            return [Verdict.error(str(error))] * len(replies)

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the tasks and of the verifier's settings. Call it after the verifier has started."""
        settings = {key: value for key, value in self.spec.verifier.items() if key != "root"}
        return {
            "tasks": digest(self._source.fingerprint(), self.instruction),
            "verifier": digest(settings, self.verifier.revision),
        }

    def close(self) -> None:
        self.verifier.close()


def verifier_from_entry(entry: Mapping[str, Any]) -> Verifier:
    options = dict(entry)
    root = options.pop("root", None)
    return build_verifier(options.pop("name"), options, Path(root) if root else None)
