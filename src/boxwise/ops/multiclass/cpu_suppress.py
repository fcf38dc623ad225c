"""Walk in score order, and let a box act on the live ones that an index finds near it.

In greedy NMS only a kept box does so, and in fast NMS every box.
"""

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order
from boxwise.geometry import shape
from boxwise.geometry.overlap import PROBIOU, exceeds
from boxwise.ops.nms.cpu_candidates import (
    BOX_NS,
    as_lists,
    candidates,
    greedy_kernel,
    index_image,
    ranked_tree,
    suppress_found,
    widen_for_probiou,
    window_at,
)
from boxwise.ops.nms.cpu_ranking import ranked
from boxwise.runtime.primitives import Real
from boxwise.spatial.cpu.bitset_index import VALUES, clear, new_edges, next_live, search_bitsets
from boxwise.spatial.cpu.table import LANES, figure_at, found_ratios, new_tile
from boxwise.spatial.cpu.tree import Tree, is_live, remove

GAVE_UP = -1

_KEPT, _SUPPRESSED = range(2)  # what `progress` counts


def by_bitsets(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    table: np.ndarray, bits: np.ndarray, integers: np.ndarray,
    fmt: int, threshold: float, min_score: float, top_k: int, fast: bool,
) -> int:  # fmt: skip
    """Fill `kept` with indices of (1, N, D) boxes, and return their count.

    This cannot be interrupted, so it returns GAVE_UP where too many boxes meet.
    """
    values, lists = table[VALUES], as_lists(integers)
    found, tile, edges = lists.found, new_tile(values[0]), new_edges(np.float32(0))
    count = index_image(boxes, scores, groups, 0, fmt, min_score, top_k, table, edges, bits, lists, threshold)
    rank, live, taken, work = 0, 0, 0, 0
    while live < count and taken < len(kept):
        if work > MAX_WORK:
            return GAVE_UP
        kept[taken], figure, group = lists.order[rank], figure_at(table, rank), lists.groups[rank]
        taken += live == rank
        clear(bits, rank, True)
        if threshold < 1.0 and shape.size(figure) > 0.0:
            window, sizes = window_at(table, rank, threshold)
            near, missed = search_bitsets(table, edges, bits, live, count, window, sizes, group, found, fast)
            found_ratios(figure, table, found, near, tile, values)
            work += near + missed
            for k in range(near):
                goes = (lists.groups[np.uint64(found[k])] == group) & exceeds(values[k], threshold, boxes[0, 0, 0])
                clear(bits, found[k], goes)
        live = next_live(bits, live, count)
        rank = rank + 1 if fast else live
    return taken


def _act_in_turn(
    start: int, stop: int, tree: Tree, places: np.ndarray, found: np.ndarray, values: np.ndarray,
    kept: np.ndarray, progress: np.ndarray, threshold: float, like: Real,
) -> int:  # fmt: skip
    """An item is a rank. Appends ranks to `kept`, until that is full or no box is live."""
    tile, rank, work, taken, suppressed = new_tile(values[0]), start, 0, progress[_KEPT], progress[_SUPPRESSED]
    while rank < stop and work <= MAX_WORK:
        place, kept[taken] = places[rank], rank
        taken += is_live(tree, place)
        remove(tree, place)
        near, cost = candidates(tree, place, threshold, found)
        suppressed += suppress_found(tree, place, found, near, tile, values, threshold, like)
        is_over = taken == len(kept) or taken + suppressed == len(places)
        rank, work = len(places) if is_over else rank + 1, work + cost
    progress[_KEPT], progress[_SUPPRESSED] = taken, suppressed
    return rank


def fast_by_tree(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int, mode: int,
) -> np.ndarray:  # fmt: skip
    """Fast NMS of any number of boxes, as `boxwise.ops.nms.cpu.nms`."""
    order = ranked(boxes[None], scores, min_score)[:top_k]
    if threshold >= 1.0 or not max_keep or not (count := len(order)):
        return order[:max_keep]
    tree, places = ranked_tree(boxes, groups, order, fmt, shape_code, wide), np.empty(count, np.int64)
    if mode == PROBIOU:
        widen_for_probiou(tree, shape_code, threshold)
    places[tree.indices] = np.arange(count)
    scratch = np.empty(count, np.int64), np.empty(count + LANES, tree.table.dtype)
    kept, progress = np.empty(max_keep, np.int64), np.zeros(2, np.int64)
    kernel = greedy_kernel(_act_in_turn, shape_code, mode)
    in_order(kernel, 0, count, BOX_NS, tree, places, *scratch, kept, progress, threshold, boxes.dtype.type(0))
    return order[kept[: progress[_KEPT]]]
