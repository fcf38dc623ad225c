"""Crop boxes out of images and feature maps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.arrays import HALVES, Array, as_arrays, as_indices, cast, dtype_name, working_dtype
from boxwise.core.checks import choice, positive, whole
from boxwise.core.foreign import public
from boxwise.core.formats import QUAD, format_of
from boxwise.core.images import as_batch, as_planes, boxes_by_image, from_planes, is_channels_last
from boxwise.core.strides import is_interleaved
from boxwise.devices import runs_on_gpu
from boxwise.formulas import roi
from boxwise.ops.dispatch import call

_RULES = {
    "bilinear": {"border": roi.BILINEAR_BORDER, "zero": roi.BILINEAR_ZERO},
    "nearest": {"border": roi.NEAREST_BORDER, "zero": roi.NEAREST_ZERO},
}
_DETERMINISM = {None: None, False: False, True: True}
_ALIGNMENTS = {True: roi.ALIGNED, False: roi.UNALIGNED}
_MAX_BINS = 2**30


class Crops(NamedTuple):
    """What `roi_sample` returns with `return_mask`."""

    values: Array
    mask: Array
    """True for each sample that lies on its image."""


class _Rois(NamedTuple):
    """Checked arguments, in the form that the kernels take."""

    maps: list[Array]  # (N, C, H, W)
    boxes: Array  # (K, D)
    index: Array
    levels: Array
    dtype: str  # of the maps
    fmt: int
    lead: tuple[int, ...]
    channels_last: bool


@public()
def roi_sample(
    images: Array,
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
) -> Array | Crops:
    """Crop (K, D) boxes from (N, C, H, W) images, with one sample at the centre of each cell, giving (K, C, h, w).

    The result has the type, `layout` and memory format of `images`; rotated boxes come out upright. `index` (K,) gives
    each box's image; None means one image, or boxes (N, M, D) and a result (N, M, C, h, w). `interpolation` is
    `bilinear` or `nearest`, which alone takes integers and bools. Off the image, `padding` repeats the `border` or
    gives `zero`. `return_mask` adds a (K, h, w) mask of the samples on the image.

    A box that is not finite, or whose index is out of range, gives zeros, a false mask and no gradient. Only `images`
    get a gradient; on a GPU its last bits vary unless `deterministic`, which by default follows PyTorch's setting.
    """
    rule = choice("padding", padding, choice("interpolation", interpolation, _RULES))
    size = _output_size(output_size, 1)
    rois = _checked({"images": images}, boxes, index, None, layout, fmt)
    if rule > roi.NEAREST_ZERO and "float" not in rois.dtype:
        raise TypeError(f"images must be floating-point unless interpolation is 'nearest', got {rois.dtype}")
    values = _pool(rois, [1.0], [1.0, 1.0], size, rule, 1, deterministic)
    if not return_mask:
        return values
    count, _, height, width = rois.maps[0].shape
    boxes = rois.boxes if type(rois.boxes) is np.ndarray else rois.boxes.detach()
    mask = call("roi.mask_rois", boxes, rois.index, count, height, width, size, rois.fmt)
    return Crops(values, mask.reshape(*rois.lead, *size))


@public()
def roi_align(
    features: Array | Sequence[Array],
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
) -> Array:
    """Average bilinear samples over each bin of (K, D) boxes on (N, C, H, W) features, giving (K, C, h, w).

    `scale` takes the boxes to the map's pixels. A bin has `sampling_ratio`² samples, or with 0 about one a pixel.
    `aligned=False` is the original RoIAlign: half a pixel off, and with no side under one pixel.

    `features` and `scale` may be lists, one item for each level of a pyramid. A box then goes to the level of scale
    canonical_scale · 2^−floor(log2(√area / canonical_size) + 1e-6), clamped, unless `levels` (K,) gives its place in
    the list. `index`, `layout`, `deterministic`, bad boxes and gradients are as in `roi_sample`.
    """
    rule, ratio = choice("aligned", aligned, _ALIGNMENTS), whole("sampling_ratio", sampling_ratio)
    size = _output_size(output_size, max(ratio, 1))
    named = {"features": features}
    if isinstance(features, (list, tuple)) and all(getattr(each, "ndim", 0) == 4 for each in features):
        named = {f"features[{level}]": each for level, each in enumerate(features)}
    scales = [positive("scale", each) for each in (scale if isinstance(scale, (list, tuple)) else [scale])]
    if len(scales) != len(named) or not named:
        raise ValueError(
            f"features and scale must list the same levels, at least one, got {len(named)} and {len(scales)}"
        )
    canonical = [positive("canonical_size", canonical_size), positive("canonical_scale", canonical_scale)]
    rois = _checked(named, boxes, index, levels, layout, fmt)
    if "float" not in rois.dtype:
        raise TypeError(f"features must be floating-point, got {rois.dtype}")
    return _pool(rois, scales, canonical, size, rule, ratio, deterministic)


def _output_size(value: Any, ratio: int) -> list[int]:
    sides = value if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0 else (value, value)
    if len(sides) != 2:
        raise ValueError(f"output_size must be one integer or (height, width), got {value!r}")
    rows, columns = whole("output_size", sides[0], 1), whole("output_size", sides[1], 1)
    if max(rows, columns) * ratio > roi.MAX_SIDE or rows * columns > _MAX_BINS:
        raise ValueError(
            f"output_size must have at most {_MAX_BINS} cells and {roi.MAX_SIDE} samples a side, "
            f"got {value!r} with {ratio} samples a side of a cell"
        )
    return [rows, columns]


def _checked(named: dict[str, Any], boxes: Any, index: Any, levels: Any, layout: str | None, fmt: str | None) -> _Rois:
    arrays = as_arrays(**named, boxes=boxes, index=index, levels=levels)
    maps, (boxes, index, levels) = arrays[:-3], arrays[-3:]
    if boxes is None:
        raise TypeError("boxes must be an array, got None")
    channels_last = is_channels_last(maps[0], layout)
    for level, name in enumerate(named):
        each = maps[level] = as_planes(as_batch(name, maps[level], channels_last), channels_last)
        shape = each.shape
        if max(shape[2], shape[3]) > roi.MAX_SIDE:
            raise ValueError(f"{name} must have at most {roi.MAX_SIDE} pixels a side, got {shape[2]} × {shape[3]}")
        if level and (shape[:2] != maps[0].shape[:2] or each.dtype != maps[0].dtype):
            raise ValueError(
                f"{name} must have the images, channels and type of the first level, {tuple(maps[0].shape[:2])} of "
                f"{dtype_name(maps[0])}, got {tuple(shape[:2])} of {dtype_name(each)}"
            )
    code, lead = format_of("boxes", boxes, fmt), boxes.shape[:-1]
    if code == QUAD:
        raise ValueError("boxes must be upright or rotated rectangles, got quads; use convert(boxes, 'quad', 'obb')")
    boxes, index, _ = boxes_by_image(boxes, index, maps[0].shape[0], working_dtype(boxes))
    if levels is not None:
        if levels.shape != lead:
            raise ValueError(f"levels must have shape {tuple(lead)}, one level a box, got {tuple(levels.shape)}")
        levels = as_indices("levels", levels).reshape(-1)
    return _Rois(maps, boxes, index, levels, dtype_name(maps[0]), code, lead, channels_last)


def _pool(
    rois: _Rois, scales: list[float], canonical: list[float], size: list[int], rule: int, ratio: int, deterministic: Any
) -> Array:
    maps, dtype = rois.maps, rois.dtype
    interleaved = is_interleaved(maps[0], rois.channels_last)
    widened = dtype in HALVES and not runs_on_gpu(maps[0])  # Numba has no half precision
    result = call(
        "roi.pool_rois", [cast(each, "float32") for each in maps] if widened else maps, rois.boxes, rois.index,
        rois.levels, scales, canonical, size, [rois.fmt, rule, ratio], interleaved,
        choice("deterministic", deterministic, _DETERMINISM),
    )  # fmt: skip
    result = from_planes(cast(result, dtype) if widened else result, rois.channels_last)
    return result if len(rois.lead) == 1 else result.reshape(*rois.lead, *result.shape[1:])
