"""SimOTA, a truth at a time.

The candidates are marked and tabulated first. A truth then takes its IoUs and costs with those that are near, and looks
at far ones only where their bound beats a pick. Each point meanwhile notes its cheapest near truth. That settles a
contested one, unless it costs so much that a far truth could be cheaper.
"""

from typing import Any

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import IOU, apart, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.dynamic_assign.cpu import (
    CONTESTED,
    Batch,
    Scores,
    Truths,
    claim,
    clear,
    enclose_words,
    first_word,
    in_images,
    is_real,
    keep_best,
    key_of,
    near_points,
    rank_of,
    score_at,
    value_of,
    words_of,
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
from boxwise.runtime.primitives import Flag, Real, cast, maximum, minimum, saturate, wide
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.cpu.table import WORD, envelope_at, figure_at, put_envelope, put_figure, read_figure

Head = Any
"""What is known at the points: the points, their strides, the scores, and the index of the image."""
Rules = Any
"""The `Weights`, the kind of cost, whether scores are logits, the margin, and whether an outline is inside."""

# The table has a column for each point, then for each word of points, and last for each truth. A word has the lowest of
# its floors and the largest of its strides. A truth has its search window, its figure and its centre.
_STRIDE_ROW, _ROWS = range(TABLE_ROWS, TABLE_ROWS + 2)
_X_ROW, _Y_ROW = BACKGROUND_ROW, FLOOR_ROW


def _place(head: Head, i: int) -> Place:
    points, strides, _, _ = head
    return points[i, 0], points[i, 1], strides[i]


def _score(head: Head, i: int, label: int) -> Real:
    points, _, scores, image = head
    return score_at(scores, image, i, label, points[i, 0])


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
    (boxes, _, _, fmt), (weights, cost, _, margin, closed), total, image = truths, rules, len(cheapest), head[3]
    for i in range(total):
        x, y, stride = _place(head, i)
        put_envelope(table, i, around(x, y, marking_reach(stride, weights[0], cost)))
    enclose_words(table, total)
    clear(cheapest)
    for j in range(boxes.shape[1]):
        row, real = read_row(boxes, image, j), is_real(truths, image, j, class_count)
        truth, centre, column = shape.read(row, fmt), centre_of(row, fmt), table.shape[1] - boxes.shape[1] + j
        put_figure(table, column, truth)
        put_envelope(table, column, or_nowhere(search_window(truth, margin), real))
        table[_X_ROW, column], table[_Y_ROW, column] = centre
        for k in range(near_points(envelope_at(table, column), table, total, found) if real else 0):
            place = _place(head, found[k])
            if marks(place, holds(truth, place[0], place[1], margin, closed), centre, weights[0], cost):
                cheapest[found[k]] = MARKED


def _tabulate(
    table: np.ndarray, marked: np.ndarray, head: Head, boxes: np.ndarray, fmt: int, class_count: int, rules: Rules
) -> Real:
    """Tabulate the candidates and their words. Returns the lowest floor."""
    (weights, cost, logits, _, _), total, zero = rules, len(marked), cast(0.0, table[0, 0])
    lowest = cast(INFINITY, zero)
    for word in range(words_of(total)):
        word_floor, word_stride = cast(INFINITY, zero), zero
        for i in range(word * WORD, minimum((word + 1) * WORD, total)):
            if not marked[i]:
                put_envelope(table, i, or_nowhere((zero, zero, zero, zero), False))
                continue
            background = largest = zero
            for label in range(class_count):
                term = background_term(_score(head, i, label), cost, logits)
                background, largest = background + term, maximum(term, largest)
            place, box = _place(head, i), read_figure(boxes, head[3], i, fmt, zero)
            candidate, floor = is_candidate(place, box, background), far_floor(background, largest, weights, cost)
            put_figure(table, i, box)
            put_envelope(table, i, footprint(place, box, candidate))
            table[BACKGROUND_ROW, i], table[FLOOR_ROW, i] = background, floor
            if candidate:
                word_floor, word_stride = minimum(floor, word_floor), maximum(place[2], word_stride)
        column, lowest = first_word(total) + word, minimum(word_floor, lowest)
        table[FLOOR_ROW, column], table[_STRIDE_ROW, column] = word_floor, word_stride
    enclose_words(table, total)
    return lowest


def _iou(table: np.ndarray, i: int, truth: int) -> Real:
    return saturate(ratio(figure_at(table, i), figure_at(table, truth), IOU))


def _near_cost(table: np.ndarray, head: Head, i: int, truth: int, label: int, iou: Real, rules: Rules) -> Real:
    (weights, cost, logits, margin, closed), place, score = rules, _place(head, i), _score(head, i, label)
    inside = holds(figure_at(table, truth), place[0], place[1], margin, closed)
    return pair_cost(place, table[BACKGROUND_ROW, i], score, iou, inside, _centre(table, truth), weights, cost, logits)


def _far_cost(table: np.ndarray, head: Head, i: int, truth: int, label: int, rules: Rules) -> Real:
    (weights, cost, logits, _, _), score = rules, _score(head, i, label)
    return far_cost(_place(head, i), table[BACKGROUND_ROW, i], score, _centre(table, truth), weights, cost, logits)


def _are_far(table: np.ndarray, i: int, truth: int) -> bool:
    point, window = envelope_at(table, i), envelope_at(table, truth)
    return is_somewhere(point) & is_somewhere(window) & apart(point, window)


def _far_may_beat(table: np.ndarray, column: int, stride: Real, truth: int, key: int, rules: Rules) -> bool:
    """`column` is that of a point or of a word."""
    weights, cost, _, _, _ = rules
    floor, envelope = table[FLOOR_ROW, column], envelope_at(table, column)
    return _may_beat(far_bound(envelope, floor, stride, _centre(table, truth), weights[0], cost), key)


def _dynamic_k(ious: np.ndarray) -> int:
    """From the keys of a truth's best IoUs."""
    total = wide(0.0)
    for slot in range(len(ious)):
        total += value_of(ious[slot] >> 32)
    return maximum(np.int64(np.float32(total)), 1)


def _pick_far(picks: np.ndarray, table: np.ndarray, head: Head, truth: int, label: int, rules: Rules) -> None:
    total = len(head[0])
    for word in range(words_of(total)):
        column = first_word(total) + word
        if _far_may_beat(table, column, table[_STRIDE_ROW, column], truth, picks[len(picks) - 1], rules):
            for i in range(word * WORD, minimum((word + 1) * WORD, total)):
                if _are_far(table, i, truth):
                    keep_best(picks, _cost_key(_far_cost(table, head, i, truth, label, rules), i))


def _cheapest_truth(table: np.ndarray, head: Head, i: int, key: int, classes: np.ndarray, rules: Rules) -> int:
    """Of a point whose cheapest near truth has this key."""
    if _may_beat(table[FLOOR_ROW, i], key):
        for j in range(len(classes)):
            truth = table.shape[1] - len(classes) + j
            if _are_far(table, i, truth) and _far_may_beat(table, i, head[1][i], truth, key, rules):
                key = maximum(key, _cost_key(_far_cost(table, head, i, truth, classes[j], rules), j))
    return index_of(key)


def _assign(
    start: int, stop: int, table: np.ndarray, keys: np.ndarray, all_matches: np.ndarray, all_ious: np.ndarray,
    points: np.ndarray, boxes: np.ndarray, truths: np.ndarray, classes: np.ndarray, valid: np.ndarray,
    scores: Scores, class_count: int, strides: np.ndarray, box_fmt: int, truth_fmt: int, top_k: int, rules: Rules,
) -> None:  # fmt: skip
    """An item is an image."""
    total, first_truth = len(points), table.shape[1] - truths.shape[1]
    cheapest, found, ious, costs = keys[:total], keys[total:], keys[2 * total :][:top_k], keys[2 * total + top_k :]
    for image in range(start, stop):
        matches, head = all_matches[image], (points, strides, scores, image)
        _mark(table, cheapest, found, head, (truths, classes, valid, truth_fmt), class_count, rules)
        lowest_floor = _tabulate(table, cheapest, head, boxes, box_fmt, class_count, rules)
        for i in range(total):
            matches[i], all_ious[image, i] = BACKGROUND, 0.0
        for j in range(truths.shape[1]):
            truth, label = first_truth + j, classes[image, j]
            if not is_somewhere(envelope_at(table, truth)):
                continue
            clear(ious)
            clear(costs)
            for k in range(near_points(envelope_at(table, truth), table, total, found)):
                i = found[k]
                if is_somewhere(envelope_at(table, i)):
                    iou = _iou(table, i, truth)
                    cost = _near_cost(table, head, i, truth, label, iou, rules)
                    cheapest[i] = maximum(cheapest[i], _cost_key(cost, j))
                    keep_best(ious, key_of(rank_of(iou), i))
                    keep_best(costs, _cost_key(cost, i))
            picks = costs[: _dynamic_k(ious)]
            if _may_beat(lowest_floor, picks[len(picks) - 1]):
                _pick_far(picks, table, head, truth, label, rules)
            claim(matches, picks, j)
        for i in range(total):
            if matches[i] == CONTESTED:
                matches[i] = _cheapest_truth(table, head, i, cheapest[i], classes[image], rules)
            if matches[i] >= 0:
                all_ious[image, i] = _iou(table, i, first_truth + matches[i])


def assign_simota(
    points: np.ndarray, strides: np.ndarray, boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray,
    classes: np.ndarray, valid: np.ndarray | None, box_fmt: int, truth_fmt: int, shape_code: int, cost: int,
    logits: bool, closed: bool, top_k: int, radius: float, iou_weight: float, class_weight: float, margin: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, A) matches and IoUs. `scores` of int16 are bfloat16."""
    kernel, batch = compiled(_assign, (shape, SHAPES[shape_code])), Batch(points, boxes, scores, truths, classes, valid)
    options = box_fmt, truth_fmt, top_k, ((radius, iou_weight, class_weight), cost, logits, margin, closed)
    return in_images(kernel, batch, _ROWS, 2 * top_k, 15_000, strides, *options)
