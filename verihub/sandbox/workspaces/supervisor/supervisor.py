"""The first process of a workspace, which answers its caller's requests."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ...jail import seccomp
from . import root, wire
from .commands import Commands
from .files import Files
from .limits import TooMuch
from .wire import Message


class Staged(NamedTuple):
    """A root that the supervisor has entered."""

    proc: int
    disk: int
    """A mount of the file system that takes what is written."""
    files: Files
    users: int
    """The number of users that the workspace has."""
    limits: Message
    defaults: Message
    """The `shell`, `env` and `workdir` of commands."""


def reset_signals() -> None:
    """The first process of a namespace gets no signal from inside it but those that it handles."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


class Supervisor:
    """Runs a workspace's commands from outside their user namespace, so that they cannot look into it."""

    def __init__(self, line: socket.socket, stage: Callable[[Message], Staged], call_filter: bytes) -> None:
        self._line, self._stage, self._filter = line, stage, call_filter

    def serve(self) -> NoReturn:
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._line.set_inheritable(False)
            self._line.setblocking(True)
            self._line.sendall(wire.encode(self._open(*self._receive())))
            while True:
                self._commands.await_request()
                request, data = self._receive()
                if request["do"] != "stop":
                    self._line.sendall(wire.encode(*self._answer(request, data)))
        except EOFError:
            self._commands.end_all()
        except Exception as error:
            self._line.sendall(wire.encode({"error": f"{type(error).__name__}: {error}"}))
        finally:
            os._exit(0)

    def _receive(self) -> tuple[Message, bytes]:
        received = bytearray()
        while not (message := wire.take(received)):
            # No more than one message is read, so that one which follows it still wakes a running command.
            if not (data := self._line.recv(min(wire.missing(received), 1 << 20))):
                raise EOFError
            received += data
        return message

    def _open(self, request: Message, data: bytes) -> Message:
        os.umask(0o022)
        root.leave_host()
        staged = self._stage(request)
        sys.meta_path.clear()  # From here on, a module would come from the workspace.
        self._files, workdir = staged.files, request["workdir"] or staged.defaults["workdir"]
        try:
            self._files.write(wire.unpack_files(request, data))
            self._files.make_folder(workdir)
            self._files.mark_image()
        except (OSError, TooMuch) as error:
            return {"unavailable": str(error)}
        root.limit_disk(staged.disk, staged.limits["disk_mb"])
        users = root.make_users(staged.proc, staged.users)
        self._commands = Commands(
            self._line.fileno(), staged.proc, staged.disk, users, staged.files.owner, staged.limits
        )
        seccomp.install(self._filter)
        return staged.defaults | {"workdir": workdir}

    def _answer(self, request: Message, data: bytes) -> tuple[Message, bytes]:
        if request["do"] == "run":
            return self._commands.run(request, data)
        if request["do"] in ("end_processes", "changes"):
            self._commands.end_all()
        try:
            if request["do"] == "changes":
                return wire.pack_files(self._files.changes())
            if request["do"] == "read":
                return wire.pack_files(self._files.read(request["path"]))
            if request["do"] == "write":
                self._files.write(wire.unpack_files(request, data))
        except TooMuch as error:
            return {"broken": str(error)}, b""
        except OSError as error:
            if request["do"] == "write":
                return {"unwritten": [error.errno, error.strerror, error.filename]}, b""
            return {"broken": f"its files could not be read ({error})"}, b""
        return {}, b""
