"""`multiclass_nms` in ONNX: an image at a time, and only the points that have a score above the least."""

import math

from boxwise.geometry.scores import probability
from boxwise.ops.multiclass.formula import FAST
from boxwise.ops.nms.onnx_ops import padded, suppress
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import FLOAT32, FLOAT64, INT64, Number, Value


def multiclass_nms(
    boxes: Value, scores: Value, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: Number, max_keep: Number,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[Value, ...]:  # fmt: skip
    graph, width = boxes.graph, boxes.static_shape[-1]

    def one_image(image: Value) -> tuple[Value, ...]:
        table, own = _widened(scores.take(image)), _widened(boxes.take(image))
        points, labels = _candidates(table, classes, min_score, multi_label)
        places = points * table.size(1) + labels
        values = table.flat().take(places)
        own = own.take(points) if len(boxes.static_shape) == 3 else own.reshape(table.flat().size(), width).take(places)
        kept = suppress(
            own.as_row(width), values, None if class_agnostic else labels,
            fmt, shape_code, wide, threshold, min_score, top_k, max_keep, mode, method == FAST,
        )  # fmt: skip
        values = in_onnx(probability)(values.take(kept), True) if logits else values.take(kept)
        parts = (own.take(kept), 0), (values, 0), (labels.take(kept), -1), (points.take(kept), -1)
        return *(padded(part, max_keep, fill) for part, fill in parts), kept.size()

    slots = [max_keep]
    found, values, *others = graph.collect(boxes.size(), one_image, [max_keep, width], slots, slots, slots, [])
    return found.to(boxes.dtype), values.to(scores.dtype), *others


def _widened(values: Value) -> Value:
    return values if values.dtype == FLOAT64 else values.to(FLOAT32)


def _candidates(scores: Value, classes: list[int] | None, min_score: float, multi_label: bool) -> tuple[Value, Value]:
    """The point and the class of each candidate among (N, C) scores, in the order of their places."""
    graph, passes = scores.graph, scores > min_score
    if multi_label:
        points, labels = divmod(passes.nonzero(), scores.size(1))
    else:
        points = (passes.to(FLOAT32).reduce("Sum", 1) > 0.0).nonzero()
        known = graph.where(passes.take(points), scores.take(points), -math.inf)
        labels = graph.node("ArgMax", known, dtype=INT64, axis=1, keepdims=0)
    if classes is None:
        return points, labels
    wanted = ((labels.unsqueeze(1) == graph.value([-1, *classes])).to(FLOAT32).reduce("Sum", 1) > 0.0).nonzero()
    return points.take(wanted), labels.take(wanted)
