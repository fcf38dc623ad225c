"""Put the boxes that take part in suppression in score order."""

import numpy as np

from boxwise.core.threads import indivisible
from boxwise.ops.nms.formula import takes_part
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack, sortable
from boxwise.spatial.cpu.boxes import read_row

_new_digits = on_stack(4, 256)


def _score_keys(boxes: np.ndarray, scores: np.ndarray, min_score: float, keys: np.ndarray) -> int:
    count = 0
    for i in range(len(scores)):
        if takes_part(read_row(boxes, 0, i), scores[i], min_score):
            keys[count] = (sortable(np.float32(0.0 - scores[i])) - (1 << 31)) << 32 | i
            count += 1
    return count


def _sort(boxes: np.ndarray, scores: np.ndarray, min_score: float) -> np.ndarray:
    """Sorting score and index as one integer runs in SIMD."""
    keys = np.empty(len(scores), np.int64)
    keys = keys[: compiled(_score_keys)(boxes, scores, min_score, keys)]
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys if scores.itemsize == 4 else keys[np.argsort(-scores[keys], kind="stable")]


def ranked(boxes: np.ndarray, scores: np.ndarray, min_score: float) -> np.ndarray:
    """The indices of the boxes that take part, best first."""
    return indivisible(_sort, 30 * len(scores), boxes, scores, min_score)


def rank_into(
    boxes: np.ndarray, image: int, scores: np.ndarray, min_score: float, order: np.ndarray, spare: np.ndarray
) -> int:
    """`ranked` inside a kernel, by radix sort, into `order`. Returns the count."""
    places, count = _new_digits(0), 0
    for i in range(len(scores)):
        order[np.uint64(count)] = i
        count += takes_part(read_row(boxes, image, i), scores[i], min_score)
    if count <= 32:  # too few to repay the tables of digits
        for k in range(1, count):
            i, at = order[k], k
            while at > 0 and scores[order[at - 1]] < scores[i]:
                order[at], at = order[at - 1], at - 1
            order[at] = i
        return count
    for low in range(0, 8 * scores.itemsize, 32):
        for digit in range(256):
            places[0, digit] = places[1, digit] = places[2, digit] = places[3, digit] = 0
        for k in range(count):
            key = sortable(0.0 - scores[np.uint64(order[k])]) >> low
            order[k] |= key << 32
            for byte in range(4):
                places[byte, key >> 8 * byte & 255] += 1
        for byte in range(4):
            source, target, total = spare if byte & 1 else order, order if byte & 1 else spare, 0
            for digit in range(256):
                places[byte, digit], total = total, total + places[byte, digit]
            for k in range(count):
                digit = source[k] >> 32 + 8 * byte & 255
                target[np.uint64(places[byte, digit])], places[byte, digit] = source[k], places[byte, digit] + 1
        for k in range(count):
            order[k] &= 0xFFFFFFFF
    return count
