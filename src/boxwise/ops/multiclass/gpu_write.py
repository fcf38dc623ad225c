"""Write the detections, and pad them."""

import triton.language as tl

from boxwise.geometry.scores import probability
from boxwise.ops.multiclass.gpu_head import boxes_of, read_box
from boxwise.ops.multiclass.gpu_scratch import CLASS_COUNT, KEPT, RANKED, candidates_in, lists_in, scratch_of
from boxwise.runtime.triton.compiler import Int, Int32, Ints, Pointer

BLOCK = 128


def write_detections(
    boxes: Pointer, scratch: Pointer,
    out_boxes: Pointer, out_scores: Pointer, out_classes: Pointer, out_indices: Pointer, counts: Pointer,
    layout: Ints, box_steps: Ints, max_keep: Int, logits: Int32, suppressed: Int32, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Unless they were `suppressed`, all the ranked candidates count as detections."""
    programs = tl.cdiv(max_keep, BLOCK).to(tl.int32)
    image, first = (tl.program_id(0) // programs).to(tl.int64), (tl.program_id(0) % programs).to(tl.int64) * BLOCK
    own, class_count = scratch_of(scratch, layout, image), layout[CLASS_COUNT].to(tl.int32)
    values, places = candidates_in(own, layout, out_scores)
    slots, _, _, _, detections, _ = lists_in(own, layout)
    if suppressed != 0:
        slots = detections
    k, count = first + tl.arange(0, BLOCK), tl.minimum(tl.load(own + tl.where(suppressed != 0, KEPT, RANKED)), max_keep)
    real, inside, at = k < count, k < max_keep, image * max_keep + k
    slot = tl.load(slots + k, real, 0)
    score, place = tl.load(values + slot, real, 0.0), tl.load(places + slot, real, 0)
    row = read_box(boxes_of(boxes, box_steps, image), place // class_count, place % class_count, real, WIDTH)
    for number in tl.static_range(WIDTH):
        tl.store(out_boxes + at * WIDTH + number, row[number], inside)
    if logits != 0:
        score = tl.where(real, probability(score, True), 0.0)
    tl.store(out_scores + at, score, inside)
    tl.store(out_classes + at, tl.where(real, place % class_count, -1), inside)
    tl.store(out_indices + at, tl.where(real, place // class_count, -1), inside)
    tl.store(counts + image, count, first == 0)
