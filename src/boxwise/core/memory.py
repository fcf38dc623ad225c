"""Refuse a request that memory cannot hold. Linux may grant it, and kill the process once it is written to."""

import sys
from typing import Any

import numpy as np

from boxwise.core.container import host_bytes

LARGE = 1 << 22
"""Fewer elements than this are not worth a check."""

NO_MATRIX = "Without a matrix, overlapping_pairs lists the pairs that meet, and assign gives each box's best match."
FEWER_PAIRS = "Raise min_iou, take fewer boxes at a time, or use assign for each box's best match."

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def _spelled(size: int) -> str:
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:,.1f} {_UNITS[power]}" if power < len(_UNITS) else f"over 1,024 {_UNITS[-1]}"


def require(what: str, size: int, like: Any = None, advice: str = "") -> None:
    """Raise if `size` bytes exceed all the memory of the host, or of the GPU that holds the array `like`."""
    error, room, place = MemoryError, host_bytes(), "this process may use"
    if like is not None and type(like) is not np.ndarray:
        torch = sys.modules["torch"]
        if type(like) is not torch.Tensor or like.is_meta:
            return
        if like.is_cuda:
            error, place = torch.OutOfMemoryError, f"{like.device} has"
            room = torch.cuda.get_device_properties(like.device).total_memory
    if size > room:
        raise error(f"{what} would take {_spelled(size)}, and {place} {_spelled(room)}. {advice}".rstrip())
