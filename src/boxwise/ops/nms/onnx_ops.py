"""Suppression in ONNX. The standard's own NonMaxSuppression knows only upright boxes, and rounds in another way.

Candidates come in blocks, best first, until enough are kept. A block's envelopes are tested against one another and
against those of the boxes kept so far, and only the pairs that meet have their overlap taken. The rule "a box is kept
unless a better one that is kept overlaps it" is then applied to the whole block until nothing changes. Each turn
settles at least the best box that was open, so this ends, and with the greedy result.
"""

import math

from boxwise.geometry import shape
from boxwise.geometry.boxes import Row
from boxwise.geometry.overlap import IOU, PROBIOU, exceeds, overlap
from boxwise.ops.nms.formula import probiou_envelope, takes_part
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import FLOAT32, INT64, Number, Value
from boxwise.spatial.onnx import for_shape, meeting, read_figures, taken

_BLOCK = 128  # a larger block tests more pairs in vain where boxes crowd, and a smaller one takes more turns


def nms(
    boxes: Value, scores: Value, groups: Value | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: Number, max_keep: Number,
    mode: int = IOU,
) -> Value:  # fmt: skip
    return suppress(boxes.columns(), scores, groups, fmt, kind, wide, threshold, min_score, top_k, max_keep, mode)


def nms_padded(
    boxes: Value, scores: Value, groups: Value | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: Number, max_keep: Number,
    mode: int = IOU,
) -> tuple[Value, Value]:  # fmt: skip
    row = boxes.columns()

    def one_image(image: Value) -> tuple[Value, Value]:
        own = taken(row, image), scores.take(image), None if groups is None else groups.take(image)
        kept = suppress(*own, fmt, kind, wide, threshold, min_score, top_k, max_keep, mode)
        return padded(kept, max_keep, -1), kept.size()

    indices, counts = boxes.graph.collect(boxes.size(), one_image, [max_keep], [])
    return indices, counts


def padded(values: Value, length: Number, fill: int) -> Value:
    """`values`, with `fill` after them along the first axis."""
    spare = values.graph.full(fill, values.dtype, length - values.size(), values.shape(1))
    return values.graph.concatenate([values, spare])


def suppress(
    row: Row, scores: Value, groups: Value | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: Number, max_keep: Number, mode: int,
    fast: bool = False,
) -> Value:  # fmt: skip
    """The indices of the kept boxes of one image. If `fast`, a suppressed box suppresses too."""
    graph = scores.graph
    order = in_onnx(takes_part)(row, scores, min_score).nonzero()
    count = graph.minimum(order.size(), top_k)
    order = order.take(scores.take(order).best(count))
    if threshold >= 1.0:
        return order.slice(0, max_keep)
    figures, groups = read_figures(taken(row, order), fmt, kind, wide), None if groups is None else groups.take(order)
    if mode == PROBIOU:
        left, *others = for_shape(probiou_envelope, kind)(figures, graph.value(threshold))
    else:
        left, *others = for_shape(shape.envelope, kind)(figures)
    # Padding often coincides, and none of it suppresses.
    envelopes = graph.where(for_shape(shape.size, kind)(figures) > 0.0, left, math.inf), *others

    def one_block(turn: Value, kept: Value) -> tuple[Value, Value]:
        start = turn * _BLOCK
        block = graph.range(start, graph.minimum(start + _BLOCK, count))
        earlier = graph.range(0, start) if fast else kept
        rivals = graph.concatenate([earlier, block])
        near = meeting(taken(envelopes, rivals), taken(envelopes, block)) & (rivals.unsqueeze(1) < block)
        if groups is not None:
            near = near & (groups.take(rivals).unsqueeze(1) == groups.take(block))
        better, worse = divmod(near.nonzero(), block.size())
        pairs = taken(figures, rivals.take(better)), taken(figures, block.take(worse))
        hits = in_onnx(exceeds)(for_shape(overlap, kind)(*pairs, mode), threshold, row[0]).nonzero()
        alive = _survivors(rivals.size(), better.take(hits), worse.take(hits) + earlier.size(), fast)
        kept = graph.concatenate([kept, block.take(alive.slice(earlier.size(), rivals.size()).nonzero())])
        return kept.size() < max_keep, kept

    (kept,) = graph.repeat((count + (_BLOCK - 1)) // _BLOCK, one_block, graph.value([], INT64))
    return order.take(kept.slice(0, max_keep))


def _survivors(count: Value, better: Value, worse: Value, fast: bool) -> Value:
    """Which of so many boxes stay, if each of `better` suppresses the one of `worse` beside it."""
    graph = count.graph

    def unbeaten(alive: Value) -> Value:
        blows = graph.node("ScatterElements", graph.full(0, FLOAT32, count), worse, alive.take(better), reduction="add")
        return (blows == 0.0).to(FLOAT32)

    def settle(_turn: Value, alive: Value) -> tuple[Value, Value]:
        after = unbeaten(alive)
        return (after != alive).nonzero().size() > 0, after

    everyone = graph.full(1, FLOAT32, count)
    return (unbeaten(everyone) if fast else graph.repeat(_BLOCK, settle, everyone)[0]) > 0.0
