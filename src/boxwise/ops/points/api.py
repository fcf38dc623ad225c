"""Which boxes hold which points, and the least box around some."""

from __future__ import annotations

from boxwise.core.arrays import (
    Array,
    Kind,
    broadcast_shapes,
    dense_as,
    spread,
    stored_dtype,
    then_cast,
    working_dtype,
)
from boxwise.core.checks import check_valid, real
from boxwise.core.formats import BOX3D
from boxwise.core.roles import Boxes, Data
from boxwise.geometry.shapes import SOLIDS, pairing
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_MAX_MARGIN = 1e30


@operator(points=Data(), boxes=Boxes())
def points_in_boxes(points: Kind, boxes: Array, *, margin: float = 0.0, fmt: str | None = None) -> Plan[Kind]:
    """Test each point against each box. A point on the outline is inside.

    Args:
        points: (..., P, 2) points; or (..., P, 3), for `box3d` boxes, whose height then counts too.
        boxes: (..., N, D) boxes. Their leading axes broadcast with those of `points`.
        margin: How far to move each side outwards first, or inwards if it is negative.
        fmt: The format of the boxes.

    Returns:
        (..., P, N) booleans. A point that is not finite is in no box. A box that is not finite, or has a negative
        side, holds no point.

    Example:
        >>> boxwise.points_in_boxes([[5, 5], [10, 2], [30, 2]], [[0, 0, 10, 10], [8, 0, 20, 4]]).tolist()
        [[True, False], [True, True], [False, False]]
    """
    return _plan_test("points.points_in_boxes", points, boxes, margin, fmt)


@operator(points=Data(), boxes=Boxes())
def locate_points(points: Kind, boxes: Array, *, margin: float = 0.0, fmt: str | None = None) -> Plan[Kind]:
    """Find the first box that holds each point, without the matrix of `points_in_boxes`.

    Args:
        points: As in `points_in_boxes`.
        boxes: As in `points_in_boxes`.
        margin: As in `points_in_boxes`.
        fmt: The format of the boxes.

    Returns:
        (..., P) int64: the lowest index of a box that holds the point, or -1.

    Example:
        >>> boxwise.locate_points([[1, 0, 0], [1, 0, 5]], [[9, 9, 0, 4, 2, 2, 0], [0, 0, 0, 4, 2, 2, 0]], fmt="box3d")
        array([ 1, -1])
    """
    return _plan_test("points.locate.locate_points", points, boxes, margin, fmt)


@operator(points=Data(), valid=Data(optional=True))
def min_area_box(points: Kind, *, valid: Array = None) -> Plan[Kind]:
    """Find the rotated rectangle of least area around each set of points. This has no gradient.

    Args:
        points: (..., K, 2) points, in any order.
        valid: (..., K) booleans that mark the real points of padded sets.

    Returns:
        (..., 5) `obb` boxes under the rule `le90`. A set of no points gives zeros, and one with a point that is not
        finite gives NaN.

    Example:
        >>> boxwise.min_area_box([[0, 0], [8, 0], [3, 1], [8, 2], [0, 2]])
        array([4., 1., 8., 2., 0.])
    """
    dtype = working_dtype(points)
    prepare, fit = dense_as(points, dtype), kernel("points.fit.min_area_box", points)

    def run(points: Array, valid: Array) -> Array:
        points = _checked(points, (2,), "(..., K, 2)")
        if valid is not None:
            shape = tuple(points.shape)[:-1]
            check_valid(valid, shape, "point")
            valid = spread(valid, shape, "bool")
        return fit(prepare(points), valid)

    return then_cast(run, dtype, stored_dtype(points))


def _checked(points: Array, widths: tuple[int, ...], allowed: str) -> Array:
    if points.ndim == 1 and points.shape[0] == 0:
        return points.reshape(0, 2)
    if points.ndim < 2 or points.shape[-1] not in widths:
        raise ValueError(f"points must have shape {allowed}, got {tuple(points.shape)}")
    return points


def _plan_test(name: str, points: Array, boxes: Array, margin: float, fmt: str | None) -> Plan[Array]:
    code, _, flat_shape, wide = pairing(fmt, boxes=boxes)
    if boxes.ndim < 2:
        raise ValueError(f"boxes must have shape (..., N, D), got {tuple(boxes.shape)}")
    growth, dtype = real("margin", margin, -_MAX_MARGIN, _MAX_MARGIN), working_dtype(points, boxes)
    widths = (2, 3) if code == BOX3D else (2,)
    allowed = "(..., P, 2) or (..., P, 3)" if code == BOX3D else "(..., P, 2), since only 'box3d' boxes have a z"
    prepare_points, prepare_boxes = dense_as(points, dtype, detach=True), dense_as(boxes, dtype, detach=True)
    test, has_lead = kernel(name, points, boxes, differentiable=False), points.ndim > 2 or boxes.ndim > 2

    def run(points: Array, boxes: Array) -> Array:
        points, boxes = prepare_points(_checked(points, widths, allowed)), prepare_boxes(boxes)
        if has_lead and points.shape[:-2] != boxes.shape[:-2]:
            lead = broadcast_shapes(points=points.shape[:-2], boxes=boxes.shape[:-2])
            points = spread(points, (*lead, *points.shape[-2:]), dtype)
            boxes = spread(boxes, (*lead, *boxes.shape[-2:]), dtype)
        return test(points, boxes, code, SOLIDS if points.shape[-1] == 3 else flat_shape, wide, growth)

    return run
