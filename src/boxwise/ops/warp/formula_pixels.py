"""What a pixel of the output reads, and what it makes of that. `geometry/sampling.py` gives the taps.

The output is cut into square cells. All pixels of a cell average equally many samples, about one for each pixel of the
source that they cover. Several sources may add to one output, and the weight that none of them gives goes to the fill.
"""

from typing import Any

from boxwise.geometry import sampling
from boxwise.geometry.boxes import length
from boxwise.geometry.rounding import ceil, clamp, quick_clamp
from boxwise.geometry.sampling import Taps
from boxwise.ops.warp.formula import Matrix, Size, jacobian
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, floor, fma, maximum, minimum, where

Cell = Any
"""The x and y of the centre, and half the width and height."""
Line = Any
"""The p, q and r of p·x + q·y + r."""

CELL = 32
CHANNELS = 4
"""A kernel takes at most so many."""

_MOST_SAMPLES = 64.0  # along a side of a pixel
_SLACK = 0.125  # bilinear sampling alone serves for steps this much longer than a pixel
_NO_FILL = 2.0**-20


def cell_at(top: Real, left: Real, output: Size) -> Cell:
    half_h, half_w = 0.5 * minimum(output[0] - top, 1.0 * CELL), 0.5 * minimum(output[1] - left, 1.0 * CELL)
    return left + half_w, top + half_h, half_w, half_h


def _past(line: Line, inverse: Matrix, bound: Real, cell: Cell) -> tuple[Real, Real]:
    """The least and the most by which a row of `inverse` exceeds `bound` times its last row, over a cell."""
    x, y, half_w, half_h = cell
    p, q, r = line[0] - bound * inverse[6], line[1] - bound * inverse[7], line[2] - bound * inverse[8]
    middle, reach = p * x + q * y + r, absolute(p) * half_w + absolute(q) * half_h
    return middle - reach, middle + reach


def _against(inverse: Matrix, cell: Cell, low: Real, right: Real, bottom: Real) -> tuple[Flag, Flag]:
    """Whether some of a cell may come from [low, right] × [low, bottom], and whether all does.

    Without a division this holds across the horizon too, beyond which all signs are reversed.
    """
    across, down = (inverse[0], inverse[1], inverse[2]), (inverse[3], inverse[4], inverse[5])
    left_least, left_most = _past(across, inverse, low, cell)
    right_least, right_most = _past(across, inverse, right, cell)
    top_least, top_most = _past(down, inverse, low, cell)
    bottom_least, bottom_most = _past(down, inverse, bottom, cell)
    some = (left_most > 0.0) & (top_most > 0.0) & (right_least < 0.0) & (bottom_least < 0.0)
    some = some | ((left_least < 0.0) & (top_least < 0.0) & (right_most > 0.0) & (bottom_most > 0.0))
    whole = (left_least > 0.0) & (top_least > 0.0) & (right_most < 0.0) & (bottom_most < 0.0)
    return some, whole | ((left_most < 0.0) & (top_most < 0.0) & (right_least > 0.0) & (bottom_least > 0.0))


def reach_of(inverse: Matrix, cell: Cell, size: Size) -> tuple[Flag, Flag]:
    """Whether a cell may read its source at all, and whether it lies so far inside that `inner_taps` serve."""
    height, width = size
    touches, _ = _against(inverse, cell, cast(-1.0, height), width + 1.0, height + 1.0)
    _, inside = _against(inverse, cell, cast(0.5, height), width - 1.5, height - 1.5)
    return touches & (minimum(height, width) > 0.0), inside & (minimum(height, width) > 2.0)


def sample_counts(inverse: Matrix, cell: Cell, antialias: Option) -> tuple[Real, Real]:
    """The samples down and across each pixel of a cell."""
    ux, uy, vx, vy = jacobian(inverse, cell[0], cell[1])
    most = where(antialias, cast(_MOST_SAMPLES, ux), 1.0)
    return clamp(ceil(length(vx, vy) - _SLACK), 1.0, most), clamp(ceil(length(ux, uy) - _SLACK), 1.0, most)


def sample_offset(k: Real, count: Real) -> Real:
    return divide(k + 0.5, count)


def source_of(inverse: Matrix, y: Real, x: Real, projective: Option) -> tuple[Real, Real]:
    """The y and x on the source. For an affine matrix, `projective` changes no bit."""
    a, b, c, d, e, f, g, h, i = inverse
    u, v = fma(a, x, fma(b, y, c)), fma(d, x, fma(e, y, f))
    if projective:
        scale = divide(1.0, fma(g, x, fma(h, y, i)))
        u, v = u * scale, v * scale
    return v, u


def nearest_tap(at: Real, size: Real) -> tuple[Real, Flag]:
    """A pixel of the source along one axis, and whether the sample lies on it."""
    pixel, weight, _ = sampling.taps(clamp(at, -1.0, size), size, sampling.NEAREST_ZERO, at)
    return pixel, weight != 0.0


def inner_taps(at: Real, size: Real) -> Taps:
    """Bilinear taps away from the edges. Both pixels are on the source, whatever `at` is."""
    return sampling.taps(at, size - 1.0, sampling.BILINEAR_BORDER, at)


def edge_taps(at: Real, size: Real, rule: Option) -> Taps:
    """Taps anywhere, moved so that both pixels are on a source that has two."""
    at = clamp(at, -1.0, size + 1.0)
    pixel, first, second = sampling.taps(at, size, rule, at)
    start = quick_clamp(pixel, 0.0, maximum(size - 2.0, 0.0))
    early, late = pixel < start, pixel > start
    return start, where(early, second, where(late, 0.0, first)), where(early, 0.0, where(late, first, second))


def resized_taps(scale: Real, shift: Real, at: Real, size: Real) -> Taps:
    """Taps along one axis of a resize, which repeats its border. Both pixels are on a source that has two."""
    pixel, first, second = sampling.taps(fma(scale, at, shift), size, sampling.BILINEAR_BORDER, at)
    late = pixel > maximum(size - 2.0, 0.0)
    return where(late, pixel - 1.0, pixel), where(late, 0.0, first), where(late, first, second)


def shows(scale: Real, shift: Real, pixel: Real, size: Real) -> Flag:
    """Whether a row or column of a resize lies on the source. None lies partly on it."""
    return sampling.within(fma(scale, pixel + 0.5, shift), size)


def weights_of(down: Taps, across: Taps) -> tuple[Real, Real, Real, Real]:
    return down[1] * across[1], down[1] * across[2], down[2] * across[1], down[2] * across[2]


def cover_of(down: Taps, across: Taps) -> Real:
    """The weight of a sample that falls on the source."""
    return (down[1] + down[2]) * (across[1] + across[2])


def added(total: Real, weight: Real, value: Real, finite: Option) -> Real:
    """Unless all values are `finite`, one of weight zero must be left out."""
    result = fma(weight, value, total)
    if not finite:
        result = where(weight != 0.0, result, total)
    return result


def with_fill(mean: Real, cover: Real, fill: Real) -> Real:
    """A pixel of which the sources `cover` only a share."""
    missing = 1.0 - cover
    return where(missing > _NO_FILL, fma(missing, fill, mean), mean)


def normalized(value: Real, gain: Real, bias: Real) -> Real:
    return fma(value, gain, bias)


def rounded(value: Real, low: Real, high: Real) -> Real:
    """The nearest integer in a range. A half goes up."""
    return floor(quick_clamp(value + 0.5, low, high))
