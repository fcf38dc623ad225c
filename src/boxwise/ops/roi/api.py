"""Crop boxes out of images and feature maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, TypeGuard, Unpack, overload

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    cast,
    dense_as,
    detached,
    dtype_name,
    indices_as,
    is_tensor,
    working_dtype,
)
from boxwise.core.checks import choice, flag, positive, whole
from boxwise.core.formats import QUAD, WIDTHS, format_of
from boxwise.core.images import as_batch, as_planes, boxes_an_image, from_planes, is_channels_last
from boxwise.core.results import Crops
from boxwise.core.roles import Boxes, Data, Images
from boxwise.core.strides import is_interleaved
from boxwise.geometry import sampling
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.devices import runs_on_gpu
from boxwise.runtime.dispatch import kernel

_RULES = {
    "bilinear": {"border": sampling.BILINEAR_BORDER, "zero": sampling.BILINEAR_ZERO},
    "nearest": {"border": sampling.NEAREST_BORDER, "zero": sampling.NEAREST_ZERO},
}
_DETERMINISM = {None: None, False: False, True: True}
_ALIGNMENTS = {True: sampling.ALIGNED, False: sampling.UNALIGNED}
_MAX_BINS = 2**30
_MAX_RATIO = 256  # the work grows with its square, whatever the size of the map
_LISTS = list, tuple

_INDEX = Data(optional=True)


class _Grid(NamedTuple):
    """How each box is sampled."""

    size: list[int]
    rule: int
    ratio: int
    scales: list[float]
    """One for each level."""
    canonical: list[float]
    """The size and the scale that choose a box's level."""


class _Sampling(TypedDict, total=False):
    interpolation: str
    padding: str
    layout: str | None
    deterministic: bool | None
    fmt: str | None


@overload
def roi_sample(
    images: Kind, boxes: Array, index: Array | None, output_size: int | Sequence[int], *,
    return_mask: Literal[False] = False, **options: Unpack[_Sampling],
) -> Kind: ...  # fmt: skip
@overload
def roi_sample(
    images: Kind, boxes: Array, index: Array | None, output_size: int | Sequence[int], *,
    return_mask: Literal[True], **options: Unpack[_Sampling],
) -> Crops[Kind]: ...  # fmt: skip
@overload
def roi_sample(
    images: Kind, boxes: Array, index: Array | None, output_size: int | Sequence[int], *,
    return_mask: bool, **options: Unpack[_Sampling],
) -> Kind | Crops[Kind]: ...  # fmt: skip
@operator(
    images=Images(batched=True, interpolated=lambda given: str(given["interpolation"]) != "nearest"),
    boxes=Boxes(), index=_INDEX,
)  # fmt: skip
def roi_sample(
    images: Kind,
    boxes: Array,
    index: Array | None,
    output_size: int | Sequence[int],
    *,
    interpolation: str = "bilinear",
    padding: str = "border",
    return_mask: bool = False,
    layout: str | None = None,
    deterministic: bool | None = None,
    fmt: str | None = None,
) -> Plan[Kind | Crops[Kind]]:
    """Crop boxes out of images, with one sample at the centre of each cell. Rotated boxes come out upright.

    A quad is sampled by perspective, with its first corner at the crop's top left and its second at the top right.
    Only `images` get a gradient. A box that is not finite or not convex, or whose index is out of range, gives zeros,
    a false mask and no gradient.

    Args:
        images: (B, C, H, W) images, or (B, H, W, C) in the layout `channels_last`.
        boxes: (N, D) boxes of any format; or (B, N, D), with no index.
        index: (N,) integers, the image of each box. None means one image, or (B, N, D) boxes.
        output_size: The (h, w) of a crop, or one number for both.
        interpolation: `bilinear`, or `nearest`, which alone takes integer and boolean images.
        padding: What lies off the image: its `border`, or `zero`.
        return_mask: Whether to tell which samples lie on the image.
        layout: `channels_first` or `channels_last`. None means first for tensors, and last for all else.
        deterministic: Whether the backward pass on a GPU must give the same bits on every run. None follows PyTorch.
        fmt: The format of the boxes.

    Returns:
        (N, C, h, w) crops, or (B, N, C, h, w), in the type, layout and memory format of `images`. With `return_mask`,
        those `values` and a (N, h, w) `mask`.

    Example:
        >>> image = np.arange(16.0).reshape(1, 4, 4, 1)
        >>> boxwise.roi_sample(image, [[1, 1, 3, 3]], None, 2)[0, :, :, 0]
        array([[ 5.,  6.],
               [ 9., 10.]])
    """
    rule = choice("padding", padding, choice("interpolation", interpolation, _RULES))
    grid, masked = _Grid(_output_size(output_size, 1), rule, 1, [1.0], [1.0, 1.0]), flag("return_mask", return_mask)
    return _plan_pooling("images", images, boxes, index, None, grid, layout, deterministic, fmt, masked)


@operator(
    features=Images(levels=4, batched=True, interpolated=lambda given: True), boxes=Boxes(), index=_INDEX, levels=_INDEX
)
def roi_align(
    features: Kind | Sequence[Kind],
    boxes: Array,
    index: Array | None,
    output_size: int | Sequence[int],
    *,
    scale: float | Sequence[float] = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    levels: Array | None = None,
    canonical_size: float = 224,
    canonical_scale: float = 1 / 16,
    layout: str | None = None,
    deterministic: bool | None = None,
    fmt: str | None = None,
) -> Plan[Kind]:
    """Average bilinear samples over each bin of boxes, on one feature map or on a pyramid.

    Bad boxes and gradients are as in `roi_sample`.

    Args:
        features: (B, C, H, W) maps, or a list of them with one for each level.
        boxes: (N, D) upright or rotated rectangles; or (B, N, D), with no index.
        index: (N,) integers, the image of each box. None means one image, or (B, N, D) boxes.
        output_size: The (h, w) bins of a box, or one number for both.
        scale: The factor from the boxes to the map's pixels, or a list with one for each level.
        sampling_ratio: A bin has the square of this many samples, or with 0 about one for each pixel.
        aligned: False gives the original RoIAlign: half a pixel off, and with no side under one pixel.
        levels: (N,) integers, each box's place in the list of maps. None chooses the level whose scale is
            canonical_scale · 2^−floor(log2(√area / canonical_size) + 1e-6), or the nearest.
        canonical_size: The side of a box that belongs on the level of `canonical_scale`.
        canonical_scale: The scale of that level.
        layout: As in `roi_sample`.
        deterministic: As in `roi_sample`.
        fmt: The format of the boxes.

    Returns:
        (N, C, h, w) bins, or (B, N, C, h, w), in the type, layout and memory format of `features`.

    Example:
        >>> features = np.arange(16.0).reshape(1, 4, 4, 1)
        >>> boxwise.roi_align(features, [[0, 0, 8, 8]], None, 2, scale=0.5)[0, :, :, 0]
        array([[ 2.5,  4.5],
               [10.5, 12.5]])
    """
    rule, ratio = choice("aligned", aligned, _ALIGNMENTS), whole("sampling_ratio", sampling_ratio)
    if ratio > _MAX_RATIO:
        raise ValueError(f"sampling_ratio must be at most {_MAX_RATIO}, or 0 for about one sample a pixel, got {ratio}")
    scales = [positive("scale", each) for each in scale] if _has_items(scale) else [positive("scale", scale)]
    count = len(features) if isinstance(features, list) else 1
    if len(scales) != count:
        came = f"{count} and {len(scales)}"
        raise ValueError(f"features and scale must be lists of the same levels, at least one, got {came}")
    canonical = [positive("canonical_size", canonical_size), positive("canonical_scale", canonical_scale)]
    grid = _Grid(_output_size(output_size, ratio or 1), rule, ratio, scales, canonical)
    return _plan_pooling("features", features, boxes, index, levels, grid, layout, deterministic, fmt, False)


def _has_items(value: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, _LISTS) or (not isinstance(value, (int, float)) and getattr(value, "ndim", 0) > 0)


def _output_size(value: Any, ratio: int) -> list[int]:
    if type(value) is int or not _has_items(value):
        rows = columns = whole("output_size", value, 1)
    elif len(value) == 2:
        rows, columns = whole("output_size", value[0], 1), whole("output_size", value[1], 1)
    else:
        raise ValueError(f"output_size must be one integer or (height, width), got {value!r}")
    if rows * ratio > sampling.MAX_SIDE or columns * ratio > sampling.MAX_SIDE or rows * columns > _MAX_BINS:
        raise ValueError(
            f"output_size must have at most {_MAX_BINS} cells and {sampling.MAX_SIDE} samples a side, "
            f"got {value!r} with {ratio} samples a side of a cell"
        )
    return [rows, columns]


def _check_types(names: list[str], maps: list[Array], rule: int, channels_last: bool) -> None:
    for name, level in zip(names, maps, strict=True):
        as_batch(name, level, channels_last)
        if level.dtype != maps[0].dtype:
            raise ValueError(f"{name} must have the first level's type, {dtype_name(maps[0])}, got {dtype_name(level)}")
    if rule > sampling.NEAREST_ZERO and "float" not in dtype_name(maps[0]):
        unless = "" if rule >= sampling.ALIGNED else " unless interpolation is 'nearest'"
        raise TypeError(f"{names[0]} must be floating-point{unless}, got {dtype_name(maps[0])}")


def _check_sizes(names: list[str], maps: list[Array], first: tuple[int, int]) -> None:
    """Check (B, C, H, W) maps against the B and C of the first."""
    for name, level in zip(names, maps, strict=True):
        images, channels, height, width = level.shape
        if height > sampling.MAX_SIDE or width > sampling.MAX_SIDE:
            raise ValueError(f"{name} must have at most {sampling.MAX_SIDE} pixels a side, got {height} × {width}")
        if (images, channels) != first:
            came = f"{first}, got {(images, channels)}"
            raise ValueError(f"{name} must have the images and channels of the first level, {came}")


def _one_per_box(levels: Array, boxes: Array) -> Array:
    if levels.shape != boxes.shape[:-1]:
        came = f"{tuple(boxes.shape[:-1])}, one level a box, got {tuple(levels.shape)}"
        raise ValueError(f"levels must have shape {came}")
    return levels


def _plan_pooling(
    name: str, features: Any, boxes: Array, index: Array, levels: Array, grid: _Grid,
    layout: str | None, deterministic: bool | None, fmt: str | None, masked: bool,
) -> Plan[Any]:  # fmt: skip
    listed = isinstance(features, list)
    maps = features if listed else [features]
    names = [f"{name}[{level}]" for level in range(len(maps))] if listed else [name]
    code, channels_last = format_of("boxes", boxes, fmt), is_channels_last(maps[0], layout)
    if code == QUAD and grid.rule >= sampling.ALIGNED:
        raise ValueError("boxes must be upright or rotated rectangles, got quads; use convert(boxes, 'quad', 'obb')")
    _check_types(names, maps, grid.rule, channels_last)
    size, rule, ratio, scales, canonical = grid
    options, dtype, flat = [code, rule, ratio], dtype_name(maps[0]), boxes.ndim == 2
    widened = dtype in HALVES and not (is_tensor(boxes) and runs_on_gpu(boxes.device))  # Numba has no half precision
    deterministic = choice("deterministic", deterministic, _DETERMINISM)
    prepare_boxes = dense_as(boxes, working_dtype(boxes))
    prepare_index, prepare_levels = indices_as("index", index), indices_as("levels", levels)
    pool_rois = kernel("roi.pool_rois", *maps, boxes)
    mask_rois = kernel("roi.mask_rois", *maps, boxes, differentiable=False)

    def run(features: Any, given: Array, index: Array, levels: Array = None) -> Any:
        maps = list(features) if listed else [features]
        if channels_last:
            maps = [as_planes(each, True) for each in maps]
        images, channels, height, width = maps[0].shape
        if listed or height > sampling.MAX_SIDE or width > sampling.MAX_SIDE:
            _check_sizes(names, maps, (images, channels))
        boxes_an_image(given, index, images)
        if levels is not None:
            levels = prepare_levels(_one_per_box(levels, given))
        boxes, index = prepare_boxes(given), prepare_index(index)
        if not flat:
            boxes = boxes.reshape(math.prod(given.shape[:-1]), WIDTHS[code])
            index, levels = (None if each is None else each.reshape(-1) for each in (index, levels))
        interleaved = is_interleaved(maps[0], channels_last)
        if widened:
            maps = [cast(each, "float32") for each in maps]
        values = pool_rois(maps, boxes, index, levels, scales, canonical, size, options, interleaved, deterministic)
        if widened or channels_last:
            values = from_planes(cast(values, dtype), channels_last)
        if not flat:
            values = values.reshape(*given.shape[:-1], *values.shape[1:])
        if not masked:
            return values
        mask = mask_rois(detached(boxes), index, images, height, width, size, code)
        return Crops(values, mask.reshape(*given.shape[:-1], *size))

    return run
