"""Each task in other words, from a column of its file."""

from dataclasses import replace

from verihub.core.errors import InputError
from verihub.core.types import Task, TaskId
from verihub.trainer.setup import Setup

_TASKS_TRIED, _FOR_COMPARISON = 1000, 64


class Paraphrases:
    def __init__(self, column: str, setup: Setup, envs: list[str]) -> None:
        """Refuse an environment in which none of a sample of the tasks has a usable paraphrase."""
        self._column, self._setup = column, setup
        self._usual: dict[str, list[Task]] = {}
        """Some of each environment's paraphrases, which show the words that all of them share."""
        for env in envs:
            size = setup.envs[env].size("train")
            tried = [TaskId(env, "train", index) for index in range(0, size, -(-size // _TASKS_TRIED))]
            self._usual[env] = [self.of(each) for each in tried if self._has_text(each)][:_FOR_COMPARISON]
            if all(map(self.problem, tried)):
                columns = ", ".join(map(str, setup.prompter.prepare(tried[0])[0].info)) or "none"
                raise InputError(
                    f"{env}: algorithm.self_reward.paraphrase needs each task in other words, and "
                    f"{self.problem(tried[0])}. Its columns are: {columns}. docs/step-credit.md shows how to add one."
                )

    def of(self, task_id: TaskId) -> Task:
        """The task with its paraphrase as the prompt. It keeps its gold and its other columns."""
        task = self._setup.prompter.prepare(task_id)[0]
        return replace(task, prompt=task.info[self._column], key="")

    def _has_text(self, task_id: TaskId) -> bool:
        text = self._setup.prompter.prepare(task_id)[0].info.get(self._column)
        return isinstance(text, str) and bool(text.strip())

    def problem(self, task_id: TaskId) -> str | None:
        """Why a task's paraphrase cannot be used, or None if it can."""
        prompter = self._setup.prompter
        if not self._has_text(task_id):
            return f"'{self._column}' holds no text"
        task = self.of(task_id)
        options = task.info.get("choices")
        if isinstance(options, list) and not all(str(option) in task.prompt for option in options):
            return "the paraphrase lacks the task's options, though it replaces the whole prompt"
        if len(prompter.prompt(task_id, task).tokens) > prompter.room(task_id):
            return "the paraphrase is over rollout.max_prompt_tokens"
        if self._setup.overlap.holds_out([task, *self._usual[task_id.env]])[0]:
            return "the paraphrase is a held-out task"
        return None
