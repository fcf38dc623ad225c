"""Import and compile at first use, in such a way that a `fork` never copies a lock that another thread holds."""

import importlib
import logging  # noqa: F401  (its hook must be the older, so that a fork takes its lock after ours)
import os
import threading
import time
from types import ModuleType
from typing import Any

LOADING = threading.RLock()
"""Held while Boxwise imports a module or compiles a kernel. A `fork` waits for it."""

IMPORTED_AT = time.time()
"""No module of the package but this one, and its `__init__`, was read earlier."""

_locks: list[Any] = [LOADING]


def load(module: str) -> ModuleType:
    """Import a module that was put off until now."""
    with LOADING:
        return importlib.import_module(module)


def hold_over_fork(lock: Any) -> None:
    """Let a `fork` wait for a compiler's own reentrant lock too. That is only ever taken after `LOADING`."""
    with LOADING:
        _locks.append(lock)


def _acquire() -> None:
    for lock in _locks:
        lock.acquire()


def _release() -> None:
    for lock in reversed(_locks):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
