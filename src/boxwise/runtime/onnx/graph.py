"""Write a graph of standard operators as if computing on arrays.

All that is used here has one signature from opset 18 on, and has kernels in ONNX Runtime for the types that it gets.
Any axis may have length 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

BOOL, INT64, FLOAT32, FLOAT64 = ir.DataType.BOOL, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE

Number = Any
"""A Python number, or a `Value` of no axes."""

_NAMES = itertools.count()  # a name must be unique through all the graphs of a model


def _operator(name: str, dtype: ir.DataType | None = None, reflected: bool = False) -> Any:
    def apply(self: Value, other: Any) -> Value:
        return self.graph.elementwise(name, *((other, self) if reflected else (self, other)), dtype=dtype)

    return apply


class Value:
    """An array of a graph. A Python number that meets it takes its type."""

    def __init__(self, graph: Graph, inner: ir.Value, dtype: ir.DataType, uniform: bool = False) -> None:
        self.graph, self.inner, self.dtype = graph, inner, dtype
        self.uniform = uniform
        """Whether it is one constant number, which stands for an array of any shape."""

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __lt__, __le__ = _operator("Less", BOOL), _operator("LessOrEqual", BOOL)
    __gt__, __ge__ = _operator("Greater", BOOL), _operator("GreaterOrEqual", BOOL)
    __and__, __rand__, __or__, __ror__ = _operator("And"), _operator("And"), _operator("Or"), _operator("Or")
    __eq__ = _operator("Equal", BOOL)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __invert__(self) -> Value:
        return self.graph.elementwise("Not", self)

    def __neg__(self) -> Value:
        return self.graph.elementwise("Neg", self)

    def __floordiv__(self, other: Number) -> Value:
        """For integers that are not negative. A divisor of 0, the length of an empty axis, counts as 1."""
        return self.graph.elementwise("Div", self, self.graph.maximum(other, 1))

    def __divmod__(self, other: Number) -> tuple[Value, Value]:
        quotient = self // other
        return quotient, self - quotient * other

    def __bool__(self) -> bool:
        raise TypeError("the value of an array is not known while its graph is written")

    @property
    def static_shape(self) -> tuple[Any, ...]:
        """What the exporter knows of the shape of a kernel's argument."""
        assert self.inner.shape is not None
        return tuple(self.inner.shape)

    def size(self, axis: int = 0) -> Value:
        return self.shape().take(axis)

    def shape(self, start: int = 0, end: int = 2**31) -> Value:
        return self.graph.node("Shape", self, dtype=INT64, start=start, end=end)

    def to(self, dtype: ir.DataType) -> Value:
        return self if dtype == self.dtype else self.graph.elementwise("Cast", self, dtype=dtype, to=int(dtype))

    def reshape(self, *sizes: Number) -> Value:
        """A size may also be a `shape`."""
        return self.graph.node("Reshape", self, self.graph.vector(*sizes), allowzero=1)

    def flat(self) -> Value:
        return self.graph.node("Reshape", self, self.graph.vector(-1))

    def expand(self, *sizes: Number) -> Value:
        return self.graph.node("Expand", self, self.graph.vector(*sizes))

    def transpose(self, *axes: int) -> Value:
        return self.graph.node("Transpose", self, perm=axes)

    def unsqueeze(self, *axes: int) -> Value:
        return self if self.uniform else self.graph.node("Unsqueeze", self, self.graph.vector(*axes))

    def take(self, indices: Number, axis: int = 0) -> Value:
        """As `numpy.take`."""
        return self if self.uniform else self.graph.node("Gather", self, self.graph.value(indices), axis=axis)

    def slice(self, start: Number, stop: Number, axis: int = 0) -> Value:
        return self.graph.node("Slice", self, *(self.graph.vector(each) for each in (start, stop, axis)))

    def reduce(self, name: str, *axes: int) -> Value:
        """Reduce these axes, or all. None of them may be negative, or ONNX Runtime leaves it in an empty array."""
        return self.graph.node(f"Reduce{name}", self, *([self.graph.vector(*axes)] if axes else []), keepdims=0)

    def nonzero(self) -> Value:
        """As `numpy.flatnonzero`."""
        return self.graph.node("NonZero", self.flat(), dtype=INT64).flat()

    def best(self, count: Number, axis: int = 0) -> Value:
        """The indices of the `count` greatest, in order. On ties the lower index comes first. There must be no NaN."""
        return self.graph.outputs("TopK", [self, self.graph.vector(count)], [self.dtype, INT64], axis=axis)[1]

    def columns(self) -> tuple[Value, ...]:
        """The `Row` of each of a kernel's (..., D) boxes."""
        return self.as_row(self.static_shape[-1])

    def as_row(self, width: int) -> tuple[Value, ...]:
        """The `Row` of each of these (..., width) boxes."""
        return *(self.take(column, -1) for column in range(width)), *[self.graph.value(0, self.dtype)] * (8 - width)


class Graph:
    """The nodes of one kernel. Asking twice for one node gives it once."""

    def __init__(self) -> None:
        self._scopes: list[dict[Any, ir.Node]] = [{}]  # the graph itself, and the bodies of loops that are open

    def adopt(self, argument: Any) -> Any:
        """Turn the exporter's values, in lists too, into this graph's. A size that is not fixed is such a value."""
        if isinstance(argument, (list, tuple)):
            return [self.adopt(each) for each in argument]
        if not isinstance(argument, ir.Value):
            return argument
        assert argument.dtype is not None
        return Value(self, argument, argument.dtype)

    def nodes_for(self, results: Sequence[Value]) -> list[ir.Node]:
        """The nodes of the innermost open graph on which `results` depend, in order."""
        needed, nodes = {id(result.inner) for result in results}, []
        for node in reversed(self._scopes[-1].values()):
            if any(id(output) in needed for output in node.outputs):
                nodes.append(node)
                inside = ir.traversal.RecursiveGraphIterator(node.attributes["body"].as_graph()) if _loops(node) else ()
                needed.update(id(value) for each in (node, *inside) for value in each.inputs)
        return nodes[::-1]

    def outputs(
        self, name: str, inputs: Sequence[Value], dtypes: Sequence[ir.DataType], **attributes: Any
    ) -> list[Value]:
        key = name, *(id(each.inner) for each in inputs), *attributes.items()
        node = next((scope[key] for scope in self._scopes if key in scope), None)
        if node is None:
            node = self._scopes[-1][key] = _new_node(name, inputs, dtypes, attributes)
        return [Value(self, output, dtype) for output, dtype in zip(node.outputs, dtypes, strict=True)]

    def node(self, name: str, *inputs: Value, dtype: ir.DataType | None = None, **attributes: Any) -> Value:
        """The result of an operator, which has the type of its first input unless `dtype` is given."""
        return self.outputs(name, inputs, [dtype or inputs[0].dtype], **attributes)[0]

    def elementwise(self, name: str, *operands: Any, dtype: ir.DataType | None = None, **attributes: Any) -> Value:
        values = self.alike(*operands)
        result = self.node(name, *values, dtype=dtype, **attributes)
        result.uniform = all(value.uniform for value in values)
        return result

    def alike(self, *operands: Any) -> list[Value]:
        """The operands as values of one type: float64 if one is, or else that of the first value."""
        dtypes = [each.dtype for each in operands if isinstance(each, Value)] or [_type_of(operands[0])]
        dtype = FLOAT64 if FLOAT64 in dtypes else dtypes[0]
        return [self.value(each, dtype) for each in operands]

    def value(self, given: Any, dtype: ir.DataType | None = None) -> Value:
        """A value, a Python number or a list of numbers, as a value of this type."""
        if isinstance(given, Value):
            return given.to(dtype or given.dtype)
        dtype, uniform = dtype or _type_of(given), not isinstance(given, list)
        with np.errstate(over="ignore"):
            array = np.array(given, dtype.numpy())
        if uniform and dtype.is_floating_point() and _is_nearly_neutral(given):
            array = array[None]
        key = "Constant", dtype, array.shape, array.tobytes()
        if key not in self._scopes[0]:
            self._scopes[0][key] = _new_node("Constant", [], [dtype], {"value": ir.tensor(array)})
        return Value(self, self._scopes[0][key].outputs[0], dtype, uniform)

    def vector(self, *sizes: Number) -> Value:
        """Integers, or lists of them, end to end."""
        if not any(isinstance(size, Value) for size in sizes):
            return self.value(list(sizes), INT64)
        return self.concatenate([size.flat() if isinstance(size, Value) else self.vector(size) for size in sizes])

    def where(self, test: Value, a: Any, b: Any) -> Value:
        a, b = self.alike(a, b)
        result = self.node("Where", test, a, b, dtype=a.dtype)
        result.uniform = test.uniform and a.uniform and b.uniform
        return result

    def minimum(self, a: Any, b: Any) -> Value:
        return self.elementwise("Min", a, b)

    def maximum(self, a: Any, b: Any) -> Value:
        return self.elementwise("Max", a, b)

    def concatenate(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=axis)

    def stack(self, parts: Sequence[Value], shape: Value, axis: int) -> Value:
        """Broadcast each part to `shape`, and join them along a new axis."""
        return self.concatenate([part.expand(shape).unsqueeze(axis) for part in parts], axis)

    def full(self, fill: float, dtype: ir.DataType, *sizes: Number) -> Value:
        return self.value(fill, dtype).expand(*sizes)

    def range(self, start: Number, stop: Number) -> Value:
        return self.node("Range", self.value(start), self.value(stop), self.value(1))

    def repeat(self, times: Number, step: Callable[..., Sequence[Value | None]], *state: Value) -> list[Value]:
        """A loop, in which `step(turn, *state)` gives whether to go on, or None, and the next state.

        Returns the last state; then, stacked, all else that the steps gave.
        """
        inputs = [self.value(times), self.value(True), *state]
        turn, going, *carried = (Value(self, _new_value(each.dtype), each.dtype) for each in inputs)
        turn.inner.shape = going.inner.shape = ir.Shape([])
        self._scopes.append({})
        results = [self._fresh(going if result is None else result) for result in step(turn, *carried)]
        nodes = self.nodes_for(results)
        self._scopes.pop()
        given, made = [each.inner for each in (turn, going, *carried)], [each.inner for each in results]
        body = ir.Graph(given, made, nodes=nodes, name=_new_name())
        return self.outputs("Loop", inputs, [each.dtype for each in results[1:]], body=body)

    def collect(self, times: Number, step: Callable[[Value], Sequence[Value]], *shapes: list[Number]) -> list[Value]:
        """Stack the results of `step(turn)`, which have these shapes, even if there are no turns."""

        def declared(turn: Value) -> list[Value | None]:
            results = step(turn)
            for result, shape in zip(results, shapes, strict=True):
                result.inner.shape = ir.Shape([None if isinstance(size, Value) else size for size in shape])
            return [None, *results]

        return [each.reshape(times, *shape) for each, shape in zip(self.repeat(times, declared), shapes, strict=True)]

    def _fresh(self, value: Value) -> Value:
        """A copy that nothing else uses, as each result of a graph must be."""
        node = self._scopes[-1][object()] = _new_node("Identity", [value], [value.dtype], {})
        node.outputs[0].shape = value.inner.shape
        return Value(self, node.outputs[0], value.dtype)


def _loops(node: ir.Node) -> bool:
    return node.op_type == "Loop"


def _type_of(given: Any) -> ir.DataType:
    return BOOL if isinstance(given, bool) else FLOAT64 if isinstance(given, float) else INT64


def _is_nearly_neutral(number: float) -> bool:
    """The exporter's optimiser takes such a constant for 0 or 1, and drops the operation, unless it has an axis."""
    return any(number != neutral and math.isclose(number, neutral, abs_tol=1e-4) for neutral in (0, 1))


def _new_name() -> str:
    return f"boxwise_{next(_NAMES)}"


def _new_value(dtype: ir.DataType) -> ir.Value:
    return ir.Value(name=_new_name(), type=ir.TensorType(dtype))


def _new_node(name: str, inputs: Sequence[Value], dtypes: Sequence[ir.DataType], attributes: dict[str, Any]) -> ir.Node:
    given, outputs = [each.inner for each in inputs], [_new_value(dtype) for dtype in dtypes]
    return ir.Node("", name, given, ir.convenience.convert_attributes(attributes), outputs=outputs, name=_new_name())
