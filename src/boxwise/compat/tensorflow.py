"""TensorFlow's `tf.image.draw_bounding_boxes`."""

from typing import Any

from boxwise.core.arrays import (
    Array,
    Kind,
    as_array,
    as_arrays,
    beside,
    dense,
    detached,
    dtype_name,
    is_tensor,
)
from boxwise.core.formats import YXYX
from boxwise.core.images import as_batch
from boxwise.ops.draw.api import check_canvas, pixels_of, plan_painting
from boxwise.ops.draw.formula import TENSORFLOW

__all__ = ["draw_bounding_boxes"]

_COLORS = (
    (1, 1, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0), (0.5, 0, 0.5),
    (0.5, 0.5, 0), (0.5, 0, 0), (0, 0, 0.5), (0, 1, 1), (1, 0, 1),
)  # fmt: skip
_DEFAULT = [float(level) for color in _COLORS for level in (*color, 1)]


def draw_bounding_boxes(images: Kind, boxes: Array, colors: Any = None) -> Kind:
    """Draw the outlines of boxes, one pixel wide, on a copy of a batch of images.

    The first and last rows of a box are y × (H − 1), in float32 and truncated towards zero, and its columns likewise.
    Sides off the image are left out, as are inverted boxes and those with a NaN. Later boxes lie on top.

    Args:
        images: (B, H, W, C) images, where C is 1, 3 or 4.
        boxes: (B, M, 4) normalised boxes of y0, x0, y1 and x1.
        colors: (L, C or more) colours. Box k of each image takes the first C values of row k mod L, cast to the
            image's type and not scaled. None means TensorFlow's ten colours, or 1 if C is 1.

    Returns:
        New images of the same shape and type.

    Example:
        >>> from boxwise.compat.tensorflow import draw_bounding_boxes
        >>> draw_bounding_boxes(np.zeros((1, 3, 5, 1), np.float32), np.float32([[[0, 0, 1, 0.5]]]))[0, :, :, 0]
        array([[1., 1., 1., 0., 0.],
               [1., 0., 1., 0., 0.],
               [1., 1., 1., 0., 0.]], dtype=float32)
    """
    images, boxes = as_arrays(images=images, boxes=boxes)
    as_batch("images", images, True)
    if boxes.ndim != 3 or boxes.shape[0] != images.shape[0] or boxes.shape[2] != 4:
        raise ValueError(f"boxes must have shape ({images.shape[0]}, M, 4), got {tuple(boxes.shape)}")
    count = max(boxes.shape[1], 1)
    (pixel_type, low, high), (_, channels) = pixels_of(images, True), check_canvas(images, True)
    table = None if colors is None else _table(as_array("colors", colors), images, channels)
    palette = [1.0] * 4 if channels == 1 else _DEFAULT
    paint = plan_painting(images, boxes, True, [1.0, 0.0, low, high], [YXYX, TENSORFLOW, pixel_type])
    return paint(images, None, dense(boxes, "float32"), None, table, count, count, palette, None)


def _table(colors: Array, images: Array, channels: int) -> Array | None:
    if 0 in colors.shape:
        return None
    if colors.ndim != 2 or colors.shape[1] < channels:
        raise ValueError(f"colors must have shape (L, {channels} or more), got {tuple(colors.shape)}")
    if is_tensor(images) and not is_tensor(colors):
        colors = beside(images, dense(colors, "float64"), "float64")
    as_arrays(images=images, colors=colors)
    return dense(detached(colors)[:, :channels], "float64" if dtype_name(colors) == "float64" else "float32")
