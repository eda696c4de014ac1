"""Weights on their way from a learner to an engine, one bucket at a time.

A payload is what travels in a call: the tensors themselves, their bytes, the path of a file that holds them,
a list of what is about to be broadcast, or handles to the learner's own memory.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor

from verihub.core.errors import VerihubError

Bucket = dict[str, Tensor]

dist: Any = torch.distributed  # Its classes depend on how torch was built.

_TIMEOUT = timedelta(minutes=10)
_ALIGNMENT = 256
_DEVICE_ARGUMENT = 6
"""The place of the GPU's number among the arguments of torch's `rebuild_cuda_tensor`."""


def buckets(tensors: Iterable[tuple[str, Tensor]], max_bytes: int) -> Iterator[Bucket]:
    """Group tensors into buckets. A bucket ends with the tensor that takes it to `max_bytes`."""
    bucket: Bucket = {}
    size = 0
    for name, tensor in tensors:
        bucket[name] = tensor.contiguous()
        size += tensor.nbytes
        if size >= max_bytes:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


class Listing:
    """Where a bucket's tensors lie in one row of bytes, so that a bucket of many takes one transfer."""

    def __init__(self, bucket: Bucket) -> None:
        self._places: dict[str, tuple[slice, torch.dtype, torch.Size]] = {}
        self._size = 0
        for name, tensor in bucket.items():
            self._places[name] = slice(self._size, self._size + tensor.nbytes), tensor.dtype, tensor.shape
            self._size += math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT

    def empty(self, device: torch.device) -> Tensor:
        return torch.empty(self._size, dtype=torch.uint8, device=device)

    def views(self, row: Tensor) -> Bucket:
        return {name: row[place].view(dtype).view(shape) for name, (place, dtype, shape) in self._places.items()}

    def packed(self, bucket: Bucket, device: torch.device) -> Tensor:
        row = self.empty(device)
        for name, view in self.views(row).items():
            view.copy_(bucket[name])
        return row


class Broadcast:
    """A process group of the first learner rank and every engine worker: NCCL on GPUs, and gloo on CPUs.

    It is built apart from torch's default group, which DeepSpeed and vLLM each keep for themselves.
    """

    def __init__(self, address: tuple[str, int], rank: int, size: int, device: torch.device) -> None:
        self._store = dist.TCPStore(*address, size, is_master=rank == 0, timeout=_TIMEOUT)
        if device.type == "cuda":
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = _TIMEOUT
            self._group = dist.ProcessGroupNCCL(self._store, rank, size, options)
        else:
            self._group = dist.ProcessGroupGloo(self._store, rank, size, _TIMEOUT)

    def share(self, row: Tensor) -> Tensor:
        """The first rank's row is copied into every other's."""
        self._group.broadcast(row, 0).wait()
        return row


@dataclass(frozen=True)
class Lent:
    """A bucket in a rank's memory, for one other process on its GPU to read: CUDA IPC, or shared memory on a CPU."""

    listing: Listing
    rebuild: Callable[..., Tensor]
    arguments: tuple[Any, ...]

    @classmethod
    def of(cls, listing: Listing, row: Tensor) -> "Lent":
        """The lender keeps `row` until it has been read."""
        if row.is_cuda:
            torch.cuda.synchronize(row.device)
        else:
            # The default passes a file descriptor, which only a process's own children may ask for.
            torch.multiprocessing.set_sharing_strategy("file_system")
        return cls(listing, *reduce_tensor(row))

    def copied(self, device: torch.device) -> Bucket:
        """Copy the bucket. vLLM holds a layer's tensors until all have come, and the lender may reuse its memory."""
        arguments = list(self.arguments)
        if device.type == "cuda":
            arguments[_DEVICE_ARGUMENT] = device.index or 0  # Each process numbers the GPUs that it sees from 0.
        row = self.rebuild(*arguments).clone()
        if row.is_cuda:
            torch.cuda.synchronize(row.device)
        return self.listing.views(row)


Payload = Bucket | bytes | str | Listing | list[Lent]
"""A list of `Lent` has one item for each tensor-parallel part of the engine, each from a different rank."""


def unpack(payload: Payload, broadcast: Broadcast | None, device: torch.device, part: int = 0) -> Bucket:
    match payload:
        case dict():
            return payload
        case bytes():
            return safetensors.torch.load(payload)
        case str():
            return safetensors.torch.load_file(payload)
        case Listing():
            assert broadcast is not None
            return payload.views(broadcast.share(payload.empty(device)))
        case list():
            return payload[part].copied(device)


def require_all(missing: Collection[str]) -> None:
    if missing:
        more = f", and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise VerihubError(
            f"a weight sync left {', '.join(sorted(missing)[:3])}{more} without all its new values, so the engine "
            "would not sample from the policy. Please report the model, and if the engine was vLLM, try engine=torch."
        )
