"""Detections by a plain loop."""

import math

import numpy as np


def detections(
    boxes, scores, overlaps, *, iou_threshold=0.5, min_score=0.25, max_keep=300, top_k=30000, multi_label=False,
    class_agnostic=False, classes=None, logits=False, method="greedy",
):  # fmt: skip
    """The (index, class) of each detection of one image. `overlaps` gives the matrix of some boxes."""
    candidates = []
    for i, row in enumerate(scores):
        known = [c for c in range(len(row)) if not math.isnan(row[c])]
        for c in known if multi_label else sorted(known, key=lambda c: -row[c])[:1]:
            box = boxes[i] if boxes.ndim == 2 else boxes[i, c]
            passes = 1 / (1 + math.exp(-row[c])) > min_score if logits else row[c] > row.dtype.type(min_score)
            if passes and np.isfinite(box).all() and (classes is None or c in classes):
                candidates.append((-row[c], i, c, box))
    candidates = sorted(candidates, key=lambda candidate: candidate[:3])[:top_k]
    if not candidates:
        return []
    _, indices, labels, own = map(np.array, zip(*candidates, strict=True))
    matrix, kept, gone = overlaps(own), [], np.zeros(len(own), bool)
    for rank in range(len(own)):
        if not gone[rank]:
            kept.append((indices[rank], labels[rank]))
        if method == "fast" or not gone[rank]:
            gone |= (matrix[rank] > iou_threshold) & (class_agnostic | (labels == labels[rank]))
    return kept[:max_keep]
