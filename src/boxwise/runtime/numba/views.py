"""Arrays that a kernel knows only by an address, so that it compiles once for all strides and ranks."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxwise.runtime.numba.addresses import DATA_OFFSET, STRIDES_OFFSET
from boxwise.runtime.numba.memory import array_over, peek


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
        data = builder.inttoptr(args[0], context.get_data_type(element).as_pointer())
        return array_over(context, builder, kind, data, cgutils.unpack_tuple(builder, args[1]))

    return kind(types.int64, types.UniTuple(types.intp, len(shape)), element), emit
