"""SimOTA in five steps.

1. `begin` clears what the points hold, and encloses them.
2. A program for each truth marks the candidates that it makes.
3. The candidates are tabulated, and each image gets nodes that enclose their predicted boxes too.
4. A program for each truth keeps its best IoUs and costs among the near points, and then looks at far ones only where
   their bound beats a pick. Each point meanwhile notes its cheapest near truth, by an atomic maximum of keys.
5. That settles a contested point, unless it costs so much that a far truth could be cheaper.

Steps 2 and 4 each have a second launch, which shares the large truths among several programs.
"""

import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import IOU, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.dynamic_assign.formula import centre_of, holds, index_of, is_somewhere, search_window
from boxwise.ops.dynamic_assign.formula_simota import (
    BACKGROUND_ROW,
    FLOOR_ROW,
    INFINITE_COST,
    MARKED,
    TABLE_ROWS,
    YOLOX,
    Place,
    background_term,
    far_bound,
    far_cost,
    far_floor,
    footprint,
    is_candidate,
    marks,
    pair_cost,
)
from boxwise.ops.dynamic_assign.gpu import (
    GROUP,
    NODE_FLOOR,
    NODE_ROWS,
    NODE_STRIDE,
    POINTS,
    RUN,
    Query,
    begin,
    claim,
    count_votes,
    enclose_groups,
    group_of,
    head_of,
    index_at,
    is_key,
    keep_best,
    key_of,
    largest,
    meets_window,
    new_cursor,
    next_points,
    no_keys,
    node_count,
    node_pitch,
    order_of,
    point_at,
    points_of,
    put_least,
    put_most,
    put_nodes,
    rank_of,
    score_at,
    slots_for,
    smallest,
    truth_at,
    value_of,
    without_worst,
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
from boxwise.runtime.primitives import cast, saturate
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.table import envelope_at, figure_at, put_envelope, read_figure
from boxwise.spatial.gpu.warp import WORD, meet

_CLASSES = 8  # of a point, that are read at a time
_WARPS, _LANES = 4, 128  # of a truth's program
_REGISTERS = 64  # of its threads, for float32


def _place(points: Pointer, strides: Pointer, i: Block, mask: Block) -> Place:
    x, y = point_at(points, i, mask)
    return x, y, tl.load(strides + i, mask, 1.0)


def _cost_key(cost: Block, index: Block) -> Block:
    return key_of(tl.where(cost < INFINITY, INFINITE_COST - rank_of(cost), 0), index)


def _may_beat(bound: Block, key: Block) -> Block:
    return (bound.to(tl.float32) < INFINITY) & (bound.to(tl.float32) <= value_of(INFINITE_COST - (key >> 32)))


def _mark(
    points: Pointer, strides: Pointer, order: Pointer, truths: Pointer, classes: Pointer, valid: Pointer,
    class_count: Int, nodes: Pointer, keys: Pointer, total: Int32, count: Int32, radius: Float, margin: Float,
    queue_at: Int, room: Int32, patience: Int32,
    TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, COST: tl.constexpr, CLOSED: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    own, busy = own_truth(keys + queue_at)
    row, _, real = truth_at(truths, classes, valid, own.to(tl.int64), busy, class_count, TRUTH_FMT, TRUTH_WIDTH)
    if real:
        truth, centre = shape.read(row, TRUTH_FMT), centre_of(row, TRUTH_FMT)
        window, first = search_window(truth, margin), (own // count).to(tl.int64) * total
        cursor, filled = new_cursor(), tl.full((), LANES, tl.int32)
        while filled == LANES:
            column, listed, filled, cursor = next_points(
                nodes, order, total, cursor, own_groups(), meets_window, window, LANES
            )
            i = index_at(order, column, listed)
            place = _place(points, strides, i, listed)
            inside = holds(truth, place[0], place[1], margin, CLOSED)
            tl.store(keys + first + i, MARKED, listed & marks(place, inside, centre, radius, COST))
            patience, filled = after_turn(keys + queue_at, room, patience, filled, LANES)


def _tabulate(
    points: Pointer, strides: Pointer, order: Pointer, boxes: Pointer,
    scores: Pointer, image_step: Int, point_step: Int, class_step: Int, class_count: Int,
    tables: Pointer, all_nodes: Pointer, keys: Pointer, total: Int32, queue_at: Int,
    radius: Float, iou_weight: Float, class_weight: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, COST: tl.constexpr, LOGITS: tl.constexpr,
) -> None:  # fmt: skip
    tl.store(keys + queue_at, 0, tl.program_id(0) == 0)  # the queue serves again
    image, group, column = group_of(total)
    i, head = index_at(order, column, column < total), (scores + image * image_step, point_step, class_step)
    marked = tl.load(keys + image * total + i, column < total, 0) != 0
    place, box = _place(points, strides, i, marked), read_figure(boxes, image * total + i, marked, FMT, WIDTH, False)
    sums = tl.zeros((WORD, RUN, _CLASSES), boxes.dtype.element_ty)
    most = sums
    for start in range(0, class_count * tl.max(marked.to(tl.int32)), _CLASSES):
        label = start + tl.arange(0, _CLASSES)[None, None, :]
        wanted = marked[:, :, None] & (label < class_count)
        terms = tl.where(wanted, background_term(score_at(head, i[:, :, None], label, wanted, sums), COST, LOGITS), 0.0)
        sums, most = sums + terms, tl.maximum(most, terms)
    background = tl.sum(sums, 2)
    floor = far_floor(background, tl.max(most, 2), (radius, iou_weight, class_weight), COST)
    candidate = marked & is_candidate(place, box, background)
    envelope, pitch = footprint(place, box, candidate), total.to(tl.int64)
    table, nodes = tables + image * TABLE_ROWS * pitch, all_nodes + image * NODE_ROWS * node_pitch(total)
    put_envelope(table, pitch, column, column < total, envelope)
    for field in tl.static_range(shape.FIELDS):
        tl.store(table + (4 + field) * pitch + column, box[field], column < total)
    tl.store(table + BACKGROUND_ROW * pitch + column, background, column < total)
    tl.store(table + FLOOR_ROW * pitch + column, floor, column < total)
    put_nodes(nodes, total, group, envelope)
    put_least(nodes + NODE_FLOOR * node_pitch(total), total, group, tl.where(candidate, floor, INFINITY))
    put_most(nodes + NODE_STRIDE * node_pitch(total), total, group, tl.where(candidate, place[2], 0.0))


def _far_may_beat(nodes: Pointer, pitch: Int32, j: Block, mask: Block, query: Query) -> Block:
    centre, radius, key, cost = query
    floor = tl.load(nodes + NODE_FLOOR * pitch + j, mask, INFINITY)
    stride = tl.load(nodes + NODE_STRIDE * pitch + j, mask, 1.0)
    return _may_beat(far_bound(envelope_at(nodes, pitch, j, mask), floor, stride, centre, radius, cost), key)


def _dynamic_k(ious: Block) -> Int32:
    """From the keys of a truth's best IoUs."""
    total = tl.sum(tl.where(is_key(ious), value_of(ious >> 32), 0.0).to(tl.float64))
    return tl.maximum(total.to(tl.float32).to(tl.int32), 1)


def _pick(
    points: Pointer, strides: Pointer, order: Pointer, truths: Pointer, classes: Pointer, valid: Pointer,
    scores: Pointer, image_step: Int, point_step: Int, class_step: Int, class_count: Int,
    tables: Pointer, keys: Pointer, votes: Pointer, total: Int32, count: Int32,
    radius: Float, iou_weight: Float, class_weight: Float, margin: Float,
    all_nodes: Pointer, queue_at: Int, room: Int32, patience: Int32, top_k: Int32,
    TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, COST: tl.constexpr, LOGITS: tl.constexpr,
    CLOSED: tl.constexpr, SLOTS: tl.constexpr, LANES: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    queue = keys + queue_at
    own, busy = own_truth(queue)
    row, label, real = truth_at(truths, classes, valid, own.to(tl.int64), busy, class_count, TRUTH_FMT, TRUTH_WIDTH)
    if real:
        image, j, pitch = (own // count).to(tl.int64), own % count, total.to(tl.int64)
        table, nodes = tables + image * TABLE_ROWS * pitch, all_nodes + image * NODE_ROWS * node_pitch(total)
        head, weights = (scores + image * image_step, point_step, class_step), (radius, iou_weight, class_weight)
        truth, centre = shape.read(row, TRUTH_FMT), centre_of(row, TRUTH_FMT)
        window, ious, costs = search_window(truth, margin), no_keys(top_k, SLOTS), no_keys(top_k, SLOTS)
        cursor, filled = new_cursor(), tl.full((), LANES, tl.int32)
        while filled == LANES:
            column, listed, filled, cursor = next_points(
                nodes, order, total, cursor, own_groups(), meets_window, window, LANES
            )
            i = index_at(order, column, listed)
            near, place = meets_window(table, pitch, column, listed, window), _place(points, strides, i, listed)
            score = score_at(head, i, label, near, place[0])
            background = tl.load(table + BACKGROUND_ROW * pitch + column, listed, 0.0)
            iou = saturate(ratio(figure_at(table, pitch, tl.where(listed, column, 0)), truth, IOU))
            inside = holds(truth, place[0], place[1], margin, CLOSED)
            cost = pair_cost(place, background, score, iou, inside, centre, weights, COST, LOGITS)
            tl.atomic_max(keys + image * total + i, _cost_key(cost, j), near, sem="relaxed")
            ious, costs = keep_best(ious, key_of(rank_of(iou), i), near), keep_best(costs, _cost_key(cost, i), near)
            patience, filled = after_turn(queue, room, patience, filled, LANES)
        done = filled != QUEUED
        if is_shared():
            put_list(queue, 0, top_k, ious)
            put_list(queue, 1, top_k, costs)
            done = finishes_last(queue)
            if done:
                ious, costs = merged(queue, 0, top_k, SLOTS, LANES), merged(queue, 1, top_k, SLOTS, LANES)
        if done:
            costs = without_worst(costs, top_k - _dynamic_k(ious))
            cursor, filled = new_cursor(), tl.full((), LANES, tl.int32)
            while filled == LANES:
                query = centre, radius, smallest(costs), COST
                column, listed, filled, cursor = next_points(
                    nodes, order, total, cursor, True, _far_may_beat, query, LANES
                )
                if filled > 0:
                    i = index_at(order, column, listed)
                    envelope, place = envelope_at(table, pitch, column, listed), _place(points, strides, i, listed)
                    far = listed & is_somewhere(envelope) & ~meet(envelope, window)
                    background = tl.load(table + BACKGROUND_ROW * pitch + column, listed, 0.0)
                    score = score_at(head, i, label, far, place[0])
                    cost = far_cost(place, background, score, centre, weights, COST, LOGITS)
                    costs = keep_best(costs, _cost_key(cost, i), far)
            claim(votes + image * total, costs, j)


def _settle(
    points: Pointer, strides: Pointer, order: Pointer, truths: Pointer, classes: Pointer, valid: Pointer,
    scores: Pointer, image_step: Int, point_step: Int, class_step: Int, class_count: Int,
    tables: Pointer, keys: Pointer, matches: Pointer, total: Int32, count: Int32,
    radius: Float, iou_weight: Float, class_weight: Float, margin: Float, ious: Pointer,
    TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, COST: tl.constexpr, LOGITS: tl.constexpr,
) -> None:  # fmt: skip
    """`matches` holds the votes until now."""
    image, column = points_of(total)
    pitch, at = total.to(tl.int64), image * total + index_at(order, column, column < total)
    table = tables + image * TABLE_ROWS * pitch
    head, weights = (scores + image * image_step, point_step, class_step), (radius, iou_weight, class_weight)
    picker, contested = count_votes(tl.load(matches + at, column < total, 0))
    cheapest = tl.load(keys + at, contested, 0)
    unsure = contested & _may_beat(tl.load(table + FLOOR_ROW * pitch + column, contested, INFINITY), cheapest)
    point = tl.max(tl.where(unsure, column, -1))
    while point >= 0:
        i = index_at(order, point, True)
        place, envelope = _place(points, strides, i, True), envelope_at(table, pitch, point, True)
        background, keys_of_far = tl.load(table + BACKGROUND_ROW * pitch + point), tl.zeros((POINTS,), tl.int64)
        for start in range(0, count, POINTS):
            j = start + tl.arange(0, POINTS)
            row, label, real = truth_at(
                truths, classes, valid, image * count + j, j < count, class_count, TRUTH_FMT, TRUTH_WIDTH
            )
            far = real & ~meet(envelope, search_window(shape.read(row, TRUTH_FMT), margin))
            score = score_at(head, i, label, far, background)
            cost = far_cost(place, cast(background, score), score, centre_of(row, TRUTH_FMT), weights, COST, LOGITS)
            keys_of_far = tl.maximum(keys_of_far, tl.where(far, _cost_key(cost, j), 0))
        cheapest = tl.where(column == point, tl.maximum(cheapest, largest(keys_of_far)), cheapest)
        point = tl.max(tl.where(unsure & (column < point), column, -1))
    owner = tl.where(contested, index_of(cheapest), picker)
    truth = read_figure(truths, image * count + owner, owner >= 0, TRUTH_FMT, TRUTH_WIDTH, False)
    iou = saturate(ratio(figure_at(table, pitch, tl.where(owner >= 0, column, 0)), truth, IOU))
    tl.store(matches + at, owner, column < total)
    tl.store(ious + at, tl.where(owner >= 0, iou, 0.0), column < total)


def assign_simota(
    points: Tensor, strides: Tensor, boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor,
    valid: Tensor | None, box_fmt: int, truth_fmt: int, shape_code: int, cost: int, logits: bool, closed: bool,
    top_k: int, radius: float, iou_weight: float, class_weight: float, margin: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.dynamic_assign.cpu_simota.assign_simota`."""
    (images, total, width), (_, count, truth_width), class_count = boxes.shape, truths.shape, scores.shape[2]
    order, queue_at = order_of(points, strides, images, total, count), images * total
    grids, room, patience, queue_size = sharing(total, images * count if total else 0, 2 * top_k)
    keys, matches = empty(classes, (queue_at + queue_size,)), empty(classes, (images, total))
    nodes = empty(boxes, (images * NODE_ROWS * node_count(total),))  # first of the points alone, then of each image
    begin(points, strides if cost == YOLOX else None, order, nodes, matches, keys, queue_at, radius)
    how, labels = (shape, SHAPES[shape_code]), (points, strides, order, truths, classes, valid)
    constants = {"TRUTH_FMT": truth_fmt, "TRUTH_WIDTH": truth_width, "COST": cost}
    for grid in grids:
        compiled(_mark, how)(
            grid, *labels, class_count, nodes, keys, total, count, radius, margin, queue_at, room, patience,
            warps=1, CLOSED=closed, LANES=_LANES, **constants,
        )  # fmt: skip
    tables, head = empty(boxes, (images * TABLE_ROWS * total,)), (*head_of(scores), class_count)
    compiled(_tabulate, how)(
        images * blocks(total, GROUP), points, strides, order, boxes, *head, tables, nodes, keys, total, queue_at,
        radius, iou_weight, class_weight, warps=8, FMT=box_fmt, WIDTH=width, COST=cost, LOGITS=logits,
    )  # fmt: skip
    if order is not None:
        enclose_groups(nodes, images * NODE_ROWS, total)
    shared = *labels, *head, tables, keys, matches, total, count, radius, iou_weight, class_weight, margin
    pick, registers = compiled(_pick, how), _REGISTERS if boxes.itemsize == 4 else None
    for grid in grids:
        pick(
            grid, *shared, nodes, queue_at, room, patience, top_k,
            warps=_WARPS, LOGITS=logits, CLOSED=closed, SLOTS=slots_for(top_k), LANES=_LANES, REGISTERS=registers,
            **constants,
        )  # fmt: skip
    ious = empty(boxes, (images, total))
    compiled(_settle, how)(images * blocks(total, POINTS), *shared, ious, LOGITS=logits, **constants)
    return matches, ious
