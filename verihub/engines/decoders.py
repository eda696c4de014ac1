"""Next-token logits for a batch of replies: on the tuned path, and on the plain one."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.core.types import Request
from verihub.engines.attention import hidden_states, layout_attention
from verihub.engines.tree import PrefixTree

_FIRST_CAPACITY = 32


class Decoder(Protocol):
    """Rows start as each request's replies, in order."""

    def prefill(self) -> Tensor:
        """Logits for each row's first token."""

    def keep(self, rows: list[int]) -> None:
        """Go on with these rows, in this order."""

    def step(self, tokens: Tensor) -> Tensor:
        """Append a token to each row, and give the logits for the next."""


class _Prefill(PrefixTree):
    """Attends as a tree, and keeps each prompt's keys and values as [prompts, heads, tokens, head size]."""

    def __init__(self, requests: Sequence[Request], device: torch.device) -> None:
        super().__init__([request.prompt for request in requests], device)
        width = max(map(len, self.paths))
        padded = np.stack([np.pad(path, (0, width - len(path))) for path in self.paths])
        self._nodes = torch.from_numpy(padded).to(device)
        self.cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = (x.to(value.dtype)[self._nodes].transpose(1, 2).contiguous() for x in (key, value))
        self.cache[layer] = keys, values
        return super().attend(layer, query, key, value, scale)


class SharedDecoder:
    """Holds a prompt's keys and values once for its group, and a reply's only while it is unfinished."""

    def __init__(self, model: PreTrainedModel, requests: Sequence[Request]) -> None:
        self._model, self._requests = model, requests
        self._seats_per_prompt = max(request.n for request in requests)
        seats = [
            prompt * self._seats_per_prompt + reply
            for prompt, request in enumerate(requests)
            for reply in range(request.n)
        ]
        self._seats = torch.tensor(seats, device=model.device)
        """Where each row sits in a [prompts, largest group] grid."""
        self._prompt_lengths = torch.tensor([len(request.prompt) for request in requests], device=model.device)
        columns = torch.arange(max(len(request.prompt) for request in requests), device=model.device)
        self._padding = (columns >= self._prompt_lengths[:, None])[:, None, None]
        self._prompts: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._replies: dict[nn.Module, list[Tensor]] = {}
        self._length = 0

    def prefill(self) -> Tensor:
        tree = _Prefill(self._requests, self._model.device)
        with layout_attention(self._model):
            hidden = hidden_states(self._model, tree.tokens, tree.positions, tree)
        self._prompts = tree.cache
        logits: Tensor = self._model.get_output_embeddings()(hidden[[int(path[-1]) for path in tree.paths]])
        return logits[self._seats // self._seats_per_prompt]

    def keep(self, rows: list[int]) -> None:
        self._seats = self._seats[rows]
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, sources = torch.tensor(moves, device=self._seats.device).unbind(1)
            for caches in self._replies.values():
                for cache in caches:
                    cache[places, :, : self._length] = cache[sources, :, : self._length]

    def step(self, tokens: Tensor) -> Tensor:
        positions = self._prompt_lengths[self._seats // self._seats_per_prompt] + self._length
        self._length += 1
        with layout_attention(self._model):
            hidden = hidden_states(self._model, tokens, positions, self)
        logits: Tensor = self._model.get_output_embeddings()(hidden)
        return logits

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """One softmax over the prompt's keys, which a group reads together, and the row's own."""
        prompt_keys, prompt_values = self._prompts[layer]
        reply_keys, reply_values = self._remember(layer, key.to(value.dtype), value)
        query = torch.unflatten((query * scale).to(value.dtype), 1, (key.shape[1], -1))
        prompt_scores = self._by_prompt(query) @ prompt_keys.mT
        prompt_scores = self._by_row(prompt_scores.masked_fill_(self._padding, -torch.inf))
        scores = torch.cat([prompt_scores, query @ reply_keys.mT], dim=-1)
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
        on_prompt, on_reply = weights.split([prompt_keys.shape[2], self._length], dim=-1)
        output = self._by_row(self._by_prompt(on_prompt) @ prompt_values) + on_reply @ reply_values
        return torch.flatten(output, 1, 2)

    def _by_prompt(self, rows: Tensor) -> Tensor:
        """[rows, key heads, queries per key head, n] as [prompts, key heads, the group's queries, n]."""
        grid = rows.new_zeros(len(self._requests) * self._seats_per_prompt, *rows.shape[1:])
        grid.index_copy_(0, self._seats, rows)
        return torch.unflatten(grid, 0, (len(self._requests), -1)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, grid: Tensor) -> Tensor:
        seats = torch.unflatten(grid, 2, (self._seats_per_prompt, -1)).transpose(1, 2).flatten(0, 1)
        return seats.index_select(0, self._seats)

    def _remember(self, layer: nn.Module, key: Tensor, value: Tensor) -> list[Tensor]:
        rows, length = len(key), self._length
        caches = self._replies.setdefault(layer, [x.new_empty(rows, x.shape[1], 0, x.shape[2]) for x in (key, value)])
        for index, new in enumerate((key, value)):
            if caches[index].shape[2] < length:  # Grown on demand, since most replies end early.
                grown = new.new_empty(rows, new.shape[1], max(_FIRST_CAPACITY, 2 * length), new.shape[2])
                grown[:, :, : length - 1] = caches[index][:rows]
                caches[index] = grown
            caches[index][:rows, :, length - 1] = new
        return [cache[:rows, :, :length] for cache in caches]


class PlainDecoder:
    """One request through the model's own forward pass and cache. Finished rows ride along."""

    def __init__(self, model: PreTrainedModel, request: Request) -> None:
        self._model = model
        self._sequences = torch.tensor([request.prompt] * request.n, device=model.device)
        self._rows = torch.arange(request.n, device=model.device)
        self._cache: dict[str, Any] = {}

    def prefill(self) -> Tensor:
        return self._forward()

    def keep(self, rows: list[int]) -> None:
        self._rows = self._rows[rows]

    def step(self, tokens: Tensor) -> Tensor:
        column = self._sequences[:, -1].index_copy(0, self._rows, tokens)
        self._sequences = torch.cat([self._sequences, column[:, None]], dim=1)
        return self._forward()

    def _forward(self) -> Tensor:
        unseen = self._sequences[:, -1:] if self._cache else self._sequences
        output = self._model(input_ids=unseen, use_cache=True, **self._cache)
        self._cache = {name: output[name] for name in ("past_key_values", "cache_params") if name in output}
        logits: Tensor = output.logits[self._rows, -1]
        return logits
