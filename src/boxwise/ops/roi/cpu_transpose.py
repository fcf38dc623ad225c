"""Transpose parts of flat arrays, eight by eight in vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from boxwise.runtime.numba.memory import vector_at

_SIDE = 8


@intrinsic
def _turn_square(typing: Any, source: Any, first: Any, pitch: Any, target: Any, place: Any, target_pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(source.dtype), _SIDE)

        def lines(argument: int) -> list[Any]:
            array, start, step = args[argument : argument + 3]
            places = [builder.add(start, builder.mul(step, step.type(line))) for line in range(_SIDE)]
            return [vector_at(context, builder, signature.args[argument], array, at, _SIDE) for at in places]

        def zipped(a: Any, b: Any, half: int) -> Any:
            order = [half * _SIDE // 2 + lane // 2 + lane % 2 * _SIDE for lane in range(_SIDE)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), _SIDE)(order))

        rows = [builder.load(line, align=1, typ=vector) for line in lines(0)]
        for _ in range(3):  # three perfect shuffles exchange the bits of row and column
            rows = [zipped(rows[row // 2], rows[row // 2 + _SIDE // 2], row % 2) for row in range(_SIDE)]
        for row, line in zip(rows, lines(3), strict=True):
            builder.store(row, line, align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def turn(
    source: np.ndarray, first: int, pitch: int, target: np.ndarray, place: int, target_pitch: int,
    rows: int, columns: int,
) -> None:  # fmt: skip
    """Copy the rectangle at `first` of `source` to `place` of `target`, with its rows as columns."""
    whole_rows, whole_columns = rows & -_SIDE, columns & -_SIDE
    for column in range(0, whole_columns, _SIDE):
        for row in range(0, whole_rows, _SIDE):
            at = place + column * target_pitch + row
            _turn_square(source, first + row * pitch + column, pitch, target, at, target_pitch)
    for column in range(columns):
        for row in range(whole_rows if column < whole_columns else 0, rows):
            target[np.uint64(place + column * target_pitch + row)] = source[np.uint64(first + row * pitch + column)]
