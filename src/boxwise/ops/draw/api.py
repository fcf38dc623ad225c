"""Draw boxes on images."""

from typing import Any

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    as_arrays,
    as_indices,
    dense,
    detached,
    dtype_name,
    is_compiling,
    namespace,
    working_dtype,
)
from boxwise.core.checks import flag, real, whole
from boxwise.core.formats import format_of
from boxwise.core.images import as_batch, as_planes, boxes_an_image, check_out, in_plane_order, is_channels_last
from boxwise.ops.draw.captions import label_texts, write_labels
from boxwise.ops.draw.colors import color_table
from boxwise.ops.draw.formula import NORMALIZED, PIXELS
from boxwise.ops.draw.formula_pixels import BFLOAT16, FLOAT, FLOAT16, INTEGER
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_MAX_WIDTH, _MAX_SIDE = 2.0**40, 2**31 - 1
_NO_PERIOD = 2**62


def _integers(name: str) -> tuple[int, float, float]:
    limits = np.iinfo(name)
    return INTEGER, float(limits.min), float(limits.max - (limits.max >> 53))  # the largest that float64 holds


# Each type's kind of pixel and, for integers, their range.
_PIXELS = {f"{sign}int{bits}": _integers(f"{sign}int{bits}") for sign in ("u", "") for bits in (8, 16, 32, 64)} | {
    "float16": (FLOAT16, 0.0, 0.0),
    "bfloat16": (BFLOAT16, 0.0, 0.0),
    "float32": (FLOAT, 0.0, 0.0),
    "float64": (FLOAT, 0.0, 0.0),
}


@public("images")
def draw(
    images: Kind, boxes: Array, index: Array | None = None, *, colors: Any = None, width: int = 1, fill: float = 0.0,
    labels: Any = None, layout: str | None = None, normalized: bool = False, out: Array | None = None,
    fmt: str | None = None,
) -> Kind:  # fmt: skip
    """Return a batch of images, or one image, with the outlines of boxes drawn on it. Later boxes lie on top.

    `boxes` are (N, D) with an `index` that gives each one's image (-1 skips it), (N, D) for one image, or (B, N, D).
    Images have 1, 3 or 4 channels. A PIL image comes back as one.

    `colors` is one colour or one a box: a name, or grey, RGB or RGBA numbers from 0 to 255, which are scaled to
    0–1 for float images. The outline is `width` pixels wide and lies inside the box; `fill` is the opacity of the
    interior. `labels` holds a text for each box, and alone makes the call wait for a GPU. With `normalized`,
    the image spans 0 to 1 along both axes. `out` receives the result, and may be `images`.

    A box with a negative side or a number that is not finite is left out. There is no gradient.
    """
    images, boxes, index = as_arrays(images=images, boxes=boxes, index=index)
    channels_last, code = is_channels_last(images, layout), format_of("boxes", boxes, fmt)
    batch, channels, pixel_type, low, high = check_canvas(images, channels_last)
    count = boxes_an_image(boxes, index, batch)
    numbers = [float(width) if whole("width", width) < _MAX_WIDTH else _MAX_WIDTH, real("fill", fill, 0, 1), low, high]
    table, palette = color_table(colors, boxes, channels)
    texts = None if labels is None else label_texts(labels, boxes)
    if out is not None:
        check_out("out", out, images)
    period = count if index is None and table is None else _NO_PERIOD
    index = None if index is None else as_indices("index", index)
    settings = (
        count,
        period,
        palette,
        numbers,
        [code, NORMALIZED if flag("normalized", normalized) else PIXELS, pixel_type],
    )
    return paint(images, out, dense(boxes, working_dtype(boxes)), index, table, channels_last, settings, texts)


def check_canvas(images: Array, channels_last: bool) -> tuple[int, int, int, float, float]:
    """Return how many images and channels there are to draw on, the kind of pixel and, for integers, their range."""
    shape = images.shape
    if not 2 <= len(shape) <= 4:
        as_batch("images", images, channels_last, unbatched=True)  # raises
    batch, channels, height, width = in_plane_order(shape, channels_last, 1)
    if channels not in (1, 3, 4):
        raise ValueError(
            f"images must have 1, 3 or 4 channels, got {channels} in shape {tuple(shape)} "
            f"with layout {'channels_last' if channels_last else 'channels_first'!r}"
        )
    if height > _MAX_SIDE or width > _MAX_SIDE:
        raise ValueError(f"images must have sides below 2**31, got shape {tuple(shape)}")
    pixels = _PIXELS.get(dtype_name(images))
    if pixels is None:
        raise TypeError(f"images must hold integers or floats of 16 to 64 bits, got {dtype_name(images)}")
    return batch, channels, *pixels


def paint(
    images: Array, out: Array | None, boxes: Array, index: Array | None, colors: Array | None,
    channels_last: bool, settings: tuple[Any, ...], texts: list[str] | None,
) -> Array:  # fmt: skip
    """Draw checked arguments. `settings` are the last five of `boxwise.ops.draw.cpu.paint`."""
    library, pixel_type = namespace(images), settings[4][2]
    tracked = library is not np and pixel_type != INTEGER and library.is_grad_enabled()
    tracked = tracked and (images.requires_grad or boxes.requires_grad or (out is not None and out.requires_grad))
    result = library.empty_like(images) if out is None or tracked else out
    canvas, source, rows = result, None if result is images else images, boxes
    if library is np:
        canvas = np.asarray(canvas)
    else:
        rows = detached(boxes)
        if pixel_type != INTEGER:
            canvas, source = detached(canvas), None if source is None else detached(source)
    if pixel_type >= FLOAT16:  # halves travel as their bits
        canvas, source = canvas.view(library.int16), None if source is None else source.view(library.int16)
    if library is np or canvas.is_cuda or canvas.is_cpu:
        call("draw.paint", canvas, source, rows, index, colors, channels_last, *settings)
    else:  # the kernel writes to the host's copy
        on_cpu = canvas.cpu()
        call("draw.paint", on_cpu, source, rows, index, colors, channels_last, *settings)
        canvas.copy_(on_cpu)
    if texts:
        planes = as_planes(as_batch("images", canvas, channels_last, unbatched=True), channels_last)
        write_labels(planes, texts, rows, index, colors, *settings)
    if tracked:
        from boxwise.ops.draw.torch_ops import without_gradient

        result = without_gradient(result, images, boxes)
        return result if out is None else out.copy_(result)
    if out is not None and library is not np and not is_compiling():
        library.autograd.graph.increment_version(out)
    return result
