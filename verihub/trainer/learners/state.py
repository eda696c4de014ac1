"""What a learner rank puts in a checkpoint, and takes from one. The files are written by a thread, while it goes on."""

from collections.abc import Mapping
from concurrent import futures
from dataclasses import dataclass, replace
from pathlib import Path

from verihub.core.checksums import checksums
from verihub.core.errors import VerihubError, describe
from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.reference import Reference
from verihub.trainer.learners.state_files import Part, SavedPart, Shard, write_part
from verihub.trainer.planning.hardware import this_node

_CRITIC = "critic"


@dataclass
class _Write:
    folder: Path
    part: Part
    shards: dict[str, Shard]
    updates: int


class LearnerState:
    def __init__(
        self, actor: ModelOptimizer, critic: ModelOptimizer | None, reference: Reference | None, rank: int, ranks: int
    ) -> None:
        self._networks = {"": actor} | ({_CRITIC: critic} if critic else {})
        """The networks, by the folder that each has in a checkpoint."""
        self._reference, self._rank, self._ranks = reference, rank, ranks
        self._saving: futures.Future[dict[str, str]] = futures.Future()
        self._saving.set_result({})

    def save(self, folder: Path) -> None:
        """Begin to write this rank's share of the state as it is now.

        What is on a GPU is first copied to host memory, if that has room. The rest is written from where it is, which
        takes no memory, and the next update waits until that is done.
        """
        futures.wait([self._saving])
        writes = []
        for name, network in self._networks.items():
            (folder / name).mkdir(exist_ok=True)
            writes += [_Write(folder / name, part, network.shards(part), network.updates) for part in network.parts]
        if self._reference:
            writes.append(_Write(folder, "reference", self._reference.share(self._rank, self._ranks), 0))
        if not self._copy_to_host(writes):
            for network in self._networks.values():
                network.may_change.clear()
        thread = futures.ThreadPoolExecutor(1, "checkpoint")
        self._saving = thread.submit(self._write, folder, writes)
        thread.shutdown(wait=False)

    def _copy_to_host(self, writes: list[_Write]) -> bool:
        """Returns whether nothing is left that an update would change."""
        held = [shard.values for write in writes for shard in write.shards.values() if len(shard.values)]
        memory = this_node("cpu").memory
        # All the ranks may be on this machine.
        if self._ranks * sum(values.nbytes for values in held if not values.is_cpu) > memory / 2:
            return False
        for write in writes:
            write.shards = {name: replace(shard, values=shard.values.cpu()) for name, shard in write.shards.items()}
        return not any(values.is_cpu for values in held)

    def _write(self, folder: Path, writes: list[_Write]) -> dict[str, str]:
        paths, own = [], f"-rank{self._rank}" if self._ranks > 1 else ""
        try:
            while writes:  # Each copy is freed as soon as it is written.
                write = writes.pop()
                paths += write_part(write.folder / f"{write.part}{own}", write.shards, write.updates)
        finally:
            for network in self._networks.values():
                network.may_change.set()
        return checksums(folder, paths)

    def written(self) -> dict[str, str] | None:
        """The checksums of this rank's files of the last save, or None while they are being written."""
        return self.wait() if self._saving.done() else None

    def wait(self) -> dict[str, str]:
        """Like `written`, but it waits for them."""
        if error := self._saving.exception():  # Such as a full disk, which leaves the learner fit to use.
            raise VerihubError(describe(error)) from error
        return self._saving.result()

    def load(self, folder: Path) -> None:
        """Nothing changes unless every part is whole. Each rank checks them all, so all refuse alike."""
        futures.wait([self._saving])
        saved: list[tuple[ModelOptimizer, Mapping[Part, SavedPart]]] = [
            (network, network.saved_in(folder / name)) for name, network in self._networks.items()
        ]
        if self._reference:
            held = self._reference.held(self._rank)
            SavedPart(folder, "reference", {name: shard.shape for name, shard in held.items()}).read_into(held)
        for network, parts in saved:
            network.load(parts)
