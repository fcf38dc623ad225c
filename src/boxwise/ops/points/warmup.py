"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.points.api import locate_points, min_area_box, points_in_boxes
from boxwise.ops.samples import FEW, Samples

_SOME = 3000


def warm_up(samples: Samples) -> None:
    min_area_box(samples.put(np.eye(FEW, 2)))
    for fmt in ("xyxy", "obb", "box3d") if samples.dtype == "float32" else ():
        points = samples.put(np.ones((FEW, 3 if fmt == "box3d" else 2)))
        points_in_boxes(points, samples.boxes(fmt), fmt=fmt)
        for count in FEW, _SOME:
            locate_points(points, samples.boxes(fmt, count), fmt=fmt)
