"""Isolation without namespaces. Each program works in a host folder, which is emptied after it."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from . import kernel, landlock, seccomp, semaphores
from .isolation import SLOTS, Isolation, Limits
from .runtime import Runtime

_MAX_FILES = 4096
_FIRST_USER = 60_000
_SPARE_USERS = range(20_000, _FIRST_USER, len(SLOTS))


class Unisolated(Isolation):
    """Applies limits, but isolates nothing. The user has to ask for it by name."""

    _base: Path | None = None
    _is_shared = False

    def prepare(self, runtime: Runtime, become: int | None) -> None:
        kernel.call("prctl", kernel.SET_SUBREAPER, 1, 0, 0, 0)
        self._base = Path(tempfile.mkdtemp(prefix="verihub-sandbox-")).resolve()
        self._folders = [self._base / str(slot) for slot in SLOTS]
        for folder in self._folders:
            folder.mkdir(0o700)

    def share_folder(self, limits: Limits | None) -> None:
        self._is_shared = limits is not None

    def _place(self, slot: int) -> int:
        """The slot whose folder and rights a program has."""
        return SLOTS[-1] if self._is_shared else slot

    def enter_folder(self, slot: int, limits: Limits, given_bytes: int) -> str:
        folder = str(self._folders[self._place(slot)])
        os.chdir(folder)
        os.environ.update(HOME=folder, TMPDIR=folder)
        tempfile.tempdir = None  # It remembers the server's.
        return folder

    def confine(self, slot: int, limits: Limits, to_server: socket.socket) -> None:
        kernel.call("prctl", kernel.SET_DEATH_SIGNAL, signal.SIGKILL.value, 0, 0, 0)

    def overfills_disk(self, slot: int, limits: Limits) -> bool:
        size, count, pending = 0, 0, [str(self._folders[slot])]
        while pending and count <= _MAX_FILES:
            try:
                for entry in os.scandir(pending.pop()):
                    count += 1
                    size += 0 if entry.name == ".stdin" else entry.stat(follow_symlinks=False).st_size
                    pending += [entry.path] if entry.is_dir(follow_symlinks=False) else []
            except FileNotFoundError:
                continue
            except OSError:
                return True  # A folder that it has made unreadable could hold anything.
        return count > _MAX_FILES or size > (limits["disk_mb"] + 1) << 20

    def clean(self, slot: int) -> None:
        folder = self._folders[slot]
        try:
            for entry in list(os.scandir(folder)):
                shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)  # noqa: PTH108
        except (OSError, RecursionError):  # Folders without permissions, or nested too deeply for Python.
            subprocess.run(["/bin/sh", "-c", "chmod -R u+rwx . ; find . -mindepth 1 -delete"], cwd=folder, check=True)

    def end(self) -> None:
        if self._base:
            shutil.rmtree(self._base, ignore_errors=True)


class Filtered(Unisolated):
    """A system call filter keeps a program from the network and from other processes, and counts its own."""

    def confine(self, slot: int, limits: Limits, to_server: socket.socket) -> None:
        kernel.drop_capabilities()
        super().confine(slot, limits, to_server)
        self._install_filter(limits, to_server)

    def _install_filter(self, limits: Limits, to_server: socket.socket) -> None:
        listener = seccomp.install(seccomp.for_shared_host(os.getpid()), listen=True)
        socket.send_fds(to_server, [b"listener"], [listener])


class Landlocked(Filtered):
    """Isolation by Landlock, for containers and hosts that refuse user namespaces."""

    def prepare(self, runtime: Runtime, become: int | None) -> None:
        super().prepare(runtime, become)
        self._rulesets = [landlock.ruleset(runtime, folder) for folder in self._folders]
        semaphores.install()

    def confine(self, slot: int, limits: Limits, to_server: socket.socket) -> None:
        landlock.restrict(self._rulesets[self._place(slot)])
        super().confine(slot, limits, to_server)


class SeparateUsers(Filtered):
    """Gives each program its own user, in a guest that has neither namespaces nor Landlock. Its image is not secret."""

    _first_user = _FIRST_USER

    def prepare(self, runtime: Runtime, become: int | None) -> None:
        super().prepare(runtime, become)
        for slot, folder in enumerate(self._folders):
            folder.parent.chmod(0o711)
            os.chown(folder, self._first_user + slot, self._first_user + slot)

    def confine(self, slot: int, limits: Limits, to_server: socket.socket) -> None:
        kernel.become(self._first_user + self._place(slot))
        kernel.call("prctl", kernel.SET_DUMPABLE, 0, 0, 0, 0)  # Or /proc would show it to a program of the same user.
        super().confine(slot, limits, to_server)


class CountedUsers(SeparateUsers):
    """Has the kernel count each user's processes, in a guest whose filter gets no listener, as on gVisor and WSL2."""

    may_miscount = True

    def begin(self) -> None:
        # The count is over all the containers of one kernel, so workers should not share their users.
        self._first_user = random.SystemRandom().choice(_SPARE_USERS)

    def _install_filter(self, limits: Limits, to_server: socket.socket) -> None:
        kernel.limit("NPROC", limits["processes"])
        seccomp.install(seccomp.for_shared_host(os.getpid(), listen=False))
