"""The two memory formats of (N, C, H, W) maps, and the way from one to the other."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.runtime.triton.allocation import Sizes, empty
from boxwise.runtime.triton.compiler import Int, Pointer, blocks, compiled

MIN_CHANNELS = 16
"""With fewer, interleaving gains little."""

_TILE = 64


def _transpose(source: Pointer, target: Pointer, down: Int, across: Int, VECTOR: tl.constexpr) -> None:
    """(N, A, B) to (N, B, A), where A and B are `down` and `across` vectors."""
    rows, columns = down * VECTOR, across * VECTOR
    high, wide, tile = tl.cdiv(rows, _TILE).to(tl.int32), tl.cdiv(columns, _TILE).to(tl.int32), tl.program_id(0)
    a = ((tile // wide % high).to(tl.int64) * _TILE + tl.arange(0, _TILE))[:, None]
    b = ((tile % wide).to(tl.int64) * _TILE + tl.arange(0, _TILE))[None, :]
    image, mask = tile // wide // high * rows * columns, (a < rows) & (b < columns)
    tl.store(target + image + b * rows + a, tl.load(source + image + a * columns + b, mask), mask)


def is_dense(maps: Tensor, interleaved: bool) -> bool:
    return maps.is_contiguous(memory_format=torch.channels_last) if interleaved else maps.is_contiguous()


def new_maps(like: Tensor, shape: Sizes, interleaved: bool, dtype: torch.dtype | None = None) -> Tensor:
    _, channels, height, width = shape
    strides = (height * width * channels, 1, width * channels, channels) if interleaved else None
    return empty(like, shape, dtype, strides)


def in_format(maps: Tensor, interleaved: bool, dtype: torch.dtype | None = None) -> Tensor:
    """`maps` dense in one memory format, and of another type if one is given; copied only if need be."""
    if is_dense(maps, interleaved):
        return maps if dtype is None or maps.dtype is dtype else maps.to(dtype)
    images, channels, height, width = maps.shape
    result = new_maps(maps, (images, channels, height, width), interleaved, dtype)
    if channels < MIN_CHANNELS or not is_dense(maps, not interleaved):
        return result.copy_(maps)
    a, b = (channels, height * width) if interleaved else (height * width, channels)
    vector = 4 if a % 4 == b % 4 == 0 else 1
    tiles = images * blocks(a, _TILE) * blocks(b, _TILE)
    compiled(_transpose)(tiles, maps, result, a // vector, b // vector, warps=8, VECTOR=vector)
    return result
