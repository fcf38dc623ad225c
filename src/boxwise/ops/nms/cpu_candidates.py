"""What greedy and soft suppression share: index boxes by rank, and find those that a kept one may act on."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.threads import indivisible, parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.geometry.overlap import IOS, IOU, PROBIOU, exceeds
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.cpu_ranking import rank_into
from boxwise.ops.nms.formula import MEASURES, probiou_envelope, search_window
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, minimum, wide
from boxwise.spatial.cpu.bitset_index import mark, new_bitset_index, put
from boxwise.spatial.cpu.table import envelope_at, figure_at, found_ratios, prefetch_value, put_envelope, read_figure
from boxwise.spatial.cpu.tree import Tree, build, enclose, group_at, remove, search

ROOM = 20_480
"""The boxes that a thread's own scratch holds."""
BOX_NS = 200
"""The usual cost of a box in a tree. Kernels count their work, and so return early where it is more."""
NO_GROUPS = np.empty(0, np.int64)

_FURTHER = 48  # a loop that only moves numbers must ask for them this much earlier
_FLOAT64 = np.dtype(np.float64)


class Lists(NamedTuple):
    """The integers that go with a bitset index."""

    order: np.ndarray
    """The index of the box of each rank."""
    groups: np.ndarray
    """The group of each rank."""
    found: np.ndarray
    heap: np.ndarray


def as_lists(integers: np.ndarray) -> Lists:
    """Kernels take the lists as one array, which is quicker to pass."""
    return Lists(integers[0], integers[1], integers[2], integers[3])


def window_at(table: np.ndarray, j: int, threshold: float) -> tuple[Extent, tuple[Real, Real]]:
    return search_window(figure_at(table, j), threshold)


def _envelope_as_window(table: np.ndarray, j: int, threshold: float) -> tuple[Extent, tuple[Real, Real]]:
    """Under the other modes, a box of any size may be suppressed, anywhere in the envelope."""
    return envelope_at(table, j), (wide(0.0), wide(INFINITY))


def _keep_envelopes(start: int, stop: int, table: np.ndarray, threshold: float) -> None:
    """Boxes whose areas overlap have envelopes that meet."""


def _gaussian_envelopes(start: int, stop: int, table: np.ndarray, threshold: float) -> None:
    for j in range(start, stop):
        if shape.size(figure_at(table, j)) > 0.0:
            put_envelope(table, j, probiou_envelope(figure_at(table, j), threshold))


@functools.cache
def greedy_kernel(kernel: Any, shape_code: int, mode: int) -> Any:
    """Compile a kernel that is written for IoU with the overlap, windows and envelopes of `mode`."""
    whole = (window_at, _envelope_as_window)
    pruning = {IOU: (), IOS: (whole,), PROBIOU: (whole, (_keep_envelopes, _gaussian_envelopes))}[mode]
    return compiled(kernel, (shape, SHAPES[shape_code]), *MEASURES[mode], *pruning)


def index_image(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, image: int, fmt: int, min_score: float, top_k: int,
    table: np.ndarray, edges: np.ndarray, bits: np.ndarray, lists: Lists, threshold: float,
) -> int:  # fmt: skip
    """Index the boxes that take part, by rank, and return their count. `groups` is flat, or empty.

    Only ProbIoU's envelopes depend on the `threshold`.
    """
    count = minimum(rank_into(boxes, image, scores, min_score, lists.order, lists.found), top_k)
    for rank in range(count):
        lists.groups[rank] = groups[image * len(scores) + lists.order[rank]] if len(groups) else 0
        put(table, rank, read_figure(boxes, image, lists.order[rank], fmt, table[0, 0]), lists.groups[rank])
    _keep_envelopes(0, count, table, threshold)
    mark(table, count, len(groups) > 0, edges, bits)
    return count


def _invert(start: int, stop: int, order: np.ndarray, ranks: np.ndarray) -> None:
    for rank in range(start, stop):
        prefetch_value(ranks, order, rank + _FURTHER)
        ranks[np.uint64(order[rank])] = rank


def _look_up(start: int, stop: int, order: np.ndarray, ranks: np.ndarray) -> None:
    for k in range(start, stop):
        prefetch_value(ranks, order, k + _FURTHER)
        order[k] = ranks[np.uint64(order[k])]


def _to_ranks(indices: np.ndarray, order: np.ndarray, total: int) -> None:
    ranks = np.empty(total, np.uint32)
    parallel(compiled(_invert), len(order), 3, order, ranks)
    parallel(compiled(_look_up), len(order), 3, indices, ranks)


def ranked_tree(
    boxes: np.ndarray, groups: np.ndarray | None, order: np.ndarray, fmt: int, shape_code: int, wide: bool
) -> Tree:
    """A tree of the boxes in `order`, with their ranks as its `indices`."""
    among = None if len(order) == len(boxes) else indivisible(np.sort, 15 * len(order), order)
    tree = build(boxes, groups, fmt, shape_code, wide, among)
    indivisible(_to_ranks, 20 * len(order), tree.indices, order, len(boxes))
    return tree


def widen_for_probiou(tree: Tree, shape_code: int, threshold: float) -> None:
    parallel(compiled(_gaussian_envelopes, (shape, SHAPES[shape_code])), len(tree.indices), 30, tree.table, threshold)
    enclose(tree)


def candidates(tree: Tree, place: int, threshold: float, found: np.ndarray) -> tuple[int, int]:
    """List the other live boxes of its group whose overlap with `place` may exceed `threshold`. Returns as `search`."""
    figure = figure_at(tree.table, place)
    if not shape.size(figure) > 0.0:
        return 0, 1
    window, (smallest, largest) = window_at(tree.table, place, threshold)
    (near, work), count = search(tree, window, group_at(tree, place), found), 0
    for k in range(near):
        other = found[k]
        found[np.uint64(count)], size = other, shape.size(figure_at(tree.table, other))
        count += (size >= smallest) & (size <= largest) & (other != place)
    return count, work


def suppress_found(
    tree: Tree, place: int, found: np.ndarray, near: int, tile: np.ndarray, values: np.ndarray,
    threshold: float, like: Real,
) -> int:  # fmt: skip
    """Remove those of the `near` candidates that `place` suppresses, and return how many. The arrays are scratch."""
    found_ratios(figure_at(tree.table, place), tree.table, found, near, tile, values)
    count = 0
    for k in range(near):
        if exceeds(values[k], threshold, like):
            remove(tree, found[k])
            count += 1
    return count


def _new_scratch(count: int, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    return *new_bitset_index(count, dtype), np.empty((4, count + 40), np.int64)


class _Scratch(threading.local):
    """Each thread's own, kept between calls: fresh pages would cost as much as the work. Unused ones cost nothing."""

    def __init__(self) -> None:
        self.by_type = {dtype: _new_scratch(ROOM, dtype) for dtype in (np.dtype(np.float32), _FLOAT64)}


_scratch = _Scratch()


def bitset_scratch(boxes: np.ndarray, wide: bool) -> tuple[np.ndarray, ...]:
    """A table, bits and integers for a bitset index of (..., N, D) boxes."""
    count, dtype = boxes.shape[-2], _FLOAT64 if wide else boxes.dtype
    return _scratch.by_type[dtype] if count <= ROOM else _new_scratch(count, dtype)
