"""Where the samples of a quad lie: a perspective takes the crop's corners to the quad's, clockwise from the top left.

Kernels for quads are those for rectangles, compiled with the functions here in place of their namesakes in `formula`.
A quad has one sample a bin. Its grid keeps the corner and the counts, and has the perspective in the other six fields.
"""

from typing import Any

from boxwise.core.formats import QUAD
from boxwise.geometry.boxes import Extent, Row, corner_turns, is_finite, quad_extent, untangled, wide_row
from boxwise.geometry.rounding import clamp
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import ALL_ACROSS, ALL_DOWN, END_I, END_J, FIRST_I, FIRST_J, Grid, Span, X, Y
from boxwise.runtime.primitives import (
    Flag,
    Option,
    Real,
    absolute,
    cast,
    divide,
    floor,
    fma,
    maximum,
    minimum,
    where,
    wide,
)

_FAR = 2.0**60
_FLATTEST = 2.0**-12  # the turn at a corner, as a share of the greatest; a corner that does not turn has no perspective
_ROUNDING = 2.0**-20


def grid_of(row: Row, scale: Real, rows: Real, columns: Real, fmt: Option, rule: Option, ratio: Option) -> Grid:
    """A quad that is not convex has no samples."""
    quad = untangled(wide_row(row))
    x0, y0, x1, y1, _, _, x3, y3 = quad
    at0, at1, at2, at3 = corner_turns(quad)
    least, most = minimum(minimum(at0, at1), minimum(at2, at3)), maximum(maximum(at0, at1), maximum(at2, at3))
    left, top, right, bottom = quad_extent(quad)
    usable = ((least > _FLATTEST * most) | (most < _FLATTEST * least)) & (least * most > 0.0) & is_finite(quad)
    usable = usable & (maximum(right, bottom) < _FAR) & (minimum(left, top) > -_FAR)
    # The divisor at each corner is in proportion to the turn at the opposite one.
    w1, w3, across, down = divide(at3, at2), divide(at1, at2), wide(columns), wide(rows)
    return (
        _field(x0, usable, scale), _field(y0, usable, scale),
        _field(divide((x1 - x0) * w1, across), usable, scale), _field(divide((x3 - x0) * w3, down), usable, scale),
        _field(divide((y1 - y0) * w1, across), usable, scale), _field(divide((y3 - y0) * w3, down), usable, scale),
        _field(divide(w1 - 1.0, across), usable, scale), _field(divide(w3 - 1.0, down), usable, scale),
        _field(down, usable, scale), _field(across, usable, scale),
    )  # fmt: skip


def _field(value: Real, usable: Flag, like: Real) -> Real:
    return cast(where(usable, value, 0.0), like)


def _point(grid: Grid, v: Real, u: Real) -> tuple[Real, Real]:
    x, y, a, b, d, e, g, h, _, _ = grid
    w = fma(g, u, fma(h, v, 1.0))
    return y + divide(fma(d, u, e * v), w), x + divide(fma(a, u, b * v), w)


def position(grid: Grid, i: Real, j: Real, fmt: Option) -> tuple[Real, Real]:
    return _point(grid, minimum(i + 0.5, grid[ALL_DOWN]), minimum(j + 0.5, grid[ALL_ACROSS]))


def share(grid: Grid, like: Real) -> Real:
    return cast(1.0, like)


def _corners(grid: Grid) -> Row:
    zero = cast(0.0, grid[X])
    y1, x1 = _point(grid, zero, grid[ALL_ACROSS])
    y2, x2 = _point(grid, grid[ALL_DOWN], grid[ALL_ACROSS])
    y3, x3 = _point(grid, grid[ALL_DOWN], zero)
    return grid[X], grid[Y], x1, y1, x2, y2, x3, y3


def _rounding(grid: Grid, extent: Extent) -> Real:
    """A small divisor magnifies the rounding of its terms."""
    left, top, right, bottom = extent
    _, _, _, _, _, _, g, h, down, across = grid
    g, h = g * across, h * down
    growth = divide(1.0 + absolute(g) + absolute(h), minimum(1.0 + g + h, 1.0 + minimum(minimum(g, h), 0.0)))
    return _ROUNDING * (absolute(left) + absolute(top) + 1.0 + ((right - left) + (bottom - top)) * growth)


def envelope(grid: Grid) -> Extent:
    extent = quad_extent(_corners(grid))
    margin = _rounding(grid, extent)
    return extent[0] - margin, extent[1] - margin, extent[2] + margin, extent[3] + margin


def _in_crop(grid: Grid, x: Real, y: Real) -> tuple[Real, Real, Real]:
    """The column and row of a point, and a number that is positive on the quad's side of the horizon."""
    a, b, d, e, g, h = wide(grid[2]), wide(grid[3]), wide(grid[4]), wide(grid[5]), wide(grid[6]), wide(grid[7])
    x, y = x - wide(grid[X]), y - wide(grid[Y])
    w = (a - g * x) * (e - h * y) - (b - h * x) * (d - g * y)
    return divide(e * x - b * y, w), divide(a * y - d * x, w), w * (a * e - b * d)


def narrowed(span: Span, grid: Grid, window: Extent) -> Span:
    """All of `span` if the horizon crosses the window."""
    left, top, right, bottom = envelope(grid)
    margin = wide(_rounding(grid, (left, top, right, bottom)))
    x0, y0 = wide(maximum(window[0], left)) - margin, wide(maximum(window[1], top)) - margin
    x1, y1 = wide(minimum(window[2], right)) + margin, wide(minimum(window[3], bottom)) + margin
    u0, v0, w0 = _in_crop(grid, x0, y0)
    u1, v1, w1 = _in_crop(grid, x1, y0)
    u2, v2, w2 = _in_crop(grid, x1, y1)
    u3, v3, w3 = _in_crop(grid, x0, y1)
    first_j, first_i, end_j, end_i = quad_extent((u0, v0, u1, v1, u2, v2, u3, v3))
    bounded = minimum(minimum(w0, w1), minimum(w2, w3)) > 0.0
    return (
        _bound(first_i, bounded, span[FIRST_I], span[FIRST_I], span[END_I]),
        _bound(end_i, bounded, span[END_I], span[FIRST_I], span[END_I]),
        _bound(first_j, bounded, span[FIRST_J], span[FIRST_J], span[END_J]),
        _bound(end_j, bounded, span[END_J], span[FIRST_J], span[END_J]),
    )


def _bound(at: Real, bounded: Flag, otherwise: Real, low: Real, high: Real) -> Real:
    return where(bounded, clamp(cast(floor(at + 0.5), low), low, high), otherwise)


def in_bin(span: Span, grid: Grid, row: Real, column: Real) -> Span:
    return (
        maximum(span[FIRST_I], row), minimum(span[END_I], row + 1.0),
        maximum(span[FIRST_J], column), minimum(span[END_J], column + 1.0),
    )  # fmt: skip


def bin_of(grid: Grid, i: Real, j: Real) -> tuple[Real, Real]:
    return i, j


def span_of(grid: Grid, usable: Flag, height: Real, width: Real, ratio: Option) -> Span:
    zero, usable = cast(0.0, height), usable & (height > 0.0) & (width > 0.0)
    return zero, where(usable, grid[ALL_DOWN], zero), zero, where(usable, grid[ALL_ACROSS], zero)


_SUBSTITUTES = tuple(
    (getattr(roi, own.__name__), own) for own in (grid_of, position, share, envelope, narrowed, in_bin, bin_of, span_of)
)


def for_format(fmt: int) -> tuple[Any, ...]:
    """The substitutes with which to compile a kernel."""
    return _SUBSTITUTES if fmt == QUAD else ()
