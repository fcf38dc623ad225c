"""Overlap without the matrix: the pairs that meet, and each anchor's best truth."""

import threading

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.overlap import PAIR_NS
from boxwise.cpu.rows import as_images
from boxwise.cpu.table import (
    LANES,
    TILE,
    bounds,
    envelope_at,
    figure_at,
    fill_tile,
    found_ratios,
    new_run,
    new_tile,
    read_figure,
    row_ratios,
    tabulate,
)
from boxwise.cpu.tree import Tree, build, search
from boxwise.formulas import shape
from boxwise.formulas.match import BACKGROUND, promotes, verdict
from boxwise.formulas.overlap import IOU, apart
from boxwise.formulas.primitives import like, where
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds

_BUFFER = 1 << 16


def _list_pairs(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    a: np.ndarray, fmt: int, min_iou: float, found: np.ndarray, values: np.ndarray, cells: np.ndarray, out: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """List pairs as cells of the matrix, row by row while a whole row fits. Returns the next row and their count."""
    tree, tile, count = Tree(table, live, spans, picks), new_tile(values[0]), 0
    for i in range(start, stop):
        figure = read_figure(a, 0, i, fmt, values[0])
        near = search(tree, shape.envelope(figure), 0, len(picks), found) if shape.size(figure) > 0.0 else 0
        if count + near > len(cells):
            return i, count
        found_ratios(figure, table, found, near, tile, values)
        for k in range(near):
            cells[count], out[count] = i * len(picks) + picks[found[k]], values[k]
            count += exceeds(values[k], min_iou, out[0])
    return stop, count


def overlapping_pairs(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, D) and (M, D') boxes to the rows, columns and values of their matrix above `min_iou`, in order."""
    a, b, columns = a[None], b[None], len(b)
    tree = build(b, np.arange(columns), np.empty(0, np.int64), b_fmt, kind, wide)
    kernel = compiled(_list_pairs, (shape, SHAPES[kind]))
    parts = {-1: (np.empty(0, np.int64), np.empty(0, a.dtype))}

    def collect(start: int, stop: int) -> None:
        room = min(max(columns, _BUFFER), columns * (stop - start))
        scratch = np.empty(columns, np.int64), np.empty(columns + LANES, tree.table.dtype)
        cells, values = np.empty(room, np.int64), np.empty(room, a.dtype)
        while start < stop:
            reached, count = kernel(start, stop, *tree, a, a_fmt, min_iou, *scratch, cells, values)
            order = cells[:count].argsort()
            parts[start], start = (cells[order], values[order]), reached

    parallel(collect, a.shape[1] if columns else 0, 300 + min(columns, 2000))
    cells, values = (np.concatenate(part) for part in zip(*(parts[start] for start in sorted(parts)), strict=True))
    return *np.divmod(cells, max(columns, 1)), values


def _match(
    start: int, stop: int, anchors: np.ndarray, table: np.ndarray, usable: np.ndarray, tops: np.ndarray,
    matches: np.ndarray, best: np.ndarray, fmt: int, low: float, high: float, least: float, measuring: bool,
) -> None:  # fmt: skip
    """An item is one tile of one image's anchors. `tops` is each truth's best IoU, which `measuring` only raises."""
    model = table[0, 0]
    tile, values, winners, promoted = new_tile(model), new_run(model), new_run(0), new_run(False)
    found, near, near_values = new_run(0), new_tile(model), new_run(model)
    total, truths = anchors.shape[1], usable.shape[1]
    tiles = (total + TILE - 1) // TILE
    for item in range(start, stop):
        image, first = item // tiles, item % tiles * TILE
        count, own_best = min(TILE, total - first), best[image, first:]
        fill_tile(tile, anchors, image if len(anchors) > 1 else 0, first, count, fmt, model)
        region, fallback = bounds(tile, 0, count), BACKGROUND
        for k in range(count):
            own_best[k], winners[k], promoted[k] = 0.0 * shape.size(figure_at(tile, k)), BACKGROUND, False
        for j in range(truths):
            if usable[image, j] and fallback < 0:
                fallback = j
            if not usable[image, j] or apart(envelope_at(table, image * truths + j), region):
                continue
            row_ratios(figure_at(table, image * truths + j), tile, count, IOU, values, found, near, near_values)
            top, beaten = tops[image, j], False
            for k in range(count):
                iou = like(values[k], top)
                better = iou > own_best[k]
                own_best[k], winners[k] = where(better, iou, own_best[k]), where(better, j, winners[k])
                promoted[k] |= promotes(iou, top, least)
                beaten |= iou > top
            if measuring and beaten:
                for k in range(count):
                    if values[k] > tops[image, j]:
                        tops[image, j] = values[k]
        for k in range(count):
            winner = winners[k] if winners[k] >= 0 else fallback
            matches[image, first + k] = verdict(winner, own_best[k], promoted[k], low, high)


def assign(
    anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray | None,
    anchor_fmt: int, truth_fmt: int, kind: int, wide: bool, low: float, high: float, least: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) or (..., N, D) anchors and (..., M, D') truths to (..., N) matches and IoUs.

    A `least` above 1 promotes none.
    """
    lead, anchors, truths = truths.shape[:-2], as_images(anchors), as_images(truths)
    (batch, count, _), total = truths.shape, anchors.shape[1]
    table = tabulate(truths, truth_fmt, kind, wide)
    usable = ~np.isnan(table[0, :-1]).reshape(batch, count)
    if valid is not None:
        usable &= valid.reshape(batch, count)
    matches, best = np.empty((batch, total), np.int64), np.empty((batch, total), anchors.dtype)
    tops, merging = np.zeros((batch, count), anchors.dtype), threading.Lock()
    kernel = compiled(_match, (shape, SHAPES[kind]))

    def match(start: int, stop: int, measuring: bool) -> None:
        own_tops = np.zeros_like(tops) if measuring else tops
        kernel(start, stop, anchors, table, usable, own_tops, matches, best, anchor_fmt, low, high, least, measuring)
        if measuring:
            with merging:
                np.maximum(tops, own_tops, out=tops)

    for measuring in (True, False) if least <= 1 else (False,):
        parallel(match, batch * -(-total // TILE), min(total, TILE) * (20 + count * PAIR_NS[kind]), measuring)
    return matches.reshape(*lead, total), best.reshape(*lead, total)
