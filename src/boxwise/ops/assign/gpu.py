"""Each anchor's best truth, with no matrix."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.assign.formula import BACKGROUND, promotes, verdict
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Float, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.spatial.gpu.table import read_figure
from boxwise.spatial.gpu.warp import WORD, as_words, last_first, near_rows, picked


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
            iou = tl.where(bits != 0, cast(ratio(picked(truth, j, shape.FIELDS), anchor, IOU), own_best), 0.0)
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
    anchor_fmt: int, truth_fmt: int, shape_code: int, wide: bool, low: float, high: float, least: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.assign.cpu.assign`."""
    (*lead, count, truth_width), (*own, total, width) = truths.shape, anchors.shape
    batch = math.prod(lead)
    results = anchors.new_empty((*lead, total), dtype=torch.int64), anchors.new_empty((*lead, total))
    tops = anchors.new_zeros((batch, count)) if least <= 1 else None
    for outputs in (results,) if tops is None else ((None, None), results):
        compiled(_match, (shape, SHAPES[shape_code]))(
            batch * blocks(total, WORD), anchors, truths, valid, tops, *outputs,
            total, total if own else 0, count, low, high, least,
            warps=1, FMT=anchor_fmt, WIDTH=width, TRUTH_FMT=truth_fmt, TRUTH_WIDTH=truth_width, WIDE=wide,
        )  # fmt: skip
    return results
