"""Quicker forms of two loops, for rectangles and solids. They give the same bits, and would slow the other shapes."""

from typing import Any

import numpy as np

from boxwise.geometry import shape
from boxwise.geometry.boxes import Row, row_like
from boxwise.geometry.overlap import ratio_of
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import RECTANGLES, SHAPES, SOLIDS
from boxwise.runtime.numba.compiler import inlined
from boxwise.runtime.numba.trigonometry import near_cosine, near_sine
from boxwise.runtime.primitives import Real, cosine, minimum, sine
from boxwise.spatial.cpu.boxes import put_row, read_row, row_at
from boxwise.spatial.cpu.table import figure_at, fill_tile, new_tile, put_figure, ratios, whole_vectors

_TURNED = RECTANGLES, SOLIDS


def _ratios_in_two_passes(figure: Figure, table: np.ndarray, count: int, mode: int, values: np.ndarray) -> None:
    """In one loop, a turn is so long a chain of results that the CPU cannot begin the next meanwhile."""
    for j in range(count):
        values[j] = shape.intersection(figure, figure_at(table, j))
    for j in range(count):
        values[j] = ratio_of(values[j], figure, figure_at(table, j), mode)


def _read_near(row: Row, fmt: int) -> Figure:
    """This is compiled with a sine that runs in SIMD, and that is NaN for an angle of many turns."""
    return shape.read(row, fmt)


def _fill_in_simd(
    tile: np.ndarray, boxes: np.ndarray, image: int, first: int, count: int, fmt: int, like: Real
) -> None:
    rows = new_tile(like)
    for j in range(whole_vectors(count)):
        put_row(rows, j, row_like(read_row(boxes, image, first + minimum(j, count - 1)), like))
    for j in range(whole_vectors(count)):
        put_figure(tile, j, _read_near(row_at(rows, j, 8), fmt))
    for j in range(whole_vectors(count)):
        if tile[0, j] != tile[0, j]:
            put_figure(tile, j, shape.read(row_at(rows, j, 8), fmt))


def quicker_ratios(shape_code: int) -> list[tuple[Any, Any]]:
    """The substitutes for a kernel whose work is mostly `ratios` of whole tiles."""
    return [(ratios, _ratios_in_two_passes)] if shape_code in _TURNED else []


def quicker_reading(shape_code: int) -> list[tuple[Any, Any]]:
    """The substitutes for a kernel whose work is mostly `fill_tile`."""
    if shape_code not in _TURNED:
        return []
    read_near = inlined(_read_near, (shape, SHAPES[shape_code]), (sine, near_sine), (cosine, near_cosine))
    return [(fill_tile, _fill_in_simd), (_read_near, read_near)]
