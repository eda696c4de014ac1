"""Run a workspace's commands, and hold them, and what they leave in the background, to their limits."""

import contextlib
import os
import resource
import select
import signal
import time
from pathlib import Path
from typing import NoReturn

from ...jail import kernel
from .limits import KILLED, Output, longest_wait
from .processes import Process, Processes, descendants_of_none
from .wire import Message

_CHECK_SECONDS, _IDLE_CHECK_SECONDS = 0.05, 0.1
_CHUNK = 1 << 20
_MAX_OLD_PIPES = 256
_DISCARDS_BETWEEN_CHECKS = 32
_KILL_ROUNDS = 20
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID. They hold only over the workspace's own users.
_ROOT_CAPABILITIES = 0b11111011


class _Command:
    """A command that is running."""

    def __init__(self, pid: int, elders: set[int], output: int, stdin: int, data: bytes, request: Message) -> None:
        self.pid, self.elders, self.output = pid, elders, Output(request["max_output"])
        self.exit_code: int | None = None
        self.broken_limit: str | None = None
        self.pipe: int | None = output
        self.stdin: int | None = stdin
        self.reaped_seconds = 0.0
        self._unsent, self._timeout = memoryview(data), request["timeout"]
        self._started = self._checked = time.monotonic()
        self._idle_seconds = 0.0

    def feed(self) -> None:
        assert self.stdin is not None
        try:
            self._unsent = self._unsent[os.write(self.stdin, self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            os.close(self.stdin)
            self.stdin = None

    def hear(self) -> None:
        """One read empties the pipe."""
        assert self.pipe is not None
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self.pipe, _CHUNK):
                self.output.add(data)
            else:
                os.close(self.pipe)
                self.pipe = None
        if self.output.floods:
            self.broken_limit = self.broken_limit or "output_limit"

    def is_late(self, processes: dict[int, Process]) -> bool:
        """Time spent waiting for a core is not the command's doing, so only work and idling count."""
        own, now = descendants_of_none(processes, self.elders).values(), time.monotonic()
        if not any(process.is_busy for process in own):
            # A look that comes late, on a busy machine, says little about the time before it.
            self._idle_seconds += min(now - self._checked, 2 * _CHECK_SECONDS)
        self._checked, elapsed = now, now - self._started
        used = self._idle_seconds + self.reaped_seconds + sum(process.cpu_seconds for process in own)
        return bool(min(used, elapsed) >= self._timeout or elapsed >= longest_wait(self._timeout))


class Commands:
    def __init__(
        self, channel: int, proc: int, disk: int, users: int, user: tuple[int, int] | None, limits: Message
    ) -> None:
        """`users` is the user namespace of commands, and `user` the ids that they have there, if it has several."""
        self._channel, self._disk, self._users, self._user, self._limits = channel, disk, users, user, limits
        self._processes = Processes(proc)
        self._command: _Command | None = None
        self._old_pipes: list[int] = []
        """The pipes of earlier commands, which background processes still print to."""
        self._has_children, self._next_check, self._discards = False, 0.0, 0
        self._child_ended, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)

    def await_request(self) -> None:
        while not self._step():
            pass

    def run(self, request: Message, stdin: bytes) -> tuple[Message, bytes]:
        """Run a command. A message that arrives meanwhile stops it."""
        was_full, elders = self._is_full(), self._processes.ids() if self._has_children else set()
        (output, to_output), (from_stdin, to_stdin) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            self._become(request, from_stdin, to_output)
        for theirs, ours in ((to_output, output), (from_stdin, to_stdin)):
            os.close(theirs)
            os.set_blocking(ours, False)
        if not self._has_children:
            self._has_children, self._next_check = True, time.monotonic() + _CHECK_SECONDS
        command = self._command = _Command(pid, elders, output, to_stdin, stdin, request)
        while command.exit_code is None and not command.broken_limit:
            if self._step():
                command.broken_limit = "timeout"
        if command.broken_limit:
            self._stop(command)
        self._retire(command)
        fills = self._is_full() and (command.exit_code or not was_full)
        return {
            "outcome": command.broken_limit or ("disk_limit" if fills else "exited"),
            "exit_code": KILLED if command.broken_limit else command.exit_code,
            "left_out": command.output.left_out,
        }, command.output.kept

    def end_all(self) -> None:
        self._processes.end_all()
        self._has_children = False

    def _step(self) -> bool:
        """Wait for the next event. Returns whether the caller has sent something, or has gone."""
        command, poll = self._command, select.poll()
        old_pipes = self._old_pipes if self._discards < _DISCARDS_BETWEEN_CHECKS or not self._has_children else []
        for descriptor in (self._channel, self._child_ended, command.pipe if command else None, *old_pipes):
            if descriptor is not None:
                poll.register(descriptor, select.POLLIN)
        if command and command.stdin is not None:
            poll.register(command.stdin, select.POLLOUT)
        wait = 1000 * max(0.0, self._next_check - time.monotonic()) if self._has_children else None
        events = dict(poll.poll(wait))
        if command and command.pipe in events:
            command.hear()
        if command and command.stdin in events:
            command.feed()
        for pipe in events.keys() & old_pipes:
            self._discard(pipe)
        if self._child_ended in events:
            os.read(self._child_ended, 4096)
            self._reap()
        if self._has_children and time.monotonic() >= self._next_check:
            self._check()
        return self._channel in events

    def _discard(self, pipe: int) -> None:
        self._discards += 1
        with contextlib.suppress(BlockingIOError):
            if not os.read(pipe, _CHUNK):
                self._old_pipes.remove(pipe)
                os.close(pipe)

    def _reap(self) -> None:
        try:
            for _ in range(self._limits["processes"]):  # Orphans may come faster than they go.
                pid, status, usage = os.wait3(os.WNOHANG)
                if not pid:
                    return
                if (command := self._command) and pid == command.pid:
                    code = os.waitstatus_to_exitcode(status)
                    command.exit_code = code if code >= 0 else 128 - code
                elif command and pid not in command.elders:
                    command.reaped_seconds += usage.ru_utime + usage.ru_stime
        except ChildProcessError:
            self._has_children = False

    def _check(self) -> None:
        self._reap()
        command, processes = self._command, self._processes.look()
        # The kernel does not hold a machine's real root to its limit on processes.
        swarms = sum(process.threads for process in processes.values()) > 2 * self._limits["processes"]
        if swarms or self._processes.hold_more_than(processes.values(), self._limits["memory_mb"] << 20):
            self.end_all()
            if command:
                command.broken_limit = "memory_limit"
        elif command and command.exit_code is None and command.is_late(processes):
            command.broken_limit = command.broken_limit or "timeout"
        self._next_check = time.monotonic() + (_CHECK_SECONDS if command else _IDLE_CHECK_SECONDS)
        self._discards = 0

    def _stop(self, command: _Command) -> None:
        """End a command's processes. Those of earlier commands live on, unless the two cannot be told apart."""
        for _ in range(_KILL_ROUNDS if command.elders else 0):
            own = descendants_of_none(self._processes.look(), command.elders)
            for target in (-command.pid, *own):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(target, signal.SIGKILL)
            if not own:
                return
            time.sleep(_CHECK_SECONDS)
            self._reap()
        self.end_all()

    def _retire(self, command: _Command) -> None:
        self._command = None
        if command.stdin is not None:
            os.close(command.stdin)
        if command.pipe is not None:
            command.hear()
        if command.pipe is not None:
            self._old_pipes.append(command.pipe)
        if len(self._old_pipes) > _MAX_OLD_PIPES:
            os.close(self._old_pipes.pop(0))

    def _is_full(self) -> bool:
        room = os.fstatvfs(self._disk)
        return not (room.f_bavail and room.f_favail)

    def _become(self, request: Message, stdin: int, output: int) -> NoReturn:
        """Other commands can signal this process, so the supervisor waits for nothing from it."""
        try:
            for number, descriptor in enumerate((stdin, output, output)):
                os.dup2(descriptor, number)
            os.close(self._channel)
            os.setsid()
            kernel.call("setns", self._users, kernel.NEW_USER)
            kernel.drop_capabilities(_ROOT_CAPABILITIES)
            if self._user:
                for pipe in (0, 1):  # Or it could not open /dev/stdin and /dev/stdout.
                    os.fchown(pipe, *self._user)
                os.setgroups([])
                os.setgid(self._user[1])
                os.setuid(self._user[0])
            kernel.limit("NPROC", self._limits["processes"])
            kernel.limit("NOFILE", 4096)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # An earlier command may have removed it, or put a file there.
                Path(request["workdir"]).mkdir(parents=True, exist_ok=True)
                os.chdir(request["workdir"])
            os.execve(request["shell"], request["arguments"], request["env"])
        except BaseException as error:
            os.write(2, f"bash could not start: {error}\n".encode(errors="replace"))
        finally:
            os._exit(126)
