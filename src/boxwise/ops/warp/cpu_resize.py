"""The letterbox, one axis after the other: whole rows are blended in SIMD, and then each pixel's channels.

A line is a row of all channels if those are interleaved, and else of one. It has `woven` channels.
Many short lines are quicker by cells, with `FOR_RESIZING` of `cpu_strips.py`.
"""

from typing import Any

import numpy as np

from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu_cells import (
    BIAS,
    FILL,
    GAIN,
    HIGH,
    LOW,
    SETTINGS,
    Source,
    Sources,
    Target,
    narrowed,
    read_source,
    stored,
)
from boxwise.ops.warp.formula import Matrix
from boxwise.runtime.numba.addresses import data_address
from boxwise.runtime.numba.lanes import LANES, fused, load_lanes, repeated, store_lanes
from boxwise.runtime.numba.memory import address_of, copy_bytes, peek, poke, prefetch
from boxwise.runtime.numba.views import array_at
from boxwise.runtime.primitives import Real, cast, divide, fma, maximum, minimum, wide

Listed = Any
"""The offset in the line of each tap of some columns, and the weight of each."""
Ahead = Any
"""An address that the next row of the output will read, and the bytes to ask for with each column."""

_BLOCK = 128  # columns at a time, so that all stays in the nearest cache
_CACHE_LINE = 64


def _list_columns(
    offsets: np.ndarray, weights: np.ndarray, inverse: Matrix, width: Real, across: Real, columns: int, woven: int
) -> tuple[int, int]:
    """List the taps of the columns that show the image. Returns the first of those, and the one after them.

    A tap without weight reads the zeros that follow the line, since its pixel may not be finite.
    """
    first, end, listed, zeros = 0, 0, 0, int(width) * woven
    for j in range(columns):
        x = cast(j, width)
        if pixels.shows(inverse[0], inverse[2], x, width) and listed + 2 * int(across) <= len(offsets):
            first, end = first if listed else j, j + 1
            for q in range(int(across)):
                at = x + pixels.sample_offset(cast(q, width), across)
                column, left, right = pixels.resized_taps(inverse[0], inverse[2], at, width)
                offsets[listed] = int(column) * woven if left > 0.0 else zeros
                offsets[listed + 1] = (int(column) + 1) * woven if right > 0.0 else zeros
                weights[listed], weights[listed + 1] = left, right
                listed += 2
    return first, end


def _read(spare: np.ndarray, source: Source, row: int, weight: Real, woven: int) -> int:
    """The address of a dense line, or of zeros if it has no weight. `spare` has room to gather one, and the zeros."""
    address, channel_step, row_step, step, _, width = source
    address, like = address + row * row_step, spare[0, 0]
    if weight == 0.0:
        address = address_of(spare[1])
    elif step != woven * spare.itemsize or (woven > 1 and channel_step != spare.itemsize) or address % spare.itemsize:
        for c in range(woven):
            for j in range(int(width)):
                spare[0, np.uint64(j * woven + c)] = peek(address + c * channel_step + j * step, like)
        address = address_of(spare)
    return address


def _blend_rows(
    line: np.ndarray, raw: np.ndarray, source: Source, inverse: Matrix, y: Real, down: Real, woven: int
) -> None:
    """Sum the samples down a row of the output."""
    count = int(source[5]) * woven
    for p in range(int(down)):
        at = y + pixels.sample_offset(cast(p, y), down)
        row, upper, lower = pixels.resized_taps(inverse[4], inverse[5], at, source[4])
        above = array_at(_read(raw[0], source, int(row), upper, woven), (count,), raw[0, 0, 0])
        below = array_at(_read(raw[1], source, int(row) + 1, lower, woven), (count,), raw[0, 0, 0])
        for k in range(0 if p else count):
            line[k] = fma(lower, cast(below[k], y), upper * cast(above[k], y))
        for k in range(count if p else 0):
            line[k] = fma(lower, cast(below[k], y), fma(upper, cast(above[k], y), line[k]))


def _next_rows(source: Source, inverse: Matrix, y: Real, down: Real, columns: int) -> Ahead:
    row, _, lower = pixels.resized_taps(inverse[4], inverse[5], y + divide(0.5, down), source[4])
    return source[0] + int(row) * source[2], (int(down) + (lower > 0.0)) * source[2] // maximum(columns, 1)


def _fetch(address: int, columns: int, pace: int) -> None:
    end = address + columns * pace
    while address < end:
        prefetch(address)
        address += maximum(pace, _CACHE_LINE)


def _blend_columns(sums: np.ndarray, line: np.ndarray, listed: Listed, count: int, taps: int, woven: int) -> None:
    """A store spills into the channels that follow, which come later."""
    offsets, weights = listed
    for c in range((woven - 1) // LANES * LANES, -1, -LANES):
        for j in range(count):
            total = repeated(cast(0.0, line[0]))
            for tap in range(taps):
                n = np.uint64(j * taps + tap)
                total = fused(repeated(weights[n]), load_lanes(line, c + offsets[n]), total)
            store_lanes(sums, c + j * woven, total)


def _write(target: Target, start: int, values: np.ndarray, woven: int) -> None:
    _, _, channel_step, _, step, _, _, columns = target
    if step == woven * values.itemsize:
        copy_bytes(start, address_of(values), columns * step)
    else:
        for c in range(woven):
            for j in range(columns):
                poke(start + c * channel_step + j * step, values[np.uint64(j * woven + c)])


def resize(
    start: int, stop: int, target: Target, sources: Sources, woven: int, colors: np.ndarray,
    raw: np.ndarray, reals: np.ndarray, offsets: np.ndarray, results: np.ndarray,
) -> None:  # fmt: skip
    """Fill some rows, counted through all images. The arrays from `raw` on are scratch; `raw` starts as zeros."""
    _, _, _, _, _, channels, rows, columns = target
    line, weights, sums, gains, biases = reals[0], reals[1], reals[2], reals[3], reals[4]
    values, blank, zero = results[0], results[1], cast(0.0, line[0])
    low, high = colors[LOW, 0], colors[HIGH, 0]
    cell, (_, _, _, antialias) = pixels.cell_at(wide(0.0), wide(0.0), (wide(rows), wide(columns))), sources[SETTINGS]
    for image in range(start // rows, (stop + rows - 1) // rows):
        source, exact, _ = read_source(sources, image, zero)
        counts = pixels.sample_counts(exact, cell, antialias != 0)
        inverse, down, across = narrowed(exact, zero), cast(counts[0], zero), cast(counts[1], zero)
        address, channel_step, row_step, step, height, width = source
        first, end = _list_columns(offsets, weights, inverse, width, across, columns, woven)
        share, taps = divide(1.0, down * across), 2 * int(across)
        for c in range(woven):
            line[int(width) * woven + c] = 0.0
        for plane in range(channels // woven):
            own = address + plane * channel_step, channel_step, row_step, step, height, width
            for c in range(woven):
                fill, gain, bias = colors[FILL, plane + c], colors[GAIN, plane + c], colors[BIAS, plane + c]
                value = stored(fill, gain, bias, low, high)
                for j in range(minimum(columns, _BLOCK)):
                    gains[np.uint64(j * woven + c)], biases[np.uint64(j * woven + c)] = gain, bias
                for j in range(columns):
                    values[np.uint64(j * woven + c)], blank[np.uint64(j * woven + c)] = value, value
            for i in range(maximum(start - image * rows, 0), minimum(stop - image * rows, rows)):
                showing = pixels.shows(inverse[4], inverse[5], cast(i, zero), height)
                if showing:
                    _blend_rows(line, raw, own, inverse, cast(i, zero), down, woven)
                ahead, pace = _next_rows(own, inverse, cast(i + 1, zero), down, end - first)
                for j in range(0, end - first if showing else 0, _BLOCK):
                    count, listed = minimum(end - first - j, _BLOCK), (offsets[j * taps :], weights[j * taps :])
                    _fetch(ahead + j * pace, count, pace)
                    if taps == 2:  # as a constant, it unrolls
                        _blend_columns(sums, line, listed, count, 2, woven)
                    else:
                        _blend_columns(sums, line, listed, count, taps, woven)
                    block = values[(first + j) * woven :]
                    for k in range(count * woven):
                        block[k] = stored(sums[k] * share, gains[k], biases[k], low, high)
                row = target[0] + image * target[1] + plane * target[2] + i * target[3]
                _write(target, row, values if showing else blank, woven)


def _aligned(count: int, length: int, dtype: np.dtype) -> np.ndarray:
    """Rows of at least `length` that start on lines of the cache, so that no vector lies across two."""
    pitch = (length * dtype.itemsize // _CACHE_LINE + 1) * _CACHE_LINE
    room = np.empty(count * pitch + _CACHE_LINE, np.uint8)
    return np.ndarray((count, pitch // dtype.itemsize), dtype, room, -data_address(room) % _CACHE_LINE)


def with_scratch(
    start: int, stop: int, kernel: Any, target: Target, sources: Sources, woven: int, colors: np.ndarray,
    pixel: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Run `resize` with lines of its own, as each thread needs. The types are those of `pixel` and `result`."""
    columns, (_, width, _, _) = target[7], sources[SETTINGS]
    taps = 2 * (width + columns)  # a column has about as many samples as pixels of the source, and at least one
    length = max((max(width, columns) + 1) * woven + LANES, taps)
    kernel(
        start, stop, target, sources, woven, colors,
        np.zeros((2, 2, (width + 1) * woven), pixel.dtype), _aligned(5, length, colors.dtype),
        np.empty(taps, np.uint32), np.empty((2, columns * woven), result.dtype),
    )  # fmt: skip
