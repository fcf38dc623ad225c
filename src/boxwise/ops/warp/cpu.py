"""Make matrices, and transform boxes."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry.boxes import Row
from boxwise.ops.warp import formula
from boxwise.ops.warp.formula import DRAWS, MOSAIC, MOSAIC_IMAGES, Matrix, Size
from boxwise.ops.warp.formula_boxes import transformed, visible_share
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import wide
from boxwise.spatial.cpu.boxes import as_one_image, read_row, write_row

NO_SIZES = np.zeros((0, 2))

_MATRIX_NS, _BOX_NS = 60, 150
_NO_INDEX, _NO_DRAWS = np.zeros(0, np.int64), np.zeros((0, DRAWS))
_draw = on_stack(DRAWS)


def read_matrix(matrices: np.ndarray, image: int) -> Matrix:
    """The matrix of an image, or the only one."""
    m = matrices[image if len(matrices) > 1 else 0]
    g, h, i = (m[2, 0], m[2, 1], m[2, 2]) if len(m) > 2 else (wide(0.0), wide(0.0), wide(1.0))
    return m[0, 0], m[0, 1], m[0, 2], m[1, 0], m[1, 1], m[1, 2], g, h, i


def read_size(sizes: np.ndarray, size: tuple[int, int], image: int) -> Size:
    height, width = wide(size[0]), wide(size[1])
    if len(sizes):
        height, width = formula.true_side(sizes[image, 0], height), formula.true_side(sizes[image, 1], width)
    return height, width


def _place(
    start: int, stop: int, out: np.ndarray, draws: np.ndarray, sizes: np.ndarray, height: int, width: int,
    rows: int, columns: int, ranges: tuple[float, ...], way: int,
) -> None:  # fmt: skip
    n = _draw(wide(0.0))
    for image in range(start, stop):
        for k in range(DRAWS):
            uniform = draws[image // MOSAIC_IMAGES if way == MOSAIC else image, k] if len(draws) else 0.0
            n[k] = ranges[2 * k] + (ranges[2 * k + 1] - ranges[2 * k]) * uniform
        draw = n[0], n[1], n[2], n[3], n[4], n[5], n[6]
        affine = formula.placed(image, read_size(sizes, (height, width), image), (wide(rows), wide(columns)), draw, way)
        for k in range(6):
            out[image, k // 3, k % 3] = affine[k]


def place_images(
    out: np.ndarray, draws: np.ndarray | None, sizes: np.ndarray | None,
    size: list[int], output: list[int], ranges: list[float], way: int,
) -> None:  # fmt: skip
    """Fill (B, 2, 3) matrices for images of `size`, or of the smaller `sizes`.

    Each output has a row of uniform `draws`, zeros by default, and `ranges` holds the two ends of each column in turn.
    """
    parallel(
        compiled(_place), len(out), _MATRIX_NS, out, _NO_DRAWS if draws is None else np.asarray(draws, np.float64),
        NO_SIZES if sizes is None else sizes, size[0], size[1], output[0], output[1], tuple(ranges), way,
    )  # fmt: skip


def _transform(
    start: int, stop: int, out: np.ndarray, visible: np.ndarray, boxes: np.ndarray, index: np.ndarray,
    matrices: np.ndarray, sizes: np.ndarray, height: int, width: int, rows: int, columns: int,
    count: int, batch: int, inverse: bool, fmt: int,
) -> None:  # fmt: skip
    for i in range(start, stop):
        row, share = read_row(boxes, 0, i), wide(0.0)
        image = index[i] if len(index) else i // count
        if 0 <= image < batch:
            matrix = read_matrix(matrices, image)
            if inverse:
                matrix = formula.inverted(matrix)
            if len(visible):
                size = read_size(sizes, (height, width), image)
                share = visible_share(row, matrix, size, (wide(rows), wide(columns)), fmt)
            row = transformed(row, matrix, fmt)
        write_row(out, 0, i, row)
        if len(visible):
            visible[i] = share


def _unmeasured(row: Row, matrix: Matrix, size: Size, output: Size, fmt: int) -> float:
    """In the place of `visible_share`, which takes long to compile."""
    return wide(0.0)


def transform_boxes(
    boxes: np.ndarray, index: np.ndarray | None, matrices: np.ndarray, sizes: np.ndarray | None,
    size: list[int], output: list[int], count: int, batch: int, inverse: bool, measured: bool, fmt: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Transform contiguous (..., D) boxes, and give the visible share of each if that is `measured`, or else none.

    Without `index`, each of the `batch` images has `count` boxes. It has a matrix of its own, or all have one.
    """
    shape, dtype = boxes.shape, boxes.dtype
    out, visible = np.empty(shape, dtype), np.empty(shape[:-1] if measured else 0, dtype)
    rows = as_one_image(boxes)
    kernel = compiled(_transform) if measured else compiled(_transform, (visible_share, _unmeasured))
    parallel(
        kernel, rows.shape[1], _BOX_NS, as_one_image(out), visible.ravel(), rows,
        _NO_INDEX if index is None else index.ravel(), np.asarray(matrices, np.float64),
        NO_SIZES if sizes is None else sizes, size[0], size[1], output[0], output[1], count, batch, inverse, fmt,
    )  # fmt: skip
    return out, visible
