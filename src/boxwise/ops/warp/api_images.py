"""The images of a warp: their sizes, the type and colours of the result, and the array that receives it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.arrays import (
    HALVES,
    Array,
    as_array,
    beside,
    cast,
    detached,
    dtype_name,
    is_compiling,
    is_tensor,
    namespace,
)
from boxwise.core.checks import choice, flag, positive, real, several, whole
from boxwise.core.images import as_batch, as_planes, check_out, from_planes, is_channels_last, store
from boxwise.core.loading import load
from boxwise.core.memory import LARGE, require
from boxwise.core.sizes import check_within, image_sizes
from boxwise.core.strides import is_interleaved
from boxwise.geometry.sampling import MAX_SIDE, NEAREST_ZERO
from boxwise.ops.warp.pixel_types import limits
from boxwise.runtime.declare import Plan
from boxwise.runtime.devices import runs_on_gpu
from boxwise.runtime.dispatch import kernel
from boxwise.runtime.torch.state import is_plain

_FLOATS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_LARGE_ON_GPU = 2**30  # elements; to ask for its memory delays the launch, and its allocator refuses what it lacks
_LARGEST = 1e30  # of a mean or a gain, so that float32 holds it


class Style(NamedTuple):
    """The options for pixels, as they were given."""

    interpolation: str
    antialias: bool
    fill: Any
    mean: Any
    std: Any
    dtype: Any
    layout: str | None


class Batch(NamedTuple):
    """The images of one call."""

    planes: list[Array]
    """One (B, C, H, W) array, or B arrays of one image each."""
    length: int
    sizes: Array
    """The true size of each image, or None if that is `size`."""
    size: list[int]
    output: list[int]


def _sides(name: str, value: Any) -> list[int]:
    if type(value) is int and 0 < value <= MAX_SIDE:
        return [value, value]
    if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0:
        sides = [whole(name, side, 1) for side in several(name, value, 2, "(height, width)")]
    else:
        sides = [whole(name, value, 1)] * 2
    if sides[0] > MAX_SIDE or sides[1] > MAX_SIDE:
        raise ValueError(f"{name} must have at most {MAX_SIDE} pixels a side, got {value!r}")
    return sides


def _as_planes(images: Array, channels_last: bool) -> Array:
    return as_planes(as_batch("images", images, channels_last, unbatched=True), channels_last)


def _sizes_of_list(planes: list[Array], sizes: Any) -> tuple[list[tuple[int, int]], int, int]:
    """The size of each image, and the greatest height and width."""
    if sizes is not None:
        raise ValueError("sizes must be None for a list of images, which have their own")
    shapes = [each.shape for each in planes]
    if any(shape[1] != shapes[0][1] for shape in shapes):
        raise ValueError(f"images must all have one count of channels, got {sorted({shape[1] for shape in shapes})}")
    pairs = [(shape[2], shape[3]) for shape in shapes]
    return pairs, max([pair[0] for pair in pairs]), max([pair[1] for pair in pairs])


def plan_batch(images: Any, layout: str | None, sized: bool) -> Plan[Batch]:
    """Plan a function of the images, their `sizes`, and the `output_size`, which may be None unless it is `sized`."""
    listed = isinstance(images, list)
    channels_last = is_channels_last(images[0] if listed else images, layout)
    for place, image in enumerate(images if listed else ()):
        if image.ndim != images[0].ndim or image.ndim > 3 or image.dtype != images[0].dtype:
            came = f"{dtype_name(image)} of shape {tuple(image.shape)} at place {place}"
            raise ValueError(f"a list of images must hold single images of one type and rank, got {came}")

    batched = not listed and images.ndim == 4

    def run(images: Any, sizes: Any, output_size: Any) -> Batch:
        if listed:
            planes = [_as_planes(each, channels_last) for each in images]
            length, (pairs, height, width) = len(planes), _sizes_of_list(planes, sizes)
        else:
            planes = [as_planes(images, channels_last) if batched else _as_planes(images, channels_last)]
            length, _, height, width = planes[0].shape
        if height > MAX_SIDE or width > MAX_SIDE:
            raise ValueError(f"images must have at most {MAX_SIDE} pixels a side, got {height} × {width}")
        size = [height, width]
        output = _sides("output_size", output_size) if sized or output_size is not None else size
        if listed:
            sizes = beside(planes[0], pairs, "float64")
        elif sizes is not None:
            each, common = image_sizes("sizes", sizes, planes[0], length, "float64")
            check_within(sizes, (height, width))
            sizes, size = each, size if each is not None else [int(common[0]), int(common[1])]
        return Batch(planes, length, sizes, size, output)

    return run


def _numbers(name: str, value: Any) -> list[Any]:
    """One for all channels, or one for each."""
    values = list(value) if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1 else [value]
    if not values:
        raise ValueError(f"{name} must be a number, or one for each channel, got {value!r}")
    return values


def _fills(fill: Any, source: str) -> list[float]:
    given = _numbers("fill", fill)
    if "float" in source:
        return [
            math.nan if isinstance(each, (float, np.floating)) and each != each else real("fill", each)
            for each in given
        ]
    low, high = limits(source)
    fills = [real("fill", each, low, high) for each in given]
    if any(each % 1 for each in fills):
        raise ValueError(f"fill must be whole numbers for images of {source}, got {fill!r}")
    if any(isinstance(each, (int, np.integer)) and int(each) != near for each, near in zip(given, fills, strict=True)):
        raise ValueError(f"fill must be numbers that float64 holds exactly, got {fill!r}")
    return fills


def _for_each(name: str, values: list[float], channels: int) -> list[float]:
    if len(values) != 1 and len(values) != channels:
        raise ValueError(f"{name} must be a number, or one for each of {channels} channels, got {len(values)} numbers")
    return values if len(values) > 1 else values * channels


def _plan_colors(style: Style, source: str) -> Plan[tuple[list[float], list[float], list[float]]]:
    """Plan a function of the count of channels that gives the fill, the gain and the bias of each."""
    fills = _fills(style.fill, source)
    given = _numbers("mean", 0 if style.mean is None else style.mean)
    means = [real("mean", each, -_LARGEST, _LARGEST) for each in given]
    gains = [1 / positive("std", each) for each in _numbers("std", 1 if style.std is None else style.std)]
    if max(gains) > _LARGEST:
        raise ValueError(f"std must be at least {1 / _LARGEST:.0e}, got {style.std!r}")

    def for_each(channels: int) -> tuple[list[float], list[float], list[float]]:
        scales = _for_each("std", gains, channels)
        shifts = [0.0 - mean * gain for mean, gain in zip(_for_each("mean", means, channels), scales, strict=True)]
        return _for_each("fill", fills, channels), scales, shifts

    if len(fills) == len(means) == len(gains) == 1:
        biases = for_each(1)[2]
        return lambda channels: (fills * channels, gains * channels, biases * channels)
    return for_each


def _result_type(style: Style, source: str, tensor: bool) -> str:
    scaled = style.mean is not None or style.std is not None
    if style.dtype is None:
        return "float32" if scaled and source not in _FLOATS else source
    name = style.dtype.__name__ if isinstance(style.dtype, type) else str(style.dtype).removeprefix("torch.")
    name = "float64" if style.dtype is float else name
    allowed = [each for each in _FLOATS if tensor or each != "bfloat16"] + ([] if scaled else [source])
    return choice("dtype", name, {each: each for each in allowed})


def plan_empty(like: Array, dtype: str) -> Plan[Array]:
    """Plan a function of an array like this one and a shape, which gives a new array of its kind and device."""
    if type(like) is np.ndarray:
        kind = np.dtype(dtype)
        return lambda like, shape: np.empty(shape, kind)
    kind = getattr(namespace(like), dtype)
    if like.is_cuda and is_plain(like):
        allocate = load("boxwise.runtime.triton.allocation").empty
        return lambda like, shape: allocate(like, shape, kind)
    return lambda like, shape: like.new_empty(shape, dtype=kind)


def _is_dense(planes: Array) -> bool:
    if type(planes) is np.ndarray:
        return planes.flags.c_contiguous or from_planes(planes, True).flags.c_contiguous
    return planes.is_contiguous() or from_planes(planes, True).is_contiguous()


def plan_images(images: Any, style: Style, bilinear: int, group: int) -> Plan[Array]:
    """Plan a function of a batch, its matrices and `out`. Each output has `group` sources, and the rule `bilinear`."""
    given = images if isinstance(images, list) else [images]
    like = given[0]
    tensor, source, channels_last = is_tensor(like), dtype_name(like), is_channels_last(like, style.layout)
    if tensor and namespace(like).is_grad_enabled() and any(each.requires_grad for each in given):
        raise TypeError("images get no gradient from a warp, so they must be detached")
    rule = choice("interpolation", style.interpolation, {"bilinear": bilinear, "nearest": NEAREST_ZERO})
    antialias = flag("antialias", style.antialias) and rule != NEAREST_ZERO
    colors_for, result = _plan_colors(style, source), _result_type(style, source, tensor)
    on_gpu = tensor and runs_on_gpu(like.device)
    read, written = ("float32" if name in HALVES and not on_gpu else name for name in (source, result))  # for Numba
    itemsize, rank = _FLOATS.get(written, like.itemsize), like.ndim
    batched, compiling = isinstance(images, list) or rank == 4, tensor and is_compiling()
    allocate, large = plan_empty(like, written), _LARGE_ON_GPU if on_gpu else LARGE
    warp_into = kernel("warp.images.warp_images_into", *given, differentiable=False)

    def as_given(planes: Array) -> Array:
        """A view of (B, C, h, w) with the axes of the images that came."""
        view = planes[:, 0] if rank == 2 else from_planes(planes, channels_last)
        return view if batched else view[0]

    def new(first: Array, count: int, channels: int, height: int, width: int) -> tuple[Array, Array]:
        """A result in the memory format of the source: as (B, C, h, w), and with the axes of the images that came."""
        if not compiling and count * channels * height * width > large:
            require(f"{count} images of {height} × {width}", count * channels * height * width * itemsize, first)
        woven = is_interleaved(first, channels_last)
        array = allocate(first, (count, height, width, channels) if woven else (count, channels, height, width))
        planes = as_planes(array, woven)
        return planes, array if woven == channels_last and batched and rank > 2 else as_given(planes)

    def as_target(out: Any, first: Array, count: int, channels: int, height: int, width: int) -> Array:
        """The planes of `out`, if the kernel can write to them."""
        shape = (
            (height, width) if rank == 2 else (height, width, channels) if channels_last else (channels, height, width)
        )
        check_out("out", out, first, (count, *shape) if batched else shape, result)
        array = as_array("out", out)
        planes = as_planes((array if batched else array[None]), channels_last) if rank > 2 else array[..., None, :, :]
        planes = planes if planes.ndim == 4 else planes[None]
        return planes if written == result and _is_dense(planes) and not (tensor and out.requires_grad) else None

    def run(batch: Batch, matrices: Array, out: Any) -> Array:
        sources, length, sizes, size, (height, width) = batch
        first = sources[0]
        count, channels = length // group, first.shape[1]
        colors = colors_for(channels)
        target = None if out is None else as_target(out, first, count, channels, height, width)
        planes, shaped = new(first, count, channels, height, width) if target is None else (target, out)
        if read != source:
            sources = [cast(each, read) for each in sources]
        warp_into(planes, sources, detached(matrices), sizes, size, *colors, group, rule, antialias)
        if out is None:
            return shaped if written == result else as_given(cast(planes, result))
        if target is None:
            return store(out, shaped)
        if tensor and not compiling:
            namespace(out).autograd.graph.increment_version(out)
        return out

    return run
