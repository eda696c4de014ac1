"""A causal language model as a judge, whose probabilities come from one forward pass, or as a simulated user."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from verihub.core.errors import VerifierError
from verihub.core.reasoning import split_reasoning
from verihub.core.types import Tokens
from verihub.judges.local.base import BATCH_TOKENS, LocalModel
from verihub.judges.reading import label_of
from verihub.models.kernels.attention import hidden_states, layout_attention
from verihub.models.kernels.head import body_of, head_logits
from verihub.models.kernels.sharing import sharing_obstacle
from verihub.models.kernels.tree import PrefixTree, shared_length

_LOGIT_CHUNK_TOKENS = 512


class _Causal(LocalModel):
    def __init__(self, model: str, revision: str | None, device: str) -> None:
        super().__init__(model, revision, device)
        self._model = self.load(AutoModelForCausalLM)
        self._shares_prefix = sharing_obstacle(self._model, self.max_tokens) is None
        self._computed = 0

    def _chat(self, messages: Sequence[Mapping[str, str]]) -> str:
        said = [{**message, "content": self.inert(message["content"])} for message in messages]
        text: str = self.tokenizer.apply_chat_template(
            said, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text + "\n</think>\n\n" if text.rstrip().endswith("<think>") else text

    def _last_states(
        self, sequences: Mapping[int, Tokens], last: Mapping[int, int]
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Yields each sequence's key, with the hidden states of its `last` tokens."""
        self._computed = 0
        for batch in self._batches(sequences):
            yield from zip(
                batch, self._hidden([sequences[key] for key in batch], [last[key] for key in batch]), strict=True
            )

    @torch.no_grad()
    def _logprobs(self, hidden: torch.Tensor) -> torch.Tensor:
        if not (logprobs := head_logits(self._model, hidden).float().log_softmax(-1)).max().isfinite():
            raise VerifierError(f"the output of '{self.name}' is not finite")
        return logprobs

    def _batches(self, sequences: Mapping[int, Tokens]) -> Iterator[list[int]]:
        """Neighbours in sorted order share the longest prefixes, as the criteria for one reply do."""
        batch: list[int] = []
        size = 0
        for key in sorted(sequences, key=sequences.__getitem__):
            new = len(sequences[key]) - (shared_length(sequences[batch[-1]], sequences[key]) if batch else 0)
            if batch and (not self._shares_prefix or size + new > max(BATCH_TOKENS, 2 * len(sequences[batch[0]]))):
                yield batch
                batch, size, new = [], 0, len(sequences[key])
            batch.append(key)
            size += new
            self._computed += new
        if batch:
            yield batch

    @torch.no_grad()
    def _hidden(self, sequences: list[Tokens], last: list[int]) -> list[torch.Tensor]:
        if not self._shares_prefix:
            tokens = torch.tensor(sequences, device=self.device)
            return [body_of(self._model)(input_ids=tokens, use_cache=False)[0][0, -last[0] :]]
        tree = PrefixTree(sequences, self.device)
        with layout_attention(self._model):
            hidden = hidden_states(self._model, tree.tokens, tree.positions, tree)
        return [hidden[path[-count:].tolist()] for path, count in zip(tree.paths, last, strict=True)]


class Chooser(_Causal):
    """Answers `{prompt, labels}` with each label's share of the probability that the labels have as a first token."""

    def __init__(self, model: str, revision: str | None, device: str) -> None:
        super().__init__(model, revision, device)
        if not self.tokenizer.chat_template:
            raise VerifierError(f"'{model}' has no chat template. A judge must be a model that follows instructions.")
        self._tokens_of = functools.cache(self._find_tokens)

    def _find_tokens(self, label: str) -> list[int]:
        forms = [space + form for form in (label, label.lower(), label.upper()) for space in ("", " ")]
        ends = {self.encode(form)[-1] for form in forms}
        if tokens := [token for token in ends if label_of(self.tokenizer.decode([token]), [label])]:
            return tokens
        return [self.encode(label)[0]]  # No one token spells it, and labels differ in their first letter.

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        prompts = {
            number: tuple(self.encode(self._chat([{"role": "user", "content": question["prompt"]}])))
            for number, question in enumerate(questions)
            if not self.is_far_too_long(question["prompt"])
        }
        fitting = {number: tokens for number, tokens in prompts.items() if len(tokens) <= self.max_tokens}
        answers: list[Any] = [None] * len(questions)
        for number, hidden in self._last_states(fitting, dict.fromkeys(fitting, 1)):
            labels, logprobs = questions[number]["labels"], self._logprobs(hidden)
            shares = torch.stack([logprobs[0, self._tokens_of(label)].logsumexp(0) for label in labels]).softmax(0)
            answers[number] = {"probabilities": dict(zip(labels, shares.tolist(), strict=True)), "reason": ""}
        return answers, self._computed


class Continuer(_Causal):
    """Answers `{messages, opening, text}` with the mean probability of the text's tokens, after the opening."""

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        sequences, targets = {}, {}
        for number, question in enumerate(questions):
            messages, opening = question["messages"], question["opening"].encode(errors="replace").decode()
            if self.is_far_too_long(opening):
                continue
            if self.tokenizer.chat_template:
                prompt = self.encode(self._chat(messages))
            else:
                prompt = self.tokenizer.encode("".join(f"{self.inert(each['content'])}\n\n" for each in messages))
            target = self.encode(self.inert(question["text"]))
            if len(whole := (*prompt, *self.encode(opening), *target)) <= self.max_tokens:
                sequences[number], targets[number] = whole[:-1], target
        answers: list[Any] = [None] * len(questions)
        for number, hidden in self._last_states(sequences, {key: len(target) for key, target in targets.items()}):
            wanted = torch.tensor(targets[number], device=self.device)[:, None]
            chunks = zip(hidden.split(_LOGIT_CHUNK_TOKENS), wanted.split(_LOGIT_CHUNK_TOKENS), strict=True)
            picked = [self._logprobs(states).gather(1, tokens) for states, tokens in chunks]
            answers[number] = torch.cat(picked).exp().mean().item()
        return answers, self._computed


class Speaker(_Causal):
    """Answers `{messages}` with the next message, greedily."""

    def __init__(self, model: str, revision: str | None, device: str, max_tokens: int) -> None:
        super().__init__(model, revision, device)
        if not self.tokenizer.chat_template:
            raise VerifierError(f"'{model}' has no chat template, so it cannot play a user.")
        self._reply_tokens = max_tokens

    def answer(self, questions: list[dict[str, Any]]) -> tuple[list[Any], int]:
        self._computed = 0
        return [self._next_message(self._chat(question["messages"])) for question in questions], self._computed

    def _next_message(self, chat: str) -> str | None:
        if self.is_far_too_long(chat) or (room := self.max_tokens - len(prompt := self.encode(chat))) < 1:
            return None
        given = torch.tensor([prompt], device=self.device)
        [tokens] = self._model.generate(
            given, attention_mask=torch.ones_like(given), do_sample=False, max_new_tokens=min(room, self._reply_tokens)
        )
        self._computed += len(tokens)
        return split_reasoning(self.tokenizer.decode(tokens[len(prompt) :], skip_special_tokens=True)).content.strip()
