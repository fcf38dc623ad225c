"""MMDetection: the suppression of two-stage detectors. MMRotate calls the same function, with wider boxes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import boxwise
from boxwise.integrations.calls import Call, Samples, sample_crowds
from boxwise.integrations.mmcv import split_count

if TYPE_CHECKING:
    from torch import Tensor

_FORMATS = {("nms", 4): "xyxy", ("nms_rotated", 5): "obb", ("nms_quadri", 8): "quad"}
_COVERED = {"type", "iou_threshold", "class_agnostic", "split_thr"}
_CLASSES = 3  # of a sample


@dataclass
class Suppression(Call):
    multi_bboxes: Tensor
    multi_scores: Tensor
    score_thr: float
    nms_cfg: Any
    max_num: int = -1
    score_factors: Tensor | None = None
    return_inds: bool = False
    box_dim: int = 4

    def fmt(self) -> str | None:
        return _FORMATS.get((self.nms_cfg.get("type", "nms"), self.box_dim))

    def is_agnostic(self) -> bool:
        return bool(self.nms_cfg.get("class_agnostic", False))

    def has_class_boxes(self) -> bool:
        return self.multi_bboxes.shape[1] > self.box_dim

    def case(self) -> Hashable | None:
        config, given = self.nms_cfg, (self.multi_bboxes, self.multi_scores, self.score_factors)
        if not config or "iou_threshold" not in config or not _COVERED.issuperset(config) or not self.fmt():
            return None
        if not len(self.multi_scores) or any(each is not None and each.requires_grad for each in given):
            return None
        return self.fmt(), self.is_agnostic(), self.has_class_boxes(), self.score_factors is None, self.return_inds

    def sample(self, samples: Samples) -> Self:
        boxes, scores = sample_crowds(samples, _CLASSES, _CLASSES + 1)
        if self.fmt() != "obb":
            boxes = boxwise.convert(boxes if self.box_dim > 4 else boxes * [1, 1, 1, 1, 0], "obb", str(self.fmt()))
        factors = None if self.score_factors is None else samples.uniform(0.5, 1, boxes.shape[1])
        return replace(
            self, multi_bboxes=samples.put(np.hstack(list(boxes)) if self.has_class_boxes() else boxes[0]),
            multi_scores=samples.put(scores[0]), score_thr=0.4, max_num=20, score_factors=factors,
            nms_cfg={**self.nms_cfg, "iou_threshold": 0.5, "split_thr": math.inf},
        )  # fmt: skip

    def run(self) -> tuple[Tensor, ...]:
        """Return the boxes with their scores, their classes, and perhaps their places among all the scores."""
        import torch

        boxes, scores, least = self.multi_bboxes, self.multi_scores[:, :-1], self.score_thr
        if self.has_class_boxes():
            boxes = boxes.unflatten(1, (-1, self.box_dim))
        if self.is_agnostic() and (scores > least).sum() >= split_count(self.nms_cfg):
            raise ValueError("mmcv would keep so many candidates' classes apart")
        if self.score_factors is not None or scores.itemsize == 2:  # the threshold acts first, in their own precision
            factors = 1 if self.score_factors is None else self.score_factors.reshape(-1, 1)
            scores, least = (scores * factors).where(scores > least, math.nan), -math.inf
        most = min(self.max_num, scores.numel()) if self.max_num > 0 else int((scores > least).sum())
        found = boxwise.multiclass_nms(
            boxes[None], scores[None], iou_threshold=self.nms_cfg["iou_threshold"], min_score=least, top_k=None,
            max_keep=most, multi_label=True, class_agnostic=self.is_agnostic(), fmt=self.fmt(),
        )  # fmt: skip
        count = int(found.counts)
        boxes, values, labels, indices = (part[0, :count] for part in found[:4])
        rows = torch.cat([boxes, values[:, None]], 1)
        return (rows, labels, indices * scores.shape[1] + labels) if self.return_inds else (rows, labels)
