"""Draw boxes on images."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    dense_as,
    detached,
    dtype_name,
    indices_as,
    is_compiling,
    namespace,
    working_dtype,
)
from boxwise.core.checks import flag, real, whole
from boxwise.core.formats import format_of
from boxwise.core.images import as_batch, as_planes, boxes_an_image, check_out, in_plane_order, is_channels_last
from boxwise.core.roles import Boxes, Data, Images, Out, Setting
from boxwise.ops.draw.captions import label_texts, write_labels
from boxwise.ops.draw.colors import class_table, color_table
from boxwise.ops.draw.formula import NORMALIZED, PIXELS
from boxwise.ops.draw.formula_pixels import BFLOAT16, FLOAT, FLOAT16, INTEGER, white_of
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_MAX_WIDTH, _MAX_SIDE = 2.0**40, 2**31 - 1
_NO_PERIOD = 2**62


class Pixels(NamedTuple):
    """A type of pixel as the kernels know it, and for integers their range."""

    pixel_type: int
    low: float = 0.0
    high: float = 0.0


def _integers(name: str) -> Pixels:
    limits = np.iinfo(name)
    return Pixels(INTEGER, float(limits.min), float(limits.max - (limits.max >> 53)))  # the largest that float64 holds


_PIXELS = {f"{sign}int{bits}": _integers(f"{sign}int{bits}") for sign in ("u", "") for bits in (8, 16, 32, 64)} | {
    "float16": Pixels(FLOAT16),
    "bfloat16": Pixels(BFLOAT16),
    "float32": Pixels(FLOAT),
    "float64": Pixels(FLOAT),
}


@operator(
    images=Images(), boxes=Boxes(), index=Data(optional=True), classes=Data(optional=True), colors=Setting(),
    labels=Setting(), out=Out(), returns=[Images()],
)  # fmt: skip
def draw(
    images: Kind, boxes: Array, index: Array | None = None, *, classes: Array | None = None, colors: Any = None,
    width: int = 1, fill: float = 0.0, labels: Any = None, layout: str | None = None, normalized: bool = False,
    out: Array | None = None, fmt: str | None = None,
) -> Plan[Kind]:  # fmt: skip
    """Draw the outlines of boxes on images. Later boxes lie on top, and there is no gradient.

    Args:
        images: A batch, one image or a PIL image, with 1, 3 or 4 channels.
        boxes: (N, D) boxes with an `index`, (B, N, D) boxes, or the (N, D) boxes of one image. A box with a negative
            side or a number that is not finite is left out.
        index: (N,) integers, the image of each box. -1 skips a box.
        classes: One integer per box, which picks its colour. Class -1 marks padding, which is left out.
        colors: One colour, or one per box; with `classes`, one per class.
            A colour is a name, or grey, RGB or RGBA numbers from 0 to 255, which float images get divided by 255.
            On 16-bit images, numbers run to the type's limit, and names are scaled.
        width: The width of the outline in pixels. It lies inside the box.
        fill: The opacity of the interior, from 0 to 1.
        labels: One text per box. One that a later one would cover is left out. Only these make the call wait for a GPU.
        layout: `channels_first` or `channels_last`. None means first for tensors, and last for all else.
        normalized: Whether the image spans 0 to 1 along both axes.
        out: An array that receives the result. It may be `images`.
        fmt: The format of the boxes.

    Returns:
        The images with their boxes, of the kind, shape and type that came.

    Example:
        >>> boxwise.draw(np.zeros((4, 5), np.uint8), [[1, 0, 4, 3]], colors=[9])
        array([[0, 9, 9, 9, 0],
               [0, 9, 0, 9, 0],
               [0, 9, 9, 9, 0],
               [0, 0, 0, 0, 0]], dtype=uint8)
    """
    channels_last, code = is_channels_last(images, layout), format_of("boxes", boxes, fmt)
    pixel_type, low, high = pixels_of(images, channels_last)
    numbers = [float(min(whole("width", width), _MAX_WIDTH)), real("fill", fill, 0, 1), low, high]
    options = [code, NORMALIZED if flag("normalized", normalized) else PIXELS, pixel_type]
    prepare_boxes, prepare_index = dense_as(boxes, working_dtype(boxes)), indices_as("index", index)
    paint, white = plan_painting(images, boxes, channels_last, numbers, options), white_of(high)
    prepare_classes = indices_as("classes", classes)

    def run(images: Array, boxes: Array, index: Array, classes: Array, colors: Any, labels: Any, out: Array) -> Array:
        batch, channels = check_canvas(images, channels_last)
        count = boxes_an_image(boxes, index, batch)
        boxes, classes = prepare_boxes(boxes), prepare_classes(classes)
        if classes is None:
            table, palette = color_table(colors, boxes, channels, white)
        else:
            if classes.shape != boxes.shape[:-1]:
                wanted, came = tuple(boxes.shape[:-1]), tuple(classes.shape)
                raise ValueError(f"classes must have shape {wanted}, one for each box, got {came}")
            table, palette = class_table(colors, classes.reshape(-1), boxes, channels, white)
            boxes = namespace(boxes).where(classes[..., None] < 0, math.nan, boxes)
        texts = None if labels is None else label_texts(labels, boxes)
        if out is not None:
            check_out("out", out, images)
        period = count if index is None and table is None else _NO_PERIOD
        return paint(images, out, boxes, prepare_index(index), table, count, period, palette, texts)

    return run


def pixels_of(images: Array, channels_last: bool) -> Pixels:
    """Check the rank and the type of the images to draw on."""
    as_batch("images", images, channels_last, unbatched=True)
    if dtype_name(images) not in _PIXELS:
        raise TypeError(f"images must hold integers or floats of 16 to 64 bits, got {dtype_name(images)}")
    return _PIXELS[dtype_name(images)]


def check_canvas(images: Array, channels_last: bool) -> tuple[int, int]:
    """Return how many images and channels there are to draw on."""
    shape = images.shape
    batch, channels, height, width = in_plane_order(shape, channels_last, 1)
    if channels not in (1, 3, 4):
        raise ValueError(
            f"images must have 1, 3 or 4 channels, got {channels} in shape {tuple(shape)} "
            f"with layout {'channels_last' if channels_last else 'channels_first'!r}"
        )
    if height > _MAX_SIDE or width > _MAX_SIDE:
        raise ValueError(f"images must have sides below 2**31, got shape {tuple(shape)}")
    return batch, channels


def plan_painting(
    images: Array, boxes: Array, channels_last: bool, numbers: list[float], options: list[int]
) -> Plan[Array]:
    """Plan the drawing of checked arguments. See `boxwise.ops.draw.cpu.paint` for what they mean."""
    xp, (_, _, pixel_type) = namespace(images), options
    paint = kernel("draw.paint", images, boxes, differentiable=False)
    may_track = xp is not np and pixel_type != INTEGER and xp.is_grad_enabled()
    versioned = xp is not np and not is_compiling()

    def run(
        images: Array, out: Array | None, boxes: Array, index: Array | None, colors: Array | None,
        count: int, period: int, palette: list[float], texts: list[str] | None,
    ) -> Array:  # fmt: skip
        tracked = may_track and (images.requires_grad or boxes.requires_grad or (out is not None and out.requires_grad))
        result = xp.empty_like(images) if out is None or tracked else out
        canvas, rows = np.asarray(result) if xp is np else detached(result), detached(boxes)
        source = None if result is images else detached(images)
        if pixel_type >= FLOAT16:  # halves travel as their bits
            canvas, source = canvas.view(xp.int16), None if source is None else source.view(xp.int16)
        paint(canvas, source, rows, index, colors, channels_last, count, period, palette, numbers, options)
        if texts:
            planes = as_planes(as_batch("images", canvas, channels_last, unbatched=True), channels_last)
            write_labels(planes, texts, rows, index, colors, count, period, palette, numbers, options)
        if tracked:
            from boxwise.ops.draw.torch_ops import without_gradient

            result = without_gradient(result, images, boxes)
            return result if out is None else out.copy_(result)
        if versioned and out is not None:
            xp.autograd.graph.increment_version(out)
        return result

    return run
