"""A workspace's processes, as its first process sees them."""

import contextlib
import os
import signal
from collections.abc import Collection
from typing import NamedTuple

from .files import closing, names, open_folder

_TICKS = os.sysconf("SC_CLK_TCK")
_HELD = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE")
_HELD_IN_SHARES = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss", b"VmPTE")


class Process(NamedTuple):
    parent: int
    cpu_seconds: float
    """Its CPU time, with that of the children that it has waited for."""
    threads: int
    is_busy: bool
    """Whether it runs, or waits for a core, the disk or a lock of the kernel's."""
    folder: str
    """The /proc folder of a living thread. The first thread may have ended, and then shows no memory."""


class Processes:
    def __init__(self, proc: int) -> None:
        if os.getpid() != 1:
            raise OSError("a supervisor must have a process namespace of its own")
        self._proc = proc

    def ids(self) -> set[int]:
        return {int(name) for name in names(self._proc) if name.isdigit()} - {1}

    def look(self) -> dict[int, Process]:
        found = {}
        for pid in self.ids():
            if stat := self._stat(str(pid)):
                threads = int(stat[17])
                states = self._thread_states(pid) if threads > 1 else {str(pid): stat[0]}
                living = next((folder for folder, state in states.items() if state not in b"ZX"), str(pid))
                seconds = sum(map(int, stat[11:15])) / _TICKS
                is_busy = any(state in b"RD" for state in states.values())
                found[pid] = Process(int(stat[1]), seconds, threads, is_busy, living)
        return found

    def hold_more_than(self, processes: Collection[Process], limit: int) -> bool:
        """Pages that forks share count once. That is slow to find out, so it is asked only if it could matter."""
        if sum(self._bytes(self._read(f"{each.folder}/status"), _HELD) for each in processes) <= limit:
            return False
        texts = (self._read(f"{each.folder}/{name}") for each in processes for name in ("smaps_rollup", "status"))
        return sum(self._bytes(text, _HELD_IN_SHARES) for text in texts) > limit

    def end_all(self) -> None:
        """The kernel signals them all in one step, which no fork outruns."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()

    def _thread_states(self, pid: int) -> dict[str, bytes]:
        try:
            with closing(open_folder(f"{pid}/task", self._proc)) as tasks:
                folders = [f"{pid}/task/{task}" for task in names(tasks)]
        except OSError:
            return {}
        return {folder: stat[0] for folder in folders if (stat := self._stat(folder))}

    def _stat(self, folder: str) -> list[bytes]:
        return self._read(f"{folder}/stat").rpartition(b")")[2].split()

    def _read(self, name: str) -> bytes:
        """Read a file of /proc. The result is empty for a process that has just ended."""
        try:
            with closing(os.open(name, os.O_RDONLY, dir_fd=self._proc)) as file:
                return os.read(file, 1 << 14)
        except OSError:
            return b""

    @staticmethod
    def _bytes(text: bytes, wanted: tuple[bytes, ...]) -> int:
        fields = (line.partition(b":") for line in text.split(b"\n"))
        return sum(int(value.split()[0]) << 10 for name, _, value in fields if name in wanted)


def descendants_of_none(processes: dict[int, Process], elders: Collection[int]) -> dict[int, Process]:
    """Return the processes that are not among `elders`, and that none of them started."""
    children: dict[int, list[int]] = {}
    for pid, process in processes.items():
        children.setdefault(process.parent, []).append(pid)
    rest, pending = dict(processes), list(elders)
    while pending:
        rest.pop(pid := pending.pop(), None)
        pending += children.pop(pid, ())
    return rest
