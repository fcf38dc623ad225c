"""List the pairs that meet, row by row, through a tree of the columns."""

import functools
from collections.abc import Callable

import numpy as np

from boxwise.core.memory import FEWER_PAIRS, host_bytes, require
from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, exceeds
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.iou.cpu import iou_matrix
from boxwise.runtime.numba.compiler import compiled
from boxwise.spatial.cpu.table import (
    LANES,
    found_ratios,
    new_tile,
    read_figure,
)
from boxwise.spatial.cpu.tree import NO_GROUPS, Tree, build, search

_BUFFER = 1 << 16
_FEW_PAIRS = 1 << 15  # up to here, the matrix is quicker than a tree
_SAMPLE = 32  # rows
# But for a chance of 10⁻⁸, one row in so many has as many pairs as the sampled row of this rank, from the poorest.
_ONE_IN = {1: 2, 16: 12, 28: 2048}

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


def _lister(tree: Tree, a: np.ndarray, fmt: int, shape_code: int, min_iou: float, rows: int) -> _Lister:
    """`_list_pairs`, with scratch for so many `rows` at a time."""
    kernel, columns = compiled(_list_pairs, (shape, SHAPES[shape_code])), len(tree.picks)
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
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, D) and (M, D') boxes to the rows, columns and values of their matrix above `min_iou`, in order."""
    rows, columns = len(a), len(b)
    if not (rows and columns):
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, a.dtype)
    if rows * columns <= _FEW_PAIRS:
        values = iou_matrix(a, b, a_fmt, b_fmt, shape_code, wide, IOU).ravel()
        (cells,) = (values > min_iou).nonzero()
        return *np.divmod(cells, columns), values[cells]
    tree = build(b[None], np.arange(columns), NO_GROUPS, b_fmt, shape_code, wide)
    lister = functools.partial(_lister, tree, a, a_fmt, shape_code, min_iou)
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
