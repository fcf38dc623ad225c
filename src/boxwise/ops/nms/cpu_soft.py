"""Soft suppression: take the best box from a heap, and decay the live ones that an index finds near it."""

from typing import NamedTuple

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order
from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.cpu_candidates import (
    BOX_NS,
    NO_GROUPS,
    as_lists,
    bitset_scratch,
    candidates,
    index_image,
    ranked_tree,
)
from boxwise.ops.nms.cpu_ranking import ranked
from boxwise.ops.nms.formula import decayed
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, cast
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, search_bitsets
from boxwise.spatial.cpu.table import LANES, figure_at, found_ratios, new_tile
from boxwise.spatial.cpu.tree import Tree, remove

_FEW = 4096  # the bitset index cannot be interrupted, and here each box may meet all others
_KEPT, _HEAP_SIZE = range(2)  # what `progress` counts


class _Decay(NamedTuple):
    method: int
    sigma: float
    threshold: float
    min_score: float


def _sink(heap: np.ndarray, filed: np.ndarray, order: np.ndarray, size: int, rank: int) -> None:
    """Sink `rank` from the top of a heap of ranks: highest `filed` score first, then lowest index."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _ahead(filed, order, heap[child + 1], heap[child]):
            child += 1
        if not _ahead(filed, order, heap[child], rank):
            break
        heap[at], at = heap[child], child
    heap[at] = rank


def _ahead(filed: np.ndarray, order: np.ndarray, a: int, b: int) -> bool:
    return filed[a] > filed[b] or (filed[a] == filed[b] and order[a] < order[b])


def _take_best(
    heap: np.ndarray, size: int, scores: np.ndarray, filed: np.ndarray, order: np.ndarray, min_score: float
) -> tuple[int, int]:
    """Return the rank of the best box that still takes part, or -1, and the new size of the heap.

    Scores only fall, so the heap may keep a box under its old score until that comes to the top.
    """
    while size > 0:
        rank = heap[0]
        present, current = scores[rank] > cast(min_score, scores[rank]), scores[rank] == filed[rank]
        filed[rank], leaves = scores[rank], current or not present
        size -= leaves
        _sink(heap, filed, order, size, heap[size] if leaves else rank)
        if current and present:
            return rank, size
    return -1, size


def _decay(scores: np.ndarray, rank: int, iou: Real, decay: _Decay, like: Real) -> bool:
    """Lower a score, and tell whether its box drops out."""
    if iou > 0.0:
        scores[rank] = decayed(scores[rank], iou, decay.method, decay.sigma, decay.threshold, like)
    return not scores[rank] > cast(decay.min_score, scores[rank])


def _soft_by_bitsets(
    boxes: np.ndarray, given: np.ndarray, groups: np.ndarray, table: np.ndarray, bits: np.ndarray, integers: np.ndarray,
    spare: np.ndarray, kept: np.ndarray, final: np.ndarray,
    fmt: int, method: int, sigma: float, threshold: float, min_score: float,
) -> int:  # fmt: skip
    """Returns how many are kept. `spare` has room for the scores twice."""
    values, scores, filed, lists = table[VALUES], spare[: len(given)], spare[len(given) :], as_lists(integers)
    order, found, heap, decay = lists.order, lists.found, lists.heap, _Decay(method, sigma, threshold, min_score)
    tile, edges = new_tile(values[0]), new_edges(np.float32(0))
    count = size = index_image(boxes, given, groups, 0, fmt, min_score, len(given), table, edges, bits, lists, 0.0)
    for rank in range(count):
        heap[rank], scores[rank], filed[rank] = rank, given[order[rank]], given[order[rank]]
    for taken in range(len(kept)):
        rank, size = _take_best(heap, size, scores, filed, order, min_score)
        if rank < 0:
            return taken
        kept[taken], final[taken], figure, group = order[rank], scores[rank], figure_at(table, rank), lists.groups[rank]
        clear(bits, rank, True)
        if shape.size(figure) > 0.0:
            envelope = shape.envelope(figure)
            near, _ = search_bitsets(table, edges, bits, 0, count, envelope, (0.0, INFINITY), group, found, False)
            found_ratios(figure, table, found, near, tile, values)
            for k in range(near):
                if lists.groups[found[k]] == group:
                    clear(bits, found[k], _decay(scores, found[k], values[k], decay, boxes[0, 0, 0]))
    return len(kept)


def _soft_by_tree(
    start: int, stop: int, tree: Tree, order: np.ndarray, places: np.ndarray, heap: np.ndarray, found: np.ndarray,
    values: np.ndarray, scores: np.ndarray, filed: np.ndarray, kept: np.ndarray, progress: np.ndarray,
    decay: _Decay, like: Real,
) -> int:  # fmt: skip
    """An item is a kept rank."""
    tile, work = new_tile(values[0]), 0
    for taken in range(start, stop):
        if work > MAX_WORK:
            return taken
        rank, progress[_HEAP_SIZE] = _take_best(heap, progress[_HEAP_SIZE], scores, filed, order, decay.min_score)
        if rank < 0:
            return len(order)
        kept[taken], progress[_KEPT] = rank, taken + 1
        remove(tree, places[rank])
        near, cost = candidates(tree, places[rank], 0.0, found)
        found_ratios(figure_at(tree.table, places[rank]), tree.table, found, near, tile, values)
        work += cost
        for k in range(near):
            if _decay(scores, tree.indices[found[k]], values[k], decay, like):
                remove(tree, found[k])
    return stop


def soft_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) boxes to the kept indices and their decayed scores."""
    total, dtype = len(scores), scores.dtype
    if total <= _FEW:
        kept, final = np.empty(max_keep, np.int64), np.empty(max_keep, dtype)
        table, bits, integers = bitset_scratch(boxes, wide)
        count = compiled(_soft_by_bitsets, (shape, SHAPES[shape_code]))(
            boxes[None], scores, NO_GROUPS if groups is None else groups, table, bits, integers,
            np.empty(2 * total, dtype), kept, final, fmt, method, sigma, threshold, min_score,
        )  # fmt: skip
        return kept[:count], final[:count]
    order = ranked(boxes[None], scores, min_score)
    tree, count, current = ranked_tree(boxes, groups, order, fmt, shape_code, wide), len(order), scores[order]
    heap, (places, found, kept) = np.arange(count), np.empty((3, count), np.int64)
    places[tree.indices], progress = heap, np.array([0, count])
    in_order(
        compiled(_soft_by_tree, (shape, SHAPES[shape_code])), 0, min(count, max_keep), 5 * BOX_NS,
        tree, order, places, heap, found, np.empty(count + LANES, tree.table.dtype), current, current.copy(),
        kept, progress, _Decay(method, sigma, threshold, min_score), boxes.dtype.type(0),
    )  # fmt: skip
    kept = kept[: progress[_KEPT]]
    return order[kept], current[kept]
