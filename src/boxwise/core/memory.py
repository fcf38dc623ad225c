"""Refuse a request that memory cannot hold. Linux may grant it, and kill the process once it is written to."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

LARGE = 1 << 22
"""Fewer elements than this are not worth a check."""

NO_MATRIX = "Without a matrix, overlapping_pairs lists the pairs that meet, and assign gives each box's best match."
FEWER_PAIRS = "Raise min_iou, take fewer boxes at a time, or use assign for each box's best match."

_ROOT = Path("/")
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def _limit_files() -> Iterator[Path]:
    """The limits of this process's control group and of those above it, in both versions of the layout."""
    for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            yield from (_ROOT / "sys/fs/cgroup" / controllers / folder / name for folder in (own, *own.parents))


@functools.cache
def host_bytes() -> int:
    """Return the physical memory, or the limit of the process's container if that is less."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for path in _limit_files():
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def _spelled(size: int) -> str:
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:,.1f} {_UNITS[power]}" if power < len(_UNITS) else f"over 1,024 {_UNITS[-1]}"


def require(what: str, size: int, like: Any = None, advice: str = "") -> None:
    """Raise if `size` bytes exceed all the memory of the host, or of the GPU that holds the array `like`."""
    kind, room, place = MemoryError, host_bytes(), "this process may use"
    if like is not None and type(like) is not np.ndarray:
        torch = sys.modules["torch"]
        if type(like) is not torch.Tensor or like.is_meta:
            return
        if like.is_cuda:
            kind, place = torch.OutOfMemoryError, f"{like.device} has"
            room = torch.cuda.get_device_properties(like.device).total_memory
    if size > room:
        raise kind(f"{what} would take {_spelled(size)}, and {place} {_spelled(room)}. {advice}".rstrip())
