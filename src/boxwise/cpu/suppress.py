"""Greedy suppression: walk in score order, and let each kept box act on the live ones that a tree finds near it."""

import numpy as np

from boxwise.core.threads import in_order, parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.rows import read_row
from boxwise.cpu.table import (
    LANES,
    envelope_at,
    figure_at,
    found_ratios,
    new_run,
    new_tile,
    precision,
    put_figure,
    read_figure,
    row_ratios,
    whole_vectors,
)
from boxwise.cpu.tree import Tree, build, is_live, remove, search, sortable
from boxwise.formulas import shape
from boxwise.formulas.boxes import NAN
from boxwise.formulas.overlap import IOU
from boxwise.formulas.primitives import Real, where
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds, takes_part

NO_GROUPS = np.empty(0, np.int64)

_FEW = 128  # up to here, sorting and building a tree take longer than all the work; at most a tile


def _score_keys(boxes: np.ndarray, scores: np.ndarray, min_score: float, keys: np.ndarray) -> int:
    count = 0
    for i in range(len(scores)):
        if takes_part(read_row(boxes, 0, i), scores[i], min_score):
            keys[count] = (sortable(0.0 - scores[i]) - (1 << 31)) << 32 | i
            count += 1
    return count


def ranked(boxes: np.ndarray, scores: np.ndarray, min_score: float) -> np.ndarray:
    """The indices of the boxes that take part, best first. Sorting score and index as one integer runs in SIMD."""
    keys = np.empty(len(scores), np.int64)
    keys = keys[: compiled(_score_keys)(boxes, scores, min_score, keys)]
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys if scores.itemsize == 4 else keys[np.argsort(-scores[keys], kind="stable")]


def rivals(
    tree: Tree,
    order: np.ndarray,
    groups: np.ndarray,
    place: int,
    found: np.ndarray,
    tile: np.ndarray,
    values: np.ndarray,
) -> int:
    """Take `place` out of the tree, and list the live boxes of its group that are near, with their IoU."""
    remove(tree, place)
    if not shape.size(figure_at(tree.table, place)) > 0.0:  # padding often coincides, and none of it suppresses
        return 0
    start, stop = (tree.spans[0, place], tree.spans[1, place]) if tree.spans.size else (0, len(order))
    count = search(tree, envelope_at(tree.table, place), start, stop, found)
    if len(groups):
        group, near, count = groups[order[tree.picks[place]]], count, 0
        for k in range(near):
            found[count] = found[k]
            count += groups[order[tree.picks[found[k]]]] == group
    found_ratios(figure_at(tree.table, place), tree.table, found, count, tile, values)
    return count


def locate(tree: Tree, places: np.ndarray) -> None:
    for place in range(len(places)):
        places[tree.picks[place]] = place


def _greedy(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    order: np.ndarray, groups: np.ndarray, work: np.ndarray, values: np.ndarray,
    kept: np.ndarray, count: np.ndarray, threshold: float, model: Real,
) -> bool:  # fmt: skip
    """An item is a rank."""
    tree, tile, places, found = Tree(table, live, spans, picks), new_tile(values[0]), work[0], work[1]
    if start == 0:
        locate(tree, places)
    for rank in range(start, stop):
        if count[0] == len(kept):
            return True
        if is_live(tree, places[rank]):
            kept[count[0]] = order[rank]
            count[0] += 1
            if threshold < 1.0:
                for k in range(rivals(tree, order, groups, places[rank], found, tile, values)):
                    if exceeds(values[k], threshold, model):
                        remove(tree, found[k])
    return False


def _greedy_in_a_tile(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    counts: np.ndarray, fmt: int, threshold: float, min_score: float, top_k: int, model: Real,
) -> None:  # fmt: skip
    """An item is an image of few boxes. `groups` is flat, or empty."""
    tile, values, order, keys, alive = new_tile(model), new_run(model), new_run(0), new_run(scores[0, 0]), new_run(True)
    found, near, near_values = new_run(0), new_tile(model), new_run(model)
    total = scores.shape[1]
    for image in range(start, stop):
        for i in range(total):
            keys[i] = where(takes_part(read_row(boxes, image, i), scores[image, i], min_score), scores[image, i], NAN)
        count = 0
        for i in range(total):
            rank = 0
            for j in range(total):
                rank += (keys[j] > keys[i]) | ((keys[j] == keys[i]) & (j < i))
            if keys[i] == keys[i] and rank < top_k:
                order[rank], alive[rank] = i, True
                count += 1
        for rank in range(whole_vectors(count)):
            put_figure(tile, rank, read_figure(boxes, image, order[min(rank, count - 1)], fmt, model))
        for rank in range(count):
            if alive[rank] and counts[image] < kept.shape[1]:
                kept[image, counts[image]] = order[rank]
                counts[image] += 1
                row_ratios(figure_at(tile, rank), tile, count, IOU, values, found, near, near_values)
                for j in range(rank + 1, count):
                    if exceeds(values[j], threshold, boxes[image, 0, 0]):
                        first = image * total
                        alive[j] &= len(groups) > 0 and groups[first + order[j]] != groups[first + order[rank]]


def step_ns(count: int) -> float:
    """A guess between a box that is long gone and one that meets all others, to pace the checks for Ctrl-C."""
    return 200 + count / 4


def nms_padded(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, N, D) boxes to kept indices (B, max_keep), padded with -1, and their counts (B)."""
    batch, total = scores.shape
    kept, counts = np.empty((batch, max_keep), np.int64), np.zeros(batch, np.int64)
    kept.fill(-1)
    if 0 < total <= _FEW:
        flat_groups = NO_GROUPS if groups is None else groups.reshape(-1)
        options = fmt, threshold, min_score, top_k, precision(boxes, wide)
        kernel = compiled(_greedy_in_a_tile, (shape, SHAPES[kind]))
        parallel(kernel, batch, 200 * total, boxes, scores, flat_groups, kept, counts, *options)
        return kept, counts
    kernel, model = compiled(_greedy, (shape, SHAPES[kind])), boxes.dtype.type(0)

    def suppress(start: int, stop: int) -> None:
        for image in range(start, stop):
            own, own_groups = boxes[image : image + 1], NO_GROUPS if groups is None else groups[image]
            order = ranked(own, scores[image], min_score)[:top_k]
            tree, count = build(own, order, own_groups, fmt, kind, wide), len(order)
            scratch = np.empty((2, count), np.int64), np.empty(count + LANES, tree.table.dtype)
            results = kept[image], counts[image:]
            in_order(kernel, count, step_ns(count), *tree, order, own_groups, *scratch, *results, threshold, model)

    parallel(suppress, batch, 200 * total)
    return kept, counts


def nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> np.ndarray:  # fmt: skip
    """`nms_padded` for (N, D) boxes, cut to length."""
    batch = boxes[None], scores[None], None if groups is None else groups[None]
    kept, counts = nms_padded(*batch, fmt, kind, wide, threshold, min_score, top_k, max_keep)
    return kept[0, : counts[0]]
