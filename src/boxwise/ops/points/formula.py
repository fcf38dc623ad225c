"""The figure that points are tested against, and the cells by which `locate_points` finds it.

A cell's sides are powers of two, known by their exponent as a float32 stores it. Scaling by one is exact, so a point
between two others never falls in a cell outside theirs.
"""

from typing import Any

from boxwise.core.formats import QUAD
from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN, Extent, Row, frame_of, wide_row
from boxwise.geometry.rounding import quick_clamp
from boxwise.geometry.shape import Figure, Triple
from boxwise.runtime.primitives import (
    Flag,
    Option,
    Real,
    absolute,
    bits_of,
    cast,
    floor,
    from_bits,
    maximum,
    minimum,
    where,
    wide,
)
from boxwise.spatial.curve import Whole

Scales = Any
"""The cells in one unit of x, and in one of y."""

_TOP_LEVEL = 253
"""From this exponent on, one cell is the whole plane."""
LEVELS = 256

_MANTISSA, _PER_MANTISSA = 2.0**23, 2.0**-23
_LAST_CELL = 2.0**61
_OF_SIDES, _OF_ENDS, _LEAST = 2.0**-18, 2.0**-50, 2.0**-120  # bound the rounding of `holds`, and of an envelope
_MIX_X, _MIX_Y, _MIX_LEVEL = 0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9


def region(row: Row, fmt: Option) -> Figure:
    """The figure of a box: NaN, which holds nothing, if a side is negative."""
    first = row[0]
    if fmt != QUAD:
        _, _, w, h, _ = frame_of(row, fmt)
        shortest = minimum(w, h)
        if shape.SOLID:
            shortest = minimum(shortest, row[5])
        first = where(shortest < 0.0, NAN, first)
    return shape.read((first, row[1], row[2], row[3], row[4], row[5], row[6], row[7]), fmt)


def holds(figure: Figure, point: Triple, margin: Real) -> Flag:
    return shape.contains(figure, point, margin, True)


def footprint(figure: Figure, margin: Real) -> Extent:
    """In float64, an upright box around every point that the figure `holds`. NaN if the figure is."""
    left, top, right, bottom = shape.envelope(wide_row(figure))
    grown = 1.5 * maximum(cast(margin, left), 0.0) + _OF_SIDES * ((right - left) + (bottom - top)) + _LEAST
    across = grown + _OF_ENDS * absolute(left) + _OF_ENDS * absolute(right)
    down = grown + _OF_ENDS * absolute(top) + _OF_ENDS * absolute(bottom)
    return left - across, top - down, right + across, bottom + down


def is_somewhere(extent: Extent) -> Flag:
    return (extent[0] <= extent[2]) & (extent[1] <= extent[3])


def exponents(extent: Extent, like: Whole) -> tuple[Whole, Whole]:
    """Those of the smallest cell that is wider and higher than an extent that is not NaN."""
    left, top, right, bottom = extent
    across, down = bits_of(right - left), bits_of(bottom - top)
    return cast(floor(across * _PER_MANTISSA), like), cast(floor(down * _PER_MANTISSA), like)


def scale_of(exponent: Whole) -> Real:
    return from_bits(_MANTISSA * quick_clamp(wide(_TOP_LEVEL - exponent), 0.0, 253.0))


def level_of(across: Whole, down: Whole, stretch: Whole) -> Whole:
    """The first level whose cells hold those `exponents`. Cells are 2 to the power `stretch` times as wide as high."""
    return minimum(maximum(across, down + stretch), _TOP_LEVEL)


def scales_of(level: Whole, stretch: Whole, split: Real) -> Scales:
    """For the cells of a level, each cut into `split` × `split`, a power of two."""
    return split * scale_of(level), split * scale_of(where(level < _TOP_LEVEL, level - stretch, _TOP_LEVEL))


def cell_of(at: Real, scale: Real, like: Whole) -> Whole:
    scaled = wide(at) * scale
    return cast(floor(quick_clamp(where(scaled == scaled, scaled, 0.0), -_LAST_CELL, _LAST_CELL)), like)


def cell_bucket(column: Whole, row: Whole, level: Whole, buckets: Whole) -> Whole:
    """The hash of a cell. `buckets` is a power of two."""
    mixed = (column * _MIX_X) ^ (row * _MIX_Y) ^ (level * _MIX_LEVEL)
    return (((mixed ^ (mixed >> 32)) * _MIX_X) >> 28) & (buckets - 1)


def bucket_of(x: Real, y: Real, level: Whole, scales: Scales, buckets: Whole) -> Whole:
    return cell_bucket(cell_of(x, scales[0], level), cell_of(y, scales[1], level), level, buckets)


def bucket_count(boxes: int) -> int:
    """For an image of so many boxes, which have two or three cells each."""
    return max(4 << boxes.bit_length(), 1024 if boxes > 16 else 1)
