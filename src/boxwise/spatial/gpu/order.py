"""Put figures in an order in which every run of them lies close together, with no wait for the device.

The order follows Hilbert's curve through cells of a fraction of the typical box's width and height, so that long boxes
lie side by side. The grid repeats without end. So it needs no origin and no extent, which an outlier would spoil.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.runtime.primitives import bits_of, floor, from_bits, wide
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.spatial.curve import descend
from boxwise.spatial.gpu.table import envelope_at

_BOXES = 512
_LEVELS = 31
_CELLS = 1 << _LEVELS  # a side of the grid
_CELLS_A_BOX = 16  # along a side; anchors lie far closer together than they are wide
_LAST = (1 << 63) - 1
_SIZE_SHIFT = 56  # the 7 bits above hold a class of sizes
_SAMPLE = 128  # boxes that give the typical sides


def _has_area(envelope: Extent) -> Block:
    width, height = envelope[2] - envelope[0], envelope[3] - envelope[1]
    return (width > 0.0) & (width < INFINITY) & (height > 0.0) & (height < INFINITY)


def _logarithm(side: Block, mask: Block) -> Block:
    """The bits of a float32 grow as its logarithm does."""
    return tl.where(mask, bits_of(wide(side)), 0.0).to(tl.int64)


def _typical(sides: Block, real: Block) -> Block:
    """Roughly the geometric mean of the `real` sides, or 1 if there are none."""
    count = tl.sum(real.to(tl.int64))
    return tl.where(count > 0, from_bits(wide(tl.sum(_logarithm(sides, real)) // tl.maximum(count, 1))), 1.0)


def _cell(low: Block, high: Block, typical: Block) -> Block:
    turns = (wide(low) + wide(high)) / typical * (0.5 * _CELLS_A_BOX / _CELLS)
    share = turns - floor(turns)
    return (tl.where(share >= 0.0, share, 0.0) * _CELLS).to(tl.int64)


def _curve_keys(table: Pointer, keys: Pointer, count: Int, BY_SIZE: tl.constexpr) -> None:
    """All programs take the same sample, which follows no period of the order."""
    sampled = (tl.arange(0, _SAMPLE).to(tl.int64) * 0x9E3779B & 0xFFFFFFF) * count >> 28
    sample = envelope_at(table, count, sampled, sampled < count)
    j = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    envelope, real = envelope_at(table, count, j, j < count), _has_area(sample)
    x = _cell(envelope[0], envelope[2], _typical(sample[2] - sample[0], real))
    y = _cell(envelope[1], envelope[3], _typical(sample[3] - sample[1], real))
    distance = tl.zeros((_BOXES,), tl.int64)
    for level in tl.static_range(_LEVELS):
        x, y, distance = descend(x, y, distance, _LEVELS - 1 - level)
    if BY_SIZE:  # a class spans a factor of 2 in each side
        area = (envelope[2] - envelope[0]) * (envelope[3] - envelope[1])
        distance = (127 - (_logarithm(area, area > 0.0) >> 24)) << _SIZE_SHIFT | distance & ((1 << _SIZE_SHIFT) - 1)
    tl.store(keys + j, tl.where(envelope[0] == envelope[0], distance, _LAST), j < count)


def spatial_order(like: Tensor, table: Pointer, count: int, images: int = 1, by_size: bool = False) -> Tensor:
    """The `count` columns of a table, which has as many for each of its `images`, image by image and then in space.

    They come on the device of `like`. With `by_size`, figures of about one size stay together, the largest first.
    """
    keys = like.new_empty(count, dtype=torch.int64)
    compiled(_curve_keys)(blocks(count, _BOXES), table, keys, count, BY_SIZE=by_size)
    order = keys.argsort(stable=True)
    return order if images == 1 else order[(order // (count // images)).int().argsort(stable=True)]
