"""Warp images, a cell at a time, so that a turned source stays in the cache. Pixels go by address, for any strides."""

from typing import Any

import numpy as np

from boxwise.core.arrays import dtype_name
from boxwise.core.images import as_planes, from_planes
from boxwise.core.threads import AWAITED_NS, parallel
from boxwise.geometry.sampling import NEAREST_ZERO
from boxwise.ops.warp import cpu_strips as strips
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu import NO_SIZES
from boxwise.ops.warp.cpu_cells import BIAS, FILL, GAIN, Place, Sources, Target, plan_of, stored
from boxwise.ops.warp.cpu_resize import interleaves, resize
from boxwise.ops.warp.cpu_strips import ROWS, STRIP
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.ops.warp.pixel_types import is_separable, limits, only_copies, summed_as
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of, copy_bytes, poke
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, divide, minimum

_STRIPS = CELL // ROWS
_SAMPLE_NS = 2.5
_LONGEST_STEP = 2**31 - 1
_BYTES = strips.add, strips.add_bytes

_cell_values, _cell_cover = on_stack(_STRIPS, CHANNELS, STRIP), on_stack(_STRIPS, STRIP)
_values, _line, _woven = on_stack(CHANNELS, STRIP), on_stack(STRIP), on_stack(3 * STRIP)


def _place(target: Target, item: int) -> Place:
    down, across = (target[6] + CELL - 1) // CELL, (target[7] + CELL - 1) // CELL
    return item // (down * across), item // across % down * CELL, item % across * CELL


def _strips(target: Target, place: Place) -> int:
    return minimum((target[6] - place[1] + ROWS - 1) // ROWS, _STRIPS)


def _write(target: Target, place: Place, strip: int, values: np.ndarray) -> None:
    """Store a strip, by whole rows where the output is planar or has three channels."""
    address, image_step, channel_step, row_step, step, channels, height, width = target
    top, itemsize = place[1] + strip * ROWS, values.itemsize
    start = address + place[0] * image_step + top * row_step + place[2] * step
    rows, columns = minimum(height - top, ROWS), minimum(width - place[2], CELL)
    if step == itemsize:
        for c in range(channels):
            for i in range(rows):
                origin = address_of(values) + (c * STRIP + i * CELL) * step
                copy_bytes(start + c * channel_step + i * row_step, origin, columns * step)
    elif step == 3 * itemsize:
        woven = _woven(values[0, 0])
        for s in range(STRIP):
            woven[3 * s], woven[3 * s + 1], woven[3 * s + 2] = values[0, s], values[1, s], values[2, s]
        for i in range(rows):
            copy_bytes(start + i * row_step, address_of(woven) + i * CELL * step, columns * step)
    else:
        for c in range(channels):
            for i in range(rows):
                for j in range(columns):
                    poke(start + c * channel_step + i * row_step + j * step, values[c, i * CELL + j])


def _finish(
    values: np.ndarray, sums: np.ndarray, cover: np.ndarray, covered: bool, samples: Real, colors: np.ndarray,
    bounds: tuple[float, float],
) -> None:  # fmt: skip
    low, high, share = cast(bounds[0], samples), cast(bounds[1], samples), divide(1.0, samples)
    for c in range(colors.shape[1]):
        fill, gain, bias = colors[FILL, c], colors[GAIN, c], colors[BIAS, c]
        for s in range(0 if covered else STRIP):
            sums[c, s] = pixels.with_fill(sums[c, s], cover[s], samples, fill)
        for s in range(STRIP):
            values[c, s] = stored(pixels.normalized(sums[c, s], share, gain, bias), low, high)


def _blend(
    start: int, stop: int, target: Target, sources: Sources, rule: int, antialias: bool, colors: np.ndarray,
    bounds: tuple[float, float], pixel: Any, result: Any,
) -> None:  # fmt: skip
    """Fill some cells. The source and the output have the types of `pixel` and `result`."""
    zero, channels = cast(0.0, colors[0, 0]), colors.shape[1]
    sums, cover, offsets, weights = _cell_values(zero), _cell_cover(zero), _line(0), _values(zero)
    values, blank = _values(result), False
    for item in range(start, stop):
        place, samples, covered = _place(target, item), zero, False
        for member in range(sources[4]):
            source, inverse, touches, inside, down, across = plan_of(target, sources, place, member, antialias, zero)
            inside = inside and rule != NEAREST_ZERO
            for k in range(_strips(target, place) if touches else 0):
                if samples == 0.0:
                    _clear(sums[k], cover[k], channels)
                top, left = cast(place[1] + k * ROWS, zero), cast(place[2], zero)
                for p in range(int(down)):
                    for q in range(int(across)):
                        dy, dx = pixels.sample_offset(cast(p, zero), down), pixels.sample_offset(cast(q, zero), across)
                        strips.weigh(offsets, weights, cover[k], source, inverse, (top, left, dy, dx), rule, inside)
                        strips.add(sums[k], offsets, weights, source, channels, pixel)
            if touches:
                samples, covered = down * across, covered or inside
        for k in range(_strips(target, place)):
            if samples > 0.0 or not blank:  # or else the last strip was all fill too
                blank = samples == 0.0
                if blank:
                    _clear(sums[k], cover[k], channels)
                _finish(values, sums[k], cover[k], covered, cast(1.0, zero) if blank else samples, colors, bounds)
            _write(target, place, k, values)


def _clear(sums: np.ndarray, cover: np.ndarray, channels: int) -> None:
    for s in range(STRIP):
        cover[s] = 0.0
    for c in range(channels):
        for s in range(STRIP):
            sums[c, s] = 0.0


def _copy(start: int, stop: int, target: Target, sources: Sources, fills: np.ndarray, zero: Real) -> None:
    """Fill some cells with the bits of the nearest pixels. Positions have the precision of `zero`."""
    values, offsets, half = _cell_values(fills[0]), _line(0), cast(0.5, zero)
    for item in range(start, stop):
        place = _place(target, item)
        for k in range(_strips(target, place)):
            for c in range(len(fills)):
                for s in range(STRIP):
                    values[k, c, s] = fills[c]
        for member in range(sources[4]):
            source, inverse, touches, _, _, _ = plan_of(target, sources, place, member, False, zero)
            for k in range(_strips(target, place) if touches else 0):
                strip = cast(place[1] + k * ROWS, zero), cast(place[2], zero), half, half
                strips.pick(values[k], offsets, source, inverse, strip, len(fills))
        for k in range(_strips(target, place)):
            _write(target, place, k, values[k])


def _readable(images: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`images`, or a copy if `out` would overwrite them or if a step within a plane does not fit 32 bits."""
    _, _, row_step, step = images.strides
    return (
        images.copy() if max(abs(row_step), abs(step)) > _LONGEST_STEP or np.may_share_memory(images, out) else images
    )


def _copied(images: np.ndarray, interleaved: bool) -> np.ndarray:
    return as_planes(from_planes(images, interleaved).copy(), interleaved)


def warp_images_into(
    out: np.ndarray, images: list[np.ndarray], matrices: np.ndarray, sizes: np.ndarray | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    """Fill (B, C, h, w) `out`, which is dense in either memory format, each image of it from `group` sources in turn.

    `images` holds one (N, C, H, W) batch, or N batches of one image. They have `size`, or the smaller `sizes`, and N
    matrices or one for all. Each channel has a fill, and a gain and a bias that follow.
    """
    outputs, channels, rows, columns = out.shape
    if not out.size:
        return
    images, names = [_readable(each, out) for each in images], (dtype_name(images[0]), dtype_name(out))
    if separable := is_separable(rule, names[0]):
        woven = interleaves(images[0]) or 1
        images = [each if interleaves(each) == woven else _copied(each, woven > 1) for each in images]
    table = np.array([(each.ctypes.data, *each.strides) for each in images], np.int64)
    sources = table, np.asarray(matrices, np.float64), NO_SIZES if sizes is None else sizes, tuple(size), group
    real, copy = np.dtype(summed_as(*names)), only_copies(rule, *names, gains, biases)
    pixel, result = (np.dtype("uint8" if name == "bool" else name).type(0) for name in names)
    rounding = [(stored, pixels.rounded)] * (out.dtype.kind != "f")
    substitutes = [_BYTES] * (type(pixel) is np.uint8) + rounding
    cells = -(-rows // CELL) * -(-columns // CELL)
    cost = min(_SAMPLE_NS * max(CELL * CELL, antialias * group * size[0] * size[1] / cells), AWAITED_NS)
    # The strides of an axis of one element mean nothing, but `_write` goes by them.
    steps = *out.strides[:3], out.itemsize * (1 if out.flags.c_contiguous else channels)
    if separable:
        target, colors = (out.ctypes.data, *steps, channels, rows, columns), np.array([fills, gains, biases], real)
        return resize(outputs, target, sources, antialias, woven, colors, limits(names[1]), result.dtype, rounding)
    for first in range(0, channels, CHANNELS):
        part = slice(first, first + CHANNELS)
        target = out.ctypes.data + first * steps[1], *steps, len(fills[part]), rows, columns
        if first:
            table[:, 0] += CHANNELS * table[:, 2]
        if copy:
            bits = np.array(fills[part]).astype(out.dtype).view(f"u{out.itemsize}")
            parallel(compiled(_copy), outputs * cells, cost, target, sources, bits, real.type(0))
        else:
            colors = np.array([fills[part], gains[part], biases[part]], real)
            arguments = target, sources, rule, antialias, colors, limits(names[1]), pixel, result
            parallel(compiled(_blend, *substitutes), outputs * cells, cost, *arguments)
