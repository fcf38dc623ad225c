"""Greedy suppression of a few boxes in one launch, where launches and allocations would be most of the time.

Nothing is sorted. Programs take some boxes each and compare them with all, which gives each box its rank and a bit for
each better box that would suppress it. The last program to finish settles the image, as `gpu.py` settles a step.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.formats import WIDTHS
from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN
from boxwise.geometry.overlap import IOU, PROBIOU, exceeds, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.formula import MEASURES, takes_part
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.table import read_figure
from boxwise.spatial.gpu.warp import WORD, as_words, meet

_MOST_BOXES, _MOST_PAIRS = 1024, 1 << 21
_PROGRAMS = 128  # about one for each multiprocessor
_HEADER = 4  # int32 of an image's workspace, of which the first two count its programs
_COUNTING = 0x5BD1E9955A3C << 16  # the high bits of a counter that is in use


def is_small(batch: int, total: int) -> bool:
    return total <= _MOST_BOXES and batch * max(total, 64) ** 2 <= _MOST_PAIRS  # even a tiny image takes 36 KiB


def _open_counter(counter: Pointer) -> None:
    """Start a count in memory that nothing has cleared, unless another program has: to clear it would take a launch."""
    seen = tl.atomic_add(counter, 0, sem="relaxed")
    tl.atomic_cas(counter, tl.where(seen >> 16 == _COUNTING >> 16, 0, seen), seen * 0 + _COUNTING, sem="relaxed")


def _arrives_last(counter: Pointer, programs: Int32) -> Block:
    tl.debug_barrier()
    last = tl.atomic_add(counter, 1) == _COUNTING + (programs - 1).to(tl.int64)
    tl.store(counter, 0, last)
    return last


def _settle(ranks: Pointer, kept: Pointer, total: Int32, max_keep: Int, SIZE: tl.constexpr) -> Block:
    """Find the fixed point of "kept = no kept, better neighbour", list those boxes by rank, and return their count."""
    i, word = tl.arange(0, SIZE), tl.arange(0, SIZE // WORD)
    order, matrix = ranks + SIZE, ranks + 2 * SIZE
    rank = tl.load(ranks + i, i < total, -1, cache_modifier=".cg")
    live = rank >= 0
    better = tl.load(matrix + i[:, None] * (SIZE // WORD) + word[None, :], live[:, None], 0, cache_modifier=".cg")
    keep, bits, changed = live, as_words(tl.reshape(live, (SIZE // WORD, WORD)), 1), tl.full((), 1, tl.int32)
    while changed != 0:
        keep = live & (tl.max((better & bits[None, :] != 0).to(tl.int32), 1) == 0)
        previous, bits = bits, as_words(tl.reshape(keep, (SIZE // WORD, WORD)), 1)
        changed = tl.max((previous != bits).to(tl.int32))
    tl.store(order + rank, tl.where(keep, i, -1), live)
    ranked = tl.sum(live.to(tl.int32))
    tl.debug_barrier()
    index = tl.load(order + i, i < ranked, -1)
    place = tl.cumsum((index >= 0).to(tl.int32), 0) - 1
    tl.store(kept + place, index, (index >= 0) & (place < max_keep))
    return tl.minimum(tl.max(place) + 1, max_keep)


def _nms(
    boxes: Pointer, scores: Pointer, groups: Pointer, workspace: Pointer, kept: Pointer, counts: Pointer,
    total: Int32, rows: Int32, top_k: Int, max_keep: Int, padded_to: Int, threshold: Float, min_score: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, LOCAL: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """An image's workspace has its header, SIZE ranks, SIZE places for their order, and SIZE rows of bits."""
    programs = tl.cdiv(total, rows)
    image, first = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs * rows
    workspace += image * (_HEADER + SIZE * (2 + SIZE // WORD))
    counter, ranks = workspace.to(tl.pointer_type(tl.int64)), workspace + _HEADER
    _open_counter(counter)
    boxes, scores, j = boxes + image * total * WIDTH, scores + image * total, tl.arange(0, SIZE)
    other_scores, other_rows = tl.load(scores + j, j < total, NAN), read_row(boxes, j, j < total, WIDTH)
    others = read_figure(boxes, j, j < total, FMT, WIDTH, WIDE)
    competing = takes_part(other_rows, other_scores, min_score)
    for i in range(first, tl.minimum(first + rows, total)):
        score, figure = tl.load(scores + i), read_figure(boxes, i, i < total, FMT, WIDTH, WIDE)
        better = competing & ((other_scores > score) | ((other_scores == score) & (j < i)))
        rank = tl.sum(better.to(tl.int32))
        live = takes_part(read_row(boxes, i, i < total, WIDTH), score, min_score) & (rank < top_k)
        wins = better & exceeds(ratio(others, figure, IOU), threshold, other_rows[0])
        if LOCAL:
            wins &= meet(shape.envelope(others), shape.envelope(figure))
        if groups is not None:
            wins &= tl.load(groups + image * total + j, j < total, 0) == tl.load(groups + image * total + i)
        tl.store(ranks + i, tl.where(live, rank, -1))
        words = as_words(tl.reshape(wins, (SIZE // WORD, WORD)), 1)
        tl.store(ranks + 2 * SIZE + i * (SIZE // WORD) + tl.arange(0, SIZE // WORD), words)
    if _arrives_last(counter, programs):
        count = _settle(ranks, kept + image * max_keep, total, max_keep, SIZE)
        tl.store(counts + image, count)
        for spare in range(count, padded_to, SIZE):
            tl.store(kept + image * max_keep + spare + j, -1, spare + j < padded_to)


def nms_into(
    counts: Tensor, kept: Tensor, boxes: Tensor, scores: Tensor, groups: Tensor | None, batch: int, total: int,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    padded_to: int, mode: int,
) -> None:  # fmt: skip
    """Fill `counts`, and `max_keep` places of `kept` for each image, with -1 from its count up to `padded_to`."""
    size, rows = 512 if total <= 512 else _MOST_BOXES, blocks(batch * total, _PROGRAMS)
    workspace = empty(kept, (batch * (_HEADER + size * (2 + size // WORD)),), torch.int32)
    compiled(_nms, (shape, SHAPES[shape_code]), *MEASURES[mode])(
        batch * blocks(total, rows), boxes, scores, groups, workspace, kept, counts,
        total, rows, top_k, max_keep, padded_to, threshold, min_score,
        warps=size // 64, FMT=fmt, WIDTH=WIDTHS[fmt], WIDE=wide, LOCAL=mode != PROBIOU, SIZE=size,
    )  # fmt: skip
