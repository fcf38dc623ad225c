"""What a head might give."""

import numpy as np

from tests.references.boxes import stored


def head(rng, count, class_count, fmt="obb", batch=2, per_class=False, objects=6):
    """Boxes that crowd round some objects, in chains, and scores of which many are equal."""
    shape = (batch, count, class_count) if per_class else (batch, count)
    centres = rng.uniform([0, 0, 20, 10, -1], [40 * objects**0.5] * 2 + [40, 20, 1], (objects, 5))
    boxes = centres[rng.integers(objects, size=shape)] + rng.normal(0, [3, 3, 1, 1, 0.1], (*shape, 5))
    boxes = stored(boxes.reshape(-1, 5).astype(np.float32), fmt).reshape(*shape, -1)
    return boxes, (rng.integers(0, 200, (batch, count, class_count)) / 200).astype(np.float32)
