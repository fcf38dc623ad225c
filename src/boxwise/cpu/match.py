"""Overlap without the matrix: the pairs that meet, and each anchor's best truth."""

import functools
from collections.abc import Callable

import numpy as np

from boxwise.core.memory import FEWER_PAIRS, LARGE, host_bytes, require
from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.cpu.boxes import as_images
from boxwise.cpu.compiler import compiled
from boxwise.cpu.overlap import PAIR_NS, iou_matrix
from boxwise.cpu.table import (
    DENSE,
    LANES,
    TABLE_ROWS,
    TILE,
    bounds,
    envelope_at,
    figure_at,
    fill_tile,
    found_ratios,
    new_run,
    new_tile,
    precision,
    put_figure,
    read_figure,
    row_ratios,
)
from boxwise.cpu.tree import NO_GROUPS, Tree, build, search
from boxwise.formulas import shape
from boxwise.formulas.boxes import NAN
from boxwise.formulas.match import BACKGROUND, promotes, verdict
from boxwise.formulas.overlap import IOU, apart
from boxwise.formulas.primitives import Real, like, maximum, minimum, where
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds

_BUFFER = 1 << 16
_FEW_PAIRS = 1 << 15  # up to here, the matrix is quicker than a tree
_SAMPLE = 32  # rows
# But for a chance of 10⁻⁸, one row in so many has as many pairs as the sampled row of this rank, from the poorest.
_ONE_IN = {1: 2, 16: 12, 28: 2048}
_ALL_VALID = np.empty(0, bool)
_NO_PEAKS = {np.dtype(kind): np.empty((0, 0), kind) for kind in (np.float32, np.float64)}

_Lister = Callable[[int, int], tuple[int, np.ndarray, np.ndarray]]
"""From a range of rows to the row that was reached, and the cells and values up to there."""


def _list_pairs(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    a: np.ndarray, fmt: int, min_iou: float, found: np.ndarray, values: np.ndarray, cells: np.ndarray, out: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """List pairs as cells of the matrix, row by row while a whole row fits. Returns the next row and their count."""
    tree, tile, count, pairs = Tree(table, live, spans, picks), new_tile(values[0]), 0, 0
    for i in range(start, stop):
        figure = read_figure(a, 0, i, fmt, values[0])
        near = search(tree, shape.envelope(figure), 0, len(picks), found) if shape.size(figure) > 0.0 else 0
        if count + near > len(cells) or pairs > MAX_WORK:
            return i, count
        pairs += near
        found_ratios(figure, table, found, near, tile, values)
        for k in range(near):
            cells[count], out[count] = i * len(picks) + picks[found[k]], values[k]
            count += exceeds(values[k], min_iou, out[0])
    return stop, count


def _lister(tree: Tree, a: np.ndarray, fmt: int, kind: int, min_iou: float, rows: int) -> _Lister:
    """`_list_pairs`, with scratch for so many `rows` at a time."""
    kernel, columns = compiled(_list_pairs, (shape, SHAPES[kind])), len(tree.picks)
    room = min(max(columns, _BUFFER), columns * rows)
    scratch = np.empty(columns, np.int64), np.empty(columns + LANES, tree.table.dtype)
    cells, values = np.empty(room, np.int64), np.empty(room, a.dtype)

    def listed(start: int, stop: int) -> tuple[int, np.ndarray, np.ndarray]:
        reached, count = kernel(start, stop, *tree, a[None], fmt, min_iou, *scratch, cells, values)
        return reached, cells[:count], values[:count]

    return listed


def _walk(
    lister: Callable[[int], _Lister], rows: int, columns: int, pair_bytes: int, keep: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Go through all rows, and raise once memory cannot hold their pairs. With `keep`, return the pairs in order."""
    parts, found, row_ns = {}, 0, 300 + min(columns, 2000)

    def turn(start: int, stop: int, listed: _Lister) -> int:
        nonlocal found
        reached, cells, values = listed(start, stop)
        found += len(cells)
        if found * pair_bytes > host_bytes():
            require(f"At least {found:,} pairs", found * pair_bytes, None, FEWER_PAIRS)
        if keep:
            order = cells.argsort()
            parts[start] = cells[order], values[order]
        return reached

    parallel(lambda start, stop: in_order(turn, start, stop, row_ns, lister(stop - start)), rows, row_ns)
    return [parts[start] for start in sorted(parts)]


def overlapping_pairs(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, D) and (M, D') boxes to the rows, columns and values of their matrix above `min_iou`, in order."""
    rows, columns = len(a), len(b)
    if not (rows and columns):
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, a.dtype)
    if rows * columns <= _FEW_PAIRS:
        values = iou_matrix(a, b, a_fmt, b_fmt, kind, wide, IOU).ravel()
        (cells,) = (values > min_iou).nonzero()
        return *np.divmod(cells, columns), values[cells]
    tree = build(b[None], np.arange(columns), NO_GROUPS, b_fmt, kind, wide)
    lister = functools.partial(_lister, tree, a, a_fmt, kind, min_iou)
    pair_bytes = 24 + 2 * a.itemsize  # in the parts and in the result
    if rows * columns * pair_bytes > host_bytes():
        listed, sample = lister(1), np.random.default_rng(0).integers(0, rows, _SAMPLE).tolist()
        counts = sorted(len(listed(row, row + 1)[1]) for row in sample)
        likely = rows * sum(counts) // _SAMPLE
        if max(rows // share * counts[rank] for rank, share in _ONE_IN.items()) * pair_bytes > host_bytes():
            require(f"About {likely:,} pairs", likely * pair_bytes, None, FEWER_PAIRS)
        if likely * pair_bytes > host_bytes():  # counting them is quicker than listing them, and takes no memory
            _walk(lister, rows, columns, pair_bytes, keep=False)
    parts = _walk(lister, rows, columns, pair_bytes, keep=True)
    cells, values = map(np.concatenate, zip(*parts, strict=True))
    return *np.divmod(cells, columns, out=(np.empty_like(cells), cells)), values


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
        iou = like(values[k], best[k])
        winners[k], best[k] = where(iou > best[k], truth, winners[k]), maximum(iou, best[k])
        peak = maximum(peak, np.float64(maximum(iou, 0.0)).view(np.int64))
    top = like(np.int64(peak).view(np.float64), best[0])
    for k in range(hits):
        iou, at = like(values[k], top), np.uint64(found[k])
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
    model, total, count = table[0, 0], anchors.shape[1], truths.shape[1]
    tile, found, values, near, promoted = new_tile(model), new_run(0), new_run(model), new_tile(model), new_run(False)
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
            fill_tile(tile, anchors, image if len(anchors) > 1 else 0, first, size, anchor_fmt, model)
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
                        promoted[k if hits == DENSE else found[k]] |= like(values[k], own_best[0]) == tops[image, j]
                else:
                    peak = _improve(own_best, winners, size, j, hits, found, values)
                    if len(peaks):
                        peaks[item, j] = peak
        for k in range(size if second_pass or not len(peaks) else 0):
            winners[k] = verdict(winners[k], own_best[k], promoted[k], low, high)


def assign(
    anchors: np.ndarray, truths: np.ndarray, valid: np.ndarray | None,
    anchor_fmt: int, truth_fmt: int, kind: int, wide: bool, low: float, high: float, least: float,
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
    kernel, none = compiled(_match, (shape, SHAPES[kind])), _NO_PEAKS[dtype]
    options = anchor_fmt, truth_fmt, low, high, least

    def match(start: int, stop: int, peaks: np.ndarray, tops: np.ndarray) -> None:
        table = np.empty((TABLE_ROWS, count + 1), precision(anchors, wide).dtype)
        kernel(start, stop, anchors, truths, flat_valid, table, peaks, tops, matches, best, *options)

    peaks = np.zeros((batch * tiles, count), dtype) if least <= 1 else none
    parallel(match, batch * tiles, min(total, TILE) * (20 + count * PAIR_NS[kind]), peaks, none)
    if len(peaks):
        tops = peaks.reshape(batch, tiles, count).max(1)
        parallel(match, batch * tiles, min(total, TILE) * (10 + count * PAIR_NS[kind] / 20), peaks, tops)
    return (matches.reshape(*lead, total), best.reshape(*lead, total)) if lead else (matches[0], best[0])
