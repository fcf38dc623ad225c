"""How much boxes overlap."""

import numpy as np

from boxwise.core.arrays import Array, Kind, as_arrays, broadcast_shapes, cast, dense, namespace, spread, working_dtype
from boxwise.core.checks import choice, flag, positive
from boxwise.core.formats import Formats, format_of, split_formats
from boxwise.geometry.overlap import MODES
from boxwise.geometry.shapes import PAIRINGS, SOLIDS
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_FORMS = {"linear": False, "log": True}
_REDUCTIONS = dict.fromkeys(("mean", "sum", "none"))

Pairing = tuple[int, int, int, bool]
"""The formats of two sets of boxes, their common shape, and whether to compute in float64."""


def pairing(a_name: str, a: Array, b_name: str, b: Array, fmt: Formats) -> Pairing:
    """Check two sets of boxes against `fmt`, and say how the kernels are to pair them."""
    first, second = split_formats(fmt)
    return PAIRINGS[format_of(a_name, a, first)][format_of(b_name, b, second)]


@public()
def iou(a: Kind, b: Array, *, mode: str = "iou", paired: bool = False, fmt: Formats = None) -> Kind:
    """Return the overlap (..., N, M) of boxes (..., N, D) and (..., M, D), or (..., N) if they are `paired`.

    `mode` is `iou`, `iof` (the share of a), `giou`, `diou` or `ciou`; the last three enclose both shapes with their
    upright envelope. Leading axes broadcast. A box with a side of zero or less overlaps nothing; one with NaN or
    infinity gives NaN. Half precision comes back as float32.
    """
    a, b = as_arrays(a=a, b=b)
    return _overlap(a, b, pairing("a", a, "b", b, fmt), mode, paired)


@public()
def iou3d(a: Kind, b: Array, *, mode: str = "iou", paired: bool = False) -> Kind:
    """Return `iou` by volume for `box3d` boxes: x, y, z of the centre, dx, dy, dz, and yaw in radians.

    `giou`, `diou` and `ciou` enclose in all three dimensions; `ciou` compares the aspect of the footprints.
    """
    a, b = as_arrays(a=a, b=b)
    a_fmt, b_fmt, _, wide = pairing("a", a, "b", b, "box3d")
    return _overlap(a, b, (a_fmt, b_fmt, SOLIDS, wide), mode, paired)


@public()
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
) -> Kind:
    """Return the loss of paired (..., N, D) boxes: 1 - overlap, or for `form="log"` -log(max(overlap, `eps`)).

    `mode` is `iou`'s. `weight` is (..., N); a row of weight 0 adds exactly 0 to the loss and to the gradient, even
    if it is NaN. `reduction` is `mean` (over the rows, not the weights; 0 if there are none), `sum` or `none`.
    """
    pred, target, weight = as_arrays(pred=pred, target=target, weight=weight)
    logarithmic, least = choice("form", form, _FORMS), positive("eps", eps)
    choice("reduction", reduction, _REDUCTIONS)
    how = pairing("pred", pred, "target", target, fmt)
    lead, xp = broadcast_shapes(pred=pred.shape[:-1], target=target.shape[:-1]), namespace(pred)
    overlap = _overlap(pred, target, how, mode, paired=True)
    if weight is not None:
        if broadcast_shapes(weight=weight.shape, pred=lead) != lead:
            raise ValueError(f"weight must have shape {lead}, one for each pair, got {tuple(weight.shape)}")
        overlap = xp.where(weight == 0, 1, overlap)
    loss = -xp.log(overlap.clip(min=least)) if logarithmic else 1 - overlap
    if weight is not None:
        loss = loss * cast(weight, working_dtype(pred, target))
    if reduction == "none":
        return loss
    if type(pred) is np.ndarray:  # `mean` alone takes as long as the rest of a small call
        return np.add.reduce(loss, None) / (max(loss.size, 1) if reduction == "mean" else 1)
    return loss.mean() if reduction == "mean" and 0 not in lead else loss.sum()


def _overlap(a: Array, b: Array, how: Pairing, mode: str, paired: bool) -> Array:
    code, dtype = choice("mode", mode, MODES), working_dtype(a, b)
    if flag("paired", paired):
        if a.shape != b.shape:
            lead = broadcast_shapes(a=a.shape[:-1], b=b.shape[:-1])
            a, b = spread(a, (*lead, a.shape[-1]), dtype), spread(b, (*lead, b.shape[-1]), dtype)
    elif a.ndim != 2 or b.ndim != 2:
        if a.ndim < 2 or b.ndim < 2:
            came = f"{tuple(a.shape)}, {tuple(b.shape)}"
            raise ValueError(f"a and b must have shapes (..., N, D) and (..., M, D), got {came}")
        lead = broadcast_shapes(a=a.shape[:-2], b=b.shape[:-2])
        a, b = spread(a, (*lead, *a.shape[-2:]), dtype), spread(b, (*lead, *b.shape[-2:]), dtype)
    return call("iou.iou_paired" if paired else "iou.iou_matrix", dense(a, dtype), dense(b, dtype), *how, code)
