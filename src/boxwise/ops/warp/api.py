"""Warp images together with their boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from boxwise.core.arrays import Array, Kind, indices_as
from boxwise.core.checks import flag
from boxwise.core.draws import NoDraw
from boxwise.core.images import image_of_each
from boxwise.core.results import Letterboxed, Mosaics, RandomlyWarped, Warped
from boxwise.core.roles import Boxes, Data, Images, Out, Setting
from boxwise.geometry.sampling import BILINEAR_BORDER, BILINEAR_ZERO
from boxwise.ops.warp.api_boxes import plan_boxes
from boxwise.ops.warp.api_images import Batch, Style, plan_batch, plan_images
from boxwise.ops.warp.api_matrices import UNCHANGED, Chances, plan_given, plan_made, ranges_of
from boxwise.ops.warp.formula import AFFINE, LETTERBOX, MOSAIC, MOSAIC_IMAGES
from boxwise.runtime.declare import Plan, operator

Numbers = float | Sequence[float]

_ROLES: dict[str, Any] = {
    "images": Images(
        levels=2, colored=lambda given: str(given["interpolation"]) != "nearest",
        for_masks=(("interpolation", "nearest"),),
    ),
    "boxes": Boxes(optional=True), "index": Data(optional=True), "output_size": Setting(), "sizes": Setting(),
    "out": Out(), "returns": [Images(), Boxes(canvas="output_size")],
}  # fmt: skip


def _without_pixels(length: int) -> Batch:
    return Batch([], length, None, [0, 0], [0, 0])


_ONE_IMAGE, _ANY_IMAGE = _without_pixels(1), _without_pixels(2**63 - 1)


@operator(boxes=Boxes(), matrices=Data(), index=Data(optional=True), returns=[Boxes()])
def transform(
    boxes: Kind, matrices: Array, index: Array | None = None, *, inverse: bool = False, fmt: str | None = None
) -> Plan[Kind]:
    """Take boxes through affine or perspective matrices. They keep their format, and are not clipped.

    Quads move exactly, and an upright box becomes its envelope. A rotated box moves exactly under a similarity, and
    else becomes the least rectangle. A box becomes NaN if its matrix has no inverse, or if it lies across the horizon.

    Args:
        boxes: (N, D) boxes with an `index`, (B, N, D) boxes, or any boxes for one matrix.
        matrices: (B, 2, 3) or (B, 3, 3), from input to output; or one (2, 3) or (3, 3) matrix.
        index: (N,) integers, the matrix of each box. A box whose index is -1 stays as it is.
        inverse: Whether to go from output to input, as from detections back to the original image.
        fmt: The format of the boxes.

    Returns:
        The boxes, in their shape.

    Example:
        >>> boxwise.transform([[1, 1, 3, 2]], [[2, 0, 10], [0, 2, 0]])
        array([[12.,  2., 16.,  4.]])
    """
    prepare = plan_given(matrices)
    move = plan_boxes(boxes, index, matrices, fmt, flag("inverse", inverse), False)
    for_all = matrices.ndim == 2

    def run(boxes: Array, matrices: Array, index: Array) -> Array:
        matrices = prepare(matrices, None)
        if not for_all:
            return move(boxes, index, matrices, _without_pixels(matrices.shape[0]))[0]
        if index is not None:
            return move(boxes, index, matrices, _ANY_IMAGE)[0]
        if boxes.ndim == 2:
            return move(boxes, None, matrices, _ONE_IMAGE)[0]
        rows = boxes.reshape(math.prod(boxes.shape[:-1]), boxes.shape[-1])
        return move(rows, None, matrices, _ONE_IMAGE)[0].reshape(boxes.shape)

    return run


@operator(**_ROLES, matrices=Data())
def warp(
    images: Kind | Sequence[Kind], matrices: Array, output_size: int | Sequence[int],
    boxes: Array | None = None, index: Array | None = None, *,
    sizes: Any = None, interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0,
    mean: Numbers | None = None, std: Numbers | None = None, dtype: Any = None, layout: str | None = None,
    out: Array | None = None, fmt: str | None = None,
) -> Plan[Warped[Kind]]:  # fmt: skip
    """Warp each image and its boxes by an affine or perspective matrix, in one pass. Nothing gets a gradient.

    Args:
        images: A batch, one image, one (H, W) plane, or a list of images of different sizes; of any type.
        matrices: (B, 2, 3) or (B, 3, 3), from input to output in continuous coordinates; or one matrix for all.
        output_size: The (height, width) of the result, or one number for both.
        boxes: (N, D) boxes with an `index`, (B, N, D) boxes, or the (N, D) boxes of one image.
        index: (N,) integers, the image of each box. A box whose image is -1 stays as it is, and is not visible.
        sizes: The true (height, width) in a padded batch, or (B, 2) of them. The padding is never read.
        interpolation: `bilinear`, or `nearest` for masks. A torchvision `Mask` always gets `nearest`.
        antialias: Whether a bilinear pixel averages all that it covers where the image shrinks.
        fill: What lies off the image, in the units of its pixels: a number, or one for each channel.
        mean: Subtracted from each pixel, and from the fill. In the units of the pixels, so up to 255 for uint8.
        std: What the pixel is then divided by. For uint8, 255 gives values from 0 to 1.
        dtype: The type of the result. None means that of the images, or float32 for integers with a `mean` or `std`.
        layout: `channels_first` or `channels_last`. None means first for tensors, and last for all else.
        out: An array that receives the images.
        fmt: The format of the boxes.

    Returns:
        The `images`, the `boxes` as `transform` gives them, and the `visible` share of each box, from 0 to 1.
        Without boxes, the last two are None.

    Example:
        >>> boxwise.warp(np.uint8([[1, 2, 3]]), [[1, 0, 1], [0, 1, 0]], (1, 3), [[1, 0, 3, 1]])
        Warped(images=array([[0, 1, 2]], dtype=uint8), boxes=array([[2., 0., 4., 1.]]), visible=array([0.5]))
    """
    style = Style(interpolation, antialias, fill, mean, std, dtype, layout)
    measure, prepare = plan_batch(images, layout, True), plan_given(matrices)
    paint, move = plan_images(images, style, BILINEAR_ZERO, 1), plan_boxes(boxes, index, matrices, fmt)

    def run(
        images: Any, matrices: Array, output_size: Any, boxes: Array, index: Array, sizes: Any, out: Any
    ) -> Warped[Array]:
        batch = measure(images, sizes, output_size)
        matrices = prepare(matrices, batch.length)
        moved = move(boxes, index, matrices, batch)
        return Warped(paint(batch, matrices, out), *moved)

    return run


@operator(**_ROLES)
def letterbox(
    images: Kind | Sequence[Kind], output_size: int | Sequence[int],
    boxes: Array | None = None, index: Array | None = None, *,
    sizes: Any = None, interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0,
    mean: Numbers | None = None, std: Numbers | None = None, dtype: Any = None, layout: str | None = None,
    out: Array | None = None, fmt: str | None = None,
) -> Plan[Letterboxed[Kind]]:  # fmt: skip
    """Resize each image to fit `output_size` with its aspect ratio kept, and centre it on the fill.

    Args:
        images: A batch, one image, one (H, W) plane, or a list of images of different sizes; of any type.
        output_size: The (height, width) of the result, or one number for both.
        boxes: As in `warp`.
        index: As in `warp`.
        sizes: As in `warp`.
        interpolation: As in `warp`.
        antialias: As in `warp`.
        fill: As in `warp`.
        mean: As in `warp`.
        std: As in `warp`.
        dtype: As in `warp`.
        layout: As in `warp`.
        out: As in `warp`.
        fmt: As in `warp`.

    Returns:
        The `images`, the `boxes` or None, and the (B, 2, 3) `matrices`, with which `transform` takes detections back.

    Example:
        >>> boxwise.letterbox([np.ones((20, 40, 3)), np.ones((80, 10, 3))], 8).matrices[0]
        array([[0.2, 0. , 0. ],
               [0. , 0.2, 2. ]])
    """
    style = Style(interpolation, antialias, fill, mean, std, dtype, layout)
    measure, place = plan_batch(images, layout, True), plan_made(images, UNCHANGED, LETTERBOX)
    paint, move = plan_images(images, style, BILINEAR_BORDER, 1), plan_boxes(boxes, index, None, fmt, False, False)

    def run(images: Any, output_size: Any, boxes: Array, index: Array, sizes: Any, out: Any) -> Letterboxed[Array]:
        batch = measure(images, sizes, output_size)
        matrices = place(batch, NoDraw())
        boxes, _ = move(boxes, index, matrices, batch)
        return Letterboxed(paint(batch, matrices, out), boxes, matrices)

    return run


@operator(**_ROLES, generator=Setting())
def random_affine(
    images: Kind | Sequence[Kind], boxes: Array | None = None, index: Array | None = None, *,
    output_size: int | Sequence[int] | None = None, degrees: Numbers = 0, scale: Sequence[float] = (1, 1),
    translate: Numbers = 0, shear: Numbers = 0, flip: float = 0, generator: Any = None,
    sizes: Any = None, interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0,
    mean: Numbers | None = None, std: Numbers | None = None, dtype: Any = None, layout: str | None = None,
    out: Array | None = None, fmt: str | None = None,
) -> Plan[RandomlyWarped[Kind]]:  # fmt: skip
    """Flip, scale, shear and turn each image about its centre by chance, and shift it from the centre of the output.

    Each number is uniform in its range. A range is (least, most); for all but `scale`, x stands for (−x, x).

    Args:
        images: A batch, one image, one (H, W) plane, or a list of images of different sizes; of any type.
        boxes: As in `warp`.
        index: As in `warp`.
        output_size: The (height, width) of the result, or one number. None means that of the images, or the largest.
        degrees: The range of the turn, clockwise on screen.
        scale: The range of the factor on lengths.
        translate: The range of the shift along each axis, as a share of the output's side.
        shear: The range of the shear along each axis, in degrees.
        flip: The chance of a horizontal flip.
        generator: A `torch.Generator` for tensors, or a `numpy.random.Generator`. None means PyTorch's global one for
            the device, or for NumPy one that the system seeds in each process.
        sizes: As in `warp`.
        interpolation: As in `warp`.
        antialias: As in `warp`.
        fill: As in `warp`.
        mean: As in `warp`.
        std: As in `warp`.
        dtype: As in `warp`.
        layout: As in `warp`.
        out: As in `warp`.
        fmt: As in `warp`.

    Returns:
        The `images`, `boxes` and `visible` of `warp`, and the (B, 2, 3) `matrices` that were drawn.

    Example:
        >>> boxwise.random_affine(np.uint8([[1, 2], [3, 4]]), degrees=(90, 90)).images
        array([[3, 1],
               [4, 2]], dtype=uint8)
    """
    style = Style(interpolation, antialias, fill, mean, std, dtype, layout)
    augment = _plan_random(images, boxes, index, Chances(degrees, scale, translate, shear, flip), style, AFFINE, fmt)
    return lambda *arguments: RandomlyWarped(*augment(*arguments))


@operator(**_ROLES, generator=Setting())
def mosaic(
    images: Kind | Sequence[Kind], boxes: Array | None = None, index: Array | None = None, *,
    output_size: int | Sequence[int] | None = None, degrees: Numbers = 0, scale: Sequence[float] = (1, 1),
    translate: Numbers = 0, shear: Numbers = 0, flip: float = 0, generator: Any = None,
    sizes: Any = None, interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0,
    mean: Numbers | None = None, std: Numbers | None = None, dtype: Any = None, layout: str | None = None,
    out: Array | None = None, fmt: str | None = None,
) -> Plan[Mosaics[Kind]]:  # fmt: skip
    """Join each four images in turn at one corner, and warp the whole about that point as `random_affine` would.

    The four lie top left, top right, bottom left and bottom right. Their canvas is never stored.

    Args:
        images: A batch or a list of 4B images.
        boxes: (N, D) boxes with an `index`, or (4B, N, D) boxes.
        index: As in `warp`.
        output_size: As in `random_affine`. At that default, a scale of 0.5 shows all four images whole.
        degrees: As in `random_affine`.
        scale: As in `random_affine`.
        translate: As in `random_affine`. It moves the point where the four meet.
        shear: As in `random_affine`.
        flip: As in `random_affine`.
        generator: As in `random_affine`.
        sizes: As in `warp`.
        interpolation: As in `warp`.
        antialias: As in `warp`.
        fill: As in `warp`.
        mean: As in `warp`.
        std: As in `warp`.
        dtype: As in `warp`.
        layout: As in `warp`.
        out: As in `warp`.
        fmt: As in `warp`.

    Returns:
        B `images`, the `boxes` in their shape, the `index` of each box's mosaic, the `visible` share of each box,
        and (4B, 2, 3) `matrices`, one for each image that came.

    Example:
        >>> boxwise.mosaic([np.full((2, 2), level) for level in (1, 2, 3, 4)]).images
        array([[[1, 2],
                [3, 4]]])
    """
    style = Style(interpolation, antialias, fill, mean, std, dtype, layout)
    augment = _plan_random(images, boxes, index, Chances(degrees, scale, translate, shear, flip), style, MOSAIC, fmt)
    prepare_index = indices_as("index", index)

    def run(images: Any, boxes: Array, index: Array, *settings: Any) -> Mosaics[Array]:
        images, moved, visible, matrices = augment(images, boxes, index, *settings)
        owners = None if boxes is None else image_of_each(boxes, prepare_index(index)) // MOSAIC_IMAGES
        return Mosaics(images, moved, owners, visible, matrices)

    return run


def _plan_random(
    images: Any, boxes: Array, index: Array, chances: Chances, style: Style, way: int, fmt: str | None
) -> Plan[tuple[Array, Array, Array, Array]]:
    measure, place = plan_batch(images, style.layout, False), plan_made(images, ranges_of(chances), way)
    paint = plan_images(images, style, BILINEAR_ZERO, MOSAIC_IMAGES if way == MOSAIC else 1)
    move = plan_boxes(boxes, index, None, fmt)

    def run(
        images: Any, boxes: Array, index: Array, output_size: Any, generator: Any, sizes: Any, out: Any
    ) -> tuple[Array, Array, Array, Array]:
        batch = measure(images, sizes, output_size)
        matrices = place(batch, generator)
        boxes, visible = move(boxes, index, matrices, batch)
        return paint(batch, matrices, out), boxes, visible, matrices

    return run
