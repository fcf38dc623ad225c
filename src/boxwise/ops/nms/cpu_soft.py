"""Soft suppression: take the best box from a heap, and decay the live ones that an index finds near it."""

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order
from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.cpu_candidates import bitset_scratch, candidates, index_image, locate, step_ns
from boxwise.ops.nms.cpu_ranking import ranked
from boxwise.ops.nms.formula import decayed
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real, cast
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, search_bitsets
from boxwise.spatial.cpu.table import LANES, figure_at, found_ratios, new_tile
from boxwise.spatial.cpu.tree import NO_GROUPS, Tree, build, remove

_FEW = 4096  # The bitset index cannot be interrupted, and here each box may meet all others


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


def _decay(scores: np.ndarray, rank: int, iou: Real, rule: tuple[int, float, float, float], like: Real) -> bool:
    """Lower a score, and tell whether its box drops out."""
    method, sigma, threshold, min_score = rule
    if iou > 0.0:
        scores[rank] = decayed(scores[rank], iou, method, sigma, threshold, like)
    return not scores[rank] > cast(min_score, scores[rank])


def _soft_by_bitsets(
    boxes: np.ndarray, given: np.ndarray, groups: np.ndarray, table: np.ndarray, bits: np.ndarray, work: np.ndarray,
    spare: np.ndarray, kept: np.ndarray, final: np.ndarray, fmt: int, rule: tuple[int, float, float, float],
) -> int:  # fmt: skip
    """Returns how many are kept."""
    values, scores, filed = table[VALUES], spare[0], spare[1]
    order, found, own_groups, heap = work[0], work[1], work[2], work[3]
    tile, edges = new_tile(values[0]), new_edges(np.float32(0))
    count = size = index_image(boxes, given, groups, 0, fmt, rule[3], len(given), table, edges, bits, work)
    for rank in range(count):
        heap[rank], scores[rank], filed[rank] = rank, given[order[rank]], given[order[rank]]
    for taken in range(len(kept)):
        rank, size = _take_best(heap, size, scores, filed, order, rule[3])
        if rank < 0:
            return taken
        kept[taken], final[taken], figure, group = order[rank], scores[rank], figure_at(table, rank), own_groups[rank]
        clear(bits, rank, True)
        if shape.size(figure) > 0.0:
            near = search_bitsets(table, edges, bits, 0, count, shape.envelope(figure), (0.0, INFINITY), group, found)
            found_ratios(figure, table, found, near, tile, values)
            for k in range(near):
                if own_groups[found[k]] == group:
                    clear(bits, found[k], _decay(scores, found[k], values[k], rule, boxes[0, 0, 0]))
    return len(kept)


def _soft_by_tree(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    order: np.ndarray, groups: np.ndarray, work: np.ndarray, values: np.ndarray, scores: np.ndarray, filed: np.ndarray,
    kept: np.ndarray, state: np.ndarray, rule: tuple[int, float, float, float], like: Real,
) -> int:  # fmt: skip
    """An item is a kept rank. `state` is their count, and the size of the heap."""
    tree, tile, places, found, heap = Tree(table, live, spans, picks), new_tile(values[0]), work[0], work[1], work[2]
    if start == 0:
        locate(tree, places)
        for rank in range(len(heap)):
            heap[rank] = rank
    pairs = 0
    for taken in range(start, stop):
        if pairs > MAX_WORK:
            return taken
        rank, state[1] = _take_best(heap, state[1], scores, filed, order, rule[3])
        if rank < 0:
            return len(order)
        kept[taken], state[0] = rank, taken + 1
        near = candidates(tree, order, groups, places[rank], 0.0, found, tile, values)
        pairs += near
        for k in range(near):
            if _decay(scores, picks[found[k]], values[k], rule, like):
                remove(tree, found[k])
    return stop


def soft_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) boxes to the kept indices and their decayed scores."""
    boxes, own_groups = boxes[None], NO_GROUPS if groups is None else groups
    rule = method, sigma, threshold, min_score
    if len(scores) <= _FEW:
        kept, final = np.empty(max_keep, np.int64), np.empty(max_keep, scores.dtype)
        scratch = *bitset_scratch(boxes, wide), np.empty((2, len(scores)), scores.dtype)
        kernel = compiled(_soft_by_bitsets, (shape, SHAPES[shape_code]))
        count = kernel(boxes, scores, own_groups, *scratch, kept, final, fmt, rule)
        return kept[:count], final[:count]
    order = ranked(boxes, scores, min_score)
    tree, count, current = build(boxes, order, own_groups, fmt, shape_code, wide), len(order), scores[order]
    kept, state = np.empty(count, np.int64), np.array([0, count], np.int64)
    scratch = np.empty((3, count), np.int64), np.empty(count + LANES, tree.table.dtype), current, current.copy()
    options = rule, boxes.dtype.type(0)
    kernel = compiled(_soft_by_tree, (shape, SHAPES[shape_code]))
    in_order(kernel, 0, min(count, max_keep), step_ns(count), *tree, order, own_groups, *scratch, kept, state, *options)
    return order[kept[: state[0]]], current[kept[: state[0]]]
