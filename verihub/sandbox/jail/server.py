"""The fork server: a warm Python that forks a confined process for each program. It never reads a program's text."""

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

from . import kernel, script
from .folders import Landlocked, SeparateUsers, Unisolated
from .isolation import Isolation, Limits
from .namespaces import Namespaces
from .runtime import Runtime
from .usage import Meter
from .warden import Running, watch

_ISOLATIONS = {"namespaces": Namespaces, "landlock": Landlocked, "users": SeparateUsers, "none": Unisolated}
_PRELOADED = ("bisect", "collections", "copy", "functools", "heapq", "itertools", "random", "re", "string", "typing")
_PEER = 3


def main() -> None:
    channel, isolation = socket.socket(fileno=int(sys.argv[2])), _ISOLATIONS[sys.argv[3]]()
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
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        gc.freeze()
        _send(channel, ready=True)

    def serve(self) -> None:
        while (request := socket.recv_fds(self._channel, 4096, 8))[0]:
            _send(self._channel, reports=self._run(json.loads(request[0])["limits"], request[1]))

    def _run(self, all_limits: list[Limits], files: list[int]) -> list[Any]:
        peers = list(socket.socketpair()) if len(all_limits) == 2 else []
        programs: list[Running] = []
        try:
            for slot, limits in enumerate(all_limits):
                own_files = files[4 * slot : 4 * slot + 4]
                from_program, to_server = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                if (pid := self._isolation.fork()) == 0:
                    self._become_program(slot, limits, own_files, peers[slot] if peers else None, to_server)
                to_server.close()
                programs.append(Running(slot, pid, limits, own_files[2:], from_program))
            for peer in peers:
                peer.close()
            for program in programs:
                program.await_start()
            watch(programs, self._meter, self._isolation, self._child_ended, self._channel)
        finally:
            for program in programs:
                program.finish()
                self._isolation.clean(program.slot)
            for file in files:
                os.close(file)
        return [program.report for program in programs]

    def _become_program(
        self, slot: int, limits: Limits, files: list[int], peer: socket.socket | None, to_server: socket.socket
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            os.setsid()
            to_server.send(self._meter.own_id().encode())
            source, given = marshal.loads(_contents(files[0]))
            given |= {"main.py": source, ".stdin": _contents(files[1])}
            folder = self._isolation.enter_folder(slot, limits, sum(map(len, given.values())))
            os.environ.update(HOME=folder, TMPDIR=folder)
            for name, content in given.items() if limits["disk_mb"] else ():
                with open(name, "wb") as file:  # noqa: PTH123
                    file.write(content)
            del given
            for number, descriptor in enumerate(files[1:]):
                os.dup2(descriptor, number)
            self._isolation.confine(slot, limits, to_server)
            _apply(limits)
            if peer:
                os.dup2(peer.fileno(), _PEER)
        except BaseException as error:
            to_server.send(f"{type(error).__name__}: {error}".encode())
            os._exit(1)
        os.closerange(_PEER + bool(peer), 1024)
        script.run(source, f"{folder}/main.py")


def _warm_up(setup: dict[str, Any]) -> None:
    os.environ["PATH"] = ":".join(setup["search_path"])
    site.setquit()
    for name in _PRELOADED:
        importlib.import_module(name)
    sys.path += setup["import_paths"]
    for name, source in setup["modules"].items():
        module = sys.modules[name] = types.ModuleType(name)
        module.__package__ = name.partition(".")[0]
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))


def _apply(limits: Limits) -> None:
    """The warden's checks come first. These hold for each process, between two checks."""
    kernel.limit("CPU", math.ceil(limits["cpu_seconds"]) + 1)
    kernel.limit("AS", limits["memory_mb"] << 20)
    # Only the soft limit, since contest programs often raise it themselves.
    ceiling = resource.getrlimit(resource.RLIMIT_STACK)[1]
    if ceiling == resource.RLIM_INFINITY or limits["stack_mb"] << 20 <= ceiling:
        resource.setrlimit(resource.RLIMIT_STACK, (limits["stack_mb"] << 20, ceiling))
    kernel.limit("FSIZE", limits["output_mb"] << 20)
    kernel.limit("NOFILE", 256)
    kernel.limit("CORE", 0)
