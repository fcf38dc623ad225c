"""The costs of queries and truths in one launch, and then their matching."""

import math
from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import overlap
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.matching.formula import NO_LIMIT
from boxwise.ops.matching.formula_costs import SOFTMAX, cost_of_class, l1_distance, pair_cost
from boxwise.ops.matching.gpu import linear_assignment
from boxwise.ops.matching.gpu_start import are_valid
from boxwise.runtime.primitives import exp
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Floats, Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.table import read_figure

_QUERIES, _TRUTHS, _WARPS = 8, 32, 4  # a tile


def _softmax_terms(logits: Pointer, mine: Block, class_count: Int, CLASSES: tl.constexpr) -> tuple[Block, Block]:
    """`logits` is a column of pointers, one to each query's row."""
    k = tl.arange(0, CLASSES)[None, :]
    peaks = tl.full((logits.shape[0], CLASSES), -INFINITY, logits.dtype.element_ty)
    for first in range(0, class_count, CLASSES):
        peaks = tl.maximum(peaks, tl.load(logits + first + k, mine & (first + k < class_count), -INFINITY))
    peak, totals = tl.max(peaks, 1)[:, None], tl.zeros(peaks.shape, peaks.dtype)
    for first in range(0, class_count, CLASSES):
        totals += exp(tl.load(logits + first + k, mine & (first + k < class_count), -INFINITY) - peak)
    return peak, tl.sum(totals, 1)[:, None]


def _costs(
    boxes: Pointer, scores: Pointer, truths: Pointer, classes: Pointer, valid: Pointer, out: Pointer,
    queries: Int, class_count: Int, count: Int, truth_images: Int,
    weights: Floats, l1_weights: Floats, focal: Floats, nan_cost: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, MODE: tl.constexpr,
    CLASS_COST: tl.constexpr, LOGITS: tl.constexpr, QUERIES: tl.constexpr, TRUTHS: tl.constexpr,
) -> None:  # fmt: skip
    """A program has some queries of one image, and takes its truths a tile at a time, less those that are not valid."""
    strips = tl.cdiv(queries, QUERIES)
    image, i = tl.program_id(0) // strips, tl.program_id(0) % strips * QUERIES + tl.arange(0, QUERIES)[:, None]
    mine, i, first_truth = i < queries, image * queries + i, image % truth_images * count
    box, figure = read_row(boxes, i, mine, WIDTH), read_figure(boxes, i, mine, FMT, WIDTH, WIDE)
    scores += i * class_count
    peak, total = 0.0, 0.0
    if LOGITS and CLASS_COST == SOFTMAX:
        peak, total = _softmax_terms(scores, mine, class_count, TRUTHS)
    for first in range(0, count, TRUTHS):
        j = first + tl.arange(0, TRUTHS)[None, :]
        usable, own = are_valid(valid, first_truth, j, count), first_truth + j
        if tl.max(usable.to(tl.int32)) > 0:
            label = tl.load(classes + own, usable, -1)
            known = (label >= 0) & (label < class_count)
            of_class = cost_of_class(tl.load(scores + label, mine & known, 0.5), peak, total, focal, CLASS_COST, LOGITS)
            distance = l1_distance(box, read_row(truths, own, usable, WIDTH), l1_weights, WIDTH)
            overlaps = overlap(figure, read_figure(truths, own, usable, FMT, WIDTH, WIDE), MODE)
            cost = pair_cost(of_class, distance, overlaps, weights, nan_cost)
            tl.store(out + i * count + j, tl.where(known, cost, INFINITY), mine & usable)


def assign_hungarian(
    boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor, valid: Tensor | None,
    fmt: int, shape_code: int, wide: bool, mode: int, class_cost: int, logits: bool,
    weights: Sequence[float], l1_weights: Sequence[float], focal: Sequence[float], nan_cost: float,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.matching.cpu_hungarian.assign_hungarian`."""
    (*lead, queries, width), (*own, count, _) = boxes.shape, truths.shape
    cost = empty(boxes, (*lead, queries, count))
    compiled(_costs, (shape, SHAPES[shape_code]))(
        math.prod(lead) * blocks(queries, _QUERIES) * (count > 0), boxes, scores, truths, classes, valid, cost,
        queries, scores.shape[-1], count, math.prod(own), tuple(weights), tuple(l1_weights), tuple(focal), nan_cost,
        warps=_WARPS, FMT=fmt, WIDTH=width, WIDE=wide, MODE=mode, CLASS_COST=class_cost, LOGITS=logits,
        QUERIES=_QUERIES, TRUTHS=_TRUTHS,
    )  # fmt: skip
    return linear_assignment(cost, valid, NO_LIMIT)
