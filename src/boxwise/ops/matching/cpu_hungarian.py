"""The costs of queries and truths in one pass, a query against a tile of truths in SIMD, and then their matching."""

import math
from collections.abc import Sequence

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import INFINITY, Row
from boxwise.geometry.overlap import overlap
from boxwise.ops.iou.cpu import for_mode
from boxwise.ops.matching.cpu import linear_assignment
from boxwise.ops.matching.formula import NO_LIMIT
from boxwise.ops.matching.formula_costs import SOFTMAX, Focal, Weights, cost_of_class, l1_distance, pair_cost
from boxwise.runtime.primitives import Real, cast, exp, maximum, minimum, where
from boxwise.spatial.cpu.boxes import ALL_VALID, as_images, put_row, read_row, row_at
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
    weights: Weights, l1_weights: Row, focal: Focal, nan_cost: float, like: Real,
) -> None:  # fmt: skip
    """An item is one query against one tile of its image's truths. Costs past the last valid truth are not written."""
    zero = cast(0.0, out[0, 0, 0])
    figures, overlaps, numbers = new_tile(like), new_run(like), new_tile(zero)
    distinct, places, of_distinct, of_truths = new_run(0), new_run(0), new_run(zero), new_run(zero)
    (_, queries, width), tiles = boxes.shape, (truths.shape[1] + TILE - 1) // TILE
    for strip in range(start // queries, (stop - 1) // queries + 1):
        image, first = strip // tiles, strip % tiles * TILE
        own, count = image % len(truths), minimum(TILE, truths.shape[1] - first)
        while len(valid) and count and not valid[own, first + count - 1]:
            count -= 1
        fill_tile(figures, truths, own, first, count, fmt, like)
        for j in range(count):
            put_row(numbers, j, read_row(truths, own, first + j))
        class_count = _list_classes(classes[own, first : first + count], scores.shape[2], distinct, places)
        for i in range(maximum(start - strip * queries, 0), minimum(stop - strip * queries, queries)):
            peak = total = zero
            if class_count and logits and class_cost == SOFTMAX:
                peak, total = _softmax_terms(scores[image, i])
            for k in range(class_count):
                of_distinct[k] = cost_of_class(scores[image, i, distinct[k]], peak, total, focal, class_cost, logits)
            for j in range(count):
                of_truths[j] = of_distinct[np.uint64(places[j])] if places[j] >= 0 else zero
            figure, box, costs = (
                read_figure(boxes, image, i, fmt, like),
                read_row(boxes, image, i),
                out[image, i, first:],
            )
            for j in range(whole_vectors(count)):
                overlaps[j] = overlap(figure, figure_at(figures, j), mode)
            for j in range(count):
                distance = l1_distance(box, row_at(numbers, j, len(box)), l1_weights, width)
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
    (*lead, queries, _), count = boxes.shape, truths.shape[-2]
    batch = math.prod(lead)
    if batch * queries * count > LARGE:
        require(f"The costs of {batch * queries:,} × {count:,} pairs", batch * queries * count * boxes.itemsize)
    cost = np.empty((*lead, queries, count), boxes.dtype)
    if cost.size:
        parallel(
            for_mode(_costs, shape_code, mode), batch * -(-count // TILE) * queries,
            50 + min(count, TILE) * (5 + 4 * PAIR_NS[shape_code]) + 2 * scores.shape[-1],
            as_images(boxes), as_images(scores), as_images(truths), classes.reshape(-1, count),
            ALL_VALID if valid is None else valid.reshape(-1, count), as_images(cost), fmt, mode, class_cost, logits,
            tuple(weights), tuple(l1_weights), tuple(focal), nan_cost, precision(boxes, wide),
        )  # fmt: skip
    return linear_assignment(cost, valid, NO_LIMIT)
