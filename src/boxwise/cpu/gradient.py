"""The backward pass of overlap."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.rows import read_row, write_row
from boxwise.cpu.table import envelope_at, figure_at, tabulate
from boxwise.formulas import shape
from boxwise.formulas.boxes import row_like, zero_row
from boxwise.formulas.gradient import add_gradient
from boxwise.formulas.overlap import GIOU, apart
from boxwise.formulas.shapes import SHAPES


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
            if weight != 0.0 and (mode >= GIOU or not apart(envelope, envelope_at(table, column))):
                total = add_gradient(total, weight, row, fmt, figure, figure_at(table, column), mode)
        write_row(out, image, i, total)


def iou_gradient(
    weights: np.ndarray, a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int
) -> np.ndarray:
    """The gradient by (B, N, D) boxes `a` of their matrix with (B, M, D') boxes, summed with (B, N, M) weights."""
    batch, rows, columns = weights.shape
    out, kernel = np.empty_like(a), compiled(_sum_rows, (shape, SHAPES[kind]))
    table = tabulate(b, b_fmt, kind, wide)
    parallel(kernel, batch * rows, 150 + 20 * columns, np.ascontiguousarray(weights), a, table, out, a_fmt, mode)
    return out
