"""What runs under the names of `torch.ops.detectron2`. Importing this imports PyTorch."""

from torch import Tensor

from boxwise.compat._common import pooled, split_rois
from boxwise.compat.detectron2 import nms_rotated
from boxwise.compat.detectron2 import pairwise_iou_rotated as box_iou_rotated
from boxwise.integrations.filling import add_linear_grad

__all__ = ["box_iou_rotated", "nms_rotated", "roi_align_rotated_backward", "roi_align_rotated_forward"]


def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int, sampling_ratio: int
) -> Tensor:
    boxes, index = split_rois("rois", rois, 5, input)
    size = pooled_height, pooled_width
    return pooled(input, boxes, index, size, sampling_ratio, scale=spatial_scale, fmt="obb_deg_ccw")


def roi_align_rotated_backward(
    grad: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int,
    batch_size: int, channels: int, height: int, width: int, sampling_ratio: int,
) -> Tensor:  # fmt: skip
    total = grad.new_zeros(batch_size, channels, height, width)
    options = rois, spatial_scale, pooled_height, pooled_width, sampling_ratio
    add_linear_grad(total, lambda maps: roi_align_rotated_forward(maps, *options), grad)
    return total
