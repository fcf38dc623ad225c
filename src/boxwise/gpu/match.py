"""Overlap without the matrix: the pairs that meet, and each anchor's best truth."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas import shape
from boxwise.formulas.boxes import Extent
from boxwise.formulas.match import BACKGROUND, promotes, verdict
from boxwise.formulas.overlap import IOU, apart, ratio
from boxwise.formulas.primitives import like
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds
from boxwise.gpu.compiler import Block, Float, Int, Pointer, blocks, compiled
from boxwise.gpu.primitives import count_bits, lowest_bit
from boxwise.gpu.table import WORD, envelope_at, figure_at, near_bits, read_figure, tabulate
from boxwise.gpu.tree import arranged, level_above

_ANCHORS = 128


def _word(flags: Block) -> Block:
    return tl.sum(tl.where(flags, 1 << tl.arange(0, WORD), 0))


def _near(envelope: Extent, table: Pointer, count: Int, first: Int) -> Block:
    """A bit for each column from `first` that meets one envelope."""
    j = first + tl.arange(0, WORD)
    return _word((j < count) & ~apart(envelope_at(table, count, j, j < count), envelope))


def _list_pairs(
    a: Pointer, table: Pointer, leaves: Pointer, branches: Pointer, order: Pointer,
    ends: Pointer, cells: Pointer, values: Pointer, rows: Int, columns: Int, min_iou: Float, NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """One warp searches for one row. With no `cells` it counts its pairs; with them it lists those, up to its end."""
    i = tl.program_id(0).to(tl.int64)
    figure = figure_at(a, rows, i)
    envelope, model = shape.envelope(figure), tl.zeros((WORD,), tl.float32 if NARROW else tl.float64)
    leaf_count, count = tl.cdiv(columns, WORD), tl.zeros((), tl.int64)
    branch_count = tl.cdiv(leaf_count, WORD)
    for top in range(0, tl.where(shape.size(figure) > 0.0, branch_count, 0), WORD):
        near_branches = _near(envelope, branches, branch_count, top)
        while near_branches != 0:
            first = (top + lowest_bit(near_branches)) * WORD
            near_branches &= near_branches - 1
            near_leaves = _near(envelope, leaves, leaf_count, first)
            while near_leaves != 0:
                leaf = (first + lowest_bit(near_leaves)) * WORD
                near_leaves &= near_leaves - 1
                near = _near(envelope, table, columns, leaf)
                if near != 0:
                    j = tl.minimum(leaf + tl.arange(0, WORD), columns - 1)
                    iou = ratio(figure, figure_at(table, columns, j), IOU)
                    wanted = ((near >> tl.arange(0, WORD)) & 1 != 0) & exceeds(iou, min_iou, model)
                    if cells is not None:
                        at = tl.load(ends + i) - count - tl.cumsum(wanted.to(tl.int32), 0)
                        tl.store(cells + at, i * columns + tl.load(order + j), wanted)
                        tl.store(values + at, iou, wanted)
                    count += tl.sum(wanted.to(tl.int32))
    if cells is None:
        tl.store(ends + i, count)


def overlapping_pairs(
    a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """See `boxwise.cpu.match.overlapping_pairs`."""
    rows, columns = a.shape[0], b.shape[0]
    ends = a.new_empty(rows, dtype=torch.int64)
    if not (rows and columns):
        return ends.new_empty(0), ends.new_empty(0), a.new_empty(0)
    table, order = arranged(tabulate(b, b_fmt, kind, wide), WORD)
    leaves = level_above(table, WORD)
    inputs = tabulate(a, a_fmt, kind, wide), table, leaves, level_above(leaves, WORD), order, ends
    kernel, narrow = compiled(_list_pairs, (shape, SHAPES[kind])), a.dtype is torch.float32
    kernel(rows, *inputs, None, None, rows, columns, min_iou, warps=1, NARROW=narrow)
    count = int(ends.cumsum_(0)[-1])
    cells, values = ends.new_empty(count), a.new_empty(count)
    kernel(rows if count else 0, *inputs, cells, values, rows, columns, min_iou, warps=1, NARROW=narrow)
    cells, moved = cells.sort()
    return cells // columns, cells % columns, values[moved]


def _match(
    anchors: Pointer, table: Pointer, valid: Pointer, tops: Pointer, matches: Pointer, best: Pointer,
    total: Int, anchors_an_image: Int, truths: Int, pitch: Int, low: Float, high: Float, least: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Each thread owns an anchor. With no `matches` this only raises `tops`, each truth's best IoU."""
    per_image = tl.cdiv(total, _ANCHORS).to(tl.int32)
    image = (tl.program_id(0) // per_image).to(tl.int64)
    i = (tl.program_id(0) % per_image).to(tl.int64) * _ANCHORS + tl.arange(0, _ANCHORS)
    anchor = read_figure(anchors, image * anchors_an_image + i, i < total, FMT, WIDTH, WIDE)
    own_best = (0.0 * shape.size(anchor)).to(anchors.dtype.element_ty)
    winner, promoted = tl.full((_ANCHORS,), BACKGROUND, tl.int64), tl.zeros((_ANCHORS,), tl.int1)
    fallback = tl.full((), BACKGROUND, tl.int64)
    table += image * truths
    for first in range(0, truths, WORD):
        k = first + tl.arange(0, WORD)
        left = tl.load(table + k, k < truths, 0.0)
        usable = (k < truths) & (left == left)
        if valid is not None:
            usable &= tl.load(valid + image * truths + k, k < truths, 0) != 0
        usable_bits = _word(usable)
        fallback = tl.where((fallback < 0) & (usable_bits != 0), first + lowest_bit(usable_bits), fallback)
        bits = near_bits(shape.envelope(anchor), table, pitch, first, truths) & usable_bits
        bits = tl.where(shape.size(anchor) > 0.0, bits, 0)
        for _ in range(tl.max(count_bits(bits))):
            j = first + tl.maximum(lowest_bit(bits), 0)
            iou = tl.where(bits != 0, like(ratio(figure_at(table, pitch, j), anchor, IOU), own_best), 0.0)
            bits &= bits - 1
            winner, own_best = tl.where(iou > own_best, j, winner), tl.where(iou > own_best, iou, own_best)
            if tops is not None:
                top = tl.load(tops + image * truths + j)
                if matches is None:
                    tl.atomic_max(tops + image * truths + j, iou, iou > top, sem="relaxed")
                promoted |= promotes(iou, top, least)
    if matches is not None:
        winner = tl.where(winner < 0, fallback, winner)
        tl.store(matches + image * total + i, verdict(winner, own_best, promoted, low, high), i < total)
        tl.store(best + image * total + i, own_best, i < total)


def assign(
    anchors: Tensor, truths: Tensor, valid: Tensor | None,
    anchor_fmt: int, truth_fmt: int, kind: int, wide: bool, low: float, high: float, least: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.cpu.match.assign`."""
    (*lead, count, _), (*own, total, width) = truths.shape, anchors.shape
    batch, table = math.prod(lead), tabulate(truths, truth_fmt, kind, wide)
    results = anchors.new_empty((*lead, total), dtype=torch.int64), anchors.new_empty((*lead, total))
    tops = anchors.new_zeros((batch, count)) if least <= 1 else None
    for outputs in (results,) if tops is None else ((None, None), results):
        compiled(_match, (shape, SHAPES[kind]))(
            batch * blocks(total, _ANCHORS), anchors, table, valid, tops, *outputs,
            total, total if own else 0, count, batch * count, low, high, least,
            FMT=anchor_fmt, WIDTH=width, WIDE=wide,
        )  # fmt: skip
    return results
