"""Landlock rules: read the runtime, and write only in one folder."""

import os
import struct
from pathlib import Path

from . import kernel
from .runtime import DEVICES, Runtime

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_RIGHTS_OF_VERSION = {1: (1 << 13) - 1, 2: (1 << 14) - 1}
_LATEST_RIGHTS = (1 << 15) - 1


def ruleset(runtime: Runtime, work: Path) -> int:
    everything = _RIGHTS_OF_VERSION.get(kernel.call("syscall", _CREATE_RULESET, 0, 0, 1), _LATEST_RIGHTS)
    rules = kernel.call("syscall", _CREATE_RULESET, struct.pack("Q", everything), 8, 0)

    def allow(path: Path, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        kernel.call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights & everything, descriptor), 0)
        os.close(descriptor)

    def allow_reading(path: Path) -> None:
        """Landlock can only grant, so a folder that holds a hidden one is granted child by child."""
        if not any(hidden.is_relative_to(path) for hidden in runtime.hidden):
            allow(path, _READ_FILE | _EXECUTE | (_READ_DIR if path.is_dir() else 0))
        elif path not in runtime.hidden:
            allow(path, _READ_DIR)
            for child in path.iterdir():
                if not child.is_symlink():
                    allow_reading(child)

    for path in runtime.visible:
        allow_reading(path.resolve())
    for path in runtime.listable:
        allow(path, _READ_DIR)
    for device in DEVICES:
        allow(Path(device), _READ_FILE | _WRITE_FILE | _TRUNCATE)
    allow(work, everything & ~_MAKE_DEVICES)
    return rules


def restrict(rules: int) -> None:
    kernel.call("prctl", kernel.SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    kernel.call("syscall", _RESTRICT_SELF, rules, 0)
