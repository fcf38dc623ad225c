"""Boxes for the shapes that label files hold: turned rectangles, and polygons of any number of points."""

import itertools

import numpy as np

from boxwise import convert

FULL_TURN = 6.284
"""In radians, rounded up as a file may round it."""

_CHUNK = 1 << 16  # points at a time, which keeps the working arrays in the processor's cache


def turned_corners(boxes: np.ndarray, fmt: str) -> np.ndarray:
    """Return the quads of (N, 5) rotated boxes. They are rounded, so that a right angle leaves a box upright."""
    return convert(boxes, fmt, "quad").round(9) + 0.0


def unevenness(quads: np.ndarray) -> np.ndarray:
    """Return how far (N, 8) quads are from parallelograms, as a share of their size. Stretching keeps it at 0."""
    a, b, c, d = quads.reshape(-1, 4, 2).transpose(1, 0, 2)
    size = np.maximum(np.hypot(*(a - c).T), np.hypot(*(b - d).T))
    return np.hypot(*(a + c - b - d).T) / np.maximum(size, np.finfo(np.float32).tiny)


def enclose(points: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a quad and an upright `xywh` box for each polygon.

    `points` is (P, 2), and polygon i takes the next `counts[i]` of them, at least one. A polygon of four corners is its
    own quad, whether or not its ring is closed. Any other gets the rectangle of least area around it.
    """
    ends = np.cumsum(counts)
    starts = ends - counts
    low = np.minimum.reduceat(points, starts)
    xywh = np.hstack([low, np.maximum.reduceat(points, starts) - low])
    quads = np.empty((len(counts), 8))
    own = (counts == 4) | ((counts == 5) & (points[starts] == points[ends - 1]).all(1))
    quads[own] = points[starts[own, None] + np.arange(4)].reshape(-1, 8)

    rows, points, counts = np.flatnonzero(~own), points[np.repeat(~own, counts)], counts[~own]
    starts = np.append(0, np.cumsum(counts))
    cuts = np.append(np.unique(starts[:-1] // _CHUNK, return_index=True)[1], len(rows))
    for first, last in itertools.pairwise(cuts):
        quads[rows[first:last]] = _least_rectangles(points[starts[first] : starts[last]], counts[first:last])
    return quads, xywh


def _lower_hull(points: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last point of each edge of the polygons' lower hulls. Points are sorted and distinct."""
    kept = active = np.arange(len(points))
    is_kept = np.ones(len(points), bool)
    while len(active):
        (dx, dy), owner = np.diff(points[active], axis=0).T, owners[active]
        dents = 1 + np.flatnonzero((owner[:-2] == owner[2:]) & (dx[:-1] * dy[1:] <= dy[:-1] * dx[1:]))
        is_kept[active[dents]] = False
        active = active[is_kept[active] & np.isin(owner, owner[dents], kind="table")]
    kept = kept[is_kept]
    joined = owners[kept[:-1]] == owners[kept[1:]]
    return kept[:-1][joined], kept[1:][joined]


def _least_rectangles(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rotating calipers: the least rectangle has a side along an edge of the convex hull."""
    quads = np.tile(points[np.cumsum(counts) - counts], 4)  # stays for a polygon that is a single point
    owners = np.repeat(np.arange(len(counts)), counts)
    points = points[np.lexsort((points[:, 1], points[:, 0], owners))]
    distinct = np.append(True, np.diff(points, axis=0).any(1) | (np.diff(owners) != 0))
    points, owners = points[distinct], owners[distinct]
    lower, upper = _lower_hull(points, owners), _lower_hull(-points[::-1], owners[::-1])
    first, last = np.hstack([lower, len(points) - 1 - np.array(upper)])

    # Edges sorted by polygon and then by direction let one search find the farthest corner in any direction.
    steps = points[last] - points[first]
    angles = np.arctan2(steps[:, 1], steps[:, 0]) % (2 * np.pi)
    order = np.argsort(keys := 8 * owners[first] + angles)
    keys, angles, steps, origins, owners = (
        keys[order],
        angles[order],
        steps[order],
        points[first[order]],
        owners[first[order]],
    )
    along = steps / np.hypot(*steps.T)[:, None]
    across = along[:, ::-1] * [-1, 1]

    def reach(quarters: int, axis: np.ndarray) -> np.ndarray:
        at = np.searchsorted(keys, 8 * owners + (angles + quarters * np.pi / 2) % (2 * np.pi))
        at = np.where(at < np.searchsorted(owners, owners, "right"), at, np.searchsorted(owners, owners))
        return ((origins[at] - origins) * axis).sum(1, keepdims=True)

    front, depth, back = reach(1, along), reach(2, across), reach(3, along)
    best = np.lexsort((((front - back) * depth)[:, 0], owners))[np.unique(owners, return_index=True)[1]]
    near = [(origins + end * along)[best] for end in (back, front)]
    quads[owners[best]] = np.hstack([*near, *(corner + (depth * across)[best] for corner in near[::-1])])
    return quads
