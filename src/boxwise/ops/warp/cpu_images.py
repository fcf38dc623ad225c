"""Warp images, a cell at a time, so that a turned source stays in the cache. Pixels go by address, for any strides."""

import numpy as np

from boxwise.core.strides import is_interleaved
from boxwise.core.threads import AWAITED_NS, parallel
from boxwise.geometry.sampling import BILINEAR_BORDER, NEAREST_ZERO
from boxwise.ops.warp import cpu_strips as strips
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu import NO_SIZES
from boxwise.ops.warp.cpu_cells import (
    BIAS,
    FILL,
    GAIN,
    Place,
    Sources,
    Target,
    colors_of,
    plan_of,
    stored,
    touches_rows,
)
from boxwise.ops.warp.cpu_resize import FOR_BYTES, resize, with_scratch
from boxwise.ops.warp.cpu_strips import ROWS, STRIP
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.runtime.numba.addresses import data_address
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of, copy_bytes, poke
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, divide, minimum

_STRIPS = CELL // ROWS
_SAMPLE_NS, _ELEMENT_NS = 2.5, 0.3
_FEW_SAMPLES = 4.0  # with more to a pixel, it pays to ask which strips of a cell are all fill
_LONGEST_STEP = 2**31 - 1
_FOR_BYTES = strips.add, strips.add_bytes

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
        for s in range(STRIP):
            value = sums[c, s] * share
            value = value if covered else pixels.with_fill(value, cover[s] * share, fill)
            values[c, s] = stored(value, gain, bias, low, high)


def _blend(
    start: int, stop: int, target: Target, sources: Sources, rule: int, antialias: bool, table: np.ndarray, first: int,
    bounds: tuple[float, float], pixel: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Fill some cells, in the channels from `first` on. The source has the type of `pixel`."""
    zero, channels = cast(0.0, table[0, 0]), target[5]
    colors = table[:, first : first + channels]
    sums, cover, offsets, weights = _cell_values(zero), _cell_cover(zero), _line(0), _values(zero)
    values, blank = _values(result[0]), False
    for item in range(start, stop):
        place, samples, covered = _place(target, item), zero, False
        for member in range(sources[4]):
            source, mapping, touches, inside, down, across = plan_of(target, sources, place, member, antialias, zero)
            inside = inside and rule != NEAREST_ZERO
            for k in range(_strips(target, place) if touches else 0):
                if samples == 0.0:
                    _clear(sums[k], cover[k], channels)
                if down * across > _FEW_SAMPLES and not touches_rows(sources, place, member, place[1] + k * ROWS, ROWS):
                    continue
                top, left = cast(place[1] + k * ROWS, zero), cast(place[2], zero)
                for p in range(int(down)):
                    for q in range(int(across)):
                        dy, dx = pixels.sample_offset(cast(p, zero), down), pixels.sample_offset(cast(q, zero), across)
                        strips.weigh(offsets, weights, cover[k], source, mapping, (top, left, dy, dx), rule, inside)
                        strips.add(sums[k], offsets, weights, source, channels, pixel[0])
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


def _copy(start: int, stop: int, target: Target, sources: Sources, fills: np.ndarray, like: Real) -> None:
    """Fill some cells with the bits of the nearest pixels. Positions have the precision of `like`."""
    values, offsets, zero, half = _cell_values(fills[0]), _line(0), cast(0.0, like), cast(0.5, like)
    for item in range(start, stop):
        place = _place(target, item)
        for k in range(_strips(target, place)):
            for c in range(len(fills)):
                for s in range(STRIP):
                    values[k, c, s] = fills[c]
        for member in range(sources[4]):
            source, mapping, touches, _, _, _ = plan_of(target, sources, place, member, False, zero)
            for k in range(_strips(target, place) if touches else 0):
                strip = cast(place[1] + k * ROWS, zero), cast(place[2], zero), half, half
                strips.pick(values[k], offsets, source, mapping, strip, len(fills))
        for k in range(_strips(target, place)):
            _write(target, place, k, values[k])


def _readable(images: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`images`, or a copy if `out` would overwrite them or if a step within a plane does not fit 32 bits."""
    _, _, row_step, step = images.strides
    if abs(row_step) > _LONGEST_STEP or abs(step) > _LONGEST_STEP or np.may_share_memory(images, out):
        return images.copy()
    return images


def warp_images_into(
    out: np.ndarray, images: list[np.ndarray], matrices: np.ndarray, sizes: np.ndarray | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    """Fill (B, C, h, w) `out`, which is dense in either memory format, each image of it from `group` sources in turn.

    `images` holds one (N, C, H, W) batch, or N batches of one image. They have `size`, or the smaller `sizes`, and N
    matrices or one for all. Each channel has a fill, and a gain and a bias that follow if `out` holds floats.
    """
    outputs, channels, rows, columns = out.shape
    if not out.size:
        return
    images = [_readable(each, out) for each in images]
    table = np.array([(data_address(each), *each.strides) for each in images], np.int64)
    sources = table, np.asarray(matrices, np.float64), NO_SIZES if sizes is None else sizes, tuple(size), group
    colors = colors_of(images[0].dtype, out.dtype, rule, *fills, *gains, *biases)
    # The strides of an axis of one element mean nothing, but the kernels go by them.
    address, steps = data_address(out), (*out.strides[:3], out.itemsize * (1 if out.flags.c_contiguous else channels))
    if rule == BILINEAR_BORDER:
        woven = channels if is_interleaved(images[0]) else 1
        cost = min(_ELEMENT_NS * channels * (columns + size[1] * max(1, antialias * size[0] / rows)), AWAITED_NS)
        kernel, target = (
            compiled(resize, *[FOR_BYTES] * colors.of_bytes, *colors.rounding),
            (address, *steps, channels, rows, columns),
        )
        return parallel(with_scratch, outputs * rows, cost, kernel, target, sources, antialias, woven, colors)
    cells = -(-rows // CELL) * -(-columns // CELL)
    cost = min(_SAMPLE_NS * max(CELL * CELL, antialias * group * size[0] * size[1] / cells), AWAITED_NS)
    for first in range(0, channels, CHANNELS):
        part = slice(first, first + CHANNELS)
        target = address + first * steps[1], *steps, min(channels - first, CHANNELS), rows, columns
        if first:
            table[:, 0] += CHANNELS * table[:, 2]
        if colors.bits is not None:
            parallel(compiled(_copy), outputs * cells, cost, target, sources, colors.bits[part], colors.table[0, 0])
        else:
            kernel = compiled(_blend, *[_FOR_BYTES] * colors.of_bytes, *colors.rounding)
            arguments = rule, antialias, colors.table, first, colors.bounds, colors.source, colors.result
            parallel(kernel, outputs * cells, cost, target, sources, *arguments)
