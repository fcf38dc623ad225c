"""What the CPU kernels of both assigners share: the search for points, a head's scores, and lists of the best keys.

An image is one thread's work, so nothing is shared between threads. Points come in rows, so neighbours in the array lie
together. The search has an envelope for each *word* of WORD points, and one for each *group* of WORD words.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import Extent
from boxwise.ops.dynamic_assign.formula import BACKGROUND, LAST_INDEX, LEAST_KEY, index_of, takes_part
from boxwise.runtime.numba.memory import peek
from boxwise.runtime.numba.primitives import lowest_bit
from boxwise.runtime.numba.views import data_of, stride_of
from boxwise.runtime.primitives import Real, cast, minimum
from boxwise.spatial.cpu.boxes import ALL_VALID, read_row
from boxwise.spatial.cpu.table import WORD, bounds, list_bits, near_bits, put_envelope

CONTESTED = -2
"""In `matches`, until it is settled: a point that several truths have picked."""
ROWS = 16
"""Of a table: as many as SimOTA needs."""

_FLOAT32, _FLOAT64, _FLOAT16, _BFLOAT16 = range(4)
_TYPES = {np.dtype("f"): _FLOAT32, np.dtype("d"): _FLOAT64, np.dtype("e"): _FLOAT16, np.dtype("h"): _BFLOAT16}
_INT64 = np.dtype(np.int64)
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
    """A table has a column for each of `total` points, and from here on one for each word."""
    return words_of(total) * WORD


def first_group(total: int) -> int:
    """From here on, a table has a column for each group."""
    return first_word(total) + first_word(words_of(total))


def _enclose(table: np.ndarray, first: int, count: int, first_above: int) -> None:
    for k in range(words_of(count)):
        put_envelope(table, first_above + k, bounds(table, first + k * WORD, first + minimum((k + 1) * WORD, count)))


def enclose_points(table: np.ndarray, total: int) -> None:
    """Give the words and the groups their envelopes."""
    _enclose(table, 0, total, first_word(total))
    _enclose(table, first_word(total), words_of(total), first_group(total))


def near_points(window: Extent, table: np.ndarray, total: int, found: np.ndarray) -> int:
    """List the points whose envelopes meet `window`, in rising order, and return how many there are."""
    if total <= WORD:
        return list_bits(near_bits(window, table, 0, total), 0, found, 0)
    count, words, groups = 0, words_of(total), words_of(words_of(total))
    for group in range(0, groups, WORD):
        group_bits = near_bits(window, table, first_group(total) + group, first_group(total) + groups)
        while group_bits:
            word, group_bits = (group + lowest_bit(group_bits)) * WORD, group_bits & (group_bits - 1)
            word_bits = near_bits(window, table, first_word(total) + word, first_word(total) + words)
            while word_bits:
                first, word_bits = (word + lowest_bit(word_bits)) * WORD, word_bits & (word_bits - 1)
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


def _columns(total: int, count: int) -> int:
    """Of a table. Points, words and groups each fill whole words, and the last columns are for the truths."""
    return first_group(total) + first_word(words_of(words_of(total))) + count + 1


class _BriefScratch(threading.local):
    """What a thread keeps for calls so small that allocating would take a tenth of their time."""

    def __init__(self) -> None:
        self.tables = {np.dtype(real): np.empty((ROWS, _columns(_BRIEF, _BRIEF)), real) for real in "fd"}
        self.keys = np.empty(3 * _BRIEF, _INT64)


_brief_scratch = _BriefScratch()


def _with_scratch(
    start: int, stop: int, kernel: Callable[..., None], table: tuple[int, int], dtype: Any, keys: int,
    scores: np.ndarray, *arguments: Any,
) -> None:  # fmt: skip
    """This keeps the `scores` alive, even for an image that runs on after Ctrl-C."""
    kernel(start, stop, np.empty(table, dtype), np.empty(keys, _INT64), id(scores), *arguments)


def in_images(
    kernel: Callable[..., None], points: np.ndarray, boxes: np.ndarray, scores: np.ndarray, truths: np.ndarray,
    classes: np.ndarray, valid: np.ndarray | None, slots: int, truth_ns: float, options: tuple[Any, ...],
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Share the images among threads. Each gets a table, and at least `slots` keys beyond two a point."""
    (images, total, class_count), dtype = scores.shape, boxes.dtype
    if images * total > LARGE:
        require(f"Matching {images:,} × {total:,} points", images * total * (8 + dtype.itemsize))
    matches, values = np.empty((images, total), _INT64), np.empty((images, total), dtype)
    valid = ALL_VALID if valid is None else valid
    shared = _TYPES[scores.dtype], class_count, matches, values, points, boxes, truths, classes, valid
    if images == 1 and total + classes.size + slots <= _BRIEF:
        kernel(0, 1, _brief_scratch.tables[dtype], _brief_scratch.keys, id(scores), *shared, *options)
    else:
        count = truths.shape[1]
        scratch, image_ns = ((ROWS, _columns(total, count)), dtype, 2 * total + slots), 10 * total + count * truth_ns
        parallel(_with_scratch, images, 100 + image_ns, kernel, *scratch, scores, *shared, *options)
    return matches, values
