"""The fork server: a warm Python that forks a confined process for each program. It never reads a program's text."""

import _thread
import atexit
import contextlib
import gc
import importlib
import json
import marshal
import math
import os
import resource
import signal
import site
import socket
import sys
import types
from typing import Any, NoReturn

from . import imports, kernel, script
from .isolation import SLOWEST_MACHINE, Isolation, Limits
from .runtime import Runtime
from .usage import Meter
from .warden import Running, watch

# Only the one in use is imported, since each module makes every fork slower.
_ISOLATIONS = {
    "namespaces": (".namespaces", "Namespaces"),
    "landlock": (".folders", "Landlocked"),
    "users": (".folders", "SeparateUsers"),
    "counted": (".folders", "CountedUsers"),
    "none": (".folders", "Unisolated"),
}
_PRELOADED = ("bisect", "collections", "copy", "functools", "heapq", "itertools", "random", "re", "string", "typing")
_PEER = 3
_THREAD_STACK_BYTES = 8 << 20  # Linux's usual size. The main thread's would use up the address space.


def main() -> None:
    channel, (module, name) = socket.socket(fileno=int(sys.argv[2])), _ISOLATIONS[sys.argv[3]]
    isolation = getattr(importlib.import_module(module, __package__), name)()
    try:
        _Server(channel, isolation).serve()
    except Exception as error:
        with contextlib.suppress(OSError):
            _send(channel, error=str(error))
    finally:
        isolation.end()
        os._exit(0)


def _send(channel: socket.socket, **message: object) -> None:
    channel.send(json.dumps(message).encode())


def _contents(file: int) -> bytes:
    return os.pread(file, os.fstat(file).st_size, 0)


class _Server:
    def __init__(self, channel: socket.socket, isolation: Isolation) -> None:
        self._channel, self._isolation, self._meter = channel, isolation, Meter()
        self._resident: Running | None = None
        os.umask(0o022)
        isolation.begin()
        _send(channel, started=True)
        message, [file], _, _ = socket.recv_fds(channel, 4096, 1)
        setup = json.loads(_contents(file))
        os.close(file)
        _warm_up(setup)
        isolation.prepare(Runtime(setup), json.loads(message)["become"])
        sys.path_importer_cache.clear()
        self._child_ended, wake_up = os.pipe2(os.O_NONBLOCK)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        gc.freeze()
        _send(channel, ready=True)

    def serve(self) -> None:
        try:
            while (request := socket.recv_fds(self._channel, 4096, 8))[0]:
                _send(self._channel, reports=self._run(json.loads(request[0])["limits"], request[1]))
        finally:
            self._retire_resident()

    def _run(self, all_limits: list[Limits], files: list[int]) -> list[Any]:
        peers = list(socket.socketpair()) if len(all_limits) == 2 else []
        programs: list[Running] = []
        try:
            self._isolation.share_folder(all_limits[-1] if all_limits[-1].get("one_folder") else None)
            for index, limits in enumerate(all_limits):
                slot, peer = (index, peers[index]) if peers else (1, None)  # Slot 0 is only for the first of two.
                programs.append(self._start(slot, limits, files[4 * index : 4 * index + 4], peer))
            for peer in peers:
                peer.close()
            for program in programs:
                program.await_start()
            watch(programs, self._meter, self._isolation, self._child_ended, self._channel)
        finally:
            for program in programs:
                if program.is_waiting:
                    self._resident = program
                else:
                    program.finish()
                self._isolation.clean(program.slot)
            for file in files:
                os.close(file)
        return [program.report for program in programs]

    def _start(self, slot: int, limits: Limits, files: list[int], peer: socket.socket | None) -> Running:
        if slot == 0 and peer and (resident := self._resident):
            if resident.limits == limits and resident.run_again([*files[1:], peer.fileno()]):
                self._resident = None
                return resident
            self._retire_resident()
        from_program, to_server = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if (pid := self._isolation.fork()) == 0:
            self._become_program(slot, limits, files, peer, to_server)
        to_server.close()
        return Running(slot, pid, limits, files[2:], from_program)

    def _retire_resident(self) -> None:
        if self._resident:
            self._resident.finish()
            self._resident = None

    def _become_program(
        self, slot: int, limits: Limits, files: list[int], peer: socket.socket | None, to_server: socket.socket
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            to_server.send(self._meter.own_id().encode())
            source, given = marshal.loads(_contents(files[0]))
            if not limits.get("one_folder"):
                given |= {"main.py": source, ".stdin": _contents(files[1])}
            folder = self._isolation.enter_folder(slot, limits, sum(map(len, given.values())))
            for name, content in given.items() if limits["disk_mb"] else ():
                file = os.open(name, os.O_WRONLY | os.O_CREAT, 0o644)
                os.write(file, content)
                os.close(file)
            del given
            for number, descriptor in enumerate(files[1:]):
                os.dup2(descriptor, number)
            if not peer and limits["disk_mb"]:  # So that /dev/stdin leads to a file which the program may open.
                os.dup2(os.open(".stdin", os.O_RDONLY), 0)
            self._isolation.confine(slot, limits, to_server)
            _apply(limits)
            if peer:
                os.dup2(peer.fileno(), _PEER)
        except BaseException as error:
            to_server.send(f"{type(error).__name__}: {error}".encode())
            os._exit(1)
        if limits.get("resident"):
            os.dup2(to_server.fileno(), script.SERVER)
            os.closerange(script.SERVER + 1, 1024)
            script.run_resident(source)
        os.closerange(_PEER + bool(peer), 1024)
        script.run(source, f"{folder}/main.py")


def _warm_up(setup: dict[str, Any]) -> None:
    os.environ["PATH"] = ":".join(setup["search_path"])
    site.setquit()
    compile("", "", "exec")  # The first call builds the compiler's types, which takes longer than a whole run.
    for name in _PRELOADED:
        importlib.import_module(name)
    sys.path += setup["import_paths"]
    if not setup.get("show_packages"):
        imports.hide_other_packages(setup["import_paths"], setup["paths"])
    for name, source in setup["modules"].items():
        module = sys.modules[name] = types.ModuleType(name)
        module.__package__ = name.partition(".")[0]
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    atexit._clear()  # Or every program would run these imports' exit handlers, and be blamed for their errors.


def _apply(limits: Limits) -> None:
    """Set the kernel's limits, which hold each process between two of the warden's checks."""
    if not limits.get("resident"):
        # A last resort. This limit samples at ticks, so on a busy core it also counts other processes' work.
        kernel.limit("CPU", math.ceil(SLOWEST_MACHINE * limits["cpu_seconds"]))
    kernel.limit("AS", limits["memory_mb"] << 20)
    # Only the soft limit, since contest programs often raise it themselves.
    ceiling = resource.getrlimit(resource.RLIMIT_STACK)[1]
    if ceiling == resource.RLIM_INFINITY or limits["stack_mb"] << 20 <= ceiling:
        resource.setrlimit(resource.RLIMIT_STACK, (limits["stack_mb"] << 20, ceiling))
    _thread.stack_size(_THREAD_STACK_BYTES)
    kernel.limit("FSIZE", limits["output_mb"] << 20)
    kernel.limit("NOFILE", 256)
    kernel.limit("CORE", 0)
