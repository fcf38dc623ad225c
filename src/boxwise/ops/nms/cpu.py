"""Greedy suppression: walk in score order, and let each kept box act on the live ones that an index finds near it.

The bitset index serves up to tens of thousands of boxes, in one kernel. Beyond that, `cpu_tree` takes over.
"""

from typing import Any

import numpy as np

from boxwise.core.threads import MAX_WORK, parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, exceeds
from boxwise.ops.nms.cpu_candidates import (
    BOX_NS,
    NO_GROUPS,
    ROOM,
    as_lists,
    bitset_scratch,
    greedy_kernel,
    index_image,
    window_at,
)
from boxwise.ops.nms.cpu_ranking import ranked
from boxwise.ops.nms.cpu_tree import greedy_by_tree
from boxwise.runtime.primitives import maximum, minimum
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, next_live, search_bitsets
from boxwise.spatial.cpu.table import PAIR_NS, figure_at, found_ratios, new_tile

_FEW = ROOM  # the bitset index is the faster while boxes × kept boxes is at most the square of this
_NO_COUNTS = np.empty(0, np.int64)
_TRIAL = 32  # kept boxes that show whether the bins of the bitset index suit a scene
_IN_VAIN = 12  # boxes looked at in vain for each one decided, from which a tree is the faster


def _greedy_by_bitsets(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    counts: np.ndarray, table: np.ndarray, bits: np.ndarray, integers: np.ndarray,
    fmt: int, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    """An item is an image. Returns the last of `counts`, which may be empty.

    This cannot be interrupted, so it gives up an image in which too many boxes meet. It also gives up a long thin
    scene, in which boxes that share a bin on one axis share it on the other. The count is then negative: minus the
    number of boxes that it has ranked.
    Where there are `counts`, the rest of an image's row of `kept` becomes -1.
    """
    values, lists = table[VALUES], as_lists(integers)
    found, tile, edges, taken = lists.found, new_tile(values[0]), new_edges(np.float32(0)), 0
    for image in range(start, stop):
        count = index_image(
            boxes, scores[image], groups, image, fmt, min_score, top_k, table, edges, bits, lists, threshold
        )
        rank, taken, pairs, in_vain, suppressed = 0, 0, 0, 0, 0
        worth_a_tree = count * minimum(count, kept.shape[1]) > MAX_WORK
        while rank < count and taken < kept.shape[1]:
            on_trial = worth_a_tree and taken <= _TRIAL
            thin = on_trial and taken == _TRIAL and in_vain > _IN_VAIN * (taken + suppressed) + 2 * pairs
            if pairs > 2 * MAX_WORK or thin:
                taken = -count
                break
            kept[image, taken], figure, group = lists.order[rank], figure_at(table, rank), lists.groups[rank]
            taken += 1
            clear(bits, rank, True)
            if threshold < 1.0 and shape.size(figure) > 0.0:  # padding often coincides, and none of it suppresses
                window, sizes = window_at(table, rank, threshold)
                near, missed = search_bitsets(table, edges, bits, rank, count, window, sizes, group, found, on_trial)
                found_ratios(figure, table, found, near, tile, values)
                pairs, in_vain = pairs + near, in_vain + missed
                for k in range(near):
                    goes = (lists.groups[np.uint64(found[k])] == group) & exceeds(values[k], threshold, boxes[0, 0, 0])
                    clear(bits, found[k], goes)
                    suppressed += goes
            rank = next_live(bits, rank, count)
        if len(counts):
            counts[image] = taken
            for spare in range(maximum(taken, 0), kept.shape[1]):
                kept[image, spare] = -1
    return taken


def _by_bitsets(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None, kept: np.ndarray,
    counts: np.ndarray, fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int,
    mode: int,
) -> int:  # fmt: skip
    table, bits, integers = bitset_scratch(boxes, wide)
    return greedy_kernel(_greedy_by_bitsets, shape_code, mode)(
        start, stop, boxes, scores, NO_GROUPS if groups is None else groups.ravel(), kept, counts,
        table, bits, integers, fmt, threshold, min_score, top_k,
    )  # fmt: skip


def nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    mode: int = IOU,
) -> np.ndarray:  # fmt: skip
    """(N, D) boxes to the indices of those that are kept."""
    kept = np.empty((1, max_keep), np.int64)
    options = kept, _NO_COUNTS, fmt, shape_code, wide, threshold, min_score, top_k, mode
    if len(scores) <= _FEW:
        if (count := _by_bitsets(0, 1, boxes[None], scores[None], groups, *options)) >= 0:
            return kept[0, :count]
        order = as_lists(bitset_scratch(boxes, wide)[2]).order[:-count].copy()
    else:
        order = ranked(boxes[None], scores, min_score)[:top_k]
        if len(order) * min(len(order), max_keep) <= _FEW**2:
            own_groups = None if groups is None else groups[order]
            if (count := _by_bitsets(0, 1, boxes.take(order, 0)[None], scores[order][None], own_groups, *options)) >= 0:
                return order[kept[0, :count]]
    return greedy_by_tree(boxes, groups, order, fmt, shape_code, wide, threshold, max_keep, mode)


def _one_by_one(
    start: int, stop: int, images: np.ndarray, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    kept: np.ndarray, counts: np.ndarray, *options: Any,
) -> None:  # fmt: skip
    for image in images[start:stop]:
        own = nms(boxes[image], scores[image], None if groups is None else groups[image], *options)
        kept[image, : len(own)], kept[image, len(own) :], counts[image] = own, -1, len(own)


def nms_padded(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    mode: int = IOU,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, N, D) boxes to kept indices (B, max_keep), padded with -1, and their counts (B)."""
    batch, total = scores.shape
    kept, counts = np.empty((batch, max_keep), np.int64), np.empty(batch, np.int64)
    arguments = boxes, scores, groups, kept, counts, fmt, shape_code, wide, threshold, min_score, top_k
    if total <= _FEW:
        image_ns = 1000 + total * (60 + min(total, max_keep) * PAIR_NS[shape_code] / 100)
        parallel(_by_bitsets, batch, image_ns, *arguments, mode)
    if total > _FEW or total * total > MAX_WORK:
        left = np.flatnonzero(counts < 0) if total <= _FEW else np.arange(batch)
        parallel(_one_by_one, len(left), BOX_NS * total, left, *arguments, max_keep, mode)
    return kept, counts
