"""The server's side of a run: watch its programs, hold them to their limits, and end all that they started."""

import contextlib
import os
import select
import signal
import socket
import time
from typing import Any

from . import seccomp
from .isolation import Isolation, Limits
from .usage import Meter

_CHECK_SECONDS = 0.05
_MAX_RESIDENT_RUNS = 500


class Running:
    def __init__(self, slot: int, pid: int, limits: Limits, outputs: list[int], from_program: socket.socket) -> None:
        self.slot, self.pid, self.limits, self._outputs, self.from_program = slot, pid, limits, outputs, from_program
        self.proc_id = ""
        self.listener: int | None = None
        self.report: dict[str, Any] | None = None
        self.is_waiting = False
        """Whether this is a resident program that has done its run, and whose process lives on."""
        self.lately_busy = 0.0
        self._broken_limit: str | None = None
        self._most_threads = self._runs = 1
        self._checked, self._busy, self._idle, self._cpu_before = time.monotonic(), 0.0, 0.0, 0.0

    def await_start(self) -> None:
        """The program closes this socket before its code runs, so it cannot pose as a failure of the sandbox."""
        while self._runs == 1 and (received := socket.recv_fds(self.from_program, 1024, 1))[0] not in (b"", b"ready"):
            message, descriptors = received[0].decode(), received[1]
            if descriptors:
                [self.listener] = descriptors
            elif message.isdigit():
                self.proc_id = message
            else:
                raise OSError(f"could not set up a run: {message}")

    def run_again(self, descriptors: list[int]) -> bool:
        if self._runs >= _MAX_RESIDENT_RUNS or self.has_ended():
            return False
        socket.send_fds(self.from_program, [b"run"], descriptors)
        self._runs += 1
        self.report, self.is_waiting, self._outputs = None, False, descriptors[1:3]
        self._checked, self._idle = time.monotonic(), 0.0
        return True

    def hear_resident(self) -> None:
        """Read the CPU time that a resident program has used so far, or finish it if it has ended."""
        if seconds := self.from_program.recv(64):
            self.report = {"outcome": "exited", "exit_code": 0, "cpu_seconds": float(seconds) - self._cpu_before}
            self._cpu_before, self.is_waiting = float(seconds), True
        else:
            self.finish()

    def check(self, meter: Meter, isolation: Isolation, excused: float) -> None:
        """`excused` is how long the other of two programs was busy, which this one may have waited for."""
        usage, now = meter.measure(self.proc_id), time.monotonic()
        # Time spent waiting for a core is not the program's doing, so a busy machine cannot time it out.
        self.lately_busy = max(0.0, usage.busy_seconds - self._busy)
        self._idle += now - self._checked - max(self.lately_busy, excused)
        self._idle, self._checked, self._busy = max(self._idle, -self.limits["idle_seconds"]), now, usage.busy_seconds
        idled = self._idle > self.limits["idle_seconds"] and not usage.runnable
        swarms = isolation.may_miscount and usage.threads > 2 * self.limits["processes"]
        if usage.cpu_seconds - self._cpu_before > self.limits["cpu_seconds"] or idled:
            self._broken_limit = "timeout"
        elif usage.memory > self.limits["memory_mb"] << 20 or swarms:
            self._broken_limit = "memory_limit"
        elif self._floods() or isolation.overfills_disk(self.slot, self.limits):
            self._broken_limit = "output_limit"
        if self._broken_limit:
            self._kill()

    def _floods(self) -> bool:
        return any(os.fstat(output).st_size >= self.limits["output_mb"] << 20 for output in self._outputs)

    def answer_filter(self, meter: Meter) -> None:
        assert self.listener is not None
        seccomp.answer(self.listener, lambda: self._may_fork(meter), self._owns)

    def _owns(self, pid: int) -> bool:
        """No process of a program can leave its group."""
        with contextlib.suppress(ProcessLookupError):
            return pid > 0 and os.getpgid(pid) == self.pid
        return False

    def _may_fork(self, meter: Meter) -> bool:
        if self._most_threads >= self.limits["processes"]:  # Some may have ended since they were allowed.
            self._most_threads = meter.measure(self.proc_id).threads
        self._most_threads += 1
        return bool(self._most_threads <= self.limits["processes"])

    def _kill(self) -> None:
        for target in (-self.pid, self.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def finish(self) -> None:
        """Kill first and reap after, so that its id cannot pass to another process in between."""
        if self.report is not None and not self.is_waiting:
            return
        if self.is_waiting:
            self.is_waiting, self._outputs = False, []  # Its last run's files are closed.
        self._kill()
        self.from_program.close()
        _, status, usage = os.wait4(self.pid, 0)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self.pid, 0)
        if self.listener is not None:
            os.close(self.listener)
        code, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime - self._cpu_before
        if seconds > self.limits["cpu_seconds"]:
            self._broken_limit = self._broken_limit or "timeout"
        if code == -signal.SIGXFSZ or self._floods():
            self._broken_limit = "output_limit"
        outcome = self._broken_limit or ("signalled" if code < 0 else "exited")
        self.report = {"outcome": outcome, "exit_code": code, "cpu_seconds": seconds}


def watch(
    programs: list[Running], meter: Meter, isolation: Isolation, child_ended: int, channel: socket.socket
) -> None:
    """Returns when the first program has ended, or the client has gone."""
    next_check = time.monotonic() + _CHECK_SECONDS
    while programs[0].report is None:
        live = [program for program in programs if program.report is None]
        poll = select.poll()
        for descriptor in (child_ended, channel.fileno(), *(p.listener for p in live if p.listener is not None)):
            poll.register(descriptor, select.POLLIN)
        if is_resident := programs[0].limits.get("resident"):
            poll.register(programs[0].from_program, select.POLLIN)
        events = dict(poll.poll(1000 * max(0.0, next_check - time.monotonic())))
        if channel.fileno() in events:
            return
        if is_resident and programs[0].from_program.fileno() in events:
            programs[0].hear_resident()
            return
        if child_ended in events:
            os.read(child_ended, 4096)
        due = time.monotonic() >= next_check
        for program in live:
            if program.has_ended():
                program.finish()
            elif due:
                program.check(meter, isolation, sum(other.lately_busy for other in live if other is not program))
            elif events.get(program.listener or -1, 0) & select.POLLIN:
                program.answer_filter(meter)
        if due:
            next_check = time.monotonic() + _CHECK_SECONDS
