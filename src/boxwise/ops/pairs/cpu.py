"""List the pairs that meet, row by row, through a tree of the columns.

The rows of a large call take their turns in spatial order, so that the part of the tree in use stays in the cache, and
a word of them shares one descent to the leaves. Their pairs are then moved to their rows' places in the result.
"""

from typing import NamedTuple

import numpy as np

from boxwise.core.memory import FEWER_PAIRS, host_bytes, require
from boxwise.core.threads import MAX_WORK, in_order, indivisible, parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, exceeds
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.iou.cpu import iou_matrix
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import minimum
from boxwise.spatial.cpu.order import spatial_order
from boxwise.spatial.cpu.scratch import PerThread
from boxwise.spatial.cpu.table import (
    LANES,
    TILE,
    WORD,
    bounds,
    envelope_at,
    figure_at,
    found_ratios,
    hide_if_empty,
    new_run,
    new_tile,
    prefetch_box,
    prefetch_value,
    put_figure,
    read_figure,
)
from boxwise.spatial.cpu.tree import Tree, build, nearby_leaves, search_nearby

_BUFFER = 1 << 16  # pairs that are sorted at a time, unless one row has more
_FEW_PAIRS = 1 << 15  # up to here, the matrix is quicker than a tree
_CACHED = 1 << 12  # a tree of so few columns stays in the cache, in whatever order the rows come
_SAMPLE = 32  # rows
# But for a chance of 10⁻⁸, one row in so many has as many pairs as the sampled row of this rank, from the poorest.
_ONE_IN = {1: 2, 16: 12, 28: 2048}


class _Scratch(NamedTuple):
    found: np.ndarray
    ratios: np.ndarray
    cells: np.ndarray
    values: np.ndarray


class _Part(NamedTuple):
    """The pairs of the turns from `start`, by turn and then column. A cell is turn × columns + column."""

    start: int
    stop: int
    cells: np.ndarray
    values: np.ndarray


def _list_pairs(
    start: int, stop: int, tree: Tree, a: np.ndarray, turns: np.ndarray, counts: np.ndarray,
    fmt: int, min_iou: float, scratch: _Scratch,
) -> tuple[int, int]:  # fmt: skip
    """List the cells of the rows `turns[start:stop]`, and count each row's. Returns the next turn, and the total."""
    found, ratios, cells, values = scratch
    tile, own, total, work = new_tile(ratios[0]), new_tile(ratios[0]), 0, 0
    for first in range(start, stop, WORD):
        size = minimum(stop - first, WORD)
        for k in range(size):
            put_figure(own, k, read_figure(a, 0, turns[first + k], fmt, ratios[0]))
            hide_if_empty(own, k)
        nearby = nearby_leaves(tree, bounds(own, 0, size), found)
        for turn in range(first, first + size):
            if total > _BUFFER or work > MAX_WORK:
                return turn, total
            prefetch_box(a, turns, turn + WORD)
            prefetch_value(counts, turns, turn)
            figure, envelope, before = figure_at(own, turn - first), envelope_at(own, turn - first), total
            near, cost = search_nearby(tree, nearby, envelope, found) if shape.size(figure) > 0.0 else (0, 0)
            found_ratios(figure, tree.table, found, near, tile, ratios)
            for k in range(near):
                cells[total], values[total] = turn * len(tree.indices) + tree.indices[found[k]], ratios[k]
                total += exceeds(ratios[k], min_iou, values[0])
            counts[turns[turn]], work = total - before, work + cost
    return stop, total


def _write_rows(start: int, stop: int, starts: np.ndarray, rows: np.ndarray) -> None:
    for row in range(start, stop):
        for target in range(starts[row], starts[row + 1]):
            rows[target] = row


def _place(
    part: _Part, turns: np.ndarray, starts: np.ndarray, columns: int, cols: np.ndarray, values: np.ndarray
) -> None:
    """Move a part into the result, in which the pairs of each row begin at `starts`.

    The starts of a run of turns are looked up first, so that those loads overlap.
    """
    source, firsts, ends = 0, new_run(0), new_run(0)
    for run in range(part.start, part.stop, TILE):
        size = minimum(part.stop - run, TILE)
        for k in range(size):
            prefetch_value(starts, turns, run + k)
            firsts[k], ends[k] = starts[turns[run + k]], starts[turns[run + k] + 1]
        for k in range(size):
            prefetch_value(cols, firsts[:size], k)
            prefetch_value(values, firsts[:size], k)
            for target in range(firsts[k], ends[k]):
                cols[target], values[target] = part.cells[source] - (run + k) * columns, part.values[source]
                source += 1


class _Walk:
    """Takes rows of `a` through a tree, and raises once memory cannot hold their pairs."""

    def __init__(self, tree: Tree, a: np.ndarray, fmt: int, shape_code: int, min_iou: float) -> None:
        self._tree, self._a, self._fmt, self._min_iou = tree, a[None], fmt, min_iou
        self._kernel = compiled(_list_pairs, (shape, SHAPES[shape_code]))
        self.pair_bytes = 24 + 2 * a.itemsize  # in the parts and in the result
        columns, room = len(tree.indices), len(tree.indices) + _BUFFER + 1
        self._scratch = PerThread(
            lambda: _Scratch(
                np.empty(columns, np.int64), np.empty(columns + LANES, tree.table.dtype),
                np.empty(room, np.int64), np.empty(room, a.dtype),
            )
        )  # fmt: skip

    def through(self, turns: np.ndarray, counts: np.ndarray, parts: list[_Part] | None = None) -> None:
        """Write the count of pairs of each of the rows `turns` to `counts`, and add the pairs to `parts`."""
        found, row_ns = 0, 300 + min(len(self._tree.indices), 1000)

        def step(start: int, stop: int) -> int:
            nonlocal found
            own = self._scratch.own()
            stop, total = self._kernel(start, stop, self._tree, self._a, turns, counts, self._fmt, self._min_iou, own)
            found += total
            if found * self.pair_bytes > host_bytes():
                require(f"At least {found:,} pairs", found * self.pair_bytes, None, FEWER_PAIRS)
            if parts is not None:
                order = own.cells[:total].argsort()
                parts.append(_Part(start, stop, own.cells[order], own.values[order]))
            return stop

        parallel(lambda start, stop: in_order(step, start, stop, row_ns), len(turns), row_ns)


def _refuse_too_many(walk: _Walk, turns: np.ndarray, by_row: np.ndarray) -> None:
    """Raise, before any is stored, if a sample of the rows or else a count shows more pairs than memory holds."""
    rows, pair_bytes = len(turns), walk.pair_bytes
    sample = np.random.default_rng(0).integers(0, rows, _SAMPLE)
    walk.through(sample, by_row)
    counts = sorted(by_row[sample].tolist())
    likely = rows * sum(counts) // _SAMPLE
    if max(rows // share * counts[rank] for rank, share in _ONE_IN.items()) * pair_bytes > host_bytes():
        require(f"About {likely:,} pairs", likely * pair_bytes, None, FEWER_PAIRS)
    if likely * pair_bytes > host_bytes():  # counting them is quicker than listing them, and takes no memory
        walk.through(turns, by_row)


def _by_tree(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    walk, columns = _Walk(build(b, None, b_fmt, shape_code, wide), a, a_fmt, shape_code, min_iou), len(b)
    turns = spatial_order(a, a_fmt) if columns > _CACHED else np.arange(len(a))
    starts, parts = np.zeros(len(a) + 1, np.int64), list[_Part]()
    counts = starts[1:]
    if len(a) * columns * walk.pair_bytes > host_bytes():
        _refuse_too_many(walk, turns, counts)
    walk.through(turns, counts, parts)
    del walk
    total = indivisible(lambda: int(starts.cumsum(out=starts)[-1]), 3 * len(a))
    rows, cols, values = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, a.dtype)
    parallel(compiled(_write_rows), len(a), 3 + 2 * total / len(a), starts, rows)

    def place(start: int, stop: int) -> None:
        for part in parts[start:stop]:
            compiled(_place)(part, turns, starts, columns, cols, values)

    parallel(place, len(parts), (20 * len(a) + 3 * len(rows)) / len(parts))
    return rows, cols, values


def _compact(matrix: np.ndarray, min_iou: float, rows: np.ndarray, cols: np.ndarray, values: np.ndarray) -> int:
    """List the entries above `min_iou`, and return their count. `values` may be the matrix's own memory."""
    count = 0
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            if exceeds(matrix[i, j], min_iou, matrix[i, j]):
                rows[count], cols[count], values[count] = i, j, matrix[i, j]
                count += 1
    return count


def overlapping_pairs(
    a: np.ndarray, b: np.ndarray, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, D) and (M, D') boxes to the rows, columns and values of their matrix above `min_iou`, in order."""
    if len(a) * len(b) > _FEW_PAIRS:
        return _by_tree(a, b, a_fmt, b_fmt, shape_code, wide, min_iou)
    matrix = iou_matrix(a, b, a_fmt, b_fmt, shape_code, wide, IOU)
    room = matrix.size
    rows, cols, values = np.empty(room, np.int64), np.empty(room, np.int64), matrix.ravel()
    count = compiled(_compact)(matrix, min_iou, rows, cols, values)
    return rows[:count], cols[:count], values[:count]
