"""Each anchor's best truth, with no matrix."""

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN
from boxwise.geometry.overlap import IOU, apart
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.assign.formula import BACKGROUND, promotes, verdict
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, cast, maximum, minimum, where
from boxwise.spatial.cpu.boxes import as_images
from boxwise.spatial.cpu.table import (
    DENSE,
    PAIR_NS,
    TABLE_ROWS,
    TILE,
    bounds,
    envelope_at,
    figure_at,
    fill_tile,
    new_run,
    new_tile,
    precision,
    put_figure,
    read_figure,
    row_ratios,
)

_ALL_VALID = np.empty(0, bool)
_NO_PEAKS = {np.dtype(real): np.empty((0, 0), real) for real in (np.float32, np.float64)}


def _tabulate_truths(table: np.ndarray, truths: np.ndarray, valid: np.ndarray, image: int, fmt: int) -> int:
    """Fill the table, with a left side of NaN for truths that take no part. Returns the first that does."""
    count, first = truths.shape[1], BACKGROUND
    for j in range(count):
        put_figure(table, j, read_figure(truths, image, j, fmt, table[0, j]))
        if len(valid) and not valid[image * count + j]:
            table[0, j] = NAN
        if first < 0 and table[0, j] == table[0, j]:
            first = j
    return first


def _improve(
    best: np.ndarray, winners: np.ndarray, count: int, truth: int, hits: int, found: np.ndarray, values: np.ndarray
) -> Real:
    """Give a truth the anchors that it overlaps more than any before it did. Returns its best IoU."""
    peak = np.int64(0)  # as bits, whose maximum vectorises
    for k in range(count if hits == DENSE else 0):
        iou = cast(values[k], best[k])
        winners[k], best[k] = where(iou > best[k], truth, winners[k]), maximum(iou, best[k])
        peak = maximum(peak, np.float64(maximum(iou, 0.0)).view(np.int64))
    top = cast(np.int64(peak).view(np.float64), best[0])
    for k in range(hits):
        iou, at = cast(values[k], top), np.uint64(found[k])
        winners[at], best[at] = where(iou > best[at], truth, winners[at]), maximum(iou, best[at])
        top = maximum(iou, top)
    return top


def _match(
    start: int, stop: int, anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray, table: np.ndarray,
    peaks: np.ndarray, tops: np.ndarray, matches: np.ndarray, best: np.ndarray,
    anchor_fmt: int, truth_fmt: int, low: float, high: float, least: float,
) -> None:  # fmt: skip
    """An item is one tile of one image's anchors. `valid` is flat, or empty.

    Promotion takes two passes. The first leaves in `peaks` each truth's best IoU with each tile, and no verdict. The
    second has `tops`, the best with any tile, and looks again only where the two are equal.
    """
    like, total, count = table[0, 0], anchors.shape[1], truths.shape[1]
    tile, found, values, near, promoted = new_tile(like), new_run(0), new_run(like), new_tile(like), new_run(False)
    tiles, second_pass, fallback = (total + TILE - 1) // TILE, len(tops) > 0, BACKGROUND
    for item in range(start, stop):
        image, first = item // tiles, item % tiles * TILE
        if item == start or first == 0:
            fallback = _tabulate_truths(table, truths, valid, image, truth_fmt)
        size, wanted = minimum(TILE, total - first), True
        winners, own_best = matches[image, first:], best[image, first:]
        if second_pass:
            wanted = False
            for j in range(count):
                wanted |= promotes(peaks[item, j], tops[image, j], least)
        for k in range(size):
            promoted[k] = False
        if wanted:
            fill_tile(tile, anchors, image if len(anchors) > 1 else 0, first, size, anchor_fmt, like)
            region = bounds(tile, 0, size)
            for k in range(0 if second_pass else size):
                own_best[k], winners[k] = 0.0 * shape.size(figure_at(tile, k)), fallback
            for j in range(count):
                if second_pass and not promotes(peaks[item, j], tops[image, j], least):
                    continue
                if table[0, j] != table[0, j] or apart(envelope_at(table, j), region):
                    continue
                hits = row_ratios(figure_at(table, j), tile, size, IOU, found, values, near)
                if second_pass:
                    for k in range(size if hits == DENSE else hits):
                        promoted[k if hits == DENSE else found[k]] |= cast(values[k], own_best[0]) == tops[image, j]
                else:
                    peak = _improve(own_best, winners, size, j, hits, found, values)
                    if len(peaks):
                        peaks[item, j] = peak
        for k in range(size if second_pass or not len(peaks) else 0):
            winners[k] = verdict(winners[k], own_best[k], promoted[k], low, high)


def assign(
    anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray | None,
    anchor_fmt: int, truth_fmt: int, shape_code: int, wide: bool, low: float, high: float, least: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) or (..., N, D) anchors and (..., M, D') truths to (..., N) matches and IoUs.

    A `least` above 1 promotes none.
    """
    lead, anchors, truths = truths.shape[:-2], as_images(anchors), as_images(truths)
    (batch, count, _), total = truths.shape, anchors.shape[1]
    tiles, dtype, flat_valid = -(-total // TILE), anchors.dtype, _ALL_VALID if valid is None else valid.ravel()
    if (slots := batch * (total + (tiles * count if least <= 1 else 0))) > LARGE:
        require(f"Matching {batch:,} × {total:,} anchors", batch * total * 8 + slots * dtype.itemsize)
    matches, best = np.empty((batch, total), np.int64), np.empty((batch, total), dtype)
    kernel, none = compiled(_match, (shape, SHAPES[shape_code])), _NO_PEAKS[dtype]
    options = anchor_fmt, truth_fmt, low, high, least

    def match(start: int, stop: int, peaks: np.ndarray, tops: np.ndarray) -> None:
        table = np.empty((TABLE_ROWS, count + 1), precision(anchors, wide).dtype)
        kernel(start, stop, anchors, truths, flat_valid, table, peaks, tops, matches, best, *options)

    peaks = np.zeros((batch * tiles, count), dtype) if least <= 1 else none
    parallel(match, batch * tiles, min(total, TILE) * (20 + count * PAIR_NS[shape_code]), peaks, none)
    if len(peaks):
        tops = peaks.reshape(batch, tiles, count).max(1)
        parallel(match, batch * tiles, min(total, TILE) * (10 + count * PAIR_NS[shape_code] / 20), peaks, tops)
    return (matches.reshape(*lead, total), best.reshape(*lead, total)) if lead else (matches[0], best[0])
