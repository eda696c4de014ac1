"""A supervisor that has a machine to itself, as root. Its workspace is a layer over all of that machine's files."""

import base64
import os
import posixpath
import pwd
import shutil
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

from ...jail import kernel, seccomp
from . import root
from .files import Files, Found, closing, find, names, open_folder
from .limits import MAX_COPIED_BYTES, NOT_FILES, Allowance
from .supervisor import Staged, Supervisor, reset_signals
from .wire import Entry, Message

_USERS = 65536


def main() -> NoReturn:
    """Carry the supervisor's messages as lines of text, which is what E2B streams."""
    ours, theirs = socket.socketpair()
    if (parent := os.fork()) == 0:  # A process that has left its process namespace can start no thread.
        ours.close()
        kernel.call("unshare", kernel.NEW_PID)
        if os.fork() == 0:
            reset_signals()
            Supervisor(theirs, _stage, seccomp.for_workspace(has_one_user=False)).serve()
        theirs.close()
        os.wait()
        os._exit(0)
    theirs.close()
    threading.Thread(target=_pass_requests, args=(ours,), daemon=True).start()
    while data := ours.recv(1 << 16):
        print(base64.b64encode(data).decode(), flush=True)
    os.waitpid(parent, 0)
    os._exit(0)


def _pass_requests(line: socket.socket) -> None:
    for text in sys.stdin.buffer:
        line.sendall(base64.b64decode(text))
    line.shutdown(socket.SHUT_WR)


def _stage(request: Message) -> Staged:
    name = str(request["view"]["user"] or "root")
    user = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    env = {name: value for name, value in os.environ.items() if not name.startswith("E2B_")}
    defaults = {
        "shell": shutil.which("bash") or "/bin/bash",
        "env": env | {"HOME": user.pw_dir, "USER": user.pw_name},
        "workdir": request["default_workdir"] if Path.cwd() in (Path("/"), Path.home()) else str(Path.cwd()),
    }
    # The layer is in memory, and so are the copies of it. None of them may be what ends the supervisor.
    free = next(int(line.split()[1]) for line in Path("/proc/meminfo").read_text().splitlines() if "Available" in line)
    most = {"memory_mb": free // 2 >> 10, "disk_mb": free // 5 >> 10}
    limits = {name: min(value, most.get(name, value)) for name, value in request["limits"].items()}

    root.mount_disk(root.STAGE)
    os.chdir(root.STAGE)
    for folder in ("lower", "upper", "work", "root", "dev"):
        Path(folder).mkdir()
    kernel.mount("/", "lower", flags=kernel.BIND)
    # With these off, the upper layer holds every changed file whole, under its own path.
    layers = "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=off,metacopy=off,index=off"
    kernel.mount("overlay", "root", "overlay", kernel.NO_SUID | kernel.NO_DEVICES, layers)
    kernel.mount("dev", "root/dev", flags=kernel.BIND)
    disk, lower, upper = map(open_folder, ("root/dev", "lower", "upper"))
    proc = root.enter(f"{root.STAGE}/root")
    files = Layer(lower, upper, (user.pw_uid, user.pw_gid), min(MAX_COPIED_BYTES, most["disk_mb"] << 20))
    return Staged(proc, disk, files, _USERS, limits, defaults)


class Layer(Files):
    """The files of an overlay. Only what is in the upper layer can have changed."""

    def __init__(self, lower: int, upper: int, owner: tuple[int, int], max_bytes: int) -> None:
        super().__init__(owner, max_bytes)
        self._lower, self._written = lower, upper

    def changes(self) -> dict[str, Entry | None]:
        allowance, changed, in_base = Allowance(self._max_bytes), dict[str, Entry | None](), {"/"}
        for found in self._all():
            before = self._of_base(found.path) if posixpath.dirname(found.path) in in_base else None
            if before and before.kind == found.kind == "folder":
                in_base.add(found.path)
            if found.path in self._image:
                is_same = self._is_as_in_image(found)
            else:
                is_same = before is not None and before.size == found.size and before.entry() == found.entry()
            if not is_same:
                allowance.spend(found.path, found.size)
                changed[found.path] = found.entry()
        folders = {"/", *(found.path for found in self._all() if found.kind == "folder")}
        were_there = [path for path in self._image if posixpath.dirname(path) in folders]
        for path in in_base:
            with closing(open_folder(f".{path}", self._lower)) as folder:
                were_there += filter(self._of_base, (posixpath.join(path, name) for name in names(folder)))
        gone = (path for path in were_there if path not in NOT_FILES and not find(path, self._root, f".{path}"))
        return {**dict.fromkeys(sorted(gone)), **changed}

    def _of_base(self, path: str) -> Found | None:
        try:
            return find(path, self._lower, f".{path}")
        except NotADirectoryError:
            return None

    def _is_base_link(self, found: Found, target: str) -> bool:
        before = self._of_base(found.path)
        return before is not None and before.kind == "link" and os.fsdecode(before.entry()[0]) == target

    def _holds(self, top: Found, found: Found) -> bool:
        return True  # Nothing else is mounted, and an overlay gives its files the devices of its layers.
