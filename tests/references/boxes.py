"""Formats, by way of corners."""

import math

import numpy as np

UPRIGHT = ["xyxy", "yxyx", "xywh", "cxcywh"]
ROTATED = ["obb", "obb_deg", "obb_ccw", "obb_deg_ccw"]
FORMATS = [*UPRIGHT, *ROTATED, "box3d", "quad"]


def both(fmt):
    """The formats of two sets of boxes, from one name or a pair."""
    return (fmt, fmt) if isinstance(fmt, str) else fmt


def frame(box, fmt):
    """Centre, sides, and the clockwise angle in the format's unit."""
    if fmt == "yxyx":
        box = [box[1], box[0], box[3], box[2]]
    if fmt in ("xyxy", "yxyx"):
        return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1], 0
    if fmt == "xywh":
        return box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3], 0
    if fmt == "box3d":
        return box[0], box[1], box[3], box[4], box[6]
    return *box[:4], 0 if fmt == "cxcywh" else -box[4] if "ccw" in fmt else box[4]


def _float_heading(angle, in_degrees):
    angle = math.radians(angle) if in_degrees else angle
    return math.cos(angle), math.sin(angle)


def corners(box, fmt, number=float, heading=_float_heading):
    box = [number(float(value)) for value in box]
    if fmt == "quad":
        return list(zip(box[::2], box[1::2], strict=True))
    x, y, w, h, angle = frame(box, fmt)
    cos, sin = heading(angle, "deg" in fmt)
    steps = [(-w / 2, -h / 2), (w / 2, -h / 2), (w / 2, h / 2), (-w / 2, h / 2)]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in steps]


def all_corners(boxes, fmt):
    return np.array([corners(box, fmt) for box in boxes]).reshape(-1, 4, 2)


def stored(obb, fmt, dtype=np.float32):
    """`obb` boxes in another format. Upright formats drop the angle, and `box3d` makes up z from the rest."""
    x, y, w, h, angle = np.asarray(obb, np.float64).T
    if fmt == "quad":
        return all_corners(obb, "obb").reshape(-1, 8).astype(dtype)
    columns = {
        "xyxy": [x - w / 2, y - h / 2, x + w / 2, y + h / 2],
        "yxyx": [y - h / 2, x - w / 2, y + h / 2, x + w / 2],
        "xywh": [x - w / 2, y - h / 2, w, h],
        "cxcywh": [x, y, w, h],
        "obb": [x, y, w, h, angle],
        "obb_deg": [x, y, w, h, np.degrees(angle)],
        "obb_ccw": [x, y, w, h, -angle],
        "obb_deg_ccw": [x, y, w, h, -np.degrees(angle)],
        "box3d": [x, y, 9 * np.sin(x), w, h, (w + h) / 3, angle],
    }
    return np.stack(columns[fmt], -1).astype(dtype)


def random_boxes(rng, count, fmt="obb", span=100, dtype=np.float32):
    """Boxes around the origin. Quads get loose corners: some come out non-convex or crossed, in either winding."""
    obb = rng.uniform([-span / 2, -span / 2, 8, 8, -7], [span / 2, span / 2, 60, 60, 7], (count, 5))
    if fmt == "quad":
        return (np.tile(obb[:, :2], 4) + rng.uniform(-30, 30, (count, 8))).astype(dtype)
    return stored(obb, fmt, dtype)


def assert_same_rectangles(a, a_fmt, b, b_fmt, atol):
    """The corners agree, from whichever one each box starts at."""
    first, second = all_corners(a, a_fmt), all_corners(b, b_fmt)
    gaps = [np.abs(np.roll(first, turn, 1) - second).max((1, 2)) for turn in range(4)]
    assert np.min(gaps, 0).max() <= atol
