"""The steps by which a server isolates its programs. Each way of isolating overrides some."""

import os
import socket
from typing import Any

from .runtime import Runtime

Limits = dict[str, Any]
SLOTS = (0, 1)
SLOWEST_MACHINE = 100  # How many times its limits a run may last, when other work keeps it from the cores.


class Isolation:
    may_miscount = False
    """The kernel may ignore its limit on processes, so the warden ends a program that is far past it."""

    # In the server.

    def begin(self) -> None:
        """Run before the client is told that the server is there."""

    def prepare(self, runtime: Runtime, become: int | None) -> None:
        pass

    def share_folder(self, limits: Limits | None) -> None:
        """Prepare each run. If `limits` are given, the run's two programs work in one folder."""

    def fork(self) -> int:
        return os.fork()

    def overfills_disk(self, slot: int, limits: Limits) -> bool:
        return False

    def clean(self, slot: int) -> None:
        pass

    def end(self) -> None:
        pass

    # In the program's process, before its code runs.

    def enter_folder(self, slot: int, limits: Limits, given_bytes: int) -> str:
        raise NotImplementedError

    def confine(self, slot: int, limits: Limits, to_server: socket.socket) -> None:
        pass
