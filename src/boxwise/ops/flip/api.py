"""Flip images together with their boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    as_array,
    cast,
    dense_as,
    dtype_name,
    indices_as,
    is_compiling,
    on_host,
    stored_dtype,
    working_dtype,
)
from boxwise.core.checks import choice, flag, real
from boxwise.core.formats import BOX3D, format_of
from boxwise.core.images import as_batch, boxes_an_image, check_out, from_batch, in_plane_order, is_channels_last, store
from boxwise.core.results import Flipped, RandomlyFlipped
from boxwise.core.roles import Boxes, Data, Images, Out, Setting
from boxwise.core.sizes import check_within, image_sizes, traceable
from boxwise.ops.flip.api_images import plan_images
from boxwise.ops.flip.api_which import ANY_BATCH, as_which, batch_size, draw_which
from boxwise.ops.flip.formula import DIRECTIONS
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_UNIT_SIZE, _WHOLE_IMAGE = (None, [1.0, 1.0]), (None, [2.0**62, 2.0**62])
_ROLES: dict[str, Any] = {
    "images": Images(optional=True, colored=False), "boxes": Boxes(optional=True), "index": Data(optional=True),
    "sizes": Setting(), "out": Out(), "returns": [Images(), Boxes()],
}  # fmt: skip


@operator(**_ROLES, which=Setting())
def flip(
    images: Kind | None, boxes: Kind | None = None, index: Array | None = None, *,
    which: Any = None, sizes: Any = None, direction: str = "horizontal", layout: str | None = None,
    normalized: bool = False, out: tuple[Array | None, Array | None] | None = None, fmt: str | None = None,
) -> Plan[Flipped[Kind]]:  # fmt: skip
    """Flip images together with their boxes. Gradients reach the images only.

    Args:
        images: A batch, one image or one (H, W) plane, of any type. With `sizes` or `normalized` it may be None.
        boxes: (N, D) boxes with an `index`, (B, N, D) boxes, or the (N, D) boxes of one image.
        index: (N,) integers, the image of each box. A box whose image is -1 stays as it is.
        which: One boolean per image. None flips all.
        sizes: The true (height, width) in a padded batch, or (B, 2) of them. The padding stays where it is.
        direction: `horizontal` (x becomes W − x), `vertical` or `both`.
        layout: `channels_first` or `channels_last`. None means first for tensors, and last for all else.
        normalized: Whether boxes run from 0 to 1 across the true size.
        out: A pair for images and boxes. Each is None, an array like the input, or the input itself.
        fmt: The format of the boxes. An angle is mirrored and not wrapped, and a quad keeps its winding.

    Returns:
        The flipped `images` and `boxes`. A part that was not given is None.

    Example:
        >>> boxwise.flip(np.array([[1, 2, 3]]), [[0, 0, 1, 1]])
        Flipped(images=array([[3, 2, 1]]), boxes=array([[2., 0., 3., 1.]]))
    """
    mirror = _plan_flip(images, boxes, index, sizes, direction, layout, normalized, fmt)

    def run(images: Array, boxes: Array, index: Array, which: Any, sizes: Any, out: Any) -> Flipped[Array]:
        batch = batch_size(images, boxes, index, sizes, which)
        if which is not None:
            which = as_which(which, boxes if images is None else images, batch)
        images, boxes = mirror(images, boxes, index, batch, which, sizes, out)
        return Flipped(images, boxes)

    return run


@operator(**_ROLES, generator=Setting())
def random_flip(
    images: Kind | None, boxes: Kind | None = None, index: Array | None = None, *,
    p: float = 0.5, generator: Any = None, sizes: Any = None, direction: str = "horizontal", layout: str | None = None,
    normalized: bool = False, out: tuple[Array | None, Array | None] | None = None, fmt: str | None = None,
) -> Plan[RandomlyFlipped[Kind]]:  # fmt: skip
    """Flip each image and its boxes by chance, with one uniform draw for each image.

    Args:
        images: A batch, one image or one (H, W) plane, of any type. With `sizes` or `normalized` it may be None.
        boxes: (N, D) boxes with an `index`, (B, N, D) boxes, or the (N, D) boxes of one image.
        index: (N,) integers, the image of each box. A box whose image is -1 stays as it is.
        p: The chance of a flip.
        generator: A `torch.Generator` for tensors, or a `numpy.random.Generator`. None means PyTorch's global one for
            the device, or for NumPy one that the system seeds in each process.
        sizes: As in `flip`.
        direction: As in `flip`.
        layout: As in `flip`.
        normalized: As in `flip`.
        out: As in `flip`.
        fmt: As in `flip`.

    Returns:
        The `images`, the `boxes`, and `which` images were flipped, as one boolean each.

    Example:
        >>> boxwise.random_flip(np.zeros((4, 8, 8, 3)), generator=np.random.default_rng(0)).which
        array([False,  True,  True,  True])
    """
    mirror = _plan_flip(images, boxes, index, sizes, direction, layout, normalized, fmt)
    chance = real("p", p, 0, 1)

    def run(images: Array, boxes: Array, index: Array, generator: Any, sizes: Any, out: Any) -> RandomlyFlipped[Array]:
        batch = batch_size(images, boxes, index, sizes, None)
        if batch == ANY_BATCH:
            raise ValueError("with an index and no images, sizes must have shape (B, 2), to tell the number of images")
        which = draw_which(boxes if images is None else images, batch, chance, generator)
        images, boxes = mirror(images, boxes, index, batch, which, sizes, out)
        return RandomlyFlipped(images, boxes, which)

    return run


def _plan_flip(
    images: Array, boxes: Array, index: Array, sizes: Any,
    direction: str, layout: str | None, normalized: bool, fmt: str | None,
) -> Plan[tuple[Array, Array]]:  # fmt: skip
    if boxes is None and images is None:
        raise TypeError("images and boxes must not both be None")
    if boxes is None and index is not None:
        raise ValueError("index must be None when there are no boxes")
    axes, normalized = choice("direction", direction, DIRECTIONS), flag("normalized", normalized)
    channels_last = is_channels_last(boxes if images is None else images, layout)
    if images is None and sizes is None and not normalized:
        raise ValueError("without images, sizes must give their (height, width), unless boxes are normalized")
    flip_batch: Any = None
    if images is not None:
        flip_batch = plan_images(as_batch("images", images, channels_last, unbatched=True), channels_last, axes)
    flip_rows: Any = None if boxes is None else _plan_boxes(boxes, index, axes, images is not None or normalized, fmt)

    def run(
        images: Array, boxes: Array, index: Array, batch: int, which: Array, sizes: Any, out: Any
    ) -> tuple[Array, Array]:
        like = boxes if images is None else images
        extent = moving = _WHOLE_IMAGE if sizes is None else _true_sizes(sizes, like, batch)
        images_out, boxes_out = (None, None) if out is None else _as_outs(out, images, boxes)
        # On a GPU the images' kernel hides all that follows it. But `out` is written only once all else has passed.
        into = images_out is not None
        if images is not None:
            pixels = as_batch("images", images, channels_last, unbatched=True)
            if not into:
                images_out = from_batch(flip_batch(pixels, None, which, *moving), images)
            _, _, height, width = in_plane_order(pixels.shape, channels_last, 1)
            if sizes is not None:
                check_within(sizes, (height, width))
            elif boxes is not None and not normalized:
                extent = traceable(None, [1.0 * height, 1.0 * width], like, batch, "float64")
        if boxes is not None:
            boxes = flip_rows(boxes, index, batch, which, _UNIT_SIZE if normalized else extent, boxes_out)
        if into:
            target = as_batch("out[0]", as_array("out[0]", images_out), channels_last, unbatched=True)
            flip_batch(pixels, target, which, *moving)
        return images_out, boxes if boxes_out is None else store(boxes_out, boxes)

    return run


def _plan_boxes(boxes: Array, index: Array, axes: int, whole_sizes: bool, fmt: str | None) -> Plan[Array]:
    """The plan gives new boxes. It only checks that `out`, if there is one, can hold them."""
    code, dtype, stored = format_of("boxes", boxes, fmt), working_dtype(boxes), stored_dtype(boxes)
    prepare_boxes, prepare_index = dense_as(boxes, dtype), indices_as("index", index)
    flip_boxes = kernel("flip.flip_boxes", boxes)

    def run(boxes: Array, index: Array, batch: int, which: Array, extent: Any, out: Array) -> Array:
        count, (sizes, size) = boxes_an_image(boxes, index, batch), extent
        rows = flip_boxes(prepare_boxes(boxes), prepare_index(index), which, sizes, size, count, batch, axes, code)
        if out is not None and "float" not in dtype_name(out):
            _check_whole(rows, dtype_name(out), whole_sizes and code != BOX3D)
        return rows if stored == dtype else cast(rows, stored)

    return run


def _check_whole(rows: Array, dtype: str, surely_whole: bool) -> None:
    """Refuse flipped boxes that an `out` of integers would not hold. To look at them waits for their GPU."""
    if dtype == "int64" and surely_whole and not on_host(rows):
        return
    if is_compiling():
        raise TypeError(f"out[1] must hold floats in a compiled program, which cannot tell whether {dtype} would do")
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    lost = (rows % 1 != 0) | (rows < float(low)) | (rows >= float(high + 1))
    if lost.any():
        raise ValueError(
            f"out[1] is {dtype}, which cannot hold the flipped coordinate {float(rows[lost][0]):g}; "
            "convert the boxes to floats first, or leave out[1] None"
        )


def _as_outs(out: Any, images: Array, boxes: Array) -> tuple[Array, Array]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out must be a pair (images, boxes), of which either may be None, got {type(out).__name__}")
    for name, target, given in (("out[0]", out[0], images), ("out[1]", out[1], boxes)):
        if target is not None:
            if given is None:
                raise ValueError(f"{name} must be None, since its input is None")
            check_out(name, target, given)
    return out[0], out[1]


def _true_sizes(sizes: Any, like: Array, batch: int) -> tuple[Array, list[float]]:
    if batch != ANY_BATCH:
        of_each, of_all = image_sizes("sizes", sizes, like, batch, "float64")
        return traceable(of_each, of_all, like, batch, "float64")
    result = image_sizes("sizes", sizes, like, None, "float64")
    if result[0] is not None:
        raise ValueError("with an index and no images, sizes on a GPU must have shape (B, 2), got (2,)")
    return result
