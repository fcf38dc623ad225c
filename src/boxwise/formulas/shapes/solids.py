"""Boxes in space that turn about z: a rectangle, then the centre and half side along z."""

from boxwise.formulas.boxes import Extent, Row
from boxwise.formulas.primitives import Option, Real, maximum, where
from boxwise.formulas.shape import Figure, Pulls, Triple
from boxwise.formulas.shapes import rectangles
from boxwise.formulas.shapes.upright import common_length, pull_span

FIELDS, SOLID, WORTH_SKIPPING = 8, True, True


def read(row: Row, fmt: Option) -> Figure:
    flat = rectangles.read(row, fmt)
    return flat[0], flat[1], flat[2], flat[3], flat[4], flat[5], row[2], 0.5 * maximum(row[5], 0.0)


def size(figure: Figure) -> Real:
    return rectangles.size(figure) * (2.0 * figure[7])


def shared(a: Figure, b: Figure) -> Real:
    return rectangles.shared(a, b) * common_length(b[6] - a[6], -a[7], a[7], -b[7], b[7])


def envelope(figure: Figure) -> Extent:
    return rectangles.envelope(figure)


def offset(a: Figure, b: Figure) -> Triple:
    return b[0] - a[0], b[1] - a[1], b[6] - a[6]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    low, high = rectangles.reach(figure)
    return (low[0], low[1], -figure[7]), (high[0], high[1], figure[7])


def sides(figure: Figure) -> tuple[Real, Real]:
    return rectangles.sides(figure)


def pull(row: Row, fmt: Option, a: Figure, b: Figure, pulls: Pulls) -> Row:
    on_shared, on_size, on_low, on_high, on_centre, on_aspect = pulls
    shift = b[6] - a[6]
    depth = common_length(shift, -a[7], a[7], -b[7], b[7])
    flat = (on_shared * depth, on_size * 2.0 * a[7], on_low, on_high, on_centre, on_aspect)
    on_x, on_y, on_w, on_h, on_angle = rectangles.frame_slopes(a, b, flat)
    on_common, on_length = on_shared * rectangles.shared(a, b), on_size * rectangles.size(a)
    on_z, on_depth = pull_span(shift, -a[7], a[7], -b[7], b[7], on_common, on_length, on_low[2], on_high[2])
    return on_x, on_y, on_z + on_centre[2], on_w, on_h, where(a[7] > 0.0, on_depth, 0.0), on_angle, row[7]
