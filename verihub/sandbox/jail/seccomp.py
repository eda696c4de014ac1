"""A system call filter. Namespaces do the isolating; this closes ways around the limits and into the kernel."""

import ctypes
import errno
import struct

from . import kernel

_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# Numbers on x86_64 and on aarch64.
_CLONE = (56, 220)
_DENIED = {
    "socket": (41, 198),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
    # Keyrings outlive a run.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These hold memory that the address space limit does not count.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
}
# Missing, as on an older kernel, so that libc falls back. A filter cannot read clone3's flags.
_ABSENT = {"io_uring_setup": 425, "clone3": 435, "memfd_secret": 447}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _KILL, _FAIL_WITH = 0x7FFF0000, 0x80000000, 0x50000
_X32_CALLS = 0x40000000


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def build() -> _Program:
    if kernel.MACHINE not in _ARCHITECTURES:
        raise OSError(f"there is no system call filter for {kernel.MACHINE}")
    architecture, column = _ARCHITECTURES[kernel.MACHINE]
    code = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _KILL),
    ]
    errors = {numbers[column]: errno.EPERM for numbers in _DENIED.values()}
    errors |= dict.fromkeys(_ABSENT.values(), errno.ENOSYS)
    for number, error in errors.items():
        code += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL_WITH | error)]
    code += [
        (_IF_EQUAL, 0, 3, _CLONE[column]),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_ANY_BIT, 0, 1, kernel.NEW_USER),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return _Program(len(code), b"".join(struct.pack("HBBI", *instruction) for instruction in code))


def install(program: _Program) -> None:
    kernel.call("prctl", kernel.SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    kernel.call("prctl", kernel.SET_SECCOMP, 2, ctypes.byref(program), 0, 0)
