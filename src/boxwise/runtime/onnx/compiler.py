"""Bind formulas to ONNX."""

import functools
from typing import Any

from boxwise.runtime import primitives
from boxwise.runtime.binding import Binder
from boxwise.runtime.onnx import primitives as onnx_primitives


@functools.cache
def in_onnx(formula: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Return `formula` as a function of a graph's values, which adds its nodes to that graph."""
    chosen = {primitives: onnx_primitives, **dict(substitutes)}
    return Binder(lambda function: function, lambda value: value, chosen).copy(formula)
