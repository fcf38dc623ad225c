"""The two memory formats of (N, C, H, W) maps, and the way from one to the other."""

from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.strides import is_interleaved
from boxwise.core.threads import parallel
from boxwise.ops.roi.cpu_transpose import turn
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import minimum

Shape = tuple[int, int, int, int]

_NARROW, _LONG = 8, 256
_MOVE_NS = 1.0


def map_strides(shape: Shape, interleaved: bool) -> tuple[int, int, int]:
    """Steps from image to image, channel to channel and pixel to pixel."""
    pixels = shape[2] * shape[3]
    return shape[1] * pixels, 1 if interleaved else pixels, shape[1] if interleaved else 1


def _tile(rows: int, columns: int) -> tuple[int, int]:
    """Few planes and many of their pixels, since planes a power of two apart compete for the same cache lines."""
    return (_NARROW, _LONG) if rows < columns else (_LONG, _NARROW)


def _transpose(start: int, stop: int, source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """Turn some tiles of (N, rows, columns) into (N, columns, rows), going along the shorter axis first."""
    high, wide = _tile(rows, columns)
    down, across = (rows + high - 1) // high, (columns + wide - 1) // wide
    for item in range(start, stop):
        image, tile = item // (down * across) * rows * columns, item % (down * across)
        a, b = (tile % down, tile // down) if rows < columns else (tile // across, tile % across)
        a, b = a * high, b * wide
        first, place = image + a * columns + b, image + b * rows + a
        turn(source, first, columns, target, place, rows, minimum(rows - a, high), minimum(columns - b, wide))


def new_maps(allocate: Any, shape: Shape, dtype: np.dtype, interleaved: bool) -> np.ndarray:
    if (count := shape[0] * shape[1] * shape[2] * shape[3]) > LARGE:
        require(f"Crops or maps of shape {shape}", count * dtype.itemsize)
    if interleaved:
        return allocate((shape[0], shape[2], shape[3], shape[1]), dtype).transpose(0, 3, 1, 2)
    return allocate(shape, dtype)


def memory_of(maps: np.ndarray) -> tuple[np.ndarray, bool]:
    """The memory of maps, copied unless it is dense, and whether they are interleaved."""
    woven = maps.transpose(0, 2, 3, 1)
    if woven.flags.c_contiguous or is_interleaved(maps):
        return woven.ravel(), True
    return maps.ravel(), False


def reformatted(maps: np.ndarray, interleaved: bool) -> np.ndarray:
    if is_interleaved(maps, interleaved) == interleaved or not maps.size:
        return maps
    memory, shape = memory_of(maps)[0], maps.shape
    result = new_maps(np.empty, shape, maps.dtype, interleaved)
    a, b = (shape[1], shape[2] * shape[3]) if interleaved else (shape[2] * shape[3], shape[1])
    high, wide = _tile(a, b)
    tiles = len(maps) * -(-a // high) * -(-b // wide)
    parallel(compiled(_transpose), tiles, high * wide * _MOVE_NS, memory, result.ravel("K"), a, b)
    return result
