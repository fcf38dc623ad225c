"""Filters and features that turn with their objects, as in S2ANet and R3Det."""

import torch
from torch import Tensor

import boxwise
from boxwise.compat._common import shaped
from boxwise.core.arrays import as_indices, cast, check_together, working_dtype
from boxwise.core.checks import choice, positive

_CORNERS = {1: (), 5: ((1, 1), (-1, 1), (-1, -1), (1, -1))}


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Make the turned copies of each filter, as in Oriented Response Networks.

    Args:
        input: (C', C, O, kh, kw) filters with O orientations.
        indices: (O, kh, kw, R) integers: where each entry of a filter goes in each of R rotations, counted from 1.
            One that is out of range goes nowhere.

    Returns:
        (C' · R, C · O, kh, kw) filters.

    Example:
        >>> from boxwise.compat.mmcv import active_rotated_filter
        >>> indices = torch.tensor([[1, 2], [2, 1]]).reshape(1, 1, 2, 2)
        >>> active_rotated_filter(torch.tensor([5.0, 7]).reshape(1, 1, 1, 1, 2), indices).tolist()
        [[[[5.0, 7.0]]], [[[7.0, 5.0]]]]
    """
    filters, channels, orientations, *kernel = shaped("input", input, "C'", "C", "O", "kh", "kw").shape
    indices = as_indices("indices", shaped("indices", indices, orientations, *kernel, "R"))
    check_together({"input": input, "indices": indices})
    count, rotations = indices.shape[:3].numel(), indices.shape[3]
    places = indices.flatten(0, 2).T[:, None].clamp(0, count + 1)  # a spare place at each end takes the bad ones
    places, entries = torch.broadcast_tensors(places, input.flatten(2)[:, None])
    turned = input.new_zeros(filters, rotations, channels, count + 2).scatter(3, places, entries)[..., 1:-1]
    return turned.contiguous().view(filters * rotations, channels * orientations, *kernel)


def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    """Add to each pixel the features at the centre of its box, and perhaps at its corners. The boxes get no gradient.

    Args:
        features: (N, C, H, W) feature maps.
        best_rbboxes: (N, H, W, 5) boxes, one for each pixel. As in mmcv, they are read as cy, cx, w, h and clockwise
            radians: the first number chooses the row.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.
        points: 1 for the centre, or 5 for the corners too.

    Returns:
        The (N, C, H, W) sums.

    Example:
        >>> from boxwise.compat.mmcv import rotated_feature_align
        >>> boxes = torch.tensor([0, 0.5, 1, 1, 0]).expand(1, 1, 2, 5)
        >>> rotated_feature_align(torch.tensor([[[[2.0, 4]]]]), boxes, 1.0)
        tensor([[[[5., 7.]]]])
    """
    images, channels, height, width = shaped("features", features, "N", "C", "H", "W").shape
    corners, scale = choice("points", points, _CORNERS), positive("spatial_scale", spatial_scale)
    if (
        isinstance(best_rbboxes, Tensor)
        and best_rbboxes.ndim < 4
        and best_rbboxes.numel() == images * height * width * 5
    ):
        best_rbboxes = best_rbboxes.reshape(images, height, width, 5)  # R3Det lists the pixels along one axis
    boxes = shaped("best_rbboxes", best_rbboxes, images, height, width, 5).detach().flatten(1, 2)
    check_together({"features": features, "best_rbboxes": boxes})
    boxes = cast(boxes, working_dtype(features, boxes))
    y, x, w, h = (boxes[..., :4] * scale).unbind(-1)
    places = [(x, y)]
    if corners:
        cos, sin = boxes[..., 4].cos() / 2, boxes[..., 4].sin() / 2
        places += [(x + i * w * cos - j * h * sin, y + i * w * sin + j * h * cos) for i, j in corners]
    maps = cast(features, working_dtype(features)).permute(0, 2, 3, 1).contiguous()
    total = maps
    for x, y in places:  # the one sample of a RoI of one pixel is at its centre
        pixels = torch.stack([x, y, x + 1, y + 1], -1)
        samples = boxwise.roi_align(maps, pixels, None, 1, sampling_ratio=1, layout="channels_last")
        total = total + samples.reshape(images, height, width, channels)
    return total.permute(0, 3, 1, 2).to(features.dtype).contiguous()
