"""List the pairs that meet: a warp searches a tree of the columns for each row."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.memory import FEWER_PAIRS, LARGE, require
from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, exceeds, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, compiled
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import figure_at, table_room, tabulate
from boxwise.spatial.gpu.tree import Arguments, build, meets_envelope, nodes_room, search
from boxwise.spatial.gpu.warp import WORD

_CACHED = 1 << 19  # a tree of so few columns stays in the cache, in whatever order the rows come


def _list_leaf(j: Block, near: Block, count: Int, arguments: Arguments) -> Int:
    figure, table, pitch, min_iou, like, cells, values, end, first_cell = arguments
    iou = ratio(figure, figure_at(table, pitch, j), IOU)
    wanted = near & exceeds(iou, min_iou, like)
    at = end - count - tl.cumsum(wanted.to(tl.int32), 0)
    tl.store(cells + at, first_cell + j, wanted & (at >= 0))
    tl.store(values + at, iou, wanted & (at >= 0))
    return count + tl.sum(wanted.to(tl.int32))


def _list_pairs(
    a: Pointer, turns: Pointer, b: Pointer, nodes: Pointer, order: Pointer, columns: Int, pitch: Int,
    ends: Pointer, cells: Pointer, values: Pointer, rows: Int, min_iou: Float,
) -> None:  # fmt: skip
    """One warp lists the pairs of one row, back from its end, and leaves their count there. An end of 0 only counts."""
    i = tl.program_id(0).to(tl.int64) if turns is None else tl.load(turns + tl.program_id(0))
    figure, like = figure_at(a, rows, i), tl.zeros((WORD,), values.dtype.element_ty)
    if shape.size(figure) > 0.0:
        arguments = figure, b, columns, min_iou, like, cells, values, tl.load(ends + i), i * columns
        tree, zero, envelope = (nodes, order, columns, pitch), tl.zeros((), tl.int64), shape.envelope(figure)
        tl.store(ends + i, search(tree, zero, columns, 0, 1, meets_envelope, envelope, _list_leaf, arguments, zero))


def overlapping_pairs(
    a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """See `boxwise.ops.pairs.cpu.overlapping_pairs`."""
    rows, columns = a.shape[0], b.shape[0]
    ends = a.new_zeros(rows, dtype=torch.int64)
    if not (rows and columns):
        return ends.new_empty(0), ends.new_empty(0), a.new_empty(0)
    a_room, b_room = table_room(a, rows, shape_code, wide), table_room(b, columns, shape_code, wide)
    nothing = (0, torch.int64), (0, a.dtype)  # for the cells and the values of the pass that only counts
    a_table, b_table, nodes, *unwritten = workspace(a, a_room, b_room, nodes_room(columns, b_room[1]), *nothing)
    tabulate(a_table, a, rows, a_fmt, shape_code, wide)
    tabulate(b_table, b, columns, b_fmt, shape_code, wide)
    turns = spatial_order(a, a_table, rows) if columns > _CACHED else None
    inputs = a_table, turns, b_table, *build(nodes, b_table, spatial_order(b, b_table, columns), shape_code), ends
    kernel = compiled(_list_pairs, (shape, SHAPES[shape_code]))
    kernel(rows, *inputs, *unwritten, rows, min_iou, warps=1)
    count = int(ends.cumsum_(0)[-1])
    if count > LARGE:  # sorting takes twice the room of the results
        require(f"{count:,} pairs", count * (40 + a.itemsize), a, FEWER_PAIRS)
    cells, values = ends.new_empty(count), a.new_empty(count)
    kernel(rows if count else 0, *inputs, cells, values, rows, min_iou, warps=1)
    cells, moved = cells.sort()
    return cells // columns, cells % columns, values[moved]
