"""Call trusted code on untrusted input, in processes that a time limit kills and replaces."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from verihub.core.errors import VerifierError
from verihub.sandbox.pool import Pool

_START_SECONDS = 1800  # Starting may download a model.
_SLOWEST_MACHINE = 30  # A call may wait this many times its CPU limit before the worker counts as stuck.


class InputTooCostly(Exception):
    """The call ran out of CPU time or memory, or killed two workers in a row."""


class _WorkerLost(VerifierError):
    pass


class _ServiceWorker:
    """A child process that talks over a socket, and ends when that socket closes."""

    def __init__(self, setup: Mapping[str, Any], threads: int) -> None:
        package_parent = str(Path(__file__).parents[2])
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_parent]))
        env = {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        env["GOMP_SPINCOUNT"] = "10000"  # Threads that spin for long starve the trainer's, and other workers'.
        self.channel, theirs = socket.socketpair()
        with theirs:
            # Its own session keeps the terminal's Ctrl-C away, so the caller decides when it ends.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "verihub.sandbox.worker_main", str(theirs.fileno())],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._finalizer = weakref.finalize(self, _kill, self.process, self.channel, os.getpid())
        self.exchange(setup, _START_SECONDS)

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def interrupt(self) -> None:
        self.process.kill()

    def kill(self) -> None:
        self._finalizer()

    def exchange(self, message: Mapping[str, Any], wall_seconds: float) -> Any:
        self.channel.settimeout(wall_seconds)
        try:
            self.channel.sendall(json.dumps(message).encode() + b"\n")
            with self.channel.makefile("rb") as reader:
                line = reader.readline()
        except TimeoutError:
            raise VerifierError(f"a verifier worker was stuck for {wall_seconds:.0f} s") from None
        except OSError:
            line = b""
        return self._value(line, message)

    async def exchange_on_loop(self, message: Mapping[str, Any]) -> Any:
        """Do as `exchange` does without a thread, which saves two switches on each call. The caller limits the wait."""
        loop, line = asyncio.get_running_loop(), b""
        self.channel.setblocking(False)
        with suppress(OSError):
            await loop.sock_sendall(self.channel, json.dumps(message).encode() + b"\n")
            while not line.endswith(b"\n") and (more := await loop.sock_recv(self.channel, 1 << 16)):
                line += more
        return self._value(line, message)

    def _value(self, line: bytes, message: Mapping[str, Any]) -> Any:
        if not line.endswith(b"\n"):
            code = self.process.wait()
            if code == -signal.SIGPROF:
                raise InputTooCostly(f"it took over {message['cpu_seconds']:g} s")
            raise _WorkerLost(f"a verifier worker died (exit status {code})")
        answer = json.loads(line)
        if "error" in answer:
            raise (InputTooCostly if answer["costly"] else VerifierError)(answer["error"])
        return answer["value"]


def _kill(process: subprocess.Popen[bytes], channel: socket.socket, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the caller must leave its parent's workers alone.
        process.kill()
        process.wait()
    channel.close()


class WorkerPool:
    """Each worker builds `service` (a `module:Class`) with `options`, then serves calls to its methods.

    Arguments and results travel as JSON. The limit counts CPU time, so a busy machine does not trip it.
    """

    def __init__(
        self,
        service: str,
        options: Mapping[str, Any] | None = None,
        *,
        size: int | None = None,
        memory_mb: int | None = None,
        threads: int = 1,
    ) -> None:
        setup = {"service": service, "options": options or {}, "memory_mb": memory_mb}
        self._pool = Pool(lambda: _ServiceWorker(setup, threads), size)

    async def start(self) -> None:
        await self._pool.use(lambda worker: None)

    async def call(self, method: str, *args: Any, cpu_seconds: float) -> Any:
        message = {"method": method, "args": args, "cpu_seconds": cpu_seconds}
        deaths: list[str] = []

        def attempt(worker: _ServiceWorker) -> Any:
            try:
                return worker.exchange(message, 30 + _SLOWEST_MACHINE * cpu_seconds)
            except _WorkerLost as error:
                deaths.append(str(error))
                raise

        # One death may be the machine's doing. A second on the same input is the input's.
        while len(deaths) < 2:
            seen = len(deaths)
            try:
                return await self._pool.use(attempt)
            except _WorkerLost:
                if len(deaths) == seen:
                    raise  # It died while starting, before it saw the input.
        raise InputTooCostly(f"twice, {deaths[-1]}")

    def close(self) -> None:
        self._pool.close()


class LoneWorker:
    """One worker, for a caller that makes many short calls in a row. A call that fails or is cancelled replaces it."""

    def __init__(self, service: str, options: Mapping[str, Any]) -> None:
        self._setup = {"service": service, "options": options, "memory_mb": None}
        self._worker: _ServiceWorker | None = None

    async def start(self) -> None:
        if self._worker is None:
            self._worker = await asyncio.to_thread(_ServiceWorker, self._setup, 1)

    async def call(self, method: str, *args: Any, cpu_seconds: float) -> Any:
        await self.start()
        assert self._worker
        try:
            return await self._worker.exchange_on_loop({"method": method, "args": args, "cpu_seconds": cpu_seconds})
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.kill()
