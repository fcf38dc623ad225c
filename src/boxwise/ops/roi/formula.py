"""Where a RoI's samples lie. `geometry/sampling.py` says which pixels each of them reads.

A RoI is a grid of samples, so many to a bin. `roi_sample` has one a bin, and RoIAlign averages several.
Every number here is finite whatever the box, and a pixel with a weight other than zero is always on the map.
"""

import functools
import math
from typing import Any

from boxwise.core.formats import OBB
from boxwise.geometry.boxes import INFINITY, Extent, Row, extent_of, frame_of, half_reach, heading
from boxwise.geometry.rounding import ceil, clamp
from boxwise.geometry.sampling import ALIGNED, BILINEAR_BORDER, MAX_SIDE, NEAREST_BORDER, UNALIGNED
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, floor, maximum, minimum, where, wide

Grid = Any
"""The corner x, y; cosine, sine; height, width; samples down and across a bin; samples down and across in all."""
Span = Any
"""A block of a grid's samples: its first row i and the row just after it, then the same for its columns j."""

GRID_FIELDS = 10
X, Y, COS, SIN, HEIGHT, WIDTH, BIN_DOWN, BIN_ACROSS, ALL_DOWN, ALL_ACROSS = range(GRID_FIELDS)
FIRST_I, END_I, FIRST_J, END_J = range(4)

_MOST_SAMPLES = float(MAX_SIDE)
_FAR, _THIN = 2.0**100, 2.0**-100
_ROUNDING = 2.0**-20  # bounds the error of a position, as a share of the numbers that made it


@functools.lru_cache(64)
def pyramid(scales: tuple[float, ...], canonical_size: float, canonical_scale: float) -> tuple[float, ...]:
    """For each level: its scale, the least area of its boxes, and the area at which a coarser one takes over."""
    octaves = [round(math.log2(canonical_scale) - math.log2(scale)) for scale in scales]
    sides = [canonical_size * 2 ** (min(octave, 1000) - 1e-6) for octave in octaves]
    lows = [side * side if side > min(sides) else -math.inf for side in sides]
    highs = [min((other for other in lows if other > low), default=math.inf) for low in lows]
    return tuple(number for level in zip(scales, lows, highs, strict=True) for number in level)


def in_band(row: Row, fmt: Option, low: Real, high: Real) -> Flag:
    _, _, w, h, _ = frame_of(row, fmt)
    area = clamp(wide(w) * wide(h), -_FAR, _FAR)
    return (area >= low) & (area < high)


def _scaled(length: Real, scale: Real) -> Real:
    return clamp(length * scale, -_FAR, _FAR)


def _adaptive(length: Real, bins: Real) -> Real:
    return clamp(ceil(divide(length, bins)), 0.0, floor(divide(_MOST_SAMPLES, bins)))


def grid_of(row: Row, scale: Real, rows: Real, columns: Real, fmt: Option, rule: Option, ratio: Option) -> Grid:
    """The grid of a box with rows × columns bins. A `ratio` of zero asks for about one sample a pixel."""
    shift = cast(0.0, scale)
    if rule == ALIGNED:
        shift = cast(0.5, scale)
    cos, sin = cast(1.0, scale), cast(0.0, scale)
    if fmt < OBB:
        left, top, right, bottom = extent_of(row, fmt)
        x, y = _scaled(left, scale) - shift, _scaled(top, scale) - shift
        w, h = _scaled(right, scale) - shift - x, _scaled(bottom, scale) - shift - y
    else:
        x, y, w, h, angle = frame_of(row, fmt)
        cos, sin = heading(where(absolute(angle) < INFINITY, angle, 0.0), fmt)
        w, h = _scaled(w, scale), _scaled(h, scale)
        x = _scaled(x, scale) - 0.5 * (w * cos - h * sin) - shift
        y = _scaled(y, scale) - 0.5 * (w * sin + h * cos) - shift
    if rule == UNALIGNED:
        w, h = maximum(w, 1.0), maximum(h, 1.0)
    if ratio == 0:
        down, across = _adaptive(h, rows), _adaptive(w, columns)
    else:
        down, across = cast(ratio, scale), cast(ratio, scale)
    return x, y, cos, sin, h, w, down, across, down * rows, across * columns


def share(grid: Grid, like: Real) -> Real:
    """The weight of one sample in its bin."""
    return divide(1.0, maximum(cast(grid[BIN_DOWN], like) * cast(grid[BIN_ACROSS], like), 1.0))


def position(grid: Grid, i: Real, j: Real, fmt: Option) -> tuple[Real, Real]:
    """The y and x of a sample. Dividing last makes a position exact if it can be, as on the edge of a pixel."""
    y, x = divide((i + 0.5) * grid[HEIGHT], grid[ALL_DOWN]), divide((j + 0.5) * grid[WIDTH], grid[ALL_ACROSS])
    if fmt >= OBB:
        y, x = x * grid[SIN] + y * grid[COS], x * grid[COS] - y * grid[SIN]
    return grid[Y] + y, grid[X] + x


def _rounding(grid: Grid) -> Real:
    return _ROUNDING * (absolute(grid[X]) + absolute(grid[Y]) + absolute(grid[HEIGHT]) + absolute(grid[WIDTH]) + 1.0)


def envelope(grid: Grid) -> Extent:
    """An upright box round all samples."""
    cos, sin, half_h, half_w = grid[COS], grid[SIN], 0.5 * grid[HEIGHT], 0.5 * grid[WIDTH]
    x, y = grid[X] + (half_w * cos - half_h * sin), grid[Y] + (half_w * sin + half_h * cos)
    reach_x, reach_y = half_reach(absolute(half_w), absolute(half_h), cos, sin)
    reach_x, reach_y = reach_x + _rounding(grid), reach_y + _rounding(grid)
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def catchment(pixels: Extent, height: Real, width: Real, rule: Option) -> Extent:
    """Where the samples lie that may read a rectangle of pixels."""
    left, top, right, bottom = pixels
    if (rule == NEAREST_BORDER) | (rule == BILINEAR_BORDER):
        left, right = where(left > 0.0, left, -INFINITY), where(right < width, right, INFINITY)
        top, bottom = where(top > 0.0, top, -INFINITY), where(bottom < height, bottom, INFINITY)
    if rule >= ALIGNED:
        left, top = left - 1.0, top - 1.0
    else:
        left, top, right, bottom = left - 0.5, top - 0.5, right + 0.5, bottom + 0.5
    return left, top, right, bottom


def _samples_near(middle: Real, reach: Real, length: Real, count: Real) -> tuple[Real, Real]:
    density = divide(count, where(absolute(length) < _THIN, _THIN, length))
    one, other = (middle - reach) * density, (middle + reach) * density
    return clamp(floor(minimum(one, other) + 0.5), 0.0, count), clamp(floor(maximum(one, other) + 0.5), 0.0, count)


def _samples_in(grid: Grid, window: Extent, margin: Real) -> Span:
    left, top, right, bottom = window
    x, y, cos, sin = 0.5 * (left + right) - grid[X], 0.5 * (top + bottom) - grid[Y], grid[COS], grid[SIN]
    reach_across, reach_down = half_reach(0.5 * (right - left), 0.5 * (bottom - top), cos, sin)
    first_i, end_i = _samples_near(y * cos - x * sin, reach_down + margin, grid[HEIGHT], grid[ALL_DOWN])
    first_j, end_j = _samples_near(x * cos + y * sin, reach_across + margin, grid[WIDTH], grid[ALL_ACROSS])
    return first_i, end_i, first_j, end_j


def span_of(grid: Grid, usable: Flag, height: Real, width: Real, ratio: Option) -> Span:
    """The samples that count: none of a RoI that is not `usable`.

    Adaptive samples are over half a pixel apart, so leaving out those off the map bounds the work by the map's size.
    """
    zero = cast(0.0, height)
    first_i, end_i, first_j, end_j = zero, grid[ALL_DOWN], zero, grid[ALL_ACROSS]
    if ratio == 0:
        margin = minimum(_rounding(grid), height + width) + 2.0
        first_i, end_i, first_j, end_j = _samples_in(grid, (zero, zero, width, height), margin)
    usable = usable & (height > 0.0) & (width > 0.0) & (first_i < end_i) & (first_j < end_j)
    return first_i, where(usable, end_i, first_i), first_j, where(usable, end_j, first_j)


def _clipped(span: Span, first_i: Real, end_i: Real, first_j: Real, end_j: Real) -> Span:
    return (
        maximum(span[FIRST_I], first_i), minimum(span[END_I], end_i),
        maximum(span[FIRST_J], first_j), minimum(span[END_J], end_j),
    )  # fmt: skip


def narrowed(span: Span, grid: Grid, window: Extent) -> Span:
    """A part of `span` that holds all its samples in `window`."""
    left, top, right, bottom = envelope(grid)
    window_left, window_top, window_right, window_bottom = window
    left, top = maximum(window_left, left), maximum(window_top, top)
    right, bottom = minimum(window_right, right), minimum(window_bottom, bottom)
    first_i, end_i, first_j, end_j = _samples_in(grid, (left, top, right, bottom), 2.0 * _rounding(grid))
    return _clipped(span, first_i, end_i, first_j, end_j)


def in_bin(span: Span, grid: Grid, row: Real, column: Real) -> Span:
    """The part of `span` in one bin."""
    i, j = row * grid[BIN_DOWN], column * grid[BIN_ACROSS]
    return _clipped(span, i, i + grid[BIN_DOWN], j, j + grid[BIN_ACROSS])


def bin_of(grid: Grid, i: Real, j: Real) -> tuple[Real, Real]:
    """The row and column of the bin that holds a sample."""
    return floor(divide(i, grid[BIN_DOWN])), floor(divide(j, grid[BIN_ACROSS]))
