"""Boxes in space: x, y, z, the three sides, and the yaw in radians from +x towards +y."""

from torch import Tensor

import boxwise
from boxwise.compat._common import rows, shaped
from boxwise.compat._solids import solids, unturned, without_walls
from boxwise.core.arrays import as_stored


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Measure the area that the footprints of boxes share.

    Args:
        boxes_a: (N, 7) boxes: x, y, z, dx, dy, dz and the yaw in radians.
        boxes_b: (M, 7) likewise.

    Returns:
        The (N, M) areas, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import boxes_overlap_bev
        >>> boxes_overlap_bev(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[1.0, 0, 9, 4, 2, 2, 0]]))
        tensor([[6.]])
    """
    a, b = solids(boxes_a, boxes_b)
    return as_stored(boxwise.iou(a, b, mode="intersection", fmt="box3d"), a, b)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Measure the IoU of boxes by volume.

    Args:
        boxes_a: (N, 7) boxes: the centre, the three sides and the yaw in radians.
        boxes_b: (M, 7) likewise.

    Returns:
        The (N, M) IoU, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import boxes_iou3d
        >>> boxes_iou3d(torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[0.0, 0, 0.5, 4, 2, 2, 0]]))
        tensor([[0.6000]])
    """
    a, b = solids(boxes_a, boxes_b)
    return as_stored(boxwise.iou3d(a, b), a, b)


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Keep the best of the boxes whose footprints overlap, by greedy suppression.

    Args:
        boxes: (N, 7) boxes: x, y, z, dx, dy, dz and the yaw in radians.
        scores: (N,) scores.
        iou_threshold: A kept box suppresses those whose footprint has a greater IoU with its own.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> from boxwise.compat.mmcv import nms3d
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 9, 4, 2, 2, 0.1], [0, 0, 0, 4, 2, 2, 1.5]])
        >>> nms3d(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        tensor([1, 2])
    """
    return boxwise.nms(rows("boxes", boxes, 7), scores, iou_threshold, fmt="box3d")


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Run `nms3d` as if every yaw were zero.

    Args:
        boxes: As in `nms3d`.
        scores: As in `nms3d`.
        iou_threshold: As in `nms3d`.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> from boxwise.compat.mmcv import nms3d_normal
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 4, 2, 2, 1.5]])
        >>> nms3d_normal(boxes, torch.tensor([0.8, 0.9]), 0.5)
        tensor([1])
    """
    return boxwise.nms(unturned(rows("boxes", boxes, 7)), scores, iou_threshold, fmt="cxcywh")


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """Find the first box that holds each point. A box holds its floor and its roof, but not its walls.

    Args:
        points: (B, P, 3) points.
        boxes: (B, N, 7) boxes, whose z is that of their floor.

    Returns:
        (B, P) int32: the lowest index of a box that holds the point, or -1.

    Example:
        >>> from boxwise.compat.mmcv import points_in_boxes_part
        >>> points, boxes = torch.tensor([[[1.0, 0, 1], [1, 0, -1]]]), torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
        >>> points_in_boxes_part(points, boxes).tolist()
        [[0, -1]]
    """
    return boxwise.locate_points(points, _centred(points, boxes), fmt="box3d").int()


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """Test each point against each box, by the rule of `points_in_boxes_part`.

    Args:
        points: (B, P, 3) points.
        boxes: (B, N, 7) boxes, whose z is that of their floor.

    Returns:
        (B, P, N) int32: 1 where the box holds the point, and else 0.

    Example:
        >>> from boxwise.compat.mmcv import points_in_boxes_all
        >>> points, boxes = torch.tensor([[[1.0, 0, 1], [1, 0, -1]]]), torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
        >>> points_in_boxes_all(points, boxes).tolist()
        [[[1], [0]]]
    """
    return boxwise.points_in_boxes(points, _centred(points, boxes), fmt="box3d").int()


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """Do what `points_in_boxes_all` does. Both run on any device.

    Args:
        points: (B, P, 3) points.
        boxes: (B, N, 7) boxes, whose z is that of their floor.

    Returns:
        (B, P, N) int32: 1 where the box holds the point, and else 0.

    Example:
        >>> from boxwise.compat.mmcv import points_in_boxes_cpu
        >>> points, boxes = torch.tensor([[[1.0, 0, 1], [1, 0, -1]]]), torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
        >>> points_in_boxes_cpu(points, boxes).tolist()
        [[[1], [0]]]
    """
    return points_in_boxes_all(points, boxes)


def _centred(points: Tensor, boxes: Tensor) -> Tensor:
    """Return boxes that stand on their z as `box3d` boxes, without their walls."""
    shaped("boxes", boxes, len(shaped("points", points, "B", "P", 3)), "N", 7)
    boxes = without_walls(points, boxes, 0)
    boxes[..., 2] += boxes[..., 5] / 2
    return boxes
