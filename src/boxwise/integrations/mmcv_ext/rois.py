"""Pooling the features of boxes."""

import torch
from torch import Tensor

from boxwise.compat import mmcv
from boxwise.compat.mmcv._roi_pool import maxima
from boxwise.integrations.filling import add_linear_grad, fill

_POOL_MODES = "max", "avg"


def roi_align_forward(
    input: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor,
    aligned_height: int, aligned_width: int, spatial_scale: float, sampling_ratio: int, pool_mode: int, aligned: bool,
) -> None:  # fmt: skip
    options = (aligned_height, aligned_width), spatial_scale, sampling_ratio, _POOL_MODES[pool_mode], aligned
    fill(output, mmcv.roi_align(input, rois, *options))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor,
    aligned_height: int, aligned_width: int, spatial_scale: float, sampling_ratio: int, pool_mode: int, aligned: bool,
) -> None:  # fmt: skip
    options = (aligned_height, aligned_width), spatial_scale, sampling_ratio, _POOL_MODES[pool_mode], aligned
    add_linear_grad(grad_input, lambda maps: mmcv.roi_align(maps, rois, *options), grad_output)


def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, output: Tensor,
    pooled_height: int, pooled_width: int, spatial_scale: float, sampling_ratio: int, aligned: bool, clockwise: bool,
) -> None:  # fmt: skip
    options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned, clockwise
    fill(output, mmcv.roi_align_rotated(input, rois, *options))


def roi_align_rotated_backward(
    grad_output: Tensor, rois: Tensor, grad_input: Tensor, /,
    pooled_height: int, pooled_width: int, spatial_scale: float, sampling_ratio: int, aligned: bool, clockwise: bool,
) -> None:  # fmt: skip
    """The compiled function gives its tensors each other's names, so they are only ever passed by position."""
    options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned, clockwise
    add_linear_grad(grad_input, lambda maps: mmcv.roi_align_rotated(maps, rois, *options), grad_output)


def riroi_align_rotated_forward(
    features: Tensor, rois: Tensor, output: Tensor, pooled_height: int, pooled_width: int,
    spatial_scale: float, num_samples: int, num_orientations: int, clockwise: bool,
) -> None:  # fmt: skip
    options = (pooled_height, pooled_width), spatial_scale, num_samples, num_orientations, clockwise
    fill(output, mmcv.riroi_align_rotated(features, rois, *options))


def riroi_align_rotated_backward(
    top_grad: Tensor, rois: Tensor, bottom_grad: Tensor, pooled_height: int, pooled_width: int,
    spatial_scale: float, num_samples: int, num_orientations: int, clockwise: bool,
) -> None:  # fmt: skip
    options = (pooled_height, pooled_width), spatial_scale, num_samples, num_orientations, clockwise
    add_linear_grad(bottom_grad, lambda maps: mmcv.riroi_align_rotated(maps, rois, *options), top_grad)


def rotated_feature_align_forward(
    features: Tensor, best_bboxes: Tensor, output: Tensor, spatial_scale: float, points: int
) -> None:
    fill(output, mmcv.rotated_feature_align(features, best_bboxes, spatial_scale, points))


def rotated_feature_align_backward(
    top_grad: Tensor, best_bboxes: Tensor, bottom_grad: Tensor, spatial_scale: float, points: int
) -> None:
    options = best_bboxes, spatial_scale, points
    add_linear_grad(bottom_grad, lambda maps: mmcv.rotated_feature_align(maps, *options), top_grad)


def roi_pool_forward(
    input: Tensor, rois: Tensor, output: Tensor, argmax: Tensor,
    pooled_height: int, pooled_width: int, spatial_scale: float,
) -> None:  # fmt: skip
    values, places = maxima(input, rois, (pooled_height, pooled_width), spatial_scale)
    fill(output, values)
    fill(argmax, places)


def roi_pool_backward(
    grad_output: Tensor, rois: Tensor, argmax: Tensor, grad_input: Tensor,
    pooled_height: int, pooled_width: int, spatial_scale: float,
) -> None:  # fmt: skip
    _, channels, height, width = grad_input.shape
    planes = rois[:, :1].long() * channels + torch.arange(channels, device=rois.device)
    places, filled = planes[:, :, None, None] * (height * width) + argmax, argmax >= 0
    grad_input.view(-1).index_add_(0, places.where(filled, 0).flatten(), grad_output.where(filled, 0).flatten())
