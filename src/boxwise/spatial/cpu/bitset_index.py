"""An index that keeps boxes in their order, is quick to build, and minds no mix of sizes.

Each key of a box (a side of its envelope, its size, its group) falls in a bin. For each key and bin, a row of bits
marks the boxes in all lower bins. A search combines nine such rows, one cache line of each at a step: 512 boxes, near
or far. Row 0 marks the boxes that are live. A handful of boxes get that row alone, and a search tests them all.
"""

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.geometry.overlap import apart
from boxwise.geometry.shape import Figure
from boxwise.runtime.numba.primitives import lowest_bit, on_stack
from boxwise.runtime.numba.vectors import LINE_WORDS, combine_lines, counter
from boxwise.runtime.primitives import Real, cast, maximum, minimum
from boxwise.spatial.cpu.table import TABLE_ROWS, WORD, envelope_at, list_bits, near_bits, put_figure

_LEFT, _TOP, _RIGHT, _BOTTOM, _SIZE, _GROUP = range(6)
_KEYS, _EDGES = 6, 64
_ROWS = 1 + _KEYS * (_EDGES + 2)
_WORTH_FILTERING = 64
VALUES = TABLE_ROWS + 2
"""Below the figures, the table has a row of sizes, one of groups, and this one to spare."""

new_edges, _new_hits = on_stack(_KEYS, _EDGES + 8), on_stack(64)
_new_sample = on_stack(_EDGES)


_below_in_8, _below_in_sample = counter(8), counter(_EDGES)


def _pitch(count: int) -> int:
    """The words of a row: an odd number of lines, or rows would fight over one set of the cache."""
    return ((count + 511) >> 9 | 1) * LINE_WORDS


def _row(count: int, key: int, bins: int) -> int:
    """The first word of the row of the boxes in the first `bins` bins."""
    return (1 + key * (_EDGES + 2) + bins) * _pitch(count)


def new_bitset_index(count: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Room for the table and the bits of up to `count` boxes."""
    bits = np.empty(_ROWS * _pitch(count) + LINE_WORDS, np.int64)
    return np.empty((VALUES + 1, (count + WORD) | 16), dtype), bits[-bits.ctypes.data % 64 // 8 :]


def put(table: np.ndarray, j: int, figure: Figure, group: int) -> None:
    put_figure(table, j, figure)
    table[TABLE_ROWS, j], table[TABLE_ROWS + 1, j] = shape.size(figure), group


def _choose_edges(values: np.ndarray, count: int, used: int, key: int, edges: np.ndarray) -> None:
    """The edges are a sorted sample of the values, so that no outlier spoils them, and then every eighth again."""
    sample = _new_sample(edges[0])
    for k in range(_EDGES):
        sample[k] = INFINITY
    for k in range(used):  # the sample follows no period of the order, and differs by key, since keys may correlate
        sample[k] = values[np.uint64(((k + key * _EDGES) * 0x9E3779B9 & 0xFFFFFFFF) * count >> 32)]
    for k in range(_EDGES + 8):
        edges[k] = INFINITY if k >= used else -INFINITY
    for k in range(used):
        edges[_below_in_sample(sample, 0, sample[k])] = sample[k]
    highest = np.float32(-INFINITY)
    for k in range(used):  # equal values left gaps
        edges[k] = highest = maximum(edges[k], highest)
    for k in range(7):
        edges[_EDGES + k] = edges[8 * k + 7]


def _bin(edges: np.ndarray, key: int, value: Real) -> int:
    """How many of the edges of `key` lie below `value`."""
    first = 8 * _below_in_8(edges, key * (_EDGES + 8) + _EDGES, value)
    return first + _below_in_8(edges, key * (_EDGES + 8) + first, value)


def mark(table: np.ndarray, count: int, grouped: bool, edges: np.ndarray, bits: np.ndarray) -> None:
    """Index the first `count` columns."""
    if count <= WORD:
        bits[0] = (1 << count) - 1
        return
    used, pitch = minimum(count >> 3, _EDGES), _pitch(count)
    for key in range(_KEYS if grouped else _GROUP):
        values, rows = table[key if key < _SIZE else key - _SIZE + TABLE_ROWS], bits[_row(count, key, 0) :]
        _choose_edges(values, count, used, key, edges[key])
        for word in range((used + 2) * pitch):
            rows[word] = 0
        for j in range(count):
            rows[np.uint64((_bin(edges, key, values[j]) + 1) * pitch + (j >> 6))] |= 1 << (j & 63)
        for word in range((used + 1) * pitch):
            rows[np.uint64(word + pitch)] |= rows[word]
    for word in range(pitch):
        bits[word] = bits[np.uint64(_row(count, _LEFT, used + 1) + word)]
    if not grouped:  # one bin holds all
        for k in range(_EDGES + 8):
            edges[_GROUP, k] = INFINITY
        for word in range(pitch):
            bits[_row(count, _GROUP, 0) + word], bits[_row(count, _GROUP, 1) + word] = 0, -1


def next_live(bits: np.ndarray, start: int, count: int) -> int:
    """The first live box, or `count`. None is live before `start`."""
    for word in range(start >> 6, (count + 63) >> 6):
        if bits[word]:
            return 64 * word + lowest_bit(bits[word])
    return count


def clear(bits: np.ndarray, j: int, really: bool) -> None:
    bits[np.uint64(j >> 6)] &= ~(np.int64(really) << (j & 63))


def _filter(table: np.ndarray, window: Extent, group: int, found: np.ndarray, count: int) -> int:
    """Drop the boxes that only share a bin with those that are wanted. Returns how many are left."""
    left, own = 0, cast(group, window[0])
    for k in range(count):
        found[np.uint64(left)] = j = found[k]
        left += (table[TABLE_ROWS + 1, np.uint64(j)] == own) & (not apart(window, envelope_at(table, j)))
    return left


def search_bitsets(
    table: np.ndarray, edges: np.ndarray, bits: np.ndarray, start: int, count: int,
    window: Extent, sizes: tuple[Real, Real], group: int, found: np.ndarray, strict: bool,
) -> tuple[int, int]:  # fmt: skip
    """List the live boxes that meet `window`, have a size in range and are of `group`, and a few others with them.

    None is live before `start`. Where that pays, or if `strict`, those that only share a bin with the wanted ones are
    dropped. Returns how many are listed, and how many were dropped.
    """
    if count <= WORD:
        return list_bits(near_bits(window, table, 0, count) & bits[0], 0, found, 0), 0
    own, hits, words, listed = _bin(edges, _GROUP, cast(group, window[0])), _new_hits(0), 0, 0
    wanted = (
        0, _row(count, _LEFT, _bin(edges, _LEFT, window[2]) + 1), _row(count, _TOP, _bin(edges, _TOP, window[3]) + 1),
        _row(count, _SIZE, _bin(edges, _SIZE, sizes[1]) + 1), _row(count, _GROUP, own + 1),
    )  # fmt: skip
    unwanted = (
        _row(count, _RIGHT, _bin(edges, _RIGHT, window[0])), _row(count, _BOTTOM, _bin(edges, _BOTTOM, window[1])),
        _row(count, _SIZE, _bin(edges, _SIZE, sizes[0])), _row(count, _GROUP, own),
    )  # fmt: skip
    last = (count - 1) >> 9
    for line in range(start >> 9, last + 1):
        words |= combine_lines(bits, line * LINE_WORDS, wanted, unwanted, hits)
        if line & 7 == 7 or line == last:  # listing between steps would keep their loads from overlapping
            while words:
                word = lowest_bit(words)
                listed = list_bits(hits[word], (line >> 3 << 12) + 64 * word, found, listed)
                words &= words - 1
    left = _filter(table, window, group, found, listed) if strict or listed > _WORTH_FILTERING else listed
    return left, listed - left
