"""Points and boxes as operators."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import refuse_gradient, register


@register()
def points_in_boxes(points: Tensor, boxes: Tensor, fmt: int, kind: int, wide: bool, margin: float) -> Tensor:
    return points.new_empty((*points.shape[:-1], boxes.shape[-2]), dtype=torch.bool)


@register(part="locate")
def locate_points(points: Tensor, boxes: Tensor, fmt: int, kind: int, wide: bool, margin: float) -> Tensor:
    return points.new_empty(points.shape[:-1], dtype=torch.int64)


@register(part="fit")
def min_area_box(points: Tensor, valid: Tensor | None) -> Tensor:
    return points.new_empty((*points.shape[:-2], 5))


refuse_gradient(min_area_box, "min_area_box has no gradient; detach the points")
