"""Blocks of (queries, slots), in which each slot is one thread.

Several threads share a query, each with 16 bytes of its channels. Each also works out one of the query's points, and
passes it to the others. With the channels taken apart into such blocks as well, Triton keeps one layout throughout,
and moves nothing through shared memory.
"""

import math
from typing import Any

import triton.language as tl

from boxwise.ops.deform.formula import Four
from boxwise.runtime.primitives import fma
from boxwise.runtime.triton.compiler import Block

Parts = Any
"""A tuple of such blocks."""


def slots_for(channels: int, itemsize: int) -> tuple[int, int]:
    """How many threads share a query, and how often a thread's channels can be halved."""
    vector = math.gcd(channels, 16 // itemsize)
    return min(32, 1 << (channels // vector - 1).bit_length()), vector.bit_length() - 1


def of_slot(block: Block, slot: Block) -> Block:
    """One column."""
    if block.shape[1] > 1:
        block = tl.gather(block, tl.full((block.shape[0], 1), slot, tl.int32), 1)
    return block


def corners_of(four: Four, live: Block, slot: Block) -> tuple[Four, Block]:
    """The pixels of one slot's points, and whether those count. Two numbers carry all five."""
    upper, lower = of_slot(tl.where(live, four[0] + four[1], -1), slot), of_slot(four[2], slot)
    left, step = tl.maximum(upper, 0) >> 1, tl.maximum(upper, 0) & 1
    return (left, left + step, lower, lower + step), upper >= 0


def apart(block: Block, HALVINGS: tl.constexpr) -> Parts:
    """Split the even columns from the odd, so many times."""
    parts = (block,)
    for _ in tl.static_range(HALVINGS):
        halves = ()  # type: Parts
        for k in tl.static_range(len(parts)):
            even, odd = parts[k].reshape(block.shape[0], parts[k].shape[1] // 2, 2).split()
            halves += (even, odd)
        parts = halves
    return parts


def together(parts: Parts, HALVINGS: tl.constexpr) -> Block:
    """Undo `apart`."""
    for _ in tl.static_range(HALVINGS):
        pairs = ()  # type: Parts
        for k in tl.static_range(0, len(parts), 2):
            pairs += (tl.join(parts[k], parts[k + 1]).reshape(parts[k].shape[0], 2 * parts[k].shape[1]),)
        parts = pairs
    return parts[0]


def times(factor: Block, parts: Parts) -> Parts:
    result = ()  # type: Parts
    for k in tl.static_range(len(parts)):
        result += (factor * parts[k],)
    return result


def plus_times(sums: Parts, factor: Block, parts: Parts) -> Parts:
    result = ()  # type: Parts
    for k in tl.static_range(len(parts)):
        result += (fma(factor, parts[k], sums[k]),)
    return result


def either(test: Block, one: Parts, other: Parts) -> Parts:
    result = ()  # type: Parts
    for k in tl.static_range(len(one)):
        result += (tl.where(test, one[k], other[k]),)
    return result


def dot(one: Parts, other: Parts) -> Block:
    """The sum of the products, through all parts and slots."""
    total = one[0] * other[0]
    for k in tl.static_range(1, len(one)):
        total = fma(one[k], other[k], total)
    return tl.sum(total, 1, keep_dims=True)
