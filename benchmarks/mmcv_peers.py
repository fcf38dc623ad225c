"""mmcv's operators, through its Python functions. Each function here returns the call to time, and needs `ops()`."""

import functools

import torch

from benchmarks.harness.rows import optional


@functools.cache
def ops():
    """`mmcv.ops`, if it is compiled. mmcv-lite has no `_ext`, and the one that Boxwise's patch supplies has no file."""
    return optional("mmcv.ops") if getattr(optional("mmcv._ext"), "__file__", None) else None


def iou(a, b, fmt):
    function = {"obb": ops().box_iou_rotated, "quad": ops().box_iou_quadri}[fmt]
    return functools.partial(function, torch.as_tensor(a), torch.as_tensor(b))


def nms(boxes, scores, threshold, groups, fmt):
    """Groups go through `batched_nms`, as in MMDetection and MMRotate."""
    name, arrays = "nms_rotated" if fmt == "obb" else "nms", (torch.as_tensor(boxes), torch.as_tensor(scores))
    if groups is None:
        return functools.partial(getattr(ops(), name), *arrays, threshold)
    options = {"type": name, "iou_threshold": threshold}
    return functools.partial(ops().batched_nms, *arrays, torch.as_tensor(groups), options)


def roi_align(boxes, index, fmt):
    """A function of the maps, for 7 × 7 cells at a sampling ratio of 2. mmcv reads any map as NCHW."""
    rois = torch.cat([index[:, None], boxes], 1)
    if fmt == "obb":
        return lambda maps: ops().roi_align_rotated(maps.contiguous(), rois, 7, 1.0, 2, True, True)
    return lambda maps: ops().roi_align(maps.contiguous(), rois, 7, 1.0, 2, "avg", True)


def points_in_boxes(points, boxes, locate):
    """For `box3d` on a GPU. mmcv places a box by its bottom."""
    if not (boxes.is_cuda and boxes.shape[-1] == 7):
        return None
    standing = boxes.clone()
    standing[..., 2] -= boxes[..., 5] / 2
    return functools.partial(ops().points_in_boxes_part if locate else ops().points_in_boxes_all, points, standing)
