"""Overlap of every pair, and of boxes that are paired already."""

import functools
from typing import Any

import numpy as np

from boxwise.core.memory import NO_MATRIX, require
from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import (
    CIOU,
    DIOU,
    GIOU,
    PROBIOU,
    aspect_gap,
    by_areas,
    by_gaussians,
    denominator,
    diou_or_ciou,
    giou,
    is_local,
    overlap,
    penalized,
    ratio,
    union_or_first,
)
from boxwise.geometry.probiou import gaussian, gaussian_probiou
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.iou.cpu_turned import quicker_ratios, quicker_reading
from boxwise.ops.iou.formula import giou_gradient, gradient, intersection_gradient, usual_gradient
from boxwise.ops.iou.formula_probiou import probiou_gradient
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, cast, maximum, minimum
from boxwise.spatial.cpu.boxes import as_images, as_one_image, put_row, row_at
from boxwise.spatial.cpu.table import (
    DENSE,
    PAIR_NS,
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
            row[j] = giou(ious[j], figure, figure_at(tile, j), GIOU)
    elif mode == DIOU:
        for j in range(count):
            row[j] = diou_or_ciou(ious[j], figure, figure_at(tile, j), DIOU)
    else:
        for j in range(count):
            row[j] = diou_or_ciou(ious[j], figure, figure_at(tile, j), CIOU)


def _write(*row_and_options: Any) -> None:
    """A kernel is compiled with `_plain` or `_penalize` in this place."""
    raise NotImplementedError


def _strip(strip: int, start: int, stop: int, rows: int, columns: int) -> tuple[int, int, int, int, int]:
    """The image of a tile, its first column and their count, and the range of its rows that is among the items."""
    tiles = (columns + TILE - 1) // TILE
    first, low, high = strip % tiles * TILE, maximum(start - strip * rows, 0), minimum(stop - strip * rows, rows)
    return strip // tiles, first, minimum(TILE, columns - first), low, high


def _matrix(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray,
    cleared: bool, a_fmt: int, b_fmt: int, mode: int, like: Real,
) -> None:  # fmt: skip
    """An item is one row of one tile of one image's matrix; the rows of a tile are consecutive."""
    tile, found, values, near = new_tile(like), new_run(0), new_run(like), new_tile(like)
    rows, columns = a.shape[1], b.shape[1]
    for strip in range(start // rows, (stop - 1) // rows + 1):
        image, first, count, low, high = _strip(strip, start, stop, rows, columns)
        fill_tile(tile, b, image, first, count, b_fmt, like)
        for i in range(low, high):
            figure = read_figure(a, image, i, a_fmt, like)
            hits = row_ratios(figure, tile, count, mode, found, values, near)
            _write(figure, tile, count, mode, hits, found, values, cleared, out[image, i, first:])


def _probiou_matrix(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray,
    cleared: bool, a_fmt: int, b_fmt: int, mode: int, like: Real,
) -> None:  # fmt: skip
    """As `_matrix`, but no pair can be skipped."""
    tile, gaussians, values = new_tile(like), new_tile(like), new_run(like)
    rows, columns = a.shape[1], b.shape[1]
    for strip in range(start // rows, (stop - 1) // rows + 1):
        image, first, count, low, high = _strip(strip, start, stop, rows, columns)
        fill_tile(tile, b, image, first, count, b_fmt, like)
        for j in range(whole_vectors(count)):
            put_row(gaussians, j, gaussian(figure_at(tile, j)))
        for i in range(low, high):
            figure, row = read_figure(a, image, i, a_fmt, like), out[image, i, first:]
            own = gaussian(figure)
            for j in range(whole_vectors(count)):
                values[j] = gaussian_probiou(shape.offset(figure, figure_at(tile, j)), own, row_at(gaussians, j, 8))
            for j in range(count):
                row[j] = values[j]


@functools.cache
def _matrix_kernel(shape_code: int, mode: int) -> Any:
    of_shape = (shape, SHAPES[shape_code])
    if mode == PROBIOU:
        return compiled(_probiou_matrix, of_shape)
    write, whole = _plain if is_local(mode) else _penalize, [(denominator, union_or_first)] if mode <= CIOU else []
    return compiled(_matrix, of_shape, (_write, write), *whole, *quicker_ratios(shape_code))


def iou_matrix(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int
) -> np.ndarray:
    """(..., N, D) and (..., M, D') boxes, read as one of `SHAPES`, to (..., N, M). `wide` computes in float64."""
    lead, a, b = a.shape[:-2], as_images(a), as_images(b)
    (batch, rows, _), columns = a.shape, b.shape[1]
    cleared = batch * rows * columns >= _FRESH_PAGES
    if cleared:
        require(f"The IoU matrix of {batch * rows:,} × {columns:,}", batch * rows * columns * a.itemsize, a, NO_MATRIX)
    out = (np.zeros if cleared else np.empty)((batch, rows, columns), a.dtype)
    kernel, items = _matrix_kernel(shape_code, mode), batch * -(-columns // TILE) * rows
    item_ns = 40 + min(columns, TILE) * (PAIR_NS[shape_code] + 5 * (mode in (CIOU, PROBIOU)))
    parallel(kernel, items, item_ns, a, b, out, cleared, a_fmt, b_fmt, mode, precision(a, wide))
    return out.reshape(*lead, rows, columns) if lead else out[0]


def _no_aspect(a: Figure, b: Figure) -> Real:
    return cast(0.0, a[0])


@functools.cache
def for_mode(kernel: Any, shape_code: int, mode: int, *others: tuple[Any, Any]) -> Any:
    """Compile a loop over pairs, which takes `mode` at run time, without the costly parts that this mode does not use.

    Only GIoU has an enclosure. Only CIoU has an arctangent, which would keep the loop from vectorising.
    Any `others` are further substitutes.
    """
    for_any_mode = (shape, SHAPES[shape_code]), *others
    if mode == PROBIOU:
        return compiled(kernel, *for_any_mode, (overlap, by_gaussians), (gradient, probiou_gradient))
    if mode > CIOU:
        return compiled(kernel, *for_any_mode, (overlap, ratio), (gradient, intersection_gradient))
    of_iou = (overlap, by_areas), (denominator, union_or_first)
    if mode == GIOU:
        return compiled(kernel, *for_any_mode, *of_iou, (penalized, giou), (gradient, giou_gradient))
    no_enclosure = *of_iou, (penalized, diou_or_ciou), (gradient, usual_gradient)
    if mode == CIOU:
        return compiled(kernel, *for_any_mode, *no_enclosure)
    return compiled(kernel, *for_any_mode, *no_enclosure, (aspect_gap, _no_aspect))


@functools.cache
def for_pairs(kernel: Any, shape_code: int, mode: int) -> Any:
    """`for_mode` for boxes that each meet only one other, so that reading them is most of the work."""
    return for_mode(kernel, shape_code, mode, *quicker_reading(shape_code))


def _paired(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, a_fmt: int, b_fmt: int, mode: int, like: Real
) -> None:
    firsts, seconds, values = new_tile(like), new_tile(like), new_run(like)
    for first in range(start, stop, TILE):
        count, own = minimum(TILE, stop - first), out[first:]
        fill_tile(firsts, a, 0, first, count, a_fmt, like)
        fill_tile(seconds, b, 0, first, count, b_fmt, like)
        for j in range(whole_vectors(count)):
            values[j] = overlap(figure_at(firsts, j), figure_at(seconds, j), mode)
        for j in range(count):
            own[j] = values[j]


def iou_paired(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int
) -> np.ndarray:
    """(..., D) and (..., D') boxes to (...)."""
    out = np.empty(a.shape[:-1], a.dtype)
    kernel, arrays = for_pairs(_paired, shape_code, mode), (as_one_image(a), as_one_image(b), out.ravel())
    parallel(kernel, out.size, 20 * PAIR_NS[shape_code], *arrays, a_fmt, b_fmt, mode, precision(a, wide))
    return out
