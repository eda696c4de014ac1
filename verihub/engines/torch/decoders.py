"""The logits for the next tokens of a batch of replies: on the tuned path, and on the plain one."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, PreTrainedModel

from verihub.core.types import Request
from verihub.engines.torch.kept import Past, cache_row, extend
from verihub.models.kernels.activations import Activations
from verihub.models.kernels.head import body_of, head_logits
from verihub.models.kernels.layers import Layers
from verihub.models.kernels.tree import PrefixTree

_FIRST_CAPACITY = 32

Seen = tuple[Tensor, Tensor, Tensor | None]
"""Keys, values, and a bias that hides some of them."""


class Decoder(Protocol):
    """Rows start as each request's replies, in order."""

    def prefill(self) -> Tensor:
        """Logits for each row's first token."""

    def keep(self, rows: list[int]) -> None:
        """Go on with these rows, in this order."""

    def step(self, tokens: Tensor) -> Tensor:
        """Append a token to each row, and give the logits for the next."""

    def state(self, row: int, length: int) -> Past | DynamicCache | None:
        """The keys and values of a row's first `length` tokens, for its episode's next turn."""


class _Prefill(PrefixTree):
    """Attends as a tree, and keeps each prompt's keys and values as [prompts, heads, tokens, head size].

    Prompts are padded on the left, so a sliding window is the same columns of each.
    """

    def __init__(self, requests: Sequence[Request], device: torch.device, keeps_all: bool) -> None:
        super().__init__([request.prompt for request in requests], device)
        self._keeps_all = keeps_all
        width = max(map(len, self.paths))
        padded = np.stack([np.pad(path, (width - len(path), 0)) for path in self.paths])
        self._nodes = torch.from_numpy(padded).to(device)
        self.cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        nodes = self._nodes[:, -window:] if window and not self._keeps_all else self._nodes
        keys, values = (x.to(value.dtype)[nodes].transpose(1, 2).contiguous() for x in (key, value))
        self.cache[layer] = keys, values
        return super().attend(layer, query, key, value, scale, window)


def attend_with_mass(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """Attention, and the logarithm of each softmax's denominator. Scores stay in fp32, as bf16 would blur them."""
    if query.is_cpu and key.shape == value.shape:
        return torch._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=bias, scale=scale)
    with torch.autocast("cuda" if query.is_cuda else "cpu", enabled=False):
        scores = (query.float() @ key.float().mT).mul_(scale)
    scores = scores if bias is None else scores.add_(bias)
    return scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1)


class SharedDecoder:
    """Holds a prompt's keys and values once for its group, and a reply's only while it is unfinished."""

    def __init__(
        self,
        layers: Layers,
        requests: Sequence[Request],
        device: torch.device,
        pasts: Sequence[Past] = (),
        activations: Activations | None = None,
    ) -> None:
        """`pasts`, for later turns, have the start of each prompt."""
        self._layers, self._requests, self._device, self._pasts = layers, requests, device, pasts
        self._keeps_all = any(request.episodes for request in requests)
        """Whether to keep keys that have left a sliding window, since a next turn may go on from an earlier token."""
        self._seats_per_prompt = max(request.n for request in requests)
        seats = [
            prompt * self._seats_per_prompt + reply
            for prompt, request in enumerate(requests)
            for reply in range(request.n)
        ]
        self._seats = torch.tensor(seats, device=device)
        """Where each row sits in a [prompts, largest group] grid."""
        self._orders: dict[int, tuple[Tensor, Tensor]] = {}
        self._prompt_lengths = torch.tensor([len(request.prompt) for request in requests], device=device)
        from_end = torch.arange(max(len(request.prompt) for request in requests), 0, -1, device=device)
        self._padding = torch.where(from_end <= self._prompt_lengths[:, None], 0.0, -torch.inf)[:, None, None]
        self._prompts: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._replies: dict[nn.Module, list[Tensor]] = {}
        self._length, self._activations = 0, activations
        self._slots: list[tuple[Sequence[int], list[int]]] = []
        """The slots of each row's prompt and of its own tokens, if activations are being kept."""

    def prefill(self) -> Tensor:
        logits = self._layers.logits(self._continue_prompts() if self._pasts else self._read_prompts())
        return logits[self._seats // self._seats_per_prompt]

    def _read_prompts(self) -> Tensor:
        tree = _Prefill(self._requests, self._device, self._keeps_all)
        recording = self._activations.recording(len(tree.tokens)) if self._activations else None
        hidden = self._layers.hidden(tree.tokens, tree.positions, tree, recording)
        if recording:
            self._begin_slots((path + recording.slots.start).tolist() for path in tree.paths)
        self._prompts = tree.cache
        return hidden[[int(path[-1]) for path in tree.paths]]

    def _continue_prompts(self) -> Tensor:
        pasts, self._pasts = self._pasts, ()
        added = [request.prompt[past.length :] for request, past in zip(self._requests, pasts, strict=True)]
        hidden = extend(self._layers, pasts, added, self._device, self._activations)
        if self._activations:
            self._begin_slots(past.slots for past in pasts)
        for layer in list(pasts[0].states):
            # Each layer's buffers go as they are copied, so the batch is never held twice.
            own = [[x[:, : past.length].transpose(0, 1) for x in past.states.pop(layer)] for past in pasts]
            keys, values = (pad_sequence(list(x), True, padding_side="left") for x in zip(*own, strict=True))
            self._prompts[layer] = keys.transpose(1, 2).contiguous(), values.transpose(1, 2).contiguous()
        return hidden[(np.cumsum([len(each) for each in added]) - 1).tolist()]

    def _begin_slots(self, of_prompts: Iterable[Sequence[int]]) -> None:
        prompts = zip(self._requests, of_prompts, strict=True)
        self._slots = [(slots, []) for request, slots in prompts for _ in range(request.n)]

    def slots(self, row: int, length: int) -> list[int]:
        return list(itertools.chain(*self._slots[row]))[:length] if self._slots else []

    def state(self, row: int, length: int) -> Past:
        prompt = int(self._seats[row]) // self._seats_per_prompt
        start, states = len(self._requests[prompt].prompt), {}
        for layer, shared in self._prompts.items():
            parts = [[x[prompt, :, -start:]] for x in shared]
            for part, own in zip(parts, self._replies.get(layer, ()), strict=False):
                part.append(own[row, :, : length - start])
            states[layer] = [torch.cat(part, 1) for part in parts]
        return Past(length, states, self.slots(row, length))

    @torch.inference_mode()  # The caches may have been made in it.
    def keep(self, rows: list[int]) -> None:
        self._seats, self._orders = self._seats[rows], {}
        self._slots = [self._slots[row] for row in rows] if self._slots else []
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, sources = torch.tensor(moves, device=self._device).unbind(1)
            for caches in self._replies.values():
                for cache in caches:
                    cache[places, :, : self._length] = cache[sources, :, : self._length]

    def step(self, tokens: Tensor) -> Tensor:
        positions = self._prompt_lengths[self._seats // self._seats_per_prompt] + self._length
        self._length += 1
        recording = self._activations.recording(len(tokens)) if self._activations else None
        for (_, own), slot in zip(self._slots, recording.slots if recording else (), strict=True):
            own.append(slot)
        return self._layers.logits(self._layers.hidden(tokens, positions, self, recording))

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Over the prompt's keys, which a group reads together, and over the row's own. The two are then blended."""
        (rows, heads, size), prompts = key.shape, len(self._requests)
        query = query.to(value.dtype).reshape(rows * heads, -1, size)
        seen = self._remember(layer, key.to(value.dtype), value, window)
        own, own_mass = attend_with_mass(query.view(rows, heads, -1, size), *seen, scale)
        if (prompt := self._prompt(layer, window)) is None:
            return own.reshape(rows, -1, own.shape[-1])
        to_grid, from_grid = self._order(heads)
        by_prompt = query.index_select(0, to_grid).view(prompts, heads, -1, size)
        shared, shared_mass = (
            each.reshape(len(to_grid), query.shape[1], -1).index_select(0, from_grid)
            for each in attend_with_mass(by_prompt, *prompt, scale)
        )
        own_share = (own_mass.reshape_as(shared_mass) - shared_mass).sigmoid_().to(own.dtype)
        return shared.lerp_(own.reshape_as(shared), own_share).view(rows, -1, shared.shape[-1])

    def _prompt(self, layer: nn.Module, window: int | None) -> Seen | None:
        """What a new token sees of the prompts, if its window still reaches them."""
        if window and window <= self._length:
            return None
        (keys, values), seen = self._prompts[layer], slice(self._length - window if window else None, None)
        return keys[:, :, seen], values[:, :, seen], self._padding[..., seen]

    def _order(self, heads: int) -> tuple[Tensor, Tensor]:
        """Indices from [rows, key heads] to [prompts, key heads, seats], and back. An empty seat repeats a row."""
        if heads not in self._orders:
            seats, width = self._seats[:, None], self._seats_per_prompt
            places = (
                (seats // width * heads + torch.arange(heads, device=self._device)) * width + seats % width
            ).flatten()
            grid = places.new_zeros(len(self._requests) * heads * width)
            self._orders[heads] = grid.index_copy_(0, places, torch.arange(len(places), device=self._device)), places
        return self._orders[heads]

    def _remember(self, layer: nn.Module, key: Tensor, value: Tensor, window: int | None) -> Seen:
        """The keys and values of each reply that its new token sees. Their order does not matter to attention."""
        rows, length = len(key), self._length
        # In a ring, a new token takes the place of the one that leaves the window.
        ring = window if window and not self._keeps_all else sys.maxsize
        held = min(length, ring)
        if layer not in self._replies:
            self._replies[layer] = [x.new_empty(rows, x.shape[1], 0, x.shape[2]) for x in (key, value)]
        caches = self._replies[layer]
        for index, new in enumerate((key, value)):
            if caches[index].shape[2] < held:  # Grown on demand, since most replies end early.
                grown = new.new_empty(rows, new.shape[1], min(max(_FIRST_CAPACITY, 2 * length), ring), new.shape[2])
                grown[:, :, : length - 1] = caches[index][:rows]
                caches[index] = grown
            caches[index][:rows, :, (length - 1) % ring] = new
        keys, values = (cache[:rows, :, max(0, held - (window or held)) : held] for cache in caches)
        return keys, values, None


class PlainDecoder:
    """One request through the model's own attention and cache. Finished rows ride along."""

    def __init__(self, model: PreTrainedModel, request: Request, cache: DynamicCache | None = None) -> None:
        """`cache`, for a later turn, has the start of the prompt."""
        self._model = model
        self._sequences = torch.tensor([request.prompt] * request.n, device=model.device)
        self._rows = torch.arange(request.n, device=model.device)
        self._cache: dict[str, Any] = {} if cache is None else {"past_key_values": cache}
        self._seen = 0 if cache is None else cache.get_seq_length()

    def prefill(self) -> Tensor:
        return self._forward()

    def keep(self, rows: list[int]) -> None:
        self._rows = self._rows[rows]

    def step(self, tokens: Tensor) -> Tensor:
        column = self._sequences[:, -1].index_copy(0, self._rows, tokens)
        self._sequences = torch.cat([self._sequences, column[:, None]], dim=1)
        return self._forward()

    def state(self, row: int, length: int) -> DynamicCache | None:
        return cache_row(self._cache.get("past_key_values"), self._rows[row, None]) if length == self._seen else None

    def _forward(self) -> Tensor:
        output = body_of(self._model)(input_ids=self._sequences[:, self._seen :], use_cache=True, **self._cache)
        self._cache = {name: output[name] for name in ("past_key_values", "cache_params") if name in output}
        self._seen = self._sequences.shape[1] if self._cache else 0
        return head_logits(self._model, output[0][:, -1])[self._rows]
