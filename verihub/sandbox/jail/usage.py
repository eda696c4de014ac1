"""What a program and all its descendants are using, read from /proc."""

import os
from typing import NamedTuple

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class Usage(NamedTuple):
    cpu_seconds: float = 0.0
    busy_seconds: float = 0.0
    """The time spent running or waiting for a core, summed over the living threads."""
    memory: int = 0
    threads: int = 0
    runnable: bool = False


class Meter:
    """Holds /proc open, since the server may be about to lose sight of it. Its ids are those of that /proc."""

    def __init__(self) -> None:
        self._proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)

    def own_id(self) -> str:
        return os.readlink("self", dir_fd=self._proc)

    def measure(self, program: str) -> Usage:
        # Without a process namespace, a program's orphans pass to the server, and keep their process group.
        pending = [pid for pid in self._children("self") if pid == program or self._stat(pid)[2:3] == [program]]
        cpu = busy = memory = threads = 0
        runnable = False
        while pending:
            pid = pending.pop()
            if stat := self._stat(pid):
                cpu += sum(map(int, stat[11:15]))
                runnable |= stat[0] == "R"
                threads += int(stat[17])
                memory += int(stat[21])
                times = (self._read(f"{pid}/task/{task}/schedstat").split()[:2] for task in self._tasks(pid))
                busy += sum(int(nanoseconds) for pair in times for nanoseconds in pair)
                pending += self._children(pid)
        return Usage(cpu / _TICKS, busy / 1e9, memory * _PAGE, threads, runnable)

    def _stat(self, pid: str) -> list[str]:
        return self._read(f"{pid}/stat").rpartition(")")[2].split()

    def _children(self, pid: str) -> list[str]:
        return [child for task in self._tasks(pid) for child in self._read(f"{pid}/task/{task}/children").split()]

    def _tasks(self, pid: str) -> list[str]:
        try:
            folder = os.open(f"{pid}/task", os.O_RDONLY, dir_fd=self._proc)
        except OSError:
            return []
        try:
            return os.listdir(folder)  # noqa: PTH208
        except OSError:
            return []
        finally:
            os.close(folder)

    def _read(self, name: str) -> str:
        """Read a file of /proc. The result is empty for a process that has just ended."""
        try:
            with open(os.open(name, os.O_RDONLY, dir_fd=self._proc), "rb") as file:  # noqa: PTH123
                return file.read().decode(errors="replace")
        except OSError:
            return ""
