"""Eight floats as one value, for loops that are too short for LLVM's vectoriser, or that sum.

The count is the same on every machine, and so is the order of a sum.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from boxwise.runtime.numba.memory import vector_at

LANES = 8

_WORD = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


def _picked(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_WORD, len(order))(order))


@intrinsic
def load_lanes(typing: Any, array: Any, at: Any) -> Any:
    """The elements of a flat array from `at` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(vector_at(context, builder, array, args[0], args[1], LANES), align=1)

    return Lanes(array.dtype)(array, types.int64), emit


@intrinsic
def store_lanes(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], vector_at(context, builder, array, args[0], args[1], LANES), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), emit


@intrinsic
def repeated(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        single = builder.insert_element(ir.VectorType(args[0].type, LANES)(None), args[0], _WORD(0))
        return _picked(builder, single, [0] * LANES)

    return Lanes(value)(value), emit


@intrinsic
def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`fma` in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = args[0].type, f"llvm.fmuladd.v{LANES}f{a.element.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, args)

    return a(a, a, a), emit


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes, half upon half."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = args
        while half := vector.type.count // 2:
            vector = builder.fadd(*(_picked(builder, vector, list(range(at, at + half))) for at in (0, half)))
        return builder.extract_element(vector, _WORD(0))

    return lanes.element(lanes), emit
