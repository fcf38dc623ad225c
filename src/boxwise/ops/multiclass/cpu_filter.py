"""The one pass over an image's scores, which lists its candidates. It runs in SIMD along the axis that is dense."""

import numpy as np

from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.numba.views import array_at
from boxwise.runtime.primitives import cast, maximum, minimum, where

TOO_MANY = -1

_TILE = 1024  # points whose scores are still in the cache when their classes are looked for
_new_tile = on_stack(_TILE)


def _best_by_planes(
    flat: np.ndarray, class_step: int, class_count: int, count: int, best: np.ndarray, near: np.ndarray
) -> None:
    """Raise `best` to the highest score of each point, where a class's scores lie side by side. NaN is passed over.

    `near` becomes a class at most three before the first with that score.
    """
    last = class_count - 1
    for label in range(0, class_count, 4):
        a, b = flat[label * class_step :], flat[minimum(label + 1, last) * class_step :]
        c, d = flat[minimum(label + 2, last) * class_step :], flat[minimum(label + 3, last) * class_step :]
        for k in range(count):
            highest = maximum(d[k], maximum(c[k], maximum(b[k], maximum(a[k], best[k]))))
            best[k], near[k] = highest, maximum(near[k], where(highest > best[k], np.int32(label), np.int32(0)))


def _best_by_rows(flat: np.ndarray, point_step: int, class_count: int, count: int, best: np.ndarray) -> None:
    """The same where a point's scores do. Most rows have none that is higher, which is quicker to see."""
    for k in range(count):
        row, so_far, higher = flat[k * point_step :], best[k], False
        for label in range(class_count):
            higher |= row[label] > so_far
        for label in range(class_count if higher else 0):
            so_far = maximum(row[label], so_far)
        best[k] = so_far


def list_candidates(
    address: int, point_bytes: int, class_bytes: int, total: int, class_count: int,
    wanted: np.ndarray, min_score: float, multi_label: bool, points: np.ndarray, labels: np.ndarray, scores: np.ndarray,
) -> int:  # fmt: skip
    """List them in the order of their places, and return their count; or TOO_MANY, if the lists are too short.

    The (N, C) scores at `address` are dense along one axis. `wanted` has a flag for each class, or none if all are.
    """
    point_step, class_step = point_bytes // scores.itemsize, class_bytes // scores.itemsize
    flat = array_at(address, ((total - 1) * point_step + (class_count - 1) * class_step + 1,), scores[0])
    least, found = cast(min_score, scores[0]), 0
    best, near = _new_tile(least), _new_tile(np.int32(0))
    for first in range(0, total if class_count else 0, _TILE):
        count, tile = minimum(total - first, _TILE), flat[first * point_step :]
        for k in range(count):
            best[k], near[k] = least, 0
        if point_step == 1:
            _best_by_planes(tile, class_step, class_count, count, best, near)
        else:
            _best_by_rows(tile, point_step, class_count, count, best)
        for k in range(count):
            if not best[k] > least:
                continue
            for label in range(0 if multi_label else near[k], class_count):
                score = tile[np.uint64(k * point_step + label * class_step)]
                if score > least if multi_label else score == best[k]:
                    if len(wanted) == 0 or wanted[label]:
                        if found == len(scores):
                            return TOO_MANY
                        points[found], labels[found], scores[found] = first + k, label, score
                        found += 1
                    if not multi_label:
                        break
    return found
