"""Starts a fork server and hands it runs.

A job is `{source, stdin, files, limits}`, and its report is `{outcome, exit_code, cpu_seconds, stdout, stderr}`.
"""

import contextlib
import json
import marshal
import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .isolation import SLOWEST_MACHINE

NOBODY = 65534

_START_SECONDS = 120
_BOOT = "import sys; sys.path[0] = sys.argv[1]; import jail.server; del sys.path[0]; jail.server.main()"
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "USER": "nobody",
    "MPLBACKEND": "agg",
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    "MALLOC_ARENA_MAX": "1",
    "OPENSSL_CONF": "/dev/null",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

Job = dict[str, Any]


class JailError(Exception):
    pass


def patience(jobs: Sequence[Job]) -> float:
    limits = jobs[-1]["limits"]
    return float(60 + limits["idle_seconds"] + SLOWEST_MACHINE * limits["cpu_seconds"])


class Jail:
    """A fork server that isolates programs by the first of `modes` that this kernel allows."""

    def __init__(self, modes: Sequence[str], setup: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise JailError(f"this is {sys.platform}")
        refusals = []
        for self.mode in modes:
            try:
                self._start(setup)
                return
            except (JailError, OSError) as error:
                self.close()
                refusals.append(f"{self.mode}: {error}")
        raise JailError("; ".join(refusals))

    def _start(self, setup: dict[str, Any]) -> None:
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        inherited = {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "TMPDIR")}
        arguments = ["-c", _BOOT, str(Path(__file__).parents[1]), str(theirs.fileno()), self.mode]
        self._process = start_server(arguments, _ENVIRONMENT | inherited, theirs)
        self.close = weakref.finalize(self, stop_server, self._process, self._channel, os.getpid())
        self._receive(_START_SECONDS)
        become = map_ids(self._process.pid) if self.mode == "namespaces" else None
        self._send({"become": become}, [json.dumps(setup).encode()])
        self._receive(_START_SECONDS)
        limits = {"cpu_seconds": 5, "memory_mb": 512, "stack_mb": 8, "processes": 4, "output_mb": 1, "disk_mb": 1}
        trial = {"source": b"import struct", "stdin": b"", "files": {}, "limits": {**limits, "idle_seconds": 30}}
        [report] = self.run([trial])
        if report["exit_code"]:
            raise JailError(f"Python does not run in it: {report['stderr'][-200:].decode(errors='replace')}")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, jobs: Sequence[Job]) -> list[Job]:
        # The server is handed descriptors, so no run's text is in the memory that other programs inherit.
        contents = [
            part for job in jobs for part in (marshal.dumps((job["source"], job["files"])), job["stdin"], b"", b"")
        ]
        with contextlib.ExitStack() as stack:
            try:
                files = self._send({"limits": [job["limits"] for job in jobs]}, contents, stack)
                reports: list[Job] = self._receive(patience(jobs))["reports"]
            except OSError as error:
                raise JailError(f"its server stopped answering ({error})") from None
            for number, (job, report) in enumerate(zip(jobs, reports, strict=True)):
                for name, file in zip(("stdout", "stderr"), files[4 * number + 2 :], strict=False):
                    report[name] = os.pread(file, min(job["limits"]["output_mb"] << 20, os.fstat(file).st_size), 0)
        return reports

    def _send(self, message: Job, contents: list[bytes], keep_open: contextlib.ExitStack | None = None) -> list[int]:
        from .kernel import memory_file  # Only here, since Docker's and E2B's callers may be on any system.

        with contextlib.ExitStack() as stack:
            files = []
            for content in contents:
                files.append(file := memory_file())
                (keep_open or stack).callback(os.close, file)
                if content and os.pwrite(file, content, 0) < len(content):
                    raise OSError("out of memory")
            socket.send_fds(self._channel, [json.dumps(message).encode()], files)
        return files

    def _receive(self, seconds: float) -> Job:
        self._channel.settimeout(seconds)
        message: Job = json.loads(self._channel.recv(4096) or '{"error": "its server died"}')
        if "error" in message:
            raise JailError(message["error"])
        return message

    def interrupt(self) -> None:
        """End the run in progress and the server. Any thread may call it."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)


def start_server(arguments: list[str], env: dict[str, str], channel: socket.socket) -> "subprocess.Popen[bytes]":
    """Start a bare Python, which takes over `channel` and shares no other descriptor with the caller."""
    with channel:
        return subprocess.Popen(
            [os.path.realpath(sys.executable), "-S", "-s", "-B", *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[channel.fileno()],
            start_new_session=True,
        )


def map_ids(pid: int) -> int | None:
    """Give the server's user namespace its ids. Returns the id that programs must switch to."""
    process = Path(f"/proc/{pid}")
    if os.geteuid() == 0:
        # The kernel exempts root from the process limit, so root's programs run as nobody.
        try:
            for name in ("uid_map", "gid_map"):
                (process / name).write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")
            return NOBODY
        except PermissionError:
            if Path("/proc/self/uid_map").read_text().split()[1] == "0":
                raise
            # This root is an ordinary user outside its container, and has one id to give.
    (process / "setgroups").write_text("deny")
    (process / "uid_map").write_text(f"{NOBODY} {os.geteuid()} 1\n")
    (process / "gid_map").write_text(f"{NOBODY} {os.getegid()} 1\n")
    return None


def stop_server(process: "subprocess.Popen[bytes]", channel: socket.socket, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the caller must leave its parent's server alone.
        with contextlib.suppress(OSError):
            channel.shutdown(socket.SHUT_RDWR)  # The server then ends its programs and removes their folders.
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    channel.close()
