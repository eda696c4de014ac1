"""Let `multiprocessing` work without /dev/shm, which on a shared host holds other processes' memory."""

import ctypes
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_SEMAPHORE_BYTES = 64


def _use_unnamed_semaphores(module: Any) -> None:
    """Keep semaphores in memory that forked children share."""
    import mmap

    named, pages = module._multiprocessing.SemLock, []

    def make(kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
        pages.append(page := mmap.mmap(-1, _SEMAPHORE_BYTES))
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, value)
        return named._rebuild(address, kind, most, None)

    module._multiprocessing.SemLock = make


def _use_own_folder(module: Any) -> None:
    module.Arena._dir_candidates = []


_CHANGES = {"multiprocessing.synchronize": _use_unnamed_semaphores, "multiprocessing.heap": _use_own_folder}


class _OnImport:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _CHANGES or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_change(module: Any) -> None:
            load(module)
            _CHANGES[name](module)

        loader.exec_module = load_and_change
        return spec


def install() -> None:
    sys.meta_path.insert(0, _OnImport)
    for name in _CHANGES.keys() & sys.modules.keys():
        _CHANGES[name](sys.modules[name])
