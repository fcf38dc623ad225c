"""Overlap without the matrix."""

from boxwise.core.arrays import Array, Kind, as_arrays, broadcast_shapes, dense, dtype_name, spread, working_dtype
from boxwise.core.checks import real
from boxwise.core.formats import Formats
from boxwise.core.results import Assignment
from boxwise.ops.iou.api import pairing
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_NO_PROMOTION = 2.0


@public()
def assign(
    anchors: Kind,
    truths: Array,
    *,
    low: float,
    high: float,
    low_quality: float | None = None,
    valid: Array = None,
    fmt: Formats = None,
) -> Assignment[Kind]:
    """Return each anchor's best truth (..., N) and their IoU, for anchors (..., N, D) and truths (..., M, D).

    A match is -1, background, if IoU < `low` or there is no truth, and -2, ignored, if IoU < `high`. On ties the
    lower truth wins. With `low_quality`, every anchor that ties for a truth's best IoU, if that is above 0 and at least
    `low_quality`, keeps its own best truth whatever the thresholds. `valid` (..., M) marks the real truths of a padded
    batch. A truth that is not finite is left out; such an anchor is ignored, with IoU NaN. No matrix is stored.
    """
    anchors, truths, valid = as_arrays(anchors=anchors, truths=truths, valid=valid)
    how, dtype = pairing("anchors", anchors, "truths", truths, fmt), working_dtype(anchors, truths)
    if anchors.ndim < 2 or truths.ndim < 2:
        came = f"{tuple(anchors.shape)} and {tuple(truths.shape)}"
        raise ValueError(f"anchors and truths must have shapes (..., N, D) and (..., M, D), got {came}")
    if type(low_quality) is bool:
        raise TypeError(f"low_quality must be None or the least IoU to promote, such as 0.0, got {low_quality}")
    low = real("low", low, 0, 1)
    limits = (
        low,
        real("high", high, low, 1),
        _NO_PROMOTION if low_quality is None else real("low_quality", low_quality, 0, 1),
    )
    if valid is not None:
        each = tuple(truths.shape)[:-1]
        if valid.shape != each or (dtype_name(valid) != "bool" and 0 not in each):
            came = f"{dtype_name(valid)} of shape {tuple(valid.shape)}"
            raise ValueError(f"valid must be bool of shape {each}, one for each truth, got {came}")
    if anchors.ndim > 2:  # anchors that all images share are read in place
        lead: tuple[int, ...] = broadcast_shapes(anchors=anchors.shape[:-2], truths=truths.shape[:-2])
        anchors = spread(anchors, (*lead, *anchors.shape[-2:]), dtype)
        truths = spread(truths, (*lead, *truths.shape[-2:]), dtype)
    if valid is not None:
        valid = spread(valid, truths.shape[:-1], "bool")
    return Assignment(*call("assign.assign", dense(anchors, dtype), dense(truths, dtype), valid, *how, *limits))
