"""Box decoding as Caffe2 defined it and Android took it over: the "+1", image scales and angle bounds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import boxwise
from boxwise.compat._common import grown
from boxwise.core.arrays import Array, as_arrays, cast, dense, detached, namespace, on_host, working_dtype
from boxwise.core.checks import real, several


class Rules(NamedTuple):
    """The conventions of one call."""

    extra: int
    """1 where a side counts both of its end pixels, else 0."""
    bounds: tuple[float, float] | None = None
    clip_angle: float = -1.0
    android: bool = False
    """Wrap angles all the way, clip below `clip_angle` but not at it, and let a clamp's upper end win."""


def angle_bounds(on: bool, low: float, high: float) -> tuple[float, float] | None:
    if not on:
        return None
    low, high = real("the lower angle bound", low), real("the upper angle bound", high)
    if not (0 < high - low < math.inf and (high - low) % 180 == 0):
        raise ValueError(f"the angle bounds must lie a positive multiple of 180 apart, got {low:g} and {high:g}")
    return low, high


def _with_angle(boxes: Array, angle: Array) -> Array:
    return namespace(boxes).concatenate([boxes[..., :4], angle], -1)


def decoded(boxes: Array, deltas: Array, weights: Sequence[float], rules: Rules) -> Array:
    """Apply (..., D) deltas to boxes that broadcast with them."""
    if boxes.shape[-1] == 4:
        return grown(boxwise.decode(deltas, grown(boxes, rules.extra), weights=weights), -rules.extra)
    result = boxwise.decode(deltas, boxes, weights=[*weights, 1], angle_rule=None, fmt="obb_deg_ccw")
    if rules.bounds is None:
        return result
    (low, high), angle, xp = rules.bounds, result[..., 4:], namespace(result)
    period = high - low
    if rules.android:
        turns = xp.where(xp.isfinite(angle), angle, 0) % period  # exact, however large the angle
        raised, lowered = low + (turns - low) % period, high - (high - turns) % period
    else:
        raised, lowered = angle + period, angle - period
    wrapped = xp.where(angle < low, raised, xp.where(angle > high, lowered, angle))
    return _with_angle(result, xp.where(xp.isfinite(angle), wrapped, angle))


def clipped(boxes: Array, sizes: Array, rules: Rules) -> Array:
    """Clip (B, N, D) boxes to (B, 2) image sizes."""
    xp, turned = namespace(boxes), boxes.shape[-1] == 5
    limits = xp.nan_to_num(detached(sizes) - rules.extra)
    if turned:
        inside = grown(boxwise.clip(grown(boxes[..., :4], -rules.extra), limits.clip(min=0), fmt="cxcywh"), rules.extra)
    else:
        inside = boxwise.clip(boxes, limits.clip(min=0))
    if rules.android:  # in an image of no pixels it clamps to -1
        shift = xp.flip(limits.clip(max=0), (1,))
        inside = inside + xp.concatenate([shift, 0 * shift if turned else shift], 1)[:, None]
    if not turned:
        return inside
    angle = boxes[..., 4:]
    upright = abs(angle) < rules.clip_angle if rules.android else abs(angle) <= rules.clip_angle
    return _with_angle(xp.where(upright, inside, boxes[..., :4]), angle)


def check_im_info(im_info: Array) -> None:
    if im_info.ndim != 2 or im_info.shape[1] != 3:
        raise ValueError(f"im_info must have shape (B, 3): height, width and scale, got {tuple(im_info.shape)}")
    if on_host(im_info) and not ((im_info[:, 2] > 0) & (im_info[:, 2] < math.inf)).all():
        raise ValueError(f"the scales in im_info must be finite and above 0, got {im_info[:, 2].tolist()}")


def bbox_transform(
    rois: Array, deltas: Array, im_info: Array, weights: Any, apply_scale: bool, width: int, rules: Rules
) -> tuple[Array, Array]:
    """Return the boxes (R, K·width) and each image's number of rois, as int64.

    On a GPU, where checking would mean waiting, a roi with a bad image number gives NaN and is not counted.
    """
    rois, deltas, im_info = as_arrays(rois=rois, deltas=deltas, im_info=im_info)
    check_im_info(im_info)
    batch, xp, dtype = len(im_info), namespace(rois), working_dtype(rois, deltas)
    if rois.ndim != 2 or not (rois.shape[1] == width + 1 or (rois.shape[1] == width and batch == 1)):
        allowed = f"(R, {width + 1}) with the image number first, or (R, {width}) for one image"
        raise ValueError(f"rois must have shape {allowed}, got {tuple(rois.shape)} for {batch} images")
    if deltas.ndim != 2 or len(deltas) != len(rois) or deltas.shape[1] % width:
        raise ValueError(f"deltas must have shape ({len(rois)}, K·{width}), got {tuple(deltas.shape)}")
    weights = several("weights", weights, 4, "for x, y, w and h")

    rois, im_info = dense(rois, dtype), dense(im_info, dtype)
    image = rois[:, 0] if rois.shape[1] > width else xp.zeros_like(rois[:, 0])
    owned = image[:, None] == xp.arange(batch, device=rois.device)
    known = owned.any(1)
    if (on_host(rois) or not batch) and not known.all():
        raise ValueError(f"the image numbers in rois must be whole and in [0, {batch}), got {image[~known][0]:g}")
    info = im_info[cast(xp.where(known, image, 0), "int64")]
    scale = xp.where(known, info[:, 2], math.nan)[:, None, None]

    boxes = rois[:, None, -width:]
    boxes = _with_angle(boxes / scale, boxes[..., 4:])
    boxes = decoded(boxes, deltas.reshape(len(rois), deltas.shape[1] // width, width), weights, rules)
    boxes = clipped(boxes, xp.floor(info[:, :2] / info[:, 2:] + 0.5), rules)
    if apply_scale:
        boxes = _with_angle(boxes * scale, boxes[..., 4:])
    return boxes.reshape(deltas.shape), owned.sum(0)
