"""Flip images. Pixels move as bytes, so one kernel serves all types whose pixels are of one size."""

from typing import Any

import numpy as np

from boxwise.core.threads import AWAITED_NS, parallel
from boxwise.ops.flip.formula import HORIZONTAL, VERTICAL
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of, copy_bytes, mirror_block, prefetch
from boxwise.runtime.primitives import maximum, minimum

_BYTE_NS, _ROW_NS = 0.05, 5
ALL, NO_SIZES = np.zeros(0, bool), np.zeros((0, 2))
_NO_SPARE = np.zeros(0, np.uint8)
_AHEAD = 4096  # bytes; the hardware's own prefetching loses track of rows that are read backwards

Block = tuple[tuple[int, ...], tuple[int, ...]]
"""What `mirror_block` takes. Pixels of other sizes are copied one by one."""
_BLOCKS = {
    size: ((0,) * size, (0,) * pixels)
    for size, pixels in ((1, 32), (2, 16), (3, 16), (4, 16), (6, 8), (8, 8), (12, 4), (16, 4))
}


def _move_row(target: int, source: int, soon: int, length: int, pixel: int, block: Block, mirrored: bool) -> None:
    """Copy `length` bytes, pixel by pixel from the end if `mirrored`, and fetch as many at `soon` meanwhile."""
    size, step = len(block[0]), len(block[0]) * len(block[1])
    if not mirrored:
        copy_bytes(target, source, length)
    elif pixel != size:
        for done in range(0, length, pixel):
            copy_bytes(target + done, source + length - done - pixel, pixel)
    elif length < step:
        for done in range(0, length, size):
            mirror_block(target + done, source + length - done - size, block[0], (0,))
    else:
        for done in range(0, length - step, step):
            prefetch(soon + done)
            mirror_block(target + done, source + length - done - step, block[0], block[1])
        prefetch(soon + length - step)
        mirror_block(target + length - step, source, block[0], block[1])


def _side(size: float, limit: int) -> int:
    return limit if size >= limit else int(size) if size > 0 else 0


def _flip_rows(
    start: int, stop: int, out: np.ndarray, images: np.ndarray, spare: np.ndarray, which: np.ndarray, sizes: np.ndarray,
    true_height: float, true_width: float, planes: int, height: int, width: int, pixel: int, block: Block,
    direction: int,
) -> None:  # fmt: skip
    """With a `spare` row, `out` is `images`: then the first row of each pair moves both."""
    target, source, aside = address_of(out), address_of(images), address_of(spare)
    row_bytes, in_place, mirrored = width * pixel, len(spare) > 0, direction & HORIZONTAL != 0
    ahead = (_AHEAD // row_bytes + 1) * row_bytes
    for plane in range(start // height, (stop - 1) // height + 1):
        image, top = plane // planes, plane * height
        h = _side(sizes[image, 0] if len(sizes) else true_height, height)
        length = _side(sizes[image, 1] if len(sizes) else true_width, width) * pixel
        if len(which) and not which[image]:
            h = 0
        first, last = maximum(start, top), minimum(stop, top + height)
        for row in range(first, minimum(last, top + h)):
            a = row * row_bytes
            b, lead = ((2 * top + h - 1 - row) * row_bytes, -ahead) if direction & VERTICAL else (a, ahead)
            if in_place and a <= b:
                copy_bytes(aside, source + a, length)
            if a < b or not in_place:
                _move_row(target + a, source + b, source + b + lead, length, pixel, block, mirrored)
            if in_place and a <= b:
                _move_row(target + b, aside, source + a + ahead, length, pixel, block, mirrored)
            if length < row_bytes and not in_place:
                copy_bytes(target + a + length, source + a + length, row_bytes - length)
        rest = maximum(first, top + h) * row_bytes
        if rest < last * row_bytes and not in_place:
            copy_bytes(target + rest, source + rest, last * row_bytes - rest)


def _flip_rows_in_place(start: int, stop: int, out: np.ndarray, images: np.ndarray, row_bytes: int, *args: Any) -> None:
    compiled(_flip_rows)(start, stop, out, images, np.empty(row_bytes, np.uint8), *args)


def _flip(
    out: np.ndarray, images: np.ndarray, which: np.ndarray | None, sizes: np.ndarray | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    if not images.size:
        return
    if interleaved:
        batch, height, width, channels = images.shape
        planes, pixel = 1, channels * images.itemsize
    else:
        batch, planes, height, width = images.shape
        pixel = images.itemsize
    kernel, spare = (_flip_rows_in_place, width * pixel) if out is images else (compiled(_flip_rows), _NO_SPARE)
    row_ns = _ROW_NS + width * pixel * _BYTE_NS
    parallel(
        kernel, batch * planes * height, row_ns if row_ns < AWAITED_NS else AWAITED_NS,
        out.ravel().view(np.uint8), images.ravel().view(np.uint8), spare,
        ALL if which is None else which, NO_SIZES if sizes is None else sizes,
        *size, planes, height, width, pixel, _BLOCKS.get(pixel, _BLOCKS[1]), direction,
    )  # fmt: skip


def flip_images(
    images: np.ndarray, which: np.ndarray | None, sizes: np.ndarray | None,
    size: list[float], interleaved: bool, direction: int,
) -> np.ndarray:  # fmt: skip
    """Flip contiguous (B, C, H, W) images, or (B, H, W, C) if `interleaved`, where the (B,) booleans `which` say so.

    Only the top left of an image moves: its row of the float64 (B, 2) `sizes`, or without them `size`.
    """
    out = np.empty(images.shape, images.dtype)
    _flip(out, images, which, sizes, size, interleaved, direction)
    return out


def flip_images_into(
    out: np.ndarray, images: np.ndarray, which: np.ndarray | None, sizes: np.ndarray | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    """`flip_images` into a contiguous `out`, which may be `images` or overlap them."""
    if out is not images and np.may_share_memory(out, images):
        images = out if out.ctypes.data == images.ctypes.data else images.copy()
    _flip(out, images, which, sizes, size, interleaved, direction)
