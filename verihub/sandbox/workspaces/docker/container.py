"""A workspace in a container. Its processes are ended by stopping it, and the next command starts it again."""

import asyncio
import contextlib
import errno
import os
import secrets
import socket
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, TypeVar

from verihub.core.aio import to_the_end
from verihub.core.errors import describe
from verihub.sandbox.base import SandboxError, SandboxUnavailable
from verihub.sandbox.workspaces.base import Changes, File, Image, Ran, Workspace, WorkspaceBroken, WorkspaceLimits
from verihub.sandbox.workspaces.docker.files import ContainerFiles
from verihub.sandbox.workspaces.requests import DEFAULT_WORKDIR, UNFIT_COMMAND, absolute, bash_arguments, normalised
from verihub.sandbox.workspaces.supervisor.limits import KILLED, Output, TooMuch

T = TypeVar("T")

# Its arguments are the working folder, a mark for the end of the output, the size of the input, and the command.
# It waits for a line first, since the SDK loses output that arrives with the headers, and for another once the mark has
# arrived. It then lets go of the engine's output, and leaves a `cat` to take what the background still prints.
_WRAPPER = """
read -r; exec 2>/dev/null
cd -- "$1" || { mkdir -p -- "$1" && cd -- "$1"; }
hash cat && exec > >(exec cat); relay=$!
if (($3)); then head -c "$3" | { "${@:4}" 2>&1; status=$?; cat >/dev/null; exit $status; }
else "${@:4}" </dev/null 2>&1; fi
status=$?; printf %s "$2"; read -r
if [[ $relay ]]; then exec 3</dev/fd/1; cat <&3 >/dev/null & kill -9 "$relay"; fi
exit $status
"""
_EVENT_SECONDS = 0.3


class _Execution:
    """A command that has been handed to the engine."""

    def __init__(self, api: Any, execution: str, mark: bytes, max_output: int) -> None:
        self._api, self._id, self._mark = api, execution, mark
        self._stream = api.exec_start(execution, socket=True)
        self._socket: socket.socket = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)
        self.output, self.is_whole = Output(max_output), False

    def feed(self, stdin: bytes) -> None:
        """Send the line that the wrapper waits for, and then the input."""
        with contextlib.suppress(OSError):  # The command need not read it.
            self._socket.sendall(b"\n" + stdin)

    def finish(self) -> int:
        """Returns the exit code, which is the engine's and not what the container says."""
        held = b""
        with contextlib.suppress(ConnectionError):  # The engine resets a connection whose input was not read.
            for data in self._frames():
                held, mark, _ = (held + data).partition(self._mark)
                self.output.add(held[: -len(self._mark)])
                held, self.is_whole = held[-len(self._mark) :], bool(mark)
                if mark or self.output.floods:
                    break
        self.output.add(held)
        if self.output.floods:
            self.close()  # The engine cannot stop a container whose output waits to be read.
            return KILLED
        self.feed(b"")
        while True:
            state = self._api.exec_inspect(self._id)
            if not state["Running"]:
                return KILLED if state["ExitCode"] is None else int(state["ExitCode"])
            time.sleep(0.005)

    def _frames(self) -> Iterator[bytes]:
        """The SDK's own reader takes 4 KiB at a time, which makes a flood costly."""
        with self._socket.makefile("rb", 1 << 18) as stream:
            while len(header := stream.read(8)) == 8:
                yield stream.read(int.from_bytes(header[4:]))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._stream.close()
        self._socket.close()


class DockerWorkspace(Workspace):
    def __init__(self, api: Any, threads: Executor, container: str, limits: WorkspaceLimits) -> None:
        self._api, self._threads, self.container, self._limits = api, threads, container, limits
        self._files = ContainerFiles(api, container)
        self._most_bytes = self._last_bytes = -1
        self._overfilled = self._is_closed = False

    def begin(self, image: Image, base: Mapping[str, Any]) -> None:
        """`base` is the configuration of the container's image."""
        self._api.start(self.container)
        # No command has run yet, so the shell is the image's own.
        asked = self._api.exec_create(self.container, ["bash", "-c", 'read -r; echo "$EUID:$GROUPS"'], stdin=True)
        with contextlib.closing(_Execution(self._api, asked["Id"], b"\n", 100)) as execution:
            execution.feed(b"")
            if execution.finish():
                raise SandboxUnavailable(f"bash does not run in the image: {execution.output.kept!r}")
        user, group = map(int, execution.output.kept.split(b":"))
        self._files.owner = user, group
        try:
            self.workdir = absolute(image.workdir or base.get("WorkingDir") or DEFAULT_WORKDIR)
            self._files.begin(normalised(image.files), self.workdir, list(map(absolute, base.get("Volumes") or ())))
        except (OSError, TooMuch) as error:
            raise SandboxUnavailable(f"a workspace cannot have its files: {error}") from None
        self._last_bytes = self._written_bytes()
        self._most_bytes = self._last_bytes + (self._limits.disk_mb << 20)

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
        mark, started, self._overfilled = secrets.token_hex(16), time.time(), False
        wrapped = ["bash", "-c", _WRAPPER, "bash", self.workdir, mark, str(len(stdin)), *arguments]
        with contextlib.ExitStack() as stack:
            execution = await self._call(self._execute, stack, wrapped, env or {}, mark.encode(), max_output)
            if isinstance(execution, str):
                return Ran("exited", 126, f"bash could not start: {execution}\n".encode(errors="replace"))
            self._threads.submit(execution.feed, stdin)
            finishing = asyncio.ensure_future(self._call(execution.finish))
            try:
                await asyncio.wait([finishing], timeout=timeout)
            finally:
                is_late = not finishing.done()
                # Without the mark, the shell did not start or was killed, so the next one needs a fresh start.
                if is_late or not execution.is_whole:
                    await to_the_end(asyncio.gather(self.end_processes(), finishing))
        return await self._call(self._result, execution.output, finishing.result(), is_late, started)

    def _execute(
        self, stack: contextlib.ExitStack, arguments: list[str], env: Mapping[str, str], mark: bytes, max_output: int
    ) -> _Execution | str:
        """Start a command, or say why it cannot start. One could at first, so an earlier command is to blame."""
        import docker

        try:
            self._api.start(self.container)  # It does nothing to one that runs.
            made = self._api.exec_create(self.container, arguments, stdin=True, environment=dict(env))
            return stack.enter_context(contextlib.closing(_Execution(self._api, made["Id"], mark, max_output)))
        except docker.errors.APIError as error:
            self._stop()  # It raises if the container is gone.
            return str(error.explanation)[-300:]

    def _result(self, output: Output, code: int, is_late: bool, started: float) -> Ran:
        kept = output.kept, output.left_out
        if is_late or output.floods:
            return Ran("timeout" if is_late else "output_limit", KILLED, *kept)
        if self._overfilled or (code and self._written_bytes() >= self._most_bytes):
            return Ran("disk_limit", code, *kept)
        if code == KILLED:
            filters = {"container": self.container, "event": "oom"}
            events = self._api.events(f"{started:.9f}", f"{time.time() + _EVENT_SECONDS:.9f}", filters)
            if list(events):
                self._stop()
                return Ran("memory_limit", code, *kept)
        return Ran("exited", code, *kept)

    async def write(self, changes: Changes) -> None:
        await self._call(self._write, normalised(changes))

    def _write(self, changes: Changes) -> None:
        size = sum(len(file.content) for file in changes.values() if file)
        if size and self._written_bytes() + size > self._most_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._files.write(changes)

    async def read(self, path: str) -> Mapping[str, File]:
        return await self._call(self._files.read, absolute(path))

    async def end_processes(self) -> None:
        await self._call(self._stop)

    async def changes(self) -> Changes:
        await self.end_processes()
        return await self._call(self._files.changes)

    async def close(self) -> None:
        with contextlib.suppress(SandboxError):  # It is closed already, or is left to the back end's own `close`.
            await self._call(self.remove)

    def remove(self) -> None:
        self._is_closed = True
        self._api.remove_container(self.container, v=True, force=True)

    def hold_to_disk(self, written_bytes: int) -> None:
        """Stop a container that grows past its limit, as Docker seldom has quotas. It may run again to free room."""
        is_unknown = written_bytes < 0 and self._last_bytes < 0  # As where folders are too deep for the engine.
        if is_unknown or written_bytes > max(self._most_bytes, self._last_bytes):
            self._overfilled = True
            self._stop()
            written_bytes = self._written_bytes()
        self._last_bytes = written_bytes

    def _written_bytes(self) -> int:
        listed = self._api.containers(all=True, size=True, filters={"id": self.container})
        return sum(container.get("SizeRw", 0) for container in listed)

    def _stop(self) -> None:
        self._api.stop(self.container, timeout=0)

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        """Make a blocking call on a thread. A cancelled call ends first, so that it cannot undo the clean-up."""
        if self._is_closed:
            raise SandboxError("the workspace is closed")
        return await in_thread(self._threads, function, *arguments)


async def in_thread(threads: Executor, function: Callable[..., T], *arguments: object) -> T:
    import requests
    import urllib3

    try:
        return await to_the_end(asyncio.get_running_loop().run_in_executor(threads, function, *arguments))
    except TooMuch as error:
        raise WorkspaceBroken(f"the workspace cannot be copied: {error}") from None
    except tarfile.TarError as error:  # The engine cuts an archive short where a file shrinks as it is read.
        raise WorkspaceBroken(f"the workspace cannot be copied: {describe(error)}") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError, RuntimeError) as error:
        raise SandboxError(f"Docker failed: {describe(error):.300}") from None
