"""One small pool for `nogil` kernels.

Numba's own pools are unsafe either after `fork` or under threads, and data loaders do both.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from boxwise.core.checks import whole

_MIN_SHARE_NS = 100_000  # less work than this does not repay waking a thread
_MAX_CHUNK_NS = 50_000_000  # Python sees Ctrl-C only between chunks
_LEAST_CHUNKS = 8  # no chunk is smaller than a thread's share divided by this
_MAX_THREADS = 256

_requested: int | None = None


class _Pool:
    """Threads that start when they are first needed. Handing one a job costs a microsecond."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size, self._growing = 0, threading.Lock()

    def grow(self, size: int) -> int:
        """Return how many of `size` threads are to be had."""
        with self._growing:
            while self._size < size:
                try:
                    threading.Thread(target=self._serve, name=f"boxwise_{self._size}", daemon=True).start()
                except RuntimeError:  # the interpreter is shutting down, or has no thread left to give
                    return self._size
                self._size += 1
        return size

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


def _new_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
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


def _chunks(count: int, item_ns: float, threads: int) -> list[tuple[int, int]]:
    """Ranges that start long, since each costs a turn at the GIL, and end short, so that threads finish together."""
    longest = int(_MAX_CHUNK_NS // item_ns) or 1
    shortest = max(count // (threads * _LEAST_CHUNKS), int(_MIN_SHARE_NS / 4 // item_ns), 1) if threads > 1 else count
    ranges, start = [], 0
    while start < count:
        stop = min(start + min(max((count - start) // (2 * threads), shortest), longest), count)
        ranges.append((start, stop))
        start = stop
    return ranges


def parallel(kernel: Callable[..., Any], count: int, item_ns: float, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on ranges that cover `count` independent items of about `item_ns` each."""
    if count * item_ns < 2 * _MIN_SHARE_NS:
        if count:
            kernel(0, count, *args)
        return
    pool, errors = _pool, []
    helpers = pool.grow(min(get_num_threads(), int(count * item_ns // _MIN_SHARE_NS), count) - 1)
    chunks, turns = deque(_chunks(count, item_ns, helpers + 1)), [threading.Lock() for _ in range(helpers)]

    def work() -> None:
        while True:
            try:
                start, stop = chunks.popleft()
            except IndexError:
                return
            kernel(start, stop, *args)

    def assist(turn: threading.Lock) -> None:
        with turn:
            try:
                work()
            except BaseException as error:
                chunks.clear()
                errors.append(error)

    try:
        for turn in turns:
            pool.jobs.put(functools.partial(assist, turn))
        work()
    finally:
        chunks.clear()
        for turn in turns:  # a helper that has not begun will find nothing to do
            with turn:
                pass
    if errors:
        raise errors[0]


def in_order(kernel: Callable[..., Any], count: int, item_ns: float, *args: Any) -> None:
    """Like `parallel`, for items that depend on earlier ones. The kernel returns true to stop early."""
    step = max(1, int(_MAX_CHUNK_NS // item_ns))
    for start in range(0, count, step):
        if kernel(start, min(start + step, count), *args):
            return
