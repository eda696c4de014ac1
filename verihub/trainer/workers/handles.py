"""What each kind of worker offers, and one way to call it, whether it is in this process or a Ray actor."""

import asyncio
import inspect
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from verihub.core.errors import VerihubError
from verihub.core.types import EpisodeKey, Request, Turn
from verihub.trainer.samples import Measured, Sample, StatisticName, TokenEstimates

if TYPE_CHECKING:
    from verihub.engines.transfer import Payload
    from verihub.trainer.learners.packing import Packer
    from verihub.trainer.learners.share import Share
    from verihub.trainer.metrics.step import LearnStats

T = TypeVar("T")
W = TypeVar("W")
P = ParamSpec("P")

Address = tuple[str, int]


class LearnerRank(Protocol):
    """One process of the learner. All ranks must get the same calls in the same order, except the broadcast's."""

    def packer(self) -> "Packer": ...

    def keep_activations(self) -> None:
        """Keep the sampler's activations for the next update. The engine must be reading this rank's weights."""

    def learn(self, shares: Sequence["Share"], envs: Collection[str], lr: float, critic_lr: float) -> "LearnStats":
        """Take the updates. `shares` has this rank's share of each, and `envs` covers all the ranks' samples."""

    def gap(self, samples: Sequence[Sample]) -> float: ...

    def likelihoods(self, share: "Share") -> dict[int, float]: ...

    def estimate(self, share: "Share") -> dict[int, TokenEstimates]: ...

    def measure(self, share: "Share", statistic: StatisticName | None) -> dict[int, Measured]: ...

    def save(self, folder: Path) -> None:
        """Returns once this rank's state is copied, while it is still being written."""

    def written(self) -> dict[str, str] | None:
        """The checksums of this rank's files of the last save, or None while they are being written."""

    def load(self, folder: Path, step: int) -> None: ...

    def warning(self) -> str | None:
        """The warning that loading the model gave, if any."""

    def begin_sync(self) -> int:
        """Returns the version of the weights that will follow."""

    def next_payload(self, sends: bool) -> "Payload | None":
        """The next bucket of weights. It is empty on a rank that only helps to gather, and None after the last."""

    def join_broadcast(self, address: Address, size: int) -> None: ...

    def broadcast(self) -> None: ...


class Replica(Protocol):
    """An engine with its own copy of the weights."""

    def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]: ...

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None: ...

    async def sleep(self) -> None: ...

    async def begin_update(self) -> None: ...

    def load(self, payload: "Payload") -> None: ...

    def finish_update(self, version: int) -> None: ...

    def join_broadcast(self, address: Address, first_rank: int, size: int) -> None: ...


class WorkerLost(VerihubError):
    """A worker in another process died, or failed in a way that leaves it unfit to use."""


def free_address(host: str = "127.0.0.1") -> Address:
    with socket.create_server((host, 0)) as server:
        return host, server.getsockname()[1]


class Handle(ABC, Generic[W]):
    """Calls a worker of type `W`, as in `await rank.call(LearnerRank.gap, samples)`. It never repeats a call."""

    @overload
    async def call(
        self, method: Callable[Concatenate[W, P], Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def call(self, method: Callable[Concatenate[W, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    async def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await self._call(method.__name__, args, kwargs)

    def stream(
        self, method: Callable[Concatenate[W, P], AsyncIterator[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncIterator[T]:
        return self._stream(method.__name__, args, kwargs)

    async def free_address(self) -> Address:
        """Find a free address on the worker's machine."""
        return free_address()

    @abstractmethod
    async def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    @abstractmethod
    def _stream(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AsyncIterator[Any]: ...


class LocalHandle(Handle[W]):
    def __init__(self, worker: W) -> None:
        self.worker = worker

    async def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = getattr(self.worker, name)(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    def _stream(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AsyncIterator[Any]:
        items: AsyncIterator[Any] = getattr(self.worker, name)(*args, **kwargs)
        return items


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure ends the wait for the rest, which may be waiting on the one that failed."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return list(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
