"""Warp images a cell at a time, so that a turned source stays in the cache."""

import numpy as np

from boxwise.geometry.sampling import NEAREST_ZERO
from boxwise.ops.warp import cpu_strips as strips
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu_cells import (
    BIAS,
    FILL,
    GAIN,
    HIGH,
    LOW,
    SETTINGS,
    Place,
    Sources,
    Target,
    plan_of,
    stored,
    touches_rows,
)
from boxwise.ops.warp.cpu_strips import RUN, STRIP
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.runtime.numba.memory import address_of, copy_bytes, poke
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, divide, minimum

_STRIPS = CELL * CELL // STRIP
_FEW_SAMPLES = 4.0  # with more to a pixel, or in a mosaic, it pays to ask which strips of a cell miss the source

_cell_values, _cell_cover = on_stack(_STRIPS, CHANNELS, STRIP), on_stack(_STRIPS, STRIP)
_values, _line, _spots, _woven = on_stack(CHANNELS, STRIP), on_stack(STRIP), on_stack(2, STRIP), on_stack(3 * STRIP)


def _cell(target: Target, item: int) -> tuple[Place, int, int]:
    """Where a cell lies, its columns, and how many strips it has."""
    height, width = target[6], target[7]
    down, across = (height + CELL - 1) // CELL, (width + CELL - 1) // CELL
    top, left = item // across % down * CELL, item % across * CELL
    rows, columns = minimum(height - top, CELL), minimum(width - left, CELL)
    return (item // (down * across), top, left), columns, (rows - 1) // (STRIP // columns) + 1


def _strip(target: Target, place: Place, columns: int, k: int) -> tuple[int, int, int]:
    """The top of a strip, its rows, and how many pixels are worked out for it."""
    most = STRIP // columns
    top = place[1] + k * most
    rows = minimum(minimum(target[6], place[1] + CELL) - top, most)
    return top, rows, ((rows * columns - 1) & (STRIP - RUN)) + RUN  # rounded up in a way that LLVM sees through


def _write(target: Target, place: Place, top: int, rows: int, columns: int, values: np.ndarray, n: int) -> None:
    """Store a strip, by whole rows where the output is planar or has three channels."""
    address, image_step, channel_step, row_step, step, channels, _, _ = target
    start = address + place[0] * image_step + top * row_step + place[2] * step
    if row_step == columns * step:
        rows, columns = 1, rows * columns
    if step == values.itemsize or step == 3 * values.itemsize:
        origin = address_of(values)
        if step != values.itemsize:
            woven = _woven(values[0, 0])
            for s in range(n):
                woven[3 * s], woven[3 * s + 1], woven[3 * s + 2] = values[0, s], values[1, s], values[2, s]
            origin, channels = address_of(woven), 1
        for c in range(channels):
            for i in range(rows):
                to, at = start + c * channel_step + i * row_step, origin + (c * STRIP + i * columns) * step
                if columns * step == CELL * values.itemsize:  # as a constant, it needs no call
                    copy_bytes(to, at, CELL * values.itemsize)
                else:
                    copy_bytes(to, at, columns * step)
    else:
        for c in range(channels):
            for i in range(rows):
                for j in range(columns):
                    poke(start + c * channel_step + i * row_step + j * step, values[c, np.uint64(i * columns + j)])


def _finish(
    values: np.ndarray, n: int, sums: np.ndarray, cover: np.ndarray, covered: bool, samples: Real, colors: np.ndarray
) -> None:
    low, high, share = colors[LOW, 0], colors[HIGH, 0], divide(1.0, samples)
    for c in range(colors.shape[1]):
        fill, gain, bias = colors[FILL, c], colors[GAIN, c], colors[BIAS, c]
        for s in range(n):
            value = sums[c, s] * share
            value = value if covered else pixels.with_fill(value, cover[s] * share, fill)
            values[c, s] = stored(value, gain, bias, low, high)


def blend(
    start: int, stop: int, target: Target, sources: Sources, rule: int, colors: np.ndarray,
    pixel: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Fill some cells. The source and the output have the types of `pixel` and `result`."""
    zero, channels = cast(0.0, colors[0, 0]), colors.shape[1]
    sums, cover, offsets, spots = _cell_values(zero), _cell_cover(zero), _line(0), _spots(zero)
    values, (_, _, group, _), blank, laid_out = _values(result[0]), sources[SETTINGS], 0, 0
    for item in range(start, stop):
        (place, columns, count), samples, covered = _cell(target, item), zero, False
        if columns != laid_out:
            strips.lay_out(spots, columns)
            laid_out = columns
        for member in range(group):
            source, mapping, touches, inside, down, across = plan_of(target, sources, place, member, zero)
            inside = inside and rule != NEAREST_ZERO
            asks = not inside and (down * across > _FEW_SAMPLES or group > 1)
            for k in range(count if touches else 0):
                top, rows, n = _strip(target, place, columns, k)
                if samples == 0.0:
                    strips.clear(sums[k], cover[k], channels, n)
                if asks and not touches_rows(sources, place[0] * group + member, top, place[2], rows, zero):
                    continue
                strip = spots, cast(top, zero), cast(place[2], zero)
                strips.add_samples(
                    sums[k], cover[k], offsets, n, source, mapping, strip,
                    down, across, rule, inside, channels, pixel[0],
                )  # fmt: skip
                if place[2] + CELL < target[7]:
                    strips.fetch_ahead(offsets, n, source, mapping, channels)
            if touches:
                samples, covered = down * across, covered or inside
        for k in range(count):
            top, rows, n = _strip(target, place, columns, k)
            if samples > 0.0 or blank < n:  # or else enough of the last strip was all fill too
                blank = 0 if samples > 0.0 else n
                if blank:
                    strips.clear(sums[k], cover[k], channels, n)
                _finish(values, n, sums[k], cover[k], covered, cast(1.0, zero) if blank else samples, colors)
            _write(target, place, top, rows, columns, values, n)


def copy(start: int, stop: int, target: Target, sources: Sources, fills: np.ndarray, like: np.ndarray) -> None:
    """Fill some cells with the bits of the nearest pixels. Positions have the precision of `like`."""
    values, offsets, spots = _cell_values(fills[0]), _line(0), _spots(like[0])
    zero, (_, _, group, _), laid_out = cast(0.0, like[0]), sources[SETTINGS], 0
    for item in range(start, stop):
        place, columns, count = _cell(target, item)
        if columns != laid_out:
            strips.lay_out(spots, columns)
            laid_out = columns
        for member in range(group):
            source, mapping, touches, _, _, _ = plan_of(target, sources, place, member, zero)
            for k in range(count):
                top, rows, n = _strip(target, place, columns, k)
                for c in range(0 if member else len(fills)):
                    for s in range(n):
                        values[k, c, s] = fills[c]
                if touches:
                    strip = spots, cast(top, zero), cast(place[2], zero)
                    strips.pick(values[k], offsets, n, source, mapping, strip, len(fills))
                if member == group - 1:
                    _write(target, place, top, rows, columns, values[k], n)
