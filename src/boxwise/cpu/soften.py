"""Soft suppression: take the best box from a heap, and decay the live ones that a tree finds near it."""

import numpy as np

from boxwise.core.threads import in_order
from boxwise.cpu.compiler import compiled
from boxwise.cpu.suppress import NO_GROUPS, locate, ranked, rivals, step_ns
from boxwise.cpu.table import LANES, new_tile
from boxwise.cpu.tree import Tree, build, is_live, remove
from boxwise.formulas import shape
from boxwise.formulas.primitives import Real, like
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import decayed


def _sift(heap: np.ndarray, filed: np.ndarray, order: np.ndarray, size: int, rank: int) -> None:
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


def _soften(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    order: np.ndarray, groups: np.ndarray, work: np.ndarray, values: np.ndarray, scores: np.ndarray, filed: np.ndarray,
    kept: np.ndarray, state: np.ndarray, method: int, sigma: float, threshold: float, min_score: float, model: Real,
) -> bool:  # fmt: skip
    """An item is a kept rank. `state` is their count, and the size of the heap.

    Scores only fall, so the heap may keep a box under its old score until that comes to the top.
    """
    tree, tile, places, found, heap = Tree(table, live, spans, picks), new_tile(values[0]), work[0], work[1], work[2]
    if start == 0:
        locate(tree, places)
        for rank in range(len(heap)):
            heap[rank] = rank
    while state[0] < stop and state[1] > 0:
        rank = heap[0]
        present, current = is_live(tree, places[rank]), scores[rank] == filed[rank]
        filed[rank] = scores[rank]
        if current or not present:
            state[1] -= 1
        _sift(heap, filed, order, state[1], heap[state[1]] if current or not present else rank)
        if current and present:
            kept[state[0]] = rank
            state[0] += 1
            for k in range(rivals(tree, order, groups, places[rank], found, tile, values)):
                if values[k] > 0.0:
                    other = picks[found[k]]
                    scores[other] = decayed(scores[other], values[k], method, sigma, threshold, model)
                    if not scores[other] > like(min_score, scores[other]):
                        remove(tree, found[k])
    return state[1] == 0


def soft_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, kind: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(N, D) boxes to the kept indices and their decayed scores."""
    boxes, own_groups = boxes[None], NO_GROUPS if groups is None else groups
    order = ranked(boxes, scores, min_score)
    tree, count, current = build(boxes, order, own_groups, fmt, kind, wide), len(order), scores[order]
    kept, state = np.empty(count, np.int64), np.array([0, count], np.int64)
    scratch = np.empty((3, count), np.int64), np.empty(count + LANES, tree.table.dtype), current, current.copy()
    options = method, sigma, threshold, min_score, boxes.dtype.type(0)
    kernel = compiled(_soften, (shape, SHAPES[kind]))
    in_order(kernel, min(count, max_keep), step_ns(count), *tree, order, own_groups, *scratch, kept, state, *options)
    return order[kept[: state[0]]], current[kept[: state[0]]]
