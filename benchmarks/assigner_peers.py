"""The assigners of Ultralytics and MMDetection, and the options with which Boxwise gives their matches.

Each function takes a `Batch` of tensors, and returns a call that gives what Boxwise does; or None, without the package.
"""

import contextlib
import functools
import os
import sys
from unittest import mock

import torch

import boxwise
from benchmarks.harness.rows import optional

AS_ULTRALYTICS = {
    "xyxy": {"mode": "ciou", "min_side": 16.0, "outline": "outside"},
    "obb": {"mode": "probiou", "min_side": 16.0, "fmt": "obb"},
}
AS_MMDETECTION = {
    ("yolox", "xyxy"): {"cost": "yolox"},
    ("rtmdet", "xyxy"): {"logits": True},
    ("rtmdet", "obb"): {"logits": True, "margin": -0.01, "outline": "inside", "fmt": "obb"},
}


def ultralytics(x, fmt, top_k=10, max_matches=None):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    if not (tal := optional("ultralytics.utils.tal")):
        return None
    kind = tal.RotatedTaskAlignedAssigner if fmt == "obb" else tal.TaskAlignedAssigner
    assigner = kind(top_k, x.scores.shape[2], alpha=0.5, beta=6.0, topk2=max_matches)
    labels = x.classes[..., None].float(), x.truths, x.valid[..., None].float()

    def call():
        _, _, scores, matched, matches = assigner(x.scores, x.boxes, x.points, *labels)
        return matches.where(matched, -1), scores.sum(2)

    return call


@functools.cache
def _mmdet_assigners():
    """MMDetection's models import mmcv's compiled operators, which mmcv-lite lacks and no assigner calls."""
    if not optional("mmdet"):
        return None
    if optional("mmcv._ext"):
        return optional("mmdet.models.task_modules.assigners")
    with mock.patch("mmcv.utils.ext_loader.load_ext", return_value=None), contextlib.redirect_stdout(sys.stderr):
        return optional("mmdet.models.task_modules.assigners")


def _turn(assigner):
    """Stand in for MMRotate, which needs those operators: its kind of boxes, and Boxwise's IoU in place of mmcv's."""

    class Rotated(optional("mmdet.structures.bbox").HorizontalBoxes):
        box_dim = 5
        centers = property(lambda self: self.tensor[:, :2])

        def find_inside_points(self, points):
            (x, y, w, h, angle), (px, py) = self.tensor.T, points.T[..., None]
            along = (px - x) * angle.cos() + (py - y) * angle.sin()
            across = (py - y) * angle.cos() - (px - x) * angle.sin()
            return (along.abs() <= w / 2 - 0.01) & (across.abs() <= h / 2 - 0.01)

    assigner.iou_calculator = lambda boxes, truths: boxwise.iou(boxes, truths.tensor, fmt="obb")
    return Rotated


def mmdetection(x, cost, fmt, **options):
    """It takes one image at a time."""
    if not (assigners := _mmdet_assigners()):
        return None
    data, calculator = optional("mmengine.structures").InstanceData, {"type": "mmdet.BboxOverlaps2D"}
    kind = assigners.SimOTAAssigner if cost == "yolox" else assigners.DynamicSoftLabelAssigner
    assigner = kind(iou_calculator=calculator, **options)
    as_boxes, priors = (
        _turn(assigner) if fmt == "obb" else torch.clone,
        torch.column_stack([x.points, *[x.strides] * 2]),
    )
    images = [
        (data(bboxes=boxes, scores=scores, priors=priors), data(bboxes=as_boxes(truths[valid]), labels=classes[valid]))
        for boxes, scores, truths, classes, valid in zip(*x[2:], strict=True)
    ]

    def call():
        found = [assigner.assign(*image) for image in images]
        matches = torch.stack([each.gt_inds for each in found]) - 1
        return matches, torch.stack([each.max_overlaps for each in found]).clamp(min=0)

    return call
