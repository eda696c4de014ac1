"""The fork server.

    launcher      unshares the user, mount, network and process namespaces
    └ server      owns a read-only root; when it dies, the kernel kills everything below it
      └ warden    one per run: first process of a new process namespace, with a new /tmp; keeps the time
        └ program no privileges, with limits and a system call filter

Only the program returns from `_serve`. It then runs the source, and ends as any Python script does.
"""

import contextlib
import gc
import importlib
import json
import math
import os
import resource
import signal
import site
import socket
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

from . import kernel, rootfs, seccomp

_PRELOADED = ("bisect", "collections", "functools", "heapq", "itertools", "re", "string", "typing")
_SCRIPT = f"{rootfs.WORK}/main.py"

Limits = dict[str, Any]


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[2]))
    try:
        source = _serve(channel)
    except Exception as error:
        with contextlib.suppress(OSError):
            _send(channel, error=str(error))
        os._exit(1)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = _SCRIPT
    sys.argv = [_SCRIPT]
    exec(compile(source, _SCRIPT, "exec", dont_inherit=True), vars(module))


def _send(channel: socket.socket, **message: object) -> None:
    channel.send(json.dumps(message).encode())


def _serve(channel: socket.socket) -> bytes:
    become = _launch(channel)
    own_pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
    syscall_filter = seccomp.build()
    for name in _PRELOADED:
        importlib.import_module(name)
    site.setquit()
    rootfs.enter()
    sys.path_importer_cache.clear()
    gc.freeze()
    _send(channel, ready=True)

    while True:
        request, files, _, _ = socket.recv_fds(channel, 4096, 4)
        if not request:
            os._exit(0)
        limits = json.loads(request)
        report_out, report_in = os.pipe()
        kernel.call("unshare", kernel.NEW_PID)
        if (warden := os.fork()) == 0:
            channel.close()
            try:
                source = _furnish(files, limits)
                if (program := os.fork()) != 0:
                    _watch(program, limits, report_in)
                _confine(files, limits, become)
                seccomp.install(syscall_filter)
            except Exception as error:
                _report(report_in, error=f"could not set up a run: {error}")
            # Past this line nothing can write a report, so a program cannot pose as a sandbox failure.
            os.closerange(3, 1 << 16)
            return source
        kernel.call("setns", own_pid_namespace, kernel.NEW_PID)
        for descriptor in (*files, report_in):
            os.close(descriptor)
        os.waitpid(warden, 0)  # Returns once every process of the run is gone.
        first_report = os.read(report_out, 4096).partition(b"\n")[0]
        os.close(report_out)
        channel.send(first_report or b'{"error": "the warden of a run died"}')


def _launch(channel: socket.socket) -> int | None:
    namespaces = kernel.NEW_USER | kernel.NEW_MOUNTS | kernel.NEW_PID | kernel.NEW_NET | kernel.NEW_UTS
    kernel.call("unshare", namespaces)
    _send(channel, unshared=True)
    become: int | None = json.loads(channel.recv(4096))["become"]
    if server := os.fork():
        channel.close()
        os.waitpid(server, 0)
        os._exit(0)
    kernel.call("prctl", kernel.SET_DEATH_SIGNAL, signal.SIGKILL.value, 0, 0, 0)
    socket.sethostname("sandbox")
    # The first process of a namespace ignores signals from inside it, unless it has a handler for them.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return become


def _furnish(files: list[int], limits: Limits) -> bytes:
    kernel.call("unshare", kernel.NEW_MOUNTS | kernel.NEW_IPC)
    source, stdin = (os.pread(file, os.fstat(file).st_size, 0) for file in files[:2])
    size = (limits["disk_mb"] << 20) + len(source) + len(stdin)
    options = f"mode=1777,size={size},nr_inodes=4096"
    kernel.mount("tmpfs", rootfs.WORK, "tmpfs", kernel.NO_SUID | kernel.NO_DEVICES, options)
    os.chdir(rootfs.WORK)
    Path(_SCRIPT).write_bytes(source)
    Path(rootfs.STDIN_FILE).write_bytes(stdin)
    return source


def _watch(program: int, limits: Limits, report: int) -> NoReturn:
    expired = False

    def expire(*_: object) -> None:
        nonlocal expired
        expired = True
        with contextlib.suppress(ProcessLookupError):
            os.kill(program, signal.SIGKILL)

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limits["wall_seconds"])
    while (ended := os.wait4(-1, 0))[0] != program:
        pass
    _, status, usage = ended
    out_of_time = expired or usage.ru_utime + usage.ru_stime > limits["cpu_seconds"]
    _report(report, exit_code=os.waitstatus_to_exitcode(status), limit="timeout" if out_of_time else None)


def _report(descriptor: int, **report: object) -> NoReturn:
    os.write(descriptor, json.dumps(report).encode() + b"\n")
    os._exit(0)


def _confine(files: list[int], limits: Limits, become: int | None) -> None:
    os.setsid()  # Or a signal to its process group would reach the launcher.
    for number, file in enumerate(files[1:]):
        os.dup2(file, number)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    if become is not None:
        os.setgroups([])
        os.setresgid(become, become, become)
        os.setresuid(become, become, become)
    kernel.drop_capabilities()
    cpu_seconds = math.ceil(limits["cpu_seconds"])
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    supervisors = 3 if become is None else 0  # They share the program's user, and so its process count.
    for limit, value in {
        resource.RLIMIT_AS: limits["memory_mb"] << 20,
        resource.RLIMIT_NPROC: limits["processes"] + supervisors,
        resource.RLIMIT_FSIZE: limits["output_mb"] << 20,
        resource.RLIMIT_NOFILE: 256,
        resource.RLIMIT_CORE: 0,
    }.items():
        resource.setrlimit(limit, (value, value))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
