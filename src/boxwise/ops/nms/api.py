"""Non-maximum suppression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    cast,
    dense_as,
    dtype_name,
    indices_as,
    is_compiling,
    result_dtype,
    working_dtype,
)
from boxwise.core.checks import choice, positive, real, whole
from boxwise.core.memory import LARGE, require
from boxwise.core.results import Kept, Rescored
from boxwise.core.roles import Boxes, Data, Setting
from boxwise.geometry.shapes import pairing
from boxwise.ops.nms.formula import METHODS, MODES
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_MAX_BOXES = 2**31 - 1  # ranks are 32 bits inside the kernels
_CANDIDATES: dict[str, Any] = {"boxes": Boxes(), "scores": Data(), "groups": Data(optional=True), "max_keep": Setting()}


@operator(**_CANDIDATES, top_k=Setting())
def nms(
    boxes: Kind,
    scores: Array,
    iou_threshold: float,
    *,
    groups: Array = None,
    min_score: float | None = None,
    top_k: int | None = None,
    max_keep: int | None = None,
    mode: str = "iou",
    fmt: str | None = None,
) -> Plan[Kind]:
    """Suppress each box that overlaps a better one that is kept. On the GPU this waits once, for the count.

    Args:
        boxes: (N, D) boxes. Those that are not finite are dropped.
        scores: (N,) scores. On equal scores the lower index wins, and a box whose score is NaN is dropped.
        iou_threshold: A box goes if its overlap with a kept one is greater.
        groups: One integer per box. Boxes in different groups never suppress each other.
        min_score: Only boxes with a greater score take part.
        top_k: Only so many of the best take part.
        max_keep: The most to keep, over all groups.
        mode: The overlap, as in `iou`: `iou`, `ios` (the share of the smaller box) or `probiou`.
        fmt: The format of the boxes.

    Returns:
        The int64 indices of the kept boxes, best first.

    Example:
        >>> boxwise.nms([[0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 10]], [0.8, 0.9, 0.7], 0.5)
        array([1, 2])
    """
    prepare, shape = _plan_candidates(boxes, scores, groups, fmt, batched=False, detach=True)
    options = shape + thresholds(iou_threshold, min_score)
    code = choice("mode", mode, MODES)
    nms_kernel = kernel("nms.nms", boxes, scores, differentiable=False)

    def run(boxes: Array, scores: Array, groups: Array, top_k: int | None, max_keep: int | None) -> Array:
        boxes, scores, groups, total = prepare(boxes, scores, groups)
        top_k, max_keep = _at_most("top_k", top_k, total), _at_most("max_keep", max_keep, total)
        return nms_kernel(boxes, scores, groups, *options, top_k, max_keep, code)

    return run


@operator(**_CANDIDATES, top_k=Setting())
def nms_padded(
    boxes: Kind,
    scores: Array,
    iou_threshold: float,
    max_keep: int,
    *,
    groups: Array = None,
    min_score: float | None = None,
    top_k: int | None = None,
    mode: str = "iou",
    fmt: str | None = None,
) -> Plan[Kept[Kind]]:
    """Run `nms` on each image of a batch, with a result of fixed size. This never waits for the GPU.

    Args:
        boxes: (B, N, D) boxes.
        scores: (B, N) scores. To pad the input, give the spare boxes NaN.
        iou_threshold: As in `nms`.
        max_keep: The most to keep of each image.
        groups: (B, N) integers, as in `nms`.
        min_score: As in `nms`.
        top_k: As in `nms`, for each image.
        mode: As in `nms`.
        fmt: The format of the boxes.

    Returns:
        `indices` (B, max_keep), best first and padded with -1, and their `counts` (B,).

    Example:
        >>> boxwise.nms_padded([[[0, 0, 10, 10], [0, 0, 10, 8]]], [[0.8, 0.9]], 0.5, 3)
        Kept(indices=array([[ 1, -1, -1]]), counts=array([1]))
    """
    prepare, shape = _plan_candidates(boxes, scores, groups, fmt, batched=True, detach=True)
    options = shape + thresholds(iou_threshold, min_score)
    code = choice("mode", mode, MODES)
    nms_kernel = kernel("nms.nms_padded", boxes, scores, differentiable=False)

    def run(boxes: Array, scores: Array, max_keep: int, groups: Array, top_k: int | None) -> Kept[Array]:
        boxes, scores, groups, total = prepare(boxes, scores, groups)
        top_k, max_keep = _at_most("top_k", top_k, total), padded_length(max_keep, boxes)
        return Kept(*nms_kernel(boxes, scores, groups, *options, top_k, max_keep, code))

    return run


@operator(**_CANDIDATES)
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
) -> Plan[Rescored[Kind]]:
    """Keep the best box and lower the scores of those that it overlaps, over and over.

    Args:
        boxes: (N, D) boxes. Ties and bad values are as in `nms`.
        scores: (N,) scores.
        method: `gaussian` multiplies a score by exp(−IoU² / `sigma`), and `linear` by 1 − IoU.
        sigma: The width of the Gaussian.
        iou_threshold: `linear` acts only where the IoU is greater.
        min_score: A box takes part while its score is greater. This is at least 0.
        groups: One integer per box. Boxes in different groups leave each other alone.
        max_keep: The most to keep, which ends the work early.
        fmt: The format of the boxes.

    Returns:
        The `indices` of the kept boxes and their final `scores`, best first.

    Example:
        >>> boxwise.soft_nms([[0, 0, 10, 10], [0, 0, 10, 5]], [0.9, 0.8], method="linear")
        Rescored(indices=array([0, 1]), scores=array([0.9, 0.4]))
    """
    prepare, shape = _plan_candidates(boxes, scores, groups, fmt, batched=False, detach=False)
    decay = choice("method", method, METHODS), positive("sigma", sigma)
    limits = real("iou_threshold", iou_threshold, 0, 1), real("min_score", min_score, 0)
    options = shape + decay + limits
    nms_kernel, dtype = kernel("nms.soft.soft_nms", boxes, scores), working_dtype(scores)
    wanted = dtype_name(scores) if dtype_name(scores) in HALVES else result_dtype(scores)

    def run(boxes: Array, scores: Array, groups: Array, max_keep: int | None) -> Rescored[Array]:
        boxes, scores, groups, total = prepare(boxes, scores, groups)
        indices, final = nms_kernel(boxes, scores, groups, *options, _at_most("max_keep", max_keep, total))
        return Rescored(indices, final if dtype == wanted else cast(final, wanted))

    return run


def _plan_candidates(
    boxes: Array, scores: Array, groups: Array, fmt: str | None, batched: bool, detach: bool
) -> tuple[Plan[tuple[Array, Array, Array, int]], tuple[int, int, bool]]:
    """Return the way to checked boxes, scores, groups and their count; and the format, shape code and `wide`."""
    code, _, shape_code, wide = pairing(fmt, boxes=boxes)
    if boxes.ndim != 2 + batched:
        allowed = "(B, N, D); for one image use nms" if batched else "(N, D); for a batch use nms_padded"
        raise ValueError(f"boxes must have shape {allowed}. Got {tuple(boxes.shape)}")
    prepare_boxes = dense_as(boxes, working_dtype(boxes), detach=detach)
    prepare_scores, prepare_groups = (
        dense_as(scores, working_dtype(scores), detach=detach),
        indices_as("groups", groups),
    )
    eager = not is_compiling()

    def prepare(boxes: Array, scores: Array, groups: Array) -> tuple[Array, Array, Array, int]:
        lead = tuple(boxes.shape)[:-1]
        if eager and lead[-1] > _MAX_BOXES:
            raise ValueError(f"boxes must hold at most {_MAX_BOXES:,} boxes an image, got {lead[-1]:,}")
        if scores.shape != lead or (groups is not None and groups.shape != lead):
            name, values = ("scores", scores) if scores.shape != lead else ("groups", groups)
            raise ValueError(f"{name} must have shape {lead}, one for each box, got {tuple(values.shape)}")
        return prepare_boxes(boxes), prepare_scores(scores), prepare_groups(groups), lead[-1]

    return prepare, (code, shape_code, wide)


def thresholds(iou_threshold: float, min_score: float | None) -> tuple[float, float]:
    """Both as the greedy kernels take them."""
    return real("iou_threshold", iou_threshold, 0, 1), math.nan if min_score is None else real("min_score", min_score)


def padded_length(max_keep: int, batch: Array) -> int:
    """Return `max_keep`, once it is known that memory can hold so many indices for each image of `batch`."""
    length = whole("max_keep", max_keep)
    if (type(batch) is np.ndarray or not is_compiling()) and (slots := (batch.shape[0] or 1) * length) > LARGE:
        require(f"The indices for max_keep={length}", 8 * slots, batch)
    return length


def _at_most(name: str, limit: int | None, total: int) -> int:
    return total if limit is None else min(whole(name, limit), total)
