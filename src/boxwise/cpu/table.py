"""Figures as columns, and one figure against a run of them in SIMD.

A table has a row for each side of the envelope and then one for each field of the figure.
"""

import numpy as np

from boxwise.cpu.primitives import lowest_bit, on_stack
from boxwise.cpu.rows import read_row
from boxwise.formulas import shape
from boxwise.formulas.boxes import Extent, row_like
from boxwise.formulas.overlap import apart, ratio
from boxwise.formulas.primitives import Real, like
from boxwise.formulas.shape import Figure

TABLE_ROWS = 12
WORD = 32
"""So many envelopes are tested at a time, one bit each."""
TILE = 512
"""The columns of a table on the stack."""
LANES = 8

_PITCH = TILE + 16  # rows a power of two apart would fight over one set of the cache
new_tile, new_run = on_stack(TABLE_ROWS, _PITCH), on_stack(_PITCH)


def precision(boxes: np.ndarray, wide: bool) -> np.floating:
    """A number of the type in which these boxes are paired. Kernels specialise on it."""
    return np.float64(0) if wide else boxes.dtype.type(0)


def read_figure(boxes: np.ndarray, image: int, i: int, fmt: int, model: Real) -> Figure:
    return shape.read(row_like(read_row(boxes, image, i), model), fmt)


def put_envelope(table: np.ndarray, j: int, envelope: Extent) -> None:
    table[0, j], table[1, j], table[2, j], table[3, j] = envelope


def put_figure(table: np.ndarray, j: int, figure: Figure) -> None:
    put_envelope(table, j, shape.envelope(figure))
    for field in range(shape.FIELDS):
        table[4 + field, j] = figure[field]


def envelope_at(table: np.ndarray, j: int) -> Extent:
    at = np.uint64(j)  # unsigned, or Numba would look for a negative index
    return table[0, at], table[1, at], table[2, at], table[3, at]


def figure_at(table: np.ndarray, j: int) -> Figure:
    at = np.uint64(j)
    seventh, eighth = like(0.0, table[4, at]), like(0.0, table[4, at])
    if shape.FIELDS > 6:
        seventh, eighth = table[10, at], table[11, at]
    return table[4, at], table[5, at], table[6, at], table[7, at], table[8, at], table[9, at], seventh, eighth


def near_bits(envelope: Extent, table: np.ndarray, first: int, end: int) -> int:
    """A bit for each column from `first`, short of `end`, that meets `envelope`. The table has WORD to read."""
    bits = np.uint32(0)
    for k in range(WORD):
        bits = np.uint32(bits | (np.uint32(not apart(envelope, envelope_at(table, first + k))) << np.uint32(k)))
    return np.int64(bits) & ((1 << min(end - first, WORD)) - 1)


def list_bits(bits: int, first: int, found: np.ndarray, count: int) -> int:
    """Append the column of each set bit to the `count` already found, and return the new count."""
    while bits:
        found[count] = first + lowest_bit(bits)
        count += 1
        bits &= bits - 1
    return count


def gather(table: np.ndarray, found: np.ndarray, count: int, tile: np.ndarray) -> int:
    """Copy the found figures into a tile. Returns their count made up to whole vectors, with repeats."""
    padded = (count + LANES - 1) & -LANES
    for k in range(padded):
        j = np.uint64(found[min(k, count - 1)])
        for field in range(4, 4 + shape.FIELDS):
            tile[field, k] = table[field, j]
    return padded


def ratios(figure: Figure, table: np.ndarray, count: int, mode: int, values: np.ndarray) -> None:
    """The overlap of `figure` with the first `count` columns. Call it from one place: it is large, and inlined."""
    for j in range(count):
        values[j] = ratio(figure, figure_at(table, j), mode)
