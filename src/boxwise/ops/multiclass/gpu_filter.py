"""List each image's candidates, in no order: one pass over the scores, and a cut where far more pass than `top_k`."""

import triton.language as tl

from boxwise.geometry.boxes import INFINITY, NAN, is_finite
from boxwise.ops.multiclass.formula import comes_before
from boxwise.ops.multiclass.gpu_head import at_least_single, read_box
from boxwise.ops.multiclass.gpu_scratch import candidates_of, tasks_of
from boxwise.ops.multiclass.gpu_tasks import clear_tasks
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int32, Ints, Pointer

POINTS, _CLASSES = 128, 16
_CUT = 8192  # candidates that `cut` reads at a time
_LAST = 2**31 - 1
_SCRAMBLE = 0x9E3779B1


def _is_wanted(label: Block, wanted: Ints, SOME: tl.constexpr) -> Block:
    """If only SOME classes are, `wanted` has a bit for each, 32 to a word."""
    word = tl.full(label.shape, -1, tl.int64)
    if SOME:
        for k in tl.static_range(len(wanted)):
            word = tl.where(label >> 5 == k, wanted[k], word)
    return (word >> (label & 31).to(tl.int64)) & 1 != 0


def _reserve(counter: Pointer, counts: Block) -> Block:
    """The first slot for each of `counts`, at the end of the list."""
    return tl.atomic_add(counter, tl.sum(counts).to(tl.int64), sem="relaxed") + (tl.cumsum(counts, 0) - counts)


def list_candidates(
    scores: Pointer, boxes: Pointer, scratch: Pointer, counts: Pointer, layout: Ints,
    score_steps: Ints, box_steps: Ints, wanted: Ints, total: Int32, class_count: Int32, min_score: Float,
    WIDTH: tl.constexpr, PLANES: tl.constexpr, MULTI_LABEL: tl.constexpr, SOME: tl.constexpr,
) -> None:  # fmt: skip
    """A program has some points. With PLANES a class's scores lie side by side, and else a point's do."""
    programs = tl.cdiv(total, POINTS)
    image, first = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs * POINTS
    if first == 0:
        clear_tasks(tasks_of(scratch, layout, image))
    values, places = candidates_of(scratch, layout, image, scores)
    scores += image * score_steps[0]
    own = boxes + image * box_steps[0], box_steps[1], box_steps[2], box_steps[3]
    point = first + tl.arange(0, POINTS)
    least = cast(min_score, tl.zeros((), values.dtype.element_ty))
    best, best_label = tl.zeros((_CLASSES, POINTS), least.dtype) + least, tl.zeros((_CLASSES, POINTS), tl.int32)
    for start in range(0, class_count, _CLASSES):
        label = start + tl.arange(0, _CLASSES)[:, None]
        if PLANES:
            at = scores + label * score_steps[2] + point[None, :]
        else:
            at = scores + point[None, :] * score_steps[1] + label
        score = at_least_single(tl.load(at, (label < class_count) & (point[None, :] < total), NAN))
        if MULTI_LABEL:
            passes = (score > least) & _is_wanted(label, wanted, SOME)
            if tl.max(passes.to(tl.int32)) != 0:
                taken = (passes & is_finite(read_box(own, point[None, :], label, passes, WIDTH))).to(tl.int32)
                slot = _reserve(counts + image, tl.sum(taken, 0))[None, :] + (tl.cumsum(taken, 0) - 1)
                tl.store(values + slot, score, taken != 0)
                tl.store(places + slot, point[None, :] * class_count + label, taken != 0)
        else:
            best_label, best = tl.where(score > best, label, best_label), tl.where(score > best, score, best)
    if not MULTI_LABEL:
        highest = tl.max(best, 0)
        chosen = tl.min(tl.where(best == highest[None, :], best_label, _LAST), 0)
        listed = (highest > least) & _is_wanted(chosen, wanted, SOME)
        listed &= is_finite(read_box(own, point, chosen, listed, WIDTH))
        end = _reserve(counts + image, listed.to(tl.int32))
        tl.store(values + end, highest, listed)
        tl.store(places + end, point * class_count + chosen, listed)


def cut(scores: Pointer, scratch: Pointer, counts: Pointer, layout: Ints, top_k: Int32, most: Int32) -> None:
    """Leave the best of an image's candidates, between `top_k` and `most` of them, by quickselect."""
    image = tl.program_id(0).to(tl.int64)
    values, places = candidates_of(scratch, layout, image, scores)
    total = tl.load(counts + image).to(tl.int32)
    if total > most:
        score, place = tl.load(values), tl.load(places)
        high, high_place, low, low_place = cast(INFINITY, score), place * 0 - 1, -cast(INFINITY, score), place * 0
        count, pivot = total, tl.zeros((), tl.int64)
        while (count < top_k) | (count > most):
            score, place = tl.load(values + pivot), tl.load(places + pivot)
            reached, above = tl.zeros((_CUT,), tl.int32), tl.full((_CUT,), 2**63 - 1, tl.int64)
            below = above
            for start in range(0, total, _CUT):
                j = start + tl.arange(0, _CUT)
                other, at = tl.load(values + j, j < total, NAN), tl.load(places + j, j < total, 0)
                lot = (at.to(tl.int64) * _SCRAMBLE << 32) | j  # the least lot on either side may be the next pivot
                before, after = comes_before(other, at, score, place), comes_before(score, place, other, at)
                reached += before.to(tl.int32)
                above = tl.where(before & comes_before(high, high_place, other, at), tl.minimum(above, lot), above)
                below = tl.where(after & comes_before(other, at, low, low_place), tl.minimum(below, lot), below)
            count = tl.sum(reached) + 1
            too_many = count > most
            low, low_place = tl.where(too_many, score, low), tl.where(too_many, place, low_place)
            high, high_place = tl.where(too_many, high, score), tl.where(too_many, high_place, place)
            pivot = tl.min(tl.where(too_many, above, below)) & _LAST
        moved = tl.zeros((), tl.int32)
        for start in range(0, total, _CUT):
            j = start + tl.arange(0, _CUT)
            other, at = tl.load(values + j, j < total, NAN), tl.load(places + j, j < total, 0)
            stays = ((j < total) & ~comes_before(score, place, other, at)).to(tl.int32)
            slot = moved + tl.cumsum(stays, 0) - 1
            tl.debug_barrier()
            tl.store(values + slot, other, stays != 0)
            tl.store(places + slot, at, stays != 0)
            moved += tl.sum(stays)
        tl.store(counts + image, count)
