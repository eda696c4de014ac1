"""Decoding as a CUDA graph, which launches a step's thousands of small kernels at once.

A graph repeats the same kernels on the same memory. So the length is a tensor, a mask hides the unused end of each
cache, and finished rows ride along. A new graph is recorded when a cache is full or half of the rows have finished.
"""

import functools
import logging
import warnings
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from verihub.core.errors import describe
from verihub.core.types import Request
from verihub.engines.torch.decoders import Seen, SharedDecoder
from verihub.engines.torch.kept import Past
from verihub.models.kernels.layers import Layers

logger = logging.getLogger(__name__)

Step = Callable[[], Tensor]

_FIRST_CAPACITY = 256
_HIDDEN = -1e30
"""Finite, since a window may hide the whole prompt, and a softmax over nothing is not a number."""


class Recorder:
    """Records steps as CUDA graphs, until one fails its trial."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.failure: str | None = None
        self.count = 0

    def replay_of(self, step: Step) -> Step:
        """`step` must be safe to repeat. It is what comes back, if no graph does the same."""
        if self.failure is None:
            kind = self._device.type
            # Autocast's cached copies of weights are freed when its block ends, and a graph would go on reading them.
            with torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False):
                try:
                    expected, replay = self._record(step)
                    torch.testing.assert_close(replay(), expected, rtol=0.02, atol=0.02)
                except (RuntimeError, AssertionError) as error:
                    self.failure = f"{describe(error):.200}"
                    logger.warning("Sampling goes on without CUDA graphs, which is slower (%s).", self.failure)
                else:
                    self.count += 1
                    return replay
        return step

    @functools.cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)

    def _record(self, step: Step) -> tuple[Tensor, Step]:
        """What the step gives when it is run, and its replay."""
        with torch.cuda.device(self._device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            torch.cuda.synchronize()
            # A step that waits for the device cannot be recorded, and it is far safer to find that out beforehand.
            torch.cuda.set_sync_debug_mode("error")
            try:
                with torch.cuda.stream(self._stream):
                    expected = step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                output = step()

        def replay() -> Tensor:
            graph.replay()
            return output

        return expected, replay


class GraphedDecoder(SharedDecoder):
    def __init__(
        self,
        layers: Layers,
        requests: Sequence[Request],
        device: torch.device,
        pasts: Sequence[Past],
        recorder: Recorder,
    ) -> None:
        super().__init__(layers, requests, device, pasts)
        self._recorder, self._most = recorder, max(request.sampling.max_tokens for request in requests)
        self._capacity, self._device_length = 0, self._seats.new_zeros(1)
        self._replay: Step | None = None
        self._biases: dict[tuple[str, int | None], Tensor] = {}
        self._live = list(range(len(self._seats)))
        self._live_rows, self._tokens = torch.tensor(self._live, device=device), torch.zeros_like(self._seats)

    def state(self, row: int, length: int) -> Past:
        return super().state(self._live[row], length)

    def keep(self, rows: list[int]) -> None:
        self._live = [self._live[row] for row in rows]
        if 2 * len(rows) <= len(self._seats):
            super().keep(self._live)
            self._live, self._tokens, self._replay = list(range(len(rows))), torch.zeros_like(self._seats), None
        self._live_rows = torch.tensor(self._live, dtype=torch.long, device=self._device)

    def step(self, tokens: Tensor) -> Tensor:
        self._length += 1
        self._device_length.fill_(self._length)
        self._tokens.index_copy_(0, self._live_rows, tokens)
        if self._length > self._capacity:
            self._capacity, self._replay = min(max(_FIRST_CAPACITY, 2 * self._capacity), self._most), None
        if self._replay is None:
            # With a cycle, the caches would stay on the GPU until the collector came.
            self._replay = self._recorder.replay_of(functools.partial(GraphedDecoder._forward, weakref.proxy(self)))
        return self._replay().index_select(0, self._live_rows)

    def _forward(self) -> Tensor:
        self._biases = {}
        positions = self._prompt_lengths[self._seats // self._seats_per_prompt] + self._device_length - 1
        return self._layers.logits(self._layers.hidden(self._tokens, positions, self, None))

    def _remember(self, layer: nn.Module, key: Tensor, value: Tensor, window: int | None) -> Seen:
        rows, is_ring = len(key), window is not None and not self._keeps_all
        size = min(self._capacity, window) if window and is_ring else self._capacity
        if layer not in self._replies:
            self._replies[layer] = [x.new_zeros(rows, x.shape[1], size, x.shape[2]) for x in (key, value)]
        caches = self._replies[layer]
        for index, new in enumerate((key, value)):
            if (lacking := size - caches[index].shape[2]) > 0:
                caches[index] = nn.functional.pad(caches[index][:rows], (0, 0, 0, lacking))
            caches[index][:rows].index_copy_(2, (self._device_length - 1) % size, new[:, :, None])
        if ("own", window) not in self._biases:
            ages = self._device_length - 1 - torch.arange(size, device=self._device)
            is_seen = (ages >= 0) & (ages < window) if window and not is_ring else ages >= 0
            self._biases["own", window] = torch.where(is_seen, 0.0, _HIDDEN)[None, None, None]
        return caches[0][:rows], caches[1][:rows], self._biases["own", window]

    def _prompt(self, layer: nn.Module, window: int | None) -> Seen:
        keys, values = self._prompts[layer]
        padding = self._padding[..., -keys.shape[2] :]
        if window and ("prompt", window) not in self._biases:
            ages = self._device_length - 1 + torch.arange(keys.shape[2], 0, -1, device=self._device)
            self._biases["prompt", window] = torch.where(ages < window, padding, _HIDDEN)
        return keys, values, self._biases.get(("prompt", window), padding)
