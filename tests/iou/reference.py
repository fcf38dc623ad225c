"""Overlap by clipping polygons in exact rational arithmetic. Sines and cosines are good to 200 bits."""

import math
from fractions import Fraction

import mpmath
import numpy as np

from tests.references.boxes import both, corners, frame

MODES = ["iou", "iof", "giou", "diou", "ciou"]


def _exact_heading(angle, in_degrees):
    with mpmath.workprec(256):
        half_turns = mpmath.mpf(float(angle)) / (180 if in_degrees else mpmath.pi)
        values = mpmath.cospi(half_turns), mpmath.sinpi(half_turns)
        return tuple(Fraction(int(value * 2**200), 2**200) for value in values)


def _edges(points):
    return list(zip(points, points[1:] + points[:1], strict=True))


def _side(p, q, r):
    return (q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0])


def _signed_area(points):
    return sum(p[0] * q[1] - p[1] * q[0] for p, q in _edges(points)) / 2 if points else 0


def _cross(p, q, r, s):
    return _side(p, q, r) * _side(p, q, s) < 0 and _side(r, s, p) * _side(r, s, q) < 0


def polygon(box, fmt, exact=True):
    points = corners(box, fmt, Fraction, _exact_heading) if exact else corners(box, fmt)
    a, b, c, d = points
    if _cross(a, b, c, d) or _cross(b, c, d, a):
        return max([a, b, c, d], [a, c, b, d], [a, b, d, c], key=lambda order: abs(_signed_area(order)))
    return points


def area(points):
    return abs(_signed_area(points))


def _clipped(subject, window):
    """Sutherland-Hodgman, for a convex window of positive area. The signed area is right for any subject."""
    for p, q in _edges(window):
        kept = []
        for r, s in _edges(subject):
            here, there = _side(p, q, r), _side(p, q, s)
            if here >= 0:
                kept.append(r)
            if here * there < 0:
                t = here / (here - there)
                kept.append((r[0] + t * (s[0] - r[0]), r[1] + t * (s[1] - r[1])))
        subject = kept
    return subject


def shared_area(a, b):
    convex = len({_side(b[k - 2], b[k - 1], b[k]) > 0 for k in range(4)}) == 1
    total = 0
    for window in [b] if convex else [b[:3], [b[0], b[2], b[3]]]:
        winding = _signed_area(window)
        if winding:
            part = _signed_area(_clipped(a, window if winding > 0 else window[::-1]))
            total += part if winding > 0 else -part
    return abs(total)


def hull_area(points):
    """Andrew's monotone chain."""
    outline = []
    for order in sorted(set(points)), sorted(set(points), reverse=True):
        chain = []
        for point in order:
            while len(chain) > 1 and _side(chain[-2], chain[-1], point) <= 0:
                chain.pop()
            chain.append(point)
        outline += chain[:-1]
    return area(outline)


def _area_along(box, fmt, points, exact):
    """The area of the least rectangle around `points` that has the axes of `box`."""
    angle, in_degrees = float(frame(box, fmt)[4]), "deg" in fmt
    turn = math.radians(angle) if in_degrees else angle
    cos, sin = _exact_heading(angle, in_degrees) if exact else (math.cos(turn), math.sin(turn))
    along, beside = [x * cos + y * sin for x, y in points], [y * cos - x * sin for x, y in points]
    return (max(along) - min(along)) * (max(beside) - min(beside))


def _aspect(box, fmt, points):
    if fmt != "quad":
        return math.atan2(*frame(box, fmt)[2:4])
    p = np.array(points, float)
    return math.atan2(np.hypot(*(p[1] - p[0] + p[2] - p[3])), np.hypot(*(p[2] - p[1] + p[3] - p[0])))


def _gaussian(points):
    """The mean and the covariance of a polygon's area, by Green's theorem."""
    x0, y0 = points[0]
    edges = _edges([(x - x0, y - y0) for x, y in points])
    weights = [(p[0] * q[1] - p[1] * q[0]) / _signed_area(points) for p, q in edges]
    mean = [sum(w * (p[k] + q[k]) for w, (p, q) in zip(weights, edges, strict=True)) / 6 for k in (0, 1)]

    def covariance(i, j):
        terms = [2 * p[i] * p[j] + p[i] * q[j] + q[i] * p[j] + 2 * q[i] * q[j] for p, q in edges]
        return sum(w * term for w, term in zip(weights, terms, strict=True)) / 24 - mean[i] * mean[j]

    return (mean[0] + x0, mean[1] + y0), (covariance(0, 0), covariance(1, 1), covariance(0, 1))


def probiou(p, q, spans=None):
    """As the paper has it, in rationals up to the logarithm. `spans` are the two boxes' ends along z."""
    p, q = ([(Fraction(x), Fraction(y)) for x, y in points] for points in (p, q))
    ((x1, y1), (a1, b1, c1)), ((x2, y2), (a2, b2, c2)) = _gaussian(p), _gaussian(q)
    a, b, c, dx, dy = a1 + a2, b1 + b2, c1 + c2, x1 - x2, y1 - y2
    apart = (a * dy**2 + b * dx**2 - 2 * c * dx * dy) / (4 * (a * b - c**2))
    unlike = (a * b - c**2) ** 2 / (16 * (a1 * b1 - c1**2) * (a2 * b2 - c2**2))
    if spans:
        (z1, v1), (z2, v2) = (((low + high) / 2, (high - low) ** 2 / 12) for low, high in spans)
        apart, unlike = apart + (z1 - z2) ** 2 / (4 * (v1 + v2)), unlike * (v1 + v2) ** 2 / (4 * v1 * v2)
    return 1 - math.sqrt(-math.expm1(-apart - math.log1p(unlike - 1) / 4))


def overlap(a, b, fmt, mode="iou", solid=False, exact=True):
    a_fmt, b_fmt = both(fmt)
    p, q = polygon(a, a_fmt, exact), polygon(b, b_fmt, exact)
    size_a, size_b, shared = area(p), area(q), shared_area(p, q)
    axes = [([point[k] for point in p], [point[k] for point in q]) for k in (0, 1)]
    if solid:
        za, zb = ([Fraction(float(box[2])) + k * Fraction(float(box[5])) / 2 for k in (-1, 1)] for box in (a, b))
        size_a, size_b = size_a * (za[1] - za[0]), size_b * (zb[1] - zb[0])
        shared *= max(min(za[1], zb[1]) - max(za[0], zb[0]), 0)
        axes.append((za, zb))
    union = size_a + size_b - shared
    if mode == "probiou":
        return probiou(p, q, axes[2] if solid else None) if size_a and size_b else 0.0
    whole = {"iof": size_a, "ios": min(size_a, size_b), "intersection": 1}.get(mode, union)
    value = float(shared / whole) if shared else 0.0
    sides = [max(u + v) - min(u + v) for u, v in axes]
    if mode == "giou":
        if "quad" in (a_fmt, b_fmt):
            enclosure = hull_area(p + q)
        else:
            enclosure = min(_area_along(a, a_fmt, p + q, exact), _area_along(b, b_fmt, p + q, exact))
        enclosure *= sides[2] if solid else 1
        value -= float(1 - union / enclosure) if enclosure else 0
    if mode in ("diou", "ciou"):
        unlike = 4 / math.pi**2 * (_aspect(a, a_fmt, p) - _aspect(b, b_fmt, q)) ** 2
        if mode == "ciou" and unlike:
            value -= unlike**2 / (1 - value + unlike)
        value -= float(sum(((sum(u) - sum(v)) / len(u)) ** 2 for u, v in axes) / sum(side**2 for side in sides))
    return value


def paired(a, b, fmt, **options):
    return np.array([overlap(p, q, fmt, **options) for p, q in zip(a, b, strict=True)])


def matrix(a, b, fmt, **options):
    """In float64 rather than exactly, for speed; that is ample for boxes in general position."""
    return np.array([[overlap(p, q, fmt, exact=False, **options) for q in b] for p in a]).reshape(len(a), len(b))
