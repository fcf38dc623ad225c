"""From a region proposal network's raw output to proposals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from boxwise.core.arrays import (
    Array,
    Kind,
    cast,
    dense_as,
    detached,
    is_compiling,
    is_tensor,
    namespace,
    result_dtype,
    take_along,
    working_dtype,
)
from boxwise.core.checks import choice, real, whole
from boxwise.core.formats import NAMES, OBB, WIDTHS, XYXY, Formats
from boxwise.core.results import Proposals
from boxwise.core.roles import Boxes, Data, Setting
from boxwise.geometry.shapes import common_shape
from boxwise.ops.boxes.api import convert
from boxwise.ops.boxes.api_coding import ANCHORS, MAX_LOG_SCALE, plan_decoding
from boxwise.ops.nms.api import padded_length, thresholds
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.dispatch import kernel

_ON_ENVELOPE = {"box": False, "envelope": True}


@operator(
    scores=Data(levels=1), deltas=Boxes(levels=1, quads=False), anchors=replace(ANCHORS, levels=1),
    image_sizes=Setting(), pre_nms=Setting(), max_keep=Setting(),
)  # fmt: skip
def propose(
    scores: Kind | Sequence[Kind],
    deltas: Array | Sequence[Array],
    anchors: Array | Sequence[Array],
    image_sizes: Any,
    *,
    pre_nms: int = 2000,
    max_keep: int = 1000,
    iou_threshold: float = 0.7,
    min_size: float = 0.0,
    min_score: float | None = None,
    nms_on: str = "box",
    weights: Sequence[float] | None = None,
    coder: str = "image",
    fmt: Formats = None,
) -> Plan[Proposals[Kind]]:
    """Turn the raw output of a region proposal network into proposals. This never waits for the GPU.

    Args:
        scores: (B, N) scores, or a list of them with one entry for each level of a pyramid.
        deltas: (B, N, D) deltas, or a list likewise.
        anchors: (N, D') anchors, or a list likewise.
        image_sizes: The (height, width) to which boxes are clipped, or (B, 2) of them.
        pre_nms: So many of each level's best anchors are decoded.
        max_keep: The most proposals of an image.
        iou_threshold: That of NMS, which acts within each level.
        min_size: A box is dropped unless both sides are above 0 and at least this.
        min_score: A box is dropped unless its score is greater.
        nms_on: Whether NMS compares each `box` or its upright `envelope`.
        weights: As in `decode`.
        coder: As in `decode`.
        fmt: One format, or a pair: that of the boxes, then that of the anchors.

    Returns:
        Each image's best `boxes` (B, max_keep, D) and their `scores`, padded with zeros, and their `counts` (B,).
        They have no gradient. Half precision gives float32.

    Example:
        >>> anchors, deltas = [[0, 0, 10, 10], [0, 0, 10, 9], [30, 0, 50, 10]], np.zeros((1, 3, 4))
        >>> boxwise.propose([[0.9, 0.8, 0.7]], deltas, anchors, (40, 40), max_keep=2).boxes
        array([[[ 0.,  0., 10., 10.],
                [30.,  0., 40., 10.]]])
    """
    if image_sizes is None:
        raise TypeError("image_sizes must be (height, width) or (B, 2), got None")
    all_scores, all_deltas, all_anchors, _ = _joined(scores, deltas, anchors)
    coding = weights, coder, False, "le90", MAX_LOG_SCALE
    decode, code = plan_decoding(detached(all_deltas), detached(all_anchors), *coding, "image_sizes", fmt)
    on_envelope, least = choice("nms_on", nms_on, _ON_ENVELOPE) and code >= OBB, real("min_size", min_size, 0)
    compared = XYXY if on_envelope else code
    nms_options = compared, common_shape(compared, compared), False, *thresholds(iou_threshold, min_score)
    ranked_as, scored_as = working_dtype(all_scores), result_dtype(all_scores)
    prepare_scores, eager = dense_as(all_scores, ranked_as, detach=True), not is_compiling()
    tracked = is_tensor(all_deltas) and (all_deltas.requires_grad or all_anchors.requires_grad)
    best_of_levels, screen, nms_padded, take_kept = (
        kernel(name, all_scores, all_deltas, differentiable=False)
        for name in ("proposals.best_of_levels", "proposals.screen", "nms.nms_padded", "proposals.take_kept")
    )

    def run(scores: Any, deltas: Any, anchors: Any, image_sizes: Any, pre_nms: int, max_keep: int) -> Proposals[Array]:
        scores, deltas, anchors, counts = _joined(scores, deltas, anchors)
        scores, levels, limit = prepare_scores(scores), None, whole("pre_nms", pre_nms)
        if tracked:
            deltas, anchors = detached(deltas), detached(anchors)
        if not (eager and len(counts) == 1 and counts[0] <= limit):  # or else there is nothing to choose
            chosen, levels = best_of_levels(scores, counts, limit)
            scores, deltas = take_along(scores, chosen), take_along(deltas, chosen)
            anchors = anchors[chosen] if is_tensor(anchors) else anchors.take(chosen, 0)  # NumPy is slow to index
        boxes = decode(deltas, anchors, image_sizes)
        if boxes.shape[2] != WIDTHS[code]:
            raise ValueError(f"deltas must have shape (B, N, D), one box for each anchor, got {tuple(deltas.shape)}")
        scores = screen(boxes, scores, code, least)
        candidates = convert(boxes, NAMES[code], "xyxy") if on_envelope else boxes
        kept, counts = nms_padded(
            candidates, scores, levels, *nms_options, boxes.shape[1], padded_length(max_keep, boxes)
        )
        boxes, scores = take_kept(boxes, scores, kept)
        return Proposals(boxes, scores if ranked_as == scored_as else cast(scores, scored_as), counts)

    return run


def _joined(scores: Any, deltas: Any, anchors: Any) -> tuple[Array, Array, Array, list[int]]:
    """Return the levels end to end, and the number of anchors in each."""
    scores, deltas, anchors = _as_levels(scores), _as_levels(deltas), _as_levels(anchors)
    if not len(scores) == len(deltas) == len(anchors):
        came = f"{len(scores)}, {len(deltas)}, {len(anchors)}"
        raise ValueError(f"scores, deltas and anchors must have the same number of levels, got {came}")
    counts = []
    for level in range(len(scores)):
        s, d, a = scores[level].shape, deltas[level].shape, anchors[level].shape
        fits = len(s) == len(a) == 2 and len(d) == 3 and d[0] == s[0] and d[1] == s[1] == a[0]
        if not fits or (level and (s[0], d[2], a[1]) != (scores[0].shape[0], deltas[0].shape[2], anchors[0].shape[1])):
            raise ValueError(
                "scores, deltas and anchors must have shapes (B, N), (B, N, D) and (N, D), with the same B "
                f"and D on every level, got {tuple(s)}, {tuple(d)} and {tuple(a)} on level {level}"
            )
        counts.append(s[1])
    if len(counts) == 1:
        return scores[0], deltas[0], anchors[0], counts
    join = namespace(scores[0]).concatenate
    return join(scores, 1), join(deltas, 1), join(anchors, 0), counts


def _as_levels(value: Any) -> Sequence[Array]:
    return value if type(value) in (list, tuple) else (value,)
