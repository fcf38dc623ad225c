"""The backward pass of overlap."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import row_like, zero_row
from boxwise.geometry.overlap import apart, is_local
from boxwise.ops.iou.cpu import for_mode, for_pairs
from boxwise.ops.iou.formula import add_gradient
from boxwise.runtime.primitives import Real, minimum, where
from boxwise.spatial.cpu.boxes import as_one_image, put_row, read_row, row_at, write_row
from boxwise.spatial.cpu.table import (
    TILE,
    envelope_at,
    figure_at,
    fill_tile,
    new_run,
    new_tile,
    precision,
    tabulate,
    whole_vectors,
)


def _sum_rows(
    start: int, stop: int, weights: np.ndarray, a: np.ndarray, table: np.ndarray, out: np.ndarray, fmt: int, mode: int
) -> None:
    _, rows, columns = weights.shape
    for item in range(start, stop):
        image, i = item // rows, item % rows
        row = row_like(read_row(a, image, i), table[0, 0])
        figure, total = shape.read(row, fmt), zero_row(row[0])
        envelope = shape.envelope(figure)
        for j in range(columns):
            weight, column = weights[image, i, j], image * columns + j
            if weight != 0.0 and not (is_local(mode) and apart(envelope, envelope_at(table, column))):
                total = add_gradient(total, weight, row, fmt, figure, figure_at(table, column), mode)
        write_row(out, image, i, total)


def _paired(
    start: int, stop: int, weights: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray,
    a_fmt: int, b_fmt: int, mode: int, like: Real,
) -> None:  # fmt: skip
    rows, firsts, seconds, own_weights = new_tile(like), new_tile(like), new_tile(like), new_run(like)
    for first in range(start, stop, TILE):
        count = minimum(TILE, stop - first)
        fill_tile(firsts, a, 0, first, count, a_fmt, like)
        fill_tile(seconds, b, 0, first, count, b_fmt, like)
        for j in range(whole_vectors(count)):
            i = first + minimum(j, count - 1)
            put_row(rows, j, row_like(read_row(a, 0, i), like))
            own_weights[j] = weights[i]
        for j in range(whole_vectors(count)):
            weight = where(
                is_local(mode) & apart(envelope_at(firsts, j), envelope_at(seconds, j)), 0.0, own_weights[np.uint64(j)]
            )
            figure, other = figure_at(firsts, j), figure_at(seconds, j)
            put_row(rows, j, add_gradient(zero_row(like), weight, row_at(rows, j, 8), a_fmt, figure, other, mode))
        for j in range(count):
            write_row(out, 0, first + j, row_at(rows, j, 8))


def iou_gradient(
    weights: np.ndarray, a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int
) -> np.ndarray:
    """The gradient by (B, N, D) boxes `a` of their matrix with (B, M, D') boxes, summed with (B, N, M) weights."""
    batch, rows, columns = weights.shape
    out, weights = np.empty_like(a), np.ascontiguousarray(weights)
    if rows == columns == 1:
        arrays = weights.ravel(), as_one_image(a), as_one_image(b), as_one_image(out)
        parallel(for_pairs(_paired, shape_code, mode), batch, 80, *arrays, a_fmt, b_fmt, mode, precision(a, wide))
    else:
        kernel, table = for_mode(_sum_rows, shape_code, mode), tabulate(b, b_fmt, shape_code, wide)
        parallel(kernel, batch * rows, 150 + 20 * columns, weights, a, table, out, a_fmt, mode)
    return out
