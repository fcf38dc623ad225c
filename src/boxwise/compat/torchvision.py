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
    """Keep the best of the boxes that overlap, by greedy suppression.

    Args:
        boxes: (N, 4) `xyxy` boxes.
        scores: (N,) scores.
        iou_threshold: A kept box suppresses those whose IoU with it is greater.

    Returns:
        The int64 indices of the kept boxes, best score first.

    Example:
        >>> from boxwise.compat.torchvision import nms
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 10]])
        >>> nms(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)
        tensor([1, 2])
    """
    return boxwise.nms(rows("boxes", boxes, 4), scores, iou_threshold, fmt="xyxy")


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Run `nms` within each category.

    Args:
        boxes: (N, 4) `xyxy` boxes.
        scores: (N,) scores.
        idxs: (N,) categories. Boxes of different categories never suppress each other.
        iou_threshold: As in `nms`.

    Returns:
        The int64 indices of the kept boxes of all categories, in one order of falling score.

    Example:
        >>> from boxwise.compat.torchvision import batched_nms
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9]])
        >>> batched_nms(boxes, torch.tensor([0.8, 0.9, 0.7]), torch.tensor([0, 1, 1]), 0.5)
        tensor([1, 0])
    """
    boxes = rows("boxes", boxes, 4)
    return boxwise.nms(boxes, scores, iou_threshold, groups=categories("idxs", idxs, boxes), fmt="xyxy")


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Measure the IoU of each box of one set with each of another.

    Args:
        boxes1: (..., N, D) boxes.
        boxes2: (..., M, D) boxes.
        fmt: `xyxy`, `xywh` or `cxcywh`; or `cxcywhr` or `xywhr`, in counter-clockwise degrees; or `xyxyxyxy`.

    Returns:
        The (..., N, M) IoU. The last three formats give float32, with no gradient.

    Example:
        >>> from boxwise.compat.torchvision import box_iou
        >>> box_iou(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[0.0, 0, 10, 8], [20, 0, 30, 10]]))
        tensor([[0.8000, 0.0000]])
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
    """Pool each box of a feature map into a grid of fixed size.

    Args:
        input: (N, C, H, W) feature maps.
        boxes: (K, 5) rows of the image's number, x1, y1, x2 and y2; or a list of one (L, 4) tensor for each image.
        output_size: The (h, w) of the grid, or one number for both.
        spatial_scale: The factor from the coordinates of the boxes to those of the maps.
        sampling_ratio: The samples along each side of a cell. Zero or less takes about one for each pixel.
        aligned: Whether to move the boxes back by half a pixel, which puts pixel centres at half-integers.

    Returns:
        The (K, C, h, w) averages, in a contiguous tensor.

    Example:
        >>> from boxwise.compat.torchvision import roi_align
        >>> maps = torch.arange(16.0).reshape(1, 1, 4, 4)
        >>> roi_align(maps, torch.tensor([[0.0, 1, 1, 3, 3]]), 2, aligned=True).tolist()
        [[[[5.0, 6.0], [9.0, 10.0]]]]
    """
    boxes, index = joined(boxes) if isinstance(boxes, (list, tuple)) else split_rois("boxes", boxes, 4, input)
    return pooled(input, boxes, index, output_size, sampling_ratio, scale=spatial_scale, aligned=aligned, fmt="xyxy")


class RoIAlign(OptionsModule):
    """`roi_align` as a module. It is built with that function's options, and called with the maps and the boxes.

    Example:
        >>> from boxwise.compat.torchvision import RoIAlign
        >>> pool = RoIAlign(7, spatial_scale=1 / 4, sampling_ratio=2)
        >>> pool(torch.ones(1, 3, 16, 16), [torch.tensor([[8.0, 8, 40, 40]])]).shape
        torch.Size([1, 3, 7, 7])
    """

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(
            output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, aligned=aligned
        )

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_align(input, rois, **self._options())


class MultiScaleRoIAlign(_Pooler):
    """Unaligned RoIAlign on a pyramid, each box on the level that suits its area.

    It is called with a dictionary of maps, one (L, 4) tensor of `xyxy` boxes for each image, and the (height, width) of
    each image. The first call sets `scales`, the powers of two nearest to each map's height over that of the tallest
    image.

    Args:
        featmap_names: The keys of the maps to pool from.
        output_size: As in `roi_align`.
        sampling_ratio: As in `roi_align`.
        canonical_scale: The side of a box that goes to `canonical_level`.
        canonical_level: The level whose stride is 2 to this power.

    Example:
        >>> from boxwise.compat.torchvision import MultiScaleRoIAlign
        >>> pool = MultiScaleRoIAlign(["p3", "p4"], 7, 2)
        >>> maps = {"p3": torch.ones(1, 3, 32, 32), "p4": torch.ones(1, 3, 16, 16)}
        >>> pool(maps, [torch.tensor([[8.0, 8, 40, 40]])], [(256, 256)]).shape, pool.scales
        (torch.Size([1, 3, 7, 7]), [0.125, 0.0625])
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
            maps, *joined(boxes), self.output_size, self.sampling_ratio, scale=self.scales, aligned=False,
            canonical_size=self.canonical_scale, canonical_scale=2.0**-self.canonical_level, fmt="xyxy",
        )  # fmt: skip


def joined(boxes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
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
