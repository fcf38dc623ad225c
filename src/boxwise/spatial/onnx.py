"""Figures and their envelopes as columns of an ONNX graph."""

from collections.abc import Sequence
from typing import Any

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent, Row
from boxwise.geometry.overlap import apart
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import FLOAT64, Value


def for_shape(formula: Any, shape_code: int) -> Any:
    """Bind a formula that is written against `geometry.shape`, or is a function of that module."""
    own = SHAPES[shape_code]
    return in_onnx(getattr(own, formula.__name__) if formula.__module__ == shape.__name__ else formula, (shape, own))


def read_figures(row: Row, fmt: int, shape_code: int, wide: bool) -> Figure:
    return for_shape(shape.read, shape_code)(tuple(each.to(FLOAT64) for each in row) if wide else row, fmt)


def taken(columns: Sequence[Value], indices: Value) -> tuple[Value, ...]:
    return tuple(column.take(indices) for column in columns)


def unsqueezed(columns: Sequence[Value], axis: int) -> tuple[Value, ...]:
    return tuple(column.unsqueeze(axis) for column in columns)


def meeting(a: Extent, b: Extent) -> Value:
    """Which of (..., N) and (..., M) envelopes meet, as (..., N, M). One of NaN meets all."""
    return ~apart(unsqueezed(a, -1), unsqueezed(b, -2))
