"""The first kernel of a warp. It inverts the matrices, and notes how each cell of the output reads each source."""

from typing import Any

import triton.language as tl

from boxwise.geometry.rounding import clamp
from boxwise.ops.warp import formula
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.formula import Matrix, Size
from boxwise.ops.warp.formula_pixels import CELL
from boxwise.ops.warp.gpu import as_size, read_matrix, read_size
from boxwise.runtime.primitives import wide
from boxwise.runtime.triton.compiler import Int, Int32, Ints, Pointer
from boxwise.spatial.gpu.boxes import read_fields

Note = Any
"""The bits below, then a byte each for the samples down and across, and one for the shear. Zero if nothing is read."""

BLENDED, SHRUNK, INSIDE, STEEP = 1, 2, 4, 8
"""A cell that touches its source is either blended or, with many samples to a pixel, shrunk."""
LISTED, TAKEN, LIST = range(3)
"""After all notes come a count of the shrunk cells, a count of their tiles that are taken, and a list of them."""
PLANNED = 128
"""Cells a program."""
FIELDS = 13
"""Those of an image's plan: the inverse, the height and width, and the top and left on a mosaic's canvas."""


def plan_cells(
    plans: Pointer, notes: Pointer, matrices: Pointer, sizes: Pointer, size: Ints, output: Ints,
    total: Int, matrix_count: Int, cells: Int32, across: Int32, antialias: Int32, most_blended: Int32,
    ROWS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    k = tl.program_id(0).to(tl.int64) * PLANNED + tl.arange(0, PLANNED)
    image, number, mask = k // cells, (k % cells).to(tl.int32), k < total
    inverse = formula.inverted(read_matrix(matrices, matrix_count, image, mask, ROWS))
    own = read_size(sizes, size, image, mask)
    if GROUP > 1:
        last = formula.inverted(read_matrix(matrices, matrix_count, image | (GROUP - 1), mask, ROWS))
        most = as_size(size, own[0])
        plan = formula.canvas_of(last, most) + own + formula.corner_on_canvas(image, own, most)
    else:
        plan = inverse + own
    for field in tl.static_range(len(plan)):
        tl.store(plans + image * FIELDS + field, plan[field], mask & (number == 0))
    cell = pixels.cell_at(wide(number // across * CELL), wide(number % across * CELL), as_size(output, own[0]))
    touches, inside = pixels.reach_of(inverse, cell, own)
    down, along = pixels.sample_counts(inverse, cell, antialias != 0)
    _, rise_x, _, rise_y = formula.jacobian(inverse, cell[0], cell[1])
    steep = tl.abs(rise_x) > tl.abs(rise_y)
    slope = clamp(-64.0 * tl.where(steep, rise_y, rise_x) / tl.where(steep, rise_x, rise_y), -64.0, 64.0)
    note = tl.where(down * along > most_blended, SHRUNK, BLENDED)
    note += tl.where(inside, INSIDE, 0) + tl.where(steep, STEEP, 0)
    note += (down.to(tl.int32) << 8) + (along.to(tl.int32) << 16) + (tl.floor(slope + 0.5).to(tl.int32) << 24)
    tl.store(notes + k, tl.where(touches, note, 0), mask)
    tl.store(notes + total + LISTED + k, 0, k == 0)


def _divided(a: Int32, b: Int32) -> tuple[Int32, Int32]:
    quotient = (a.to(tl.uint32) // b.to(tl.uint32)).to(tl.int32)
    return quotient, a - quotient * b


def read_cell(
    notes: Pointer, cell: Int32, cells: Int32, across: Int32, GROUP: tl.constexpr
) -> tuple[Int, Int32, Int32, Pointer, Note]:
    """The output of a cell, its top and left, the place of its note on the first source, and all its notes in one.

    The sources of one output differ only by a shift, so any that touches the cell tells its shear and its samples.
    """
    output, number = _divided(cell, cells)
    row, column = _divided(number, across)
    own = notes + (output.to(tl.int64) * GROUP * cells + number)
    common = tl.load(own)
    for k in tl.static_range(1, GROUP):
        common |= tl.load(own + k * cells.to(tl.int64))
    return output.to(tl.int64), row * CELL, column * CELL, own, common


def samples_of(note: Note) -> tuple[Int32, Int32]:
    """Down and across."""
    return tl.maximum(note >> 8 & 255, 1), tl.maximum(note >> 16 & 255, 1)


def read_plan(plans: Pointer, image: Int, GROUP: tl.constexpr) -> tuple[Matrix, Size, Size]:
    """The inverse, the size, and the top and left of the image in what the inverse gives."""
    plan = read_fields(plans + image * FIELDS, 1, FIELDS if GROUP > 1 else FIELDS - 2)
    if GROUP > 1:
        corner = plan[11], plan[12]
    else:
        corner = tl.zeros_like(plan[0]), tl.zeros_like(plan[0])
    return (
        (plan[0], plan[1], plan[2], plan[3], plan[4], plan[5], plan[6], plan[7], plan[8]),
        (plan[9], plan[10]),
        corner,
    )
