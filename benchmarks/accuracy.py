"""Rotated IoU of nine hard families of float32 pairs, against exact clipping. Peers but mmcv run on the CPU.

Each library gets the pairs in its own convention, and is held to the exact overlap of the very numbers that it got.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
import torchvision

import boxwise
from benchmarks import mmcv_peers
from benchmarks.harness.rows import get, put
from benchmarks.peers import cv2, opencv_rectangles, powerboxes
from tests.iou import reference as overlap
from tests.references import families
from tests.references.boxes import stored

PAIRS, TOLERANCE = 400, 1e-3


def _with_torchvision(a, b):
    return torchvision.ops.box_iou(torch.from_numpy(a), torch.from_numpy(b), fmt="cxcywhr").diagonal().numpy()


def _with_opencv(a, b):
    """OpenCV has no IoU of its own, only the corners of the shared part."""

    def shared_area(first, second):
        points = cv2.rotatedRectangleIntersection(first, second)[1]
        return 0.0 if points is None else cv2.contourArea(cv2.convexHull(points))

    shared = np.array(list(map(shared_area, opencv_rectangles(a), opencv_rectangles(b))))
    return shared / (a[:, 2:4].prod(1, float) + b[:, 2:4].prod(1, float) - shared)


def _with_powerboxes(a, b):
    return 1 - powerboxes.rotated_iou_distance(a.astype(np.float64), b.astype(np.float64)).diagonal()


def _libraries(device):
    """The format and the paired IoU of each library that imports."""

    def ours(a, b):
        return get(boxwise.iou(put(a, device), put(b, device), paired=True, fmt="obb"))

    def with_mmcv(a, b):
        return get(mmcv_peers.iou(put(a, device), put(b, device), "obb")().diagonal())

    libraries = {
        "Boxwise": ("obb", ours),
        "mmcv": mmcv_peers.ops() and ("obb", with_mmcv),
        "torchvision": hasattr(torch.ops.torchvision, "box_iou_rotated") and ("obb_deg_ccw", _with_torchvision),
        "OpenCV": cv2 and ("obb_deg", _with_opencv),
        "powerboxes": powerboxes and ("obb_deg", _with_powerboxes),
    }
    return {name: library for name, library in libraries.items() if library}


class Family(NamedTuple):
    name: str
    pairs: int = PAIRS

    def measure(self, device, seconds):
        @functools.cache
        def in_format(fmt):
            a, b = (stored(boxes, fmt) for boxes in families.pairs(self.name, self.pairs))
            return a, b, overlap.paired(a, b, fmt)

        errors = {}
        for name, (fmt, iou) in _libraries(device).items():
            a, b, exact = in_format(fmt)
            error = np.nan_to_num(abs(iou(a, b) - exact), nan=np.inf, posinf=np.inf)
            errors[name] = int((error > TOLERANCE).sum()), float(error.max())
        return {"pairs": self.pairs, "tolerance": TOLERANCE, "errors": errors}


def rows(device):
    return map(Family, families.FAMILIES)
