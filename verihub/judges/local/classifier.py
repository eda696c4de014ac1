"""A sequence classifier as a reward model. A question is `{messages, reply}`."""

import bisect
import itertools
import math
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from verihub.core.errors import VerifierError, describe, unknown_name
from verihub.judges.local.base import LocalModel, by_length
from verihub.judges.reading import log_odds
from verihub.judges.settings import TRAINED_TOKENS


class InputMaker(LocalModel):
    def __init__(
        self,
        model: str,
        revision: str | None,
        device: str,
        tokenizer: str | None,
        label: str | None,
        too_long: str,
        max_input_tokens: int = TRAINED_TOKENS,
        system: str = "merge",
    ) -> None:
        super().__init__(model, revision, device, tokenizer)
        self.max_tokens, self._keeps_system = min(self.max_tokens, max_input_tokens), system == "keep"
        labels = {name: index for index, name in (self.config.id2label or {}).items()}
        if len(labels) > 1 and label not in labels:
            cause = unknown_name("label", label, labels) if label else f"its outputs are {', '.join(labels)}."
            kinds = ", ".join(self.config.architectures or ["model"])
            raise VerifierError(f"'{model}' is a {kinds} with no single score: {cause} Name the good one as `label`.")
        self._label, self._cuts = labels.get(label, 0), too_long == "cut"

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        return [self._fitted(question["messages"], question["reply"]) for question in questions], 0

    def _fitted(self, messages: list[dict[str, str]], reply: str) -> dict[str, Any] | None:
        if (whole := self._input(messages, reply)) or not self._cuts:
            return whole
        fitting = bisect.bisect(range(1, len(reply)), False, key=lambda size: not self._input(messages, reply[:size]))
        cut = self._input(messages, reply[:fitting]) if fitting else None
        return cut and {**cut, "cut": len(reply) - fitting}

    def _input(self, messages: list[dict[str, str]], reply: str) -> dict[str, Any] | None:
        """Tokenizes a chat with the model's template, or else as a pair of texts. Returns None if it is too long."""
        if self.is_far_too_long(reply):
            return None
        said = [{**each, "content": self.inert(each["content"])} for each in messages]
        said = said if self._keeps_system else _as_dialogue(said)
        reply, pair, types = self.inert(reply), None, None
        if self.tokenizer.chat_template:
            try:
                chat = self.tokenizer.apply_chat_template(
                    [*said, {"role": "assistant", "content": reply}], tokenize=False
                )
            except Exception as error:  # A template raises what its author chose.
                raise VerifierError(f"the chat template of '{self.name}' refused a task: {describe(error)}") from None
            tokens = self.encode(chat)
        else:
            pair = "\n\n".join(each["content"] for each in said), reply
            encoded = self.tokenizer(*pair, verbose=False)
            tokens, types = encoded["input_ids"], encoded.get("token_type_ids")
        made = {"tokens": tokens, "types": types, "pair": pair if any(types or ()) else None}
        return {**made, "label": self._label, "cut": 0} if len(tokens) <= self.max_tokens else None


def _as_dialogue(messages: list[dict[str, str]]) -> list[dict[str, str]]:
    """Merges the messages so that the user and the assistant take turns."""
    speakers = itertools.groupby(messages, lambda each: "assistant" if each["role"] == "assistant" else "user")
    return [{"role": role, "content": "\n\n".join(each["content"] for each in run)} for role, run in speakers]


class Classifier(InputMaker):
    def __init__(self, model: str, revision: str | None, device: str, **options: Any) -> None:
        super().__init__(model, revision, device, **options)
        self._model = self.load(AutoModelForSequenceClassification)
        self._own_padding = getattr(self._model.config.get_text_config(), "pad_token_id", None)

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        answers, _ = super().answer(questions)
        lengths = {number: len(made["tokens"]) for number, made in enumerate(answers) if made}
        for batch in by_length(lengths):
            for number, logits in zip(batch, self._logits([answers[number] for number in batch]), strict=True):
                if not math.isfinite(score := log_odds(logits, self._label)):
                    raise VerifierError(f"the output of '{self.name}' is not finite")
                answers[number] = {"score": score, "cut": answers[number]["cut"]}
        return answers, sum(lengths.values())

    @torch.no_grad()
    def _logits(self, inputs: list[dict[str, Any]]) -> list[list[float]]:
        rows, padding = [each["tokens"] for each in inputs], self._own_padding
        if padding is None:  # A decoder scores its last token that is not padding, so padding must end no row.
            padding = min(set(range(len(rows) + 1)) - {row[-1] for row in rows})
            self._model.config.get_text_config().pad_token_id = padding
        batch = {
            "input_ids": self.padded(rows, padding),
            "attention_mask": self.padded([[1] * len(r) for r in rows], 0),
        }
        if inputs[0]["types"]:
            batch["token_type_ids"] = self.padded([each["types"] for each in inputs], 0)
        logits: list[list[float]] = self._model(**batch).logits.float().tolist()
        return logits
