"""Look up a task by its id, and make its prompts."""

import functools
import logging
from collections.abc import Mapping, Sequence

from verihub.core.types import Message, Task, TaskId, Turn
from verihub.envs.environment import Environment
from verihub.rollout.per_env import PerEnv, for_env
from verihub.rollout.templates import Prompt, ServerTemplate, Template

logger = logging.getLogger(__name__)


def with_hint(messages: Sequence[Message], hint: Message | None) -> list[Message]:
    """Append a hint to the last message, or to the system message if the hint has that role."""
    if hint is None:
        return list(messages)
    at = 0 if hint["role"] == "system" else len(messages) - 1
    if messages[at]["role"] != hint["role"]:
        return [hint, *messages]
    longer = Message(role=hint["role"], content=f"{messages[at]['content']}\n\n{hint['content']}")
    return [*messages[:at], longer, *messages[at + 1 :]]


class Prompter:
    def __init__(
        self,
        envs: Mapping[str, Environment],
        templates: Mapping[str, Template | ServerTemplate],
        max_prompt_tokens: PerEnv[int],
        readable: PerEnv[int] | None = None,
    ) -> None:
        """`readable` is the longest held-out prompt, which only the model limits."""
        self.envs, self.templates = envs, templates
        self._max_prompt_tokens = {env: for_env(max_prompt_tokens, env) for env in envs}
        self._readable = {env: for_env(readable or max_prompt_tokens, env) for env in envs}
        self._held_out: dict[TaskId, int] = {}
        """For each held-out task, how many tokens its prompt and observations may come to."""
        self._warned: set[tuple[str, str]] = set()
        self.passed_over: dict[str, set[TaskId]] = {env: set() for env in envs}
        """The held-out tasks that are too long to ask."""
        self.prepare = functools.lru_cache(maxsize=4096)(self._prepare)

    def _prepare(self, task_id: TaskId) -> tuple[Task, Prompt]:
        env = self.envs[task_id.env]
        task = env.tasks(task_id.split, task_id.difficulty)[task_id.index]
        return task, self.prompt(task_id, task)

    def prompt(
        self, task_id: TaskId, task: Task, env: Environment | None = None, hint: Message | None = None
    ) -> Prompt:
        """Make the prompt of any task, with the template of the environment that `task_id` names."""
        env, template = env or self.envs[task_id.env], self.templates[task_id.env]
        return template.opened(with_hint(env.opening(task, with_format=template.with_format(env)), hint), task.tools)

    def fits(self, task_id: TaskId) -> bool:
        """Whether a prompt is short enough to train on. A longer one is never cut, as that changes the question."""
        length = len(self.prepare(task_id)[1].tokens)
        limit = self._max_prompt_tokens[task_id.env]
        return self._within(limit, task_id.env, length, "passing over tasks whose prompt is")

    def hold_out(self, task_id: TaskId) -> bool:
        """Make room for a held-out task, if the model can read it."""
        length = len(self.prepare(task_id)[1].tokens)
        if length > self._readable[task_id.env]:
            self.passed_over[task_id.env].add(task_id)
            return False
        env = self.envs[task_id.env]
        observations = self._max_prompt_tokens[task_id.env] if env.interaction or env.agent else 0
        self._held_out[task_id] = min(self._readable[task_id.env], length + observations)
        return True

    @property
    def longest_held_out(self) -> int:
        """The most tokens that a held-out episode may need, not counting its replies."""
        return self.held_out_room(0)

    def held_out_room(self, reply_tokens: PerEnv[int]) -> int:
        return max((told + for_env(reply_tokens, task.env) for task, told in self._held_out.items()), default=0)

    def follow(self, task_id: TaskId, prompt: Prompt, turns: Sequence[Turn], told: Sequence[Message]) -> Prompt | None:
        """Return the next turn's prompt, or None if the prompt and all observations would be over the limit."""
        following = self.templates[task_id.env].follow(prompt, turns[-1], told)
        length = len(following.tokens) - sum(len(turn.tokens) for turn in turns)
        fits = self._within(
            self.room(task_id), task_id.env, length, "ending episodes whose prompt and observations are"
        )
        return following if fits else None

    def room(self, task_id: TaskId) -> int:
        """How many tokens a prompt may have, beside those that the policy has sampled in the episode."""
        return self._held_out.get(task_id, self._max_prompt_tokens[task_id.env])

    def _within(self, limit: int, env: str, length: int, outcome: str) -> bool:
        if length > limit and (env, outcome) not in self._warned:
            self._warned.add((env, outcome))
            logger.warning("%s: %s over %d tokens (max_prompt_tokens). The first has %d.", env, outcome, limit, length)
        return length <= limit
