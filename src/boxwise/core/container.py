"""The memory and the processor time that this process may use, in both versions of Linux's control groups."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it."""
    with contextlib.suppress(OSError, ValueError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (_ROOT / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files; none if one is absent or sets no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


@functools.cache
def host_bytes() -> int:
    """Return the physical memory, or the limit of the process's container if that is less."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _groups("memory"):
        limits += _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


@functools.cache
def cpu_quota() -> int:
    """Return the cores' worth of time that the process's container may use, rounded up."""
    limits = [sys.maxsize]
    for folder in _groups("cpu"):
        numbers = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            limits.append(math.ceil(numbers[0] / numbers[1]))
    return min(limits)
