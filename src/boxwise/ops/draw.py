"""Draw boxes on images."""

from typing import Any, NamedTuple

import numpy as np

from boxwise.core.arrays import (
    Array,
    as_arrays,
    as_indices,
    dense,
    detached,
    dtype_name,
    is_compiling,
    namespace,
    working_dtype,
)
from boxwise.core.checks import real, whole
from boxwise.core.foreign import public
from boxwise.core.formats import format_of
from boxwise.core.images import as_batch, as_planes, boxes_by_image, check_out, is_channels_last
from boxwise.formulas.draw import NORMALIZED, PIXELS
from boxwise.formulas.ink import BFLOAT16, FLOAT, FLOAT16, INTEGER
from boxwise.ops.captions import label_texts, write_labels
from boxwise.ops.colors import color_table
from boxwise.ops.dispatch import call

_MAX_WIDTH = 2**40
_MAX_PLANS = 64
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


class Plan(NamedTuple):
    """What the shapes, types and options of a call decide. The last three are arguments of the kernels."""

    channels_last: bool
    channels: int
    empty: bool
    precision: str
    boxes_an_image: int
    numbers: list[float]
    options: list[int]


_plans: dict[Any, Plan] = {}


@public("images")
def draw(
    images: Any, boxes: Array, index: Array | None = None, *, colors: Any = None, width: int = 1, fill: float = 0.0,
    labels: Any = None, layout: str | None = None, normalized: bool = False, out: Array | None = None,
    fmt: str | None = None,
) -> Any:  # fmt: skip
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
    plan = _plan(images, boxes, index, width, fill, layout, normalized, fmt)
    table, palette = color_table(colors, boxes, plan.channels)
    texts = None if labels is None else label_texts(labels, boxes)
    if out is not None:
        check_out("out", out, images)
    period = plan.boxes_an_image if index is None and table is None else _NO_PERIOD
    index = None if index is None else as_indices("index", index)
    return paint(images, out, dense(boxes, plan.precision), index, table, period, palette, plan, texts)


def _plan(images: Array, boxes: Array, index: Array | None, *options: Any) -> Plan:
    """A GPU idles while arguments are checked, so a call like a recent one skips the checks that ignore values."""
    if boxes is None or is_compiling():
        return _new_plan(images, boxes, index, *options)
    shapes = images.shape, boxes.shape, None if index is None else index.shape
    key = (shapes, images.dtype, boxes.dtype, type(options[0]), options)
    try:
        return _plans[key]
    except TypeError:  # something cannot be hashed
        return _new_plan(images, boxes, index, *options)
    except KeyError:
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
    plan = _plans[key] = _new_plan(images, boxes, index, *options)
    return plan


def _new_plan(
    images: Array, boxes: Array, index: Array | None, width: int, fill: float, layout: str | None, normalized: bool,
    fmt: str | None,
) -> Plan:  # fmt: skip
    if boxes is None:
        raise TypeError("boxes must be an array, got None")
    channels_last = is_channels_last(images, layout)
    batch = as_batch("images", images, channels_last, unbatched=True)
    code, precision = format_of("boxes", boxes, fmt), working_dtype(boxes)
    count = boxes_by_image(boxes, index, batch.shape[0], precision)[2]
    style = float(min(whole("width", width), _MAX_WIDTH)), real("fill", fill, 0, 1)
    return plan_for(batch, channels_last, precision, count, style, code, NORMALIZED if normalized else PIXELS)


def plan_for(
    batch: Array, channels_last: bool, precision: str, count: int, style: tuple[float, float], fmt: int, units: int
) -> Plan:
    """Check that a batch can be drawn on. `style` is the line's width and the fill's opacity."""
    shape, name = tuple(batch.shape), dtype_name(batch)
    channels = shape[3 if channels_last else 1]
    if channels not in (1, 3, 4):
        raise ValueError(
            f"images must have 1, 3 or 4 channels, got {channels} in a batch of shape {shape} "
            f"with layout {'channels_last' if channels_last else 'channels_first'!r}"
        )
    if max(shape[1:]) >= 2**31:
        raise ValueError(f"images must have sides below 2**31, got a batch of shape {shape}")
    if name not in _PIXELS:
        raise TypeError(f"images must hold integers or floats of 16 to 64 bits, got {name}")
    kind, low, high = _PIXELS[name]
    return Plan(channels_last, channels, 0 in shape, precision, count, [*style, low, high], [fmt, units, kind])


def paint(
    images: Array, out: Array | None, boxes: Array, index: Array | None, colors: Array | None,
    period: int, palette: list[float], plan: Plan, texts: list[str] | None,
) -> Array:  # fmt: skip
    """Draw checked arguments; see `boxwise.cpu.draw.paint`."""
    channels_last, _, empty, _, count, numbers, options = plan
    library, kind = namespace(images), options[2]
    tracked = library is not np and kind != INTEGER and library.is_grad_enabled()
    tracked = tracked and (images.requires_grad or boxes.requires_grad or (out is not None and out.requires_grad))
    result = library.empty_like(images) if out is None or tracked else out
    if not empty:
        canvas, source = result, None if result is images else images
        if kind != INTEGER or images.ndim != 4 or out is not None:
            canvas = _raw(canvas, channels_last, kind)
            source = None if source is None else _raw(source, channels_last, kind)
        rows, settings = detached(boxes), (count, period, palette, numbers, options)
        if library is np or canvas.is_cuda or canvas.is_cpu:
            call("draw.paint", canvas, source, rows, index, colors, channels_last, *settings)
        else:  # the kernel writes to the host's copy
            on_cpu = canvas.cpu()
            call("draw.paint", on_cpu, source, rows, index, colors, channels_last, *settings)
            canvas.copy_(on_cpu)
        if texts:
            write_labels(as_planes(canvas, channels_last), texts, rows, index, colors, *settings)
    if tracked:
        from boxwise.autograd.draw import without_gradient

        result = without_gradient(result, images, boxes)
        return result if out is None else out.copy_(result)
    if out is not None and library is not np and not is_compiling():
        library.autograd.graph.increment_version(out)
    return result


def _raw(images: Array, channels_last: bool, kind: int) -> Array:
    """Images as the kernels take them: a batch, with halves as their bits."""
    images = np.asarray(images) if isinstance(images, np.ndarray) else detached(images)
    batch = as_batch("images", images, channels_last, unbatched=True)
    return batch.view(namespace(batch).int16) if kind >= FLOAT16 else batch
