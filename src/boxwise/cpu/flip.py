"""Flip images and boxes. Pixels move as bytes, so one kernel serves every type.

Each pixel trades places with its mirror image, which works in place as well as into a new array.
"""

from typing import Any

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.flip_blocks import copy_bytes, exchanger
from boxwise.cpu.rows import read_row, write_row
from boxwise.formulas.flip import HORIZONTAL, VERTICAL, mirror_box
from boxwise.formulas.primitives import like

_BYTE_NS, _ROW_NS, _BOX_NS = 0.05, 5, 5
_ALL, _NO_INDEX, _NO_SIZES = np.zeros(0, bool), np.zeros(0, np.int64), np.zeros((0, 2))

# Named by the bytes of a pixel and the pixels of a block.
_1X1, _1X8, _1X32 = (exchanger(1, pixels) for pixels in (1, 8, 32))
_2X1, _2X4, _2X16 = (exchanger(2, pixels) for pixels in (1, 4, 16))
_3X1, _3X4, _3X16 = (exchanger(3, pixels) for pixels in (1, 4, 16))
_4X1, _4X4, _4X16 = (exchanger(4, pixels) for pixels in (1, 4, 16))
_6X1, _6X2, _6X8 = (exchanger(6, pixels) for pixels in (1, 2, 8))
_8X1, _8X2, _8X8 = (exchanger(8, pixels) for pixels in (1, 2, 8))
_12X1, _12X2, _12X4 = (exchanger(12, pixels) for pixels in (1, 2, 4))
_32X1 = exchanger(32, 1)


def _exchange_spans(out: np.ndarray, source: np.ndarray, a: int, b: int, length: int) -> None:
    done = 0
    while done + 32 <= length:
        _32X1(out, source, a + done, b + done)
        done += 32
    while done + 4 <= length:
        _4X1(out, source, a + done, b + done)
        done += 4
    while done < length:
        _1X1(out, source, a + done, b + done)
        done += 1


def _mirror_in_blocks(
    out: np.ndarray, source: np.ndarray, a: int, end: int, length: int,
    pixel: int, one: Any, few: Any, few_bytes: int, many: Any, many_bytes: int,
) -> None:  # fmt: skip
    done = 0
    while done + many_bytes <= length:
        many(out, source, a + done, end - done - many_bytes)
        done += many_bytes
    while done + few_bytes <= length:
        few(out, source, a + done, end - done - few_bytes)
        done += few_bytes
    while done < length:
        one(out, source, a + done, end - done - pixel)
        done += pixel


def _mirror_rows(out: np.ndarray, source: np.ndarray, a: int, b: int, width: int, pixel: int) -> None:
    """Exchange the rows that begin at bytes a and b, which may be one row, and mirror both."""
    end, length = b + width * pixel, (width // 2 if a == b else width) * pixel
    if pixel == 1:
        _mirror_in_blocks(out, source, a, end, length, 1, _1X1, _1X8, 8, _1X32, 32)
    elif pixel == 2:
        _mirror_in_blocks(out, source, a, end, length, 2, _2X1, _2X4, 8, _2X16, 32)
    elif pixel == 3:
        _mirror_in_blocks(out, source, a, end, length, 3, _3X1, _3X4, 12, _3X16, 48)
    elif pixel == 4:
        _mirror_in_blocks(out, source, a, end, length, 4, _4X1, _4X4, 16, _4X16, 64)
    elif pixel == 6:
        _mirror_in_blocks(out, source, a, end, length, 6, _6X1, _6X2, 12, _6X8, 48)
    elif pixel == 8:
        _mirror_in_blocks(out, source, a, end, length, 8, _8X1, _8X2, 16, _8X8, 64)
    elif pixel == 12:
        _mirror_in_blocks(out, source, a, end, length, 12, _12X1, _12X2, 24, _12X4, 48)
    else:
        for done in range(0, length, pixel):
            _exchange_spans(out, source, a + done, end - done - pixel, pixel)
    if a == b and width % 2:
        _exchange_spans(out, source, a + length, a + length, pixel)


def _side(size: float, limit: int) -> int:
    return limit if size >= limit else int(size) if size > 0 else 0


def _flip_rows(
    start: int, stop: int, out: np.ndarray, source: np.ndarray, which: np.ndarray, sizes: np.ndarray,
    true_height: float, true_width: float, planes: int, height: int, width: int, pixel: int, direction: int,
) -> None:  # fmt: skip
    row_bytes, copying = width * pixel, out.ctypes.data != source.ctypes.data
    for plane in range(start // height, (stop - 1) // height + 1):
        image, top = plane // planes, plane * height
        h = _side(sizes[image, 0] if len(sizes) else true_height, height)
        w = _side(sizes[image, 1] if len(sizes) else true_width, width)
        if len(which) and not which[image]:
            h = 0
        first, last = max(start, top), min(stop, top + height)
        for row in range(first, min(last, top + h)):
            a = row * row_bytes
            b = (2 * top + h - 1 - row) * row_bytes if direction & VERTICAL else a
            if a <= b and direction & HORIZONTAL:
                _mirror_rows(out, source, a, b, w, pixel)
            elif a <= b:
                _exchange_spans(out, source, a, b, w * pixel)
            if copying and w < width:
                copy_bytes(out, source, a + w * pixel, a + row_bytes)
        if copying and top + h < last:
            copy_bytes(out, source, max(first, top + h) * row_bytes, last * row_bytes)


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
    parallel(
        compiled(_flip_rows), batch * planes * height, _ROW_NS + width * pixel * _BYTE_NS,
        out.ravel().view(np.uint8), images.ravel().view(np.uint8),
        _ALL if which is None else which, _NO_SIZES if sizes is None else sizes,
        *size, planes, height, width, pixel, direction,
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
    if out is not images and np.may_share_memory(out, images) and out.ctypes.data != images.ctypes.data:
        images = images.copy()
    _flip(out, images, which, sizes, size, interleaved, direction)


def _flip_boxes(
    start: int, stop: int, out: np.ndarray, boxes: np.ndarray, index: np.ndarray, which: np.ndarray, sizes: np.ndarray,
    height: float, width: float, count: int, batch: int, direction: int, fmt: int,
) -> None:  # fmt: skip
    for i in range(start, stop):
        row = read_row(boxes, 0, i)
        image = index[i] if len(index) else i // count
        if 0 <= image < batch and (len(which) == 0 or which[image]):
            if len(sizes):
                height, width = sizes[image, 0], sizes[image, 1]
            across, down = direction & HORIZONTAL != 0, direction & VERTICAL != 0
            row = mirror_box(row, like(height, row[0]), like(width, row[0]), across, down, fmt)
        write_row(out, 0, i, row)


def flip_boxes(
    boxes: np.ndarray, index: np.ndarray | None, which: np.ndarray | None, sizes: np.ndarray | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> np.ndarray:  # fmt: skip
    """Flip contiguous (K, D) boxes as `flip_images` flips their images. Without `index`, each image has `count`."""
    out = np.empty(boxes.shape, boxes.dtype)
    parallel(
        compiled(_flip_boxes), len(boxes), _BOX_NS, out[None], boxes[None], _NO_INDEX if index is None else index,
        _ALL if which is None else which, _NO_SIZES if sizes is None else sizes, *size, count, batch, direction, fmt,
    )  # fmt: skip
    return out
