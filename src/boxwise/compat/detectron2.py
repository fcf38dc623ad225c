"""The box operators of `detectron2.layers`. Rotated boxes are cx, cy, w, h and counter-clockwise degrees."""

from collections.abc import Sequence

from torch import Tensor

import boxwise
from boxwise.compat._common import categories, pooled, rows, split_rois
from boxwise.core.arrays import cast, detached
from boxwise.nn import OptionsModule

__all__ = ["ROIAlign", "ROIAlignRotated", "batched_nms_rotated", "nms_rotated", "pairwise_iou_rotated"]

_ROTATED = "obb_deg_ccw"


def pairwise_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Measure the IoU of each rotated box of one set with each of another.

    Args:
        boxes1: (N, 5) boxes: cx, cy, w, h and counter-clockwise degrees.
        boxes2: (M, 5) likewise.

    Returns:
        The (N, M) IoU, in float32 and with no gradient.

    Example:
        >>> from boxwise.compat.detectron2 import pairwise_iou_rotated
        >>> pairwise_iou_rotated(torch.tensor([[0.0, 0, 4, 2, 0]]), torch.tensor([[0.0, 0, 4, 2, 90]]))
        tensor([[0.3333]])
    """
    a, b = detached(rows("boxes1", boxes1, 5)), detached(rows("boxes2", boxes2, 5))
    return cast(boxwise.iou(a, b, fmt=_ROTATED), "float32")


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Keep the best of the rotated boxes that overlap, by greedy suppression.

    Args:
        boxes: (N, 5) boxes: cx, cy, w, h and counter-clockwise degrees.
        scores: (N,) scores.
        iou_threshold: A kept box suppresses those whose IoU with it is greater.

    Returns:
        The int64 indices of the kept boxes, best score first.

    Example:
        >>> from boxwise.compat.detectron2 import nms_rotated
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 5], [0, 0, 4, 2, 90]])
        >>> nms_rotated(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        tensor([1, 2])
    """
    return boxwise.nms(rows("boxes", boxes, 5), scores, iou_threshold, fmt=_ROTATED)


def batched_nms_rotated(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Run `nms_rotated` within each category.

    Args:
        boxes: (N, 5) boxes: cx, cy, w, h and counter-clockwise degrees.
        scores: (N,) scores.
        idxs: (N,) categories. Boxes of different categories never suppress each other.
        iou_threshold: As in `nms_rotated`.

    Returns:
        The int64 indices of the kept boxes of all categories, in one order of falling score.

    Example:
        >>> from boxwise.compat.detectron2 import batched_nms_rotated
        >>> boxes = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 5], [0, 0, 4, 2, 10]])
        >>> batched_nms_rotated(boxes, torch.tensor([0.8, 0.9, 0.7]), torch.tensor([0, 1, 1]), 0.5)
        tensor([1, 0])
    """
    boxes = rows("boxes", boxes, 5)
    return boxwise.nms(boxes, scores, iou_threshold, groups=categories("idxs", idxs, boxes), fmt=_ROTATED)


class ROIAlign(OptionsModule):
    """Pool each upright box of a feature map into a grid of fixed size.

    It is called with `input` (N, C, H, W) and `rois` (K, 5): the image's number, then x1, y1, x2 and y2. It returns
    the (K, C, h, w) averages.

    Args:
        output_size: The (h, w) of the grid, or one number for both.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.
        sampling_ratio: The samples along each side of a cell. Zero or less takes about one for each pixel.
        aligned: Whether to move the boxes back by half a pixel, which puts pixel centres at half-integers.

    Example:
        >>> from boxwise.compat.detectron2 import ROIAlign
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> ROIAlign(2, 1.0, 0)(maps, torch.tensor([[0.0, 1, 1, 3, 3]])).tolist()
        [[[[5.0, 6.0], [9.0, 10.0]]]]
    """

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool = True
    ) -> None:
        super().__init__(
            output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, aligned=aligned
        )

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return pooled(
            input, *split_rois("rois", rois, 4, input), self.output_size, self.sampling_ratio,
            scale=self.spatial_scale, aligned=self.aligned, fmt="xyxy",
        )  # fmt: skip


class ROIAlignRotated(OptionsModule):
    """`ROIAlign` for rotated boxes, which is always aligned.

    Its `rois` are (K, 6): the image's number, then cx, cy, w, h and counter-clockwise degrees.

    Example:
        >>> from boxwise.compat.detectron2 import ROIAlignRotated
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> ROIAlignRotated(2, 1.0, 0)(maps, torch.tensor([[0.0, 2, 2, 2, 2, 90]])).round().tolist()
        [[[[9.0, 5.0], [10.0, 6.0]]]]
    """

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return pooled(
            input, *split_rois("rois", rois, 5, input), self.output_size, self.sampling_ratio,
            scale=self.spatial_scale, fmt=_ROTATED,
        )  # fmt: skip
