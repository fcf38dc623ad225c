"""RoI max pooling. mmcv's bins differ from torchvision's, so each goes to torchvision as a RoI of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxwise.compat._common import grown, pair, shaped, sides, split_rois, torchvision_ops
from boxwise.core.checks import positive
from boxwise.nn import OptionsModule


def roi_pool(input: Tensor, rois: Tensor, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    """Take the maximum of each bin of upright boxes. This needs torchvision.

    Args:
        input: (N, C, H, W) feature maps.
        rois: (K, 5) rows of the image's number, x1, y1, x2 and y2. The last two name the last pixel of the box.
        output_size: The (h, w) of the grid, or one number for both.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.

    Returns:
        The (K, C, h, w) maxima of the pixels that each bin touches, or 0 if there are none.

    Example:
        >>> from boxwise.compat.mmcv import roi_pool
        >>> roi_pool(torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]]), 2).tolist()
        [[[[5.0, 7.0], [13.0, 15.0]]]]
    """
    return maxima(input, rois, output_size, spatial_scale)[0]


class RoIPool(OptionsModule):
    """`roi_pool` as a module. It is built with that function's options, and called with the maps and the boxes.

    Example:
        >>> from boxwise.compat.mmcv import RoIPool
        >>> RoIPool(7, spatial_scale=1 / 4)(torch.ones(1, 3, 16, 16), torch.tensor([[0.0, 8, 8, 40, 40]])).shape
        torch.Size([1, 3, 7, 7])
    """

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float = 1.0) -> None:
        super().__init__(output_size=pair(output_size), spatial_scale=float(spatial_scale))

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_pool(input, rois, **self._options())


def maxima(input: Tensor, rois: Tensor, output_size: Any, spatial_scale: float) -> tuple[Tensor, Tensor]:
    """Return the result of `roi_pool`, and the place of each maximum in its flattened plane, or -1."""
    images, channels, height, width = shaped("input", input, "N", "C", "H", "W").shape
    boxes, index = split_rois("rois", rois, 4, input)
    down, across = sides("output_size", output_size, 1)
    x1, y1, x2, y2 = (grown(boxes, 1) * positive("spatial_scale", spatial_scale)).unbind(1)
    (top, bottom), (left, right) = _bins(y1, y2, down, height), _bins(x1, x2, across, width)
    columns = index[:, None, None].to(boxes), left[:, None], top[:, :, None], right[:, None], bottom[:, :, None]
    bins = torch.stack(torch.broadcast_tensors(*columns), -1)
    usable = (x2 > x1) & (y2 > y1) & boxes.isfinite().all(1) & (index >= 0) & (index < images)
    filled = usable[:, None, None] & (bottom >= top)[:, :, None] & (right >= left)[:, None]
    bins = bins.where(filled[..., None], -1)  # torchvision gives 0 for a RoI that lies off the map
    bins[..., 0].clamp_(min=0)
    torchvision_ops("roi_pool")
    values, places = (
        each.reshape(len(boxes), down, across, channels).permute(0, 3, 1, 2).contiguous()
        for each in torch.ops.torchvision.roi_pool(input.to(bins.dtype), bins.reshape(-1, 5), 1.0, 1, 1)
    )
    return values.to(input.dtype), places


def _bins(start: Tensor, end: Tensor, count: int, pixels: int) -> tuple[Tensor, Tensor]:
    """Return the (K, `count`) first and last pixels of the bins along one axis."""
    steps = torch.arange(count + 1, device=start.device)
    size = (end - start) / torch.full_like(start, count)  # on a GPU, division by a number multiplies by its inverse
    edges = steps * size[:, None] + start[:, None]
    return edges[:, :-1].floor().clamp(0, pixels), edges[:, 1:].ceil().clamp(0, pixels) - 1
