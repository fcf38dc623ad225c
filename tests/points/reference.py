"""Points against corners, and the least rectangle by trying every pair of points."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.iou.reference import polygon
from tests.references.boxes import frame


def _in_triangle(point, *corners):
    """Exactly, outline included. The triangle may be flat."""
    sides = [
        (q[0] - p[0]) * (point[1] - p[1]) - (q[1] - p[1]) * (point[0] - p[0])
        for p, q in zip(corners, corners[1:] + corners[:1], strict=True)
    ]
    in_envelope = all(min(c[k] for c in corners) <= point[k] <= max(c[k] for c in corners) for k in (0, 1))
    return in_envelope and (min(sides) >= 0 or max(sides) <= 0)


def _in_quad(point, a, b, c, d):
    """A quad is two triangles, on the diagonal that lies inside it: that with which they cover the least area."""

    def area(p, q, r):
        return abs((q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0]))

    first, second = area(a, b, c) + area(a, c, d), area(b, c, d) + area(b, d, a)
    by_ac = _in_triangle(point, a, b, c) or _in_triangle(point, a, c, d)
    by_bd = _in_triangle(point, b, c, d) or _in_triangle(point, b, d, a)
    return by_ac if first < second else by_bd if second < first else by_ac and by_bd


def _edge_distance(point, p, q):
    """Along the edge or across it, whichever is more."""
    edge, offset = complex(q[0] - p[0], q[1] - p[1]), complex(point[0] - p[0], point[1] - p[1])
    if not edge:
        return abs(offset)
    seen = offset / edge * abs(edge)
    return max(abs(seen.imag), -seen.real, seen.real - abs(edge))


def holds(box, fmt, point, margin=0.0):
    if not np.isfinite([*box, *point]).all():
        return False
    box, point = [float(value) for value in box], [float(value) for value in point]
    if fmt == "quad":
        corners = polygon(box, fmt)
        inside = _in_quad([Fraction(value) for value in point], *corners)
        nearest = min(_edge_distance(point, corners[k - 1], corners[k]) for k in range(4))
        return inside if margin == 0 else inside or nearest <= margin if margin > 0 else inside and nearest >= -margin
    x, y, w, h, angle = frame(box, fmt)
    turn = 1j ** (int(angle) // 90) if "deg" in fmt and angle % 90 == 0 else None
    angle = math.radians(angle) if "deg" in fmt else angle
    seen = complex(point[0] - x, point[1] - y) / (turn or complex(math.cos(angle), math.sin(angle)))
    spans = [(seen.real, w), (seen.imag, h), *([(point[2] - box[2], box[5])] if len(point) == 3 else [])]
    return all(side >= 0 and abs(at) <= side / 2 + margin for at, side in spans)


def matrix(points, boxes, fmt, margin=0.0):
    inside = [[holds(box, fmt, point, margin) for box in boxes] for point in points]
    return np.array(inside, bool).reshape(len(points), len(boxes))


def first_of(inside):
    """The first true column of each row, or -1."""
    padded = np.concatenate([inside, np.ones((*inside.shape[:-1], 1), bool)], -1).argmax(-1)
    return np.where(padded < inside.shape[-1], padded, -1)


def least_area(points):
    spots = np.float64(points) @ [1, 1j]
    spots = spots - spots[0]
    turns = [1, *((p - q) / abs(p - q) for p, q in itertools.combinations(spots, 2) if p != q)]
    seen = spots / np.array(turns)[:, None]
    return (np.ptp(seen.real, axis=1) * np.ptp(seen.imag, axis=1)).min()


def assert_least_box(box, points, tolerance):
    """`box` is in `le90`, holds the points, and has the least area, all within `tolerance` of a length."""
    _, _, w, h, angle = box
    assert w >= h >= 0
    assert -box.dtype.type(np.pi / 2) <= angle < box.dtype.type(np.pi / 2)
    assert matrix(points, [box], "obb", tolerance).all()
    assert abs(float(w) * float(h) - least_area(points)) <= tolerance * (w + h)
