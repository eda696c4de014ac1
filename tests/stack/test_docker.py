"""The Docker sandbox against a real engine, with an image made from this machine's own Python."""

import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest

from tests.sandbox.conformance import Conformance, run
from tests.stack.conftest import wait_until
from verihub.sandbox import docker as backend
from verihub.sandbox.base import Runtime, SandboxError
from verihub.sandbox.catalog import SandboxSettings, open_sandbox

IMAGE = "verihub-test:latest"


def python_image():
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib", vars={"base": sys.base_prefix}))
    tools = [Path(f"/bin/{name}") for name in ("sh", "chmod", "find")]
    linked = subprocess.run(["ldd", python, *tools, *library.glob("lib-dynload/*.so")], capture_output=True, text=True)
    left_out = re.compile(r"/(site-packages|test|idlelib|config-[^/]*)(/|$)|\.opt-\d\.pyc$")
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as tar:
        tar.add(
            library,
            f"usr/local/lib/{library.name}",
            filter=lambda member: None if left_out.search(member.name) else member,
        )
        tar.add(python, "usr/local/bin/python3")
        for path in {*tools, *map(Path, re.findall(r"(/\S+) \(0x", linked.stdout))}:
            tar.add(path, path if path.parts[1].startswith(("lib", "bin")) else f"usr/lib/{path.name}")
    return archive.getvalue()


@pytest.fixture(scope="module")
def engine():
    unpacked = Path(sys.prefix, "docker")
    path = f"{unpacked}/usr/sbin:{unpacked}/usr/bin:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        flags = f"-H unix://{folder}/d.sock --config-file {folder}/daemon.json --data-root {folder}/data "
        flags += f"--exec-root {folder}/x --pidfile {folder}/d.pid --bridge=none --iptables=false --ip6tables=false "
        flags += "--ip-forward=false --ip-masq=false --cgroup-parent=verihub-test"
        script = f"mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /opt && exec dockerd --log-level error {flags}"
        daemon = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], env={**os.environ, "PATH": path}, cwd="/")
        try:
            wait_until(lambda: Path(folder, "d.sock").exists() or daemon.poll() is not None)
            patch.setenv("DOCKER_HOST", f"unix://{folder}/d.sock")
            client = docker.from_env()
            client.api.import_image_from_data(
                python_image(), *IMAGE.split(":"), changes=["ENV PATH=/usr/local/bin:/bin"]
            )
            yield client
        finally:
            daemon.terminate()
            daemon.wait(60)


class TestDocker(Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def options(cls, engine):
        return {"name": "docker", "image": IMAGE}


def test_a_container_is_reused_replaced_when_it_dies_and_removed_at_the_end(engine):
    box = open_sandbox(SandboxSettings(name="docker", image=IMAGE, workers=1), Runtime())
    run(box, "pass")
    [container] = engine.containers.list()
    run(box, "pass")
    assert engine.containers.list() == [container]
    container.kill()
    assert run(box, "print(1)").stdout == b"1\n"
    box.close()
    wait_until(lambda: not engine.api.containers(all=True), 30)


def test_a_killed_caller_leaves_no_container(engine):
    code = (
        "import os; from tests.sandbox.conformance import *;"
        f"box = open_sandbox(SandboxSettings(name='docker', image='{IMAGE}'), Runtime());"
        "run(box, 'pass'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == -9
    wait_until(lambda: not engine.api.containers(all=True), 30)


def test_without_landlock_programs_are_kept_apart_by_users(engine, monkeypatch):
    """As under an older engine, whose filter does not know Landlock's calls."""
    refused = ["unshare", "landlock_create_ruleset"]
    profile = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": refused, "action": "SCMP_ACT_ERRNO"}]}
    monkeypatch.setitem(backend._CONTAINER, "security_opt", [f"seccomp={json.dumps(profile)}"])
    box = open_sandbox(SandboxSettings(name="docker", image=IMAGE, workers=1), Runtime())
    assert run(box, "import os; print(os.getuid())").stdout == b"60001\n"
    suite = Conformance()
    suite.test_two_programs_share_a_socket_and_nothing_else(box)
    suite.test_nothing_is_left_for_the_next_run(box)
    suite.test_a_program_cannot_pose_as_a_sandbox_failure(box)
    box.close()


def test_a_missing_image_names_the_command(engine):
    with pytest.raises(SandboxError, match="docker pull absent:1"):
        run(open_sandbox(SandboxSettings(name="docker", image="absent:1"), Runtime()), "pass")
