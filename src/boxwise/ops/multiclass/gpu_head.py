"""Read a head's output where it lies, in any precision and at any strides."""

from typing import Any

import triton.language as tl

from boxwise.geometry.boxes import Row
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer

Boxes = Any
"""The first number of an image's boxes, and the steps from one point, class and column to the next."""


def boxes_of(boxes: Pointer, steps: Ints, image: Int) -> Boxes:
    """`steps` are the strides of (B, N, D) or (B, N, C, D) boxes."""
    if len(steps) == 3:
        own = boxes + image * steps[0], steps[1], steps[1] * 0, steps[2]
    else:
        own = boxes + image * steps[0], steps[1], steps[2], steps[3]
    return own


def at_least_single(values: Block) -> Block:
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


def read_box(boxes: Boxes, point: Block, label: Block, mask: Block, WIDTH: tl.constexpr) -> Row:
    """Zeros where `mask` is false."""
    box = boxes[0] + point * boxes[1] + label * boxes[2]
    row = (at_least_single(tl.load(box, mask, 0.0)),)  # type: Row
    for column in tl.static_range(1, 8):
        if column < WIDTH:
            row += (at_least_single(tl.load(box + column * boxes[3], mask, 0.0)),)
        else:
            row += (cast(0.0, row[0]),)
    return row
