"""Choose the best anchors of each level, screen their boxes, and take those that are kept."""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.ops.proposals.formula import screened
from boxwise.runtime.numba.compiler import compiled
from boxwise.spatial.cpu.boxes import read_row

_SCORE_NS, _BOX_NS = 5, 3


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


def _screen(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, out: np.ndarray, fmt: int, min_size: float
) -> None:
    for image in range(start, stop):
        for i in range(boxes.shape[1]):
            out[image, i] = screened(scores[image, i], read_row(boxes, image, i), fmt, min_size)


def screen(boxes: np.ndarray, scores: np.ndarray, fmt: int, min_size: float) -> np.ndarray:
    """The (B, K) scores of (B, K, D) boxes, with NaN for those that are too small."""
    batch, count = shape = scores.shape
    out = np.empty(shape, scores.dtype)
    parallel(compiled(_screen), batch, count * _BOX_NS, boxes, scores, out, fmt, min_size)
    return out


def _take_kept(
    start: int, stop: int, boxes: np.ndarray, scores: np.ndarray, kept: np.ndarray,
    out: np.ndarray, out_scores: np.ndarray,
) -> None:  # fmt: skip
    for image in range(start, stop):
        for place in range(kept.shape[1]):
            i = kept[image, place]
            out_scores[image, place] = scores[image, i] if i >= 0 else 0.0
            for column in range(boxes.shape[2]):
                out[image, place, column] = boxes[image, i, column] if i >= 0 else 0.0


def take_kept(boxes: np.ndarray, scores: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (B, M) `kept` of (B, K, D) boxes and of their scores, with zeros for an index of -1."""
    batch, length = shape = kept.shape
    out, out_scores = np.empty((batch, length, boxes.shape[2]), boxes.dtype), np.empty(shape, scores.dtype)
    parallel(compiled(_take_kept), batch, length * _BOX_NS, boxes, scores, kept, out, out_scores)
    return out, out_scores
