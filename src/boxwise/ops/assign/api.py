"""Anchors to truths by their IoU, with no matrix."""

from __future__ import annotations

from boxwise.core.arrays import (
    Array,
    Kind,
    broadcast_shapes,
    cast,
    dense_as,
    result_dtype,
    spread,
    working_dtype,
)
from boxwise.core.checks import check_valid, real
from boxwise.core.formats import Formats
from boxwise.core.results import Assignment
from boxwise.core.roles import Boxes, Data
from boxwise.geometry.shapes import pairing
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_NO_PROMOTION = 2.0


@operator(anchors=Boxes(), truths=Boxes(place=1), valid=Data(optional=True))
def assign(
    anchors: Kind,
    truths: Array,
    *,
    low: float,
    high: float,
    low_quality: float | None = None,
    valid: Array = None,
    fmt: Formats = None,
) -> Plan[Assignment[Kind]]:
    """Match each anchor to the truth that it overlaps most, without storing their matrix.

    Args:
        anchors: (..., N, D) boxes. One that is not finite is ignored, with an IoU of NaN.
        truths: (..., M, D') boxes. One that is not finite is left out. On ties the lower index wins.
        low: Below this IoU, or if there is no truth, an anchor is background.
        high: Below this IoU, it is ignored.
        low_quality: If given, every anchor that ties for a truth's best IoU keeps its own best truth whatever the
            thresholds, provided that this IoU is above 0 and at least `low_quality`.
        valid: (..., M) booleans that mark the real truths of a padded batch.
        fmt: One format, or a pair: that of the anchors, then that of the truths.

    Returns:
        `matches` (..., N): a truth's index, -1 for background or -2 for ignored. `iou` (..., N): each anchor's best.

    Example:
        >>> anchors = [[0, 0, 10, 10], [0, 0, 10, 8], [20, 0, 30, 10]]
        >>> boxwise.assign(anchors, [[0, 0, 10, 10]], low=0.4, high=0.9).matches
        array([ 0, -2, -1])
    """
    how = pairing(fmt, anchors=anchors, truths=truths)
    if anchors.ndim < 2 or truths.ndim < 2:
        came = f"{tuple(anchors.shape)} and {tuple(truths.shape)}"
        raise ValueError(f"anchors and truths must have shapes (..., N, D) and (..., M, D), got {came}")
    if type(low_quality) is bool:
        raise TypeError(f"low_quality must be None or the least IoU to promote, such as 0.0, got {low_quality}")
    low = real("low", low, 0, 1)
    least = _NO_PROMOTION if low_quality is None else real("low_quality", low_quality, 0, 1)
    limits = low, real("high", high, low, 1), least
    options = how + limits
    dtype, wanted = working_dtype(anchors, truths), result_dtype(anchors, truths)
    prepare_anchors, prepare_truths = dense_as(anchors, dtype), dense_as(truths, dtype)
    match, batched = kernel("assign.assign", anchors, truths), anchors.ndim > 2

    def run(anchors: Array, truths: Array, valid: Array) -> Assignment[Array]:
        if valid is not None:
            check_valid(valid, truths.shape[:-1], "truth")
        if batched:  # anchors that all images share are read in place
            lead: tuple[int, ...] = broadcast_shapes(anchors=anchors.shape[:-2], truths=truths.shape[:-2])
            anchors = spread(anchors, (*lead, *anchors.shape[-2:]), dtype)
            truths = spread(truths, (*lead, *truths.shape[-2:]), dtype)
        if valid is not None:
            valid = spread(valid, truths.shape[:-1], "bool")
        matches, best = match(prepare_anchors(anchors), prepare_truths(truths), valid, *options)
        return Assignment(matches, best if dtype == wanted else cast(best, wanted))

    return run
