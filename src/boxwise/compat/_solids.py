"""Boxes in space, as mmcv and OpenPCDet both take them."""

import math

import torch
from torch import Tensor

from boxwise.compat._common import rows
from boxwise.core.arrays import Array, cast, detached, namespace, working_dtype


def solids(boxes_a: Array, boxes_b: Array) -> tuple[Array, Array]:
    """Return two sets of (N, 7) boxes, detached."""
    return detached(rows("boxes_a", boxes_a, 7)), detached(rows("boxes_b", boxes_b, 7))


def unturned(boxes: Array) -> Array:
    """Return the `cxcywh` footprints that (N, 7) boxes would have with no yaw."""
    return namespace(boxes).hstack([boxes[:, :2], boxes[:, 3:5]])


def without_walls(points: Tensor, boxes: Tensor, margin: float) -> Tensor:
    """Return new (..., 7) boxes that hold the points which are less than `margin` outside the walls of these."""
    boxes = cast(boxes.detach(), working_dtype(points, boxes))
    sides = boxes[..., 3:5] + 2 * margin
    return torch.cat([boxes[..., :3], sides.nextafter(torch.full_like(sides, -math.inf)), boxes[..., 5:]], -1)
