"""RoIAlign: upright, rotated, and rotation-invariant."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from boxwise.compat._common import pair, pooled, shaped, split_rois
from boxwise.compat.mmcv._options import direction, with_old_names
from boxwise.core.arrays import cast, namespace, working_dtype
from boxwise.core.checks import choice, positive, whole
from boxwise.nn import OptionsModule

_POOL_MODES = {"avg": None}


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool each upright box of a feature map into a grid of fixed size.

    Args:
        input: (N, C, H, W) feature maps.
        rois: (K, 5) rows of the image's number, x1, y1, x2 and y2.
        output_size: The (h, w) of the grid, or one number for both.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.
        sampling_ratio: The samples along each side of a cell. Zero or less takes about one for each pixel.
        pool_mode: Only `avg`.
        aligned: Whether to move the boxes back by half a pixel, which puts pixel centres at half-integers.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.mmcv import roi_align
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_align(maps, torch.tensor([[0.0, 1, 1, 3, 3]]), 2).tolist()
        [[[[5.0, 6.0], [9.0, 10.0]]]]
    """
    choice("pool_mode", pool_mode, _POOL_MODES)
    boxes, index = split_rois("rois", rois, 4, input)
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=spatial_scale, aligned=aligned, fmt="xyxy")


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pool each rotated box of a feature map into an upright grid of fixed size.

    Args:
        input: (N, C, H, W) feature maps.
        rois: (K, 6) rows of the image's number, cx, cy, w, h and radians.
        output_size: As in `roi_align`.
        spatial_scale: As in `roi_align`.
        sampling_ratio: As in `roi_align`.
        aligned: As in `roi_align`.
        clockwise: Whether angles run clockwise on screen. By default they do not, against those of `box_iou_rotated`
            and `nms_rotated`.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.mmcv import roi_align_rotated
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_align_rotated(maps, torch.tensor([[0.0, 2, 2, 2, 2, np.pi / 2]]), 2, 1.0).round().tolist()
        [[[[9.0, 5.0], [10.0, 6.0]]]]
    """
    boxes, index = split_rois("rois", rois, 5, input)
    scale, fmt = positive("spatial_scale", spatial_scale), direction(clockwise)
    if not aligned:  # mmcv grows a side under one pixel about the centre, and `boxwise.roi_align` from a corner
        lengths, scale = boxes[:, :4] * scale, 1.0
        boxes = namespace(boxes).hstack([lengths[:, :2], lengths[:, 2:].clip(min=1), boxes[:, 4:]])
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=scale, aligned=aligned, fmt=fmt)


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: int | Sequence[int],
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """Pool rotated boxes as ReDet does: unaligned, and with the orientations of each feature turned by the box's angle.

    Args:
        features: (N, C, H, W) maps, in which each run of `num_orientations` channels is one feature.
        rois: As in `roi_align_rotated`.
        out_size: The (h, w) of the grid, or one number for both.
        spatial_scale: As in `roi_align`.
        num_samples: The `sampling_ratio` of `roi_align`.
        num_orientations: How many channels make a full turn. Between two of them, the result is interpolated.
        clockwise: As in `roi_align_rotated`. It does not change the way in which the channels turn.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.mmcv import riroi_align_rotated
        >>> maps = torch.arange(4.0).reshape(1, 4, 1, 1).expand(1, 4, 8, 8)
        >>> riroi_align_rotated(maps, torch.tensor([[0.0, 4, 4, 2, 2, np.pi / 2]]), 1, 1.0, 1, 4).flatten().round()
        tensor([3., 0., 1., 2.])
    """
    features, count = shaped("features", features, "N", "C", "H", "W"), whole("num_orientations", num_orientations, 1)
    if features.shape[1] % count:
        raise ValueError(f"num_orientations must divide the {features.shape[1]} channels of features, got {count}")
    crops = roi_align_rotated(features, rois, out_size, spatial_scale, num_samples, False, clockwise)
    steps = (cast(rois.detach()[:, 5], working_dtype(crops, rois)) * count / (2 * math.pi)).nan_to_num(0, 0, 0)
    steps, by_feature = steps.reshape(-1, 1, 1, 1, 1), crops.unflatten(1, (crops.shape[1] // count, count))
    source = torch.arange(count, device=crops.device).reshape(-1, 1, 1) - (steps.floor() % count).long()
    near, far = (by_feature.gather(2, ((source + step) % count).expand_as(by_feature)) for step in (0, 1))
    return torch.lerp(near, far, (steps - steps.floor()).to(crops.dtype)).flatten(1, 2)


class RoIAlign(OptionsModule):
    """`roi_align` as a module. It is built with that function's options, and called with the maps and the boxes.

    `use_torchvision` has no effect.

    Example:
        >>> from boxwise.compat.mmcv import RoIAlign
        >>> RoIAlign(7, spatial_scale=1 / 4)(torch.ones(1, 3, 16, 16), torch.tensor([[0.0, 8, 8, 40, 40]])).shape
        torch.Size([1, 3, 7, 7])
    """

    @with_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        choice("pool_mode", pool_mode, _POOL_MODES)
        super().__init__(
            output_size=pair(output_size), spatial_scale=float(spatial_scale), sampling_ratio=int(sampling_ratio),
            pool_mode=pool_mode, aligned=aligned,
        )  # fmt: skip
        self.use_torchvision = use_torchvision

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align(input, rois, **self._options())


class RoIAlignRotated(OptionsModule):
    """`roi_align_rotated` as a module. It is built with that function's options, and called with the maps and boxes.

    Example:
        >>> from boxwise.compat.mmcv import RoIAlignRotated
        >>> pool = RoIAlignRotated(7, spatial_scale=1 / 4, clockwise=True)
        >>> pool(torch.ones(1, 3, 16, 16), torch.tensor([[0.0, 32, 32, 24, 12, 0.3]])).shape
        torch.Size([1, 3, 7, 7])
    """

    @with_old_names
    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(
            output_size=pair(output_size), spatial_scale=float(spatial_scale), sampling_ratio=int(sampling_ratio),
            aligned=aligned, clockwise=clockwise,
        )  # fmt: skip

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_align_rotated(input, rois, **self._options())


class RiRoIAlignRotated(OptionsModule):
    """`riroi_align_rotated` as a module. It is built with that function's options, and called with the maps and boxes.

    Example:
        >>> from boxwise.compat.mmcv import RiRoIAlignRotated
        >>> pool = RiRoIAlignRotated(7, spatial_scale=1 / 4, num_samples=2, clockwise=True)
        >>> pool(torch.ones(1, 16, 16, 16), torch.tensor([[0.0, 32, 32, 24, 12, 0.3]])).shape
        torch.Size([1, 16, 7, 7])
    """

    def __init__(
        self,
        out_size: int | Sequence[int],
        spatial_scale: float,
        num_samples: int = 0,
        num_orientations: int = 8,
        clockwise: bool = False,
    ) -> None:
        super().__init__(
            out_size=out_size, spatial_scale=float(spatial_scale), num_samples=int(num_samples),
            num_orientations=int(num_orientations), clockwise=clockwise,
        )  # fmt: skip

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return riroi_align_rotated(features, rois, **self._options())
