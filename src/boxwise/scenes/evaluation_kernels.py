"""Match detections to the truths of their image and class, which together are a group.

COCO's protocol matches forty times over: a lane is one range of areas at one IoU threshold, and is one bit of a word.
"""

import math

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.geometry import shape
from boxwise.geometry.overlap import IOF, IOU, quotient, ratio
from boxwise.geometry.probiou import probiou
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES, UPRIGHT
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import lowest_bit, on_stack
from boxwise.runtime.primitives import maximum, minimum, where
from boxwise.spatial.cpu.table import LANES, figure_at, found_ratios, new_tile, read_figure
from boxwise.spatial.cpu.tree import Tree, build, search

_WORD = 64
_BOX_NS = 500  # the usual cost of matching a box; kernels count their work, and return early where it is more
_new_counts = on_stack(_WORD)


def _index(
    truths: np.ndarray, truth_groups: np.ndarray, groups: np.ndarray, fmt: int, shape_code: int
) -> tuple[Tree, np.ndarray, int]:
    """Return a tree of the truths, for each of `groups` its position in the tree or -1, and the size of the largest."""
    tree = build(truths, truth_groups, fmt, shape_code, True)
    known = truth_groups[tree.indices[tree.edges[:-1]]] if len(truths) else truth_groups
    at = np.searchsorted(known, groups)
    homes = np.where((at < len(known)) & (np.append(known, -1)[at] == groups), at, -1)
    return tree, homes, int(np.diff(tree.edges).max())


def _probiou_reach(threshold: float) -> float:
    """How far beyond a box's envelope, in its sides, the centre of one can lie whose ProbIoU reaches `threshold`.

    At a Bhattacharyya distance B, the centres are within 2√B (σ₁ + σ₂) on each axis, and σ₂ is below 2 exp(2B) σ₁.
    """
    coefficient = max(threshold * (2 - threshold), 1e-30)
    return math.sqrt(max(-math.log(coefficient), 1e-6)) * (1 + 2 / coefficient**2)


def _near(tree: Tree, home: int, figure: Figure, reach: float, found: np.ndarray) -> tuple[int, int]:
    """A `reach` above 0 stands for ProbIoU, by which boxes match that need not meet."""
    left, top, right, bottom = shape.envelope(figure)
    across, down = (reach * (right - left), reach * (bottom - top)) if reach > 0.0 else (0.0, 0.0)
    around = left - across, top - down, right + across, bottom + down
    return search(tree, around, home, found) if shape.size(figure) > 0.0 else (0, 0)


def _best(
    start: int, stop: int, tree: Tree, homes: np.ndarray, boxes: np.ndarray, fmt: int, threshold: float, reach: float,
    found: np.ndarray, values: np.ndarray, out: np.ndarray,
) -> int:  # fmt: skip
    tile, work = new_tile(threshold), 0
    for i in range(start, stop):
        if work > MAX_WORK:
            return i
        winner, top = -1, threshold
        if homes[i] >= 0:
            figure = read_figure(boxes, 0, i, fmt, threshold)
            count, cost = _near(tree, homes[i], figure, reach, found)
            if reach > 0.0:
                for k in range(count):
                    values[k] = probiou(figure, figure_at(tree.table, found[k]))
            else:
                found_ratios(figure, tree.table, found, count, tile, values)
            work += cost
            for k in range(count):
                if values[k] > top or (values[k] == top and tree.indices[found[k]] < winner):
                    winner, top = tree.indices[found[k]], values[k]
        out[i] = winner
    return stop


def best_truths(
    boxes: np.ndarray, groups: np.ndarray, truths: np.ndarray, truth_groups: np.ndarray,
    fmt: int, truth_fmt: int, shape_code: int, by_probiou: bool, threshold: float,
) -> np.ndarray:  # fmt: skip
    """For (N, D) float64 boxes, the first truth of highest IoU in their group, or -1 if none is above `threshold`."""
    tree, homes, largest = _index(truths, truth_groups, groups, truth_fmt, shape_code)
    kernel, out = compiled(_best, (shape, SHAPES[shape_code])), np.empty(len(boxes), np.int64)
    reach = _probiou_reach(threshold) if by_probiou else 0.0

    def match(start: int, stop: int) -> None:
        scratch = np.empty(largest, np.int64), np.empty(largest + LANES)
        in_order(kernel, start, stop, _BOX_NS, tree, homes, boxes[None], fmt, threshold, reach, *scratch, out)

    parallel(match, len(boxes), _BOX_NS)
    return out


def _rounded_as_coco(a: Figure, b: Figure, mode: int) -> float:
    """`ratio` for upright boxes, in pycocotools' order of operations: an IoU on a threshold then falls the same way."""
    first, second = shape.envelope(a), shape.envelope(b)
    across = maximum(minimum(first[2], second[2]) - maximum(first[0], second[0]), 0.0)
    down = maximum(minimum(first[3], second[3]) - maximum(first[1], second[1]), 0.0)
    return quotient(across * down, where(mode == IOF, shape.size(a), shape.size(a) + shape.size(b) - across * down))


def _claim(
    lanes: np.int64, count: int, found: np.ndarray, values: np.ndarray, offers: np.ndarray, indices: np.ndarray,
    taken: np.ndarray, crowds: np.ndarray, partner: np.ndarray,
) -> int:  # fmt: skip
    """In each of `lanes`, take the last truth of highest IoU that is on offer there. Returns the lanes so served.

    The truth that is taken in the first lane goes into `partner`.
    """
    served = 0
    while True:
        best, top, last = -1, 0.0, -1
        for k in range(count):
            if offers[k] & lanes & ~served and (values[k] > top or (values[k] == top and indices[found[k]] > last)):
                best, top, last = k, values[k], indices[found[k]]
        if best < 0:
            return served
        if offers[best] & lanes & ~served & 1:
            partner[0] = last
        if not crowds[found[best]]:
            taken[found[best]] |= offers[best] & lanes & ~served
        served |= offers[best] & lanes


def _greedy(
    start: int, stop: int, tree: Tree, homes: np.ndarray, boxes: np.ndarray, fmt: int, order: np.ndarray,
    counted: np.ndarray, crowds: np.ndarray, thresholds: np.ndarray, upright: bool, reach: float, taken: np.ndarray,
    found: np.ndarray, values: np.ndarray, offers: np.ndarray, hits: np.ndarray, matched: np.ndarray,
    partners: np.ndarray,
) -> int:  # fmt: skip
    """An item is a position in `order`. `counted`, `crowds` and `taken` are by place."""
    work = 0
    for n in range(start, stop):
        if work > MAX_WORK:
            return n
        i = order[n]
        if homes[i] < 0:
            continue
        figure = read_figure(boxes, 0, i, fmt, thresholds[0])
        count, cost = _near(tree, homes[i], figure, reach, found)
        work += cost + count * len(thresholds)
        for k in range(count):
            place, reached = found[k], 0
            truth, mode = figure_at(tree.table, place), IOF if crowds[place] else IOU
            if reach > 0.0 and mode == IOU:
                values[k] = probiou(figure, truth)
            else:
                values[k] = _rounded_as_coco(figure, truth, mode) if upright else ratio(figure, truth, mode)
            for lane in range(len(thresholds)):
                reached |= int(values[k] >= thresholds[lane]) << lane
            offers[k], offers[count + k] = reached & ~taken[place] & counted[place], reached & ~taken[place]
        for turn in range(2):  # a truth that does not count is matched only where none that does is to be had
            hits[i] = matched[i]
            offered = offers[turn * count :]
            matched[i] |= _claim(~matched[i], count, found, values, offered, tree.indices, taken, crowds, partners[i:])
    return stop


def greedy_matches(
    boxes: np.ndarray, groups: np.ndarray, truths: np.ndarray, truth_groups: np.ndarray,
    fmt: int, truth_fmt: int, shape_code: int, by_probiou: bool,
    order: np.ndarray, edges: np.ndarray, counted: np.ndarray, crowds: np.ndarray, thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Let the boxes choose truths in `order`, which `edges` divides into images. `thresholds` has one for each lane.

    Returns, for each box, the lanes in which it found a truth that is `counted` there, and any truth; and its truth
    in the first lane, or -1.
    """
    tree, homes, largest = _index(truths, truth_groups, groups, truth_fmt, shape_code)
    kernel = compiled(_greedy, (shape, SHAPES[shape_code]))
    hits, matched, count = np.zeros(len(boxes), np.int64), np.zeros(len(boxes), np.int64), len(truths)
    partners, taken = np.full(len(boxes), -1), np.zeros(count, np.int64)
    reach = _probiou_reach(float(thresholds.min())) if by_probiou else 0.0
    rules = counted[tree.indices], crowds[tree.indices], thresholds, shape_code == UPRIGHT, reach, taken

    def match(start: int, stop: int) -> None:
        scratch = np.empty(largest, np.int64), np.empty(largest), np.empty(2 * largest, np.int64)
        given = tree, homes, boxes[None], fmt, order, *rules, *scratch, hits, matched, partners
        in_order(kernel, int(edges[start]), int(edges[stop]), _BOX_NS, *given)

    parallel(match, len(edges) - 1, 200 * len(order) / len(edges))
    return hits, matched, partners


def _count_bits(words: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(words)):
        bits = words[i]
        while bits:
            out[classes[i], lowest_bit(bits)] += 1
            bits &= bits - 1


def count_lanes(words: np.ndarray, classes: np.ndarray, class_count: int, lanes: int) -> np.ndarray:
    """(classes, lanes): how many of a class's words have each bit."""
    out = np.zeros((class_count, lanes), np.int64)
    compiled(_count_bits)(words, classes, out)
    return out


def _peaks(
    start: int, stop: int, hits: np.ndarray, misses: np.ndarray, edges: np.ndarray, positives: np.ndarray,
    levels: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """An item is a class. Only a hit raises precision: note it at the highest level that its recall reaches."""
    right, wrong, reached = _new_counts(start), _new_counts(start), _new_counts(start)
    for label in range(start, stop):
        for lane in range(_WORD):
            right[lane], wrong[lane], reached[lane] = 0, 0, 0
        for n in range(edges[label], edges[label + 1]):
            bits, missed = hits[n], misses[n]
            for lane in range(_WORD):
                wrong[lane] += missed >> lane & 1
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - 1
                right[lane] += 1
                recall, precision = right[lane] / positives[label, lane], right[lane] / (right[lane] + wrong[lane])
                while reached[lane] + 1 < len(levels) and recall >= levels[reached[lane] + 1]:
                    reached[lane] += 1
                out[label, lane, reached[lane]] = max(out[label, lane, reached[lane]], precision)


def best_precisions(
    hits: np.ndarray, misses: np.ndarray, edges: np.ndarray, positives: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """(classes, lanes, levels): the best precision at a recall of each level or more."""
    out = np.zeros((*positives.shape, len(levels)))
    parallel(compiled(_peaks), len(positives), 30 * len(hits) / len(edges), hits, misses, edges, positives, levels, out)
    return np.maximum.accumulate(out[..., ::-1], axis=-1)[..., ::-1]
