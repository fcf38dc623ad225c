"""The best anchors of each level."""

import numpy as np


def _best(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` lowest keys, in order; on ties the first."""
    near = np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])
    return near[keys[near].argsort(kind="stable")[:count]]


def best_of_levels(scores: np.ndarray, counts: list[int], limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Of (B, N) scores, which are levels of `counts` anchors end to end, the best `limit` of each level in order.

    Returns their (B, K) indices and their levels. NaN comes last.
    """
    taken = [min(count, limit) for count in counts]
    indices = np.empty((len(scores), sum(taken)), np.int64)
    for keys, row in zip(np.where(np.isnan(scores), np.inf, -scores), indices, strict=True):
        start = place = 0
        for count, take in zip(counts, taken, strict=True):
            if take:
                row[place : place + take] = start + _best(keys[start : start + count], take)
            start, place = start + count, place + take
    return indices, np.tile(np.repeat(np.arange(len(counts)), taken), (len(scores), 1))
