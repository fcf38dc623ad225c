"""What greedy and soft suppression share: index boxes by rank, and find those that a kept one may act on."""

import threading

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.shape import Figure
from boxwise.ops.nms.cpu_ranking import rank_into
from boxwise.runtime.primitives import Real, absolute, cast, divide, maximum, minimum, wide
from boxwise.spatial.cpu.bitset_index import mark, new_bitset_index, put
from boxwise.spatial.cpu.table import figure_at, found_ratios, read_figure
from boxwise.spatial.cpu.tree import Tree, remove, search

ROOM = 20_480
"""The boxes that a thread's own scratch holds."""

_FLOAT64 = np.dtype(np.float64)
_MARGIN = 0.01  # an IoU this far below the threshold does not round to above it
_ROUNDING = 2.0**-22


def search_window(figure: Figure, threshold: float) -> tuple[Extent, tuple[Real, Real]]:
    """For an IoU above `threshold`, another box must meet this window, and have a size in this range.

    It has to cover that share of the figure, and so to reach well into its envelope from every side.
    """
    envelope, size, share = shape.envelope(figure), wide(shape.size(figure)), maximum(threshold - _MARGIN, 0.0)
    left, top, right, bottom = wide(envelope[0]), wide(envelope[1]), wide(envelope[2]), wide(envelope[3])
    slack = _ROUNDING * (absolute(left) + absolute(top) + absolute(right) + absolute(bottom))
    across = maximum(divide(share * size, bottom - top + slack) - slack, 0.0)
    down = maximum(divide(share * size, right - left + slack) - slack, 0.0)
    like = envelope[0]
    window = (
        cast(left + across, like),
        cast(top + down, like),
        cast(right - across, like),
        cast(bottom - down, like),
    )
    return window, (share * size, divide(size, share))


def index_image(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, image: int, fmt: int, min_score: float, top_k: int,
    table: np.ndarray, edges: np.ndarray, bits: np.ndarray, work: np.ndarray,
) -> int:  # fmt: skip
    """Index the boxes that take part, by rank, and return their count. `groups` is flat, or empty.

    `work` gets the index of each in row 0, and its group in row 2.
    """
    count = minimum(rank_into(boxes, image, scores, min_score, work), top_k)
    for rank in range(count):
        work[2, rank] = groups[image * len(scores) + work[0, rank]] if len(groups) else 0
        put(table, rank, read_figure(boxes, image, work[0, rank], fmt, table[0, 0]), work[2, rank])
    mark(table, count, len(groups) > 0, edges, bits)
    return count


def candidates(
    tree: Tree, order: np.ndarray, groups: np.ndarray, place: int, threshold: float,
    found: np.ndarray, tile: np.ndarray, values: np.ndarray,
) -> int:  # fmt: skip
    """Take `place` out of the tree. List the live boxes of its group that may exceed `threshold`, with their IoU."""
    remove(tree, place)
    figure = figure_at(tree.table, place)
    if not shape.size(figure) > 0.0:
        return 0
    start, stop = (tree.spans[0, place], tree.spans[1, place]) if tree.spans.size else (0, len(order))
    window, sizes = search_window(figure, threshold)
    near, count = search(tree, window, start, stop, found), 0
    for k in range(near):
        found[count], size = found[k], shape.size(figure_at(tree.table, found[k]))
        wanted = (size >= sizes[0]) & (size <= sizes[1])
        if len(groups):
            wanted &= groups[order[tree.picks[found[k]]]] == groups[order[tree.picks[place]]]
        count += wanted
    found_ratios(figure, tree.table, found, count, tile, values)
    return count


def locate(tree: Tree, places: np.ndarray) -> None:
    for place in range(len(places)):
        places[tree.picks[place]] = place


def step_ns(count: int) -> float:
    """A guess between a box that is long gone and one that meets all others, to pace the checks for Ctrl-C."""
    return 40 + count / 20


def _new_scratch(count: int, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    return *new_bitset_index(count, dtype), np.empty((4, count + 40), np.int64)


class _Scratch(threading.local):
    """Each thread's own, kept between calls: fresh pages would cost as much as the work. Unused ones cost nothing."""

    def __init__(self) -> None:
        self.by_type = {dtype: _new_scratch(ROOM, dtype) for dtype in (np.dtype(np.float32), _FLOAT64)}


_scratch = _Scratch()


def bitset_scratch(boxes: np.ndarray, wide: bool) -> tuple[np.ndarray, ...]:
    """A table, bits and work for a bitset index of (..., N, D) boxes."""
    count, dtype = boxes.shape[-2], _FLOAT64 if wide else boxes.dtype
    return _scratch.by_type[dtype] if count <= ROOM else _new_scratch(count, dtype)
