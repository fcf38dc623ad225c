"""OpenPCDet's `iou3d_nms_utils`, and the points in boxes of its `roiaware_pool3d_utils`.

Boxes are x, y, z of the centre, dx, dy, dz, and the heading in radians from +x towards +y. Whatever its name says,
each function runs on the device of its input.
"""

from typing import Any

import torch
from torch import Tensor

import boxwise
from boxwise.compat._common import rows, shaped
from boxwise.compat._solids import solids, unturned, without_walls
from boxwise.core.arrays import Array, Kind, cast, is_tensor

__all__ = [
    "boxes_aligned_iou3d_gpu",
    "boxes_bev_iou_cpu",
    "boxes_iou3d_gpu",
    "boxes_iou_bev",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_iou3d_gpu",
    "points_in_boxes_cpu",
    "points_in_boxes_gpu",
]

_CPU_MARGIN, _GPU_MARGIN = 1e-2, 1e-5


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Measure the IoU of the footprints of boxes.

    Args:
        boxes_a: (N, 7) boxes.
        boxes_b: (M, 7) boxes.

    Returns:
        The (N, M) IoU, in float32 and with no gradient.

    Example:
        >>> from boxwise.compat.openpcdet import boxes_iou_bev
        >>> boxes_iou_bev(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[1.0, 0, 9, 4, 2, 2, 0]]))
        tensor([[0.6000]])
    """
    return cast(boxwise.iou(*solids(boxes_a, boxes_b), fmt="box3d"), "float32")


def boxes_bev_iou_cpu(boxes_a: Array, boxes_b: Kind) -> Kind:
    """Run `boxes_iou_bev` on NumPy arrays or tensors, as data loaders do.

    Args:
        boxes_a: (N, 7) boxes.
        boxes_b: (M, 7) boxes.

    Returns:
        The (N, M) IoU, in float32 and of the kind of `boxes_b`.

    Example:
        >>> from boxwise.compat.openpcdet import boxes_bev_iou_cpu
        >>> boxes_bev_iou_cpu(np.array([[0.0, 0, 0, 4, 2, 2, 0]]), np.array([[1.0, 0, 9, 4, 2, 2, 0]]))
        array([[0.6]], dtype=float32)
    """
    return _like(boxes_b, boxes_iou_bev(_tensor("boxes_a", boxes_a, 7), _tensor("boxes_b", boxes_b, 7)))


def boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Measure the IoU of boxes by volume.

    Args:
        boxes_a: (N, 7) boxes.
        boxes_b: (M, 7) boxes.

    Returns:
        The (N, M) IoU, in float32 and with no gradient.

    Example:
        >>> from boxwise.compat.openpcdet import boxes_iou3d_gpu
        >>> boxes_iou3d_gpu(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[0.0, 0, 0.5, 4, 2, 2, 0]]))
        tensor([[0.6000]])
    """
    return cast(boxwise.iou3d(*solids(boxes_a, boxes_b)), "float32")


def paired_boxes_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Measure the IoU by volume of each box with the one at its own place.

    Args:
        boxes_a: (N, 7) boxes.
        boxes_b: (N, 7) boxes, one for each of `boxes_a`.

    Returns:
        The (N,) IoU, in float32 and with no gradient.

    Example:
        >>> from boxwise.compat.openpcdet import paired_boxes_iou3d_gpu
        >>> paired_boxes_iou3d_gpu(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[0.0, 0, 0.5, 4, 2, 2, 0]]))
        tensor([0.6000])
    """
    a, b = solids(boxes_a, boxes_b)
    if len(a) != len(b):
        raise ValueError(f"boxes_b must have one box for each of the {len(a)} of boxes_a, got {len(b)}")
    return cast(boxwise.iou3d(a, b, paired=True), "float32")


def boxes_aligned_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return `paired_boxes_iou3d_gpu` as a column.

    Args:
        boxes_a: (N, 7) boxes.
        boxes_b: (N, 7) boxes, one for each of `boxes_a`.

    Returns:
        The (N, 1) IoU, in float32 and with no gradient.

    Example:
        >>> from boxwise.compat.openpcdet import boxes_aligned_iou3d_gpu
        >>> boxes_aligned_iou3d_gpu(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[0.0, 0, 0.5, 4, 2, 2, 0]]))
        tensor([[0.6000]])
    """
    return paired_boxes_iou3d_gpu(boxes_a, boxes_b)[:, None]


def nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Keep the best of the boxes whose footprints overlap, by greedy suppression.

    Args:
        boxes: (N, 7) boxes.
        scores: (N,) scores.
        thresh: A kept box suppresses those whose footprint has a greater IoU with its own.
        pre_maxsize: Only so many of the best take part.
        kwargs: Ignored, so that a whole `NMS_CONFIG` may be passed.

    Returns:
        The int64 indices of the kept boxes, best first, and None.

    Example:
        >>> from boxwise.compat.openpcdet import nms_gpu
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 9, 4, 2, 2, 0.1], [0, 0, 0, 4, 2, 2, 1.5]])
        >>> nms_gpu(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        (tensor([1, 2]), None)
    """
    return boxwise.nms(rows("boxes", boxes, 7), scores, thresh, top_k=pre_maxsize, fmt="box3d"), None


def nms_normal_gpu(boxes: Tensor, scores: Tensor, thresh: float, **kwargs: Any) -> tuple[Tensor, None]:
    """Run `nms_gpu` as if every heading were zero.

    Args:
        boxes: As in `nms_gpu`.
        scores: As in `nms_gpu`.
        thresh: As in `nms_gpu`.
        kwargs: As in `nms_gpu`.

    Returns:
        The int64 indices of the kept boxes, best first, and None.

    Example:
        >>> from boxwise.compat.openpcdet import nms_normal_gpu
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 9, 4, 2, 2, 0.1], [0, 0, 0, 4, 2, 2, 1.5]])
        >>> nms_normal_gpu(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        (tensor([1]), None)
    """
    return boxwise.nms(unturned(rows("boxes", boxes, 7)), scores, thresh, fmt="cxcywh"), None


def points_in_boxes_cpu(points: Array, boxes: Kind) -> Kind:
    """Test each point against each box. A point counts as inside up to 0.01 beyond a wall.

    Args:
        points: (P, 3) points, as a NumPy array or a tensor.
        boxes: (N, 7) boxes, likewise.

    Returns:
        (N, P) int32 of the kind of `boxes`: 1 where the box holds the point, and else 0.

    Example:
        >>> from boxwise.compat.openpcdet import points_in_boxes_cpu
        >>> points_in_boxes_cpu(np.array([[2.005, 0, 0], [0, 0, 1.005]]), np.array([[0.0, 0, 0, 4, 2, 2, 0]]))
        array([[1, 0]], dtype=int32)
    """
    cloud = _tensor("points", points, 3)
    grown = without_walls(cloud, _tensor("boxes", boxes, 7), _CPU_MARGIN)
    inside = boxwise.points_in_boxes(cloud, grown, fmt="box3d")
    return _like(boxes, inside.T.to(torch.int32, memory_format=torch.contiguous_format))


def points_in_boxes_gpu(points: Tensor, boxes: Tensor) -> Tensor:
    """Find the first box that holds each point. A point counts as inside up to 0.00001 beyond a wall.

    Args:
        points: (B, P, 3) points.
        boxes: (B, N, 7) boxes.

    Returns:
        (B, P) int32: the lowest index of a box that holds the point, or -1.

    Example:
        >>> from boxwise.compat.openpcdet import points_in_boxes_gpu
        >>> points_in_boxes_gpu(torch.tensor([[[1.0, 0, 0], [1, 0, 2]]]), torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]]))
        tensor([[ 0, -1]], dtype=torch.int32)
    """
    shaped("boxes", boxes, len(shaped("points", points, "B", "P", 3)), "N", 7)
    return boxwise.locate_points(points, without_walls(points, boxes, _GPU_MARGIN), fmt="box3d").int()


def _tensor(name: str, value: Array, width: int) -> Tensor:
    """Return (N, `width`) rows as a tensor. Like the original, this narrows a NumPy array to float32."""
    array = rows(name, value, width)
    return array if is_tensor(array) else torch.from_numpy(array.astype("float32"))


def _like(given: Array, result: Tensor) -> Array:
    return result if is_tensor(given) else result.numpy()
