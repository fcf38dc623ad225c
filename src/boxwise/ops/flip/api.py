"""Flip images together with their boxes."""

import os
from typing import Any

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    as_array,
    as_arrays,
    as_indices,
    as_stored,
    beside,
    dense,
    dtype_name,
    is_tensor,
    namespace,
    on_host,
    working_dtype,
)
from boxwise.core.checks import choice, flag, real
from boxwise.core.formats import format_of
from boxwise.core.images import as_batch, boxes_an_image, check_out, from_batch, in_plane_order, is_channels_last
from boxwise.core.results import Flipped, RandomlyFlipped
from boxwise.core.sizes import image_sizes, listed_sizes, traceable
from boxwise.ops.flip.api_images import flip_batch, store
from boxwise.ops.flip.formula import DIRECTIONS
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_ANY_BATCH = 2**62  # an index may name any image, when no argument says how many there are
_UNIT_SIZE, _WHOLE_IMAGE = [1.0, 1.0], [2.0**62, 2.0**62]


@public()
def flip(
    images: Kind | None, boxes: Kind | None = None, index: Array | None = None, *,
    which: Any = None, sizes: Any = None, direction: str = "horizontal", layout: str | None = None,
    normalized: bool = False, out: tuple[Array | None, Array | None] | None = None, fmt: str | None = None,
) -> Flipped[Kind]:  # fmt: skip
    """Flip a batch of images, or one image, together with (N, D) boxes and their (N,) `index`, or (B, N, D) boxes.

    `direction` is "horizontal" (x becomes W − x), "vertical" or "both". An angle is negated for each axis, and not
    wrapped; quads keep their winding. `which` has one boolean an image; None flips all. Boxes of image -1 stay.
    `sizes`, (height, width) or (B, 2), are the true sizes in a padded batch, whose padding stays where it is.
    With `normalized`, boxes run from 0 to 1 across the true size. With either of the two, `images` may be None.
    `out` is a pair for images and boxes, each None, an array like the input, or the input itself.
    Gradients reach the images only.
    """
    images, boxes, index = _as_inputs(images, boxes, index)
    batch = _batch_size(images, boxes, index, sizes, which)
    if which is not None:
        which = _as_which(which, boxes if images is None else images, batch)
    return Flipped(*_flip(images, boxes, index, batch, which, sizes, direction, layout, normalized, out, fmt))


@public()
def random_flip(
    images: Kind | None, boxes: Kind | None = None, index: Array | None = None, *,
    p: float = 0.5, generator: Any = None, sizes: Any = None, direction: str = "horizontal", layout: str | None = None,
    normalized: bool = False, out: tuple[Array | None, Array | None] | None = None, fmt: str | None = None,
) -> RandomlyFlipped[Kind]:  # fmt: skip
    """`flip` each image whose one uniform draw lies below `p`, and tell `which` those were.

    `generator` is a `torch.Generator` for tensors and a `numpy.random.Generator` for NumPy arrays.
    None means PyTorch's global generator for the device, or fresh entropy for NumPy.
    """
    images, boxes, index = _as_inputs(images, boxes, index)
    batch = _batch_size(images, boxes, index, sizes, None)
    if batch == _ANY_BATCH:
        raise ValueError("with an index and no images, sizes must have shape (B, 2), to tell the number of images")
    which = _draw(boxes if images is None else images, batch, real("p", p, 0, 1), generator)
    flipped = _flip(images, boxes, index, batch, which, sizes, direction, layout, normalized, out, fmt)
    return RandomlyFlipped(*flipped, which)


def _as_inputs(images: Any, boxes: Any, index: Any) -> list[Array]:
    if boxes is not None:
        if images is None:
            return [None, *as_arrays(boxes=boxes, index=index)]
        return as_arrays(images=images, boxes=boxes, index=index)
    if images is None:
        raise TypeError("images and boxes must not both be None")
    if index is not None:
        raise ValueError("index must be None when there are no boxes")
    return [as_array("images", images), None, None]


def _batch_size(images: Array, boxes: Array, index: Array, sizes: Any, which: Any) -> int:
    if images is not None:
        return images.shape[0] if images.ndim == 4 else 1
    if index is None and boxes.ndim == 3:
        return boxes.shape[0]
    # Lists are measured as they are: `torch.compile` cannot trace their way into NumPy.
    if (pairs := listed_sizes(sizes)) is not None:
        if pairs[0] is not sizes:
            return len(pairs)
        sizes = None
    if sizes is None and type(which) in (list, tuple):
        return len(which)
    for name, value, rank in (("sizes", sizes, 2), ("which", which, 1)):
        if value is not None and (array := as_array(name, value)).ndim == rank:
            return array.shape[0]
    return 1 if index is None else _ANY_BATCH


def _as_which(which: Any, like: Array, batch: int) -> Array:
    """Like sizes, `which` is an option rather than data, so values from the host serve on any device."""
    if type(which) in (list, tuple) and len(which) == batch and all(type(each) is bool for each in which):
        return beside(like, which, "bool")
    alike = type(which) is type(like) and which.device == like.device
    if alike and which.shape == (batch,) and which.dtype == namespace(which).bool:
        return np.ascontiguousarray(which) if type(which) is np.ndarray else which.contiguous()
    which = as_array("which", which)
    if which.shape != (batch,):
        if which.ndim or batch != 1:
            count = "B" if batch == _ANY_BATCH else batch
            raise ValueError(f"which must have shape ({count},), one boolean an image, got {tuple(which.shape)}")
        which = which.reshape(1)
    if batch and dtype_name(which) != "bool":
        raise TypeError(f"which must hold booleans, one an image, got {dtype_name(which)}")
    if not on_host(which):
        as_arrays(images=like, which=which)
    elif is_tensor(which) != is_tensor(like) or not on_host(like):
        return beside(like, which.tolist(), "bool")
    return dense(which, "bool")


def _draw(like: Array, batch: int, p: float, generator: Any) -> Array:
    if type(like) is np.ndarray:
        if generator is None:  # seeding a new generator would take longer than a small flip
            return np.frombuffer(os.urandom(4 * batch), np.uint32) < p * 2.0**32
        if not isinstance(generator, np.random.Generator):
            raise TypeError(f"generator must be a numpy.random.Generator for NumPy arrays, got {generator!r}")
        return generator.random(batch) < p
    torch = namespace(like)
    if generator is None:
        return torch.rand(batch, dtype=torch.float32, device=like.device) < p
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator for tensors, got {generator!r}")
    which = torch.rand(batch, generator=generator, dtype=torch.float32, device=generator.device) < p
    return which.to(like.device, non_blocking=which.is_cpu)


def _as_outs(out: Any, images: Array, boxes: Array) -> tuple[Array, Array]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out must be a pair (images, boxes), of which either may be None, got {type(out).__name__}")
    for name, target, given in (("out[0]", out[0], images), ("out[1]", out[1], boxes)):
        if target is not None:
            if given is None:
                raise ValueError(f"{name} must be None, since its input is None")
            check_out(name, target, given)
    return out[0], out[1]


def _check_within(sizes: Any, limits: tuple[int, int]) -> None:
    """Sizes on a GPU cannot be checked without waiting for it, so the kernels clamp them too."""
    pairs = listed_sizes(sizes)
    if pairs is None:
        given = as_array("sizes", sizes)
        pairs = given.reshape(-1, 2).tolist() if on_host(given) else []
    for height, width in pairs:
        if height > limits[0] or width > limits[1] or height % 1 or width % 1:
            raise ValueError(
                f"sizes must be whole numbers within the images' (height, width) of "
                f"({limits[0]}, {limits[1]}), got ({height}, {width})"
            )


def _true_sizes(sizes: Any, like: Array, batch: int) -> tuple[Array, list[float]]:
    if batch != _ANY_BATCH:
        return traceable(*image_sizes("sizes", sizes, like, batch, "float64"), like, batch, "float64")
    result = image_sizes("sizes", sizes, like, None, "float64")
    if result[0] is not None:
        raise ValueError("with an index and no images, sizes on a GPU must have shape (B, 2), got (2,)")
    return result


def _flip(
    images: Array, boxes: Array, index: Array, batch: int, which: Array, sizes: Any,
    direction: str, layout: str | None, normalized: bool, out: Any, fmt: str | None,
) -> tuple[Array, Array]:  # fmt: skip
    axes, normalized = choice("direction", direction, DIRECTIONS), flag("normalized", normalized)
    like = boxes if images is None else images
    channels_last = is_channels_last(like, layout)
    if images is not None:
        pixels = as_batch("images", images, channels_last, unbatched=True)
    elif sizes is None and not normalized:
        raise ValueError("without images, sizes must give their (height, width), unless boxes are normalized")
    moving = (None, _WHOLE_IMAGE) if sizes is None else _true_sizes(sizes, like, batch)
    images_out, boxes_out = (None, None) if out is None else _as_outs(out, images, boxes)

    # On a GPU the images' kernel hides all that follows it. But `out` is written only once every argument has passed.
    into = images_out is not None
    if images is not None and not into:
        images_out = from_batch(flip_batch(pixels, None, channels_last, (which, *moving), axes), images)
    if sizes is not None and images is not None:
        _check_within(sizes, in_plane_order(pixels.shape, channels_last, 1)[2:])
    if boxes is not None:
        code, count = format_of("boxes", boxes, fmt), boxes_an_image(boxes, index, batch)
        index = None if index is None else as_indices("index", index)
    if into:
        target = as_batch("out[0]", as_array("out[0]", images_out), channels_last, unbatched=True)
        flip_batch(pixels, target, channels_last, (which, *moving), axes)
    if boxes is not None:
        if normalized:
            moving = None, _UNIT_SIZE
        elif sizes is None:
            _, _, height, width = in_plane_order(pixels.shape, channels_last, 1)
            moving = traceable(None, [1.0 * height, 1.0 * width], like, batch, "float64")
        rows = dense(boxes, working_dtype(boxes))
        rows = call("flip.flip_boxes", rows, index, which, *moving, count, batch, axes, code)
        boxes_out = as_stored(rows, boxes) if boxes_out is None else store(boxes_out, rows)
    return images_out, boxes_out
