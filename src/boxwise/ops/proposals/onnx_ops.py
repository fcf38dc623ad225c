"""The steps of `propose` in ONNX."""

import math

from boxwise.ops.proposals.formula import screened
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import INT64, Number, Value


def best_of_levels(scores: Value, counts: list[Number], limit: Number) -> tuple[Value, Value]:
    graph, start, indices = scores.graph, 0, []
    known = graph.where(scores == scores, scores, -math.inf)
    for count in counts:
        indices.append(known.slice(start, start + count, 1).best(graph.minimum(count, limit), 1) + start)
        start = start + count
    levels = [graph.full(level, INT64, chosen.shape()) for level, chosen in enumerate(indices)]
    return graph.concatenate(indices, 1), graph.concatenate(levels, 1)


def screen(boxes: Value, scores: Value, fmt: int, min_size: float) -> Value:
    return in_onnx(screened)(scores, boxes.columns(), fmt, min_size)


def take_kept(boxes: Value, scores: Value, kept: Value) -> tuple[Value, Value]:
    """The index -1 reads the last of an axis, so zeros go there."""
    graph, batch = boxes.graph, boxes.size()
    boxes = graph.concatenate([boxes, graph.full(0, boxes.dtype, batch, 1, boxes.size(2))], 1)
    scores = graph.concatenate([scores, graph.full(0, scores.dtype, batch, 1)], 1)
    of_boxes = kept.unsqueeze(2).expand(kept.shape(), boxes.size(2))
    return graph.node("GatherElements", boxes, of_boxes, axis=1), graph.node("GatherElements", scores, kept, axis=1)
