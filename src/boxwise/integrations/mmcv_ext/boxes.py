"""Overlaps and suppression."""

import torch
from torch import Tensor

from boxwise.compat import mmcv
from boxwise.integrations.filling import fill

_MODES = "iou", "iof"
_METHODS = "naive", "linear", "gaussian"
_MOST_CORNERS = 8  # of the intersection of two rectangles


def bbox_overlaps(bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int) -> None:
    fill(ious, mmcv.bbox_overlaps(bboxes1, bboxes2, _MODES[mode], aligned, offset))


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    fill(ious, mmcv.box_iou_rotated(boxes1, boxes2, _MODES[mode_flag], aligned))


def box_iou_quadri(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    fill(ious, mmcv.box_iou_quadri(boxes1, boxes2, _MODES[mode_flag], aligned))


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> None:
    fill(ans_iou, mmcv.boxes_overlap_bev(boxes_a, boxes_b))


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, num_valid: Tensor) -> Tensor:
    """Return (B, N, 9) indices that go round those of (B, N, 24, 2) centred vertices that `mask` marks, and close.

    The first index pads the rest, which adds no area. Where sides coincide, more than eight are marked, and those
    are left out that lie nearest to the one before them.
    """
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]) % (2 * torch.pi)
    order = angles.masked_fill(~mask, torch.inf).argsort(dim=-1, stable=True)
    ring = vertices.gather(2, order[..., None].expand_as(vertices))
    gaps = torch.cat([torch.full_like(angles[..., :1], torch.inf), ring.diff(dim=2).abs().sum(-1)], -1)
    chosen = gaps.masked_fill(~mask.gather(2, order), -1).topk(_MOST_CORNERS).indices.sort().values
    chosen = chosen.where(chosen < num_valid[..., None], 0)
    return order.gather(2, torch.cat([chosen, chosen[..., :1]], -1)).int()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return mmcv.nms(boxes, scores, iou_threshold, offset)[1]


def softnms(
    boxes: Tensor, scores: Tensor, dets: Tensor,
    iou_threshold: float, sigma: float, min_score: float, method: int, offset: int,
) -> Tensor:  # fmt: skip
    kept, keep = mmcv.soft_nms(boxes, scores, iou_threshold, sigma, min_score, _METHODS[method], offset)
    fill(dets[: len(keep)], kept)
    return keep


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    return [group.tolist() for group in mmcv.nms_match(dets, iou_threshold)]


def nms_rotated(
    dets: Tensor, scores: Tensor, order: Tensor, dets_sorted: Tensor, labels: Tensor,
    iou_threshold: float, multi_label: bool,
) -> Tensor:  # fmt: skip
    """The compiled kernels never compare the labels, and neither does this or `nms_quadri`."""
    keep = mmcv.nms_rotated(dets[:, :5], scores, iou_threshold)[1]
    return order[:0] if keep is None else keep


def nms_quadri(
    dets: Tensor, scores: Tensor, order: Tensor, dets_sorted: Tensor, iou_threshold: float, multi_label: bool
) -> Tensor:
    keep = mmcv.nms_quadri(dets[:, :8], scores, iou_threshold)[1]
    return order[:0] if keep is None else keep


def iou3d_nms3d_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    """The boxes come best first, and so do they rank on equal scores."""
    _fill_kept(keep, num_out, mmcv.nms3d(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh))


def iou3d_nms3d_normal_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    _fill_kept(keep, num_out, mmcv.nms3d_normal(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh))


def _fill_kept(keep: Tensor, num_out: Tensor, kept: Tensor) -> None:
    fill(keep[: len(kept)], kept)
    num_out.fill_(len(kept))
