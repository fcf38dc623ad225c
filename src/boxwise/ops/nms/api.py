"""Non-maximum suppression."""

import math

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    as_array,
    as_arrays,
    as_indices,
    as_stored,
    cast,
    dense,
    detached,
    is_compiling,
    ranking_dtype,
    working_dtype,
)
from boxwise.core.checks import choice, positive, real, whole
from boxwise.core.formats import format_of
from boxwise.core.memory import LARGE, require
from boxwise.core.results import Kept, Rescored
from boxwise.geometry.shapes import PAIRINGS
from boxwise.ops.nms.formula import METHODS
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_MAX_BOXES = 2**31 - 1  # ranks are 32 bits inside the kernels


@public()
def nms(
    boxes: Kind,
    scores: Array,
    iou_threshold: float,
    *,
    groups: Array = None,
    min_score: float | None = None,
    top_k: int | None = None,
    max_keep: int | None = None,
    fmt: str | None = None,
) -> Kind:
    """Return the indices of the (N, D) boxes that greedy suppression keeps, in falling order of their (N) scores.

    Of the boxes with score > `min_score`, the best `top_k` take part. A box goes if a kept one of its own group has
    IoU > `iou_threshold` with it; on equal scores the lower index wins. `max_keep` counts across groups.
    NaN scores and boxes that are not finite are dropped first. On the GPU this waits once, for the count.
    """
    boxes, scores, groups, *how = _candidates(boxes, scores, groups, fmt, batched=False)
    total = boxes.shape[0]
    limits = _limits(iou_threshold, min_score, top_k, total)
    return call(
        "nms.nms", detached(boxes), detached(scores), groups, *how, *limits, _at_most("max_keep", max_keep, total)
    )


@public()
def nms_padded(
    boxes: Kind,
    scores: Array,
    iou_threshold: float,
    max_keep: int,
    *,
    groups: Array = None,
    min_score: float | None = None,
    top_k: int | None = None,
    fmt: str | None = None,
) -> Kept[Kind]:
    """Run `nms` on each image of (B, N, D) boxes. Returns indices (B, max_keep) padded with -1, and counts (B).

    It never waits for the GPU. To pad the input, give the spare boxes NaN scores.
    """
    boxes, scores, groups, *how = _candidates(boxes, scores, groups, fmt, batched=True)
    limits = *_limits(iou_threshold, min_score, top_k, boxes.shape[1]), whole("max_keep", max_keep)
    if not is_compiling() and (slots := max(boxes.shape[0], 1) * limits[3]) > LARGE:
        require(f"The indices for max_keep={max_keep}", 8 * slots, boxes)
    return Kept(*call("nms.nms_padded", detached(boxes), detached(scores), groups, *how, *limits))


@public()
def soft_nms(
    boxes: Kind,
    scores: Array,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    min_score: float = 1e-3,
    groups: Array = None,
    max_keep: int | None = None,
    fmt: str | None = None,
) -> Rescored[Kind]:
    """Keep the best box and lower the scores of its group, over and over. Returns indices and final scores, best first.

    `gaussian` multiplies a score by exp(-IoU² / `sigma`); `linear` by 1 - IoU, where IoU > `iou_threshold`.
    A box takes part while its score > `min_score`, which is at least 0. Ties and bad values are as in `nms`.
    """
    candidates = _candidates(boxes, scores, groups, fmt, batched=False)
    options = (
        choice("method", method, METHODS),
        positive("sigma", sigma),
        real("iou_threshold", iou_threshold, 0, 1),
        real("min_score", min_score, 0),
        _at_most("max_keep", max_keep, candidates[0].shape[0]),
    )
    indices, final = call("nms.soft.soft_nms", *candidates, *options)
    given = as_array("scores", scores)
    return Rescored(indices, as_stored(cast(final, working_dtype(given)), given))


def _candidates(
    boxes: Array, scores: Array, groups: Array, fmt: str | None, batched: bool
) -> tuple[Array, Array, Array, int, int, bool]:
    """Return boxes, scores and groups, then the format, the shape and whether to use float64."""
    boxes, scores, groups = as_arrays(boxes=boxes, scores=scores, groups=groups)
    code, lead = format_of("boxes", boxes, fmt), tuple(boxes.shape)[:-1]
    if len(lead) != 1 + batched:
        allowed = "(B, N, D); for one image use nms" if batched else "(N, D); for a batch use nms_padded"
        raise ValueError(f"boxes must have shape {allowed}. Got {tuple(boxes.shape)}")
    if (type(boxes) is np.ndarray or not is_compiling()) and lead[-1] > _MAX_BOXES:
        raise ValueError(f"boxes must hold at most {_MAX_BOXES:,} boxes an image, got {lead[-1]:,}")
    if scores is None or scores.shape != lead or (groups is not None and groups.shape != lead):
        name, values = ("scores", scores) if scores is None or scores.shape != lead else ("groups", groups)
        came = None if values is None else tuple(values.shape)
        raise ValueError(f"{name} must have shape {lead}, one for each box, got {came}")
    boxes, scores = dense(boxes, working_dtype(boxes)), dense(scores, ranking_dtype(scores))
    groups = None if groups is None else as_indices("groups", groups)
    return boxes, scores, groups, code, *PAIRINGS[code][code][2:]


def _limits(iou_threshold: float, min_score: float | None, top_k: int | None, total: int) -> tuple[float, float, int]:
    least = math.nan if min_score is None else real("min_score", min_score)
    return real("iou_threshold", iou_threshold, 0, 1), least, _at_most("top_k", top_k, total)


def _at_most(name: str, limit: int | None, total: int) -> int:
    return total if limit is None else min(whole(name, limit), total)
