"""The usual calls, for `boxwise warmup`."""

import itertools

import numpy as np

from boxwise.ops.deform.api import deform_attention
from boxwise.ops.samples import FEW, MANY, Samples


def warm_up(samples: Samples) -> None:
    """RT-DETR's three levels and Deformable DETR's four. Many queries have backward kernels of their own."""
    on_gpu = samples.device != "cpu"
    for levels, queries in itertools.product((3, 4), (FEW, MANY) if on_gpu else (FEW,)):
        sizes = (1, levels, 8, 32), (1, queries, 8, levels, 4, 2), (1, queries, 8, levels, 4)
        values, locations, weights = (samples.put(np.zeros(size)) for size in sizes)
        result = deform_attention(values.requires_grad_() if on_gpu else values, [(1, 1)] * levels, locations, weights)
        if on_gpu:
            result.backward(result.detach())
