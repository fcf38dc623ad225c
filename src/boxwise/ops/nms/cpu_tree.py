"""Greedy suppression of any number of boxes, one region after another, so that what it reads stays in the cache.

A box is kept just if no better kept box suppresses it. So it can be decided as soon as all better boxes near it are,
whatever is left elsewhere. One that still has a better live candidate waits on a stack until that one is decided.
Each wait wastes a search. Where boxes reach so far beyond their regions that most searching is wasted, the regions
grow. The last resort is plain score order, in which none waits.
"""

import functools
from collections.abc import Callable

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, indivisible
from boxwise.geometry.overlap import PROBIOU
from boxwise.ops.nms.cpu_candidates import (
    BOX_NS,
    candidates,
    greedy_kernel,
    ranked_tree,
    suppress_found,
    widen_for_probiou,
)
from boxwise.runtime.primitives import Real
from boxwise.spatial.cpu.table import LANES, new_tile
from boxwise.spatial.cpu.tree import Tree, is_live, remove

_REGION_BITS = 12, 17  # the figures of 2 to these powers fit in a core's own cache, and in the shared one
_BOX_CREDIT = 4  # work for each box that waits may waste at the start: about the cost of a new order
_EARLY_END = 4  # where at most one box in so many may be kept, plain score order ends sooner
_KEPT, _WAITING, _CREDIT = range(3)  # what `progress` counts


def _by_region(ranks: np.ndarray, bits: int) -> np.ndarray:
    """The places, each 2 ** `bits` of them roughly by rank, so that few have to wait. Keys of 32 bits sort fastest."""
    count, region, spare_bits = len(ranks), min(1 << bits, len(ranks)), 32 - bits
    keys = np.empty((-(-count // region), region), np.uint32)  # all in place: fresh pages cost more than the work
    places = keys.ravel()[:count]
    keys[-1] = (1 << spare_bits) - 1
    np.right_shift(ranks, max(count.bit_length() - spare_bits, 0), out=places, casting="unsafe")
    keys <<= bits
    keys |= np.arange(region, dtype=np.uint32)
    keys.sort()
    keys &= (1 << bits) - 1
    keys |= np.arange(0, count, region, dtype=np.uint32)[:, None]
    return places


def _by_score(ranks: np.ndarray) -> np.ndarray:
    places = np.empty(len(ranks), np.uint32)
    places[ranks] = np.arange(len(ranks), dtype=np.uint32)
    return places


def _decide(
    start: int, stop: int, tree: Tree, visits: np.ndarray, waiting: np.ndarray, found: np.ndarray, values: np.ndarray,
    kept: np.ndarray, progress: np.ndarray, threshold: float, like: Real,
) -> int:  # fmt: skip
    """An item is a visit. Appends ranks to `kept`, until that is full or the credit is used up.

    All work adds to the credit, and that of a search which ends in a wait is then taken off twice.
    """
    ranks, tile, visit, work = tree.indices, new_tile(values[0]), start, 0
    count, depth, credit = progress[_KEPT], progress[_WAITING], progress[_CREDIT]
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
            waiting[depth], depth, credit = best, depth + 1, credit - 2 * cost
            if credit + work < 0:
                break
            continue
        kept[count], count = best_rank, count + 1
        remove(tree, place)
        suppress_found(tree, place, found, near, tile, values, threshold, like)
    progress[_KEPT], progress[_WAITING], progress[_CREDIT] = count, depth, credit + work
    return visit if count < len(kept) and credit + work >= 0 else len(visits)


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
    kept, progress = np.empty(max_keep if ends_early else count, np.int64), np.zeros(3, np.int64)
    scratch = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count + LANES, tree.table.dtype)
    kernel = greedy_kernel(_decide, shape_code, mode)
    by_regions: list[Callable[..., np.ndarray]] = [functools.partial(_by_region, bits=bits) for bits in _REGION_BITS]
    for ordering in [_by_score] if ends_early else [*by_regions, _by_score]:
        visits = indivisible(ordering, 10 * count, tree.indices)
        progress[_WAITING], progress[_CREDIT] = 0, _BOX_CREDIT * count
        in_order(kernel, 0, count, BOX_NS, tree, visits, *scratch, kept, progress, threshold, boxes.dtype.type(0))
        if progress[_CREDIT] >= 0:
            break
    del tree, visits
    return indivisible(_in_rank_order, 10 * count, order, kept[: progress[_KEPT]])[:max_keep]
