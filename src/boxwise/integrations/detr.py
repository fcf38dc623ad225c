"""What the DETRs of several frameworks share: deformable attention, and matching against lists of truths."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

import boxwise
from boxwise.integrations.calls import Call, Samples

if TYPE_CHECKING:
    from torch import Tensor

SAMPLE_QUERIES, SAMPLE_COUNTS = 100, [90, 0, 110]
"""A sample has an image with fewer truths than queries, one with none, and one with more.

Truths compete for the queries, so that a small change in a cost changes some matches.
"""


def sample_boxes(samples: Samples, *shape: int, leaf: bool = False) -> Tensor:
    """`cxcywh` boxes in the unit square."""
    return samples.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], *shape, 4, leaf=leaf)


def sample_attention(samples: Samples, value: Tensor, weights: Tensor, levels: int) -> dict[str, Any]:
    """The arguments of a small attention with as many heads, channels, levels and points as the real one."""
    shapes = [(2 + level % 3, 5 - level % 3) for level in range(levels)]
    each = (2, 3, *weights.shape[2:])
    return {
        "value": samples.uniform(-0.5, 0.5, 2, sum(h * w for h, w in shapes), *value.shape[2:], leaf=True),
        "value_spatial_shapes": shapes,
        "sampling_locations": samples.uniform(-0.2, 1.2, *each, 2, leaf=True),
        "attention_weights": samples.uniform(0, 0.2, *each, leaf=True),
    }


@dataclass
class Attention(Call):
    """The points have the axes (levels, points), or one axis that the levels share equally."""

    value: Tensor
    value_spatial_shapes: Any
    sampling_locations: Tensor
    attention_weights: Tensor

    def case(self) -> Hashable | None:
        return len(self.value_spatial_shapes), self.attention_weights.ndim

    def sample(self, samples: Samples) -> Self:
        levels = len(self.value_spatial_shapes)
        return replace(self, **sample_attention(samples, self.value, self.attention_weights, levels))

    def run(self) -> Tensor:
        return boxwise.deform_attention(*self.arguments())


class Truths(NamedTuple):
    """The truths of a batch, padded to (B, M). `rows` is the place of each in the list of all, or -1."""

    boxes: Tensor
    classes: Tensor
    valid: Tensor
    rows: Tensor


def padded(boxes: Tensor, classes: Tensor, counts: Sequence[int]) -> Truths:
    """Split the list of all truths by image, with no wait for the GPU."""
    import torch

    if not 0 < sum(counts) == len(boxes) == len(classes):
        raise ValueError(f"the images have {sum(counts)} truths, for {len(boxes)} boxes and {len(classes)} classes")
    sizes, slots = np.array(counts)[:, None], np.arange(max(counts))
    rows = torch.from_numpy(np.where(slots < sizes, sizes.cumsum(0) - sizes + slots, -1))
    rows = rows.to(boxes.device, non_blocking=True)
    return Truths(boxes[rows], classes[rows], rows >= 0, rows)


def pairs_by_image(matches: Tensor, counts: Sequence[int], groups: int = 1) -> list[tuple[Tensor, Tensor]]:
    """Return (B, N) matches as SciPy would: each image's matched queries in order and their truths, on the host."""
    import torch

    found = matches.cpu().numpy()
    matched = found >= 0
    sizes = [groups * min(count, found.shape[1] // groups) for count in counts]
    if matched.sum(1).tolist() != sizes:
        raise ValueError("a class is out of range, or a cost is not finite")
    queries, truths = (torch.from_numpy(part).split(sizes) for part in (matched.nonzero()[1].copy(), found[matched]))
    return list(zip(queries, truths, strict=True))
