"""Greedy suppression of any number of boxes, one region after another, so that what it reads stays in the cache.

A box is kept just if no better kept box suppresses it. So it can be decided as soon as all better boxes near it are,
whatever is left elsewhere. One that still has a better live candidate waits on a stack until that one is decided.
"""

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, indivisible
from boxwise.geometry.overlap import PROBIOU, exceeds
from boxwise.ops.nms.cpu_candidates import BOX_NS, candidates, greedy_kernel, ranked_tree, widen_for_probiou
from boxwise.runtime.primitives import Real
from boxwise.spatial.cpu.table import LANES, figure_at, found_ratios, new_tile
from boxwise.spatial.cpu.tree import Tree, is_live, remove

_REGION_BITS = 12
_REGION = 1 << _REGION_BITS  # places, whose figures fit in a core's own cache
_EARLY_END = 4  # where at most one box in so many may be kept, plain score order ends sooner
_KEPT, _WAITING = range(2)  # what `progress` counts


def _by_region(ranks: np.ndarray) -> np.ndarray:
    """The places, each _REGION of them roughly by rank, so that few have to wait. Keys of 32 bits sort fastest."""
    count, spare_bits = len(ranks), 32 - _REGION_BITS
    keys = np.empty((-(-count // _REGION), _REGION), np.uint32)  # all in place: fresh pages cost more than the work
    places = keys.ravel()[:count]
    keys[-1] = (1 << spare_bits) - 1
    np.right_shift(ranks, max(count.bit_length() - spare_bits, 0), out=places, casting="unsafe")
    keys <<= _REGION_BITS
    keys |= np.arange(_REGION, dtype=np.uint32)
    keys.sort()
    keys &= _REGION - 1
    keys |= np.arange(0, count, _REGION, dtype=np.uint32)[:, None]
    return places


def _by_score(ranks: np.ndarray) -> np.ndarray:
    places = np.empty(len(ranks), np.uint32)
    places[ranks] = np.arange(len(ranks), dtype=np.uint32)
    return places


def _decide(
    start: int, stop: int, tree: Tree, visits: np.ndarray, waiting: np.ndarray, found: np.ndarray, values: np.ndarray,
    kept: np.ndarray, progress: np.ndarray, threshold: float, like: Real,
) -> int:  # fmt: skip
    """An item is a visit. Appends ranks to `kept`, until that is full."""
    ranks, tile, visit, work = tree.indices, new_tile(values[0]), start, 0
    count, depth = progress[_KEPT], progress[_WAITING]
    while visit < stop and count < len(kept) and work <= MAX_WORK:
        place = waiting[depth - 1] if depth else visits[visit]
        if not is_live(tree, place):
            visit, depth = visit + (depth == 0), depth - (depth > 0)
            continue
        near, cost = candidates(tree, place, threshold, found)
        best, best_rank, work = place, ranks[place], work + cost
        for k in range(near):
            if ranks[np.uint64(found[k])] < best_rank:
                best, best_rank = found[k], ranks[np.uint64(found[k])]
        if best != place:
            waiting[depth], depth = best, depth + 1
            continue
        kept[count], count = best_rank, count + 1
        remove(tree, place)
        found_ratios(figure_at(tree.table, place), tree.table, found, near, tile, values)
        for k in range(near):
            if exceeds(values[k], threshold, like):
                remove(tree, found[k])
    progress[_KEPT], progress[_WAITING] = count, depth
    return visit if count < len(kept) else len(visits)


def _in_rank_order(order: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    is_kept = np.zeros(len(order), bool)
    is_kept[ranks] = True
    return order[is_kept]


def greedy_by_tree(
    boxes: np.ndarray, groups: np.ndarray | None, order: np.ndarray,
    fmt: int, shape_code: int, wide: bool, threshold: float, max_keep: int, mode: int,
) -> np.ndarray:  # fmt: skip
    """The indices that are kept of `order`, which ranks those of the (N, D) boxes that take part."""
    count = len(order)
    if threshold >= 1.0 or not count:
        return order[:max_keep]
    tree, ends_early = ranked_tree(boxes, groups, order, fmt, shape_code, wide), max_keep * _EARLY_END <= count
    if mode == PROBIOU:
        widen_for_probiou(tree, shape_code, threshold)
    visits = indivisible(_by_score if ends_early else _by_region, 10 * count, tree.indices)
    kept, progress = np.empty(max_keep if ends_early else count, np.int64), np.zeros(2, np.int64)
    scratch = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count + LANES, tree.table.dtype)
    kernel = greedy_kernel(_decide, shape_code, mode)
    in_order(kernel, 0, count, BOX_NS, tree, visits, *scratch, kept, progress, threshold, boxes.dtype.type(0))
    del tree, visits
    return indivisible(_in_rank_order, 10 * count, order, kept[: progress[_KEPT]])[:max_keep]
