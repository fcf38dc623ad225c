"""Every point against every box: one point at a time against a tile of boxes, in SIMD."""

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import row_like
from boxwise.geometry.shape import Figure, Triple
from boxwise.geometry.shapes import QUADS, SHAPES
from boxwise.ops.points.formula import holds, region
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, cast, maximum, minimum
from boxwise.spatial.cpu.boxes import as_images, put_row, read_row, row_at
from boxwise.spatial.cpu.table import TILE, new_tile, precision


def read_region(boxes: np.ndarray, image: int, i: int, fmt: int, like: Real) -> Figure:
    return region(row_like(read_row(boxes, image, i), like), fmt)


def read_point(points: np.ndarray, image: int, i: int, like: Real) -> Triple:
    at = np.uint64(i)  # unsigned, or Numba would look for a negative index
    z = cast(points[image, at, 2], like) if shape.SOLID else like
    return cast(points[image, at, 0], like), cast(points[image, at, 1], like), z


def _matrix(
    start: int, stop: int, points: np.ndarray, boxes: np.ndarray, out: np.ndarray, fmt: int, margin: float, like: Real
) -> None:
    """An item is one row of one tile of one image's matrix; the rows of a tile are consecutive."""
    tile, rows, columns = new_tile(like), points.shape[1], boxes.shape[1]
    tiles = (columns + TILE - 1) // TILE
    for strip in range(start // rows, (stop - 1) // rows + 1):
        image, first = strip // tiles, strip % tiles * TILE
        count = minimum(TILE, columns - first)
        for j in range(count):
            put_row(tile, j, read_region(boxes, image, first + j, fmt, like))
        for i in range(maximum(start - strip * rows, 0), minimum(stop - strip * rows, rows)):
            point, row = read_point(points, image, i, like), out[image, i, first:]
            for j in range(count):
                row[j] = holds(row_at(tile, j, 8), point, margin)


def points_in_boxes(
    points: np.ndarray, boxes: np.ndarray, fmt: int, shape_code: int, wide: bool, margin: float
) -> np.ndarray:
    """(..., P, 2 or 3) points and (..., N, D) boxes, read as one of `SHAPES`, to (..., P, N) booleans."""
    lead, points, boxes = points.shape[:-2], as_images(points), as_images(boxes)
    (batch, rows, _), columns = points.shape, boxes.shape[1]
    if (size := batch * rows * columns) > LARGE:
        require(f"The matrix of {batch * rows:,} points × {columns:,} boxes", size, boxes, "locate_points needs none.")
    out, kernel = np.empty((batch, rows, columns), bool), compiled(_matrix, (shape, SHAPES[shape_code]))
    items, item_ns = batch * -(-columns // TILE) * rows, 5 + min(columns, TILE) * (6 if shape_code == QUADS else 0.4)
    parallel(kernel, items, item_ns, points, boxes, out, fmt, margin, precision(boxes, wide))
    return out.reshape(*lead, rows, columns)
