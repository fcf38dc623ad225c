"""What the match of each detection tells: the best score to cut at, and which classes are taken for which."""

import math

import numpy as np

WRONG, UNCOUNTED = -1, -2
"""In place of a truth's row: a false positive, and a detection that is neither right nor wrong."""


def best_f1(matches: np.ndarray, scores: np.ndarray, positives: int) -> dict[str, float]:
    """The cut of best F1 through one class's detections, which come best first. Of equal cuts, the highest."""
    right, tried = np.cumsum(matches >= 0), np.cumsum(matches != UNCOUNTED)
    can_cut = ~np.isnan(scores) & (scores != np.append(scores[1:], np.nan))  # equal scores stay together
    f1 = 2 * right / (tried + positives) * can_cut
    if not f1.any():
        return {"score": math.nan, "f1": 0.0, "precision": math.nan, "recall": 0.0}
    at = f1.argmax()
    values = {"score": scores[at], "f1": f1[at], "precision": right[at] / tried[at], "recall": right[at] / positives}
    return {key: float(value) for key, value in values.items()}


def confusion_matrix(classes: np.ndarray, truth_classes: np.ndarray, matches: np.ndarray, count: int) -> np.ndarray:
    """Count by true class and then by detected class. The last of each is the background."""
    missed = np.delete(truth_classes, matches[matches >= 0])
    rows = np.append(np.append(truth_classes, count)[matches], missed)
    columns = np.append(classes, np.full(len(missed), count))
    return np.bincount(rows * (count + 1) + columns, minlength=(count + 1) ** 2).reshape(count + 1, count + 1)
