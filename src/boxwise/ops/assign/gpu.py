"""Each anchor's best truth, with no matrix.

Each thread of a warp owns an anchor, and the warp takes the truths a word at a time. A few truths are all taken.
Many are searched for in a tree, and the anchors are put in order of size and place, so that a warp meets few of them
and its threads have equal work.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN, Extent
from boxwise.geometry.overlap import IOU, ratio
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.assign.formula import BACKGROUND, beats, promotes, verdict
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import figure_at, read_figure, table_room, tabulate
from boxwise.spatial.gpu.tree import Arguments, build, nodes_room, or_nowhere, search
from boxwise.spatial.gpu.warp import WORD, as_words, last_first, near_rows, picked

# With so few truths, or so few pairs, taking them all is quicker than the launches that sort them.
_FEW_TRUTHS, _FEW_PAIRS = 1024, 1 << 28
_AT_ONCE = 1 << 15  # fewer anchors than this take no less time
_TRUTHS = 1024  # that one program prepares


def _unmatched(anchor: Figure, like: Block) -> Arguments:
    """The state of each anchor: its best truth, their IoU, and whether it is promoted."""
    return tl.full((WORD,), BACKGROUND, tl.int64), cast(0.0 * shape.size(anchor), like), tl.zeros((WORD,), tl.int1)


def _improve(
    state: Arguments, anchor: Figure, truth: Figure, indices: Block, usable: Block, depth: Int32,
    peaks: Pointer, least: Float, RAISE: tl.constexpr,
) -> Arguments:  # fmt: skip
    """Show the anchors a word of truths, the first `depth` of which may be `usable`.

    `peaks` holds each truth's best IoU: this either helps to RAISE it, or promotes the anchors that reach it.
    """
    winner, best, promoted = state
    if peaks is not None:
        own_peaks = tl.load(peaks + indices, usable, 0.0)
    near = near_rows(shape.envelope(truth), shape.envelope(anchor), depth)
    bits = tl.where(shape.size(anchor) > 0.0, near & as_words(usable, 0), 0)
    for _ in range(tl.max(count_bits(bits))):
        j = tl.maximum(lowest_bit(bits), 0)
        iou = tl.where(bits != 0, cast(ratio(picked(truth, j, shape.FIELDS), anchor, IOU), best), 0.0)
        index, bits = tl.gather(indices, j, 0), bits & (bits - 1)
        winner, best = tl.where(beats(iou, index, best, winner), index, winner), tl.where(iou > best, iou, best)
        if peaks is not None:
            peak = tl.gather(own_peaks, j, 0)
            if RAISE:
                latest = tl.load(peaks + index, iou > peak, 1.0, volatile=True)  # far cheaper than an atomic
                tl.atomic_max(peaks + index, iou, iou > latest, sem="relaxed")
            promoted |= promotes(iou, peak, least)
    return winner, best, promoted


def _judge(
    state: Arguments, first: Int, lowest: Int, matches: Pointer, best: Pointer, mask: Block, low: Float, high: Float
) -> None:
    """Store the verdicts. `first` is the index of the image's first truth, and `lowest` its first that takes part."""
    winner, iou, promoted = state
    tl.store(matches, verdict(tl.where(winner < 0, lowest, winner - first), iou, promoted, low, high), mask)
    tl.store(best, iou, mask)


def _scan(
    anchors: Pointer, truths: Pointer, valid: Pointer, peaks: Pointer, matches: Pointer, best: Pointer,
    total: Int, anchors_an_image: Int, count: Int, low: Float, high: Float, least: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """With no `matches` this only raises `peaks`."""
    per_image, lane = tl.cdiv(total, WORD).to(tl.int32), tl.arange(0, WORD)
    image = (tl.program_id(0) // per_image).to(tl.int64)
    i = last_first(tl.program_id(0), per_image) * WORD + lane
    anchor = read_figure(anchors, image * anchors_an_image + i, i < total, FMT, WIDTH, WIDE)
    state, lowest = _unmatched(anchor, tl.zeros((WORD,), anchors.dtype.element_ty)), tl.full((), BACKGROUND, tl.int64)
    for first in range(0, count, WORD):
        depth, indices = tl.minimum(count - first, WORD).to(tl.int32), image * count + first + lane
        truth = read_figure(truths, indices, lane < depth, TRUTH_FMT, TRUTH_WIDTH, WIDE)
        left = shape.envelope(truth)[0]
        usable = (lane < depth) & (left == left)
        if valid is not None:
            usable &= tl.load(valid + indices, lane < depth, 0) != 0
        usable_bits = as_words(usable, 0)
        lowest = tl.where((lowest < 0) & (usable_bits != 0), first + lowest_bit(usable_bits), lowest)
        state = _improve(state, anchor, truth, indices, usable, depth, peaks, least, matches is None)
    if matches is not None:
        _judge(
            state, image * count, lowest, matches + image * total + i, best + image * total + i, i < total, low, high
        )


def _meets_any(nodes: Extent, anchors: Extent) -> Block:
    return near_rows(anchors, nodes, tl.full((), WORD, tl.int32)) != 0


def _visit(indices: Block, near: Block, state: Arguments, arguments: Arguments) -> Arguments:
    anchor, table, pitch, peaks, matches, least = arguments
    truth, depth = figure_at(table, pitch, indices), tl.full((), WORD, tl.int32)
    return _improve(state, anchor, truth, indices, near, depth, peaks, least, matches is None)


def _search(
    anchors: Pointer, turns: Pointer, truths: Pointer, lowest: Pointer, peaks: Pointer, matches: Pointer, best: Pointer,
    nodes: Pointer, order: Pointer, all_truths: Int, pitch: Int,
    total: Int, anchors_an_image: Int, all_anchors: Int, count: Int, low: Float, high: Float, least: Float,
    NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """As `_scan`, but `anchors` and `truths` are tables, and `turns` is the order of the anchors."""
    per_image = tl.cdiv(total, WORD)
    image = tl.program_id(0) // per_image
    turn, first = tl.program_id(0) % per_image * WORD + tl.arange(0, WORD), image * count
    column = tl.load(turns + image * anchors_an_image + tl.minimum(turn, total - 1))
    anchor = figure_at(anchors, all_anchors, column)
    query = or_nowhere(shape.envelope(anchor), shape.size(anchor) > 0.0)
    state = _unmatched(anchor, tl.zeros((WORD,), tl.float32 if NARROW else tl.float64))
    tree, arguments = (nodes, order, all_truths, pitch), (anchor, truths, all_truths, peaks, matches, least)
    state = search(tree, first, first + count, 0, 1, _meets_any, query, _visit, arguments, state)
    if matches is not None:
        i = image * (total - anchors_an_image) + column
        _judge(state, first, tl.load(lowest + image), matches + i, best + i, turn < total, low, high)


def _takes_part(table: Pointer, valid: Pointer, j: Block, mask: Block) -> Block:
    left = tl.load(table + j, mask, NAN)
    usable = left == left
    if valid is not None:
        usable &= tl.load(valid + j, mask, 0) != 0
    return usable


def _prepare_truths(table: Pointer, valid: Pointer, peaks: Pointer, lowest: Pointer, count: Int) -> None:
    """Give truths that take no part a left side of NaN, clear `peaks`, and find each image's first that takes part."""
    per_image, offsets = tl.cdiv(count, _TRUTHS), tl.arange(0, _TRUTHS)
    image, start = tl.program_id(0) // per_image, tl.program_id(0) % per_image * _TRUTHS
    j, inside = image * count + start + offsets, start + offsets < count
    tl.store(table + j, NAN, inside & ~_takes_part(table, valid, j, inside))
    if peaks is not None:
        tl.store(peaks + j, 0.0, inside)
    if start == 0:
        first, found = start, start + count
        while (first < count) & (found == count):
            usable = _takes_part(table, valid, image * count + first + offsets, first + offsets < count)
            first, found = first + _TRUTHS, tl.min(tl.where(usable, first + offsets, count))
        tl.store(lowest + image, tl.where(found < count, found, BACKGROUND))


def assign(
    anchors: Tensor, truths: Tensor, valid: Tensor | None,
    anchor_fmt: int, truth_fmt: int, shape_code: int, wide: bool, low: float, high: float, least: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.assign.cpu.assign`."""
    (*lead, count, truth_width), (*own, total, width) = truths.shape, anchors.shape
    batch = math.prod(lead)
    results = empty(anchors, (*lead, total), torch.int64), empty(anchors, (*lead, total))
    promoting = least <= 1
    passes = ((None, None), results) if promoting else (results,)
    programs, anchors_an_image = batch * blocks(total, WORD), total if own else 0
    if count <= _FEW_TRUTHS or count * max(batch * total, _AT_ONCE) <= _FEW_PAIRS or not programs:
        peaks = anchors.new_zeros((batch, count)) if promoting else None
        for outputs in passes:
            compiled(_scan, (shape, SHAPES[shape_code]))(
                programs, anchors, truths, valid, peaks, *outputs, total, anchors_an_image, count, low, high, least,
                warps=1, FMT=anchor_fmt, WIDTH=width, TRUTH_FMT=truth_fmt, TRUTH_WIDTH=truth_width, WIDE=wide,
            )  # fmt: skip
        return results
    images = batch if own else 1
    all_anchors, all_truths = images * total, batch * count
    truth_room = table_room(truths, all_truths, shape_code, wide)
    table, truth_table, nodes, lowest, peaks = workspace(
        anchors, table_room(anchors, all_anchors, shape_code, wide), truth_room, nodes_room(all_truths, truth_room[1]),
        (batch, torch.int64), (all_truths * promoting, anchors.dtype),
    )  # fmt: skip
    peaks = peaks if promoting else None
    tabulate(table, anchors, all_anchors, anchor_fmt, shape_code, wide)
    tabulate(truth_table, truths, all_truths, truth_fmt, shape_code, wide)
    compiled(_prepare_truths)(batch * blocks(count, _TRUTHS), truth_table, valid, peaks, lowest, count)
    turns = spatial_order(anchors, table, all_anchors, images, by_size=True)
    tree = build(nodes, truth_table, spatial_order(truths, truth_table, all_truths, batch), shape_code)
    for outputs in passes:
        compiled(_search, (shape, SHAPES[shape_code]))(
            programs, table, turns, truth_table, lowest, peaks, *outputs, *tree,
            total, anchors_an_image, all_anchors, count, low, high, least,
            warps=1, NARROW=anchors.dtype is torch.float32,
        )  # fmt: skip
    return results
