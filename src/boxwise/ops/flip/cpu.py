"""Flip boxes."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.ops.flip.cpu_images import ALL, NO_SIZES
from boxwise.ops.flip.formula import HORIZONTAL, VERTICAL, mirror_box
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import cast
from boxwise.spatial.cpu.boxes import as_one_image, read_row, write_row

_BOX_NS = 5
_NO_INDEX = np.zeros(0, np.int64)


def _flip_boxes(
    start: int, stop: int, out: np.ndarray, boxes: np.ndarray, index: np.ndarray, which: np.ndarray, sizes: np.ndarray,
    height: float, width: float, count: int, batch: int, direction: int, fmt: int,
) -> None:  # fmt: skip
    for i in range(start, stop):
        row = read_row(boxes, 0, i)
        image = index[i] if len(index) else i // count
        if 0 <= image < batch and (len(which) == 0 or which[image]):
            if len(sizes):
                height, width = sizes[image, 0], sizes[image, 1]
            across, down = direction & HORIZONTAL != 0, direction & VERTICAL != 0
            row = mirror_box(row, cast(height, row[0]), cast(width, row[0]), across, down, fmt)
        write_row(out, 0, i, row)


def flip_boxes(
    boxes: np.ndarray, index: np.ndarray | None, which: np.ndarray | None, sizes: np.ndarray | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> np.ndarray:  # fmt: skip
    """Flip contiguous (..., D) boxes as `flip_images` flips their images. Without `index`, each image has `count`."""
    out = np.empty(boxes.shape, boxes.dtype)
    rows = as_one_image(boxes)
    parallel(
        compiled(_flip_boxes), rows.shape[1], _BOX_NS, out.reshape(rows.shape), rows,
        _NO_INDEX if index is None else index.ravel(), ALL if which is None else which,
        NO_SIZES if sizes is None else sizes, size[0], size[1], count, batch, direction, fmt,
    )  # fmt: skip
    return out
