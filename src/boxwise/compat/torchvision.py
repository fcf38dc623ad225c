"""The box operators of `torchvision.ops`. They work without torchvision."""

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import boxwise
from boxwise.compat._common import categories, pair, pooled, rows, split_rois
from boxwise.core.arrays import as_array, cast, detached, namespace, working_dtype
from boxwise.core.checks import choice
from boxwise.nn import OptionsModule

__all__ = ["MultiScaleRoIAlign", "RoIAlign", "batched_nms", "box_iou", "nms", "roi_align"]

_UPRIGHT = {"xyxy": "xyxy", "xywh": "xywh", "cxcywh": "cxcywh"}
_FORMATS = _UPRIGHT | {"cxcywhr": "obb_deg_ccw", "xywhr": "obb_deg_ccw", "xyxyxyxy": "quad"}

# torchvision's detectors refuse a pooler that is not an instance of their own class.
try:
    _Pooler: Any = importlib.import_module("torchvision.ops").MultiScaleRoIAlign
except (ImportError, RuntimeError):  # the latter if it was built for another PyTorch
    _Pooler = torch.nn.Module


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the int64 indices of the (N, 4) `xyxy` boxes that greedy suppression keeps, best score first."""
    return boxwise.nms(rows("boxes", boxes, 4), scores, iou_threshold, fmt="xyxy")


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Run `nms` within each category of `idxs` (N,). The indices of all categories come in one order of score."""
    boxes = rows("boxes", boxes, 4)
    return boxwise.nms(boxes, scores, iou_threshold, groups=categories("idxs", idxs, boxes), fmt="xyxy")


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Return the (..., N, M) IoU of boxes (..., N, D) and (..., M, D).

    `fmt` is `xyxy`, `xywh` or `cxcywh`; or `cxcywhr` or `xywhr`, in counter-clockwise degrees; or `xyxyxyxy`.
    The last three give float32, with no gradient.
    """
    ours = choice("fmt", fmt, _FORMATS)
    if fmt in _UPRIGHT:
        return boxwise.iou(boxes1, boxes2, fmt=ours)
    boxes1, boxes2 = detached(as_array("boxes1", boxes1)), detached(as_array("boxes2", boxes2))
    if fmt == "xywhr":
        boxes1, boxes2 = _centred("boxes1", boxes1), _centred("boxes2", boxes2)
    return cast(boxwise.iou(boxes1, boxes2, fmt=ours), "float32")


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Pool (K, C, h, w) from `input` (N, C, H, W). `boxes` are (K, 5), image first, or one (L, 4) an image."""
    boxes, index = _joined(boxes) if isinstance(boxes, (list, tuple)) else split_rois("boxes", boxes, 4, input)
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=spatial_scale, aligned=aligned, fmt="xyxy")


class RoIAlign(OptionsModule):
    """`roi_align` as a module."""

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(
            output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, aligned=aligned
        )

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_align(input, rois, **self._options())


class MultiScaleRoIAlign(_Pooler):
    """Unaligned RoIAlign on the maps `featmap_names` of a pyramid, each box on the level that suits its area.

    A box of side `canonical_scale` goes to the level of stride 2^`canonical_level`. The first call sets `scales`, the
    powers of two nearest to each map's height over that of the tallest image.
    """

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: int | Sequence[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        torch.nn.Module.__init__(self)
        self.featmap_names, self.output_size, self.sampling_ratio = featmap_names, pair(output_size), sampling_ratio
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[tuple[int, int]]
    ) -> Tensor:
        maps = [level for name, level in x.items() if name in self.featmap_names]
        if not maps:
            raise ValueError(f"x must hold one of the maps {list(self.featmap_names)}, got {list(x)}")
        if self.scales is None:
            tallest = max((shape[0] for shape in image_shapes), default=0)
            if not tallest > 0:
                raise ValueError(f"image_shapes must hold a (height, width) for each image, got {image_shapes}")
            self.scales = [2.0 ** round(math.log2(level.shape[-2] / tallest)) for level in maps]
        maps = [level.to(maps[0].dtype) for level in maps]  # autocast can leave the levels in different types
        return pooled(
            maps, *_joined(boxes), self.output_size, self.sampling_ratio, scale=self.scales, aligned=False,
            canonical_size=self.canonical_scale, canonical_scale=2.0**-self.canonical_level, fmt="xyxy",
        )  # fmt: skip


def _joined(boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the boxes of all images as one tensor, and the image of each."""
    if not len(boxes):
        raise ValueError("boxes must list one (L, 4) tensor for each image, got none")
    parts = [rows(f"boxes[{image}]", part, 4) for image, part in enumerate(boxes)]
    if not all(isinstance(part, Tensor) for part in parts):
        raise TypeError(f"boxes must list tensors, got {[type(part).__name__ for part in boxes]}")
    index = [part.new_full(part.shape[:1], image, dtype=torch.int64) for image, part in enumerate(parts)]
    return detached(torch.cat(parts)), torch.cat(index)


def _centred(name: str, boxes: Tensor) -> Tensor:
    """Move x and y from the corner that `xywhr` boxes turn about to their centre."""
    if boxes.shape[-1:] != (5,):
        raise ValueError(f"{name} must have shape (..., N, 5) for 'xywhr', got {tuple(boxes.shape)}")
    xp = namespace(boxes)
    x, y, w, h, degrees = xp.moveaxis(cast(boxes, working_dtype(boxes)), -1, 0)
    angle = xp.deg2rad(degrees)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.stack([x + (w * cos + h * sin) / 2, y + (h * cos - w * sin) / 2, w, h, degrees], -1)
