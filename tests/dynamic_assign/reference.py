"""Both assigners for one image, from whole matrices of truths × points in float64. Values are ranked as float32."""

import numpy as np


def frames(boxes, fmt):
    """`xyxy` or `obb` boxes as columns of x, y, w, h and angle."""
    a, b, c, d, *angle = np.float64(boxes).T[..., None]
    return (a, b, c, d, *angle) if fmt == "obb" else ((a + c) / 2, (b + d) / 2, c - a, d - b, 0 * a)


def inside(points, truths, fmt, outline, min_side=0.0, margin=0.0):
    x, y, w, h, angle = frames(truths, fmt)
    offset = (points[:, 0] - x + 1j * (points[:, 1] - y)) * np.exp(-1j * angle)
    beyond = np.maximum(abs(offset.real) - w.clip(min_side) / 2, abs(offset.imag) - h.clip(min_side) / 2)
    blur = (angle != 0) * (w.clip(min_side) + h.clip(min_side)) / 2**24
    return beyond <= margin + blur if outline == "inside" else beyond < margin - blur


def _best(values, counts):
    """For each row, the highest `counts` that are above -inf."""
    ranks = np.argsort(np.argsort(-np.float32(values), 1, kind="stable"), 1)
    return (ranks < np.reshape(counts, (-1, 1))) & (np.float32(values) > -np.inf)


def _owners(picked, preference):
    owners = np.where(picked.sum(0) > 1, np.float32(preference).argmax(0), picked.argmax(0))
    return np.where(picked.any(0), owners, -1)


def task_aligned(
    overlaps, points, scores, truths, classes, fmt,
    top_k=10, alpha=0.5, beta=6.0, min_side=0.0, max_matches=None, outline="inside",
):  # fmt: skip
    """`overlaps` is (truths, points)."""
    if not len(truths):
        return np.full(len(points), -1), np.zeros(len(points))
    held, overlaps = inside(points, truths, fmt, outline, min_side), np.float64(overlaps).clip(0)
    metrics = np.nan_to_num(np.float64(scores).T[classes] ** alpha * overlaps**beta)
    usable = np.float32(metrics) > 0
    picked = _best(np.where(held & usable, metrics, -np.inf), top_k)
    owned = _owners(picked, np.where(held, overlaps, -1)) == np.arange(len(truths))[:, None]
    if max_matches:
        owned = _best(np.where(owned & usable, metrics, -np.inf), max_matches)
    metrics, overlaps = np.where(owned, metrics, 0), np.where(owned, overlaps, 0)
    quality = metrics * overlaps.max(1, keepdims=True) / (metrics.max(1, keepdims=True) + 1e-9)
    return np.where(owned.any(0), owned.argmax(0), -1), quality.sum(0)


def simota_costs(
    ious, points, strides, scores, truths, classes, fmt,
    cost="rtmdet", radius=None, iou_weight=3.0, class_weight=1.0, margin=0.0, outline="outside",
):  # fmt: skip
    """Infinite for a point that is no candidate."""
    (x, y, *_), held = frames(truths, fmt), inside(points, truths, fmt, outline, margin=margin)
    dx, dy, chances = abs(points[:, 0] - x) / strides, abs(points[:, 1] - y) / strides, np.float64(scores)
    targets = np.eye(scores.shape[1])[classes, None] * (ious[..., None] if cost == "rtmdet" else 1)
    with np.errstate(all="ignore"):
        entropy = -targets * np.log(chances).clip(-100) - (1 - targets) * np.log(1 - chances).clip(-100)
        if cost == "rtmdet":
            candidates, entropy = held.any(0), entropy * (targets - chances) ** 2
            prior = 10 ** (np.hypot(dx, dy) - (3.0 if radius is None else radius))
        else:
            central = np.maximum(dx, dy) < (2.5 if radius is None else radius)
            candidates, prior = (held | central).any(0), 1e5 * ~(held & central)
        costs = class_weight * entropy.sum(2) - iou_weight * np.log(ious + 1e-7) + prior
    return np.where(candidates & (costs == costs), costs, np.inf), candidates & (costs == costs).all(0)


def simota(ious, points, strides, scores, truths, classes, fmt, top_k=None, **options):
    """`ious` is (truths, points)."""
    if not len(truths):
        return np.full(len(points), -1), np.zeros(len(points))
    ious, top_k = np.float64(ious), top_k or (10 if options.get("cost") == "yolox" else 13)
    costs, candidates = simota_costs(ious, points, strides, scores, truths, classes, fmt, **options)
    counts = np.float32(np.sort(np.where(candidates, ious, 0))[:, -top_k:].sum(1)).astype(int).clip(1)
    with np.errstate(over="ignore"):
        matches = _owners(_best(-costs, counts), -costs)
    return matches, np.where(matches >= 0, ious[matches, np.arange(len(points))], 0)
