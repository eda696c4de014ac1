"""What a reward function needs to know of the TRL trainer that calls it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from verihub.core.reasoning import opened_reasoning, split_reasoning

ADDRESS = "verihub_task"
"""The key of a prompt's last message that names its task, since a rollout function is given no other column."""
VERDICTS = "verihub_verdict"
"""The column in which a rollout hands its verdicts to the reward function."""


@dataclass(frozen=True)
class TrainerFacts:
    end_tokens: frozenset[int] = frozenset()
    max_tokens: int | None = None
    has_other_rewards: bool = False
    tokenizer: Any = None
    template_args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_call(cls, arguments: Mapping[str, Any]) -> Self:
        """TRL passes neither its tokenizer nor its limits, but its `log_metric` is a method of the trainer."""
        trainer = getattr(arguments.get("log_metric"), "__self__", None)
        if not hasattr(trainer, "eos_token_ids"):
            return cls()
        assert trainer is not None
        limits = frozenset(trainer.eos_token_ids), trainer.max_completion_length, len(trainer.reward_funcs) > 1
        return cls(*limits, trainer.processing_class, trainer.chat_template_kwargs)

    def with_reasoning(self, prompt: Any, tokens: Sequence[int]) -> str | None:
        """Decode a one-turn reply as it was sampled, or return None if it has no reasoning.

        TRL's own text lacks a marker that the template wrote, and any that is a special token.
        """
        if self.tokenizer is None:
            return None
        if not isinstance(prompt, str):
            options = {"tokenize": False, "add_generation_prompt": True, **self.template_args}
            prompt = self.tokenizer.apply_chat_template(prompt, **options)
        sampled = tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens
        text: str = opened_reasoning(prompt) + self.tokenizer.decode(sampled, clean_up_tokenization_spaces=False)
        return text if split_reasoning(text).reasoning else None

    def is_cut_off(self, tokens: Sequence[int]) -> bool:
        """A shorter reply with no end token was ended by a stop string."""
        return self.max_tokens is not None and len(tokens) >= self.max_tokens and tokens[-1] not in self.end_tokens
