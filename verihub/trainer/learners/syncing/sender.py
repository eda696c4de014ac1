"""The learner's end of a weight sync."""

from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from verihub.engines.transfer import Broadcast, Bucket, Lent, Listing, Payload, buckets
from verihub.trainer.workers.plan import Plan


class WeightSender:
    """Every rank helps to gather each bucket. The first sends it, or each lends its copy to the engine on its GPU."""

    def __init__(self, plan: Plan, folder: Path, device: torch.device) -> None:
        self._transport, self._bucket_bytes = plan.transport, plan.recipe.sync.bucket_mb << 20
        self._folder, self._device = folder, device
        self._buckets: Iterator[Bucket] = iter(())
        self._row: Tensor | None = None
        self._payloads = 0

    def join_broadcast(self, address: tuple[str, int], size: int) -> None:
        self._broadcast = Broadcast(address, 0, size, self._device)

    def begin(self, weights: Iterator[tuple[str, Tensor]]) -> None:
        self._buckets = buckets(weights, self._bucket_bytes)

    def next_payload(self, sends: bool) -> Payload | None:
        """None after the last. The engines must have loaded the previous one."""
        self._row = None
        bucket = next(self._buckets, {})
        if not bucket:
            torch.cuda.empty_cache()  # A colocated engine is about to take its cache back.
        if not sends:
            return {} if bucket else None
        if self._transport == "files":
            for loaded in self._folder.glob("*"):
                loaded.unlink()
        if not bucket:
            return None
        match self._transport:
            case "direct":
                return bucket
            case "ray":
                return safetensors.torch.save(bucket)
            case "nccl" | "ipc":
                self._row = (listing := Listing(bucket)).packed(bucket, self._device)
                return listing if self._transport == "nccl" else [Lent.of(listing, self._row)]
            case "files":
                self._payloads += 1  # A new name each time, or a network file system may serve the old content.
                self._folder.mkdir(exist_ok=True)
                path = self._folder / f"{self._payloads}.safetensors"
                safetensors.torch.save_file(bucket, path)
                return str(path)

    def broadcast(self) -> None:
        assert self._row is not None
        self._broadcast.share(self._row)
