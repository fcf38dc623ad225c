"""How much boxes overlap."""

from __future__ import annotations

import numpy as np

from boxwise.core.arrays import (
    Array,
    Kind,
    broadcast_shapes,
    cast,
    dense_as,
    namespace,
    result_dtype,
    spread,
    then_cast,
    working_dtype,
)
from boxwise.core.checks import choice, flag, positive
from boxwise.core.formats import Formats
from boxwise.core.roles import Boxes, Data
from boxwise.geometry.overlap import MODES
from boxwise.geometry.shapes import SOLIDS, Pairing, pairing
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_FORMS = {"linear": False, "log": True}
LOSS_MODES = {name: code for name, code in MODES.items() if name != "intersection"}
_REDUCTIONS = dict.fromkeys(("mean", "sum", "none"))
_SOLIDS = Boxes(implied=lambda given: "box3d")


@operator(a=Boxes(), b=Boxes(place=1))
def iou(a: Kind, b: Array, *, mode: str = "iou", paired: bool = False, fmt: Formats = None) -> Plan[Kind]:
    """Measure the overlap of each box of one set with each of another.

    Args:
        a: (..., N, D) boxes.
        b: (..., M, D') boxes. Their leading axes broadcast with those of `a`.
        mode: `iou`; `iof` (the share of a box of `a`); `ios` (the share of the smaller box); `intersection` (its area);
            `giou`, `diou` or `ciou`; or `probiou`, which compares Gaussians.
        paired: Whether to compare each box only with the one at its own place.
        fmt: One format, or a pair: that of `a`, then that of `b`.

    Returns:
        The (..., N, M) overlaps, or (..., N) if `paired`. A box with a side of zero or less overlaps nothing, and one
        with NaN or infinity gives NaN. Half precision gives float32.

    Example:
        >>> boxwise.iou([[0, 0, 10, 10]], [[0, 0, 10, 8], [20, 0, 30, 10]])
        array([[0.8, 0. ]])
    """
    return _plan_overlap(a, b, pairing(fmt, a=a, b=b), mode, paired)


@operator(a=_SOLIDS, b=_SOLIDS)
def iou3d(a: Kind, b: Array, *, mode: str = "iou", paired: bool = False) -> Plan[Kind]:
    """Measure the overlap of boxes in space, by volume.

    Args:
        a: (..., N, 7) `box3d` boxes: x, y, z of the centre, dx, dy, dz, and the yaw in radians.
        b: (..., M, 7) likewise.
        mode: As in `iou`, in three dimensions: `intersection` is a volume. `ciou` compares the footprints' aspects.
        paired: As in `iou`.

    Returns:
        The (..., N, M) overlaps, or (..., N) if `paired`.

    Example:
        >>> boxwise.iou3d([[0, 0, 0, 4, 2, 2, 0]], [[0, 0, 0.5, 4, 2, 2, 0]])
        array([[0.6]])
    """
    a_fmt, b_fmt, _, wide = pairing("box3d", a=a, b=b)
    return _plan_overlap(a, b, Pairing(a_fmt, b_fmt, SOLIDS, wide), mode, paired)


@operator(pred=Boxes(), target=Boxes(place=1), weight=Data(optional=True))
def iou_loss(
    pred: Kind,
    target: Array,
    *,
    mode: str = "iou",
    form: str = "linear",
    weight: Array = None,
    eps: float = 1e-6,
    reduction: str = "mean",
    fmt: Formats = None,
) -> Plan[Kind]:
    """Compute the overlap loss of predicted boxes against their targets.

    Args:
        pred: (..., N, D) boxes.
        target: (..., N, D') boxes, one for each of `pred`.
        mode: As in `iou`, except for `intersection`, which is no share.
        form: `linear` is 1 − overlap, and `log` is −log(max(overlap, `eps`)).
        weight: (..., N) factors. A row of weight 0 adds exactly 0 to the loss and its gradient, even if it is NaN.
        eps: The least overlap that `log` sees.
        reduction: `mean` (over the rows, not the weights; 0 if there are none), `sum` or `none`.
        fmt: One format, or a pair: that of `pred`, then that of `target`.

    Returns:
        One number, or (..., N) losses for `none`.

    Example:
        >>> float(boxwise.iou_loss([[0, 0, 10, 10]], [[0, 0, 10, 7.5]]))
        0.25
    """
    logarithmic, least = choice("form", form, _FORMS), positive("eps", eps)
    choice("reduction", reduction, _REDUCTIONS)
    choice("mode", mode, LOSS_MODES)
    how = pairing(fmt, pred=pred, target=target)
    overlap_of = _plan_overlap(pred, target, how, mode, True, ("pred", "target"))
    xp, dtype = namespace(pred), result_dtype(pred, target)

    def run(pred: Array, target: Array, weight: Array) -> Array:
        overlap = overlap_of(pred, target)
        if weight is not None:
            lead = tuple(overlap.shape)
            if broadcast_shapes(weight=weight.shape, pred=lead) != lead:
                raise ValueError(f"weight must have shape {lead}, one for each pair, got {tuple(weight.shape)}")
            overlap = xp.where(weight == 0, 1, overlap)
        loss = -xp.log(overlap.clip(min=least)) if logarithmic else 1 - overlap
        if weight is not None:
            loss = loss * cast(weight, dtype)
        if reduction == "none":
            return loss
        if xp is np:  # `mean` alone takes as long as the rest of a small call
            return np.add.reduce(loss, None) / (max(loss.size, 1) if reduction == "mean" else 1)
        return loss.mean() if reduction == "mean" and 0 not in loss.shape else loss.sum()

    return run


def _plan_overlap(
    a: Array, b: Array, how: Pairing, mode: str, paired: bool, names: tuple[str, str] = ("a", "b")
) -> Plan[Array]:
    code, dtype, (a_fmt, b_fmt, shape_code, wide) = choice("mode", mode, MODES), working_dtype(a, b), how
    own_axes = 1 if flag("paired", paired) else 2
    if a.ndim < own_axes or b.ndim < own_axes:
        came = f"{tuple(a.shape)}, {tuple(b.shape)}"
        raise ValueError(f"a and b must have shapes (..., N, D) and (..., M, D), got {came}")
    has_lead = a.ndim > own_axes or b.ndim > own_axes
    prepare_a, prepare_b = dense_as(a, dtype), dense_as(b, dtype)
    overlap = kernel("iou.iou_paired" if paired else "iou.iou_matrix", a, b)

    def run(a: Array, b: Array) -> Array:
        if has_lead and a.shape[:-own_axes] != b.shape[:-own_axes]:
            lead = broadcast_shapes(**{names[0]: a.shape[:-own_axes], names[1]: b.shape[:-own_axes]})
            a, b = spread(a, (*lead, *a.shape[-own_axes:]), dtype), spread(b, (*lead, *b.shape[-own_axes:]), dtype)
        return overlap(prepare_a(a), prepare_b(b), a_fmt, b_fmt, shape_code, wide, code)

    return then_cast(run, dtype, result_dtype(a, b))
