"""Deformable attention in two forms that share no code with Boxwise's."""

import numpy as np


def attention(values, shapes, locations, weights, points_per_level=None):
    """In float64, and with no index: every pixel counts by a tent round each point."""
    images, queries, heads = weights.shape[:3]
    locations = np.float64(locations).reshape(images, queries, heads, -1, 2)
    weights = np.float64(weights).reshape(images, queries, heads, -1)
    counts = points_per_level or [weights.shape[3] // len(shapes)] * len(shapes)
    maps = np.split(np.float64(values), np.cumsum([h * w for h, w in shapes])[:-1], 1)
    result = np.zeros((images, queries, heads, values.shape[3]))
    for point, level in enumerate(np.repeat(range(len(shapes)), counts)):
        (h, w), (x, y) = shapes[level], np.moveaxis(locations[:, :, :, point, :, None], 3, 0)
        down, across = (np.fmax(1 - abs(at * n - np.arange(n) - 0.5), 0) for at, n in ((y, h), (x, w)))
        level_map = maps[level].reshape(images, h, w, heads, -1)
        result += weights[..., point, None] * np.einsum("bqhy,bqhx,byxhc->bqhc", down, across, level_map)
    return result.reshape(images, queries, -1)


def with_grid_sample(values, shapes, locations, weights, points_per_level=None):
    """The form that detectors use where they have no kernel: one `grid_sample` a level, with the heads as images."""
    import torch  # the benchmarks time first calls without it

    images, queries, heads = weights.shape[:3]
    grids = (2 * locations - 1).flatten(3, -2).transpose(1, 2).flatten(0, 1)
    grids = grids.split(list(points_per_level) if points_per_level else grids.shape[2] // len(shapes), 2)
    maps = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], 2)
    samples = [
        torch.nn.functional.grid_sample(level.unflatten(2, shape), grid, align_corners=False)
        for level, shape, grid in zip(maps, shapes, grids, strict=True)
    ]
    sums = (torch.cat(samples, 3) * weights.flatten(3).transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
    return sums.reshape(images, heads * values.shape[3], queries).transpose(1, 2).contiguous()
