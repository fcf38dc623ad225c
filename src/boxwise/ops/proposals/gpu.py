"""Choose the best anchors of each level, screen their boxes, and take those that are kept."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.proposals.formula import screened
from boxwise.runtime.triton.compiler import Float, Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row, write_row

_BOXES = 128


def best_of_levels(scores: Tensor, counts: list[int], limit: int) -> tuple[Tensor, Tensor]:
    """See `boxwise.ops.proposals.cpu.best_of_levels`. Two stable sorts serve all images and levels, and settle ties."""
    (batch, total), levels = scores.shape, len(counts)
    runs = torch.arange(
        batch * levels, dtype=torch.int16 if batch * levels < 2**15 else torch.int64, device=scores.device
    )
    each = runs.view(batch, levels, 1).unbind(1)
    run_of = torch.cat([run.expand(batch, count) for run, count in zip(each, counts, strict=True)], 1).view(-1)
    by_score = (0.0 - scores).nan_to_num_(math.inf, math.inf, -math.inf).view(-1).argsort(stable=True)
    order = by_score[run_of[by_score].argsort(stable=True)].view(batch, total)
    best = torch.cat([level[:, :limit] for level in order.split(counts, 1)], 1)
    return best % max(total, 1), run_of[best].long() % levels


def _screen(
    boxes: Pointer, scores: Pointer, out: Pointer, total: Int, min_size: Float, FMT: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    row, score = read_row(boxes, i, i < total, WIDTH), tl.load(scores + i, i < total, 0.0)
    tl.store(out + i, screened(score, row, FMT, min_size), i < total)


def screen(boxes: Tensor, scores: Tensor, fmt: int, min_size: float) -> Tensor:
    """See `boxwise.ops.proposals.cpu.screen`."""
    out, total = torch.empty_like(scores), scores.numel()
    compiled(_screen)(blocks(total, _BOXES), boxes, scores, out, total, min_size, FMT=fmt, WIDTH=boxes.shape[2])
    return out


def _take_kept(
    kept: Pointer, boxes: Pointer, scores: Pointer, out: Pointer, out_scores: Pointer,
    total: Int, count: Int, length: Int, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    i = tl.load(kept + place, place < total, -1)
    at = place // length * count + i
    write_row(out, place, place < total, read_row(boxes, at, i >= 0, WIDTH), WIDTH)
    tl.store(out_scores + place, tl.load(scores + at, i >= 0, 0.0), place < total)


def take_kept(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """See `boxwise.ops.proposals.cpu.take_kept`."""
    (batch, count, width), length = boxes.shape, kept.shape[1]
    out, out_scores, total = boxes.new_empty((batch, length, width)), scores.new_empty((batch, length)), batch * length
    compiled(_take_kept)(blocks(total, _BOXES), kept, boxes, scores, out, out_scores, total, count, length, WIDTH=width)
    return out, out_scores
