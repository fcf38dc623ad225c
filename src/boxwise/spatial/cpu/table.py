"""Figures as columns, and one figure against a run of them in SIMD.

A table has a row for each side of the envelope and then one for each field of the figure.
"""

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY, Extent, row_like
from boxwise.geometry.overlap import IOU, apart, ratio
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of, prefetch, prefetch_element
from boxwise.runtime.numba.primitives import bit_count, lowest_bit, on_stack
from boxwise.runtime.primitives import Real, cast, maximum, minimum
from boxwise.spatial.cpu.boxes import read_row

TABLE_ROWS = 12
WORD = 32
"""So many envelopes are tested at a time, one bit each."""
TILE = 512
"""The columns of a table on the stack."""
LANES = 8

_PITCH = TILE + 16  # rows a power of two apart would fight over one set of the cache
new_tile, new_run = on_stack(TABLE_ROWS, _PITCH), on_stack(_PITCH)
_new_words = on_stack(TILE // WORD)
_ZEROS = {np.dtype(real): real(0) for real in (np.float32, np.float64)}
_WIDE_ZERO = np.float64(0)

_AHEAD = 16  # boxes that memory fetches while one is read

DENSE = -1
ALL_WORDS = -1

PAIR_NS = (0.5, 2.0, 8.0, 2.0)
"""For each shape, the rough cost of a pair in a matrix, most of them skipped."""


def precision(boxes: np.ndarray, wide: bool) -> np.floating:
    """A number of the type in which these boxes are paired. Kernels specialise on it."""
    return _WIDE_ZERO if wide else _ZEROS[boxes.dtype]


def whole_vectors(count: int) -> int:
    return (count + LANES - 1) & -LANES


def read_figure(boxes: np.ndarray, image: int, i: int, fmt: int, like: Real) -> Figure:
    return shape.read(row_like(read_row(boxes, image, i), like), fmt)


def _upcoming(order: np.ndarray, k: int) -> int:
    return order[np.uint64(minimum(k + _AHEAD, len(order) - 1))]


def prefetch_box(boxes: np.ndarray, order: np.ndarray, k: int) -> None:
    """While box `order[k]` of (1, N, D) boxes is read, ask for a later one."""
    first = address_of(boxes) + _upcoming(order, k) * boxes.strides[1]
    prefetch(first)
    prefetch(first + boxes.strides[1] - 1)


def prefetch_value(values: np.ndarray, order: np.ndarray, k: int) -> None:
    """The same for a flat array."""
    prefetch_element(values, _upcoming(order, k))


def put_envelope(table: np.ndarray, j: int, envelope: Extent) -> None:
    table[0, j], table[1, j], table[2, j], table[3, j] = envelope


def put_figure(table: np.ndarray, j: int, figure: Figure) -> None:
    put_envelope(table, j, shape.envelope(figure))
    for field in range(shape.FIELDS):
        table[4 + field, j] = figure[field]


def hide_if_empty(table: np.ndarray, j: int) -> None:
    """Give a figure of no area an envelope that meets nothing. Such figures often coincide, as padding does."""
    far = cast(INFINITY, table[0, j])
    if not shape.size(figure_at(table, j)) > 0.0 and table[0, j] == table[0, j]:
        put_envelope(table, j, (far, far, -far, -far))


def envelope_at(table: np.ndarray, j: int) -> Extent:
    at = np.uint64(j)  # unsigned, or Numba would look for a negative index
    return table[0, at], table[1, at], table[2, at], table[3, at]


def figure_at(table: np.ndarray, j: int) -> Figure:
    at = np.uint64(j)
    seventh, eighth = cast(0.0, table[4, at]), cast(0.0, table[4, at])
    if shape.FIELDS > 6:
        seventh, eighth = table[10, at], table[11, at]
    return table[4, at], table[5, at], table[6, at], table[7, at], table[8, at], table[9, at], seventh, eighth


def bounds(table: np.ndarray, start: int, stop: int) -> Extent:
    """The envelope of a range of columns, less those that are NaN."""
    far = cast(INFINITY, table[0, 0])
    left, top, right, bottom = far, far, -far, -far
    for j in range(start, stop):
        envelope = envelope_at(table, j)
        # Here, `minimum` and `maximum` give their second operand if the first is NaN.
        left, top = minimum(envelope[0], left), minimum(envelope[1], top)
        right, bottom = maximum(envelope[2], right), maximum(envelope[3], bottom)
    return left, top, right, bottom


def near_bits(envelope: Extent, table: np.ndarray, first: int, end: int) -> int:
    """A bit for each column from `first`, short of `end`, that meets `envelope`. The table has WORD to read."""
    bits = np.uint32(0)
    for k in range(WORD):
        bits = np.uint32(bits | (np.uint32(not apart(envelope, envelope_at(table, first + k))) << np.uint32(k)))
    return np.int64(bits) & ((1 << minimum(end - first, WORD)) - 1)


def list_bits(bits: int, first: int, found: np.ndarray, count: int) -> int:
    """Append the column of each set bit to the `count` already found, and return the new count."""
    while bits:
        found[np.uint64(count)] = first + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count


def gather(table: np.ndarray, found: np.ndarray, count: int, tile: np.ndarray) -> int:
    """Copy the found figures into a tile. Returns their count made up to whole vectors, with repeats."""
    padded = whole_vectors(count)
    for k in range(padded):
        j = np.uint64(found[minimum(k, count - 1)])
        for field in range(4, 4 + shape.FIELDS):
            tile[field, k] = table[field, j]
    return padded


def ratios(figure: Figure, table: np.ndarray, count: int, mode: int, values: np.ndarray) -> None:
    """The overlap of `figure` with the first `count` columns. Call it from one place: it is large, and inlined."""
    for j in range(count):
        values[j] = ratio(figure, figure_at(table, j), mode)


def found_ratios(
    figure: Figure, table: np.ndarray, found: np.ndarray, count: int, tile: np.ndarray, values: np.ndarray
) -> None:
    """The IoU of `figure` with any number of found columns. `values` has LANES to spare; `tile` is scratch."""
    for first in range(0, count, TILE):
        ratios(figure, tile, gather(table, found[first:], minimum(count - first, TILE), tile), IOU, values[first:])


def fill_tile(tile: np.ndarray, boxes: np.ndarray, image: int, first: int, count: int, fmt: int, like: Real) -> None:
    """Put `count` boxes from `first` into a tile, and repeat the last to make up whole vectors."""
    for j in range(count):
        put_figure(tile, j, read_figure(boxes, image, first + j, fmt, like))
    for j in range(count, whole_vectors(count)):
        for field in range(4 + shape.FIELDS):
            tile[field, j] = tile[field, count - 1]


def row_ratios(
    figure: Figure, tile: np.ndarray, count: int, mode: int, found: np.ndarray, values: np.ndarray, near: np.ndarray
) -> int:
    """The overlap of `figure` with a filled tile, skipping empty space. `near` is scratch.

    Returns how many columns are `found`, with their `values`; or DENSE, if every column has its value.
    """
    return ratios_among(figure, tile, count, ALL_WORDS, mode, found, values, near)


def ratios_among(
    figure: Figure, tile: np.ndarray, count: int, among: int, mode: int,
    found: np.ndarray, values: np.ndarray, near: np.ndarray,
) -> int:  # fmt: skip
    """`row_ratios` of a figure that is known to meet no word of columns but those that have a bit in `among`."""
    envelope, words, hits, dense = shape.envelope(figure), _new_words(0), 0, False
    cost = 2 if shape.WORTH_SKIPPING else 8  # of a pair that is gathered, against one in place
    for word in range((count + WORD - 1) // WORD):
        words[word] = near_bits(envelope, tile, word * WORD, count) if among >> word & 1 else 0
        hits += bit_count(words[word])
        dense = hits * cost > minimum((word + 5) * WORD, count)
        if dense:
            break
    todo, hits = whole_vectors(count), 0
    if not dense:
        for word in range((count + WORD - 1) // WORD):
            hits = list_bits(words[word], word * WORD, found, hits)
        todo = gather(tile, found, hits, near)
    ratios(figure, tile if dense else near, todo, mode, values)
    return DENSE if dense else hits


def _tabulate(start: int, stop: int, boxes: np.ndarray, table: np.ndarray, fmt: int) -> None:
    for j in range(start, stop):
        put_figure(table, j, read_figure(boxes, 0, j, fmt, table[0, j]))


def tabulate(boxes: np.ndarray, fmt: int, shape_code: int, wide: bool) -> np.ndarray:
    """The table of (B, N, D) boxes, image after image, and one spare column so that it is never empty."""
    batch, count, width = boxes.shape
    table = np.empty((TABLE_ROWS, batch * count + 1), precision(boxes, wide).dtype)
    parallel(
        compiled(_tabulate, (shape, SHAPES[shape_code])), batch * count, 30, boxes.reshape(1, -1, width), table, fmt
    )
    return table
