"""Crop boxes out of images and feature maps."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict, TypeGuard, Unpack, overload

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    as_arrays,
    as_indices,
    cast,
    detached,
    dtype_name,
    is_tensor,
    working_dtype,
)
from boxwise.core.checks import choice, flag, positive, whole
from boxwise.core.formats import QUAD, format_of
from boxwise.core.images import as_batch, as_planes, boxes_by_image, from_planes, is_channels_last
from boxwise.core.results import Crops
from boxwise.core.strides import is_interleaved
from boxwise.ops.roi import formula as roi
from boxwise.runtime.declare import public
from boxwise.runtime.devices import runs_on_gpu
from boxwise.runtime.dispatch import call

_RULES = {
    "bilinear": {"border": roi.BILINEAR_BORDER, "zero": roi.BILINEAR_ZERO},
    "nearest": {"border": roi.NEAREST_BORDER, "zero": roi.NEAREST_ZERO},
}
_DETERMINISM = {None: None, False: False, True: True}
_ALIGNMENTS = {True: roi.ALIGNED, False: roi.UNALIGNED}
_MAX_BINS = 2**30
_MAX_RATIO = 256  # the work grows with its square, whatever the size of the map
_LISTS = list, tuple

_How = tuple[list[int], int, int, list[float], list[float]]
"""The output size, the rule and ratio of sampling, each level's scale, and the canonical size and scale."""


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
@public()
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
) -> Kind | Crops[Kind]:
    """Crop (N, D) boxes from (B, C, H, W) images, with one sample at the centre of each cell, giving (N, C, h, w).

    The result has the type, `layout` and memory format of `images`; rotated boxes come out upright. `index` (N,) gives
    each box's image; None means one image, or boxes (B, N, D) and a result (B, N, C, h, w). `interpolation` is
    `bilinear` or `nearest`, which alone takes integers and bools. Off the image, `padding` repeats the `border` or
    gives `zero`. `return_mask` adds a (N, h, w) mask of the samples on the image.

    A box that is not finite, or whose index is out of range, gives zeros, a false mask and no gradient. Only `images`
    get a gradient; on a GPU its last bits vary unless `deterministic`, which by default follows PyTorch's setting.
    """
    rule = choice("padding", padding, choice("interpolation", interpolation, _RULES))
    how = _output_size(output_size, 1), rule, 1, [1.0], [1.0, 1.0]
    return _pool(
        {"images": images}, boxes, index, None, how, layout, deterministic, fmt, flag("return_mask", return_mask)
    )


@public()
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
) -> Kind:
    """Average bilinear samples over each bin of (N, D) boxes on (B, C, H, W) features, giving (N, C, h, w).

    `scale` takes the boxes to the map's pixels. A bin has `sampling_ratio`² samples, or with 0 about one a pixel.
    `aligned=False` is the original RoIAlign: half a pixel off, and with no side under one pixel.

    `features` and `scale` may be lists, one item for each level of a pyramid. A box then goes to the level of scale
    canonical_scale · 2^−floor(log2(√area / canonical_size) + 1e-6), clamped, unless `levels` (N,) gives its place in
    the list. `index`, `layout`, `deterministic`, bad boxes and gradients are as in `roi_sample`.
    """
    rule, ratio = choice("aligned", aligned, _ALIGNMENTS), whole("sampling_ratio", sampling_ratio)
    if ratio > _MAX_RATIO:
        raise ValueError(f"sampling_ratio must be at most {_MAX_RATIO}, or 0 for about one sample a pixel, got {ratio}")
    size = _output_size(output_size, ratio or 1)
    if isinstance(features, _LISTS) and all(getattr(each, "ndim", 0) == 4 for each in features):
        named = {f"features[{level}]": each for level, each in enumerate(features)}
    else:
        named = {"features": features}
    scales = [positive("scale", each) for each in scale] if _has_items(scale) else [positive("scale", scale)]
    if len(scales) != len(named) or not named:
        raise ValueError(
            f"features and scale must be lists of the same levels, at least one, got {len(named)} "
            f"(a {type(features).__name__}) and {len(scales)}"
        )
    canonical = [positive("canonical_size", canonical_size), positive("canonical_scale", canonical_scale)]
    return _pool(named, boxes, index, levels, (size, rule, ratio, scales, canonical), layout, deterministic, fmt, False)


def _has_items(value: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, _LISTS) or (not isinstance(value, (int, float)) and getattr(value, "ndim", 0) > 0)


def _output_size(value: Any, ratio: int) -> list[int]:
    if type(value) is int or not _has_items(value):
        rows = columns = whole("output_size", value, 1)
    elif len(value) == 2:
        rows, columns = whole("output_size", value[0], 1), whole("output_size", value[1], 1)
    else:
        raise ValueError(f"output_size must be one integer or (height, width), got {value!r}")
    if rows * ratio > roi.MAX_SIDE or columns * ratio > roi.MAX_SIDE or rows * columns > _MAX_BINS:
        raise ValueError(
            f"output_size must have at most {_MAX_BINS} cells and {roi.MAX_SIDE} samples a side, "
            f"got {value!r} with {ratio} samples a side of a cell"
        )
    return [rows, columns]


def _check_levels(names: Iterable[str], maps: list[Array], channels_last: bool) -> Sequence[int]:
    """Turn each of `maps` into (B, C, H, W), and return the shape of the first."""
    for level, name in enumerate(names):
        each = maps[level]
        if channels_last or each.ndim != 4:
            each = maps[level] = as_planes(as_batch(name, each, channels_last), channels_last)
        images, channels, height, width = shape = each.shape
        if height > roi.MAX_SIDE or width > roi.MAX_SIDE:
            raise ValueError(f"{name} must have at most {roi.MAX_SIDE} pixels a side, got {height} × {width}")
        if not level:
            first = shape
        elif images != first[0] or channels != first[1] or each.dtype != maps[0].dtype:
            raise ValueError(
                f"{name} must have the images, channels and type of the first level, {tuple(first[:2])} of "
                f"{dtype_name(maps[0])}, got {(images, channels)} of {dtype_name(each)}"
            )
    return first


def _pool(
    named: dict[str, Any], boxes: Any, index: Any, levels: Any, how: _How,
    layout: str | None, deterministic: bool | None, fmt: str | None, return_mask: bool,
) -> Any:  # fmt: skip
    size, rule, ratio, scales, canonical = how
    if type(boxes) is list and boxes and is_tensor(boxes[0]):
        raise TypeError("boxes must be one array, got a list of tensors; concatenate them, and give their index")
    arrays = as_arrays(**named, boxes=boxes, index=index, levels=levels)
    maps, (given, index, levels) = arrays[:-3], arrays[-3:]  # PyTorch 2.11 cannot trace a starred target here
    code, channels_last = format_of("boxes", given, fmt), is_channels_last(maps[0], layout)
    if code == QUAD:
        raise ValueError("boxes must be upright or rotated rectangles, got quads; use convert(boxes, 'quad', 'obb')")
    images, _, height, width = _check_levels(named, maps, channels_last)
    dtype = dtype_name(maps[0])
    if rule > roi.NEAREST_ZERO and "float" not in dtype:
        if rule >= roi.ALIGNED:
            raise TypeError(f"features must be floating-point, got {dtype}")
        raise TypeError(f"images must be floating-point unless interpolation is 'nearest', got {dtype}")
    boxes, index, _ = boxes_by_image(given, index, images, working_dtype(given))
    if levels is not None:
        if levels.shape != given.shape[:-1]:
            raise ValueError(
                f"levels must have shape {tuple(given.shape[:-1])}, one level a box, got {tuple(levels.shape)}"
            )
        levels = as_indices("levels", levels).reshape(-1)

    widened = dtype in HALVES and not runs_on_gpu(boxes)  # Numba has no half precision
    values = call(
        "roi.pool_rois", [cast(each, "float32") for each in maps] if widened else maps, boxes, index, levels,
        scales, canonical, size, [code, rule, ratio], is_interleaved(maps[0], channels_last),
        choice("deterministic", deterministic, _DETERMINISM),
    )  # fmt: skip
    values = from_planes(cast(values, dtype) if widened else values, channels_last)
    if given.ndim != 2:
        values = values.reshape(*given.shape[:-1], *values.shape[1:])
    if not return_mask:
        return values
    mask = call("roi.mask_rois", detached(boxes), index, images, height, width, size, code)
    return Crops(values, mask.reshape(*given.shape[:-1], *size))
