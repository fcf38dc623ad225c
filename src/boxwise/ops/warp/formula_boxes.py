"""Take one box through a matrix, and find how much of it shows. All in float64."""

from boxwise.core.formats import OBB, QUAD
from boxwise.geometry.angles import RIGHT_ANGLE
from boxwise.geometry.boxes import (
    NAN,
    Extent,
    Frame,
    Row,
    change_unit,
    corners_of,
    extent_row,
    frame_of,
    frame_row,
    heading,
    is_finite,
    length,
    quad_extent,
    row_like,
    signed_area,
    untangled,
    wide_row,
)
from boxwise.geometry.rounding import clamp
from boxwise.ops.boxes.formula import least_rectangle, without_negative_sides
from boxwise.ops.warp.formula import Matrix, Size, depth, is_regular, jacobian, mapped
from boxwise.runtime.primitives import (
    Flag,
    Option,
    Real,
    absolute,
    arctan2,
    cast,
    divide,
    floor,
    maximum,
    minimum,
    where,
)

_SIMILAR = 2.0**-20  # a matrix of float32 is a similarity only to within its rounding
_NOISE = 2.0**-30


def anywhere(test: Flag) -> Flag:
    """Whether a test holds for any of the boxes in hand. The GPU has a block of them, and its own such function."""
    return test


def _mapped_quad(matrix: Matrix, quad: Row) -> Row:
    x0, y0 = mapped(matrix, quad[0], quad[1])
    x1, y1 = mapped(matrix, quad[2], quad[3])
    x2, y2 = mapped(matrix, quad[4], quad[5])
    x3, y3 = mapped(matrix, quad[6], quad[7])
    return x0, y0, x1, y1, x2, y2, x3, y3


def _has_image(matrix: Matrix, quad: Row) -> Flag:
    """A quad across the horizon goes to two parts without end."""
    w0, w1 = depth(matrix, quad[0], quad[1]), depth(matrix, quad[2], quad[3])
    w2, w3 = depth(matrix, quad[4], quad[5]), depth(matrix, quad[6], quad[7])
    least, most = minimum(minimum(w0, w1), minimum(w2, w3)), maximum(maximum(w0, w1), maximum(w2, w3))
    return ((least > 0.0) | (most < 0.0)) & is_regular(matrix) & is_finite(quad)


def _outline(box: Row, fmt: Option) -> Row:
    if fmt != QUAD:
        box = corners_of(without_negative_sides(box, fmt), fmt)
    return box


def _fitted(quad: Row, heading_x: Real, heading_y: Real, fmt: Option) -> Frame:
    """The least rectangle around a quad. Its w side is that which lies nearest to a heading."""
    x, y, w, h, tilt = least_rectangle(quad)
    quarters = floor((arctan2(heading_y, heading_x) - tilt) * (1 / RIGHT_ANGLE) + 0.5)
    odd = quarters != 2.0 * floor(0.5 * quarters)
    return x, y, where(odd, h, w), where(odd, w, h), change_unit(tilt + quarters * RIGHT_ANGLE, OBB, fmt)


def _mapped_frame(matrix: Matrix, frame: Frame, quad: Row, fmt: Option) -> Frame:
    """A rotated box, given the `quad` that it becomes. Its w side follows the image of its w side."""
    x, y, w, h, angle = frame
    ux, uy, vx, vy = jacobian(matrix, x, y)
    hand, scale = where(ux * vy < uy * vx, -1.0, cast(1.0, x)), length(ux, uy)
    bent = absolute(vx + hand * uy) + absolute(vy - hand * ux) > _SIMILAR * scale
    bent = bent | (matrix[6] != 0.0) | (matrix[7] != 0.0)
    x, y = mapped(matrix, x, y)
    w, h, turned = w * scale, h * scale, hand * angle + change_unit(arctan2(uy, ux), OBB, fmt)
    if anywhere(bent):
        cos, sin = heading(angle, fmt)
        fit_x, fit_y, fit_w, fit_h, tilt = _fitted(quad, ux * cos + vx * sin, uy * cos + vy * sin, fmt)
        x, y, w, h = where(bent, fit_x, x), where(bent, fit_y, y), where(bent, fit_w, w), where(bent, fit_h, h)
        turned = where(bent, tilt, turned)
    return x, y, w, h, turned


def transformed(row: Row, matrix: Matrix, fmt: Option) -> Row:
    """The box in its own format and precision, or NaN if it has no image."""
    box = wide_row(row)
    outline = _outline(box, fmt)
    result = _mapped_quad(matrix, outline)
    if fmt < OBB:
        result = extent_row(quad_extent(result), fmt)
    elif fmt != QUAD:
        result = frame_row(_mapped_frame(matrix, frame_of(box, fmt), result, fmt), fmt, box)
    keep = where(_has_image(matrix, outline), cast(1.0, box[0]), NAN)
    a, b, c, d, e, f, g, h = result
    return row_like((keep * a, keep * b, keep * c, keep * d, keep * e, keep * f, keep * g, keep * h), row[0])


def _crossings(start: Real, step: Real, limit: Real) -> tuple[Real, Real]:
    """When, from 0 to 1, a segment enters [0, limit] along one axis, and when it leaves."""
    one, other = clamp(divide(0.0 - start, step), 0.0, 1.0), clamp(divide(limit - start, step), 0.0, 1.0)
    return minimum(one, other), maximum(one, other)


def _clamped_path(x0: Real, y0: Real, x1: Real, y1: Real, size: Size) -> Row:
    """A segment with each of its points clamped into an image: a path that bends twice at most."""
    height, width = size
    dx, dy = x1 - x0, y1 - y0
    x_in, x_out = _crossings(x0, dx, width)
    y_in, y_out = _crossings(y0, dy, height)
    inside, outside = maximum(x_in, y_in), minimum(x_out, y_out)
    s, t = minimum(inside, outside), maximum(inside, outside)
    return (
        clamp(x0, 0.0, width), clamp(y0, 0.0, height), clamp(x0 + s * dx, 0.0, width), clamp(y0 + s * dy, 0.0, height),
        clamp(x0 + t * dx, 0.0, width), clamp(y0 + t * dy, 0.0, height), clamp(x1, 0.0, width), clamp(y1, 0.0, height),
    )  # fmt: skip


def _area_under(start_x: Real, start_y: Real, end_x: Real, end_y: Real, size: Size) -> Real:
    x0, y0, x1, y1, x2, y2, x3, y3 = _clamped_path(start_x, start_y, end_x, end_y, size)
    return 0.5 * ((x1 - x0) * (y0 + y1) + (x2 - x1) * (y1 + y2) + (x3 - x2) * (y2 + y3))


def _shown_area(outline: Row, matrix: Matrix, size: Size, output: Size) -> Real:
    """An outline that is clamped into a rectangle encloses just the part that lay within that."""
    x0, y0, x1, y1, x2, y2, x3, y3 = outline
    area = cast(0.0, x0)
    for _ in range(4):
        u0, v0, u1, v1, u2, v2, u3, v3 = _mapped_quad(matrix, _clamped_path(x0, y0, x1, y1, size))
        area += _area_under(u0, v0, u1, v1, output) + _area_under(u1, v1, u2, v2, output)
        area += _area_under(u2, v2, u3, v3, output)
        x0, y0, x1, y1, x2, y2, x3, y3 = x1, y1, x2, y2, x3, y3, x0, y0
    return area


def _is_within(extent: Extent, size: Size) -> Flag:
    return (minimum(extent[0], extent[1]) >= 0.0) & (extent[2] <= size[1]) & (extent[3] <= size[0])


def visible_share(row: Row, matrix: Matrix, size: Size, output: Size, fmt: Option) -> Real:
    """The share of a box's exact image that lies both on the picture that it came with and on the output."""
    outline = untangled(_outline(wide_row(row), fmt))
    moved = _mapped_quad(matrix, outline)
    extent = quad_extent(moved)
    shows = (minimum(extent[2], extent[3]) > 0.0) & (extent[0] < output[1]) & (extent[1] < output[0])
    shows = shows & _has_image(matrix, outline) & (signed_area(outline) != 0.0)
    whole = _is_within(quad_extent(outline), size) & _is_within(extent, output)
    share = where(shows & whole, cast(1.0, extent[0]), 0.0)
    cut = shows & (share == 0.0)
    if anywhere(cut):
        share = where(cut, absolute(divide(_shown_area(outline, matrix, size, output), signed_area(moved))), share)
    return where((share > _NOISE) & (share < 2.0), where(share > 1.0 - _NOISE, 1.0, share), 0.0)
