"""SimOTA, a truth at a time.

The candidates are marked and tabulated first. A truth then takes its IoUs and costs with those that are near, in SIMD,
and looks at far ones only where their bound beats a pick. Each point meanwhile notes its cheapest near truth. That
settles a contested one, unless it costs so much that a far truth could be cheaper.
"""

import functools
from typing import Any

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import IOU, apart, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.dynamic_assign.cpu import (
    CONTESTED,
    ROWS,
    SHIFT,
    Truths,
    claim,
    clear,
    enclose_points,
    entry,
    in_images,
    is_real,
    keep_best,
    key_of,
    near_points,
    node_of,
    rank_of,
    score_at,
    scores_of,
    top_level,
    value_of,
)
from boxwise.ops.dynamic_assign.formula import (
    BACKGROUND,
    Centre,
    around,
    centre_of,
    holds,
    index_of,
    is_somewhere,
    or_nowhere,
    search_window,
)
from boxwise.ops.dynamic_assign.formula_simota import (
    BACKGROUND_ROW,
    FLOOR_ROW,
    INFINITE_COST,
    MARKED,
    TABLE_ROWS,
    Place,
    background_term,
    far_bound,
    far_cost,
    far_floor,
    footprint,
    is_candidate,
    marking_reach,
    marks,
    pair_cost,
)
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.logarithm import inline_log
from boxwise.runtime.primitives import Flag, Real, cast, log, maximum, minimum, saturate, wide
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.cpu.table import (
    TILE,
    WORD,
    envelope_at,
    figure_at,
    gather,
    new_run,
    new_tile,
    put_envelope,
    put_figure,
    read_figure,
    whole_vectors,
)

Head = Any
"""The scores, the index of the image, and the point of each column."""
Rules = Any
"""The `Weights`, the kind of cost, whether scores are logits, the margin, and whether an outline is inside."""

# The table has a column for each node and each truth. A point also has its place, and its IoU with its cheapest near
# truth. A node above has the lowest of its points' floors and the largest of their strides. A truth has its search
# window, its figure and its centre.
_X_ROW, _Y_ROW, _STRIDE_ROW, _IOU_ROW = range(TABLE_ROWS, ROWS)

_POINTS_AT_ONCE = 128  # few enough that their scores stay in the cache from one class to the next


def _place(table: np.ndarray, column: int) -> Place:
    at = np.uint64(column)
    return table[_X_ROW, at], table[_Y_ROW, at], table[_STRIDE_ROW, at]


def _score(head: Head, column: int, label: int, like: Real) -> Real:
    scores, image, order = head
    return score_at(scores, image, entry(order, column), label, like)


def _centre(table: np.ndarray, truth: int) -> Centre:
    return table[_X_ROW, truth], table[_Y_ROW, truth]


def _cost_key(cost: Real, index: int) -> int:
    return key_of(INFINITE_COST - rank_of(cost) if cost < INFINITY else 0, index)


def _may_beat(bound: Real, key: int) -> Flag:
    return np.float32(bound) < INFINITY and np.float32(bound) <= value_of(INFINITE_COST - (key >> 32))


def _mark(
    table: np.ndarray, cheapest: np.ndarray, found: np.ndarray, head: Head, truths: Truths, class_count: int,
    rules: Rules,
) -> None:  # fmt: skip
    """Tabulate the truths, and mark the candidates in `cheapest`."""
    (boxes, _, _, fmt), (weights, cost, _, margin, closed), (_, image, order) = truths, rules, head
    total = len(order)
    for column in range(total):
        x, y, stride = _place(table, column)
        put_envelope(table, column, around(x, y, marking_reach(stride, weights[0], cost)))
    enclose_points(table, total)
    clear(cheapest)
    for j in range(boxes.shape[1]):
        row, real = read_row(boxes, image, j), is_real(truths, image, j, class_count)
        truth, centre, column = shape.read(row, fmt), centre_of(row, fmt), table.shape[1] - boxes.shape[1] + j
        put_figure(table, column, truth)
        put_envelope(table, column, or_nowhere(search_window(truth, margin), real))
        table[_X_ROW, column], table[_Y_ROW, column] = centre
        first, end = near_points(envelope_at(table, column), table, total, found) if real else (0, 0)
        for k in range(first, end):
            near = entry(found, k)
            place = _place(table, near)
            inside = holds(truth, place[0], place[1], margin, closed)
            cheapest[near] |= MARKED * marks(place, inside, centre, weights[0], cost)


def _sum_backgrounds(table: np.ndarray, head: Head, listed: np.ndarray, class_count: int, rules: Rules) -> None:
    """Give the listed points their backgrounds and floors, a class at a time."""
    (weights, cost, logits, _, _), zero, padded = rules, cast(0.0, table[0, 0]), whole_vectors(len(listed))
    scores, backgrounds, largest = new_run(zero), new_run(zero), new_run(zero)
    for k in range(padded):
        scores[k] = backgrounds[k] = largest[k] = zero
    (all_scores, image, order), indices = head, new_run(0)
    for k in range(len(listed)):
        indices[k] = entry(order, entry(listed, k))
    for label in range(class_count):
        for k in range(len(listed)):
            scores[k] = score_at(all_scores, image, indices[k], label, zero)
        for k in range(padded):
            term = background_term(scores[k], cost, logits)
            backgrounds[k], largest[k] = backgrounds[k] + term, maximum(term, largest[k])
    for k in range(len(listed)):
        column = entry(listed, k)
        table[BACKGROUND_ROW, column] = backgrounds[k]
        table[FLOOR_ROW, column] = far_floor(backgrounds[k], largest[k], weights, cost)


def _tabulate(
    table: np.ndarray, marked: np.ndarray, found: np.ndarray, head: Head, boxes: np.ndarray, fmt: int,
    class_count: int, rules: Rules,
) -> Real:  # fmt: skip
    """Tabulate the candidates, and the nodes above them. Returns the lowest floor."""
    (_, image, order), zero, count = head, cast(0.0, table[0, 0]), 0
    total, lowest = len(order), cast(INFINITY, zero)
    for column in range(total):
        put_envelope(table, column, or_nowhere((zero, zero, zero, zero), False))
        found[count], count = column, count + (marked[column] != 0)
    top = top_level(total)
    for node in range(total, node_of(total, top, total - 1) + 1):
        table[FLOOR_ROW, node], table[_STRIDE_ROW, node] = lowest, zero
    for first in range(0, count, _POINTS_AT_ONCE):
        _sum_backgrounds(table, head, found[first : minimum(first + _POINTS_AT_ONCE, count)], class_count, rules)
    for k in range(count):
        column = entry(found, k)
        place, floor = _place(table, column), table[FLOOR_ROW, column]
        box = read_figure(boxes, image, entry(order, column), fmt, zero)
        if is_candidate(place, box, table[BACKGROUND_ROW, column]):
            put_figure(table, column, box)
            put_envelope(table, column, footprint(place, box, True))
            for level in range(1, top + 1):
                node = node_of(total, level, column)
                table[FLOOR_ROW, node] = minimum(floor, table[FLOOR_ROW, node])
                table[_STRIDE_ROW, node] = maximum(place[2], table[_STRIDE_ROW, node])
            lowest = minimum(floor, lowest)
    enclose_points(table, total)
    return lowest


def _near_costs(
    table: np.ndarray, head: Head, listed: np.ndarray, truth: int, label: int, rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """The IoUs and costs of a truth with at most TILE points."""
    (weights, cost, logits, margin, closed), zero = rules, cast(0.0, table[0, 0])
    figure, centre = figure_at(table, truth), _centre(table, truth)
    tile, scores, ious, costs = new_tile(zero), new_run(zero), new_run(zero), new_run(zero)
    padded = gather(table, listed, len(listed), tile)
    for k in range(padded):
        column = entry(listed, minimum(k, len(listed) - 1))
        tile[0, k], tile[1, k], tile[2, k] = _place(table, column)
        tile[BACKGROUND_ROW, k], scores[k] = table[BACKGROUND_ROW, column], _score(head, column, label, zero)
    for k in range(padded):
        ious[k] = saturate(ratio(figure_at(tile, k), figure, IOU))
    for k in range(padded):
        place, background = (tile[0, k], tile[1, k], tile[2, k]), tile[BACKGROUND_ROW, k]
        inside = holds(figure, place[0], place[1], margin, closed)
        costs[k] = pair_cost(place, background, scores[k], ious[k], inside, centre, weights, cost, logits)
    return ious, costs


def _far_cost(table: np.ndarray, head: Head, column: int, truth: int, label: int, rules: Rules) -> Real:
    (weights, cost, logits, _, _), background = rules, table[BACKGROUND_ROW, column]
    score = _score(head, column, label, background)
    return far_cost(_place(table, column), background, score, _centre(table, truth), weights, cost, logits)


def _are_far(table: np.ndarray, column: int, truth: int) -> bool:
    point, window = envelope_at(table, column), envelope_at(table, truth)
    return is_somewhere(point) & is_somewhere(window) & apart(point, window)


def _far_may_beat(table: np.ndarray, node: int, truth: int, key: int, rules: Rules) -> bool:
    (weights, cost, _, _, _), floor = rules, table[FLOOR_ROW, node]
    if not _may_beat(floor, key):
        return False
    envelope, stride = envelope_at(table, node), table[_STRIDE_ROW, node]
    return _may_beat(far_bound(envelope, floor, stride, _centre(table, truth), weights[0], cost), key)


def _dynamic_k(ious: np.ndarray) -> int:
    """From the keys of a truth's best IoUs."""
    total = wide(0.0)
    for slot in range(len(ious)):
        total += value_of(ious[slot] >> 32)
    return maximum(np.int64(np.float32(total)), 1)


def _pick_far(picks: np.ndarray, table: np.ndarray, head: Head, truth: int, label: int, rules: Rules) -> None:
    """Depth first, so that each pick tightens the bound for the nodes that follow."""
    _, _, order = head
    top = level = top_level(len(order))
    column = 0
    while column < len(order):
        node = node_of(len(order), level, column)
        if (level > 0 or _are_far(table, node, truth)) and _far_may_beat(table, node, truth, picks[-1], rules):
            if level > 0:
                level -= 1
                continue
            keep_best(picks, _cost_key(_far_cost(table, head, node, truth, label, rules), entry(order, column)))
        column += 1 << SHIFT * level
        while level < top and column & (WORD << SHIFT * level) - 1 == 0:
            level += 1


def _cheapest_truth(table: np.ndarray, head: Head, column: int, key: int, classes: np.ndarray, rules: Rules) -> int:
    """Of a point whose cheapest near truth has this key."""
    if _may_beat(table[FLOOR_ROW, column], key):
        for j in range(len(classes)):
            truth = table.shape[1] - len(classes) + j
            if _are_far(table, column, truth) and _far_may_beat(table, column, truth, key, rules):
                key = maximum(key, _cost_key(_far_cost(table, head, column, truth, classes[j], rules), j))
    return index_of(key)


def _near_candidates(table: np.ndarray, total: int, truth: int, found: np.ndarray) -> int:
    """An infinite window meets even the envelopes that are nowhere."""
    (first, end), count = near_points(envelope_at(table, truth), table, total, found), 0
    for k in range(first, end):
        column = entry(found, k)
        found[np.uint64(count)], count = column, count + is_somewhere(envelope_at(table, column))
    return count


def _settle(
    table: np.ndarray, head: Head, cheapest: np.ndarray, classes: np.ndarray, rules: Rules,
    matches: np.ndarray, ious: np.ndarray,
) -> None:  # fmt: skip
    """Give each contested point to its cheapest truth. A point that ends with a far truth, or none, has an IoU of 0."""
    _, _, order = head
    for column in range(len(order)):
        i = entry(order, column)
        if matches[i] == CONTESTED:
            matches[i] = _cheapest_truth(table, head, column, cheapest[column], classes, rules)
            ious[i] = table[_IOU_ROW, column]
        if matches[i] == BACKGROUND or _are_far(table, column, table.shape[1] - len(classes) + matches[i]):
            ious[i] = 0.0


def _assign(
    start: int, stop: int, table: np.ndarray, keys: np.ndarray, order: np.ndarray, scores_id: int,
    score_type: int, class_count: int, all_matches: np.ndarray, all_ious: np.ndarray,
    points: np.ndarray, boxes: np.ndarray, truths: np.ndarray, classes: np.ndarray, valid: np.ndarray,
    strides: np.ndarray, box_fmt: int, truth_fmt: int, cost: int, logits: bool, closed: bool, top_k: int,
    radius: float, iou_weight: float, class_weight: float, margin: float,
) -> None:  # fmt: skip
    """An item is an image."""
    total, first_truth = len(points), table.shape[1] - truths.shape[1]
    cheapest, found = keys[:total], keys[total + 2 * top_k :]
    scores = scores_of(scores_id, score_type)
    rules = (radius, iou_weight, class_weight), cost, logits, margin, closed
    for column in range(total):
        i = entry(order, column)
        table[_X_ROW, column], table[_Y_ROW, column] = points[i, 0], points[i, 1]
        table[_STRIDE_ROW, column] = strides[i]
    for image in range(start, stop):
        matches, head = all_matches[image], (scores, image, order[:total])
        _mark(table, cheapest, found, head, (truths, classes, valid, truth_fmt), class_count, rules)
        lowest_floor = _tabulate(table, cheapest, found, head, boxes, box_fmt, class_count, rules)
        for i in range(total):
            matches[i] = BACKGROUND
        for j in range(truths.shape[1]):
            truth, label = first_truth + j, classes[image, j]
            if not is_somewhere(envelope_at(table, truth)):
                continue
            count = _near_candidates(table, total, truth, found)
            slots = minimum(maximum(count, 1), top_k)  # no IoU is above 1, so it picks no more than are near
            best_ious, best_costs = keys[total : total + slots], keys[total + slots : total + 2 * slots]
            clear(best_ious)
            clear(best_costs)
            for first in range(0, count, TILE):
                listed = found[first : minimum(first + TILE, count)]
                ious, costs = _near_costs(table, head, listed, truth, label, rules)
                for k in range(len(listed)):
                    column = entry(listed, k)
                    i = entry(order, column)
                    if _cost_key(costs[k], j) > cheapest[column]:
                        cheapest[column], table[_IOU_ROW, column] = _cost_key(costs[k], j), ious[k]
                    if matches[i] == BACKGROUND:  # this stays if this is the one truth that picks it
                        all_ious[image, i] = ious[k]
                    keep_best(best_ious, key_of(rank_of(ious[k]), i))
                    keep_best(best_costs, _cost_key(costs[k], i))
            picks = best_costs[: _dynamic_k(best_ious)]
            if _may_beat(lowest_floor, picks[-1]):
                _pick_far(picks, table, head, truth, label, rules)
            claim(matches, picks, j)
        _settle(table, head, cheapest, classes[image], rules, matches, all_ious[image])


@functools.cache
def _kernel(shape_code: int) -> Any:
    return compiled(_assign, (shape, SHAPES[shape_code]), (log, inline_log))


def assign_simota(
    points: np.ndarray, strides: np.ndarray, boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray,
    classes: np.ndarray, valid: np.ndarray | None, box_fmt: int, truth_fmt: int, shape_code: int, cost: int,
    logits: bool, closed: bool, top_k: int, radius: float, iou_weight: float, class_weight: float, margin: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, A) matches and IoUs. `scores` of int16 are bfloat16."""
    kernel = _kernel(shape_code)
    options = strides, box_fmt, truth_fmt, cost, logits, closed, top_k, radius, iou_weight, class_weight, margin
    return in_images(kernel, points, strides, boxes, scores, truths, classes, valid, 2 * top_k, 6000, options)
