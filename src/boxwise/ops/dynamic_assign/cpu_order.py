"""The order in which the CPU's search takes the points: their own, unless they are so shuffled that sorting pays."""

import numpy as np

from boxwise.core.formats import XYXY
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import bit_count, on_stack
from boxwise.spatial.cpu.order import grouped_order
from boxwise.spatial.cpu.table import WORD, bounds, near_bits, put_envelope

_FEW_PAIRS = 1 << 21  # of a point and a truth; with fewer, no order costs much
_VISITS_A_SORT = 128  # sorting the points costs as much as so many tests of each

_new_words = on_stack(4, 2 * WORD)


def _sampled(k: int, total: int) -> int:
    """The first point of a word in part `k` of WORD. The sample follows no period of the points."""
    return (((k << 16) + (k * k * 0x9E37 & 0xFFFF)) * (total // WORD) >> 16) // WORD * WORD


def _put_point(table: np.ndarray, column: int, points: np.ndarray, i: int) -> None:
    x, y = points[np.uint64(i), 0], points[np.uint64(i), 1]
    put_envelope(table, column, (x, y, x, y))


def _disorder(points: np.ndarray) -> float:
    """The chance that the envelope of a word holds a point of another: a search there would test the word in vain."""
    table, hits = _new_words(points[0, 0]), 0
    for k in range(WORD):
        _put_point(table, WORD + k, points, _sampled(k, len(points)))
    for k in range(WORD):
        first = _sampled(k, len(points))
        for j in range(WORD):
            _put_point(table, j, points, first + j)
        hits += bit_count(near_bits(bounds(table, 0, WORD), table, WORD, 2 * WORD) & ~(1 << k))
    return hits / WORD**2


def order_of(points: np.ndarray, strides: np.ndarray | None, truths: int) -> np.ndarray:
    """The point of each column, for so many truths in all. With `strides`, each level stays together."""
    total = len(points)
    is_large = total > WORD**2 and total * truths > _FEW_PAIRS
    if is_large and compiled(_disorder)(points) * truths > _VISITS_A_SORT:
        levels = None if strides is None else np.frexp(strides)[1].astype(np.int64)
        return grouped_order(np.hstack([points, points]), levels, XYXY)[0]
    return np.arange(total)
