"""A sandbox for each set of needs. Only a few stay warm, since a data set may hold hundreds of such sets."""

import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from verihub.sandbox.base import Sandbox
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.needs import Needs
from verihub.verifiers.code.runs import require_runtime

_MOST_WARM = 6


class Sandboxes:
    def __init__(self, settings: SandboxSettings, memory_mb: int) -> None:
        self._settings, self._memory_mb = settings, memory_mb
        self._open: dict[Needs, Sandbox] = {}
        self._users: Counter[Needs] = Counter()
        self._checked: set[Needs] = set()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def use(self, needs: Needs) -> AsyncIterator[Sandbox]:
        """Lends a sandbox. It is tried before its first use, so a missing package is never taken for a wrong answer."""
        with self._lock:
            sandbox = self._open.pop(needs, None) or open_sandbox(self._settings, needs.runtime())
            self._open[needs] = sandbox
            self._users[needs] += 1
            idle = [each for each in self._open if not self._users[each]]
            for each in idle[: max(0, len(self._open) - _MOST_WARM)]:
                self._open.pop(each).close()
        try:
            if needs not in self._checked:
                await require_runtime(sandbox, needs.packages, needs.tools, self._memory_mb)
                self._checked.add(needs)
            yield sandbox
        finally:
            with self._lock:
                self._users[needs] -= 1

    def close(self) -> None:
        for sandbox in self._open.values():
            sandbox.close()
