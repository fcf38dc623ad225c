"""A detector that is never wrong, but sees only its tile."""

import numpy as np

import boxwise


class Coordinates:
    """A lazy scene, each of whose pixels holds its own x and y, counted from 1."""

    def __init__(self, height, width):
        self.shape = height, width, 2

    def __getitem__(self, window):
        y, x = (np.arange(span.start + 1, span.stop + 1, dtype=np.uint16) for span in window)
        return np.stack(np.broadcast_arrays(x, y[:, None]), -1)


def clipped(points, sides):
    """Sutherland and Hodgman's clipping, to the rectangle from the origin to `sides`."""
    for axis, limit, sign in (0, 0, 1), (1, 0, 1), (0, sides[0], -1), (1, sides[1], -1):
        kept = []
        for p, q in zip(points, [*points[1:], *points[:1]], strict=True):
            a, b = sign * (p[axis] - limit), sign * (q[axis] - limit)
            kept += [p] * int(a >= 0) + ([p + (q - p) * a / (a - b)] if a * b < 0 else [])
        points = kept
    return np.array(points)


def perfect_detector(truth, rng, noise=0.0):
    """For `Coordinates`. It gives the least rectangle around what shows of each object, and any score."""

    def in_tile(tile):
        quads = truth.quads.reshape(-1, 4, 2) - (tile[0, 0] - 1)
        sides = np.count_nonzero(tile[0, :, 0]), np.count_nonzero(tile[:, 0, 0])
        boxes, classes = [], []
        for row in np.flatnonzero(((quads.max(1) > 0) & (quads.min(1) < sides)).all(1)):
            if len(points := clipped(list(quads[row]), sides)) > 2:
                boxes.append(boxwise.min_area_box(points + rng.normal(0, noise, points.shape)))
                classes.append(truth.class_index[row])
        return boxes, rng.uniform(0.5, 1, len(boxes)), classes

    return lambda tiles: [in_tile(tile) for tile in tiles]
