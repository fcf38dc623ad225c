"""The best anchors of each level."""

import math

import torch
from torch import Tensor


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
