"""A learner's state in the safetensors layout of `torch.distributed.checkpoint` (DCP).

Each rank writes the ranges of the named tensors that it holds, and any learner on any number of ranks reads those that
it needs. No call here is a collective, and nothing is unpickled. Older checkpoints hold only whole tensors.
"""

import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystem
from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageReader
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import LoadPlan
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from verihub.core.errors import InputError, describe
from verihub.engines.transfer import buckets

Part = Literal["weights", "exp_avg", "exp_avg_sq", "reference"]
MOMENTS: tuple[Part, ...] = ("exp_avg", "exp_avg_sq")

_FILE_BYTES = 2 << 30


class DamagedShards(InputError):
    """The files of a checkpoint do not make up the tensors that are asked of them."""


@dataclass(frozen=True)
class Shard:
    """A range of a flattened tensor, which may be empty. Writing to `values` changes the tensor."""

    values: Tensor
    start: int
    shape: torch.Size
    """The shape of the whole tensor."""

    @classmethod
    def whole(cls, tensor: Tensor) -> "Shard":
        return cls(tensor.detach().view(-1), 0, tensor.shape)

    @classmethod
    def of_partition(cls, partition: Tensor, rank: int, shape: torch.Size) -> "Shard":
        """ZeRO-3 pads a tensor until the ranks divide it, and gives each an equal partition."""
        start = min(rank * len(partition), shape.numel())
        return cls(partition.detach()[: shape.numel() - start], start, shape)

    def share(self, rank: int, ranks: int) -> "Shard":
        """One rank's part of a tensor that every rank holds, so that they divide the writing."""
        low, high = (len(self.values) * each // ranks for each in (rank, rank + 1))
        return Shard(self.values[low:high], self.start + low, self.shape)

    @property
    def is_whole(self) -> bool:
        return len(self.values) == self.shape.numel()


def write_part(stem: Path, shards: Mapping[str, Shard], updates: int) -> list[Path]:
    """Write and sync `STEM-000.safetensors` and so on. A whole tensor keeps its shape, and a range of one is flat.

    DCP's own writer would hold two more copies of each file in memory, and stop all other threads while it makes them.
    """
    held = (
        (name, shard.values.cpu().view(shard.shape if shard.is_whole else (-1,)))
        for name, shard in shards.items()
        if shard.is_whole or len(shard.values)
    )
    paths = []
    for number, bucket in enumerate(buckets(held, _FILE_BYTES)):
        metadata = {"updates": str(updates)}
        if not all(shards[name].is_whole for name in bucket):
            offsets = {name: {"saved_offsets": [shards[name].start] * tensor.ndim} for name, tensor in bucket.items()}
            metadata["DCP_SHARDING_INFO"] = json.dumps(offsets)
        paths.append(path := stem.with_name(f"{stem.name}-{number:03d}.safetensors"))
        safetensors.torch.save_file(bucket, path, metadata)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return paths


class SavedPart:
    """The files of one part, from all ranks. Making one checks that they hold every element of these tensors once."""

    def __init__(self, folder: Path, part: Part, shapes: Mapping[str, torch.Size]) -> None:
        self._folder, self._part = folder, part
        paths = sorted(folder.glob(f"{part}-*.safetensors"))
        counts = {self._updates_in(path) for path in paths}
        if len(counts) > 1:
            raise self.damaged("its files are of different steps")
        self.updates = min(counts, default=0)
        """How many optimiser updates the state has had."""
        self._reader = HuggingFaceStorageReader(str(folder))
        self._reader.fs = _Listing(paths)
        try:
            saved = self._reader.read_metadata().state_dict_metadata
        except (ValueError, LookupError, TypeError) as error:
            raise self.damaged(f"a file does not say where its shards belong ({describe(error)})") from None
        for name, shape in shapes.items():
            if name not in saved:
                raise self.damaged(f"{name} is missing")
            if not _covers(saved[name], shape):
                raise self.damaged(f"the shards of {name} do not make up a tensor of the shape {list(shape)}")

    def _updates_in(self, path: Path) -> int:
        try:
            with safetensors.safe_open(path, "pt") as file:
                return int(file.metadata()["updates"])
        except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
            raise self.damaged(f"{path.name} cannot be read ({describe(error)})") from None

    def damaged(self, fault: str) -> DamagedShards:
        return DamagedShards(f"the checkpoint {self._folder} is damaged: in {self._part}-*.safetensors, {fault}.")

    def read_into(self, shards: Mapping[str, Shard]) -> None:
        """Read only these ranges, each in the type and on the device of its shard."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            try:
                state_dict_loader.load({}, storage_reader=self._reader, planner=_ShardPlanner(shards), no_dist=True)
            except CheckpointException as failure:  # It is no Exception, and would pass every handler.
                raise failure.failures[0][0] from None


class _Listing(FileSystem):
    """DCP reads every file of a folder, and the parts use the same names for their tensors."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def ls(self, path: Any) -> list[str]:
        return [str(each) for each in self._paths]


def _covers(saved: Any, shape: torch.Size) -> bool:
    """DCP would leave a gap between shards as it found it, and say nothing."""
    chunks = sorted((tuple(chunk.offsets), tuple(chunk.sizes)) for chunk in saved.chunks)
    if chunks == [((0,) * len(shape), tuple(shape))]:
        return True
    end = 0
    for offsets, sizes in chunks:
        if offsets != (end,) or len(sizes) != 1:
            return False
        end += sizes[0]
    return end == shape.numel()


class _ShardPlanner(DefaultLoadPlanner):
    """Tells DCP which blocks of the saved tensors each shard is, and where in memory they go."""

    def __init__(self, shards: Mapping[str, Shard]) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._shards = shards
        self._targets: dict[MetadataIndex, Tensor] = {}

    def create_local_plan(self) -> LoadPlan:
        assert self.metadata is not None
        reads = []
        for name, shard in self._shards.items():
            saved: Any = self.metadata.state_dict_metadata[name]
            chunks, done = [], 0
            for offsets, sizes in _blocks(saved.size, shard.start, shard.start + len(shard.values)):
                chunks.append(ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
                self._targets[MetadataIndex(name, offsets)] = shard.values[done : done + math.prod(sizes)].view(sizes)
                done += math.prod(sizes)
            reads += create_read_items_for_chunk_list(name, saved, chunks)
        return LoadPlan(reads)

    def lookup_tensor(self, index: MetadataIndex) -> Tensor:
        return self._targets[index]


def _blocks(shape: Sequence[int], start: int, stop: int) -> Iterator[tuple[list[int], list[int]]]:
    """The offsets and sizes of the blocks that make up a range of the flattened tensor, in order.

    In a matrix they are the end of a row, some whole rows, and the start of a row.
    """
    if not shape and start < stop:
        yield [], []
        return
    while start < stop:
        width = math.prod(shape[1:])
        row, column = divmod(start, width)
        if not column and (rows := (stop - start) // width):
            yield [row] + [0] * len(shape[1:]), [rows, *shape[1:]]
            start += rows * width
        else:
            end = min(width, column + stop - start)
            for offsets, sizes in _blocks(shape[1:], column, end):
                yield [row, *offsets], [1, *sizes]
            start += end - column
