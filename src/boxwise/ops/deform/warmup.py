"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.deform.api import deform_attention
from boxwise.ops.samples import FEW, Samples


def warm_up(samples: Samples) -> None:
    """RT-DETR's three levels and Deformable DETR's four, in a decoder and in an encoder."""
    for levels in 3, 4:
        shapes = [(8 >> level, 8 >> level) for level in range(levels)]
        pixels = sum(height * width for height, width in shapes)
        for queries in FEW, pixels:
            sizes = (1, pixels, 8, 32), (1, queries, 8, levels, 4, 2), (1, queries, 8, levels, 4)
            values, locations, weights = (samples.put(np.zeros(size)) for size in sizes)
            if samples.device != "cpu":
                values.requires_grad_()
            result = deform_attention(values, shapes, locations, weights)
            if samples.device != "cpu":
                result.backward(result.detach())
