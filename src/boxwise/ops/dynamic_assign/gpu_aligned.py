"""Task-aligned assignment in four steps.

1. `begin` clears what the points hold, and encloses them.
2. A program for each truth searches for its points, and keeps the best in registers. Each of those points meanwhile
   notes its truth of highest overlap, by an atomic maximum of keys. So a contested one needs no further search.
   A second launch shares the large truths among several programs.
3. Each point takes its truth, and raises that truth's peaks: its best metric and overlap.
4. Each point scales its metric by them.
"""

import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.overlap import overlap
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.dynamic_assign.formula import (
    BACKGROUND,
    LEAST_KEY,
    alignment,
    centre_of,
    holds,
    index_of,
    is_beside,
    quality_of,
    search_window,
    with_min_side,
)
from boxwise.ops.dynamic_assign.gpu import (
    POINTS,
    Query,
    begin,
    claim,
    count_votes,
    head_of,
    index_at,
    keep_best,
    key_of,
    meets_window,
    new_cursor,
    next_points,
    no_keys,
    node_count,
    order_of,
    point_at,
    points_of,
    rank_of,
    score_at,
    slots_for,
    truth_at,
)
from boxwise.ops.dynamic_assign.gpu_shares import (
    QUEUED,
    after_turn,
    finishes_last,
    is_shared,
    merged,
    own_groups,
    own_truth,
    put_list,
    sharing,
)
from boxwise.runtime.primitives import saturate
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.table import envelope_at, read_figure

_WARPS, _LANES = 4, 128  # of a truth's program
_REGISTERS = 56  # of its threads, for float32


def _meets_region(nodes: Pointer, pitch: Int32, j: Block, mask: Block, query: Query) -> Block:
    window, region, centre = query
    return meets_window(nodes, pitch, j, mask, window) & ~is_beside(envelope_at(nodes, pitch, j, mask), region, centre)


def _pick(
    points: Pointer, order: Pointer, boxes: Pointer, truths: Pointer, classes: Pointer, valid: Pointer,
    scores: Pointer, image_step: Int, point_step: Int, class_step: Int, class_count: Int,
    reals: Pointer, keys: Pointer, votes: Pointer, total: Int32, count: Int32, peaks_at: Int, kept_at: Int,
    queue_at: Int, room: Int32, patience: Int32, top_k: Int32, limit: Int32, alpha: Float, beta: Float, min_side: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, MODE: tl.constexpr,
    LOGITS: tl.constexpr, CLOSED: tl.constexpr, SLOTS: tl.constexpr, LANES: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    queue = keys + queue_at
    flat, busy = own_truth(queue)
    own = flat.to(tl.int64)
    row, label, real = truth_at(truths, classes, valid, own, busy, class_count, TRUTH_FMT, TRUTH_WIDTH)
    if real:
        image, j = (flat // count).to(tl.int64), flat % count
        first, head = image * total, (scores + image * image_step, point_step, class_step)
        tl.store(reals + peaks_at + 2 * own + tl.arange(0, 2), 0.0)
        for slot in range(limit):
            tl.store(keys + kept_at + own * limit + slot, 0)
        truth = shape.read(row, TRUTH_FMT)
        if min_side > 0.0:
            row = with_min_side(row, TRUTH_FMT, min_side)
        region = shape.read(row, TRUTH_FMT)
        query, best = (search_window(region, 0.0), region, centre_of(row, TRUTH_FMT)), no_keys(top_k, SLOTS)
        cursor, filled = new_cursor(), tl.full((), LANES, tl.int32)
        while filled == LANES:
            column, listed, filled, cursor = next_points(
                reals, order, total, cursor, own_groups(), _meets_region, query, LANES
            )
            i = index_at(order, column, listed)
            x, y = point_at(points, i, listed)
            inside = listed & holds(region, x, y, 0.0, CLOSED)
            score = score_at(head, i, label, inside, x)
            value = overlap(truth, read_figure(boxes, first + i, inside, FMT, WIDTH, False), MODE)
            tl.atomic_max(keys + first + i, key_of(rank_of(saturate(value)), j), inside, sem="relaxed")
            best = keep_best(best, key_of(rank_of(alignment(score, value, alpha, beta, LOGITS)), i), inside)
            patience, filled = after_turn(queue, room, patience, filled, LANES)
        done = filled != QUEUED
        if is_shared():
            put_list(queue, 0, top_k, best)
            done = finishes_last(queue)
            if done:
                best = merged(queue, 0, top_k, SLOTS, LANES)
        if done:
            claim(votes + first, best, j)


def _raise_peaks(peaks: Pointer, metric: Block, value: Block, mask: Block) -> None:
    tl.atomic_max(peaks, metric, mask, sem="relaxed")
    tl.atomic_max(peaks + 1, value, mask, sem="relaxed")


def _settle(
    boxes: Pointer, truths: Pointer, classes: Pointer,
    scores: Pointer, image_step: Int, point_step: Int, class_step: Int,
    reals: Pointer, keys: Pointer, matches: Pointer, metrics: Pointer, total: Int32, count: Int32,
    peaks_at: Int, overlaps_at: Int, kept_at: Int, limit: Int32, alpha: Float, beta: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, MODE: tl.constexpr,
    LOGITS: tl.constexpr,
) -> None:  # fmt: skip
    """`matches` holds the votes until now. With a `limit`, the peaks wait until each truth knows which points stay."""
    image, i = points_of(total)
    at = image * total + i
    j, contested = count_votes(tl.load(matches + at, i < total, 0))
    j = tl.where(contested, index_of(tl.load(keys + at, contested, 0)), j)
    own, matched = image * count + j, j >= 0
    tl.store(matches + at, j, i < total)
    if tl.max(matched.to(tl.int32)) != 0:
        truth = read_figure(truths, own, matched, TRUTH_FMT, TRUTH_WIDTH, False)
        value = overlap(truth, read_figure(boxes, at, matched, FMT, WIDTH, False), MODE)
        head, label = (scores + image * image_step, point_step, class_step), tl.load(classes + own, matched, 0)
        metric = alignment(score_at(head, i, label, matched, value), value, alpha, beta, LOGITS)
        tl.store(metrics + at, metric, matched)
        if limit == 0:
            _raise_peaks(reals + peaks_at + 2 * own, metric, saturate(value), matched)
        else:
            tl.store(reals + overlaps_at + at, saturate(value), matched)
            key = key_of(rank_of(metric), i)
            for slot in range(limit):  # each slot keeps the larger key and passes the other on, so they end up sorted
                key = tl.minimum(key, tl.atomic_max(keys + kept_at + own * limit + slot, key, matched, sem="relaxed"))


def _keep(
    reals: Pointer, keys: Pointer, matches: Pointer, metrics: Pointer, total: Int32, count: Int32,
    peaks_at: Int, overlaps_at: Int, kept_at: Int, limit: Int32,
) -> None:  # fmt: skip
    image, i = points_of(total)
    at = image * total + i
    j = tl.load(matches + at, i < total, BACKGROUND)
    own, metric = image * count + j, tl.load(metrics + at, j >= 0, 0.0)
    last = tl.load(keys + kept_at + (own + 1) * limit - 1, j >= 0, 0)
    kept = key_of(rank_of(metric), i) >= tl.maximum(last, LEAST_KEY)
    tl.store(matches + at, BACKGROUND, (j >= 0) & ~kept)
    _raise_peaks(reals + peaks_at + 2 * own, metric, tl.load(reals + overlaps_at + at, kept, 0.0), kept)


def _rescale(reals: Pointer, matches: Pointer, metrics: Pointer, total: Int32, count: Int32, peaks_at: Int) -> None:
    image, i = points_of(total)
    at = image * total + i
    j = tl.load(matches + at, i < total, BACKGROUND)
    peaks, metric = reals + peaks_at + 2 * (image * count + j), tl.load(metrics + at, j >= 0, 1.0)
    quality = quality_of(metric, tl.load(peaks, j >= 0, 1.0), tl.load(peaks + 1, j >= 0, 1.0))
    tl.store(metrics + at, tl.where(j >= 0, quality, 0.0), i < total)


def assign_task_aligned(
    points: Tensor, boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor, valid: Tensor | None,
    box_fmt: int, truth_fmt: int, shape_code: int, mode: int, logits: bool, closed: bool, top_k: int, max_matches: int,
    alpha: float, beta: float, min_side: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.dynamic_assign.cpu_aligned.assign_task_aligned`."""
    (images, total, width), (_, count, truth_width), head = boxes.shape, truths.shape, head_of(scores)
    # `reals` has the nodes, each truth's peaks, and for a limit each point's overlap.
    # `keys` has each point's closest truth, for a limit the points that each truth keeps, and the queue.
    peaks_at, kept_at = 4 * node_count(total), images * total
    overlaps_at, programs = peaks_at + 2 * images * count, images * blocks(total, POINTS)
    order, queue_at = order_of(points, None, images, total, count), kept_at + images * count * max_matches
    grids, room, patience, queue_size = sharing(total, images * count, top_k)
    reals = empty(boxes, (overlaps_at + (kept_at if max_matches else 0),))
    keys, matches = empty(classes, (queue_at + queue_size,)), empty(classes, (images, total))
    begin(points, None, order, reals, matches, keys, queue_at, 0.0)
    how = shape, SHAPES[shape_code]
    constants = {"FMT": box_fmt, "WIDTH": width, "TRUTH_FMT": truth_fmt, "TRUTH_WIDTH": truth_width, "MODE": mode}
    pick, registers = compiled(_pick, how), _REGISTERS if boxes.itemsize == 4 else None
    for grid in grids:
        pick(
            grid, points, order, boxes, truths, classes, valid, *head, scores.shape[2], reals, keys, matches,
            total, count, peaks_at, kept_at, queue_at, room, patience, top_k, max_matches, alpha, beta, min_side,
            warps=_WARPS, LOGITS=logits, CLOSED=closed, SLOTS=slots_for(top_k), LANES=_LANES, REGISTERS=registers,
            **constants,
        )  # fmt: skip
    quality = empty(boxes, (images, total))
    state = reals, keys, matches, quality, total, count, peaks_at, overlaps_at, kept_at, max_matches
    compiled(_settle, how)(programs, boxes, truths, classes, *head, *state, alpha, beta, LOGITS=logits, **constants)
    if max_matches:
        compiled(_keep)(programs, *state)
    compiled(_rescale)(programs, reals, matches, quality, total, count, peaks_at)
    return matches, quality
