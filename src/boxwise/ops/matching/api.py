"""One-to-one matching at the least total cost."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

from boxwise.core.arrays import (
    Array,
    Kind,
    broadcast_shapes,
    dense_as,
    indices_as,
    spread,
    working_dtype,
)
from boxwise.core.checks import check_labels, check_valid, choice, flag, real, several
from boxwise.core.formats import WIDTHS, Formats
from boxwise.core.roles import Boxes, Data
from boxwise.geometry.shapes import pairing
from boxwise.ops.iou.api import LOSS_MODES
from boxwise.ops.matching.formula import NO_LIMIT
from boxwise.ops.matching.formula_costs import CLASS_COSTS
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_LARGEST = sys.float_info.max


@operator(cost=Data(), valid=Data(optional=True))
def linear_assignment(cost: Kind, *, valid: Array = None, max_cost: float | None = None) -> Plan[Kind]:
    """Match rows to columns, one to one: as many pairs as can be, at the least total cost.

    Args:
        cost: (..., N, M) costs. A pair whose cost is NaN or infinite is never matched.
        valid: (..., M) booleans that mark the real columns of a padded batch. Its leading axes broadcast to those
            of `cost`.
        max_cost: If given, the pairs minimise the sum of (cost − `max_cost`), however few they are. So none costs
            more than this. It is the `cost_limit` of `lap.lapjv`.

    Returns:
        (..., N) indices: each row's column, or -1.

    Example:
        >>> boxwise.linear_assignment([[1.0, 2.0], [2.0, 9.0], [7.0, 8.0]])
        array([ 1,  0, -1])
        >>> boxwise.linear_assignment([[1.0, 2.0], [2.0, 9.0], [7.0, 8.0]], max_cost=1.5)
        array([ 0, -1, -1])
    """
    limit = NO_LIMIT if max_cost is None else min(real("max_cost", max_cost), NO_LIMIT)
    prepare = dense_as(cost, working_dtype(cost), detach=True)
    solve = kernel("matching.linear_assignment", cost, valid, differentiable=False)

    def run(cost: Array, valid: Array) -> Array:
        if cost.ndim < 2:
            if tuple(cost.shape) != (0,):
                raise ValueError(f"cost must have shape (..., N, M), got {tuple(cost.shape)}")
            cost = cost.reshape(0, 0)
        return solve(prepare(cost), None if valid is None else _column_masks(valid, cost), limit)

    return run


@operator(boxes=Boxes(), scores=Data(), truths=Boxes(place=1), classes=Data(), valid=Data(optional=True))
def assign_hungarian(
    boxes: Kind,
    scores: Array,
    truths: Array,
    classes: Array,
    *,
    valid: Array = None,
    logits: bool = False,
    weights: Sequence[float] = (2, 5, 2),
    mode: str = "giou",
    class_cost: str = "focal",
    alpha: float = 0.25,
    gamma: float = 2.0,
    eps: float = 1e-8,
    l1_weights: Sequence[float] | None = None,
    nan_cost: float | None = None,
    fmt: Formats = None,
) -> Plan[Kind]:
    """Give each truth one query, so that the total of their class, L1 and overlap costs is least, as DETR does.

    Args:
        boxes: (..., N, D) predicted boxes, one for each query.
        scores: (..., N, C) probabilities of the classes.
        truths: (..., M, D) boxes. Their leading axes broadcast with those of `boxes`, so one call serves all the
            layers of a decoder.
        classes: (..., M) integers. A truth whose class is not in [0, C) is never matched.
        valid: (..., M) booleans that mark the real truths of a padded batch.
        logits: Whether `scores` are logits: of a sigmoid for `focal`, and of a softmax for `softmax`.
        weights: The factors of the class cost, of the L1 distance between the boxes' numbers, and of 1 − overlap.
        mode: The overlap, as in `iou_loss`.
        class_cost: `focal` is the focal loss of the truth's class as a positive, less that as a negative (Deformable
            DETR and later). `softmax` is minus its probability (the first DETR).
        alpha: The weight of the positive in `focal`.
        gamma: The exponent in `focal`.
        eps: What `focal` adds to a probability before it takes the logarithm. MMDetection's is 1e-12.
        l1_weights: D factors, one for each number of a box, such as 1 / width for an x in pixels. The default is 1.
        nan_cost: The cost of a pair whose own is NaN or infinite. By default such a pair is never matched.
        fmt: The format of both `boxes` and `truths`.

    Returns:
        (..., N) indices: each query's truth, or -1. With more truths than queries, the dearest stay unmatched.

    Example:
        >>> boxes = [[0.2, 0.2, 0.1, 0.1], [0.5, 0.5, 0.4, 0.4], [0.7, 0.7, 0.2, 0.2]]
        >>> scores = [[0.8, 0.1], [0.3, 0.3], [0.1, 0.6]]
        >>> truths = [[0.7, 0.6, 0.2, 0.2], [0.2, 0.2, 0.1, 0.2]]
        >>> boxwise.assign_hungarian(boxes, scores, truths, [1, 0], fmt="cxcywh")
        array([ 1, -1,  0])
    """
    box_fmt, truth_fmt, shape_code, wide = pairing(fmt, boxes=boxes, truths=truths)
    if box_fmt != truth_fmt:
        raise ValueError(f"boxes and truths must have one format, since L1 compares their numbers, got fmt={fmt!r}")
    if boxes.ndim < 2 or truths.ndim < 2:
        came = f"{tuple(boxes.shape)} and {tuple(truths.shape)}"
        raise ValueError(f"boxes and truths must have shapes (..., N, D) and (..., M, D), got {came}")
    width, padding = WIDTHS[box_fmt], (0.0,) * (max(WIDTHS) - WIDTHS[box_fmt])
    per_number = (1,) * width if l1_weights is None else l1_weights
    options = (
        box_fmt, shape_code, wide, choice("mode", mode, LOSS_MODES),
        choice("class_cost", class_cost, CLASS_COSTS), flag("logits", logits),
        _factors("weights", weights, 3, "for the class, L1 and overlap costs"),
        _factors("l1_weights", per_number, width, "one for each number of a box") + padding,
        (real("alpha", alpha, 0, 1), real("gamma", gamma, 0, _LARGEST), real("eps", eps, 0, 1)),
        math.inf if nan_cost is None else real("nan_cost", nan_cost),
    )  # fmt: skip
    dtype, flat_scores = working_dtype(boxes, scores, truths), scores.ndim == 1
    has_lead = boxes.ndim > 2 or truths.ndim > 2
    prepare_boxes, prepare_scores = dense_as(boxes, dtype, detach=True), dense_as(scores, dtype, detach=True)
    prepare_truths, prepare_classes = dense_as(truths, dtype, detach=True), indices_as("classes", classes)
    match = kernel("matching.hungarian.assign_hungarian", boxes, scores, truths, classes, valid, differentiable=False)

    def run(boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array) -> Array:
        if flat_scores and scores.shape[0] == 0:
            scores = scores.reshape(0, 0)
        check_labels(boxes, scores, truths, classes, valid)
        boxes, scores = prepare_boxes(boxes), prepare_scores(scores)
        truths, classes = prepare_truths(truths), prepare_classes(classes)
        if has_lead and boxes.shape[:-2] != truths.shape[:-2]:
            boxes, scores, truths, classes = _broadcast(boxes, scores, truths, classes, dtype)
        if valid is not None:
            valid = spread(valid, classes.shape, "bool")
        return match(boxes, scores, truths, classes, valid, *options)

    return run


def _factors(name: str, values: Sequence[float], count: int, purpose: str) -> tuple[float, ...]:
    return tuple([real(name, value, -_LARGEST, _LARGEST) for value in several(name, values, count, purpose)])


def _repeated(own: tuple[int, ...], lead: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes that an array needs for a kernel, which repeats it along any that it lacks in front."""
    return own if own == lead[len(lead) - len(own) :] else lead


def _column_masks(valid: Array, cost: Array) -> Array:
    own, lead, columns = tuple(valid.shape[:-1]), tuple(cost.shape[:-2]), cost.shape[-1]
    fits = valid.shape[-1:] == (columns,) and broadcast_shapes(valid=own, cost=lead) == lead
    check_valid(valid, (*lead, columns), "column", fits)
    return spread(valid, (*_repeated(own, lead), columns), "bool")


def _broadcast(boxes: Array, scores: Array, truths: Array, classes: Array, dtype: str) -> tuple[Array, ...]:
    lead = broadcast_shapes(boxes=tuple(boxes.shape[:-2]), truths=tuple(truths.shape[:-2]))
    boxes, scores = spread(boxes, (*lead, *boxes.shape[-2:]), dtype), spread(scores, (*lead, *scores.shape[-2:]), dtype)
    truths = spread(truths, (*_repeated(tuple(truths.shape[:-2]), lead), *truths.shape[-2:]), dtype)
    return boxes, scores, truths, spread(classes, truths.shape[:-1], "int64")
