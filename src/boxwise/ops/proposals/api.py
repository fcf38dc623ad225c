"""From a region proposal network's raw output to proposals."""

import math
from collections.abc import Sequence
from typing import Any

from boxwise.core.arrays import (
    Array,
    Kind,
    as_arrays,
    cast,
    dense,
    detached,
    namespace,
    ranking_dtype,
    take_along,
    working_dtype,
)
from boxwise.core.checks import choice, real, whole
from boxwise.core.formats import CODES, OBB, WIDTHS, XYWH, Formats, split_formats
from boxwise.core.results import Proposals
from boxwise.core.sizes import image_sizes as checked_sizes
from boxwise.ops.boxes.api import convert
from boxwise.ops.boxes.api_coding import decode
from boxwise.ops.nms.api import nms_padded
from boxwise.runtime.declare import public
from boxwise.runtime.dispatch import call

_ON_ENVELOPE = {"box": False, "envelope": True}


@public()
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
) -> Proposals[Kind]:
    """Turn scores (B, N), deltas (B, N, D) and anchors (N, D), or lists of them with one entry a level, into proposals.

    Each level's best `pre_nms` anchors are decoded and clipped to `image_sizes`, (height, width) or (B, 2). Boxes with
    both sides above 0 and at least `min_size`, and score > `min_score`, go through NMS within their level, on the `box`
    or its upright `envelope`. Returns each image's best boxes (B, max_keep, D) and their scores, padded with zeros, and
    their counts (B). Half precision comes back as float32. The results have no gradient, and never wait for the GPU.
    """
    scores, deltas, anchors, counts = _joined(scores, deltas, anchors)
    on_envelope, least, xp = choice("nms_on", nms_on, _ON_ENVELOPE), real("min_size", min_size, 0), namespace(scores)
    dtype, score_dtype = working_dtype(deltas, anchors), working_dtype(scores)
    scores = dense(scores, ranking_dtype(scores))
    sizes, _ = checked_sizes("image_sizes", image_sizes, scores, scores.shape[0], dtype)
    chosen, levels = call("proposals.best_of_levels", scores, counts, whole("pre_nms", pre_nms))
    boxes = decode(
        dense(take_along(deltas, chosen), dtype), anchors[chosen],
        weights=weights, coder=coder, clip_to=image_sizes if sizes is None else sizes, fmt=fmt,
    )  # fmt: skip
    name = split_formats(fmt)[0] or split_formats(fmt)[1] or "xyxy"
    code = CODES[name]
    if boxes.shape[2] != WIDTHS[code]:
        raise ValueError(f"deltas must have shape (B, N, D), one box for each anchor, got {tuple(deltas.shape)}")
    sides = boxes[..., 2:4] - boxes[..., :2] if code < XYWH else boxes[..., 2:4]
    large = sides >= least if least else sides > 0  # nothing would suppress an empty box
    scores = xp.where(large.all(-1), take_along(scores, chosen), math.nan)
    candidates, name = (convert(boxes, name, "xyxy"), "xyxy") if on_envelope and code >= OBB else (boxes, name)
    kept, counts = nms_padded(candidates, scores, iou_threshold, max_keep, groups=levels, min_score=min_score, fmt=name)
    if not chosen.shape[1]:
        zeros = dense(kept * 0, dtype)
        return Proposals(xp.stack([zeros] * boxes.shape[2], -1), dense(zeros, score_dtype), counts)
    real_ones, kept = kept >= 0, kept.clip(min=0)
    boxes = xp.where(real_ones[..., None], take_along(boxes, kept), 0)
    return Proposals(boxes, cast(xp.where(real_ones, take_along(scores, kept), 0), score_dtype), counts)


def _as_levels(value: Any) -> list[Any]:
    """A list of arrays is one array a level; a list of lists of numbers is one array."""
    return list(value) if isinstance(value, (list, tuple)) and value and hasattr(value[0], "shape") else [value]


def _joined(scores: Any, deltas: Any, anchors: Any) -> tuple[Array, Array, Array, list[int]]:
    """Return the levels end to end, detached, and the number of anchors in each."""
    given = {"scores": _as_levels(scores), "deltas": _as_levels(deltas), "anchors": _as_levels(anchors)}
    count = len(given["scores"])
    if len(given["deltas"]) != count or len(given["anchors"]) != count:
        came = ", ".join(str(len(levels)) for levels in given.values())
        raise ValueError(f"scores, deltas and anchors must have the same number of levels, got {came}")
    arrays = as_arrays(**{f"{name}[{k}]": levels[k] for k in range(count) for name, levels in given.items()})
    if any(array is None for array in arrays):
        raise TypeError("scores, deltas and anchors must have an array on every level, got None")
    scores, deltas, anchors = arrays[::3], arrays[1::3], arrays[2::3]
    for k in range(count):
        s, d, a = scores[k].shape, deltas[k].shape, anchors[k].shape
        fits = (len(s), len(d), len(a)) == (2, 3, 2) and d[:2] == s and a[0] == s[1]
        if not (fits and (s[0], d[2], a[1]) == (scores[0].shape[0], deltas[0].shape[2], anchors[0].shape[1])):
            raise ValueError(
                "scores, deltas and anchors must have shapes (B, N), (B, N, D) and (N, D), with the same B "
                f"and D on every level, got {tuple(s)}, {tuple(d)} and {tuple(a)} on level {k}"
            )
    counts, xp = [level.shape[1] for level in scores], namespace(scores[0])
    scores, deltas, anchors = (
        detached(levels[0] if count == 1 else xp.concatenate(levels, axis))
        for levels, axis in ((scores, 1), (deltas, 1), (anchors, 0))
    )
    return scores, deltas, anchors, counts
