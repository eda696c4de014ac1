import asyncio
import socket
from pathlib import Path

import pytest

from verihub.sandbox.base import Limits
from verihub.sandbox.local import LocalSandbox


@pytest.fixture(scope="module")
def sandbox():
    box = LocalSandbox(workers=1)
    yield box
    box.close()


def run(sandbox, source, stdin=b"", **limits):
    return asyncio.run(sandbox.run(source, stdin, Limits(**limits)))


@pytest.mark.parametrize(
    "source",
    [
        "print(input())",
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
        "print(open(0).read(), end=''); exit()",
        "print(open('/dev/stdin').read().strip())",
        "out = open(1, 'w'); out.write(input() + '\\n')",
        "import atexit; atexit.register(print, input())",
        "import threading; threading.stack_size(256 << 20); threading.Thread(target=lambda: print(input())).start()",
        "import decimal, fractions, sqlite3, zlib\nif __name__ == '__main__': print(input())",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(input())'])",
        "open('note', 'w').write(input()); print(open('note').read())",
    ],
)
def test_ordinary_programs_run_as_they_do_under_python(sandbox, source):
    result = run(sandbox, source, "é 1\n".encode())
    assert (result.outcome, result.exit_code, result.stdout.decode()) == ("exited", 0, "é 1\n"), result.stderr


def test_host_files_and_secrets_are_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    (tmp_path / "answers").write_text("42")
    paths = [str(tmp_path / "answers"), __file__, pytest.__file__, "/etc/passwd", "/proc/self", "/sys/kernel"]
    box = LocalSandbox(workers=1)
    result = run(box, f"import os; print([p for p in {paths} if os.path.exists(p)], 'API_KEY' in os.environ)")
    box.close()
    assert result.stdout == b"[] False\n"


def test_the_runtime_is_read_only(sandbox):
    for path in ("os.__file__", "'/new'", "'/usr/lib/new'"):
        assert run(sandbox, f"import os; open({path}, 'a')").exit_code == 1


def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run(sandbox, f"import socket; socket.create_connection({server.getsockname()}, 1)")
    assert b"PermissionError" in result.stderr


def test_nothing_is_left_for_the_next_run(sandbox):
    daemon = "import os, time; open('/tmp/left', 'w'); os.fork() and os._exit(0); os.setsid(); time.sleep(99)"
    assert run(sandbox, daemon).exit_code == 0
    look = """
import os
def alive(pid):
    try: os.kill(pid, 0)
    except ProcessLookupError: return False
    except PermissionError: pass
    return True
print(sorted(os.listdir()), list(filter(alive, range(1, 999))))
"""
    assert run(sandbox, look).stdout == b"['.stdin', 'main.py'] [1, 2]\n"


@pytest.mark.parametrize(
    ("source", "limits", "outcome", "evidence"),
    [
        ("while True: pass", {"cpu_seconds": 0.3}, "timeout", b""),
        ("import time; time.sleep(99)", {"cpu_seconds": 0.1}, "timeout", b""),
        ("while True: print('x' * 9999)", {"output_mb": 1}, "output_limit", b""),
        ("bytearray(400 << 20)", {"memory_mb": 200}, "exited", b"MemoryError"),
        ("for n in range(99): open(str(n), 'wb').write(bytes(1 << 20))", {"disk_mb": 8}, "exited", b"No space left"),
        ("import os, time\nfor _ in range(99): os.fork() or time.sleep(99)", {"processes": 8}, "exited", b"BlockingIO"),
        ("import ctypes; ctypes.string_at(0)", {}, "signalled", b""),
    ],
)
def test_limits_hold_and_the_sandbox_goes_on(sandbox, source, limits, outcome, evidence):
    result = run(sandbox, source, **limits)
    assert result.outcome == outcome
    assert evidence in result.stderr
    assert len(result.stdout) <= 1 << 20
    assert run(sandbox, "print(1)").stdout == b"1\n"


def test_a_program_cannot_pose_as_a_sandbox_failure(sandbox):
    source = """
import contextlib, os, signal
for descriptor in range(3, 64):
    with contextlib.suppress(OSError): os.write(descriptor, b'{"error": "forged"}\\n')
for number in (signal.SIGKILL, signal.SIGINT, signal.SIGSTOP, signal.SIGTERM):
    with contextlib.suppress(OSError): os.kill(os.getppid(), number)
os.kill(0, signal.SIGKILL)
"""
    assert run(sandbox, source).outcome == "signalled"


def test_closing_leaves_no_process():
    def children():
        return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}

    before, box = children(), LocalSandbox(workers=1)
    run(box, "pass")
    assert children() - before
    box.close()
    assert not children() - before
