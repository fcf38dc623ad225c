"""Task-aligned assignment, a truth at a time.

A truth finds its points through their envelopes and keeps the best. Each of them meanwhile notes its truth of highest
overlap, so a contested one is settled with no further search.
"""

import functools
from typing import Any

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, PROBIOU, by_gaussians, penalized
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.dynamic_assign.cpu import (
    CONTESTED,
    claim,
    clear,
    enclose_points,
    entry,
    in_images,
    is_real,
    keep_best,
    key_of,
    near_points,
    rank_of,
    score_at,
    scores_of,
)
from boxwise.ops.dynamic_assign.formula import (
    BACKGROUND,
    LEAST_KEY,
    alignment,
    around,
    holds,
    index_of,
    quality_of,
    search_window,
    with_min_side,
)
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import cast, maximum, minimum, saturate, where
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.cpu.table import (
    TILE,
    figure_at,
    new_run,
    new_tile,
    put_envelope,
    ratios,
    read_figure,
    whole_vectors,
)

# The rows of the table after the envelopes. For each point: its overlap with the truth that picked it, and its overlap
# and metric with its closest truth. For each truth: the best of its matches.
_OVERLAP, _CLOSEST_OVERLAP, _CLOSEST_METRIC, _BEST_OVERLAP, _BEST_METRIC = range(4, 9)


def _points_inside(
    region: Figure, closed: bool, table: np.ndarray, points: np.ndarray, order: np.ndarray, found: np.ndarray
) -> int:
    """List their indices, and return how many there are."""
    zero, count = cast(0.0, table[0, 0]), 0
    first, end = near_points(search_window(region, zero), table, len(points), found)
    for k in range(first, end):
        found[np.uint64(count)] = i = entry(order, entry(found, k))
        count += holds(region, points[i, 0], points[i, 1], zero, closed)
    return count


def _overlaps(
    truth: Figure, boxes: np.ndarray, image: int, listed: np.ndarray, fmt: int, mode: int, values: np.ndarray
) -> None:
    """With the boxes of 1 to TILE points. The IoUs are taken in SIMD."""
    tile, figure = new_tile(truth[0]), truth
    padded = len(listed) if len(listed) == 1 or mode == PROBIOU else whole_vectors(len(listed))
    for k in range(padded):
        if k < len(listed):
            figure = read_figure(boxes, image, entry(listed, k), fmt, truth[0])
        for field in range(shape.FIELDS):
            tile[4 + field, k] = figure[field]
    ratios(truth, tile, 0 if mode == PROBIOU else padded, IOU, values)
    for k in range(0 if mode == IOU else len(listed)):
        figure = figure_at(tile, k)
        values[k] = by_gaussians(truth, figure, mode) if mode == PROBIOU else penalized(values[k], truth, figure, mode)


def _picked(matches: np.ndarray, quality: np.ndarray, found: np.ndarray) -> int:
    """List the points that some truth has picked, and return how many there are. The others get a quality of 0."""
    count = 0
    for i in range(len(matches)):
        picked = matches[i] != BACKGROUND
        found[np.uint64(count)], quality[i] = i, where(picked, quality[i], 0.0)
        count += picked
    return count


def _settle(
    table: np.ndarray, picked: np.ndarray, closest: np.ndarray, kept: np.ndarray, matches: np.ndarray,
    quality: np.ndarray, limit: int,
) -> None:  # fmt: skip
    """Give each contested point to its closest truth, and each truth the `limit` best keys of its points in `kept`."""
    for k in range(len(picked)):
        i = entry(picked, k)
        if matches[i] == CONTESTED:
            matches[i] = index_of(closest[i])
            quality[i], table[_OVERLAP, i] = table[_CLOSEST_METRIC, i], table[_CLOSEST_OVERLAP, i]
        if limit:
            keep_best(kept[matches[i] * limit : (matches[i] + 1) * limit], key_of(rank_of(quality[i]), i))


def _rescale(
    table: np.ndarray, picked: np.ndarray, kept: np.ndarray, matches: np.ndarray, quality: np.ndarray, limit: int
) -> None:
    """Drop the points past the `limit`, and turn the metrics of the rest into their quality."""
    for k in range(len(picked)):
        i = entry(picked, k)
        j = entry(matches, i)
        if limit and key_of(rank_of(quality[i]), i) < maximum(kept[(j + 1) * limit - 1], LEAST_KEY):
            matches[i] = BACKGROUND
        else:
            table[_BEST_METRIC, j] = maximum(quality[i], table[_BEST_METRIC, j])
            table[_BEST_OVERLAP, j] = maximum(table[_OVERLAP, i], table[_BEST_OVERLAP, j])
    for k in range(len(picked)):
        i = entry(picked, k)
        j = matches[i]
        quality[i] = 0.0 if j < 0 else quality_of(quality[i], table[_BEST_METRIC, j], table[_BEST_OVERLAP, j])


def _assign(
    start: int, stop: int, table: np.ndarray, keys: np.ndarray, order: np.ndarray, scores_id: int,
    score_type: int, class_count: int, all_matches: np.ndarray, all_quality: np.ndarray,
    points: np.ndarray, boxes: np.ndarray, truths: np.ndarray, classes: np.ndarray, valid: np.ndarray,
    box_fmt: int, truth_fmt: int, mode: int, logits: bool, closed: bool, top_k: int, limit: int,
    alpha: float, beta: float, min_side: float,
) -> None:  # fmt: skip
    """An item is an image."""
    total, zero = len(points), cast(0.0, table[0, 0])
    scores, values = scores_of(scores_id, score_type), new_run(zero)
    kept_at, found_at = total + top_k, total + top_k + truths.shape[1] * limit
    closest, kept, found = keys[:total], keys[kept_at:found_at], keys[found_at:]
    for column in range(total):
        i = entry(order, column)
        put_envelope(table, column, around(points[i, 0], points[i, 1], zero))
    enclose_points(table, total)
    for image in range(start, stop):
        matches, quality = all_matches[image], all_quality[image]
        for i in range(total):
            matches[i], closest[i] = BACKGROUND, 0
        clear(kept)
        for j in range(truths.shape[1]):
            if not is_real((truths, classes, valid, truth_fmt), image, j, class_count):
                continue
            row, label = read_row(truths, image, j), classes[image, j]
            truth = shape.read(row, truth_fmt)
            region = shape.read(with_min_side(row, truth_fmt, min_side), truth_fmt) if min_side > 0.0 else truth
            table[_BEST_OVERLAP, j] = table[_BEST_METRIC, j] = zero
            count = _points_inside(region, closed, table, points, order, found)
            best = keys[total : total + minimum(count, top_k)]
            clear(best)
            for first in range(0, count, TILE):
                listed = found[first : minimum(first + TILE, count)]
                _overlaps(truth, boxes, image, listed, box_fmt, mode, values)
                for k in range(len(listed)):
                    i, value = entry(listed, k), saturate(values[k])
                    metric = alignment(score_at(scores, image, i, label, zero), values[k], alpha, beta, logits)
                    if key_of(rank_of(value), j) > closest[i]:
                        closest[i] = key_of(rank_of(value), j)
                        table[_CLOSEST_OVERLAP, i], table[_CLOSEST_METRIC, i] = value, metric
                    if matches[i] == BACKGROUND:  # these stay if this is the one truth that picks it
                        table[_OVERLAP, i], quality[i] = value, metric
                    keep_best(best, key_of(rank_of(metric), i))
            claim(matches, best, j)
        picked = found[: _picked(matches, quality, found)]
        _settle(table, picked, closest, kept, matches, quality, limit)
        _rescale(table, picked, kept, matches, quality, limit)


@functools.cache
def _kernel(shape_code: int) -> Any:
    return compiled(_assign, (shape, SHAPES[shape_code]))


def assign_task_aligned(
    points: np.ndarray, boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray, classes: np.ndarray,
    valid: np.ndarray | None, box_fmt: int, truth_fmt: int, shape_code: int, mode: int, logits: bool, closed: bool,
    top_k: int, max_matches: int, alpha: float, beta: float, min_side: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, A) matches and quality. `scores` of int16 are bfloat16, and `max_matches` of 0 is no limit."""
    kernel, slots = _kernel(shape_code), top_k + truths.shape[1] * max_matches
    options = box_fmt, truth_fmt, mode, logits, closed, top_k, max_matches, alpha, beta, min_side
    return in_images(kernel, points, None, boxes, scores, truths, classes, valid, slots, 3000, options)
