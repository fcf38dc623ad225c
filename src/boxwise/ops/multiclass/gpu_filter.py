"""One pass over the scores lists each image's candidates.

A program fills a segment of the list that is its own, so no counter has to be cleared beforehand.
"""

import triton.language as tl

from boxwise.geometry.boxes import NAN, is_finite
from boxwise.ops.multiclass.gpu_head import at_least_single, boxes_of, read_box
from boxwise.ops.multiclass.gpu_scratch import (
    CAPACITY,
    CLASS_COUNT,
    MAX_SEGMENTS,
    SEGMENTS,
    candidates_in,
    lengths_in,
    scratch_of,
)
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int32, Ints, Pointer

_TILE = 2048  # scores that a program reads at a time
_LAST = 2**31 - 1


def _is_wanted(label: Block, wanted: Ints, wanted_list: Pointer, class_count: Int32) -> Block:
    """Words of 32 bits have one for each class. They are in memory, or else arguments; and one argument serves all."""
    if wanted_list is not None:
        word = tl.load(wanted_list + (label >> 5), label < class_count, 0)
    else:
        word = tl.zeros(label.shape, tl.int64) + wanted[0]
        for k in tl.static_range(1, len(wanted)):
            word = tl.where(label >> 5 >= k, wanted[k], word)
    return (word >> (label & 31).to(tl.int64)) & 1 != 0


def list_candidates(
    scratch: Pointer, scores: Pointer, boxes: Pointer, wanted_list: Pointer, wanted: Ints, layout: Ints,
    score_steps: Ints, box_steps: Ints, total: Int32, span: Int32, min_score: Float,
    WIDTH: tl.constexpr, PLANES: tl.constexpr, POINTS: tl.constexpr, MULTI_LABEL: tl.constexpr,
) -> None:  # fmt: skip
    """A program has `span` points. With PLANES a class's scores lie side by side, and else a point's do."""
    CLASSES: tl.constexpr = _TILE // POINTS
    segments, class_count = layout[SEGMENTS].to(tl.int32), layout[CLASS_COUNT].to(tl.int32)
    image, segment = (tl.program_id(0) // segments).to(tl.int64), tl.program_id(0) % segments
    own, head = scratch_of(scratch, layout, image), boxes_of(boxes, box_steps, image)
    listed = candidates_in(own, layout, scores)
    values, places = listed[0] + segment * layout[CAPACITY], listed[1] + segment * layout[CAPACITY]
    scores += image * score_steps[0]
    least, length = cast(min_score, tl.zeros((), values.dtype.element_ty)), tl.zeros((), tl.int32)
    for first in range(segment * span, tl.minimum(segment * span + span, total), POINTS):
        point = first + tl.arange(0, POINTS)
        best, best_label = tl.zeros((CLASSES, POINTS), least.dtype) + least, tl.zeros((CLASSES, POINTS), tl.int32)
        for start in range(0, class_count, CLASSES):
            label = start + tl.arange(0, CLASSES)[:, None]
            if PLANES:
                at = scores + label * score_steps[2] + point[None, :]
            else:
                at = scores + point[None, :] * score_steps[1] + label
            score = at_least_single(tl.load(at, (label < class_count) & (point[None, :] < total), NAN))
            if MULTI_LABEL:
                passes = (score > least) & _is_wanted(label, wanted, wanted_list, class_count)
                if tl.max(passes.to(tl.int32)) != 0:
                    if len(box_steps) == 3:
                        finite = is_finite(read_box(head, point, 0, point < total, WIDTH))[None, :]
                    else:
                        finite = is_finite(read_box(head, point[None, :], label, passes, WIDTH))
                    taken = (passes & finite).to(tl.int32)
                    counts = tl.sum(taken, 0)
                    slot = (length + tl.cumsum(counts, 0) - counts)[None, :] + (tl.cumsum(taken, 0) - 1)
                    tl.store(values + slot, score, taken != 0)
                    tl.store(places + slot, point[None, :] * class_count + label, taken != 0)
                    length += tl.sum(counts)
            else:
                best_label, best = tl.where(score > best, label, best_label), tl.where(score > best, score, best)
        if not MULTI_LABEL:
            highest = tl.max(best, 0)
            chosen = tl.min(tl.where(best == highest[None, :], best_label, _LAST), 0)
            stays = (highest > least) & _is_wanted(chosen, wanted, wanted_list, class_count)
            stays &= is_finite(read_box(head, point, chosen, stays, WIDTH))
            end = length + tl.cumsum(stays.to(tl.int32), 0) - 1
            tl.store(values + end, highest, stays)
            tl.store(places + end, point * class_count + chosen, stays)
            length += tl.sum(stays.to(tl.int32))
    tl.store(lengths_in(own) + segment, length)


def segment_starts(own: Pointer, layout: Ints) -> tuple[Block, Block]:
    """How many candidates come before each segment, and how many there are."""
    segment = tl.arange(0, MAX_SEGMENTS)
    lengths = tl.load(lengths_in(own) + segment, segment < layout[SEGMENTS], 0)
    return tl.cumsum(lengths, 0) - lengths, tl.sum(lengths)


def slots_of(starts: Block, layout: Ints, k: Block) -> Block:
    """The slots of candidates that are numbered through all the segments, by bisection."""
    segment, start = tl.zeros(k.shape, tl.int32), tl.zeros(k.shape, tl.int32)
    for halving in tl.static_range(1, 9):
        middle = segment + (MAX_SEGMENTS >> halving)
        before = tl.gather(starts, middle, 0)
        segment, start = tl.where(before <= k, middle, segment), tl.where(before <= k, before, start)
    return segment * layout[CAPACITY].to(tl.int32) + (k - start)
