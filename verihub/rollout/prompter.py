"""From a task's address to the task and its prompt."""

import functools
import logging
from collections.abc import Mapping

from verihub.core.types import Task, TaskId
from verihub.envs.environment import Environment
from verihub.rollout.templates import Prompt, Template

logger = logging.getLogger(__name__)


class Prompter:
    def __init__(
        self, envs: Mapping[str, Environment], templates: Mapping[str, Template], max_prompt_tokens: int
    ) -> None:
        self.envs, self.templates = envs, templates
        self._max_prompt_tokens = max_prompt_tokens
        self._warned: set[str] = set()
        self.prepare = functools.lru_cache(maxsize=4096)(self._prepare)

    def _prepare(self, task_id: TaskId) -> tuple[Task, Prompt]:
        env = self.envs[task_id.env]
        task = env.tasks(task_id.split)[task_id.index]
        return task, self.templates[task_id.env].prompt(env, task)

    def fits(self, task_id: TaskId) -> bool:
        """A prompt that is too long is passed over, because a cut one would be another question."""
        length = len(self.prepare(task_id)[1].tokens)
        if length > self._max_prompt_tokens and task_id.env not in self._warned:
            self._warned.add(task_id.env)
            logger.warning(
                "%s: passing over tasks whose prompt is over %d tokens (rollout.max_prompt_tokens). The first has %d.",
                *(task_id.env, self._max_prompt_tokens, length),
            )
        return length <= self._max_prompt_tokens
