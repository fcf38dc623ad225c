"""Inputs and comparisons for the tests of RoI sampling."""

import numpy as np
import torch

FIRST = {"layout": "channels_first"}
SIZE = (3, 5)
INDEX = np.array([0, 1, 1, 0, 1, 0])


def noise(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def rectangles(rng, turned, count=6):
    """Boxes in `obb` on and round a 9 × 11 map. The first is smaller than a pixel."""
    boxes = rng.uniform([-1, -1, 1, 1, -4], [12, 10, 12, 12, 4], (count, 5)).astype(np.float32)
    boxes[0, :4] = 4.2, 3.3, 0.4, 0.7
    boxes[:, 4] *= turned
    return boxes


def woven(maps):
    """The same (N, C, H, W) values with the channels innermost. `backend.put` keeps that order."""
    return np.ascontiguousarray(maps.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def is_woven(maps):
    return maps.transpose(0, 2, 3, 1).flags.c_contiguous


def close(found, expected, tolerance=2e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def both_ways(backend, function, maps, boxes, index, gradient, **options):
    """The result, and the gradient of the maps, or of each in a list."""
    several = isinstance(maps, list)
    leaves = [backend.put(each).requires_grad_() for each in (maps if several else [maps])]
    result = function(
        leaves if several else leaves[0], backend.put(boxes), backend.put(index), gradient.shape[2:], **options
    )
    found = [backend.get(each) for each in torch.autograd.grad(result, leaves, backend.put(gradient))]
    return backend.get(result), found if several else found[0]


def as_if_large(backend, monkeypatch):
    """Let a tiny input take the ways that a GPU keeps for large ones: transposed maps, and long runs of bins."""
    if backend.name == "triton":
        from boxwise.ops.roi import gpu

        for name, value in {"_LAUNCH_COST": 0, "_FILLS_THE_CARD": 0, "_READ_COSTS": (2, 2), "_ADD_COST": 16}.items():
            monkeypatch.setattr(gpu, name, value)
        monkeypatch.setattr("boxwise.ops.roi.gpu_gather._FEW_BYTES", 0)
        for name in "_pooling", "_spreading":
            monkeypatch.setattr(gpu, name, getattr(gpu, name).__wrapped__)
