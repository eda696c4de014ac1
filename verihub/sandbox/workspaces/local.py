"""Workspaces on this machine, each in namespaces of its own."""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import threading
import weakref
from pathlib import Path

from verihub.core.aio import run_apart
from verihub.sandbox.base import SandboxError, SandboxUnavailable
from verihub.sandbox.jail.client import map_ids, start_server, stop_server
from verihub.sandbox.workspaces import host
from verihub.sandbox.workspaces.base import Image, Workspace, WorkspaceLimits, Workspaces
from verihub.sandbox.workspaces.supervised import SupervisedWorkspace

# It imports `sandbox` as a package of its own, since the rest of verihub would make every fork slower.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from sandbox.workspaces.supervisor import server; server.main()"
_START_SECONDS = 120
_OLDEST_LINUX = (5, 14)  # The first that counts the processes of each user namespace apart.
_SPARE_DESCRIPTORS = 256


def unavailable(reason: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"a local workspace cannot start ({reason}). Its tasks use absolute paths, so it needs a root of its own, "
        "and for that Linux 5.14 or later with user namespaces. Set `sandbox` to docker or e2b."
    )


class LocalWorkspaces(Workspaces):
    def __init__(self, refusal: str | None = None) -> None:
        """`refusal` says why the sandbox's settings allow no workspace."""
        self._refusal = refusal
        self._server: _Server | None = None
        self._lock = threading.Lock()

    async def open(self, image: Image, limits: WorkspaceLimits) -> Workspace:
        if self._refusal:
            raise unavailable(self._refusal)
        if image.build:
            raise SandboxUnavailable(f"only Docker can build the image in {image.build}. Set `sandbox` to docker.")
        server = self._server if self._server and self._server.alive else await asyncio.to_thread(self._start)
        return await server.open(image, limits)

    def _start(self) -> "_Server":
        with self._lock:
            if not (self._server and self._server.alive):
                self._server = _Server()
            return self._server

    def close(self) -> None:
        with self._lock:
            server, self._server = self._server, None
        if server:
            server.close()


class _Server:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise unavailable(f"this is {sys.platform}")
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _OLDEST_LINUX:
            raise unavailable(f"this is Linux {os.uname().release}")
        self._owner, self._workspaces = os.getpid(), weakref.WeakSet[SupervisedWorkspace]()
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        inherited = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        arguments = ["-P", "-c", _BOOT, str(Path(__file__).parents[2]), str(theirs.fileno())]
        self._process = start_server(arguments, {"PYTHONUTF8": "1"} | inherited, theirs)
        self._stop = weakref.finalize(self, stop_server, self._process, self._channel, self._owner)
        try:
            self._channel.settimeout(_START_SECONDS)
            if error := json.loads(self._channel.recv(4096) or '{"error": "its server died"}').get("error"):
                raise OSError(error)
            self._channel.send(json.dumps({"become": map_ids(self._process.pid)}).encode())
            run_apart(self._try_out())
        except (OSError, SandboxError) as error:
            self.close()
            raise unavailable(str(error)) from None

    async def _try_out(self) -> None:
        """Check now that commands run, since a later failure to start is blamed on an earlier command."""
        workspace = await self.open(Image(), WorkspaceLimits())
        ran = await workspace.run("python3 -S -c 'import struct'", timeout=_START_SECONDS)
        await workspace.close()
        if ran.exit_code:
            raise OSError(f"Python does not run in it: {ran.output[-200:].decode(errors='replace').strip()}")

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    async def open(self, image: Image, limits: WorkspaceLimits) -> Workspace:
        view = host.view(tuple(image.packages))
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._channel, [b"!"], [theirs.fileno()])
        except OSError as error:
            raise SandboxError(f"a local workspace could not start: {error}") from None
        _keep_descriptors_free(ours.fileno())
        self._workspaces.add(workspace := SupervisedWorkspace(ours))
        await workspace.begin(image, limits, view, host.environment())
        return workspace

    def close(self) -> None:
        self._stop()
        for workspace in list(self._workspaces):
            workspace.abandon()


def _keep_descriptors_free(highest: int) -> None:
    """A batch may open more workspaces than the usual soft limit of 1,024 allows."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if highest > soft - _SPARE_DESCRIPTORS:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * soft, hard), hard))
