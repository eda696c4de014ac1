"""The caller's side of a workspace that a supervisor keeps."""

import asyncio
import contextlib
import dataclasses
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

from verihub.core.errors import describe
from verihub.sandbox.base import SandboxError, SandboxUnavailable
from verihub.sandbox.workspaces.base import Changes, File, Image, Ran, Workspace, WorkspaceBroken, WorkspaceLimits
from verihub.sandbox.workspaces.requests import (
    DEFAULT_WORKDIR,
    UNFIT_COMMAND,
    absolute,
    bash_arguments,
    normalised,
)
from verihub.sandbox.workspaces.supervisor import wire
from verihub.sandbox.workspaces.supervisor.limits import longest_wait
from verihub.sandbox.workspaces.supervisor.wire import Message

PATIENCE_SECONDS = 600
_CLOSE_SECONDS = 60


class SupervisedWorkspace(Workspace):
    """A workspace that costs the caller one socket and no thread. It ends when that socket closes."""

    def __init__(self, line: socket.socket) -> None:
        line.setblocking(False)
        self._line, self._owner = line, os.getpid()
        self._received = bytearray()
        self._owed = 0
        """How many answers are still to come. All but the last are to calls that were cancelled."""
        self._is_waiting = False

    async def begin(self, image: Image, limits: WorkspaceLimits, view: Message, env: Mapping[str, str]) -> None:
        try:
            files, data = wire.pack_files(normalised(image.files))
            setup = {"view": view, "limits": dataclasses.asdict(limits), "default_workdir": DEFAULT_WORKDIR}
            begun, _ = await self._ask(setup | files | {"workdir": image.workdir and absolute(image.workdir)}, data)
            self.workdir, self._shell, self._env = (
                begun["workdir"],
                begun["shell"],
                {**begun["env"], **env, **image.env},
            )
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                raise SandboxUnavailable(f"a workspace cannot have its files: {error}") from None
            raise

    async def run(
        self,
        command: str,
        *,
        timeout: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        max_output: int = 1 << 20,
    ) -> Ran:
        if (arguments := bash_arguments(command)) is None:
            return UNFIT_COMMAND
        request = {"do": "run", "shell": self._shell, "arguments": arguments, "workdir": self.workdir}
        limits = {"timeout": timeout, "max_output": max_output, "env": {**self._env, **(env or {})}}
        answer, output = await self._ask(request | limits, stdin, longest_wait(timeout))
        return Ran(answer["outcome"], answer["exit_code"], output, answer["left_out"])

    async def write(self, changes: Changes) -> None:
        files, data = wire.pack_files(normalised(changes))
        await self._ask({"do": "write"} | files, data)

    async def read(self, path: str) -> Mapping[str, File]:
        files = _files(*await self._ask({"do": "read", "path": absolute(path)}))
        return {path: file for path, file in files.items() if file}

    async def end_processes(self) -> None:
        await self._ask({"do": "end_processes"})

    async def changes(self) -> Changes:
        return _files(*await self._ask({"do": "changes"}))

    async def close(self) -> None:
        try:
            if not self._is_waiting and self._owner == os.getpid():
                with contextlib.suppress(OSError):
                    self._line.shutdown(socket.SHUT_WR)
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        while await self._read():
                            pass
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Close it from any thread, without waiting for its processes to end."""
        if self._owner == os.getpid():  # A fork of the caller must leave its parent's workspace alone.
            with contextlib.suppress(OSError):
                self._line.shutdown(socket.SHUT_RDWR)
        if not self._is_waiting:  # Or else the call that waits wakes up, and closes it.
            self._line.close()

    async def _ask(self, request: Message, data: bytes = b"", seconds: float = 0) -> tuple[Message, bytes]:
        if self._line.fileno() < 0:
            raise SandboxError("the workspace is closed")
        try:
            async with asyncio.timeout(seconds + PATIENCE_SECONDS):
                await self._send(wire.encode(request, data))
                answer, data = await self._last_answer()
        except (OSError, EOFError) as error:
            self.abandon()
            raise SandboxError(f"a workspace's supervisor stopped answering ({describe(error)})") from None
        if "error" in answer:
            self.abandon()
            raise SandboxError(f"a workspace failed: {answer['error']}")
        if "unavailable" in answer:
            raise OSError(answer["unavailable"])
        if "unwritten" in answer:
            raise OSError(*answer["unwritten"])
        if "broken" in answer:
            raise WorkspaceBroken(f"the workspace cannot be copied: {answer['broken']}")
        return answer, data

    async def _send(self, message: bytes) -> None:
        loop, unsent = asyncio.get_running_loop(), memoryview(message)
        try:
            while self._owed:
                await self._last_answer()
            while unsent:
                try:
                    unsent = unsent[self._line.send(unsent) :]
                except BlockingIOError:
                    await self._until_ready(loop.add_writer, loop.remove_writer)
        except BrokenPipeError:
            pass  # It may have said why it ended.
        except asyncio.CancelledError:
            if len(unsent) < len(message):  # Half of a message cannot be taken back.
                self.abandon()
            raise
        self._owed += 1

    async def _last_answer(self) -> tuple[Message, bytes]:
        try:
            while not (answer := wire.take(self._received)):
                if not (data := await self._read()):
                    raise EOFError("it has ended")
                self._received += data
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                self._line.send(wire.encode({"do": "stop"}))
            raise
        self._owed -= 1
        return answer

    async def _read(self) -> bytes:
        """Unlike the loop's own `sock_recv`, it loses nothing when it is cancelled."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                return self._line.recv(1 << 18)
            except BlockingIOError:
                await self._until_ready(loop.add_reader, loop.remove_reader)

    async def _until_ready(self, add: Callable[..., None], remove: Callable[[int], Any]) -> None:
        ready, descriptor = asyncio.Event(), self._line.fileno()
        self._is_waiting = True
        try:
            add(descriptor, ready.set)
            await ready.wait()
        finally:
            remove(descriptor)
            self._is_waiting = False


def _files(answer: Message, data: bytes) -> dict[str, File | None]:
    return {path: entry and File._make(entry) for path, entry in wire.unpack_files(answer, data).items()}
