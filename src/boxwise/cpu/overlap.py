"""Overlap of every pair, and of boxes that are paired already."""

from typing import Any

import numpy as np

from boxwise.core.memory import NO_MATRIX, require
from boxwise.core.threads import parallel
from boxwise.cpu.boxes import as_images, as_one_image
from boxwise.cpu.compiler import compiled
from boxwise.cpu.table import (
    DENSE,
    TILE,
    figure_at,
    fill_tile,
    new_run,
    new_tile,
    precision,
    read_figure,
    row_ratios,
    whole_vectors,
)
from boxwise.formulas import shape
from boxwise.formulas.overlap import CIOU, DIOU, GIOU, aspect_gap, overlap, penalized
from boxwise.formulas.primitives import Real, like, maximum, minimum
from boxwise.formulas.shape import Figure
from boxwise.formulas.shapes import SHAPES

PAIR_NS = (0.5, 2.0, 8.0, 2.0)
"""For each shape, the rough cost of a pair in a matrix, most of them skipped."""

_FRESH_PAGES = 1 << 23  # so many numbers come as new pages, which the system clears anyway


def _plain(
    figure: Figure, tile: np.ndarray, count: int, mode: int,
    hits: int, found: np.ndarray, values: np.ndarray, cleared: bool, row: np.ndarray,
) -> None:  # fmt: skip
    """Write what `row_ratios` gave to a row."""
    if hits == DENSE:
        for j in range(count):
            row[j] = values[j]
    elif not cleared:
        for j in range(count):
            row[j] = 0.0
    for k in range(hits):
        row[np.uint64(found[k])] = values[k]


def _penalize(
    figure: Figure, tile: np.ndarray, count: int, mode: int,
    hits: int, found: np.ndarray, values: np.ndarray, cleared: bool, row: np.ndarray,
) -> None:  # fmt: skip
    ious = new_run(values[0])
    _plain(figure, tile, count, mode, hits, found, values, False, ious)
    # A constant mode lets each loop vectorise.
    if mode == GIOU:
        for j in range(count):
            row[j] = penalized(ious[j], figure, figure_at(tile, j), GIOU)
    elif mode == DIOU:
        for j in range(count):
            row[j] = penalized(ious[j], figure, figure_at(tile, j), DIOU)
    else:
        for j in range(count):
            row[j] = penalized(ious[j], figure, figure_at(tile, j), CIOU)


def _write(*row_and_options: Any) -> None:
    """A kernel is compiled with `_plain` or `_penalize` in this place."""
    raise NotImplementedError


def _matrix(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray,
    cleared: bool, a_fmt: int, b_fmt: int, mode: int, model: Real,
) -> None:  # fmt: skip
    """An item is one row of one tile of one image's matrix; the rows of a tile are consecutive."""
    tile, found, values, near = new_tile(model), new_run(0), new_run(model), new_tile(model)
    rows, columns = a.shape[1], b.shape[1]
    tiles = (columns + TILE - 1) // TILE
    for strip in range(start // rows, (stop - 1) // rows + 1):
        image, first = strip // tiles, strip % tiles * TILE
        count = minimum(TILE, columns - first)
        fill_tile(tile, b, image, first, count, b_fmt, model)
        for i in range(maximum(start - strip * rows, 0), minimum(stop - strip * rows, rows)):
            figure = read_figure(a, image, i, a_fmt, model)
            hits = row_ratios(figure, tile, count, mode, found, values, near)
            _write(figure, tile, count, mode, hits, found, values, cleared, out[image, i, first:])


def iou_matrix(a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> np.ndarray:
    """(..., N, D) and (..., M, D') boxes, read as the shape `kind`, to (..., N, M). `wide` computes in float64."""
    lead, a, b = a.shape[:-2], as_images(a), as_images(b)
    (batch, rows, _), columns = a.shape, b.shape[1]
    cleared = batch * rows * columns >= _FRESH_PAGES
    if cleared:
        require(f"The IoU matrix of {batch * rows:,} × {columns:,}", batch * rows * columns * a.itemsize, a, NO_MATRIX)
    out = (np.zeros if cleared else np.empty)((batch, rows, columns), a.dtype)
    kernel = compiled(_matrix, (shape, SHAPES[kind]), (_write, _plain if mode < GIOU else _penalize))
    items, item_ns = batch * -(-columns // TILE) * rows, 40 + min(columns, TILE) * (PAIR_NS[kind] + 5 * (mode == CIOU))
    parallel(kernel, items, item_ns, a, b, out, cleared, a_fmt, b_fmt, mode, precision(a, wide))
    return out.reshape(*lead, rows, columns) if lead else out[0]


def _no_aspect(a: Figure, b: Figure) -> Real:
    return like(0.0, a[0])


def for_mode(kernel: Any, kind: int, mode: int) -> Any:
    """Compile a loop over pairs. Only CIoU has an arctangent, which would keep it from vectorising."""
    if mode == CIOU:
        return compiled(kernel, (shape, SHAPES[kind]))
    return compiled(kernel, (shape, SHAPES[kind]), (aspect_gap, _no_aspect))


def _paired(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, a_fmt: int, b_fmt: int, mode: int, model: Real
) -> None:
    firsts, seconds, values = new_tile(model), new_tile(model), new_run(model)
    for first in range(start, stop, TILE):
        count, own = minimum(TILE, stop - first), out[first:]
        fill_tile(firsts, a, 0, first, count, a_fmt, model)
        fill_tile(seconds, b, 0, first, count, b_fmt, model)
        for j in range(whole_vectors(count)):
            values[j] = overlap(figure_at(firsts, j), figure_at(seconds, j), mode)
        for j in range(count):
            own[j] = values[j]


def iou_paired(a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> np.ndarray:
    """(..., D) and (..., D') boxes to (...)."""
    out = np.empty(a.shape[:-1], a.dtype)
    arrays = as_one_image(a), as_one_image(b), out.ravel()
    parallel(
        for_mode(_paired, kind, mode), out.size, 20 * PAIR_NS[kind], *arrays, a_fmt, b_fmt, mode, precision(a, wide)
    )
    return out
