"""Arrays that a kernel knows only by an address, so that it compiles once for all strides and ranks."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxwise.runtime.numba.addresses import DATA_OFFSET, STRIDES_OFFSET
from boxwise.runtime.numba.memory import peek


def data_of(array_id: int) -> int:
    """The address of a NumPy array's first element, from its `id`. The caller keeps the array alive."""
    return peek(array_id + DATA_OFFSET, array_id)


def stride_of(array_id: int, axis: int) -> int:
    """The same for a stride, in bytes."""
    return peek(peek(array_id + STRIDES_OFFSET, array_id) + 8 * axis, array_id)


@intrinsic
def array_at(typing: Any, address: Any, shape: Any, like: Any) -> Any:
    """A contiguous array of the type of `like`, at an aligned address. Unlike `peek`, it can run in SIMD."""
    element = types.unliteral(like)
    kind = types.Array(element, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = context.get_data_type(element)
        width, sides = context.get_abi_sizeof(stored), cgutils.unpack_tuple(builder, args[1])
        steps = [context.get_constant(types.intp, width)]
        for side in reversed(sides[1:]):
            steps.insert(0, builder.mul(steps[0], side))
        array, data = context.make_array(kind)(context, builder), builder.inttoptr(args[0], stored.as_pointer())
        context.populate_array(array, data=data, shape=sides, strides=steps, itemsize=width, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.intp, len(shape)), element), emit
