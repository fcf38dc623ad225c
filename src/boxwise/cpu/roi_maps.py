"""The two memory formats of (N, C, H, W) maps, and the way from one to the other."""

from typing import Any

import numpy as np

from boxwise.core.strides import is_interleaved
from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.transpose import turn
from boxwise.formulas.primitives import minimum

Shape = tuple[int, int, int, int]

_TILE = 32
_MOVE_NS = 1.0


def map_strides(shape: Shape, interleaved: bool) -> tuple[int, int, int]:
    """Steps from image to image, channel to channel and pixel to pixel."""
    pixels = shape[2] * shape[3]
    return shape[1] * pixels, 1 if interleaved else pixels, shape[1] if interleaved else 1


def _transpose(start: int, stop: int, source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """Turn some tiles of (N, rows, columns) into (N, columns, rows), going along the shorter axis first."""
    down, across = (rows + _TILE - 1) // _TILE, (columns + _TILE - 1) // _TILE
    for item in range(start, stop):
        image, tile = item // (down * across) * rows * columns, item % (down * across)
        a, b = (tile % down, tile // down) if down < across else (tile // across, tile % across)
        a, b = a * _TILE, b * _TILE
        high, wide = minimum(rows - a, _TILE), minimum(columns - b, _TILE)
        turn(source, image + a * columns + b, columns, target, image + b * rows + a, rows, high, wide)


def new_maps(allocate: Any, shape: Shape, dtype: np.dtype, interleaved: bool) -> np.ndarray:
    if interleaved:
        return allocate((shape[0], shape[2], shape[3], shape[1]), dtype).transpose(0, 3, 1, 2)
    return allocate(shape, dtype)


def memory_of(maps: np.ndarray) -> tuple[np.ndarray, Shape, bool]:
    """Maps as the kernels take them: their memory, their shape, and whether they are interleaved."""
    if is_interleaved(maps):
        return maps.transpose(0, 2, 3, 1).ravel(), maps.shape, True
    return maps.ravel(), maps.shape, False


def reformatted(maps: np.ndarray, interleaved: bool) -> np.ndarray:
    if is_interleaved(maps, interleaved) == interleaved or not maps.size:
        return maps
    memory, shape, _ = memory_of(maps)
    result = new_maps(np.empty, shape, maps.dtype, interleaved)
    a, b = (shape[1], shape[2] * shape[3]) if interleaved else (shape[2] * shape[3], shape[1])
    tiles = len(maps) * -(-a // _TILE) * -(-b // _TILE)
    parallel(compiled(_transpose), tiles, _TILE * _TILE * _MOVE_NS, memory, result.ravel("K"), a, b)
    return result
