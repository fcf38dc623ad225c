"""The costs of queries and truths in one pass, a query against a tile of truths in SIMD, and then their matching."""

from collections.abc import Sequence

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import overlap
from boxwise.ops.iou.cpu import for_mode
from boxwise.ops.matching.cpu import as_masks, solve_batch
from boxwise.ops.matching.formula import NO_LIMIT
from boxwise.ops.matching.formula_costs import SOFTMAX, cost_of_class, l1_distance, pair_cost
from boxwise.runtime.numba.logarithm import inline_log
from boxwise.runtime.primitives import Real, cast, exp, log, maximum, minimum, where
from boxwise.spatial.cpu.boxes import as_images, put_row, read_row, row_at
from boxwise.spatial.cpu.table import (
    PAIR_NS,
    TILE,
    figure_at,
    fill_tile,
    new_run,
    new_tile,
    precision,
    read_figure,
    whole_vectors,
)

_SIMD_LOG = log, inline_log


def _softmax_terms(logits: np.ndarray) -> tuple[Real, Real]:
    peak, total = logits[0], cast(0.0, logits[0])
    for k in range(len(logits)):
        peak = maximum(logits[k], peak)
    for k in range(len(logits)):
        total += exp(logits[k] - peak)
    return peak, total


def _list_classes(classes: np.ndarray, class_count: int, distinct: np.ndarray, places: np.ndarray) -> int:
    """List the distinct classes in range, and give each truth its place among them, or -1. Returns their count."""
    count = 0
    for j in range(len(classes)):
        places[j] = -1
        if 0 <= classes[j] < class_count:
            distinct[count], places[j] = classes[j], 0
            while distinct[places[j]] != classes[j]:
                places[j] += 1
            count = maximum(count, places[j] + 1)
    return count


def _costs(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray, classes: np.ndarray,
    valid: np.ndarray, out: np.ndarray, fmt: int, mode: int, class_cost: int, logits: bool,
    numbers: tuple[float, ...], like: Real,
) -> None:  # fmt: skip
    """An item is one query against one tile of its image's truths. Costs past the last valid truth are not written."""
    weights, l1_weights, focal, nan_cost = numbers[:3], numbers[3:11], numbers[11:14], numbers[14]
    zero = cast(0.0, out[0, 0, 0])
    figures, overlaps, rows = new_tile(like), new_run(like), new_tile(zero)
    distinct, places, of_distinct, of_truths = new_run(0), new_run(0), new_run(zero), new_run(zero)
    (_, queries, width), tiles = boxes.shape, (truths.shape[1] + TILE - 1) // TILE
    for strip in range(start // queries, (stop - 1) // queries + 1):
        image, first = strip // tiles, strip % tiles * TILE
        own, count = image % len(truths), minimum(TILE, truths.shape[1] - first)
        while len(valid) and count and not valid[own, first + count - 1]:
            count -= 1
        fill_tile(figures, truths, own, first, count, fmt, like)
        for j in range(count):
            put_row(rows, j, read_row(truths, own, first + j))
        class_count = _list_classes(classes[own * truths.shape[1] + first :][:count], scores.shape[2], distinct, places)
        for i in range(maximum(start - strip * queries, 0), minimum(stop - strip * queries, queries)):
            peak = total = zero
            if class_count and logits and class_cost == SOFTMAX:
                peak, total = _softmax_terms(scores[image, i])
            for k in range(whole_vectors(class_count)):
                of_distinct[k] = scores[image, i, distinct[minimum(k, class_count - 1)]]
            for k in range(whole_vectors(class_count)):
                of_distinct[k] = cost_of_class(of_distinct[k], peak, total, focal, class_cost, logits)
            for j in range(count):
                of_truths[j] = of_distinct[np.uint64(places[j])] if places[j] >= 0 else zero
            figure, box = read_figure(boxes, image, i, fmt, like), read_row(boxes, image, i)
            costs = out[image, i, first:]
            for j in range(whole_vectors(count)):
                overlaps[j] = overlap(figure, figure_at(figures, j), mode)
            for j in range(count):
                distance = l1_distance(box, row_at(rows, j, len(box)), l1_weights, width)
                cost = pair_cost(of_truths[j], distance, overlaps[j], weights, nan_cost)
                costs[j] = where(places[j] >= 0, cost, INFINITY)


def assign_hungarian(
    boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray, classes: np.ndarray, valid: np.ndarray | None,
    fmt: int, shape_code: int, wide: bool, mode: int, class_cost: int, logits: bool,
    weights: Sequence[float], l1_weights: Sequence[float], focal: Sequence[float], nan_cost: float,
) -> np.ndarray:  # fmt: skip
    """(..., N, D) boxes to (..., N) truths. The truths have the last of their leading axes, and repeat along the rest.

    `l1_weights` are padded to eight, and `focal` holds alpha, gamma and eps.
    """
    given = boxes
    boxes, scores, truths, masks = as_images(boxes), as_images(scores), as_images(truths), as_masks(valid)
    (batch, queries, class_count), count = scores.shape, truths.shape[1]
    pairs = batch * queries * count
    if pairs > LARGE:
        require(f"The costs of {batch * queries:,} × {count:,} pairs", pairs * boxes.itemsize)
    costs = np.empty((batch, queries, count), boxes.dtype)
    if pairs:
        parallel(
            for_mode(_costs, shape_code, mode, _SIMD_LOG), batch * -(-count // TILE) * queries,
            50 + (count if count < TILE else TILE) * (5 + 4 * PAIR_NS[shape_code]) + 2 * class_count,
            boxes, scores, truths, classes.ravel(), masks, costs, fmt, mode, class_cost, logits,
            (*weights, *l1_weights, *focal, nan_cost), precision(boxes, wide),
        )  # fmt: skip
    matches = solve_batch(costs, masks, NO_LIMIT)
    return matches[0] if given.ndim == 2 else matches.reshape(given.shape[:-1])
