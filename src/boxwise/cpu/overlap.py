"""Overlap of every pair, and of boxes that are paired already."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.rows import as_images
from boxwise.cpu.table import TILE, figure_at, fill_tile, new_run, new_tile, precision, read_figure, row_ratios
from boxwise.formulas import shape
from boxwise.formulas.overlap import CIOU, DIOU, GIOU, overlap, penalized
from boxwise.formulas.primitives import Real
from boxwise.formulas.shape import Figure
from boxwise.formulas.shapes import SHAPES

PAIR_NS = (0.5, 2.0, 8.0, 2.0)
"""For each shape, the rough cost of a pair in a matrix, most of them skipped."""


def _finish(figure: Figure, tile: np.ndarray, count: int, mode: int, values: np.ndarray) -> None:
    """Plain IoU and IoF are done by now."""


def _penalize(figure: Figure, tile: np.ndarray, count: int, mode: int, values: np.ndarray) -> None:
    # A constant mode lets each loop vectorise.
    if mode == GIOU:
        for j in range(count):
            values[j] = penalized(values[j], figure, figure_at(tile, j), GIOU)
    elif mode == DIOU:
        for j in range(count):
            values[j] = penalized(values[j], figure, figure_at(tile, j), DIOU)
    else:
        for j in range(count):
            values[j] = penalized(values[j], figure, figure_at(tile, j), CIOU)


def _matrix(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, a_fmt: int, b_fmt: int, mode: int, model: Real
) -> None:
    """An item is one row of one tile of one image's matrix; the rows of a tile are consecutive."""
    tile, values = new_tile(model), new_run(model)
    found, near, near_values = new_run(0), new_tile(model), new_run(model)
    rows, columns = a.shape[1], b.shape[1]
    tiles = (columns + TILE - 1) // TILE
    for strip in range(start // rows, (stop - 1) // rows + 1):
        image, first = strip // tiles, strip % tiles * TILE
        count = min(TILE, columns - first)
        fill_tile(tile, b, image, first, count, b_fmt, model)
        for i in range(max(start - strip * rows, 0), min(stop - strip * rows, rows)):
            figure = read_figure(a, image, i, a_fmt, model)
            row_ratios(figure, tile, count, mode, values, found, near, near_values)
            _finish(figure, tile, count, mode, values)
            row = out[image, i, first:]
            for j in range(count):
                row[j] = values[j]


def iou_matrix(a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> np.ndarray:
    """(..., N, D) and (..., M, D') boxes, read as the shape `kind`, to (..., N, M). `wide` computes in float64."""
    columns = b.shape[-2]
    result = np.empty((*a.shape[:-1], columns), a.dtype)
    a, b, out = as_images(a), as_images(b), as_images(result)
    batch, rows, _ = a.shape
    if mode < GIOU:
        kernel = compiled(_matrix, (shape, SHAPES[kind]))
    else:
        kernel = compiled(_matrix, (shape, SHAPES[kind]), (_finish, _penalize))
    item_ns = 40 + min(columns, TILE) * PAIR_NS[kind]
    parallel(kernel, batch * -(-columns // TILE) * rows, item_ns, a, b, out, a_fmt, b_fmt, mode, precision(a, wide))
    return result


def _paired(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, a_fmt: int, b_fmt: int, mode: int, model: Real
) -> None:
    for i in range(start, stop):
        out[i] = overlap(read_figure(a, 0, i, a_fmt, model), read_figure(b, 0, i, b_fmt, model), mode)


def iou_paired(a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> np.ndarray:
    """(..., D) and (..., D') boxes to (...)."""
    out = np.empty(a.shape[:-1], a.dtype)
    arrays = a.reshape(1, -1, a.shape[-1]), b.reshape(1, -1, b.shape[-1]), out.reshape(-1)
    kernel = compiled(_paired, (shape, SHAPES[kind]))
    parallel(kernel, out.size, 40 * PAIR_NS[kind], *arrays, a_fmt, b_fmt, mode, precision(a, wide))
    return out
