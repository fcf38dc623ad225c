"""What the CPU kernels of both assigners share: the search for points, a head's scores, and lists of the best keys.

An image is one thread's work, so nothing is shared between threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import Extent
from boxwise.ops.dynamic_assign.formula import BACKGROUND, LAST_INDEX, LEAST_KEY, index_of, takes_part
from boxwise.runtime.numba.memory import peek
from boxwise.runtime.numba.primitives import lowest_bit
from boxwise.runtime.primitives import Real, cast, minimum
from boxwise.spatial.cpu.boxes import ALL_VALID, read_row
from boxwise.spatial.cpu.table import WORD, bounds, list_bits, near_bits, put_envelope

CONTESTED = -2
"""In `matches`, until it is settled: a point that several truths have picked."""

_FLOAT32, _FLOAT64, _FLOAT16, _BFLOAT16 = range(4)
_TYPES = {"f": _FLOAT32, "d": _FLOAT64, "e": _FLOAT16, "h": _BFLOAT16}

Scores = Any
"""Their address, the bytes from one image, point and class to the next, and their type. So one kernel serves all."""
Truths = Any
"""Their boxes, their classes, which are valid (empty if all are), and their format."""


class Batch(NamedTuple):
    """The arrays of a call."""

    points: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    truths: np.ndarray
    classes: np.ndarray
    valid: np.ndarray | None


def score_at(scores: Scores, image: int, point: int, label: int, like: Real) -> Real:
    address, image_step, point_step, class_step, kind = scores
    address += image * image_step + point * point_step + label * class_step
    if kind == _FLOAT32:
        return cast(peek(address, np.float32(0)), like)
    if kind == _FLOAT64:
        return cast(peek(address, np.float64(0)), like)
    bits = np.int64(peek(address, np.uint16(0)))
    if kind == _BFLOAT16:
        return cast(np.uint32(bits << 16).view(np.float32), like)
    special = 0x7F800000 if bits & 0x7C00 == 0x7C00 else 0  # infinity or NaN
    return cast(np.uint32((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | special).view(np.float32) * 2.0**112, like)


def is_real(truths: Truths, image: int, j: int, class_count: int) -> bool:
    boxes, classes, valid, fmt = truths
    if len(valid) and not valid[image, j]:
        return False
    return takes_part(read_row(boxes, image, j), fmt, classes[image, j], class_count)


def words_of(count: int) -> int:
    return (count + WORD - 1) // WORD


def first_word(total: int) -> int:
    """A table has a column for each of `total` points, and from here on one for each WORD of them."""
    return words_of(total) * WORD


def enclose_words(table: np.ndarray, total: int) -> None:
    for word in range(words_of(total)):
        put_envelope(table, first_word(total) + word, bounds(table, word * WORD, minimum((word + 1) * WORD, total)))


def near_points(window: Extent, table: np.ndarray, total: int, found: np.ndarray) -> int:
    """List the points whose envelopes meet `window`, in rising order, and return how many there are."""
    count, start, words = 0, first_word(total), words_of(total)
    for word in range(0, words, WORD):
        bits = near_bits(window, table, start + word, start + words)
        while bits:
            first, bits = (word + lowest_bit(bits)) * WORD, bits & (bits - 1)
            count = list_bits(near_bits(window, table, first, total), first, found, count)
    return count


def rank_of(value: Real) -> Any:
    return np.int64(np.float32(value).view(np.int32))


def value_of(rank: int) -> Real:
    return np.int32(rank).view(np.float32)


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


def in_images(
    kernel: Callable[..., None], batch: Batch, rows: int, slots: int, truth_ns: float, *options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Share the images among threads. Each gets a table of so many `rows`, and `slots` keys beyond two a point."""
    points, boxes, scores, truths, classes, valid = batch
    (images, total, class_count), count = scores.shape, truths.shape[1]
    if images * total > LARGE:
        require(f"Matching {images:,} × {total:,} points", images * total * (8 + boxes.itemsize))
    results = np.empty((images, total), np.int64), np.empty((images, total), boxes.dtype)
    columns = first_word(total) + first_word(words_of(total)) + count + 1
    arrays = points, boxes, truths, classes, ALL_VALID if valid is None else valid

    def chunk(start: int, stop: int) -> None:
        scratch = np.empty((rows, columns), boxes.dtype), np.empty(2 * total + slots, np.int64)
        head = scores.ctypes.data, *scores.strides, _TYPES[scores.dtype.char]
        kernel(start, stop, *scratch, *results, *arrays, head, class_count, *options)

    parallel(chunk, images, 100 + 10 * total + count * (truth_ns + total / 100))
    return results
