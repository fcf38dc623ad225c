"""The inputs of the sweep, at any size. A scene grows with its boxes, so that each keeps as many neighbours."""

import functools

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


LAYOUTS = {
    "scatter": lambda count: inputs.scatter(count, 32 * count**0.5),
    "clusters": _clusters,
    "80 groups": _clusters,
    "all kept": inputs.all_kept,
    "shuffled anchors": _shuffled_anchors,
    "sides 2 to 2,000": lambda count: inputs.mixed_sizes(count, 100 * count**0.5),
    "coincident": inputs.coincident,
    "P0706 tiled": lambda count: inputs.tiled(_harbour(), count),
}
FOR_SUPPRESSION = ("clusters", "80 groups", "all kept")


def exists(layout):
    return layout != "P0706 tiled" or _harbour() is not None


@functools.cache
def boxes(layout, count, fmt="obb"):
    return inputs.upright(boxes(layout, count)) if fmt == "xyxy" else LAYOUTS[layout](count)


def on_image(layout, count, side):
    """The same `obb` boxes, with the scene folded onto one image."""
    folded = boxes(layout, count).copy()
    folded[:, :2] %= side
    return folded
