"""Deformable convolution, through torchvision's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxwise.compat._common import shaped, sides, torchvision_ops
from boxwise.core.arrays import cast, check_together, working_dtype
from boxwise.core.checks import whole

_FAR = 2.0**24  # pixels: off any map, and still an int32


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Convolve with a kernel whose taps each move by an offset of their own. This needs torchvision.

    Args:
        input: (N, C, H, W) feature maps.
        offset: (N, `deform_groups` · kh · kw · 2, H', W'): y and then x for each tap, at each pixel of the result.
        weight: (C', C / `groups`, kh, kw) kernels.
        stride: As in `torch.nn.Conv2d`.
        padding: As in `torch.nn.Conv2d`.
        dilation: As in `torch.nn.Conv2d`.
        groups: As in `torch.nn.Conv2d`.
        deform_groups: Into how many groups the channels fall, each with its own offsets.
        bias: Only False.
        im2col_step: No effect.

    Returns:
        The (N, C', H', W') result, in the type of `offset`.

    Example:
        >>> from boxwise.compat.mmcv import deform_conv2d
        >>> half_right = torch.tensor([0, 0.5]).reshape(1, 2, 1, 1).expand(1, 2, 1, 3)
        >>> deform_conv2d(torch.tensor([[[[2.0, 4, 6]]]]), half_right, torch.ones(1, 1, 1, 1))
        tensor([[[[3., 5., 3.]]]])
    """
    if bias is not False:
        raise ValueError(f"bias must be False, since only modulated_deform_conv2d has one, got {bias!r}")
    return _convolve(input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """Run `deform_conv2d` with a factor for each tap, as in DCNv2. This needs torchvision.

    `offset` and `mask` may have more pixels than the result. Each image then takes as many of its numbers as it needs,
    from the start and whatever their place. mmcv does so, and DyHead's weights were trained that way.

    Args:
        input: As in `deform_conv2d`.
        offset: As in `deform_conv2d`.
        mask: (N, `deform_groups` · kh · kw, H', W') factors.
        weight: As in `deform_conv2d`.
        bias: (C',) numbers to add.
        stride: As in `torch.nn.Conv2d`.
        padding: As in `torch.nn.Conv2d`.
        dilation: As in `torch.nn.Conv2d`.
        groups: As in `torch.nn.Conv2d`.
        deform_groups: As in `deform_conv2d`.

    Returns:
        The (N, C', H', W') result, in the type of `offset`.

    Example:
        >>> from boxwise.compat.mmcv import modulated_deform_conv2d
        >>> maps, mask = torch.tensor([[[[2.0, 4, 6]]]]), torch.tensor([[[[1, 0.5, 0]]]])
        >>> modulated_deform_conv2d(maps, torch.zeros(1, 2, 1, 3), mask, torch.ones(1, 1, 1, 1))
        tensor([[[[2., 2., 0.]]]])
    """
    mask = shaped("mask", mask, "N", "taps", "H", "W")
    return _convolve(input, offset, mask, weight, bias, stride, padding, dilation, groups, deform_groups)


def _convolve(
    input: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor | None,
    stride: Any, padding: Any, dilation: Any, groups: int, deform_groups: int,
) -> Tensor:  # fmt: skip
    images, channels, *size = shaped("input", input, "N", "C", "H", "W").shape
    for name, count in ("groups", groups), ("deform_groups", deform_groups):
        if channels % whole(name, count, 1):
            raise ValueError(f"{name} must divide the {channels} channels of input, got {count}")
    kernel = shaped("weight", weight, "C'", channels // groups, "kh", "kw").shape[2:]
    steps = sides("stride", stride, 1), sides("padding", padding, 0), sides("dilation", dilation, 1)
    ys, xs = (_taps(input.device, *along) for along in zip(size, kernel, *steps, strict=True))
    grid, taps = (ys.shape[1], xs.shape[1]), deform_groups * len(ys) * len(xs)
    if mask is not None:
        offset, mask = _leading("offset", offset, images, 2 * taps, grid), _leading("mask", mask, images, taps, grid)
    stored = shaped("offset", offset, images, 2 * taps, *grid).dtype
    if bias is not None:
        shaped("bias", bias, len(weight))
    given = {"input": input, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
    check_together({name: each for name, each in given.items() if each is not None})
    tensors = {name: cast(each, working_dtype(offset)) for name, each in given.items() if each is not None}
    moves = tensors["offset"]
    moves = moves.where(moves.abs() < _FAR, -_FAR)  # given NaN, torchvision reads out of bounds
    tensors["offset"] = _held_outside(moves, ys, xs, deform_groups) if moves.requires_grad else moves
    convolve = torchvision_ops("deformable convolution").deform_conv2d
    return convolve(**tensors, stride=steps[0], padding=steps[1], dilation=steps[2]).to(stored)


def _taps(device: torch.device, size: int, kernel: int, stride: int, padding: int, dilation: int) -> Tensor:
    """Return where each tap lies along one axis for each pixel of the result, before its offset."""
    reach = dilation * (kernel - 1) + 1
    if size + 2 * padding < reach:
        raise ValueError(f"input must be at least {reach} pixels a side with its padding, got {size + 2 * padding}")
    starts = torch.arange(-padding, size + padding - reach + 1, stride, device=device)
    return torch.arange(0, reach, dilation, device=device)[:, None] + starts


def _leading(name: str, maps: Tensor, images: int, channels: int, grid: tuple[int, int]) -> Tensor:
    """Return the first numbers of each image as (`images`, `channels`, *`grid`) maps."""
    flat, needed = shaped(name, maps, images, channels, "H", "W").flatten(1), channels * math.prod(grid)
    if flat.shape[1] < needed:
        raise ValueError(f"{name} must have the {grid[0]} × {grid[1]} pixels of the result, got {tuple(maps.shape)}")
    return flat[:, :needed].unflatten(1, (channels, *grid))


def _held_outside(offset: Tensor, ys: Tensor, xs: Tensor, deform_groups: int) -> Tensor:
    """Give no gradient to the offset of a tap at exactly -1, as mmcv does. torchvision gives it the slope inwards.

    That is no rare case: offsets start at zero, so with padding every layer has such taps in its first step.
    """
    places = torch.stack(torch.broadcast_tensors(ys[:, None, :, None], xs[None, :, None, :]), 2)
    by_tap = offset.unflatten(1, (deform_groups, len(ys), len(xs), 2))
    return torch.where(by_tap.detach() + places > -1, by_tap, by_tap.detach()).flatten(1, 4)
