"""Moves of whole blocks of bytes, as vector instructions. LLVM does not find them by itself for 3-byte pixels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_AHEAD = 4096  # bytes; the hardware's own prefetching loses track of rows that are read from both ends


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Where the first two arguments, which are arrays of bytes, begin."""
    return [context.make_array(signature.args[k])(context, builder, args[k]).data for k in range(2)]


def _prefetch(builder: Any, address: Any) -> None:
    """A hint that reads nothing, so any address will do."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [address, word(0), word(3), word(1)])  # to read, into every cache, as data


def exchanger(pixel_bytes: int, pixels: int) -> Any:
    """Return `exchange(out, source, a, b)`, which stores the block of `pixels` at byte a, mirrored, at b, and b's at a.

    It reads both before it writes either, so `out` may be `source`. It checks no bounds.
    """
    block = ir.VectorType(ir.IntType(8), pixel_bytes * pixels)
    order = [pixel * pixel_bytes + byte for pixel in reversed(range(pixels)) for byte in range(pixel_bytes)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, source = _addresses(context, builder, signature, args)
        places = args[2:]
        mirror = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)

        def at(start: Any, place: Any) -> Any:
            return builder.bitcast(builder.gep(start, [place]), block.as_pointer())

        if block.count >= 32:
            for start in (source, out):
                for place in places:
                    _prefetch(builder, builder.gep(start, [builder.add(place, place.type(_AHEAD))]))
        blocks = [builder.load(at(source, place), align=1, typ=block) for place in places]
        for values, place in zip(blocks, reversed(places), strict=True):
            builder.store(builder.shuffle_vector(values, values, mirror), at(out, place), align=1)

    return intrinsic(lambda typing, out, source, a, b: (types.void(out, source, types.int64, types.int64), emit))


@intrinsic
def copy_bytes(typing: Any, out: Any, source: Any, start: Any, stop: Any) -> Any:
    """`out[start:stop] = source[start:stop]`, for arrays that do not overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (builder.gep(address, [args[2]]) for address in _addresses(context, builder, signature, args))
        cgutils.raw_memcpy(builder, to, origin, builder.sub(args[3], args[2]), 1)

    return types.void(out, source, types.int64, types.int64), emit
