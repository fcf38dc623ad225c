"""The best anchors of each level."""

import numpy as np

from boxwise.core.threads import parallel

_SCORE_NS = 5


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

    def choose(first: int, last: int) -> None:
        for image in range(first, last):
            keys, start, place = np.fmin(-scores[image], np.inf), 0, 0
            for count, take in zip(counts, taken, strict=True):
                if take:
                    indices[image, place : place + take] = start + _best(keys[start : start + count], take)
                start, place = start + count, place + take

    parallel(choose, len(scores), _SCORE_NS * scores.shape[1])
    levels = np.empty_like(indices)
    levels[:] = np.arange(len(counts)).repeat(taken)
    return indices, levels
