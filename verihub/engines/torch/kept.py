"""The keys and values of open episodes, so that a turn computes only the tokens that are new."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from verihub.core.types import EpisodeKey, Tokens
from verihub.models.kernels.activations import Activations
from verihub.models.kernels.layers import Layers
from verihub.models.kernels.tree import shared_length

_SPARE_ROOM = 128
"""A buffer grows by this many tokens at a time."""
_MASK_ROWS = 1024
"""Queries that attend at once, where they need a mask."""


class Past:
    """One sequence on the tuned path: each layer's keys and values, as [heads, room, head size]."""

    def __init__(
        self, length: int = 0, states: dict[nn.Module, list[Tensor]] | None = None, slots: Sequence[int] = ()
    ) -> None:
        self.length, self.states = length, states or {}
        self.slots = list(slots)
        """The slots of its tokens' activations, if those are being kept."""

    def cut(self, length: int) -> None:
        self.length = length
        del self.slots[length:]

    def followed_by(self, layer: nn.Module, key: Tensor, value: Tensor) -> list[Tensor]:
        start, end = self.length, self.length + len(key)
        if layer not in self.states:
            self.states[layer] = [x.new_empty(x.shape[1], 0, x.shape[2]) for x in (key, value)]
        buffers = self.states[layer]
        for index, new in enumerate((key, value)):
            if buffers[index].shape[1] < end:
                grown = new.new_empty(new.shape[1], end + _SPARE_ROOM, new.shape[2])
                grown[:, :start] = buffers[index][:, :start]
                buffers[index] = grown
            buffers[index][:, start:end] = new.transpose(0, 1)
        return [buffer[:, :end] for buffer in buffers]


class _Extension:
    """Each sequence's new tokens attend to its own past, in a call of their own."""

    def __init__(self, pasts: Sequence[Past | None], counts: list[int]) -> None:
        self._pasts, self._counts = pasts, counts

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        output = value.new_zeros(*query.shape[:2], value.shape[2])
        parts = (x.to(value.dtype).split_with_sizes(self._counts) for x in (query, key, value, output))
        for past, own_query, own_key, own_value, own_output in zip(self._pasts, *parts, strict=True):
            if past:
                keys, values = past.followed_by(layer, own_key, own_value)
                own_output.copy_(_attend_at_end(own_query, keys, values, scale, window))
        return output


def _attend_at_end(query: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
    """The queries, [tokens, heads, head size], are those of the last keys."""
    if window:
        keys, values = (x[:, -(len(query) + window - 1) :] for x in (keys, values))
    (count, heads, size), (key_heads, length, _) = query.shape, keys.shape
    if count == 1:  # The heads that share a key head stand in for tokens.
        grouped = query.reshape(1, key_heads, -1, size)
        return functional.scaled_dot_product_attention(grouped, keys[None], values[None], scale=scale).reshape(
            1, heads, -1
        )
    before, reach = length - count, window or length
    is_causal = count == length <= reach
    if count > _MASK_ROWS and not is_causal:
        half = count // 2
        earlier = _attend_at_end(query[:half], keys[:, : before + half], values[:, : before + half], scale, window)
        return torch.cat([earlier, _attend_at_end(query[half:], keys, values, scale, window)])
    grouped = query.transpose(0, 1).unflatten(0, (key_heads, -1))
    keys, values = (x[:, None].expand(-1, grouped.shape[1], -1, -1) for x in (keys, values))
    seen = None
    if not is_causal:
        seen = query.new_ones(count, length, dtype=torch.bool).tril_(before).triu_(before - reach + 1)
    output = functional.scaled_dot_product_attention(grouped, keys, values, seen, is_causal=is_causal, scale=scale)
    return output.flatten(0, 1).transpose(0, 1)


@torch.inference_mode()  # The buffers may have been made in it.
def extend(
    layers: Layers,
    pasts: Sequence[Past | None],
    added: Sequence[Tokens],
    device: torch.device,
    activations: Activations | None = None,
) -> Tensor:
    """Append tokens to each sequence, and give their hidden states. With no past, tokens only fill their place."""
    starts = [past.length if past else 0 for past in pasts]
    positions = [start + at for start, own in zip(starts, added, strict=True) for at in range(len(own))]
    inputs = torch.tensor([[token for own in added for token in own], positions], device=device)
    owners = [past for past, own in zip(pasts, added, strict=True) for _ in own]
    among = [row for row, past in enumerate(owners) if past]
    recording = activations.recording(len(among), among) if activations else None
    hidden = layers.hidden(inputs[0], inputs[1], _Extension(pasts, list(map(len, added))), recording)
    for number, past in enumerate(filter(None, owners)):
        past.length += 1
        past.slots += [recording.slots[number]] if recording else []
    return hidden


def cache_row(cache: Any, row: Tensor) -> DynamicCache | None:
    """One row of the plain path's cache. None for a recurrent state, which may take only a token at a time."""
    if type(cache) is not DynamicCache or {type(x) for x in cache.layers} - {DynamicLayer, DynamicSlidingWindowLayer}:
        return None
    own = copy.copy(cache)
    own.layers = [copy.copy(layer) for layer in cache.layers]
    own.batch_select_indices(row)
    return own


class KeptEpisodes:
    """Holds up to `limit` episodes. One gets its place at its first turn, or never, and is not evicted.

    Computing a turn again would round differently, so what is kept must not depend on which tool answers first.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._placed: set[EpisodeKey] = set()
        self._refused: set[EpisodeKey] = set()
        self._kept: dict[EpisodeKey, tuple[Tokens, Past | DynamicCache]] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def admit(self, episodes: Iterable[EpisodeKey]) -> None:
        for episode in episodes:
            if episode not in self._placed and episode not in self._refused:
                (self._placed if len(self._placed) < self._limit else self._refused).add(episode)

    def has_place(self, episode: EpisodeKey) -> bool:
        return episode in self._placed

    def put(self, episode: EpisodeKey, tokens: Tokens, state: Past | DynamicCache | None) -> None:
        if state is not None and self.has_place(episode):
            self._kept[episode] = tokens, state

    def take_past(self, episode: EpisodeKey, prompt: Tokens) -> Past:
        """The keys and values of the prompt's unchanged start. Its last token is left out, to get its logits."""
        tokens, state = self._kept.pop(episode, ((), None))
        past = state if isinstance(state, Past) else Past()
        past.cut(min(past.length, shared_length(tokens, prompt[:-1])))
        return past

    def take_cache(self, episode: EpisodeKey, prompt: Tokens) -> DynamicCache | None:
        """The episode's cache, if the prompt extends all of it, since a sliding window cannot be cut back."""
        tokens, state = self._kept.pop(episode, ((), None))
        return state if isinstance(state, DynamicCache) and prompt[:-1][: len(tokens)] == tokens else None

    def forget(self, episodes: Iterable[EpisodeKey]) -> None:
        for episode in episodes:
            self._placed.discard(episode)
            self._refused.discard(episode)
            self._kept.pop(episode, None)

    def clear(self) -> None:
        """The weights have changed. Each episode keeps its place."""
        self._kept.clear()
