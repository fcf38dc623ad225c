"""Row formulas in ONNX."""

from boxwise.ops.boxes.rows import FORMULAS
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import Value
from boxwise.spatial.onnx import unsqueezed


def map_rows(
    rows: Value, anchors: Value | None, sizes: Value | None,
    name: str, row_width: int, width: int, size: list[float], numbers: list[float], options: list[int],
) -> Value:  # fmt: skip
    graph, lead, repeats = rows.graph, rows.shape(0, -1), rows.size(-1) // row_width
    row = rows.reshape(lead, repeats, row_width).as_row(row_width)
    anchor = row if anchors is None else unsqueezed(anchors.columns(), -1)
    if sizes is None:
        limits = [graph.value(side, rows.dtype) for side in size]
    else:
        limits = [sizes.take(side, 1).reshape(sizes.size(), *[1] * (len(rows.static_shape) - 1)) for side in (0, 1)]
    result = in_onnx(FORMULAS[name])(row, anchor, limits, numbers, *options)
    return graph.stack(result[:width], graph.vector(lead, repeats), -1).reshape(lead, repeats * width)
