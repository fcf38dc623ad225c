"""What the CPU kernels of both assigners share: the search for points, a head's scores, and lists of the best keys.

An image is one thread's work, so nothing is shared between threads. The search takes the points in an `order` in which
neighbours lie together, and a point's position there is its *column*. Keys hold its index, so any order gives the same
result. The points' envelopes are the nodes of level 0, and each further level has one around each WORD of those below.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import Extent
from boxwise.ops.dynamic_assign.cpu_order import order_of
from boxwise.ops.dynamic_assign.formula import BACKGROUND, LAST_INDEX, LEAST_KEY, index_of, takes_part
from boxwise.runtime.numba.memory import peek
from boxwise.runtime.numba.views import data_of, stride_of
from boxwise.runtime.primitives import Real, bits_of, cast, from_bits, minimum, wide
from boxwise.spatial.cpu.boxes import ALL_VALID, read_row
from boxwise.spatial.cpu.table import WORD, bounds, list_bits, near_bits, put_envelope

CONTESTED = -2
"""In `matches`, until it is settled: a point that several truths have picked."""
ROWS = 16
"""Of a table: as many as SimOTA needs."""
SHIFT = 5
"""WORD is 2 to this power."""

_FLOAT32, _FLOAT64, _FLOAT16, _BFLOAT16 = range(4)
_TYPES = {np.dtype("f"): _FLOAT32, np.dtype("d"): _FLOAT64, np.dtype("e"): _FLOAT16, np.dtype("h"): _BFLOAT16}
_INT64 = np.dtype(np.int64)
_MOST_LEVELS = 7  # for as many points as a key can tell apart
_BRIEF = 128  # the points, truths and slots of a call that needs no scratch of its own

Scores = Any
"""Their address, the bytes from one image, point and class to the next, and their type. So one kernel serves all."""
Truths = Any
"""Their boxes, their classes, which are valid (empty if all are), and their format."""


def scores_of(array_id: int, kind: int) -> Scores:
    return data_of(array_id), stride_of(array_id, 0), stride_of(array_id, 1), stride_of(array_id, 2), kind


def score_at(scores: Scores, image: int, point: int, label: int, like: Real) -> Real:
    address, image_step, point_step, class_step, kind = scores
    address += image * image_step + point * point_step + label * class_step
    if kind == _FLOAT32:
        return cast(peek(address, np.float32(0)), like)
    if kind == _FLOAT64:
        return cast(peek(address, np.float64(0)), like)
    bits = np.int64(peek(address, np.uint16(0)))
    if kind == _BFLOAT16:
        return cast(value_of(bits << 16), like)
    special = 0x7F800000 if bits & 0x7C00 == 0x7C00 else 0  # infinity or NaN
    return cast(value_of((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | special) * 2.0**112, like)


def is_real(truths: Truths, image: int, j: int, class_count: int) -> bool:
    boxes, classes, valid, fmt = truths
    if len(valid) and not valid[image, j]:
        return False
    return takes_part(read_row(boxes, image, j), fmt, classes[image, j], class_count)


def entry(indices: np.ndarray, k: int) -> Any:
    """Element `k`. The compiler sees that neither is negative, and so looks for no negative index."""
    return np.int64(np.uint32(indices[np.uint64(k)]))


def top_level(total: int) -> int:
    """The first that has no more than WORD nodes, for `total` points."""
    level = 0
    while total > WORD << SHIFT * level:
        level += 1
    return level


def node_of(total: int, level: int, column: int) -> int:
    """The node above a point, as a column of the table. All the levels fit in a sixteenth more than the points."""
    room, shift = total + (total >> 4), SHIFT * level
    return room - (room >> shift) + WORD * level + (column >> shift)


def enclose_points(table: np.ndarray, total: int) -> None:
    """Give the nodes above the points their envelopes."""
    for level in range(top_level(total)):
        end = node_of(total, level, total - 1) + 1
        for column in range(0, total, WORD << SHIFT * level):
            first = node_of(total, level, column)
            put_envelope(table, node_of(total, level + 1, column), bounds(table, first, minimum(first + WORD, end)))


def near_points(window: Extent, table: np.ndarray, total: int, found: np.ndarray) -> tuple[int, int]:
    """List the nodes that meet `window`, level after level. Returns the range of `found` that has the points."""
    found[0], start, stop = 0, 0, 1
    for level in range(top_level(total), -1, -1):
        first, end, count = node_of(total, level, 0), node_of(total, level, total - 1) + 1, stop
        for k in range(start, stop):
            word = entry(found, k) * WORD
            count = list_bits(near_bits(window, table, first + word, end), word, found, count)
        start, stop = stop, count
    return start, stop


def rank_of(value: Real) -> Any:
    return np.int64(bits_of(wide(value)))


def value_of(rank: Any) -> Real:
    return np.float32(from_bits(wide(np.int32(rank))))


def key_of(rank: int, index: int) -> int:
    return rank << 32 | (LAST_INDEX - index)


def clear(keys: np.ndarray) -> None:
    for slot in range(len(keys)):
        keys[slot] = 0


def keep_best(best: np.ndarray, key: int) -> None:
    """Put a key among the `best`, which are in falling order, if it beats the last."""
    slot = len(best) - 1
    if key >= LEAST_KEY and key > best[slot]:
        while slot > 0 and key > best[slot - 1]:
            best[slot] = best[slot - 1]
            slot -= 1
        best[slot] = key


def claim(matches: np.ndarray, best: np.ndarray, truth: int) -> None:
    """Let a truth pick the points of its `best` keys."""
    for slot in range(len(best)):
        if best[slot] >= LEAST_KEY:
            point = index_of(best[slot])
            matches[point] = truth if matches[point] == BACKGROUND else CONTESTED


def _room(total: int) -> int:
    """For the nodes of all levels, and a word beyond them."""
    return node_of(total, _MOST_LEVELS, 0) + WORD


class _BriefScratch(threading.local):
    """What a thread keeps for calls so small that allocating would take a tenth of their time."""

    def __init__(self) -> None:
        columns, keys, order = _room(_BRIEF) + _BRIEF, np.empty(3 * _room(_BRIEF), _INT64), np.arange(_BRIEF)
        self.arguments = {np.dtype(real): (0, 1, np.empty((ROWS, columns), real), keys, order) for real in "fd"}


_brief_scratch = _BriefScratch()


def _with_scratch(
    start: int, stop: int, kernel: Callable[..., None], table: tuple[int, int], dtype: Any, keys: int,
    _scores: np.ndarray, *arguments: Any,
) -> None:  # fmt: skip
    """This keeps the scores alive, even for an image that runs on after Ctrl-C."""
    kernel(start, stop, np.empty(table, dtype), np.empty(keys, _INT64), *arguments)


def in_images(
    kernel: Callable[..., None], points: np.ndarray, strides: np.ndarray | None, boxes: np.ndarray, scores: np.ndarray,
    truths: np.ndarray, classes: np.ndarray, valid: np.ndarray | None, slots: int, truth_ns: float,
    options: tuple[Any, ...],
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Share the images among threads.

    Each gets a table, whose last columns are for the truths. It also gets keys: one for each point, then `slots`, and
    then room for `near_points`.
    """
    (images, total, class_count), dtype = scores.shape, boxes.dtype
    if images * total > LARGE:
        require(f"Matching {images:,} × {total:,} points", images * total * (8 + dtype.itemsize))
    matches, values = np.empty((images, total), _INT64), np.empty((images, total), dtype)
    valid = ALL_VALID if valid is None else valid
    shared = id(scores), _TYPES[scores.dtype], class_count, matches, values, points, boxes, truths, classes, valid
    if images == 1 and total + classes.size + slots <= _BRIEF:
        kernel(*_brief_scratch.arguments[dtype] + shared + options)
    else:
        count, order, room = truths.shape[1], order_of(points, strides, classes.size), _room(total)
        scratch, image_ns = ((ROWS, room + count), dtype, total + slots + room), 10 * total + count * truth_ns
        parallel(_with_scratch, images, 100 + image_ns, kernel, *scratch, scores, order, *shared, *options)
    return matches, values
