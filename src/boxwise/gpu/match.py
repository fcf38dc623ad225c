"""Overlap without the matrix: the pairs that meet, and each anchor's best truth."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.memory import FEWER_PAIRS, LARGE, require
from boxwise.formulas import shape
from boxwise.formulas.match import BACKGROUND, promotes, verdict
from boxwise.formulas.overlap import IOU, ratio
from boxwise.formulas.primitives import like
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds
from boxwise.gpu.compiler import Block, Float, Int, Pointer, blocks, compiled
from boxwise.gpu.primitives import count_bits, lowest_bit
from boxwise.gpu.table import figure_at, read_figure, tabulate
from boxwise.gpu.tree import Arguments, build, search
from boxwise.gpu.warp import WORD, as_words, last_first, near_rows, picked


def _list_leaf(j: Block, near: Block, count: Int, arguments: Arguments) -> Int:
    figure, table, pitch, min_iou, model, cells, values, end, first_cell = arguments
    iou = ratio(figure, figure_at(table, pitch, j), IOU)
    wanted = near & exceeds(iou, min_iou, model)
    at = end - count - tl.cumsum(wanted.to(tl.int32), 0)
    tl.store(cells + at, first_cell + j, wanted & (at >= 0))
    tl.store(values + at, iou, wanted & (at >= 0))
    return count + tl.sum(wanted.to(tl.int32))


def _list_pairs(
    a: Pointer, b: Pointer, envelopes: Pointer, leaves: Pointer, branches: Pointer, order: Pointer,
    ends: Pointer, cells: Pointer, values: Pointer, rows: Int, columns: Int, min_iou: Float,
) -> None:  # fmt: skip
    """One warp lists the pairs of one row, back from its end, and leaves their count there. An end of 0 only counts."""
    i = tl.program_id(0).to(tl.int64)
    figure, model = figure_at(a, rows, i), tl.zeros((WORD,), values.dtype.element_ty)
    if shape.size(figure) > 0.0:
        arguments = figure, b, columns, min_iou, model, cells, values, tl.load(ends + i), i * columns
        tree = envelopes, leaves, branches, order
        tl.store(ends + i, search(tree, columns, shape.envelope(figure), 0, 1, _list_leaf, arguments))


def overlapping_pairs(
    a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """See `boxwise.cpu.match.overlapping_pairs`."""
    rows, columns = a.shape[0], b.shape[0]
    ends = a.new_zeros(rows, dtype=torch.int64)
    if not (rows and columns):
        return ends.new_empty(0), ends.new_empty(0), a.new_empty(0)
    tables = tabulate(a, a_fmt, kind, wide), tabulate(b, b_fmt, kind, wide)
    inputs, kernel = (*tables, *build(tables[1]), ends), compiled(_list_pairs, (shape, SHAPES[kind]))
    kernel(rows, *inputs, ends.new_empty(0), a.new_empty(0), rows, columns, min_iou, warps=1)
    count = int(ends.cumsum_(0)[-1])
    if count > LARGE:  # sorting takes twice the room of the results
        require(f"{count:,} pairs", count * (40 + a.itemsize), a, FEWER_PAIRS)
    cells, values = ends.new_empty(count), a.new_empty(count)
    kernel(rows if count else 0, *inputs, cells, values, rows, columns, min_iou, warps=1)
    cells, moved = cells.sort()
    return cells // columns, cells % columns, values[moved]


def _match(
    anchors: Pointer, truths: Pointer, valid: Pointer, tops: Pointer, matches: Pointer, best: Pointer,
    total: Int, anchors_an_image: Int, count: Int, low: Float, high: Float, least: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, TRUTH_FMT: tl.constexpr, TRUTH_WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Each thread of one warp owns an anchor. With no `matches` this only raises `tops`, each truth's best IoU."""
    per_image = tl.cdiv(total, WORD).to(tl.int32)
    image = (tl.program_id(0) // per_image).to(tl.int64)
    i = last_first(tl.program_id(0), per_image) * WORD + tl.arange(0, WORD)
    anchor = read_figure(anchors, image * anchors_an_image + i, i < total, FMT, WIDTH, WIDE)
    own_best = (0.0 * shape.size(anchor)).to(anchors.dtype.element_ty)
    winner, promoted = tl.full((WORD,), BACKGROUND, tl.int64), tl.zeros((WORD,), tl.int1)
    fallback = tl.full((), BACKGROUND, tl.int64)
    for first in range(0, count, WORD):
        depth, place = tl.minimum(count - first, WORD).to(tl.int32), image * count + first
        k = tl.arange(0, WORD)
        truth = read_figure(truths, place + k, k < depth, TRUTH_FMT, TRUTH_WIDTH, WIDE)
        envelope = shape.envelope(truth)
        usable = (k < depth) & (envelope[0] == envelope[0])
        if valid is not None:
            usable &= tl.load(valid + place + k, k < depth, 0) != 0
        if tops is not None:
            own_tops = tl.load(tops + place + k, k < depth, 0.0)
        usable_bits = as_words(usable, 0)
        fallback = tl.where((fallback < 0) & (usable_bits != 0), first + lowest_bit(usable_bits), fallback)
        bits = tl.where(shape.size(anchor) > 0.0, near_rows(envelope, shape.envelope(anchor), depth) & usable_bits, 0)
        for _ in range(tl.max(count_bits(bits))):
            j = tl.maximum(lowest_bit(bits), 0)
            iou = tl.where(bits != 0, like(ratio(picked(truth, j, shape.FIELDS), anchor, IOU), own_best), 0.0)
            bits &= bits - 1
            winner, own_best = tl.where(iou > own_best, first + j, winner), tl.where(iou > own_best, iou, own_best)
            if tops is not None:
                top = tl.gather(own_tops, j, 0)
                if matches is None:
                    latest = tl.load(tops + place + j, iou > top, 1.0, volatile=True)  # far cheaper than an atomic
                    tl.atomic_max(tops + place + j, iou, iou > latest, sem="relaxed")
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
    (*lead, count, truth_width), (*own, total, width) = truths.shape, anchors.shape
    batch = math.prod(lead)
    results = anchors.new_empty((*lead, total), dtype=torch.int64), anchors.new_empty((*lead, total))
    tops = anchors.new_zeros((batch, count)) if least <= 1 else None
    for outputs in (results,) if tops is None else ((None, None), results):
        compiled(_match, (shape, SHAPES[kind]))(
            batch * blocks(total, WORD), anchors, truths, valid, tops, *outputs,
            total, total if own else 0, count, low, high, least,
            warps=1, FMT=anchor_fmt, WIDTH=width, TRUTH_FMT=truth_fmt, TRUTH_WIDTH=truth_width, WIDE=wide,
        )  # fmt: skip
    return results
