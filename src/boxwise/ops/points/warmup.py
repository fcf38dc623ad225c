"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.points.api import locate_points, min_area_box, points_in_boxes
from boxwise.ops.samples import FEW, Samples

_CALLS = (FEW, FEW), (FEW, 3000), (10_000, 10_000)  # points and boxes: a GPU has a method for each


def warm_up(samples: Samples) -> None:
    min_area_box(samples.put(np.eye(FEW, 2)))
    for fmt in ("xyxy", "obb", "box3d") if samples.dtype == "float32" else ():
        axes = 3 if fmt == "box3d" else 2
        points_in_boxes(samples.put(np.ones((FEW, axes))), samples.boxes(fmt), fmt=fmt)
        for points, boxes in _CALLS:
            locate_points(samples.put(np.ones((points, axes))), samples.boxes(fmt, boxes), fmt=fmt)
