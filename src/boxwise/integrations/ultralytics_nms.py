"""Ultralytics: the suppression of YOLO's prediction and validation."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import boxwise
from boxwise.integrations.calls import Call, Samples, sample_crowds

if TYPE_CHECKING:
    from torch import Tensor

_ROTATED: dict[str, Any] = {"fmt": "obb", "mode": "probiou", "method": "fast"}
_END_TO_END_COLUMNS = 6
_CLASS_OFFSET = 7680  # in pixels; with less, the classes of the original may meet
_CLASSES = 3  # of a sample


@dataclass
class Suppression(Call):
    prediction: Any
    conf_thres: float = 0.25
    iou_thres: float = 0.45
    classes: Any = None
    agnostic: bool = False
    multi_label: bool = False
    max_det: int = 300
    nc: int = 0
    max_time_img: float = 0.05
    max_nms: int = 30000
    max_wh: int = _CLASS_OFFSET
    rotated: bool = False
    end2end: bool = False
    return_idxs: bool = False

    def raw(self) -> Tensor:
        """(B, 4 + classes + extra columns, N). An OBB head's last column is the angle."""
        return self.prediction[0] if isinstance(self.prediction, (list, tuple)) else self.prediction

    def case(self) -> Hashable | None:
        raw = self.raw()
        if self.end2end or raw.ndim != 3 or raw.shape[2] in (0, _END_TO_END_COLUMNS) or raw.requires_grad:
            return None
        extra = raw.shape[1] - 4 - self.nc if self.nc else 0
        usual = raw.is_floating_point() and 0 <= self.conf_thres <= 1 and self.max_wh >= _CLASS_OFFSET
        if not usual or extra < bool(self.rotated):
            return None
        return self.rotated, self.agnostic, self.multi_label, self.return_idxs, self.classes is None, not self.nc

    def sample(self, samples: Samples) -> Self:
        """Three images: one that reaches both limits, one that reaches neither, and one with nothing in it."""
        boxes, scores = sample_crowds(samples, 3, _CLASSES)
        scores[1, 20:], scores[2] = 0, 0
        columns = [boxes[..., :4], scores, *([scores[..., :1] * 7, boxes[..., 4:]] if self.nc else [])]
        return replace(
            self, prediction=samples.put(np.concatenate(columns, -1).swapaxes(1, 2)), conf_thres=0.4, iou_thres=0.6,
            classes=None if self.classes is None else [0, 2], max_det=18, nc=_CLASSES if self.nc else 0, max_nms=40,
            max_time_img=np.inf, max_wh=_CLASS_OFFSET,
        )  # fmt: skip

    def run(self) -> Any:
        """Return for each image its rows of box, score, class and extra columns; and, if asked for, their indices."""
        import torch

        raw = self.raw()
        head, end = raw.mT, 4 + self.nc if self.nc else raw.shape[1]
        if self.rotated:  # a Gaussian knows only the square of a side
            boxes = torch.cat([raw[:, :2], raw[:, 2:4].abs(), raw[:, -1:]], 1).mT
        else:
            boxes = boxwise.convert(head[..., :4], "cxcywh", "xyxy")
        least = torch.tensor(self.conf_thres, dtype=raw.dtype).item() if raw.itemsize == 2 else self.conf_thres
        found = boxwise.multiclass_nms(
            boxes, head[..., 4:end], iou_threshold=self.iou_thres, min_score=least, top_k=self.max_nms,
            max_keep=min(self.max_det, self.max_nms, raw.shape[2] * (end - 4)), multi_label=self.multi_label,
            class_agnostic=self.agnostic, **(_ROTATED if self.rotated else {}),
            classes=None if self.classes is None else torch.as_tensor(self.classes).flatten().tolist(),
        )  # fmt: skip
        columns = [found.boxes, found.scores[..., None], found.classes[..., None].float()]
        if end < raw.shape[1]:
            whole = head.gather(1, found.indices.clamp(min=0)[..., None].expand(-1, -1, raw.shape[1]))
            columns = [whole[..., :4] if self.rotated else found.boxes, *columns[1:], whole[..., end:]]
        rows, counts = torch.cat(columns, -1), found.counts.tolist()
        detections = [own[:count] for own, count in zip(rows, counts, strict=True)]
        if not self.return_idxs:
            return detections
        none = torch.zeros(0, 1, device=raw.device)
        return detections, [own[:count] if count else none for own, count in zip(found.indices, counts, strict=True)]
