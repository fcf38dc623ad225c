"""What the threads of one warp do together: each holds one of WORD rows, and shows it to the others in turn."""

import triton.language as tl

from boxwise.geometry.boxes import Extent
from boxwise.geometry.shape import Figure
from boxwise.runtime.triton.compiler import Block, Int32
from boxwise.runtime.triton.primitives import count_bits

WORD = 32
"""So many envelopes are tested at a time, one bit each."""

_TESTED = 8  # rows whose envelopes are tested in one go


def last_first(place: Int32, strips: Int32) -> Block:
    """The strip of anchors to take. A pyramid's last ones are its largest: they meet most boxes, and so start first."""
    return (strips - 1 - place % strips).to(tl.int64)


def as_words(flags: Block, AXIS: tl.constexpr) -> Block:
    """Pack the WORD flags along one axis of a block, which has at most two, into a word."""
    bits = 1 << tl.arange(0, WORD)
    if len(flags.shape) == 2:
        bits = tl.expand_dims(bits, 1 - AXIS)
    return tl.sum(tl.where(flags, bits, 0), AXIS)


def meet(a: Extent, b: Extent) -> Block:
    """Not `apart`. On blocks the compiler makes twice the code of those four comparisons as of this one."""
    gap = tl.maximum(tl.maximum(a[0] - b[2], b[0] - a[2]), tl.maximum(a[1] - b[3], b[1] - a[3]))
    return ~(gap > 0.0)


def picked(values: Figure, k: Block, COUNT: tl.constexpr) -> Figure:
    """Take element `k` of the first COUNT blocks of a tuple, from the thread that holds it. The rest are not used."""
    taken = (tl.gather(values[0], k, 0),)  # type: Figure
    for field in tl.static_range(1, 8):
        if field < COUNT:
            taken += (tl.gather(values[field], k, 0),)
        else:
            taken += (taken[0],)
    return taken


def near_rows(rows: Extent, columns: Extent, depth: Int32) -> Block:
    """For each column a bit for each row that it meets; all of them, if the first few rows show a crowd."""
    bits, first = tl.zeros(columns[0].shape, tl.int32), tl.zeros((), tl.int32)
    while first < depth:
        for row in tl.static_range(_TESTED):
            k = first + tl.full((1,), row, tl.int32)
            bits |= tl.where(meet(picked(rows, k, 4), columns), 1 << k, 0)
        first += _TESTED
        if (first == _TESTED) & (tl.sum(count_bits(bits)) >= (_TESTED - 1) * bits.shape[0]):
            bits, first = bits | -1, first + WORD
    return bits & tl.where(depth < WORD, (1 << depth) - 1, -1)
