"""The Docker sandbox: a warm container for each worker."""

import contextlib
import socket
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from verihub.core.errors import describe, require_extra
from verihub.sandbox.base import Runtime, SandboxUnavailable
from verihub.sandbox.guest import BOOT, GuestRunner

DEFAULT_IMAGE = "python:3.12-slim"

_CONTAINER = {
    "network_mode": "none",
    "ipc_mode": "none",
    "read_only": True,
    "tmpfs": {"/tmp": "rw,exec,mode=711,size=512m"},
    "user": "0",
    "cap_drop": ["ALL"],
    # The agent needs these to give programs users of their own and to clean up after them. Programs keep none.
    "cap_add": ["SETUID", "SETGID", "KILL", "CHOWN", "DAC_OVERRIDE", "FOWNER"],
    "security_opt": ["no-new-privileges"],
    "pids_limit": 512,
    "log_config": {"type": "none"},
    "labels": {"verihub": "sandbox"},
    # With these, the container ends and is removed when the connection to it drops, however the caller dies.
    "stdin_open": True,
    "auto_remove": True,
}


class DockerRunner(GuestRunner):
    name = "Docker"
    _finalizer: Callable[[], object] | None = None

    def __init__(self, image: str | None, runtime: Runtime) -> None:
        require_extra("docker", "the Docker sandbox")
        import docker
        from docker.utils.socket import STDOUT, frames_iter

        image = image or DEFAULT_IMAGE
        try:
            client = docker.from_env()
            container = client.containers.create(image, entrypoint=["python3", "-c", BOOT], **_CONTAINER)
            self._finalizer = weakref.finalize(self, _remove, client, container)
            self._stream = container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            container.start()
        except docker.errors.ImageNotFound:
            raise SandboxUnavailable(f"Docker has no image '{image}'. Run: docker pull {image}") from None
        except (docker.errors.DockerException, OSError) as error:
            self.kill()
            raise SandboxUnavailable(f"Docker could not start '{image}' ({describe(error):.300})") from None
        self._socket: socket.socket = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)
        frames = frames_iter(self._stream, tty=False)
        output: Iterator[tuple[bytes, bytes]] = (
            (data, b"") if kind == STDOUT else (b"", data) for kind, data in frames
        )
        self._connect(output, runtime)

    def _send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def kill(self) -> None:
        if self._finalizer:
            self._finalizer()


def _remove(client: Any, container: Any) -> None:
    with contextlib.suppress(Exception):  # It may have removed itself, or the engine may be gone.
        container.remove(force=True)
    client.close()
