"""One small pool for `nogil` kernels.

Numba's own pools are unsafe either after `fork` or under threads, and data loaders do both.
"""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from boxwise.core.checks import whole

_MIN_SHARE_NS = 100_000  # less work than this does not repay waking a thread
_MAX_CHUNK_NS = 50_000_000  # Python sees Ctrl-C only between chunks
_CHUNKS_A_THREAD = 4  # evens out uneven work
_MAX_THREADS = 256

_requested: int | None = None
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "boxwise")  # threads start only when they are needed


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def set_num_threads(count: int | None) -> None:
    """Use `count` threads on the CPU, or with None one for each core that the process may run on."""
    global _requested
    _requested = None if count is None else min(whole("count", count, 1), _MAX_THREADS)


def get_num_threads() -> int:
    """Return how many threads a large call uses on the CPU. Inside a DataLoader worker it is one."""
    loading = sys.modules.get("torch.utils.data")
    if loading is not None and loading.get_worker_info() is not None:
        return 1
    if _requested is not None:
        return _requested
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel(kernel: Callable[..., Any], count: int, item_ns: float, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on ranges that cover `count` independent items of about `item_ns` each."""
    total_ns = count * item_ns
    if total_ns < 2 * _MIN_SHARE_NS:
        if count:
            kernel(0, count, *args)
        return
    threads = min(get_num_threads(), int(total_ns // _MIN_SHARE_NS), count)
    chunks = max(threads * _CHUNKS_A_THREAD if threads > 1 else 1, int(total_ns // _MAX_CHUNK_NS))
    step = -(-count // chunks)
    starts = itertools.count(0, step)
    end = count

    def work() -> None:
        while (start := next(starts)) < end:
            kernel(start, min(start + step, count), *args)

    helpers = []
    try:
        for _ in range(threads - 1):
            try:
                helpers.append(_pool.submit(work))
            except RuntimeError:  # the interpreter is shutting down, or has no thread left to give
                break
        work()
    except BaseException:
        end = 0
        raise
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def in_order(kernel: Callable[..., Any], count: int, item_ns: float, *args: Any) -> None:
    """Like `parallel`, for items that depend on earlier ones. The kernel returns true to stop early."""
    step = max(1, int(_MAX_CHUNK_NS // item_ns))
    for start in range(0, count, step):
        if kernel(start, min(start + step, count), *args):
            return
