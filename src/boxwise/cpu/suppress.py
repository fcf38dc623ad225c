"""Greedy suppression: walk in score order, and let each kept box act on the live ones that an index finds near it.

The sieve serves up to tens of thousands of boxes, in one kernel. The tree takes longer to build, and serves any number.
"""

import threading

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.overlap import PAIR_NS
from boxwise.cpu.primitives import on_stack, sortable
from boxwise.cpu.rows import read_row
from boxwise.cpu.sieve import VALUES, mark, new_edges, new_sieve, next_live, put, sift, strike
from boxwise.cpu.table import LANES, figure_at, found_ratios, new_tile, read_figure
from boxwise.cpu.tree import Tree, build, is_live, remove, search
from boxwise.formulas import shape
from boxwise.formulas.boxes import Extent
from boxwise.formulas.primitives import Real, absolute, divide, like, maximum, minimum, wide
from boxwise.formulas.shape import Figure
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds, takes_part

NO_GROUPS = _NO_COUNTS = np.empty(0, np.int64)

_ROOM = 20_480  # the boxes that a thread's own scratch holds
_FEW = _ROOM  # the sieve is the faster while boxes × kept boxes is at most the square of this
_FLOAT64 = np.dtype(np.float64)
_MARGIN = 0.01  # an IoU this far below the threshold does not round to above it
_ROUNDING = 2.0**-22
_new_digits = on_stack(4, 256)


def _score_keys(boxes: np.ndarray, scores: np.ndarray, min_score: float, keys: np.ndarray) -> int:
    count = 0
    for i in range(len(scores)):
        if takes_part(read_row(boxes, 0, i), scores[i], min_score):
            keys[count] = (sortable(np.float32(0.0 - scores[i])) - (1 << 31)) << 32 | i
            count += 1
    return count


def ranked(boxes: np.ndarray, scores: np.ndarray, min_score: float) -> np.ndarray:
    """The indices of the boxes that take part, best first. Sorting score and index as one integer runs in SIMD."""
    keys = np.empty(len(scores), np.int64)
    keys = keys[: compiled(_score_keys)(boxes, scores, min_score, keys)]
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys if scores.itemsize == 4 else keys[np.argsort(-scores[keys], kind="stable")]


def _rank(boxes: np.ndarray, image: int, scores: np.ndarray, min_score: float, work: np.ndarray) -> int:
    """`ranked` inside a kernel, by radix sort, into the first of two rows of `work`. Returns the count."""
    order, places, count = work[0], _new_digits(0), 0
    for i in range(len(scores)):
        order[np.uint64(count)] = i
        count += takes_part(read_row(boxes, image, i), scores[i], min_score)
    if count <= 32:  # too few to repay the tables of digits
        for k in range(1, count):
            i, at = order[k], k
            while at > 0 and scores[order[at - 1]] < scores[i]:
                order[at], at = order[at - 1], at - 1
            order[at] = i
        return count
    for low in range(0, 8 * scores.itemsize, 32):
        for digit in range(256):
            places[0, digit] = places[1, digit] = places[2, digit] = places[3, digit] = 0
        for k in range(count):
            key = sortable(0.0 - scores[np.uint64(order[k])]) >> low
            order[k] |= key << 32
            for byte in range(4):
                places[byte, key >> 8 * byte & 255] += 1
        for byte in range(4):
            source, target, total = work[byte & 1], work[1 - (byte & 1)], 0
            for digit in range(256):
                places[byte, digit], total = total, total + places[byte, digit]
            for k in range(count):
                digit = source[k] >> 32 + 8 * byte & 255
                target[np.uint64(places[byte, digit])], places[byte, digit] = source[k], places[byte, digit] + 1
        for k in range(count):
            order[k] &= 0xFFFFFFFF
    return count


def _demands(figure: Figure, threshold: float) -> tuple[Extent, tuple[Real, Real]]:
    """For an IoU above `threshold`, another box must meet this window, and have a size in this range.

    It has to cover that share of the figure, and so to reach well into its envelope from every side.
    """
    envelope, size, share = shape.envelope(figure), wide(shape.size(figure)), maximum(threshold - _MARGIN, 0.0)
    left, top, right, bottom = wide(envelope[0]), wide(envelope[1]), wide(envelope[2]), wide(envelope[3])
    slack = _ROUNDING * (absolute(left) + absolute(top) + absolute(right) + absolute(bottom))
    across = maximum(divide(share * size, bottom - top + slack) - slack, 0.0)
    down = maximum(divide(share * size, right - left + slack) - slack, 0.0)
    model = envelope[0]
    window = (
        like(left + across, model),
        like(top + down, model),
        like(right - across, model),
        like(bottom - down, model),
    )
    return window, (share * size, divide(size, share))


def sieve_image(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, image: int, fmt: int, min_score: float, top_k: int,
    table: np.ndarray, edges: np.ndarray, bits: np.ndarray, work: np.ndarray,
) -> int:  # fmt: skip
    """Index the boxes that take part, by rank, and return their count. `groups` is flat, or empty.

    `work` gets the index of each in row 0, and its group in row 2.
    """
    count = minimum(_rank(boxes, image, scores, min_score, work), top_k)
    for rank in range(count):
        work[2, rank] = groups[image * len(scores) + work[0, rank]] if len(groups) else 0
        put(table, rank, read_figure(boxes, image, work[0, rank], fmt, table[0, 0]), work[2, rank])
    mark(table, count, len(groups) > 0, edges, bits)
    return count


def _greedy_by_sieve(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray,
    counts: np.ndarray, table: np.ndarray, bits: np.ndarray, work: np.ndarray,
    fmt: int, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    """An item is an image. Returns the last of `counts`, which may be empty.

    This cannot be interrupted, so it gives up an image in which too many boxes meet, with a count of -1.
    """
    values, order, found, own_groups = table[VALUES], work[0], work[1], work[2]
    tile, edges, taken = new_tile(values[0]), new_edges(np.float32(0)), 0
    for image in range(start, stop):
        count = sieve_image(boxes, scores[image], groups, image, fmt, min_score, top_k, table, edges, bits, work)
        rank, taken, pairs = 0, 0, 0
        while rank < count and taken < kept.shape[1]:
            if pairs > 2 * MAX_WORK:
                taken = -1
                break
            kept[image, taken], figure, group = order[rank], figure_at(table, rank), own_groups[rank]
            taken += 1
            strike(bits, rank, True)
            if threshold < 1.0 and shape.size(figure) > 0.0:  # padding often coincides, and none of it suppresses
                window, sizes = _demands(figure, threshold)
                near = sift(table, edges, bits, rank, count, window, sizes, group, found)
                found_ratios(figure, table, found, near, tile, values)
                pairs += near
                for k in range(near):
                    rival = own_groups[np.uint64(found[k])] == group
                    strike(bits, found[k], rival & exceeds(values[k], threshold, boxes[0, 0, 0]))
            rank = next_live(bits, rank, count)
        if len(counts):
            counts[image] = taken
    return taken


def rivals(
    tree: Tree, order: np.ndarray, groups: np.ndarray, place: int, threshold: float,
    found: np.ndarray, tile: np.ndarray, values: np.ndarray,
) -> int:  # fmt: skip
    """Take `place` out of the tree. List the live boxes of its group that may exceed `threshold`, with their IoU."""
    remove(tree, place)
    figure = figure_at(tree.table, place)
    if not shape.size(figure) > 0.0:
        return 0
    start, stop = (tree.spans[0, place], tree.spans[1, place]) if tree.spans.size else (0, len(order))
    window, sizes = _demands(figure, threshold)
    near, count = search(tree, window, start, stop, found), 0
    for k in range(near):
        found[count], size = found[k], shape.size(figure_at(tree.table, found[k]))
        wanted = (size >= sizes[0]) & (size <= sizes[1])
        if len(groups):
            wanted &= groups[order[tree.picks[found[k]]]] == groups[order[tree.picks[place]]]
        count += wanted
    found_ratios(figure, tree.table, found, count, tile, values)
    return count


def locate(tree: Tree, places: np.ndarray) -> None:
    for place in range(len(places)):
        places[tree.picks[place]] = place


def _greedy_by_tree(
    start: int, stop: int, table: np.ndarray, live: np.ndarray, spans: np.ndarray, picks: np.ndarray,
    order: np.ndarray, groups: np.ndarray, work: np.ndarray, values: np.ndarray,
    kept: np.ndarray, count: np.ndarray, threshold: float, model: Real,
) -> int:  # fmt: skip
    """An item is a rank."""
    tree, tile, places, found = Tree(table, live, spans, picks), new_tile(values[0]), work[0], work[1]
    if start == 0:
        locate(tree, places)
    pairs = 0
    for rank in range(start, stop):
        if count[0] == len(kept):
            return len(order)
        if pairs > MAX_WORK:
            return rank
        if is_live(tree, places[rank]):
            kept[count[0]] = order[rank]
            count[0] += 1
            if threshold < 1.0:
                near = rivals(tree, order, groups, places[rank], threshold, found, tile, values)
                pairs += near
                for k in range(near):
                    if exceeds(values[k], threshold, model):
                        remove(tree, found[k])
    return stop


def step_ns(count: int) -> float:
    """A guess between a box that is long gone and one that meets all others, to pace the checks for Ctrl-C."""
    return 40 + count / 20


def _new_scratch(count: int, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    return *new_sieve(count, dtype), np.empty((4, count + 40), np.int64)


class _Scratch(threading.local):
    """Each thread's own, kept between calls: fresh pages would cost as much as the work. Unused ones cost nothing."""

    def __init__(self) -> None:
        self.by_type = {dtype: _new_scratch(_ROOM, dtype) for dtype in (np.dtype(np.float32), _FLOAT64)}


_scratch = _Scratch()


def sieve_scratch(boxes: np.ndarray, wide: bool) -> tuple[np.ndarray, ...]:
    """A table, bits and work for a sieve of (..., N, D) boxes."""
    count, dtype = boxes.shape[-2], _FLOAT64 if wide else boxes.dtype
    return _scratch.by_type[dtype] if count <= _ROOM else _new_scratch(count, dtype)


def _by_sieve(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None, kept: np.ndarray,
    counts: np.ndarray, fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int,
) -> int:  # fmt: skip
    flat_groups, scratch = NO_GROUPS if groups is None else groups.ravel(), sieve_scratch(boxes, wide)
    kernel = compiled(_greedy_by_sieve, (shape, SHAPES[kind]))
    return kernel(start, stop, boxes, scores, flat_groups, kept, counts, *scratch, fmt, threshold, min_score, top_k)


def nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> np.ndarray:  # fmt: skip
    """(N, D) boxes to the indices of those that are kept."""
    kept, options = np.empty((1, max_keep), np.int64), (_NO_COUNTS, fmt, kind, wide, threshold, min_score, top_k)
    few = len(scores) <= _FEW
    if few and (count := _by_sieve(0, 1, boxes[None], scores[None], groups, kept, *options)) >= 0:
        return kept[0, :count]
    order = ranked(boxes[None], scores, min_score)[:top_k]
    count = len(order)
    if not few and count * min(count, max_keep) <= _FEW**2:
        own_groups = None if groups is None else groups[order]
        if (
            sifted := _by_sieve(0, 1, boxes.take(order, 0)[None], scores[order][None], own_groups, kept, *options)
        ) >= 0:
            return order[kept[0, :sifted]]
    groups, taken = NO_GROUPS if groups is None else groups, np.zeros(1, np.int64)
    tree = build(boxes[None], order, groups, fmt, kind, wide)
    scratch = np.empty((2, count), np.int64), np.empty(count + LANES, tree.table.dtype)
    kernel, model = compiled(_greedy_by_tree, (shape, SHAPES[kind])), boxes.dtype.type(0)
    in_order(kernel, 0, count, step_ns(count), *tree, order, groups, *scratch, kept[0], taken, threshold, model)
    return kept[0, : taken[0]]


def nms_padded(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """(B, N, D) boxes to kept indices (B, max_keep), padded with -1, and their counts (B)."""
    (batch, total), options = scores.shape, (fmt, kind, wide, threshold, min_score, top_k)
    kept, counts = np.empty((batch, max_keep), np.int64), np.empty(batch, np.int64)
    kept.fill(-1)

    def one_by_one(start: int, stop: int) -> None:
        for image in left[start:stop]:
            own = nms(boxes[image], scores[image], None if groups is None else groups[image], *options, max_keep)
            kept[image, : len(own)], counts[image] = own, len(own)

    if total <= _FEW:
        image_ns = 1000 + total * (60 + min(total, max_keep) * PAIR_NS[kind] / 100)
        parallel(_by_sieve, batch, image_ns, boxes, scores, groups, kept, counts, *options)
    if total > _FEW or total * total > MAX_WORK:
        left = np.flatnonzero(counts < 0) if total <= _FEW else np.arange(batch)
        parallel(one_by_one, len(left), 200 * total)
    return kept, counts
