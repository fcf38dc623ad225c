"""RoI sampling under autograd. The maps get gradients; the boxes get none."""

from typing import Any

import torch
from torch import Tensor

from boxwise.core.strides import is_interleaved
from boxwise.runtime.torch.library import differentiable, in_backward, refuse_gradient, register


def _new(like: Tensor, shape: tuple[int, int, int, int], interleaved: bool) -> Tensor:
    if interleaved:
        return like.new_empty((shape[0], shape[2], shape[3], shape[1])).permute(0, 3, 1, 2)
    return like.new_empty(shape)


@register()
def pool_rois_backward(
    gradient: Tensor, boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], images: int, heights: list[int], widths: list[int],
    options: list[int], interleaved: list[bool], deterministic: bool,
) -> list[Tensor]:  # fmt: skip
    levels_of = zip(heights, widths, interleaved, strict=True)
    return [_new(gradient, (images, gradient.shape[1], height, width), form) for height, width, form in levels_of]


@register()
def mask_rois(
    boxes: Tensor, index: Tensor | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> Tensor:
    return boxes.new_empty((boxes.shape[0], *size), dtype=torch.bool)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    """Backward needs the maps' shapes, not their values."""
    maps, boxes, index, levels, scales, canonical, _, options, interleaved, ctx.deterministic = inputs
    ctx.save_for_backward(boxes, index, levels)
    heights, widths = [each.shape[2] for each in maps], [each.shape[3] for each in maps]
    formats = [bool(is_interleaved(each, interleaved)) for each in maps]
    ctx.options = scales, canonical, maps[0].shape[0], heights, widths, options, formats


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    if ctx.needs_input_grad[1]:
        raise RuntimeError("roi_sample and roi_align have no gradient for their boxes; detach the boxes")
    deterministic = torch.are_deterministic_algorithms_enabled() if ctx.deterministic is None else ctx.deterministic
    return in_backward("roi.pool_rois_backward", gradient, *ctx.saved_tensors, *ctx.options, deterministic), *[None] * 9


@register()
def pool_rois(
    maps: list[Tensor], boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], size: list[int], options: list[int],
    interleaved: bool, deterministic: bool | None,
) -> Tensor:  # fmt: skip
    return _new(maps[0], (boxes.shape[0], maps[0].shape[1], size[0], size[1]), interleaved)


pool_rois = differentiable("roi.pool_rois", pool_rois, _backward, _keep)
refuse_gradient(pool_rois_backward, "roi_sample and roi_align have first-order gradients only")
