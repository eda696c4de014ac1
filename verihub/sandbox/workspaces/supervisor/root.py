"""Give a supervisor its own root, network and /proc, and make the user namespace that its commands run in."""

import fcntl
import os
import signal
import socket
import struct
from pathlib import Path

from ...jail import kernel
from .wire import Message

STAGE = "/sys"  # Any folder that exists and that holds nothing which a workspace shows.
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
_DEVICE_LINKS |= {name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))}
_FLAGS = kernel.NO_SUID | kernel.NO_DEVICES
_KEEP_CAPABILITIES = 4  # SECBIT_NO_SETUID_FIXUP
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def leave_host() -> None:
    kernel.call("unshare", kernel.NEW_MOUNTS | kernel.NEW_NET | kernel.NEW_UTS | kernel.NEW_IPC)
    kernel.mount("", "/", flags=kernel.RECURSIVE | kernel.PRIVATE)
    socket.sethostname("workspace")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    Path("/proc/self/oom_score_adj").write_text("1000")  # If the host runs out of memory, the caller is spared.


def mount_disk(path: str) -> None:
    """Mount a tmpfs. `limit_disk` sets its real size once the image is in it."""
    kernel.mount("tmpfs", path, "tmpfs", _FLAGS, f"mode=755,size={1 << 40},nr_inodes={1 << 24}")


def limit_disk(disk: int, megabytes: int) -> None:
    """Leave that much room on the file system that is open as `disk`, and a file for each 4 KiB of it."""
    now = os.fstatvfs(disk)
    size = (now.f_blocks - now.f_bfree) * now.f_frsize + (megabytes << 20)
    files = now.f_files - now.f_ffree + max(1024, 256 * megabytes)
    os.fchdir(disk)
    kernel.mount("", ".", flags=kernel.REMOUNT | _FLAGS, options=f"size={size},nr_inodes={files}")
    os.chdir("/")


def stage_host(view: Message, become: int | None) -> None:
    """Make an empty root that shows parts of this machine, read-only."""
    # They may be in a folder that only the caller may enter.
    sources = {path: os.open(path, os.O_PATH) for path in (*view["shown"], *view["packages"].values())}
    if become is not None:
        kernel.call("prctl", kernel.SET_SECURE_BITS, _KEEP_CAPABILITIES, 0, 0, 0)
        kernel.become(become)
    mount_disk(STAGE)
    for path in view["shown"]:
        _bind(f"/proc/self/fd/{sources[path]}", STAGE + path)
    for path in view["hidden"]:
        kernel.mount("tmpfs", STAGE + path, "tmpfs", _FLAGS, "mode=755,size=1m")
    for path, source in view["packages"].items():
        _bind(f"/proc/self/fd/{sources[source]}", STAGE + path)
    for descriptor in sources.values():
        os.close(descriptor)
    kernel.set_read_only(STAGE, True, recursive=True)
    kernel.set_read_only(STAGE, False)


def enter(root: str) -> int:
    """Add /dev and /proc, and make it the root. Returns a /proc that only the supervisor has."""
    for device in _DEVICES:
        _bind(device, root + device)
        kernel.set_read_only(root + device, True)
    for folder in ("dev/pts", "dev/shm", "proc"):
        Path(root, folder).mkdir(exist_ok=True)
    Path(root, "dev/shm").chmod(0o1777)
    for name, target in _DEVICE_LINKS.items():
        Path(root, "dev", name).symlink_to(target)
    kernel.mount("devpts", f"{root}/dev/pts", "devpts", kernel.NO_SUID, "newinstance,ptmxmode=666,max=32")
    kernel.mount("proc", f"{root}/proc", "proc", _FLAGS)
    proc = os.open(f"{root}/proc", os.O_RDONLY | os.O_DIRECTORY)
    kernel.mount("proc", f"{root}/proc", "proc", _FLAGS, "hidepid=ptraceable")
    for path in filter(os.path.exists, (f"{root}/proc/{name}" for name in ("sys", "sysrq-trigger", "irq", "bus"))):
        kernel.mount(path, path, flags=kernel.BIND)
        kernel.set_read_only(path, True)
    if Path(root, "proc/keys").exists():  # It would name the caller's.
        kernel.mount("/dev/null", f"{root}/proc/keys", flags=kernel.BIND)
    kernel.change_root(root)
    return proc


def make_users(proc: int, count: int) -> int:
    """Make a user namespace whose root is our own user. It owns no other namespace, so its root can mount nothing."""
    kernel.call("prctl", kernel.SET_DUMPABLE, 1, 0, 0, 0)  # Or the helper's files in /proc would not be ours.
    if (helper := os.fork()) == 0:
        try:
            kernel.call("unshare", kernel.NEW_USER)
            os.kill(os.getpid(), signal.SIGSTOP)
        finally:
            os._exit(1)
    kernel.call("prctl", kernel.SET_DUMPABLE, 0, 0, 0, 0)
    if not os.WIFSTOPPED(os.waitpid(helper, os.WUNTRACED)[1]):
        raise OSError("the kernel refused a second user namespace")
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with os.fdopen(os.open(f"{helper}/{name}", os.O_WRONLY, dir_fd=proc), "wb", buffering=0) as file:
            file.write(b"0 %d %d\n" % (own, count))
    users = os.open(f"{helper}/ns/user", os.O_RDONLY, dir_fd=proc)
    os.kill(helper, signal.SIGKILL)
    os.waitpid(helper, 0)
    return users


def _bind(source: str, target: str) -> None:
    if Path(source).is_dir():
        Path(target).mkdir(parents=True, exist_ok=True)
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(target, os.O_CREAT, 0o644))
    kernel.mount(source, target, flags=kernel.BIND | kernel.RECURSIVE)
