"""Suppression and matching as plain loops over a matrix of overlaps."""

import math

import numpy as np


def _same_group(groups, i, j):
    return groups is None or groups[i] == groups[j]


def greedy(overlaps, scores, threshold, groups=None, min_score=None, top_k=None, max_keep=None):
    least = None if min_score is None else scores.dtype.type(min_score)
    wanted = [i for i, score in enumerate(scores) if not np.isnan(score) and (least is None or score > least)]
    kept, gone = [], np.zeros(len(scores), bool)
    for i in sorted(wanted, key=lambda i: (-scores[i], i))[:top_k]:
        if not gone[i]:
            kept.append(i)
            gone |= (overlaps[i] > threshold) & _same_group(groups, i, slice(None))
    return kept[:max_keep]


def soft(overlaps, scores, method="gaussian", sigma=0.5, iou_threshold=0.3, min_score=1e-3, groups=None, max_keep=None):
    pending, kept = {i: float(score) for i, score in enumerate(scores)}, {}
    while pending := {i: score for i, score in pending.items() if score > min_score}:
        best = min(pending, key=lambda i: (-pending[i], i))
        kept[best] = pending.pop(best)
        for i in pending:
            iou = overlaps[best, i] * _same_group(groups, best, i)
            pending[i] *= math.exp(-(iou**2) / sigma) if method == "gaussian" else 1 - iou * (iou > iou_threshold)
    return list(kept)[:max_keep], list(kept.values())[:max_keep]
