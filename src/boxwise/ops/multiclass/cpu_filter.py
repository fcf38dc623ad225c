"""The one pass over an image's scores, which lists its candidates. It runs in SIMD along the axis that is dense."""

from typing import NamedTuple

import numpy as np

from boxwise.core.arrays import dense, working_dtype
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, maximum, minimum

_TILE = 1024  # points whose scores are still in the cache when their classes are looked for
_new_tile = on_stack(_TILE)


class Candidates(NamedTuple):
    """In the order of their places."""

    points: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def _best_by_planes(flat: np.ndarray, class_step: int, class_count: int, count: int, best: np.ndarray) -> None:
    """Raise `best` to the highest score of each point, where a class's scores lie side by side. NaN is passed over."""
    last = class_count - 1
    for label in range(0, class_count, 4):
        a, b = flat[label * class_step :], flat[minimum(label + 1, last) * class_step :]
        c, d = flat[minimum(label + 2, last) * class_step :], flat[minimum(label + 3, last) * class_step :]
        for k in range(count):
            best[k] = maximum(d[k], maximum(c[k], maximum(b[k], maximum(a[k], best[k]))))


def _best_by_rows(flat: np.ndarray, point_step: int, class_count: int, count: int, best: np.ndarray) -> None:
    """The same where a point's scores do. Most rows have none that is higher, which is quicker to see."""
    for k in range(count):
        row, so_far, higher = flat[k * point_step :], best[k], False
        for label in range(class_count):
            higher |= row[label] > so_far
        for label in range(class_count if higher else 0):
            so_far = maximum(row[label], so_far)
        best[k] = so_far


def _filter(
    flat: np.ndarray, total: int, class_count: int, point_step: int, class_step: int, wanted: np.ndarray,
    min_score: Real, multi_label: bool, integers: np.ndarray, scores: np.ndarray,
) -> int:  # fmt: skip
    least, found = cast(min_score, flat[0]), 0
    best = _new_tile(least)
    for first in range(0, total, _TILE):
        count, tile = minimum(total - first, _TILE), flat[first * point_step :]
        for k in range(count):
            best[k] = least
        if point_step == 1:
            _best_by_planes(tile, class_step, class_count, count, best)
        else:
            _best_by_rows(tile, point_step, class_count, count, best)
        for k in range(count):
            for label in range(class_count if best[k] > least else 0):
                score = tile[np.uint64(k * point_step + label * class_step)]
                if score > least if multi_label else score == best[k]:
                    if len(wanted) == 0 or wanted[label]:
                        integers[0, found], integers[1, found], scores[found] = first + k, label, score
                        found += 1
                    if not multi_label:
                        break
    return found


def _flat(scores: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The memory that (N, C) scores span, and the steps from one point and one class to the next. One of them is 1."""
    if scores.itemsize == 2:
        scores = scores.astype(np.float32)
    (total, class_count), size = scores.shape, scores.itemsize
    if scores.flags.f_contiguous:
        return scores.ravel("F"), 1, total
    point_step, class_step = scores.strides[0] // size, scores.strides[1] // size
    if scores.flags.c_contiguous or not scores.flags.aligned or min(point_step, class_step) != 1:
        return dense(scores, working_dtype(scores)).ravel(), class_count, 1
    span = (total - 1) * point_step + (class_count - 1) * class_step + 1
    return np.lib.stride_tricks.as_strided(scores, (span,), (size,)), point_step, class_step


def candidates_of(scores: np.ndarray, wanted: np.ndarray, min_score: float, multi_label: bool) -> Candidates:
    """`scores` is (N, C), and not empty. `wanted` has a flag for each class, or none if all are."""
    (flat, *steps), room = _flat(scores), scores.size if multi_label else len(scores)
    integers, values = np.empty((2, room), np.int64), np.empty(room, flat.dtype)
    count = compiled(_filter)(flat, *scores.shape, *steps, wanted, min_score, multi_label, integers, values)
    return Candidates(integers[0, :count], integers[1, :count], values[:count])
