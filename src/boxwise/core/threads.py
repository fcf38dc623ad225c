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
from typing import Any, TypeVar

from boxwise.core.checks import whole
from boxwise.core.container import cpu_quota

T = TypeVar("T")

_MIN_SHARE_NS = 100_000  # less work than this does not repay waking a thread
_MAX_CHUNK_NS = 10_000_000  # Python sees Ctrl-C only between chunks, and the worst input costs 50 times the usual
_POLL_SECONDS, _GRACE_SECONDS = 0.1, 0.5
_LEAST_CHUNKS = 8  # no chunk is smaller than a thread's share divided by this
_MAX_THREADS = 256

MAX_WORK = 1 << 23
"""A kernel whose work depends on the data returns to Python after about so many pairs of boxes, or pixels."""
AWAITED_NS = 50_000_000
"""An item said to cost more may run on after Ctrl-C. Work that writes to a user's array must claim no more."""

_requested: int | None = None


class _Serving(threading.local):
    """What has gone wrong with the call that this thread works for."""

    errors: list[BaseException] | None = None


_serving = _Serving()


class _Pool:
    """Threads that start when they are first needed. Handing one a job costs a microsecond."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size, self._growing = 0, threading.Lock()
        self.spare: list[SimpleQueue[Callable[[], None]]] = []
        """The queues of the idle threads of `_aside`."""

    def grow(self, size: int) -> int:
        """Return how many of `size` threads are to be had."""
        with self._growing:
            while self._size < size:
                try:
                    _start(f"boxwise_{self._size}", self.jobs)
                except RuntimeError:  # the interpreter is shutting down, or has no thread left to give
                    return self._size
                self._size += 1
        return size


def _start(name: str, jobs: SimpleQueue[Callable[[], None]]) -> None:
    def serve() -> None:
        while True:
            jobs.get()()

    threading.Thread(target=serve, name=name, daemon=True).start()


def _new_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def set_num_threads(count: int | None) -> None:
    """Set how many threads a large call uses on the CPU.

    Args:
        count: The number of threads. None restores the default, which `get_num_threads` describes.

    Returns:
        Nothing.

    Example:
        >>> boxwise.set_num_threads(2)
        >>> boxwise.get_num_threads()
        2
        >>> boxwise.set_num_threads(None)
    """
    global _requested
    _requested = None if count is None else min(whole("count", count, 1), _MAX_THREADS)


def get_num_threads() -> int:
    """Tell how many threads a large call uses on the CPU.

    Returns:
        One inside a DataLoader worker, and else the count given to `set_num_threads`. By default it is the least of
        the cores that the process may run on, its container's CPU quota, and `OMP_NUM_THREADS`.

    Example:
        >>> boxwise.get_num_threads() >= 1
        True
    """
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)  # it may be half imported
    if worker_info is not None and worker_info() is not None:
        return 1
    if _requested is not None:
        return _requested
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list one for each nesting
    asked = int(outermost) if outermost.isdecimal() else 0
    return min(cores, cpu_quota(), asked or cores)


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
    errors = [] if _serving.errors is None else _serving.errors  # a call within another ends with it
    if item_ns > AWAITED_NS and threading.current_thread() is threading.main_thread():
        _aside(functools.partial(_share, kernel, count, item_ns, args, errors), errors)
    else:
        _share(kernel, count, item_ns, args, errors)
    if errors:
        raise errors[0]


def indivisible(function: Callable[..., T], cost_ns: float, *args: Any) -> T:
    """Return `function(*args)`, which cannot be cut into chunks, and see Ctrl-C meanwhile if it takes long."""
    if cost_ns <= AWAITED_NS:
        return function(*args)
    results: list[T] = []
    parallel(lambda start, stop: results.append(function(*args)), 1, cost_ns)
    return results[0]


def _share(
    kernel: Callable[..., Any], count: int, item_ns: float, args: tuple[Any, ...], errors: list[BaseException]
) -> None:
    """Work beside the pool's threads. The first of `errors` ends the work of all."""
    pool = _pool
    helpers = pool.grow(min(get_num_threads(), int(count * item_ns // _MIN_SHARE_NS), count) - 1)
    # Only the chunks hold the arguments, so that a job left in the queue keeps no array alive.
    chunks = deque([functools.partial(kernel, *chunk, *args) for chunk in _chunks(count, item_ns, helpers + 1)])
    turns = [threading.Lock() for _ in range(helpers)]

    def work() -> None:
        before, _serving.errors = _serving.errors, errors
        try:
            while not errors:
                try:
                    chunk = chunks.popleft()
                except IndexError:
                    return
                chunk()
        except BaseException as error:
            errors.append(error)
        finally:
            _serving.errors = before

    def assist(turn: threading.Lock) -> None:
        with turn:
            work()

    try:
        for turn in turns:
            pool.jobs.put(functools.partial(assist, turn))
        work()
    except BaseException as error:
        errors.append(error)
    while True:
        try:
            for turn in turns:  # a helper that has not begun will find nothing to do
                with turn:
                    pass
            return
        except BaseException as error:  # Ctrl-C, however often
            errors.append(error)


def _aside(job: Callable[[], None], errors: list[BaseException]) -> None:
    """Leave items too long to wait for to another thread, so that Ctrl-C is seen. An item under way runs out there.

    The thread is kept: a new one for each call may get a new heap from glibc, and memory then creeps up.
    """
    done, spare, held = threading.Event(), _pool.spare, [job]
    try:
        jobs = spare.pop()
    except IndexError:
        jobs = SimpleQueue()
        try:
            _start("boxwise_long", jobs)
        except RuntimeError:  # no thread is to be had
            return job()

    def run() -> None:
        try:
            held.pop()()
        except BaseException as error:
            errors.append(error)
        spare.append(jobs)
        done.set()

    try:
        jobs.put(run)
        while not done.wait(_POLL_SECONDS):  # an endless wait misses a signal that another thread receives
            pass
    except BaseException as error:
        errors.append(error)
        done.wait(_GRACE_SECONDS)


def in_order(kernel: Callable[..., int], start: int, stop: int, item_ns: float, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on items that depend on earlier ones, or whose cost is hard to foresee.

    The kernel may end early: it returns the item at which to go on.
    """
    step = int(_MAX_CHUNK_NS // item_ns) or 1
    while start < stop:
        if errors := _serving.errors:
            raise errors[0]
        start = kernel(start, min(start + step, stop), *args)
