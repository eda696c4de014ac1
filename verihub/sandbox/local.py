"""The local sandbox, as the caller sees it: a pool of fork servers. The servers are in `jail/`."""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from verihub.sandbox.base import Limits, Outcome, Result, SandboxError
from verihub.sandbox.pool import Pool, Worker

_NOBODY = 65534
_GRACE_SECONDS = 60
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "HOME": "/tmp", "MALLOC_ARENA_MAX": "1"}
_BOOT = "import sys; sys.path.append(sys.argv[1]); import jail.server; sys.path.pop(); jail.server.main()"
_UNAVAILABLE = (
    "the local sandbox cannot start ({cause}). It needs Linux with unprivileged user namespaces, and verihub "
    "never runs a reply's code without it. docs/sandbox.md says how to allow them on Ubuntu and in Docker."
)


class _ForkServer(Worker):
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxError(_UNAVAILABLE.format(cause=f"this is {sys.platform}"))
        python = os.path.realpath(sys.executable)
        library_path = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        command = [python, "-S", "-s", "-B", "-P", "-c", _BOOT, str(Path(__file__).parent)]
        super().__init__(command, _ENVIRONMENT | library_path, socket.SOCK_SEQPACKET)
        try:
            self._receive(_GRACE_SECONDS)
            self.channel.send(json.dumps({"become": self._map_ids()}).encode())
            self._receive(_GRACE_SECONDS)
        except (SandboxError, OSError) as error:
            self.kill()
            raise SandboxError(_UNAVAILABLE.format(cause=error)) from None

    def _map_ids(self) -> int | None:
        """Give the server's user namespace its ids. Returns the id that programs must switch to."""
        process = Path(f"/proc/{self.process.pid}")
        if os.geteuid() == 0:
            # The kernel exempts root from the process limit, so root's programs run as nobody.
            try:
                for name in ("uid_map", "gid_map"):
                    (process / name).write_text(f"0 0 1\n{_NOBODY} {_NOBODY} 1\n")
                return _NOBODY
            except PermissionError:
                if Path("/proc/self/uid_map").read_text().split()[1] == "0":
                    raise
                # This root is an ordinary user outside its container, and has one id to give.
        (process / "setgroups").write_text("deny")
        (process / "uid_map").write_text(f"{_NOBODY} {os.geteuid()} 1\n")
        (process / "gid_map").write_text(f"{_NOBODY} {os.getegid()} 1\n")
        return None

    def run(self, source: str, stdin: bytes, limits: Limits) -> Result:
        with ExitStack() as stack:
            # The server is handed descriptors, so no run's text is in the memory that later runs inherit.
            files = [stack.enter_context(os.fdopen(os.memfd_create("run"), "w+b")) for _ in range(4)]
            for file, content in zip(files, (source.encode(errors="replace"), stdin), strict=False):
                file.write(content)
                file.seek(0)
            request = json.dumps({**asdict(limits), "wall_seconds": limits.wall_seconds}).encode()
            try:
                socket.send_fds(self.channel, [request], [file.fileno() for file in files])
                report = self._receive(limits.wall_seconds + _GRACE_SECONDS)
            except OSError as error:
                raise SandboxError(f"the sandbox stopped answering: {error}") from None
            cap = limits.output_mb << 20
            stdout, stderr = (
                os.pread(file.fileno(), min(cap, os.fstat(file.fileno()).st_size), 0) for file in files[2:]
            )
        code = report["exit_code"]
        outcome: Outcome = report["limit"] or ("signalled" if code < 0 else "exited")
        if code == -signal.SIGXFSZ or max(len(stdout), len(stderr)) >= cap:
            outcome = "output_limit"
        elif code == -signal.SIGXCPU:
            outcome = "timeout"
        return Result(outcome, code, stdout, stderr)

    def _receive(self, seconds: float) -> dict[str, Any]:
        self.channel.settimeout(seconds)
        message: dict[str, Any] = json.loads(self.channel.recv(4096) or '{"error": "its server died"}')
        if "error" in message:
            raise SandboxError(message["error"])
        return message


class LocalSandbox:
    def __init__(self, workers: int | None = None) -> None:
        self._pool = Pool(_ForkServer, workers)

    async def run(self, source: str, stdin: bytes, limits: Limits) -> Result:
        return await self._pool.use(lambda server: server.run(source, stdin, limits))

    def close(self) -> None:
        self._pool.close()
