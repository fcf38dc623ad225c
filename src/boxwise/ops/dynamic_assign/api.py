"""Points to truths by what a network predicts at each, with no matrix of truths × points."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    cast,
    dense_as,
    detached,
    dtype_name,
    indices_as,
    is_tensor,
    namespace,
    result_dtype,
    working_dtype,
)
from boxwise.core.checks import check_labels, choice, flag, real, whole
from boxwise.core.formats import Formats
from boxwise.core.results import Alignment, Assignment
from boxwise.core.roles import Boxes, Data
from boxwise.geometry.overlap import MODES
from boxwise.geometry.shapes import QUADS, pairing
from boxwise.ops.dynamic_assign.formula_simota import COSTS, RTMDET, YOLOX
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_MOST_PICKS = 128
_LARGEST = 1e30  # of an option that meets float32
_MODES = {name: MODES[name] for name in ("iou", "giou", "diou", "ciou", "probiou")}
_CLOSED = {"inside": True, "outside": False}
_TOP_K, _RADIUS = {YOLOX: 10, RTMDET: 13}, {YOLOX: 2.5, RTMDET: 3.0}


class _Inputs(NamedTuple):
    """What a plan knows of the arrays that both assigners take."""

    formats: tuple[int, int, int]
    """The codes of the boxes' format, the truths' and their shape."""
    dtype: str
    prepare: Callable[..., tuple[Array, ...]]
    """Checks their sizes, and gives them as kernels take them: in a batch."""
    finish: Callable[[Array, Array], Any]
    """Makes the result of what a kernel gave."""


def _scores_as(like: Array, dtype: str) -> Callable[[Array], Array]:
    """Kernels read floats in place, whatever their strides. NumPy has no bfloat16, so that goes as int16."""
    name = dtype_name(like)
    if name not in (*HALVES, "float32", "float64"):
        return dense_as(like, dtype, detach=True)
    if name == "bfloat16" and not like.is_cuda:
        return lambda scores: scores.detach().view(namespace(scores).int16)
    return detached if is_tensor(like) else np.asarray


def _one_each(name: str, array: Array, wanted: tuple[int, ...], others: str) -> ValueError:
    return ValueError(f"{name} must have shape {wanted}, one for each of {others}, got {tuple(array.shape)}")


def _pack(result: type, parts: tuple[Array, Array]) -> Any:
    return result(*parts)


def _inputs(
    points: Array, boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array, fmt: Formats, result: type
) -> _Inputs:
    box_fmt, truth_fmt, shape_code, wide = pairing(fmt, boxes=boxes, truths=truths)
    if shape_code == QUADS:
        raise ValueError("boxes and truths must be upright or rotated, got quads; convert them to 'obb' first")
    if boxes.ndim not in (2, 3) or truths.ndim != boxes.ndim:
        came = f"{tuple(boxes.shape)} and {tuple(truths.shape)}"
        raise ValueError(f"boxes and truths must have shapes (B, A, D) and (B, M, D), or both lack B, got {came}")
    dtype, wanted = "float64" if wide else working_dtype(boxes, truths), result_dtype(boxes, truths)
    of_points, of_boxes, of_truths = [dense_as(array, dtype, detach=True) for array in (points, boxes, truths)]
    of_scores, of_classes, batched = _scores_as(scores, dtype), indices_as("classes", classes), boxes.ndim == 3
    of_valid: Any = None if valid is None else dense_as(valid, "bool")
    pack: Any = _pack if is_tensor(boxes) else tuple.__new__  # the same in half the time, where nothing traces it

    def prepare(
        points: Array, boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array
    ) -> tuple[Array, ...]:
        shape = boxes.shape
        if points.shape != (shape[-2], 2):
            raise _one_each("points", points, (shape[-2], 2), "boxes")
        if batched and shape[0] != truths.shape[0]:
            raise ValueError(f"boxes and truths must have as many images, got {shape[0]} and {truths.shape[0]}")
        check_labels(boxes, scores, truths, classes, valid)
        if valid is not None:
            valid = of_valid(valid) if batched else of_valid(valid)[None]
        boxes, scores, truths, classes = of_boxes(boxes), of_scores(scores), of_truths(truths), of_classes(classes)
        if batched:
            return of_points(points), boxes, scores, truths, classes, valid
        return of_points(points), boxes[None], scores[None], truths[None], classes[None], valid

    def finish(matches: Array, values: Array) -> Any:
        values = values if dtype == wanted else cast(values, wanted)
        return pack(result, (matches, values) if batched else (matches[0], values[0]))

    return _Inputs((box_fmt, truth_fmt, shape_code), dtype, prepare, finish)


def _count(name: str, value: Any) -> int:
    count = whole(name, value, 1)
    if count > _MOST_PICKS:
        raise ValueError(f"{name} must be at most {_MOST_PICKS}, got {reprlib.repr(count)}")
    return count


@operator(points=Data(), boxes=Boxes(), scores=Data(), truths=Boxes(place=1), classes=Data(), valid=Data(optional=True))
def assign_task_aligned(
    points: Kind,
    boxes: Array,
    scores: Array,
    truths: Array,
    classes: Array,
    *,
    valid: Array = None,
    top_k: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    min_side: float = 0.0,
    max_matches: int | None = None,
    mode: str = "iou",
    logits: bool = False,
    outline: str = "inside",
    fmt: Formats = None,
) -> Plan[Alignment[Kind]]:
    """Give each truth the points inside it whose predictions are best, as TOOD and YOLOv8 and later do.

    A truth picks its `top_k` points by the metric score ** alpha × overlap ** beta, but none whose metric is 0 or NaN.
    A point that is picked twice goes to the truth of highest overlap among all that hold it.

    Args:
        points: (A, 2) x and y, shared by all images.
        boxes: (B, A, D) upright or rotated boxes, predicted at the points. For one image, all arrays may lack B.
        scores: (B, A, C) probabilities. They are read in place, at any strides and in any precision.
        truths: (B, M, D') boxes. One that is not finite, or has a negative side, is left out.
        classes: (B, M) integers. A truth whose class is not in [0, C) is left out.
        valid: (B, M) booleans that mark the real truths of a padded batch.
        top_k: How many points a truth picks, at most 128.
        alpha: The exponent of the score.
        beta: The exponent of the overlap, which is first clamped at 0.
        min_side: A truth's sides are raised to this when it is asked whether it holds a point.
        max_matches: If given, a truth ends with no more points than this, those of highest metric. At most 128.
        mode: The overlap: "iou", "giou", "diou", "ciou" or "probiou".
        logits: Whether the scores still need a sigmoid.
        outline: Whether a point on a truth's outline is "inside" or "outside".
        fmt: One format, or a pair: that of the boxes, then that of the truths.

    Returns:
        `matches` (B, A): a truth's index, or -1 for background. `quality` (B, A): the target score of the truth's
        class, which is the metric scaled so that a truth's best equals its best overlap; 0 for background.

    Example:
        >>> points, boxes = [[2, 2], [6, 2], [20, 2]], [[0, 0, 8, 3], [4, 0, 8, 4], [16, 0, 24, 4]]
        >>> found = boxwise.assign_task_aligned(points, boxes, [[0.5]] * 3, [[0, 0, 8, 4]], [0], top_k=1)
        >>> found.matches, found.quality.round(2)
        (array([ 0, -1, -1]), array([0.75, 0.  , 0.  ]))
    """
    inputs: _Inputs = _inputs(points, boxes, scores, truths, classes, valid, fmt, Alignment)
    prepare, finish = inputs.prepare, inputs.finish
    options = (
        *inputs.formats, choice("mode", mode, _MODES), flag("logits", logits), choice("outline", outline, _CLOSED),
        _count("top_k", top_k), 0 if max_matches is None else _count("max_matches", max_matches),
        real("alpha", alpha, 0, _LARGEST), real("beta", beta, 0, _LARGEST), real("min_side", min_side, 0, _LARGEST),
    )  # fmt: skip
    match = kernel("dynamic_assign.aligned.assign_task_aligned", points, boxes, scores, truths, differentiable=False)

    def run(points: Array, boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array) -> Any:
        matches, quality = match(*prepare(points, boxes, scores, truths, classes, valid) + options)
        return finish(matches, quality)

    return run


@operator(
    points=Data(), strides=Data(), boxes=Boxes(), scores=Data(), truths=Boxes(place=1), classes=Data(),
    valid=Data(optional=True),
)  # fmt: skip
def assign_simota(
    points: Kind,
    strides: Array,
    boxes: Array,
    scores: Array,
    truths: Array,
    classes: Array,
    *,
    valid: Array = None,
    logits: bool = False,
    cost: str = "rtmdet",
    top_k: int | None = None,
    radius: float | None = None,
    iou_weight: float = 3.0,
    class_weight: float = 1.0,
    margin: float = 0.0,
    outline: str = "outside",
    fmt: Formats = None,
) -> Plan[Assignment[Kind]]:
    """Give each truth as many of its cheapest points as its best IoUs add up to, as YOLOX and RTMDet do.

    The candidates are the points inside any truth of the image, and for "yolox" also those near the centre of any.
    A point that is picked twice goes to the truth for which it costs least.

    Args:
        points: (A, 2) x and y, shared by all images.
        strides: (A,) the stride of each point's level. A point is no candidate unless this is above 0.
        boxes: (B, A, D) upright or rotated boxes, predicted at the points. For one image, all arrays may lack B.
        scores: (B, A, C) probabilities. They are read in place, at any strides and in any precision. A point with a
            NaN among them, or with a box that is not finite, is no candidate.
        truths: (B, M, D') boxes. One that is not finite, or has a negative side, is left out.
        classes: (B, M) integers. A truth whose class is not in [0, C) is left out.
        valid: (B, M) booleans that mark the real truths of a padded batch.
        logits: Whether the scores still need a sigmoid.
        cost: "rtmdet", with soft labels and a soft prior on the centre, or "yolox".
        top_k: How many IoUs are added up, at most 128. By default 13 for "rtmdet" and 10 for "yolox".
        radius: That of the prior on the centre, in strides. By default 3 for "rtmdet" and 2.5 for "yolox".
        iou_weight: The weight of −log(IoU) in the cost.
        class_weight: The weight of the class term.
        margin: A truth holds the points up to so far beyond its sides. It may be negative.
        outline: Whether a point on that outline is "inside" or "outside".
        fmt: One format, or a pair: that of the boxes, then that of the truths.

    Returns:
        `matches` (B, A): a truth's index, or -1 for background. `iou` (B, A): that of the point's box with its truth;
        0 for background.

    Example:
        >>> points, boxes = [[2, 2], [6, 2], [20, 2]], [[0, 0, 8, 3], [4, 0, 8, 4], [16, 0, 24, 4]]
        >>> boxwise.assign_simota(points, [4] * 3, boxes, [[0.5]] * 3, [[0, 0, 8, 4]], [0])
        Assignment(matches=array([ 0, -1, -1]), iou=array([0.75, 0.  , 0.  ]))
    """
    inputs: _Inputs = _inputs(points, boxes, scores, truths, classes, valid, fmt, Assignment)
    prepare, finish = inputs.prepare, inputs.finish
    code, of_strides = choice("cost", cost, COSTS), dense_as(strides, inputs.dtype, detach=True)
    options = (
        *inputs.formats, code, flag("logits", logits), choice("outline", outline, _CLOSED),
        _TOP_K[code] if top_k is None else _count("top_k", top_k),
        _RADIUS[code] if radius is None else real("radius", radius, 0, _LARGEST),
        real("iou_weight", iou_weight, 0, _LARGEST), real("class_weight", class_weight, 0, _LARGEST),
        real("margin", margin, -_LARGEST, _LARGEST),
    )  # fmt: skip
    match = kernel("dynamic_assign.simota.assign_simota", points, strides, boxes, scores, truths, differentiable=False)

    def run(
        points: Array, strides: Array, boxes: Array, scores: Array, truths: Array, classes: Array, valid: Array
    ) -> Any:
        points, boxes, scores, truths, classes, valid = prepare(points, boxes, scores, truths, classes, valid)
        if strides.shape != (points.shape[0],):
            raise _one_each("strides", strides, (points.shape[0],), "points")
        matches, ious = match(points, of_strides(strides), boxes, scores, truths, classes, valid, *options)
        return finish(matches, ious)

    return run
