"""The actor that hosts a worker, and the handle that calls it."""

import contextlib
import functools
import gc
import inspect
import os
import pickle
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle
import ray
from ray.exceptions import RayError, RayTaskError

from verihub.core.errors import VerihubError, describe
from verihub.core.usercode import unpack_functions
from verihub.trainer.workers.handles import Address, Handle, P, W, WorkerLost, free_address


class Actor:
    """Builds its worker on request, after the driver has learnt where the actor landed."""

    ray_options: ClassVar[dict[str, Any]] = {}

    def free_address(self) -> Address:
        return free_address(ray.util.get_node_ip_address())

    def gpu_ids(self) -> list[str]:
        return [str(gpu) for gpu in ray.get_gpu_ids()]

    def sees(self, path: Path) -> bool:
        return path.exists()

    def prepare(self, environment: Mapping[str, str], functions: bytes) -> None:
        os.environ.update(environment)
        unpack_functions(functions)

    def build(self, factory: bytes) -> None:
        gc.disable()  # Collections would take a quarter of the time that importing torch and vLLM does.
        try:
            self._worker = pickle.loads(factory)()
        finally:
            gc.enable()


class LearnerActor(Actor):
    """Runs one call at a time, in order, as collectives need."""

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._worker, name)(*args, **kwargs)
        # Weights go from here to the engines through the object store, and not through the driver.
        return ray.put(result) if isinstance(result, bytes) else result


class _AsyncActor(Actor):
    # Each open episode may have a call in progress, and Ray's default of 1,000 would queue the rest behind them.
    ray_options: ClassVar[dict[str, Any]] = {"max_concurrency": 10_000}

    async def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._worker, name)(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    async def stream(self, name: str, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async for item in getattr(self._worker, name)(*args, **kwargs):
            yield item


class EngineActor(_AsyncActor):
    pass


class VerifierActor(_AsyncActor):
    pass


class RayHandle(Handle[W]):
    def __init__(self, name: str, kind: type[Actor], **options: Any) -> None:
        self.name = name
        self._loss: str | None = None
        self._actor = (
            ray.remote(kind).options(max_restarts=0, max_task_retries=0, **kind.ray_options, **options).remote()
        )

    async def free_address(self) -> Address:
        address: Address = await self._result(self._actor.free_address.remote())
        return address

    async def gpu_ids(self) -> list[str]:
        return list(await self._result(self._actor.gpu_ids.remote()))

    async def sees(self, path: Path) -> bool:
        return bool(await self._result(self._actor.sees.remote(path)))

    async def prepare(self, environment: Mapping[str, str], functions: bytes = b"") -> None:
        """Set the actor's variables and functions. Call it before `build`, since torch reads variables on import."""
        await self._result(self._actor.prepare.remote(environment, functions))

    async def build(self, factory: Callable[P, W], /, *args: P.args, **kwargs: P.kwargs) -> None:
        await self._result(self._actor.build.remote(cloudpickle.dumps(functools.partial(factory, *args, **kwargs))))

    async def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return await self._result(self._actor.call.remote(name, *args, **kwargs))

    async def _stream(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AsyncIterator[Any]:
        with self._losses():
            async for item in self._actor.stream.remote(name, *args, **kwargs):
                yield await item

    async def _result(self, reference: Any) -> Any:
        with self._losses():
            return await reference

    @contextlib.contextmanager
    def _losses(self) -> Iterator[None]:
        try:
            yield
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, VerihubError):
                raise error.cause from None
            ray.kill(self._actor)  # Half an update or a broken CUDA context must never serve again.
            # Later calls find only a dead actor, and must not hide what ended it.
            self._loss = self._loss or f"{self.name} {_what_happened(error)}"
            raise WorkerLost(self._loss) from error


def _what_happened(error: Any) -> str:
    if not isinstance(error, RayTaskError):
        _, _, detail = str(error).rpartition("Worker exit detail: ")
        return f"died ({type(error).__name__}: {' '.join(detail.split('. ')[0].split()):.300})"
    frames = re.findall(r'File ".*?([^/"]*/[^/"]*)", line (\d+)', str(error))
    return f"failed ({describe(error.cause):.600}{''.join(f', at {file}:{line}' for file, line in frames[-1:])})"
