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
    """Return the (N, M) IoU of boxes (N, 5) and (M, 5), in float32 and with no gradient."""
    a, b = detached(rows("boxes1", boxes1, 5)), detached(rows("boxes2", boxes2, 5))
    return cast(boxwise.iou(a, b, fmt=_ROTATED), "float32")


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the int64 indices of the (N, 5) boxes that greedy suppression keeps, best score first."""
    return boxwise.nms(rows("boxes", boxes, 5), scores, iou_threshold, fmt=_ROTATED)


def batched_nms_rotated(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Run `nms_rotated` within each category of `idxs` (N,). The indices of all come in one order of score."""
    boxes = rows("boxes", boxes, 5)
    return boxwise.nms(boxes, scores, iou_threshold, groups=categories("idxs", idxs, boxes), fmt=_ROTATED)


class ROIAlign(OptionsModule):
    """Pool (K, C, h, w) from `input` (N, C, H, W) and `rois` (K, 5): the image, then x1, y1, x2, y2."""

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
    """Pool (K, C, h, w) from `input` (N, C, H, W) and `rois` (K, 6): the image, then a rotated box. Always aligned."""

    def __init__(self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return pooled(
            input, *split_rois("rois", rois, 5, input), self.output_size, self.sampling_ratio,
            scale=self.spatial_scale, fmt=_ROTATED,
        )  # fmt: skip
