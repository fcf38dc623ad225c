"""Greedy suppression: walk in score order, and let each kept box act on the live ones that an index finds near it.

The bitset index serves up to tens of thousands of boxes, in one kernel. The tree takes longer to build, and serves
any number.
"""

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import exceeds
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.cpu_candidates import ROOM, bitset_scratch, candidates, index_image, locate, search_window, step_ns
from boxwise.ops.nms.cpu_ranking import ranked
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import Real
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, next_live, search_bitsets
from boxwise.spatial.cpu.table import LANES, PAIR_NS, figure_at, found_ratios, new_tile
from boxwise.spatial.cpu.tree import NO_GROUPS, Tree, build, is_live, remove

_FEW = ROOM  # The bitset index is the faster while boxes × kept boxes is at most the square of this
_NO_COUNTS = np.empty(0, np.int64)


def _greedy_by_bitsets(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    counts: np.ndarray, table: np.ndarray, bits: np.ndarray, work: np.ndarray,
    fmt: int, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    """An item is an image. Returns the last of `counts`, which may be empty.

    This cannot be interrupted, so it gives up an image in which too many boxes meet, with a count of -1.
    """
    values, order, found, own_groups = table[VALUES], work[0], work[1], work[2]
    tile, edges, taken = new_tile(values[0]), new_edges(np.float32(0)), 0
    for image in range(start, stop):
        count = index_image(boxes, scores[image], groups, image, fmt, min_score, top_k, table, edges, bits, work)
        rank, taken, pairs = 0, 0, 0
        while rank < count and taken < kept.shape[1]:
            if pairs > 2 * MAX_WORK:
                taken = -1
                break
            kept[image, taken], figure, group = order[rank], figure_at(table, rank), own_groups[rank]
            taken += 1
            clear(bits, rank, True)
            if threshold < 1.0 and shape.size(figure) > 0.0:  # padding often coincides, and none of it suppresses
                window, sizes = search_window(figure, threshold)
                near = search_bitsets(table, edges, bits, rank, count, window, sizes, group, found)
                found_ratios(figure, table, found, near, tile, values)
                pairs += near
                for k in range(near):
                    same_group = own_groups[np.uint64(found[k])] == group
                    clear(bits, found[k], same_group & exceeds(values[k], threshold, boxes[0, 0, 0]))
            rank = next_live(bits, rank, count)
        if len(counts):
            counts[image] = taken
    return taken


def _greedy_by_tree(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    order: np.ndarray, groups: np.ndarray, work: np.ndarray, values: np.ndarray,
    kept: np.ndarray, count: np.ndarray, threshold: float, like: Real,
) -> int:  # fmt: skip
    """An item is a rank."""
    tree, tile, places, found = Tree(table, live, spans, picks), new_tile(values[0]), work[0], work[1]
    if start == 0:
        locate(tree, places)
    pairs = 0
    for rank in range(start, stop):
        if count[0] == len(kept):
            return len(order)
        if pairs > MAX_WORK:
            return rank
        if is_live(tree, places[rank]):
            kept[count[0]] = order[rank]
            count[0] += 1
            if threshold < 1.0:
                near = candidates(tree, order, groups, places[rank], threshold, found, tile, values)
                pairs += near
                for k in range(near):
                    if exceeds(values[k], threshold, like):
                        remove(tree, found[k])
    return stop


def _by_bitsets(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None, kept: np.ndarray,
    counts: np.ndarray, fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    flat_groups, scratch = NO_GROUPS if groups is None else groups.ravel(), bitset_scratch(boxes, wide)
    kernel = compiled(_greedy_by_bitsets, (shape, SHAPES[shape_code]))
    return kernel(start, stop, boxes, scores, flat_groups, kept, counts, *scratch, fmt, threshold, min_score, top_k)


def nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> np.ndarray:  # fmt: skip
    """(N, D) boxes to the indices of those that are kept."""
    kept, options = np.empty((1, max_keep), np.int64), (_NO_COUNTS, fmt, shape_code, wide, threshold, min_score, top_k)
    few = len(scores) <= _FEW
    if few and (count := _by_bitsets(0, 1, boxes[None], scores[None], groups, kept, *options)) >= 0:
        return kept[0, :count]
    order = ranked(boxes[None], scores, min_score)[:top_k]
    count = len(order)
    if not few and count * min(count, max_keep) <= _FEW**2:
        own_groups = None if groups is None else groups[order]
        taken_by_bitsets = _by_bitsets(
            0, 1, boxes.take(order, 0)[None], scores[order][None], own_groups, kept, *options
        )
        if taken_by_bitsets >= 0:
            return order[kept[0, :taken_by_bitsets]]
    groups, taken = NO_GROUPS if groups is None else groups, np.zeros(1, np.int64)
    tree = build(boxes[None], order, groups, fmt, shape_code, wide)
    scratch = np.empty((2, count), np.int64), np.empty(count + LANES, tree.table.dtype)
    kernel, like = compiled(_greedy_by_tree, (shape, SHAPES[shape_code])), boxes.dtype.type(0)
    in_order(kernel, 0, count, step_ns(count), *tree, order, groups, *scratch, kept[0], taken, threshold, like)
    return kept[0, : taken[0]]


def nms_padded(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, N, D) boxes to kept indices (B, max_keep), padded with -1, and their counts (B)."""
    (batch, total), options = scores.shape, (fmt, shape_code, wide, threshold, min_score, top_k)
    kept, counts = np.empty((batch, max_keep), np.int64), np.empty(batch, np.int64)
    kept.fill(-1)

    def one_by_one(start: int, stop: int) -> None:
        for image in left[start:stop]:
            own = nms(boxes[image], scores[image], None if groups is None else groups[image], *options, max_keep)
            kept[image, : len(own)], counts[image] = own, len(own)

    if total <= _FEW:
        image_ns = 1000 + total * (60 + min(total, max_keep) * PAIR_NS[shape_code] / 100)
        parallel(_by_bitsets, batch, image_ns, boxes, scores, groups, kept, counts, *options)
    if total > _FEW or total * total > MAX_WORK:
        left = np.flatnonzero(counts < 0) if total <= _FEW else np.arange(batch)
        parallel(one_by_one, len(left), 200 * total)
    return kept, counts
