"""torchvision: the suppression, overlap and pooling of its detectors, through `compat.torchvision`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from boxwise.core.loading import load
from boxwise.integrations.calls import Call, Samples
from boxwise.integrations.replacing import Replacement

if TYPE_CHECKING:
    from torch import Tensor

_STAND_INS = "boxwise.compat.torchvision"
_THRESHOLD = 0.5


def _boxes(samples: Samples, count: int, longest: float = 30) -> np.ndarray:
    """`xyxy` boxes that overlap much, some of them past the edges of an image of 40 × 40."""
    corners = samples.rng.uniform(0, 30, (count, 2))
    return np.hstack([corners, corners + longest * samples.rng.uniform(0.2, 1, (count, 2))])


def _candidates(samples: Samples) -> dict[str, Any]:
    """The last two overlap by exactly the threshold."""
    boxes = np.vstack([_boxes(samples, 60), np.array([[100, 0, 108, 8], [100, 0, 108, 8 * _THRESHOLD]])])
    return {"boxes": samples.put(boxes), "scores": samples.uniform(0, 1, len(boxes)), "iou_threshold": _THRESHOLD}


@dataclass
class Nms(Call):
    boxes: Tensor
    scores: Tensor
    iou_threshold: float

    def sample(self, samples: Samples) -> Self:
        return replace(self, **_candidates(samples))

    def run(self) -> Tensor:
        return load(_STAND_INS).nms(self.boxes, self.scores, self.iou_threshold)


@dataclass
class BatchedNms(Call):
    boxes: Tensor
    scores: Tensor
    idxs: Tensor
    iou_threshold: float

    def case(self) -> Hashable | None:
        return None if self.idxs.is_floating_point() else ()  # to torchvision, 0.2 and 0.7 may be two categories

    def sample(self, samples: Samples) -> Self:
        candidates = _candidates(samples)
        return replace(self, **candidates, idxs=samples.integers(3, len(candidates["boxes"])))

    def run(self) -> Tensor:
        return load(_STAND_INS).batched_nms(self.boxes, self.scores, self.idxs, self.iou_threshold)


@dataclass
class BoxIou(Call):
    boxes1: Tensor
    boxes2: Tensor
    fmt: str = "xyxy"

    def case(self) -> Hashable | None:
        """Rotated overlaps would change where torchvision's are wrong, and its gradients are of any order."""
        upright = self.fmt in ("xyxy", "xywh", "cxcywh")
        return self.fmt if upright and not (self.boxes1.requires_grad or self.boxes2.requires_grad) else None

    def sample(self, samples: Samples) -> Self:
        return replace(self, boxes1=samples.put(_boxes(samples, 5)), boxes2=samples.put(_boxes(samples, 20)))

    def run(self) -> Tensor:
        return load(_STAND_INS).box_iou(self.boxes1, self.boxes2, self.fmt)


@dataclass
class RoiAlign(Call):
    input: Tensor
    boxes: Tensor | Sequence[Tensor]
    output_size: Any
    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False

    def case(self) -> Hashable | None:
        return (self.sampling_ratio, self.aligned) if self.input.is_floating_point() else None

    def sample(self, samples: Samples) -> Self:
        boxes = [samples.put(_boxes(samples, 4)), samples.put(_boxes(samples, 3, longest=3))]
        maps = samples.uniform(0, 1, 2, 3, 10, 10, leaf=True)
        return replace(self, input=maps, boxes=boxes, output_size=(2, 3), spatial_scale=0.25)

    def run(self) -> Tensor:
        return load(_STAND_INS).roi_align(*self.arguments())


@dataclass
class MultiScaleRoiAlign(Call):
    """What the module of that name does once it has its scales. Its own mapper chooses the levels."""

    x_filtered: list[Tensor]
    boxes: list[Tensor]
    output_size: Any
    sampling_ratio: int
    scales: list[float]
    mapper: Any

    def case(self) -> Hashable | None:
        floats = all(level.is_floating_point() for level in self.x_filtered)
        return (self.sampling_ratio, len(self.x_filtered)) if floats and self.scales and self.mapper else None

    def sample(self, samples: Samples) -> Self:
        count = len(self.x_filtered)
        maps = [samples.uniform(0, 1, 2, 3, 10, 10, leaf=True) for _ in range(count)]
        levels = samples.integers(count, 12)
        return replace(
            self, x_filtered=maps, boxes=[samples.put(_boxes(samples, 6)) for _ in range(2)], output_size=(2, 3),
            scales=[0.5**level for level in range(1, count + 1)], mapper=lambda boxes: levels,
        )  # fmt: skip

    def run(self) -> Tensor:
        stand_ins = load(_STAND_INS)
        maps = [level.to(self.x_filtered[0].dtype) for level in self.x_filtered]  # autocast can leave several types
        levels = self.mapper(self.boxes) if len(maps) > 1 else None
        return stand_ins.pooled(
            maps, *stand_ins.joined(self.boxes), self.output_size, self.sampling_ratio, scale=self.scales,
            levels=levels, aligned=False, fmt="xyxy",
        )  # fmt: skip


REPLACEMENTS = (
    Replacement("torchvision.ops.boxes", "nms", Nms),
    Replacement("torchvision.ops.boxes", "batched_nms", BatchedNms),
    Replacement("torchvision.ops.boxes", "box_iou", BoxIou),
    Replacement("torchvision.ops.roi_align", "roi_align", RoiAlign),
    Replacement("torchvision.ops.poolers", "_multiscale_roi_align", MultiScaleRoiAlign),
)
