"""Vector operations that LLVM does not find by itself."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxwise.runtime.numba.memory import vector_at

LINE_WORDS = 8
"""The 64-bit words of a cache line."""
_LEAST_LANES = 16  # several registers, so that no comparison waits for the last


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


@intrinsic
def least_of(typing: Any, values: Any, ranks: Any, count: Any) -> Any:
    """The least of the first `count` float64 `values`, none of them NaN, and the lowest int64 rank among its equals.

    LLVM keeps a float minimum out of SIMD. The rank means nothing if the least is infinity.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, whole, count = ir.DoubleType(), ir.IntType(64), args[2]
        in_vectors = builder.and_(count, whole(-_LEAST_LANES))

        def lesser(a: Any, b: Any) -> Any:
            is_real = getattr(a.type, "element", a.type) == real
            return builder.select((builder.fcmp_ordered if is_real else builder.icmp_signed)("<", a, b), a, b)

        def load(place: int, at: Any, lanes: int) -> Any:
            return builder.load(vector_at(context, builder, signature.args[place], args[place], at, lanes), align=8)

        def picked(vector: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))

        def reduced(most: Any, terms: Any) -> Any:
            """The least of `terms(at, lanes)`, as a vector of one: over whole vectors, and then over the rest."""
            least = ir.VectorType(most.type, _LEAST_LANES)([most] * _LEAST_LANES)
            for lanes, first, end in (_LEAST_LANES, whole(0), in_vectors), (1, in_vectors, count):
                so_far = cgutils.alloca_once_value(builder, least)
                with cgutils.for_range_slice(builder, first, end, whole(lanes)) as (at, _):
                    builder.store(lesser(terms(at, lanes), builder.load(so_far)), so_far)
                least = builder.load(so_far)
                while half := least.type.count // 2:
                    least = lesser(picked(least, range(half)), picked(least, range(half, 2 * half)))
            return least

        def ranks_of_least(at: Any, lanes: int) -> Any:
            equal = builder.fcmp_ordered("==", load(0, at, lanes), picked(least, [0] * lanes))
            return builder.select(equal, load(1, at, lanes), ir.VectorType(whole, lanes)([last] * lanes))

        least, last = reduced(real(math.inf), lambda at, lanes: load(0, at, lanes)), whole(2**63 - 1)
        parts = [builder.extract_element(part, whole(0)) for part in (least, reduced(last, ranks_of_least))]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.Tuple([types.float64, types.int64])(values, ranks, types.int64), emit
