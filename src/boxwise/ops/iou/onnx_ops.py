"""Overlap in ONNX. Of rotated boxes, only the pairs whose envelopes meet go through the formula."""

from boxwise.geometry import shape
from boxwise.geometry.overlap import is_local, overlap
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.onnx.graph import Value
from boxwise.spatial.onnx import for_shape, meeting, read_figures, taken, unsqueezed


def iou_matrix(a: Value, b: Value, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Value:
    first, second = read_figures(a.columns(), a_fmt, kind, wide), read_figures(b.columns(), b_fmt, kind, wide)
    graph, measure, envelope = a.graph, for_shape(overlap, kind), for_shape(shape.envelope, kind)
    if not (is_local(mode) and SHAPES[kind].WORTH_SKIPPING):
        return measure(unsqueezed(first, -1), unsqueezed(second, -2), mode).to(a.dtype)
    near, rows, columns = meeting(envelope(first), envelope(second)), a.size(-2), b.size(-2)
    places = near.nonzero()
    i, column = divmod(places, columns)
    first, second = ([each if each.uniform else each.flat() for each in figure] for figure in (first, second))
    values = measure(taken(first, i), taken(second, i // rows * columns + column), mode).to(a.dtype)
    zeros = graph.full(0, a.dtype, near.flat().size())
    return graph.node("ScatterElements", zeros, places, values).reshape(near.shape())


def iou_paired(a: Value, b: Value, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Value:
    first, second = read_figures(a.columns(), a_fmt, kind, wide), read_figures(b.columns(), b_fmt, kind, wide)
    return for_shape(overlap, kind)(first, second, mode).to(a.dtype).reshape(a.shape(0, -1))
