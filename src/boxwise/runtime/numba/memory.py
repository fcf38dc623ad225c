"""Raw memory: vectors within arrays, and pixels by their addresses, so that one kernel serves all strides.

Numba's bounds checks see the vectors, but not the addresses.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def array_over(context: Any, builder: Any, kind: Any, data: Any, sides: list[Any]) -> Any:
    """Emit a contiguous array of type `kind` over `data`, which it does not own."""
    width = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    steps = [context.get_constant(types.intp, width)]
    for side in reversed(sides[1:]):
        steps.insert(0, builder.mul(steps[0], side))
    array = context.make_array(kind)(context, builder)
    context.populate_array(array, data=data, shape=sides, strides=steps, itemsize=width, meminfo=None)
    return array._getvalue()


def vector_at(context: Any, builder: Any, kind: Any, value: Any, offset: Any, count: int) -> Any:
    """For an intrinsic: a pointer to `count` elements of a contiguous array, from a flat `offset`."""
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        for end in offset, builder.add(offset, offset.type(count - 1)):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))

    return types.int64(array), emit


def _hint(builder: Any, place: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _WORD, _WORD, _WORD])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [place, _WORD(0), _WORD(3), _WORD(1)])  # to read, into every cache, as data


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """A hint that reads nothing, so any address will do."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _hint(builder, builder.inttoptr(args[0], _BYTE.as_pointer()))

    return types.void(types.int64), emit


@intrinsic
def prefetch_element(typing: Any, array: Any, at: Any) -> Any:
    """`prefetch` by an index into a flat array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        _hint(builder, builder.bitcast(builder.gep(data, [args[1]]), _BYTE.as_pointer()))

    return types.void(array, types.intp), emit


@intrinsic
def peek(typing: Any, address: Any, like: Any) -> Any:
    """The element at `address`, of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], args[1].type.as_pointer()), align=1, typ=args[1].type)

    return like(types.int64, like), emit


@intrinsic
def poke(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.void(types.int64, value), emit


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(at, _BYTE.as_pointer()) for at in args[:2]), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def mirror_block(typing: Any, target: Any, source: Any, pixel: Any, pixels: Any) -> Any:
    """Copy pixels in reverse order, as a vector. LLVM does not find this by itself for 3-byte pixels.

    The lengths of two tuples, which Numba compiles in, give the bytes of a pixel and how many pixels there are.
    """
    size = len(pixel)
    order = [k * size + byte for k in reversed(range(len(pixels))) for byte in range(size)]
    block = ir.VectorType(_BYTE, len(order))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(at, block.as_pointer()) for at in args[:2])
        values = builder.load(origin, align=1, typ=block)
        mirror = ir.Constant(ir.VectorType(_WORD, len(order)), order)
        builder.store(builder.shuffle_vector(values, values, mirror), to, align=1)

    return types.void(types.int64, types.int64, pixel, pixels), emit
