"""The samples of a strip of a cell, one for each pixel at a time.

Only the loop that fetches the taps is scalar. It takes as many bytes as it can with each load, and leaves them on the
stack, so that the loops that place the samples before it and weigh them after it run in SIMD. A strip has `n` pixels.
"""

from typing import Any

import numpy as np

from boxwise.geometry.rounding import clamp
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu_cells import Mapping, Source
from boxwise.ops.warp.formula_pixels import CELL
from boxwise.runtime.numba.memory import peek, prefetch
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, divide, floor, where

Strip = Any
"""The row and column in the strip of each pixel, and the y and x of the top left pixel."""

STRIP = 8 * CELL
"""The most pixels of a strip. It has whole rows of its cell, however short those are."""
RUN = 32
"""A strip is padded to a multiple of so many pixels, which leaves no loop a scalar remainder."""

_SPACING = 4  # pixels between the requests to the cache
_FAR = 2.0**20
_fours = on_stack(4, STRIP)


def lay_out(spots: np.ndarray, columns: int) -> None:
    """Fill in the row and the column of each pixel of a strip."""
    width = cast(columns, spots[0, 0])
    for s in range(STRIP):
        at = cast(np.int32(s), width)
        spots[0, s] = floor(divide(at, width))
        spots[1, s] = at - spots[0, s] * width


def clear(sums: np.ndarray, cover: np.ndarray, channels: int, n: int) -> None:
    for s in range(n):
        cover[s] = 0.0
    for c in range(channels):
        for s in range(n):
            sums[c, s] = 0.0


def _places(places: np.ndarray, n: int, mapping: Mapping, strip: Strip, dy: Real, dx: Real, projective: bool) -> None:
    (spots, top, left), (inverse, above, before) = strip, mapping
    for s in range(n):
        y, x = top + spots[0, s], left + spots[1, s]
        v, u = pixels.source_of(inverse, y + dy, x + dx, projective)
        places[0, s], places[1, s] = v - above, u - before


def _place(places: np.ndarray, n: int, mapping: Mapping, strip: Strip, dy: Real, dx: Real) -> None:
    """The y and x on the source of the sample that lies `dy` and `dx` into each pixel."""
    if mapping[0][6] == 0.0 and mapping[0][7] == 0.0:
        _places(places, n, mapping, strip, dy, dx, False)
    else:
        _places(places, n, mapping, strip, dy, dx, True)


def _offset(source: Source, row: Real, column: Real) -> Any:
    return np.int64(np.int32(row)) * np.int32(source[2]) + np.int64(np.int32(column)) * np.int32(source[3])


def _weigh(
    places: np.ndarray, n: int, weights: np.ndarray, cover: np.ndarray, source: Source, rule: int, inside: bool
) -> None:
    """Each place becomes that of its first tap."""
    _, _, _, _, height, width = source
    for s in range(n):
        if inside:
            down, across = pixels.inner_taps(places[0, s], height), pixels.inner_taps(places[1, s], width)
        else:
            down, across = pixels.edge_taps(places[0, s], height, rule), pixels.edge_taps(places[1, s], width, rule)
            cover[s] += pixels.cover_of(down, across)
        places[0, s], places[1, s] = down[0], across[0]
        weights[0, s], weights[1, s], weights[2, s], weights[3, s] = pixels.weights_of(down, across)


def _weigh_samples(
    offsets: np.ndarray, n: int, weights: np.ndarray, cover: np.ndarray, source: Source, mapping: Mapping, strip: Strip,
    dy: Real, dx: Real, rule: int, inside: bool,
) -> None:  # fmt: skip
    """Find the first tap of each sample and the weights of all four. Unless it is `inside`, add those to `cover`."""
    places = _fours(dy)
    _place(places, n, mapping, strip, dy, dx)
    if inside:
        _weigh(places, n, weights, cover, source, rule, True)
    else:
        _weigh(places, n, weights, cover, source, rule, False)
    for s in range(n):  # apart, since 64-bit numbers would halve the vectors of the rest
        offsets[s] = _offset(source, places[0, s], places[1, s])


def fetch_ahead(offsets: np.ndarray, n: int, source: Source, mapping: Mapping, channels: int) -> None:
    """Ask for what the same strip of the next cell will read: the hardware cannot foresee a turned source."""
    address, channel_step, _, step, _, _ = source
    inverse = mapping[0]
    ahead = address + _offset(source, clamp(CELL * inverse[3], -_FAR, _FAR), clamp(CELL * inverse[0], -_FAR, _FAR))
    for c in range(channels if abs(channel_step) > abs(step) else 1):
        for s in range(n // _SPACING):
            prefetch(ahead + c * channel_step + offsets[s * _SPACING + s // (CELL // _SPACING) % _SPACING])


def _neighbours(source: Source) -> tuple[int, int]:
    """The bytes to the tap below, and to the tap on the right."""
    _, _, row_step, step, height, width = source
    return row_step if height > 1.0 else 0, step if width > 1.0 else 0


def add(
    sums: np.ndarray, offsets: np.ndarray, n: int, weights: np.ndarray, source: Source, channels: int, like: Any
) -> None:
    """Add the samples to the sums of each channel. The source has pixels `like` this one."""
    _add_any(sums, offsets, n, weights, source, channels, like)


def _add_any(
    sums: np.ndarray, offsets: np.ndarray, n: int, weights: np.ndarray, source: Source, channels: int, like: Any
) -> None:
    taps, (below, right) = _fours(like), _neighbours(source)
    for c in range(channels):
        plane = source[0] + c * source[1]
        for s in range(n):
            at = plane + offsets[s]
            taps[0, s], taps[1, s] = peek(at, like), peek(at + right, like)
            taps[2, s], taps[3, s] = peek(at + below, like), peek(at + below + right, like)
        for s in range(n):
            total = sums[c, s]
            for tap in range(4):
                total = pixels.added(total, weights[tap, s], cast(taps[tap, s], total), False)
            sums[c, s] = total


def _add_byte(total: Real, weight: Real, word: Any, byte: int) -> Real:
    return pixels.added(total, weight, cast(np.int32(word >> 8 * byte & 255), total), True)


def _add_planes(
    sums: np.ndarray, offsets: np.ndarray, n: int, weights: np.ndarray, source: Source, channels: int
) -> None:
    pairs, below = _fours(np.uint16(0)), _neighbours(source)[0]
    for c in range(channels):
        plane = source[0] + c * source[1]
        for s in range(n):
            at = plane + offsets[s]
            pairs[0, s], pairs[1, s] = peek(at, np.uint16(0)), peek(at + below, np.uint16(0))
        for s in range(n):
            total = sums[c, s]
            for tap in range(4):
                total = _add_byte(total, weights[tap, s], pairs[tap // 2, s], tap % 2)
            sums[c, s] = total


def _add_colors(sums: np.ndarray, offsets: np.ndarray, n: int, weights: np.ndarray, source: Source) -> None:
    """Three channels. The word on the right ends where its pixel does, so that nothing beyond is read."""
    word = np.uint32(0)
    words, (below, right) = _fours(word), _neighbours(source)
    for s in range(n):
        at = source[0] + offsets[s]
        words[0, s], words[1, s] = peek(at, word), peek(at + right - 1, word)
        words[2, s], words[3, s] = peek(at + below, word), peek(at + below + right - 1, word)
    for s in range(n):
        for c in range(3):
            total = sums[c, s]
            for tap in range(4):
                total = _add_byte(total, weights[tap, s], words[tap, s], c + tap % 2)
            sums[c, s] = total


def _add_bytes(
    sums: np.ndarray, offsets: np.ndarray, n: int, weights: np.ndarray, source: Source, channels: int, like: Any
) -> None:
    """`add` for uint8, on little-endian machines as all are that Numba serves."""
    right = _neighbours(source)[1]
    if right == 1:
        _add_planes(sums, offsets, n, weights, source, channels)
    elif right >= 3 and channels == 3 and source[1] == 1:
        _add_colors(sums, offsets, n, weights, source)
    else:
        _add_any(sums, offsets, n, weights, source, channels, like)


FOR_BYTES = add, _add_bytes
"""The substitute for kernels that read bytes."""


def add_samples(
    sums: np.ndarray, cover: np.ndarray, offsets: np.ndarray, n: int, source: Source, mapping: Mapping, strip: Strip,
    down: Real, across: Real, rule: int, inside: bool, channels: int, like: Any,
) -> None:  # fmt: skip
    """Add all samples of each pixel to the sums of each channel, and unless it is `inside`, their weight to `cover`."""
    weights = _fours(down)
    for p in range(int(down)):
        for q in range(int(across)):
            dy, dx = pixels.sample_offset(cast(p, down), down), pixels.sample_offset(cast(q, down), across)
            _weigh_samples(offsets, n, weights, cover, source, mapping, strip, dy, dx, rule, inside)
            add(sums, offsets, n, weights, source, channels, like)


def _add_resized(
    sums: np.ndarray, cover: np.ndarray, offsets: np.ndarray, n: int, source: Source, mapping: Mapping, strip: Strip,
    down: Real, across: Real, rule: int, inside: bool, channels: int, like: Any,
) -> None:  # fmt: skip
    """`add_samples` in the order of `cpu_resize.py`: down the column on either side of a sample, and then across."""
    (spots, top, left), inverse, height, width = strip, mapping[0], source[4], source[5]
    weights, column = _fours(down), _fours(down)
    for q in range(2 * int(across)):
        dx, side = pixels.sample_offset(cast(q // 2, down), across), q % 2
        clear(column, cover, channels, n)
        for p in range(int(down)):
            dy = pixels.sample_offset(cast(p, down), down)
            for s in range(n):
                taps = pixels.resized_taps(inverse[4], inverse[5], top + spots[0, s] + dy, height)
                weights[side, s], weights[2 + side, s] = taps[1], taps[2]
                weights[1 - side, s] = weights[3 - side, s] = 0.0
                at = pixels.resized_taps(inverse[0], inverse[2], left + spots[1, s] + dx, width)[0]
                offsets[s] = _offset(source, taps[0], at)
            add(column, offsets, n, weights, source, channels, like)
        for s in range(n):
            y, x = top + spots[0, s], left + spots[1, s]
            shown = pixels.shows(inverse[4], inverse[5], y, height) & pixels.shows(inverse[0], inverse[2], x, width)
            _, first, second = pixels.resized_taps(inverse[0], inverse[2], x + dx, width)
            weights[0, s] = where(shown, where(side > 0, second, first), 0.0)
            cover[s] = where(shown, down * across, 0.0)
        for c in range(channels):
            for s in range(n):
                sums[c, s] = pixels.added(sums[c, s], weights[0, s], column[c, s], False)


FOR_RESIZING = add_samples, _add_resized
"""The substitute for a letterbox."""


def pick(
    values: np.ndarray, offsets: np.ndarray, n: int, source: Source, mapping: Mapping, strip: Strip, channels: int
) -> None:
    """Copy the nearest pixel of each sample that lies on the source."""
    address, channel_step, _, _, height, width = source
    places, half = _fours(height), cast(0.5, height)
    _place(places, n, mapping, strip, half, half)
    for s in range(n):
        y, x = places[0, s], places[1, s]
        (row, on_row), (column, on_column) = pixels.nearest_tap(y, height), pixels.nearest_tap(x, width)
        offsets[s] = address + _offset(source, row, column) if on_row & on_column else 0
    for c in range(channels):
        for run in range(n // RUN):  # a loop of constant length unrolls
            for s in range(run * RUN, run * RUN + RUN):
                if offsets[s]:
                    values[c, s] = peek(offsets[s] + c * channel_step, values[c, s])
