"""The calls of the sweep that take points."""

from functools import partial

import numpy as np

import boxwise
from benchmarks.harness.rows import get, put
from benchmarks.sweep import layouts
from benchmarks.sweep.cases import Case
from tests.points import reference

OUTLINES = {
    "cloud": lambda rng, shape: rng.normal(0, 30, shape) + 1j * rng.normal(0, 10, shape),
    "circle": lambda rng, shape: 100 * np.exp(2j * np.pi * rng.random(shape)),
}
"""Sets of points, as complex numbers. Nearly all of a circle's are corners of their hull."""


def _scene(layout, points, boxes):
    """Points about the centres of boxes, of which some lie in them."""
    rng, frames = np.random.default_rng(0), layouts.boxes(layout, boxes)
    owners = frames.take(rng.integers(0, boxes, points), 0)
    return owners[:, :2] + (rng.random((points, 2), np.float32) - 0.5) * 1.5 * owners[:, 2:4], frames


def points_in_boxes(layout, count, device, points=None, boxes=None):
    spots, frames = _scene(layout, points or count, boxes or count)

    def check(matrix):
        for j in int(get(matrix[-1]).argmax()), len(frames) - 1:
            assert bool(matrix[-1, j]) == reference.holds(frames[j], "obb", spots[-1])

    ours = partial(boxwise.points_in_boxes, put(spots, device), put(frames, device), fmt="obb")
    return Case(ours, check, {}, lambda matrix: len(spots) * len(frames))


def locate_points(layout, count, device, points=None, boxes=None):
    spots, frames = (put(part, device) for part in _scene(layout, points or count, boxes or count))

    def check(found):
        inside = get(boxwise.points_in_boxes(spots[-4:], frames, fmt="obb"))
        np.testing.assert_array_equal(get(found[-4:]), reference.first_of(inside))

    return Case(partial(boxwise.locate_points, spots, frames, fmt="obb"), check, {}, lambda found: count)


def min_area_box(outline, count, device, each=None):
    """One set of `count` points, or as many in sets of `each`."""
    spots = OUTLINES[outline](np.random.default_rng(0), (count // each, each) if each else (1, count))
    points = np.float32(np.stack([spots.real, spots.imag], -1))
    given = put(points, device)

    def check(boxes):
        if points.shape[1] <= 30:
            reference.assert_least_box(get(boxes[-1]), points[-1], 1e-3)
        assert boxwise.points_in_boxes(given[-1], boxes[-1:], margin=1e-3, fmt="obb").all()
        assert float(boxes[-1, 2] * boxes[-1, 3]) <= np.ptp(points[-1, :, 0]) * np.ptp(points[-1, :, 1]) * 1.0001

    return Case(partial(boxwise.min_area_box, given), check, {}, lambda boxes: count)
