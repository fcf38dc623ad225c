"""The inputs of the sweep, at any size. A scene grows with its boxes, so that each keeps as many neighbours."""

import functools
import math

import numpy as np

from benchmarks import inputs

_harbour = functools.cache(inputs.harbour)


@functools.cache
def _anchors():
    return np.random.default_rng(0).permutation(inputs.anchors())


def _shuffled_anchors(count):
    """Some of one image's anchors, or those of several images side by side."""
    return inputs.tiled(_anchors(), count)[np.random.default_rng(0).permutation(count)]


def _clusters(count):
    return inputs.clusters(count, 25 * count**0.5)[0]


def _cells(count, across, pitch, sides):
    """Upright boxes in rows of `across`."""
    boxes = np.zeros((count, 5), np.float32)
    rows, columns = np.divmod(np.arange(count), across)
    boxes[:, 0], boxes[:, 1], boxes[:, 2:4] = pitch[0] * columns, pitch[1] * rows, sides
    return boxes


def _grid(count):
    return _cells(count, math.isqrt(count - 1) + 1, (12, 12), (10, 10))


def _text(count):
    """Lines of 600 × 12, 14 apart, in as many columns as fill a square."""
    return _cells(count, math.isqrt(count * 14 // 640) + 1, (640, 14), (600, 12))


def _road(count, heading, bend=0.0):
    """A car of 4 × 2 every 3 along a road that is 20 wide, and turns by `bend` from end to end."""
    headings = heading + bend * np.linspace(0, 1, count)
    along, boxes = np.exp(1j * headings), np.empty((count, 5), np.float32)
    centres = 3 * along.cumsum()
    centres += 1j * along * np.random.default_rng(0).uniform(-10, 10, count) - centres[count // 2]
    boxes[:, 0], boxes[:, 1], boxes[:, 2:4], boxes[:, 4] = centres.real, centres.imag, (4, 2), headings
    return boxes


def _shifted_classes(count):
    """80 classes, each moved along the diagonal to a place of its own, as callers of a plain NMS do."""
    boxes = _clusters(count)
    classes = np.random.default_rng(0).integers(0, 80, -(-count // 20)).repeat(20)[:count]
    boxes[:, :2] += classes[:, None] * (boxes[:, :2].max() + 200)
    return boxes


SCENES = {
    "grid": _grid,
    "vertical road": lambda count: _road(count, np.pi / 2),
    "horizontal road": lambda count: _road(count, 0),
    "diagonal road": lambda count: _road(count, np.pi / 4),
    "oblique road": lambda count: _road(count, -0.4),
    "curved road": lambda count: _road(count, 0.3, 5),
    "lines of text": _text,
    "one column of text": lambda count: _cells(count, 1, (0, 14), (600, 12)),
    "shifted classes": _shifted_classes,
}
"""Layouts that are thin, or whose boxes are: the hard ones for a spatial index."""
LAYOUTS = {
    "scatter": lambda count: inputs.scatter(count, 32 * count**0.5),
    "clusters": _clusters,
    "80 groups": _clusters,
    "all kept": inputs.all_kept,
    "shuffled anchors": _shuffled_anchors,
    "sides 2 to 2,000": lambda count: inputs.mixed_sizes(count, 100 * count**0.5),
    "coincident": inputs.coincident,
    "P0706 tiled": lambda count: inputs.tiled(_harbour(), count),
    **SCENES,
}
FOR_SUPPRESSION = ("clusters", "80 groups", "all kept")


def exists(layout):
    return layout != "P0706 tiled" or _harbour() is not None


@functools.cache
def boxes(layout, count, fmt="obb"):
    return inputs.upright(boxes(layout, count)) if fmt == "xyxy" else LAYOUTS[layout](count)


def truths_of(anchors):
    """One in ten of the `obb` boxes, moved by about a tenth of its shorter side."""
    rng = np.random.default_rng(0)
    truths = anchors[np.sort(rng.choice(len(anchors), -(-len(anchors) // 10), replace=False))]
    truths[:, :2] += rng.normal(0, 0.1, (len(truths), 2)) * truths[:, 2:4].min(1, keepdims=True)
    return truths


def on_image(layout, count, side):
    """The same `obb` boxes, with the scene folded onto one image."""
    folded = boxes(layout, count).copy()
    folded[:, :2] %= side
    return folded
