"""The overlaps of boxes in the plane."""

from typing import Any

from torch import Tensor

import boxwise
from boxwise.compat._common import rows
from boxwise.compat.mmcv._options import continuous, direction
from boxwise.core.arrays import Array, as_array, as_arrays, as_stored, detached
from boxwise.core.checks import choice

_MODES = {"iou": "iou", "iof": "iof"}


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Tensor:
    """Measure the overlap of upright boxes.

    Args:
        bboxes1: (N, 4) `xyxy` boxes. A fifth column, of scores, is ignored.
        bboxes2: (M, 4) likewise. Either set may have the shape (0,) if it is empty.
        mode: `iou`, or `iof` for the share of a box of `bboxes1`.
        aligned: Whether to compare each box only with the one at its own place.
        offset: 0, or 1 to add one to each width and height.

    Returns:
        The (N, M) overlaps, or (N,) if `aligned`, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import bbox_overlaps
        >>> bbox_overlaps(torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([[0.0, 0, 9, 4]]), offset=1)
        tensor([[0.5000]])
    """
    a, b = _without_scores("bboxes1", bboxes1, 4), _without_scores("bboxes2", bboxes2, 4)
    return as_stored(_overlap(continuous(a, offset), continuous(b, offset), 4, mode, aligned, "xyxy"), a, b)


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """Measure the overlap of rotated boxes.

    Args:
        bboxes1: (N, 5) boxes: cx, cy, w, h and radians. A sixth column, of scores, is ignored.
        bboxes2: (M, 5) likewise. Either set may have the shape (0,) if it is empty.
        mode: `iou`, or `iof` for the share of a box of `bboxes1`.
        aligned: Whether to compare each box only with the one at its own place.
        clockwise: Whether angles run clockwise on screen.

    Returns:
        The (N, M) overlaps, or (N,) if `aligned`, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import box_iou_rotated
        >>> box_iou_rotated(torch.tensor([[0.0, 0, 4, 2, 0]]), torch.tensor([[0.0, 0, 4, 2, np.pi / 2]]))
        tensor([[0.3333]])
    """
    return _overlap(bboxes1, bboxes2, 5, mode, aligned, direction(clockwise))


def box_iou_quadri(bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False) -> Tensor:
    """Measure the overlap of quadrilaterals.

    Args:
        bboxes1: (N, 8) quads: the x and y of each corner in turn. A ninth column, of scores, is ignored.
        bboxes2: (M, 8) likewise. Either set may have the shape (0,) if it is empty.
        mode: `iou`, or `iof` for the share of a quad of `bboxes1`.
        aligned: Whether to compare each quad only with the one at its own place.

    Returns:
        The (N, M) overlaps, or (N,) if `aligned`, with no gradient.

    Example:
        >>> from boxwise.compat.mmcv import box_iou_quadri
        >>> box_iou_quadri(torch.tensor([[0.0, 0, 4, 0, 4, 4, 0, 4]]), torch.tensor([[2.0, 0, 4, 2, 2, 4, 0, 2]]))
        tensor([[0.5000]])
    """
    return _overlap(bboxes1, bboxes2, 8, mode, aligned, "quad")


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Measure the IoU of paired rotated boxes, with gradients.

    Args:
        box1: (B, N, 5) boxes: cx, cy, w, h and clockwise radians.
        box2: (B, N, 5) boxes, one for each of `box1`.

    Returns:
        The (B, N) IoU, whose gradient reaches both sets.

    Example:
        >>> from boxwise.compat.mmcv import diff_iou_rotated_2d
        >>> diff_iou_rotated_2d(torch.tensor([[[0.0, 0, 4, 2, 0]]]), torch.tensor([[[1.0, 0, 4, 2, 0]]]))
        tensor([[0.6000]])
    """
    box1, box2 = as_arrays(box1=box1, box2=box2)
    return as_stored(boxwise.iou(box1, box2, paired=True, fmt="obb"), box1, box2)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Measure the IoU of paired boxes in space, with gradients.

    Args:
        box3d1: (B, N, 7) boxes: the centre, the three sides and the yaw in radians.
        box3d2: (B, N, 7) boxes, one for each of `box3d1`.

    Returns:
        The (B, N) IoU by volume, whose gradient reaches both sets.

    Example:
        >>> from boxwise.compat.mmcv import diff_iou_rotated_3d
        >>> box = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
        >>> diff_iou_rotated_3d(box, torch.tensor([[[0.0, 0, 0.5, 4, 2, 2, 0]]]))
        tensor([[0.6000]])
    """
    box3d1, box3d2 = as_arrays(box3d1=box3d1, box3d2=box3d2)
    return as_stored(boxwise.iou3d(box3d1, box3d2, paired=True), box3d1, box3d2)


def _without_scores(name: str, boxes: Any, width: int) -> Array:
    """Return (N, `width`) boxes of those that may end in a column of scores, or have the shape (0,)."""
    boxes = detached(as_array(name, boxes))
    if boxes.shape == (0,):
        return boxes.reshape(0, width)
    return rows(name, boxes[:, :width] if boxes.ndim == 2 and boxes.shape[1] == width + 1 else boxes, width)


def _overlap(bboxes1: Tensor, bboxes2: Tensor, width: int, mode: str, aligned: bool, fmt: str) -> Tensor:
    a, b = _without_scores("bboxes1", bboxes1, width), _without_scores("bboxes2", bboxes2, width)
    return as_stored(boxwise.iou(a, b, mode=choice("mode", mode, _MODES), paired=aligned, fmt=fmt), a, b)
