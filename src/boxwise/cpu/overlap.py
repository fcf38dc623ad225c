"""Overlap of every pair, and of boxes that are paired already."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.table import (
    LANES,
    TILE,
    WORD,
    figure_at,
    gather,
    list_bits,
    near_bits,
    new_run,
    new_tile,
    precision,
    put_figure,
    ratios,
    read_figure,
)
from boxwise.formulas import shape
from boxwise.formulas.overlap import CIOU, DIOU, GIOU, overlap, penalized
from boxwise.formulas.primitives import Real
from boxwise.formulas.shape import Figure
from boxwise.formulas.shapes import SHAPES

PAIR_NS = (0.5, 2.0, 8.0, 2.0)
"""For each shape, the rough cost of a pair in a matrix, most of them skipped."""


def fill_tile(tile: np.ndarray, boxes: np.ndarray, image: int, first: int, count: int, fmt: int, model: Real) -> int:
    """Put `count` boxes from `first` into a tile. Returns their count made up to whole vectors, with repeats."""
    padded = (count + LANES - 1) & -LANES
    figure = read_figure(boxes, image, first, fmt, model)
    for j in range(padded):
        if 0 < j < count:
            figure = read_figure(boxes, image, first + j, fmt, model)
        put_figure(tile, j, figure)
    return padded


def row_ratios(
    figure: Figure, tile: np.ndarray, count: int, mode: int, values: np.ndarray,
    found: np.ndarray, near: np.ndarray, near_values: np.ndarray,
) -> None:  # fmt: skip
    """The overlap of `figure` with a filled tile, skipping empty space. The last three arguments are scratch."""
    hits, dense = 0, not shape.WORTH_SKIPPING
    envelope = shape.envelope(figure)
    for first in range(0, count, WORD):
        if dense:
            break
        hits = list_bits(near_bits(envelope, tile, first, count), first, found, hits)
        dense = 2 * hits > first + 2 * WORD  # gathering costs about as much as the formula
    todo = (count + LANES - 1) & -LANES if dense else gather(tile, found, hits, near)
    ratios(figure, tile if dense else near, todo, mode, values if dense else near_values)
    if not dense:
        for j in range(count):
            values[j] = 0.0
        for k in range(hits):
            values[found[k]] = near_values[k]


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
    tile, near, values, near_values, found = (
        new_tile(model),
        new_tile(model),
        new_run(model),
        new_run(model),
        new_run(0),
    )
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
    """(B, N, D) and (B, M, D') boxes, read as the shape `kind`, to (B, N, M). `wide` computes in float64."""
    batch, rows, columns = len(a), a.shape[1], b.shape[1]
    out = np.empty((batch, rows, columns), a.dtype)
    if mode < GIOU:
        kernel = compiled(_matrix, (shape, SHAPES[kind]))
    else:
        kernel = compiled(_matrix, (shape, SHAPES[kind]), (_finish, _penalize))
    item_ns = 40 + min(columns, TILE) * PAIR_NS[kind]
    parallel(kernel, batch * -(-columns // TILE) * rows, item_ns, a, b, out, a_fmt, b_fmt, mode, precision(a, wide))
    return out


def _paired(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, a_fmt: int, b_fmt: int, mode: int, model: Real
) -> None:
    for i in range(start, stop):
        out[0, i] = overlap(read_figure(a, 0, i, a_fmt, model), read_figure(b, 0, i, b_fmt, model), mode)


def iou_paired(a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> np.ndarray:
    """(1, N, D) and (1, N, D') boxes to (1, N)."""
    out = np.empty(a.shape[:2], a.dtype)
    kernel = compiled(_paired, (shape, SHAPES[kind]))
    parallel(kernel, a.shape[1], 40 * PAIR_NS[kind], a, b, out, a_fmt, b_fmt, mode, precision(a, wide))
    return out
