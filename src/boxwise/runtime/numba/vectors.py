"""Vector operations that LLVM does not find by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxwise.runtime.numba.memory import vector_at

LINE_WORDS = 8
"""The 64-bit words of a cache line."""


def counter(count: int) -> Any:
    """Return a function that tells how many of `count` float32, from an offset in an array, lie below a value."""

    @intrinsic
    def count_below(typing: Any, array: Any, offset: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            own = builder.load(vector_at(context, builder, array, args[0], args[1], count), align=4)
            single = builder.insert_element(own, args[2], ir.IntType(32)(0))
            repeated = builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), count)(None))
            below = builder.bitcast(builder.fcmp_ordered("<", own, repeated), ir.IntType(count))
            return builder.ctpop(builder.zext(below, ir.IntType(64)))

        return types.int64(array, types.int64, types.float32), emit

    return count_below


@intrinsic
def combine_lines(typing: Any, bits: Any, word: Any, wanted: Any, unwanted: Any, hits: Any) -> Any:
    """For a line from `word`, put the bits of all `wanted` rows and no `unwanted` one in `hits`, at `word` mod 64.

    Returns a bit for each word that has any.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = args[1].type
        line = ones = ir.VectorType(whole, LINE_WORDS)([-1] * LINE_WORDS)
        for rows, negate in ((args[2], False), (args[3], True)):
            for row in cgutils.unpack_tuple(builder, rows):
                own = vector_at(context, builder, bits, args[0], builder.add(row, args[1]), LINE_WORDS)
                own = builder.load(own, align=8)
                line = builder.and_(line, builder.xor(own, ones) if negate else own)
        at = builder.and_(args[1], whole(63))
        builder.store(line, vector_at(context, builder, hits, args[4], at, LINE_WORDS), align=8)
        words = builder.bitcast(builder.icmp_unsigned("!=", line, line.type(None)), ir.IntType(LINE_WORDS))
        return builder.shl(builder.zext(words, whole), at)

    return types.int64(bits, types.int64, types.UniTuple(types.int64, 5), types.UniTuple(types.int64, 4), hits), emit
