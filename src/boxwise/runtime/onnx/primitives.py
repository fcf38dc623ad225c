"""The primitives for ONNX. For float32 they round as the CPU's do; float64 has no fused product."""

import math
from typing import Any

from boxwise.runtime.onnx.graph import FLOAT32, FLOAT64, Graph, Value
from boxwise.runtime.primitives import Flag, Real


def _graph_of(*operands: Any) -> Graph:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.graph
    raise TypeError(f"one of {operands} must be an array")


def _in_float64(name: str, *operands: Any) -> Real:
    """This is correctly rounded, whatever shortcut a runtime takes for float32, and is fused with nothing."""
    graph = _graph_of(*operands)
    values = graph.alike(*operands)
    return graph.elementwise(name, *map(wide, values)).to(values[0].dtype)


def where(test: Flag, a: Real, b: Real) -> Real:
    return test.graph.where(test, a, b) if isinstance(test, Value) else a if test else b


def minimum(a: Real, b: Real) -> Real:
    return _graph_of(a, b).minimum(a, b)


def maximum(a: Real, b: Real) -> Real:
    return _graph_of(a, b).maximum(a, b)


def absolute(a: Real) -> Real:
    return a.graph.elementwise("Abs", a)


def divide(a: Real, b: Real) -> Real:
    return _graph_of(a, b).elementwise("Div", a, b)


def reciprocal(a: Real) -> Real:
    return _in_float64("Div", 1.0, a)  # ONNX Runtime would turn 1 / a × b into b / a


def saturate(a: Real) -> Real:
    return where(a > 0.0, minimum(a, 1.0), 0.0)


def fma(a: Real, b: Real, c: Real) -> Real:
    """The product of two float32 is exact in float64."""
    a, b, c = _graph_of(a, b, c).alike(a, b, c)
    return cast(wide(a) * wide(b) + wide(c), a)


def floor(a: Real) -> Real:
    return a.graph.elementwise("Floor", a)


def sqrt(a: Real) -> Real:
    return _in_float64("Sqrt", a)


def exp(a: Real) -> Real:
    return _in_float64("Exp", a)


def log(a: Real) -> Real:
    return _in_float64("Log", a)


def sine(a: Real) -> Real:
    return _in_float64("Sin", a)


def cosine(a: Real) -> Real:
    """Not every release of ONNX Runtime has a cosine for float64. This quotient keeps its digits near a zero."""
    sin = sine(wide(a))
    return cast(where(sin == 0.0, 1.0, divide(sine(2.0 * wide(a)), 2.0 * sin)), a)


def arctan2(y: Real, x: Real) -> Real:
    """ONNX Runtime has an arctangent for float32 only. One correction gives it all the digits of float64."""
    rise, run = absolute(wide(y)), absolute(wide(x))
    longer = maximum(rise, run)
    slope = divide(minimum(rise, run), where(longer == 0.0, 1.0, longer))
    angle = wide(slope.graph.elementwise("Atan", slope.to(FLOAT32)))
    cos, sin = cosine(angle), sine(angle)
    angle = angle + divide(slope * cos - sin, cos + slope * sin)
    angle = where(rise > run, 0.5 * math.pi - angle, angle)
    angle = where(x < 0.0, math.pi - angle, angle)
    return cast(where(y < 0.0, -angle, angle), y)


def wide(a: Real) -> Real:
    return a.to(FLOAT64)


def cast(a: Real, like: Real) -> Real:
    return like.graph.value(a, like.dtype)
