"""The score filter, the choice of classes and suppression in one call."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    cast,
    dense_as,
    detached,
    dtype_name,
    is_compiling,
    result_dtype,
    stored_dtype,
    working_dtype,
)
from boxwise.core.checks import choice, flag, real, whole
from boxwise.core.formats import WIDTHS
from boxwise.core.memory import LARGE, require
from boxwise.core.results import Detections
from boxwise.core.roles import Boxes, Data, Setting
from boxwise.geometry.shapes import pairing
from boxwise.ops.multiclass.formula import METHODS, logit
from boxwise.ops.nms.formula import MODES
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_MAX_SCORES = 2**30  # of an image: places are 32 bits inside the kernels


@operator(boxes=Boxes(), scores=Data(), max_keep=Setting(), top_k=Setting(), classes=Setting())
def multiclass_nms(
    boxes: Kind,
    scores: Array,
    *,
    iou_threshold: float = 0.5,
    min_score: float = 0.25,
    max_keep: int = 300,
    top_k: int | None = 30000,
    multi_label: bool = False,
    class_agnostic: bool = False,
    classes: Sequence[int] | Array | None = None,
    logits: bool = False,
    mode: str = "iou",
    method: str = "greedy",
    fmt: str | None = None,
) -> Plan[Detections[Kind]]:
    """Turn a head's boxes and class scores into detections: filter, rank and suppress. This never waits for the GPU.

    Args:
        boxes: (B, N, D) boxes, or (B, N, C, D) with one for each class. Those that are not finite are dropped.
        scores: (B, N, C) scores, with no column for the background. They are read in place, transposed or not.
            NaN counts as no score. On equal scores the lower index wins, and then the lower class.
        iou_threshold: A candidate goes if its overlap with a better one of its class is greater.
        min_score: Only greater scores make candidates. With `logits`, this is still a probability.
        max_keep: The most to keep of each image, over all classes.
        top_k: Only so many of an image's best candidates take part. None means all.
        multi_label: Whether a box is a candidate for each class that passes `min_score`, or only for its best.
        class_agnostic: Whether candidates of different classes suppress each other too.
        classes: The classes to keep. Without `multi_label`, a box whose best class is another is dropped.
        logits: Whether the scores still need a sigmoid.
        mode: The overlap, as in `nms`: `iou`, `ios` or `probiou`.
        method: In `greedy` only a kept box suppresses. In `fast`, which is YOLACT's, a suppressed box does too.
        fmt: The format of the boxes.

    Returns:
        `boxes` (B, max_keep, D), and their `scores`, `classes` and `indices` among the N, each (B, max_keep) and best
        first; and their `counts` (B,). The first two are padded with 0 and the next two with -1. None has a gradient.

    Example:
        >>> boxes = [[[0, 0, 10, 10], [0, 0, 10, 9], [0, 0, 10, 8]]]
        >>> found = boxwise.multiclass_nms(boxes, [[[0.8, 0.1], [0.9, 0.3], [0.2, 0.6]]], max_keep=3)
        >>> found.indices, found.classes, found.counts
        (array([[ 1,  2, -1]]), array([[ 0,  1, -1]]), array([2]))
    """
    code, _, shape_code, wide = pairing(fmt, boxes=boxes)
    if boxes.ndim not in (3, 4) or scores.ndim != 3:
        raise ValueError(_misfit(boxes, scores))
    threshold, least = real("iou_threshold", iou_threshold, 0, 1), real("min_score", min_score)
    multi_label, class_agnostic = flag("multi_label", multi_label), flag("class_agnostic", class_agnostic)
    measure, how, logits = choice("mode", mode, MODES), choice("method", method, METHODS), flag("logits", logits)
    least = logit(least) if logits else least
    (of_boxes, boxes_as), (of_scores, scores_as) = _as_floats(boxes), _as_floats(scores)
    box_type = stored_dtype(boxes)
    score_type = dtype_name(scores) if dtype_name(scores) in HALVES else result_dtype(scores)
    as_given, per_class, eager = (boxes_as, scores_as) == (box_type, score_type), boxes.ndim == 4, not is_compiling()
    slot_bytes = WIDTHS[code] * boxes.dtype.itemsize + scores.dtype.itemsize + 16
    suppress = kernel("multiclass.multiclass_nms", boxes, scores, differentiable=False)

    def run(boxes: Array, scores: Array, max_keep: int, top_k: int | None, classes: Any) -> Detections[Array]:
        (batch, total, class_count), sizes = scores.shape, boxes.shape
        if sizes[0] != batch or sizes[1] != total or (per_class and sizes[2] != class_count):
            raise ValueError(_misfit(boxes, scores))
        if eager and total * class_count > _MAX_SCORES:
            raise ValueError(
                f"scores must hold at most {_MAX_SCORES:,} scores an image, got shape {tuple(scores.shape)}"
            )
        most = _MAX_SCORES if top_k is None else min(whole("top_k", top_k), _MAX_SCORES)
        length = whole("max_keep", max_keep)
        if eager and (slots := (batch or 1) * length) > LARGE:
            require(f"The detections for max_keep={length}", slots * slot_bytes, boxes)
        found = suppress(
            of_boxes(boxes), of_scores(scores), None if classes is None else _listed(classes), code, shape_code, wide,
            threshold, least, most, length, multi_label, class_agnostic, logits, measure, how,
        )  # fmt: skip
        if as_given:
            return Detections(*found)
        return Detections(cast(found[0], box_type), cast(found[1], score_type), *found[2:])

    return run


def _misfit(boxes: Array, scores: Array) -> str:
    came = f"{tuple(boxes.shape)} and {tuple(scores.shape)}"
    return f"boxes must have shape (B, N, D) or (B, N, C, D), and scores (B, N, C), got {came}"


def _as_floats(like: Array) -> tuple[Callable[[Array], Array], str]:
    """The way to an array that kernels read, and its type. They take floats at any strides; NumPy has no bfloat16."""
    name = dtype_name(like)
    if name in ("float16", "float32", "float64") or (name == "bfloat16" and like.is_cuda):
        return detached, name
    return dense_as(like, working_dtype(like), detach=True), working_dtype(like)


def _listed(classes: Any) -> list[int]:
    if getattr(classes, "ndim", None) != 1 and not isinstance(classes, (list, tuple, range)):
        raise TypeError(f"classes must be a sequence of integers, got {reprlib.repr(classes)}")
    return [min(whole("classes", label), _MAX_SCORES) for label in classes]
