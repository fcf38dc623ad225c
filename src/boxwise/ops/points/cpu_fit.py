"""The least rectangle around each set of points: Andrew's hull of the sorted points, then rotating calipers."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.ops.points.formula_fit import direction, fitted, is_smaller, turned
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import maximum, minimum, wide
from boxwise.spatial.cpu.boxes import ALL_VALID, as_images

_POINT_NS = 60


def _half_hull(points: np.ndarray, count: int, sign: float, hull: np.ndarray, first: int) -> int:
    """From `first` on, list the corners of least y from left to right; with a `sign` of -1, the others, backwards.

    Returns the end of the list. `points` are sorted by x.
    """
    end = first
    for k in range(count):
        at = k if sign > 0.0 else count - 1 - k
        x, y = points[at, 0], points[at, 1]
        if end > first and x == hull[end - 1, 0]:
            if sign * (y - hull[end - 1, 1]) >= 0.0:
                continue
            end -= 1
        while end > first + 1:
            dx, dy = hull[end - 1, 0] - hull[end - 2, 0], hull[end - 1, 1] - hull[end - 2, 1]
            if dx * (y - hull[end - 1, 1]) > dy * (x - hull[end - 1, 0]):
                break
            end -= 1
        hull[end, 0], hull[end, 1], end = x, y, end + 1
    return end


def _same_corner(hull: np.ndarray, i: int, j: int) -> bool:
    return hull[i, 0] == hull[j, 0] and hull[i, 1] == hull[j, 1]


def _hull(points: np.ndarray, count: int, hull: np.ndarray) -> int:
    """List the corners, each once, and return how many they are."""
    middle = _half_hull(points, count, 1.0, hull, 0)
    end = _half_hull(points, count, -1.0, hull, middle)
    if _same_corner(hull, middle - 1, middle):
        end -= 1
        for k in range(middle, end):
            hull[k, 0], hull[k, 1] = hull[k + 1, 0], hull[k + 1, 1]
    return end - (end > 1 and _same_corner(hull, 0, end - 1))


def _step(hull: np.ndarray, corners: int, i: int, j: int, dx: float, dy: float) -> tuple[float, float]:
    """From corner `i` to corner `j`, along (dx, dy) and across it. Either may be up to one round further on."""
    i, j = i - corners * (i >= corners), j - corners * (j >= corners)
    return turned(hull[j, 0] - hull[i, 0], hull[j, 1] - hull[i, 1], dx, dy)


def _extent(points: np.ndarray, count: int, x: float, y: float, cos: float, sin: float) -> Extent:
    left = top = wide(INFINITY)
    right = bottom = -left
    for k in range(count):
        u, v = turned(points[k, 0] - x, points[k, 1] - y, cos, sin)
        left, top, right, bottom = minimum(u, left), minimum(v, top), maximum(u, right), maximum(v, bottom)
    return left, top, right, bottom


def _best_direction(hull: np.ndarray, corners: int) -> tuple[float, float]:
    """As the edge goes round, so do the corners that lie furthest ahead of it, across from it and behind it."""
    cos, sin = wide(1.0), wide(0.0)
    left, top, right, bottom = _extent(hull, corners, hull[0, 0], hull[0, 1], cos, sin)
    best, ahead, across, behind = (right - left) * (bottom - top), 0, 0, 0
    for i in range(corners):
        dx, dy = _step(hull, corners, i, i + 1, wide(1.0), wide(0.0))
        if dx == 0.0:
            continue
        dx, dy = direction(dx, dy)
        ahead, last = maximum(ahead, i + 1), i + corners
        while ahead < last and _step(hull, corners, ahead, ahead + 1, dx, dy)[0] > 0.0:
            ahead += 1
        across = maximum(across, ahead)
        while across < last:
            forward, outward = _step(hull, corners, across, across + 1, dx, dy)
            if not outward > maximum(forward, 0.0):
                break
            across += 1
        behind = maximum(behind, across)
        while behind < last and _step(hull, corners, behind, behind + 1, dx, dy)[0] < 0.0:
            behind += 1
        area = _step(hull, corners, behind, ahead, dx, dy)[0] * maximum(_step(hull, corners, i, across, dx, dy)[1], 0.0)
        if is_smaller(area, best):
            best, cos, sin = area, dx, dy
    return cos, sin


def _fit(points: np.ndarray, valid: np.ndarray, order: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    own, hull = scratch[0], scratch[1]
    for item in range(len(points)):
        count, spoilt = 0, wide(0.0)
        for k in range(order.shape[1]):
            at = order[item, k]
            if len(valid) == 0 or valid[item, at]:
                own[count, 0], own[count, 1] = points[item, at, 0], points[item, at, 1]
                count, spoilt = count + 1, spoilt + own[count, 0] * 0.0 + own[count, 1] * 0.0
        frame = (spoilt, spoilt, spoilt, spoilt, spoilt)
        if count and spoilt == 0.0:
            cos, sin = _best_direction(hull, _hull(own, count, hull))
            x, y = hull[0, 0], hull[0, 1]
            frame = fitted(x, y, cos, sin, _extent(own, count, x, y, cos, sin), points[item, 0, 0])
        for column in range(5):
            out[item, column] = frame[column]


def _sort_and_fit(start: int, stop: int, points: np.ndarray, valid: np.ndarray, out: np.ndarray) -> None:
    own, scratch = points[start:stop], np.empty((2, 2 * points.shape[1], 2))
    compiled(_fit)(own, valid[start:stop], own[..., 0].argsort(), scratch, out[start:stop])


def min_area_box(points: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """(..., K, 2) points, and perhaps (..., K) booleans, to (..., 5) `obb` boxes."""
    lead, points = points.shape[:-2], as_images(points)
    sets, count, _ = points.shape
    out, valid = np.empty((sets, 5), points.dtype), ALL_VALID if valid is None else valid.reshape(sets, count)
    parallel(_sort_and_fit, sets, 200 + _POINT_NS * count, points, valid, out)
    return out.reshape(*lead, 5)
