"""Keep freed CPU memory for reuse."""

import ctypes
import gc
import os
import platform
import sys

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault its tensors in afresh."""
    # oneDNN keeps a kernel for each of the last 1,024 shapes, and the number of tokens seldom repeats.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Give freed memory back to the system. Without this, a process would grow with each run that it makes."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
