"""Flip images.

An image is a flat run of units: the widest integers, of 1 to 8 bytes, that no flip splits. A program writes one
aligned tile of it, whatever the length of a row, and fetches each unit from its mirror image. Narrow units are packed
into words to be stored. Where rows of bytes are whole words, words are fetched too, and their bytes put in order.
"""

import functools
import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.flip.formula import HORIZONTAL, VERTICAL
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled

Divisor = Any
"""A number, with the multiplier and the shift that divide by it."""
Geometry = Any
"""Three divisors: units a row, units a pixel, rows a plane. Then the height and width that are flipped."""

_TILE_BYTES = 4096
_PIECE = 512  # units at a time, where they are stored one by one


def _reciprocal(number: int) -> int:
    """A multiplier, above eight bits of shift, that divides anything under 2³¹ by `number`."""
    shift = 31 + (number - 1).bit_length()
    return -(-(1 << shift) // number) << 8 | shift


def _divisor(number: Int, reciprocal: Int, INDEX: tl.constexpr) -> Divisor:
    return number.to(INDEX), (reciprocal >> 8).to(tl.uint32), (reciprocal & 63).to(tl.uint64)


def _divide(n: Block, divisor: Divisor) -> tuple[Block, Block]:
    number, multiplier, shift = divisor
    if n.dtype == tl.int64:
        quotient = n // number
    else:
        quotient = ((n.to(tl.uint32).to(tl.uint64) * multiplier.to(tl.uint64)) >> shift).to(tl.int32)
    return quotient, n - quotient * number


def _mirrored(
    i: Block, geometry: Geometry, DIRECTION: tl.constexpr, PADDED: tl.constexpr, SPLIT: tl.constexpr,
    PLANES: tl.constexpr,
) -> Block:  # fmt: skip
    """The unit of an image that trades places with unit `i`.

    SPLIT says that a pixel is several units, and PLANES that an image is several planes.
    """
    row_units, pixel_units, plane_rows, h, w = geometry
    y, x = _divide(i, row_units)
    if PLANES:
        y = _divide(y, plane_rows)[1]
    step = 1
    if SPLIT:
        x, step = _divide(x, pixel_units)[0], pixel_units[0]
    other = i
    if DIRECTION & HORIZONTAL:
        other += (w - 1) * step - x * (2 * step)
    if DIRECTION & VERTICAL:
        other += (h - 1 - 2 * y) * row_units[0]
    if PADDED:
        other = tl.where((x < w) & (y < h), other, i)
    return other


def _fetch(source: Pointer, i: Block, other: Block, mask: Block, PIXEL_BYTES: tl.constexpr) -> Block:
    """What unit `i` gets from its mirror image. With PIXEL_BYTES, units are words that hold smaller pixels."""
    word = tl.load(source + other, mask)
    if PIXEL_BYTES == 1:
        word = (word >> 24) | (word >> 8 & 0xFF00) | (word << 8 & 0xFF0000) | (word << 24)
    elif PIXEL_BYTES == 3:
        # Three words hold four pixels: aaab bbcc cddd become dddc ccbb baaa.
        phase = i.to(tl.uint64 if i.dtype == tl.int64 else tl.uint32) % 3
        before = tl.load(source + other - 1, mask & (phase != 2))
        after = tl.load(source + other + 1, mask & (phase != 0))
        first = (word >> 8) | (before >> 16 << 24)
        second = (word >> 24) | (after << 8 & 0xFF00) | (before >> 8 & 0xFF0000) | (word << 24)
        third = (after >> 8 & 0xFF) | (word << 8)
        word = tl.where(phase == 0, first, tl.where(phase == 1, second, third))
    return word


def _side(size: Block, limit: Block) -> Block:
    return tl.where(size > 0, tl.minimum(size, limit.to(tl.float64)), 0).to(limit.dtype)


def _flip_tiles(
    out: Pointer, images: Pointer, which: Pointer, sizes: Pointer, true_height: Float, true_width: Float,
    tiles: Int32, image_units: Int, height: Int, width: Int, pixel_units: Int,
    lead: Int, span: Int, per_row: Int, per_pixel: Int, per_plane: Int, per_lead: Int,
    UNIT_BYTES: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, PACK: tl.constexpr, PIXEL_BYTES: tl.constexpr,
    HUGE: tl.constexpr, DIRECTION: tl.constexpr, PADDED: tl.constexpr, SPLIT: tl.constexpr, PLANES: tl.constexpr,
    IN_PLACE: tl.constexpr,
) -> None:  # fmt: skip
    NARROW: tl.constexpr = tl.uint8 if UNIT_BYTES == 1 else tl.uint16
    UNIT: tl.constexpr = NARROW if UNIT_BYTES < 4 else tl.uint32 if UNIT_BYTES == 4 else tl.uint64
    INDEX: tl.constexpr = tl.int64 if HUGE else tl.int32
    image = (tl.program_id(0) // tiles).to(tl.int64)
    origin = image * image_units
    start = (origin // STEP + tl.program_id(0) % tiles) * STEP
    out, images = out.to(tl.pointer_type(UNIT)), images.to(tl.pointer_type(UNIT))
    source, target = images + origin, out + origin
    first, count = (start - origin).to(INDEX), image_units.to(INDEX)
    whole = (first >= 0) & (first + TILE <= count)
    chosen = (first < count) | IN_PLACE
    if which is not None:
        chosen &= tl.load(which + image)
    h, w = height.to(INDEX), width.to(INDEX)
    if sizes is not None:
        h, w = _side(tl.load(sizes + 2 * image), h), _side(tl.load(sizes + 2 * image + 1), w)
    elif PADDED:
        h, w = _side(true_height, h), _side(true_width, w)
    if PADDED and not (PLANES or IN_PLACE):
        chosen &= first < h * width * pixel_units  # what lies below is only copied
    geometry = (
        _divisor(width * pixel_units, per_row, INDEX), _divisor(pixel_units, per_pixel, INDEX),
        _divisor(height, per_plane, INDEX), h, w,
    )  # fmt: skip

    if IN_PLACE:
        if chosen:
            # One of each pair moves both, and it lies in the `lead` of a `span`: the first half of a row or a plane.
            lane = tl.arange(0, TILE)
            spans, i = _divide((tl.program_id(0) % tiles).to(INDEX) * STEP + lane, _divisor(lead, per_lead, INDEX))
            i += spans * span.to(INDEX)
            other = _mirrored(i, geometry, DIRECTION, PADDED, SPLIT, PLANES)
            mask = (lane < STEP) & (i < count) & (i <= other)
            here, there = _fetch(source, i, other, mask, PIXEL_BYTES), _fetch(source, other, i, mask, PIXEL_BYTES)
            tl.debug_barrier()  # the thread that stores a unit need not be the one that loaded it
            tl.store(target + i, here, mask)
            tl.store(target + other, there, mask)
    elif whole & chosen:
        lane = tl.arange(0, TILE // PACK)
        i = first + lane * PACK
        word = _fetch(source, i, _mirrored(i, geometry, DIRECTION, PADDED, SPLIT, PLANES), i == i, PIXEL_BYTES)
        for k in tl.static_range(1, PACK):
            part = tl.load(source + _mirrored(i + k, geometry, DIRECTION, PADDED, SPLIT, PLANES))
            word = word.to(tl.uint32) | part.to(tl.uint32) << (32 // PACK * k)
        tl.store((out + start).to(tl.pointer_type(word.dtype)) + lane, word)
    elif whole:
        tl.store(out + start + tl.arange(0, TILE), tl.load(images + start + tl.arange(0, TILE)))
    else:
        for piece in range(tl.maximum(first, 0), tl.minimum(first + TILE, count), _PIECE):
            unit = piece + tl.arange(0, _PIECE)
            inside = unit < tl.minimum(first + TILE, count)
            if chosen:
                origins = _mirrored(unit, geometry, DIRECTION, PADDED, SPLIT, PLANES)
                moved = _fetch(source, unit, origins, inside, PIXEL_BYTES)
            else:
                moved = tl.load(source + unit, inside)
            tl.store(target + unit, moved, inside)


@functools.lru_cache(256)
def _plan(
    shape: torch.Size, itemsize: int, interleaved: bool, direction: int, padded: bool, in_place: bool,
    out_offset: int, offsets: int,
) -> tuple[int, tuple[int, ...], dict[str, Any]]:  # fmt: skip
    """The grid, sizes and constants of a launch. The offsets are the low bits of `out`'s address, and of either's."""
    if interleaved:
        batch, height, width, channels = shape
        planes, pixel = 1, channels * itemsize
    else:
        batch, planes, height, width = shape
        pixel = itemsize
    image_bytes, pixel_bytes = planes * height * width * pixel, 0
    if not padded:
        if direction == VERTICAL:
            width, pixel = 1, width * pixel
        elif pixel in (1, 3) and (width | offsets) % 4 == 0:
            width, pixel, pixel_bytes = width * pixel // 4, 4, pixel
    unit = math.gcd(pixel, offsets, 8)
    pack = 4 // unit if unit < 4 and out_offset % 4 == 0 and not in_place else 1
    image_units, pixel_units = image_bytes // unit, pixel // unit
    tile = _TILE_BYTES // max(unit, 4) * pack
    # In place, the three words that share four pixels must belong to one program.
    step = tile - tile % 3 if in_place and pixel_bytes == 3 else tile
    tiles = blocks(image_units, step) + (image_units % step != 0)  # tiles are aligned, and images need not be
    group = 3 if pixel_bytes == 3 else pixel_units
    if direction & VERTICAL:
        span, lead = height * width * pixel_units, blocks(height, 2) * width * pixel_units
    else:
        span, lead = width * pixel_units, blocks(width * pixel_units, 2 * group) * group
    if in_place:
        tiles = blocks(image_units // span * lead, step)
    reciprocals = map(_reciprocal, (width * pixel_units, pixel_units, height, lead))
    constants = {
        "UNIT_BYTES": unit, "TILE": tile, "STEP": step, "PACK": pack, "PIXEL_BYTES": pixel_bytes,
        "HUGE": image_units >= 2**30, "DIRECTION": direction, "PADDED": padded, "SPLIT": pixel_units > 1,
        "PLANES": planes > 1, "IN_PLACE": in_place,
    }  # fmt: skip
    return batch * tiles, (tiles, image_units, height, width, pixel_units, lead, span, *reciprocals), constants


def _flip(
    out: Tensor, images: Tensor, which: Tensor | None, sizes: Tensor | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    shape, target, source = images.shape, out.data_ptr(), images.data_ptr()
    if 0 in shape:
        return
    padded = sizes is not None or size[0] < shape[2 - interleaved] or size[1] < shape[3 - interleaved]
    grid, numbers, constants = _plan(
        shape, images.itemsize, interleaved, direction, padded, target == source, target % 8, (target | source) % 8
    )
    compiled(_flip_tiles)(grid, out, images, which, sizes, *size, *numbers, **constants)


def flip_images(
    images: Tensor, which: Tensor | None, sizes: Tensor | None, size: list[float], interleaved: bool, direction: int
) -> Tensor:
    """See `boxwise.ops.flip.cpu_images.flip_images`."""
    out = torch.empty_like(images)
    _flip(out, images, which, sizes, size, interleaved, direction)
    return out


def flip_images_into(
    out: Tensor, images: Tensor, which: Tensor | None, sizes: Tensor | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    """See `boxwise.ops.flip.cpu_images.flip_images_into`."""
    if 0 < abs(out.data_ptr() - images.data_ptr()) < images.nbytes:
        images = images.clone()
    _flip(out, images, which, sizes, size, interleaved, direction)
