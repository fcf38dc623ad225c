"""Caffe2's detection operators: inputs by position, and its options, with their defaults, by keyword.

Upright boxes are x1, y1, x2, y2. Rotated ones are cx, cy, w, h and degrees, counter-clockwise on screen.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import boxwise
from boxwise.compat import _transform
from boxwise.compat._common import grown
from boxwise.core.arrays import (
    Array,
    as_array,
    as_arrays,
    beside,
    cast,
    dense,
    detached,
    namespace,
    take_along,
    working_dtype,
)
from boxwise.core.checks import choice, positive, real, whole
from boxwise.runtime.dispatch import kernel

__all__ = ["bbox_transform", "box_with_nms_limit", "generate_proposals"]

_SOFT_METHODS = {"linear": "linear", "gaussian": "gaussian"}


class Transformed(NamedTuple):
    boxes: Array
    batch_splits: Array


class Proposals(NamedTuple):
    rois: Array
    rois_probs: Array


class Detections(NamedTuple):
    scores: Array
    boxes: Array
    classes: Array
    batch_splits: Array
    keeps: Array
    keeps_size: Array


def _rules(plus_one: bool, bounded: bool, low: float, high: float, clip_angle: float) -> _transform.Rules:
    bounds = _transform.angle_bounds(bounded, low, high)
    return _transform.Rules(int(bool(plus_one)), bounds, real("clip_angle_thresh", clip_angle))


def _limit(name: str, value: int) -> int | None:
    """To Caffe2, a limit of zero or less is none."""
    return max(whole(name, value, -(2**63)), 0) or None


def _for_overlap(boxes: Array, plus_one: bool) -> tuple[Array, str]:
    return (grown(boxes, int(bool(plus_one))), "xyxy") if boxes.shape[-1] == 4 else (boxes, "obb_deg_ccw")


def bbox_transform(
    rois: Array, deltas: Array, im_info: Array, *, weights: Any = (1.0, 1.0, 1.0, 1.0), apply_scale: bool = True,
    rotated: bool = False, angle_bound_on: bool = True, angle_bound_lo: float = -90, angle_bound_hi: float = 90,
    clip_angle_thresh: float = 1.0, legacy_plus_one: bool = True,
) -> Transformed:  # fmt: skip
    """Apply deltas to rois, and clip the boxes to their images.

    Args:
        rois: (R, 1 + D) boxes after their image's number, in any order. (R, D) will do for one image.
        deltas: (R, K·D) deltas, for each of K classes. The delta of an angle is in radians.
        im_info: (B, 3) rows of height, width and scale. Each roi is first divided by its image's scale.
        weights: What the deltas of x, y, w and h are divided by.
        apply_scale: Whether to multiply the results by the scale again.
        rotated: Whether D is 5 rather than 4.
        angle_bound_on: Whether to move an angle outside the bounds towards them, once, by the distance between them.
        angle_bound_lo: The lower bound, in degrees.
        angle_bound_hi: The upper bound, a positive multiple of 180 above the lower.
        clip_angle_thresh: A rotated box is clipped only if its angle is at most this many degrees from 0.
        legacy_plus_one: Whether a side counts both of its end pixels.

    Returns:
        The (R, K·D) `boxes`, and `batch_splits`, the float32 count of each image's rois.

    Example:
        >>> from boxwise.compat.caffe2 import bbox_transform
        >>> bbox_transform(np.float32([[0, 10, 10, 29, 29]]), np.float32([[0.5, 0, 0, 0]]), np.float32([[64, 36, 1]]))
        Transformed(boxes=array([[20., 10., 35., 29.]], dtype=float32), batch_splits=array([1.], dtype=float32))
    """
    rules = _rules(legacy_plus_one, angle_bound_on, angle_bound_lo, angle_bound_hi, clip_angle_thresh)
    boxes, counts = _transform.bbox_transform(rois, deltas, im_info, weights, apply_scale, 5 if rotated else 4, rules)
    return Transformed(boxes, cast(counts, "float32"))


def generate_proposals(
    scores: Array, bbox_deltas: Array, im_info: Array, anchors: Array, *, spatial_scale: float = 1 / 16,
    pre_nms_topN: int = 6000, post_nms_topN: int = 300, nms_thresh: float = 0.7, min_size: float = 16,
    angle_bound_on: bool = True, angle_bound_lo: float = -90, angle_bound_hi: float = 90,
    clip_angle_thresh: float = 1.0, legacy_plus_one: bool = True,
) -> Proposals:  # fmt: skip
    """Turn the output of a region proposal network into proposals: decode, clip, filter and suppress.

    Args:
        scores: (B, A, H, W) scores, one for each anchor at each cell.
        bbox_deltas: (B, A·D, H, W) deltas.
        im_info: (B, 3) rows of height, width and scale.
        anchors: The (A, D) anchors of the first cell. D is 4 for upright boxes, and 5 for rotated ones.
        spatial_scale: One over the stride of the cells.
        pre_nms_topN: How many of an image's best anchors to decode. Zero or less takes all.
        post_nms_topN: The most proposals for an image. Zero or less sets no limit.
        nms_thresh: A kept box suppresses those whose IoU with it is greater.
        min_size: A box is dropped if a side is less than this times its image's scale.
        angle_bound_on: As in `bbox_transform`.
        angle_bound_lo: As in `bbox_transform`.
        angle_bound_hi: As in `bbox_transform`.
        clip_angle_thresh: As in `bbox_transform`.
        legacy_plus_one: As in `bbox_transform`.

    Returns:
        The (n, 1 + D) `rois`, with the image's number first, and their scores `rois_probs`, by image and then by
        falling score.

    Example:
        >>> from boxwise.compat.caffe2 import generate_proposals
        >>> scores, deltas = np.float32([[[[0.25, 0.75]]]]), np.zeros((1, 4, 1, 2), np.float32)
        >>> rois, _ = generate_proposals(scores, deltas, np.float32([[16, 32, 1]]), np.float32([[0, 0, 15, 15]]))
        >>> rois.tolist()
        [[0.0, 16.0, 0.0, 31.0, 15.0], [0.0, 0.0, 0.0, 15.0, 15.0]]
    """
    arrays = as_arrays(scores=scores, bbox_deltas=bbox_deltas, im_info=im_info, anchors=anchors)
    scores, bbox_deltas, im_info, anchors = map(detached, arrays)
    _transform.check_im_info(im_info)
    _check_maps(scores, bbox_deltas, anchors, len(im_info))
    rules = _rules(legacy_plus_one, angle_bound_on, angle_bound_lo, angle_bound_hi, clip_angle_thresh)
    xp, dtype, total = namespace(scores), working_dtype(bbox_deltas, anchors), math.prod(scores.shape[1:])
    stride, im_info = 1 / positive("spatial_scale", spatial_scale), dense(im_info, dtype)

    scores = dense(scores, working_dtype(scores)).reshape(len(scores), total)
    best_of_levels = kernel("proposals.best_of_levels", scores)
    chosen, _ = best_of_levels(scores, [total], _limit("pre_nms_topN", pre_nms_topN) or total)
    anchors, deltas = _anchors_and_deltas(chosen, dense(anchors, dtype), bbox_deltas, stride)
    boxes = _transform.decoded(anchors, deltas, (1, 1, 1, 1), rules)
    boxes = _transform.clipped(boxes, xp.trunc(im_info[:, :2]), rules)

    candidates, fmt = _for_overlap(boxes, legacy_plus_one)
    centred = boxwise.convert(candidates, "xyxy", "cxcywh") if fmt == "xyxy" else boxes
    large = (centred[..., 2:4] >= real("min_size", min_size) * im_info[:, None, 2:]).all(-1)
    wanted = large & (centred[..., 0] < im_info[:, 1:2]) & (centred[..., 1] < im_info[:, :1])
    scores = xp.where(wanted, take_along(scores, chosen), math.nan)
    most = min(_limit("post_nms_topN", post_nms_topN) or total, chosen.shape[1])
    kept = boxwise.nms_padded(candidates, scores, real("nms_thresh", nms_thresh, 0, 1), most, fmt=fmt).indices
    image, place = xp.where(kept >= 0)
    kept = kept[image, place]
    return Proposals(xp.concatenate([cast(image, dtype)[:, None], boxes[image, kept]], 1), scores[image, kept])


def _check_maps(scores: Array, bbox_deltas: Array, anchors: Array, batch: int) -> None:
    if anchors.ndim != 2 or anchors.shape[1] not in (4, 5):
        raise ValueError(f"anchors must have shape (A, 4) or (A, 5), got {tuple(anchors.shape)}")
    per_cell, width = anchors.shape
    if scores.ndim != 4 or scores.shape[:2] != (batch, per_cell):
        raise ValueError(f"scores must have shape ({batch}, {per_cell}, H, W), got {tuple(scores.shape)}")
    if bbox_deltas.shape != (shape := (batch, per_cell * width, *scores.shape[2:])):
        raise ValueError(f"bbox_deltas must have shape {shape}, got {tuple(bbox_deltas.shape)}")


def _anchors_and_deltas(chosen: Array, anchors: Array, bbox_deltas: Array, stride: float) -> tuple[Array, Array]:
    """For (B, n) flat indices into (A, H, W), return the anchors, moved to their cells, and the deltas."""
    xp, dtype = namespace(anchors), working_dtype(anchors)
    (per_cell, width), (batch, _, rows, columns) = anchors.shape, bbox_deltas.shape
    cells = rows * columns
    anchor, cell = chosen // max(cells, 1), chosen % max(cells, 1)
    x, y = cast(cell % max(columns, 1), dtype) * stride, cast(cell // max(columns, 1), dtype) * stride
    shift = xp.stack([x, y, x, y] if width == 4 else [x, y, 0 * x, 0 * x, 0 * x], -1)
    images = xp.arange(batch, device=anchors.device)[:, None]
    return anchors[anchor] + shift, bbox_deltas.reshape(batch, per_cell, width, cells)[images, anchor, :, cell]


def box_with_nms_limit(
    scores: Array, boxes: Array, batch_splits: Any = None, *, score_thresh: float = 0.05, nms: float = 0.3,
    detections_per_im: int = 100, soft_nms_enabled: bool = False, soft_nms_method: str = "linear",
    soft_nms_sigma: float = 0.5, soft_nms_min_score_thres: float = 0.001, rotated: bool = False,
    cls_agnostic_bbox_reg: bool = False, input_boxes_include_bg_cls: bool = True,
    output_classes_include_bg_cls: bool = True, legacy_plus_one: bool = True,
) -> Detections:  # fmt: skip
    """Suppress boxes in each image and each class but the background, and keep the best.

    Args:
        scores: (R, K) scores, for K classes of which one is the background.
        boxes: (R, K·D) boxes, one for each class.
        batch_splits: The count of each image's rows. None means one image.
        score_thresh: Only boxes with a greater score take part.
        nms: A kept box suppresses those whose IoU with it is greater. Linear soft NMS lowers their scores instead.
        detections_per_im: The most to keep in an image. Zero or less sets no limit.
        soft_nms_enabled: Whether to lower scores rather than drop boxes.
        soft_nms_method: `linear` or `gaussian`.
        soft_nms_sigma: The width of the Gaussian.
        soft_nms_min_score_thres: Soft NMS drops a box whose score is below this, unless it is the best of its class.
        rotated: Whether D is 5 rather than 4.
        cls_agnostic_bbox_reg: Whether `boxes` are (R, D), with one box for all classes.
        input_boxes_include_bg_cls: Whether the background comes first. If not, it has the last score and no box.
        output_classes_include_bg_cls: Whether the classes of the result count from 1 rather than from 0.
        legacy_plus_one: As in `bbox_transform`.

    Returns:
        The `scores`, `boxes` and `classes` of the detections, by image, class and falling score. `batch_splits` counts
        them by image, `keeps` holds their rows within the image, and `keeps_size` (B, K) counts them by image and
        class.

    Example:
        >>> from boxwise.compat.caffe2 import box_with_nms_limit
        >>> scores, boxes = np.float32([[0.5, 0.5], [0.25, 0.75]]), np.float32([[0, 0, 9, 9], [0, 0, 9, 7]])
        >>> found = box_with_nms_limit(scores, boxes, cls_agnostic_bbox_reg=True)
        >>> found.scores.tolist(), found.classes.tolist(), found.keeps.tolist()
        ([0.75], [1.0], [1])
    """
    scores, boxes = map(detached, as_arrays(scores=scores, boxes=boxes))
    scores, boxes, xp = _as_matrix("scores", scores), _as_matrix("boxes", boxes), namespace(scores)
    (total, classes), width, first = scores.shape, 5 if rotated else 4, int(bool(input_boxes_include_bg_cls))
    box_groups = 1 if cls_agnostic_bbox_reg else classes - 1 + first
    if not classes or boxes.shape != (total, box_groups * width):
        came = f"{tuple(boxes.shape)} for scores of shape {tuple(scores.shape)}"
        raise ValueError(f"boxes must have shape ({total}, {max(box_groups, 0) * width}), got {came}")
    # From here on there is one score and one box for each class but the background.
    scores = dense(scores, working_dtype(scores))[:, first : first + classes - 1]
    boxes = boxes.reshape(total, box_groups, width)
    boxes = xp.broadcast_to(boxes, (total, classes - 1, width)) if cls_agnostic_bbox_reg else boxes[:, first:]

    threshold, limit = real("nms", nms, 0, 1), _limit("detections_per_im", detections_per_im)
    options: dict[str, Any] = {"iou_threshold": threshold, "max_keep": limit}
    method = choice("soft_nms_method", soft_nms_method, _SOFT_METHODS)
    if soft_nms_enabled:
        sigma = positive("soft_nms_sigma", soft_nms_sigma)
        least = real("soft_nms_min_score_thres", soft_nms_min_score_thres, 0)
        run_nms = functools.partial(_soft_nms, least=least, method=method, sigma=sigma, **options)
    else:
        run_nms = functools.partial(_hard_nms, **options)

    floor, starts = real("score_thresh", score_thresh), itertools.accumulate(_splits(batch_splits, total), initial=0)
    images = [
        _detect(scores[start:stop], boxes[start:stop], floor, legacy_plus_one, run_nms)
        for start, stop in itertools.pairwise(starts)
    ]
    final, found, label, row, sizes = map(xp.concatenate, zip(*images, strict=True))
    label = cast(label + int(bool(output_classes_include_bg_cls)), "float32")
    return Detections(final, found, label, cast(sizes.sum(1), "float32"), cast(row, "int32"), cast(sizes, "int32"))


def _detect(
    scores: Array, boxes: Array, floor: float, plus_one: bool, run_nms: Callable[..., tuple[Array, Array]]
) -> tuple[Array, ...]:
    """Return one image's detections by class: scores, boxes, classes from 0, rows, and its row of `keeps_size`."""
    xp = namespace(scores)
    label, row = xp.where(floor < scores.T)  # by class, so that ties go to the lower
    found = boxes[row, label]
    candidates, fmt = _for_overlap(found, plus_one)
    kept, final = run_nms(candidates, scores[row, label], groups=label, fmt=fmt)
    by_class = label[kept].argsort(stable=True)
    kept = kept[by_class]
    sizes = xp.bincount(label[kept] + 1, minlength=scores.shape[1] + 1)
    return final[by_class], found[kept], label[kept], row[kept], sizes[None]


def _hard_nms(boxes: Array, scores: Array, **options: Any) -> tuple[Array, Array]:
    kept = boxwise.nms(boxes, scores, **options)
    return kept, scores[kept]


def _soft_nms(
    boxes: Array, scores: Array, least: float, groups: Array, max_keep: int | None, **options: Any
) -> tuple[Array, Array]:
    """Caffe2 drops scores below the minimum, where Boxwise keeps those above; and it spares each class's best box."""
    xp, dtype = namespace(scores), np.dtype(working_dtype(scores)).type
    below = max(float(np.nextafter(dtype(least), dtype(0))), 0.0)
    kept, final = boxwise.soft_nms(boxes, scores, min_score=below, groups=groups, max_keep=max_keep, **options)
    if not (scores <= below).any():
        return kept, final
    # Boxes that all coincide leave just the best of each class.
    same = xp.broadcast_to(beside(scores, [0, 0, 1, 1], "float32"), (len(scores), 4))
    best = boxwise.nms(same, scores, 0.5, groups=groups)
    best = best[scores[best] <= below]
    return xp.concatenate([kept, best])[:max_keep], xp.concatenate([final, scores[best]])[:max_keep]


def _as_matrix(name: str, array: Array) -> Array:
    if array.ndim == 4 and array.shape[2:] == (1, 1):
        return array[:, :, 0, 0]
    if array.ndim != 2:
        raise ValueError(
            f"{name} must have two axes, or four of which the last two have size 1, got {tuple(array.shape)}"
        )
    return array


def _splits(batch_splits: Any, total: int) -> list[int]:
    if batch_splits is None:
        return [total]
    splits = as_array("batch_splits", batch_splits)
    counts = splits.tolist()
    if splits.ndim != 1 or not counts or any(count < 0 or count % 1 for count in counts) or sum(counts) != total:
        raise ValueError(f"batch_splits must be one whole count for each image, adding up to {total}, got {counts}")
    return [int(count) for count in counts]
