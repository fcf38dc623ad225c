"""One pass over an image's scores lists its candidates, and only those are ranked and suppressed.

One kernel does it all, in the scratch of its thread. An image that is too much for that goes step by step.
"""

import threading
from typing import Any

import numpy as np

from boxwise.core.arrays import cast, dense, working_dtype
from boxwise.core.threads import parallel
from boxwise.geometry.scores import probability
from boxwise.ops.multiclass.cpu_filter import TOO_MANY, list_candidates
from boxwise.ops.multiclass.cpu_suppress import GAVE_UP, by_bitsets, fast_by_tree
from boxwise.ops.multiclass.formula import FAST
from boxwise.ops.nms.cpu import nms
from boxwise.ops.nms.cpu_candidates import ROOM, bitset_scratch, greedy_kernel
from boxwise.runtime.numba.addresses import data_address
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of, peek
from boxwise.runtime.numba.views import array_at, data_of, stride_of
from boxwise.runtime.primitives import minimum

_ALL = np.empty(0, bool)
_INT64 = np.dtype(np.int64)
_IMAGE_NS, _POINT_NS, _SCORE_NS = 2000, 10, 0.2
_TRIED = 12  # candidates for each detection, at a first try
_POINTS, _LABELS, _KEPT, _SCORES, _BOXES = range(5)  # rows of the lists; the boxes take up to eight


class _Scratch(threading.local):
    """For each type of table, the lists and the room of a bitset index."""

    def __init__(self) -> None:
        lists = np.empty((_BOXES + 8, ROOM), _INT64)
        self.narrow, self.wide = ((lists, *bitset_scratch(np.empty((0, 4), "f4"), wide)) for wide in (False, True))


_scratch = _Scratch()


def _write(
    kept: np.ndarray, boxes: np.ndarray, points: np.ndarray, labels: np.ndarray, scores: np.ndarray, logits: bool,
    out_boxes: np.ndarray, out_scores: np.ndarray, out_labels: np.ndarray, out_points: np.ndarray, image: int,
) -> None:  # fmt: skip
    """The padding of the boxes and the scores is there already."""
    for slot in range(len(kept)):
        k = kept[slot]
        for column in range(boxes.shape[1]):
            out_boxes[image, slot, column] = boxes[k, column]
        out_scores[image, slot] = probability(scores[k], True) if logits else scores[k]
        out_labels[image, slot], out_points[image, slot] = labels[k], points[k]
    for spare in out_labels[image, len(kept) :], out_points[image, len(kept) :]:
        for slot in range(len(spare)):
            spare[slot] = -1


def _detect(
    start: int, stop: int, lists: np.ndarray, table: np.ndarray, bits: np.ndarray, integers: np.ndarray,
    out_boxes: np.ndarray, out_scores: np.ndarray, out_labels: np.ndarray, out_points: np.ndarray, counts: np.ndarray,
    boxes_id: int, scores_id: int, total: int, class_count: int, per_class: bool,
    wanted: np.ndarray, fmt: int, threshold: float, min_score: float, top_k: int,
    multi_label: bool, class_agnostic: bool, logits: bool, fast: bool,
) -> int:  # fmt: skip
    """An item is an image. Returns the first that is too much, or `stop`. The head's arrays come by their `id`."""
    (_, max_keep, width), boxes, scores = out_boxes.shape, data_of(boxes_id), data_of(scores_id)
    point_step, column_step = stride_of(boxes_id, 1), stride_of(boxes_id, 2 + per_class)
    class_step = stride_of(boxes_id, 2) * per_class
    points, labels = lists[_POINTS], lists[_LABELS]
    values = array_at(address_of(lists[_SCORES]), (ROOM,), out_scores.dtype.type(0))
    own = array_at(address_of(lists[_BOXES]), (1, ROOM, width), out_boxes.dtype.type(0))
    for image in range(start, stop):
        count = list_candidates(
            scores + image * stride_of(scores_id, 0), stride_of(scores_id, 1), stride_of(scores_id, 2),
            total, class_count, wanted, min_score, multi_label, points, labels, values,
        )  # fmt: skip
        if count == TOO_MANY:
            return image
        for k in range(count):
            box = boxes + image * stride_of(boxes_id, 0) + points[k] * point_step + labels[k] * class_step
            for column in range(width):
                own[0, k, column] = peek(box + column * column_step, own[0, 0, 0])
        groups, kept = labels[: 0 if class_agnostic else count], lists[_KEPT][: minimum(max_keep, count)]
        taken = by_bitsets(
            own, values[:count], groups, kept, table, bits, integers, fmt, threshold, min_score, top_k, fast
        )
        if taken == GAVE_UP:
            return image
        _write(
            kept[:taken], own[0], points, labels, values, logits, out_boxes, out_scores, out_labels, out_points, image
        )
        counts[image] = taken
    return stop


def _flags(classes: list[int], class_count: int) -> np.ndarray:
    wanted = np.zeros(class_count, bool)
    wanted[[label for label in classes if label < class_count]] = True
    return wanted


def _candidates(scores: np.ndarray, wanted: np.ndarray, min_score: float, multi_label: bool) -> list[np.ndarray]:
    """The points, classes and scores of all the candidates among (N, C) scores."""
    room = scores.size if multi_label else len(scores)
    lists = np.empty(room, _INT64), np.empty(room, _INT64), np.empty(room, scores.dtype)
    count = compiled(list_candidates)(
        data_address(scores), *scores.strides, *scores.shape, wanted, min_score, multi_label, *lists
    )
    return [part[:count] for part in lists]


def _best(candidates: list[np.ndarray], boxes: np.ndarray, count: int) -> list[np.ndarray]:
    """Candidates among which are the best `count` with finite boxes, and their boxes. Most often no others are read."""

    def with_boxes(parts: list[np.ndarray]) -> list[np.ndarray]:
        return [*parts, np.ascontiguousarray(boxes[tuple(parts[: boxes.ndim - 1])])]

    if len(scores := candidates[2]) > 2 * count > 0:
        chosen = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        few = with_boxes([part[chosen] for part in candidates])
        if np.isfinite(few[3]).all():
            return few
    return with_boxes(candidates)


def _by_steps(
    image: int, results: tuple[np.ndarray, ...], boxes: np.ndarray, scores: np.ndarray, wanted: np.ndarray,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> None:  # fmt: skip
    """Where the best few candidates give `max_keep` detections, the others cannot change them."""
    candidates, few = _candidates(scores[image], wanted, min_score, multi_label), _TRIED * max_keep
    for count in (few, top_k) if 4 * few < min(top_k, len(candidates[0])) else (top_k,):
        points, labels, values, own = _best(candidates, boxes[image], count)
        kept = (fast_by_tree if method == FAST else nms)(
            own, values, None if class_agnostic else labels,
            fmt, shape_code, wide, threshold, min_score, count, min(max_keep, len(own)), mode,
        )  # fmt: skip
        if len(kept) == max_keep:
            break
    compiled(_write)(kept, own, points, labels, values, logits, *results[:4], image)
    results[4][image] = len(kept)


def _images(image: int, stop: int, kernel: Any, wide: bool, arguments: tuple[Any, ...], steps: tuple[Any, ...]) -> None:
    scratch = _scratch.wide if wide else _scratch.narrow
    while (image := kernel(image, stop, *scratch, *arguments)) < stop:
        _by_steps(image, *steps)
        image += 1


def _readable(scores: np.ndarray) -> np.ndarray:
    if scores.flags.aligned and min(scores.strides[1:]) == scores.itemsize:
        return scores
    return np.require(dense(scores, scores.dtype.name), requirements="A")


def multiclass_nms(
    boxes: np.ndarray, scores: np.ndarray, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """(B, N, D) or (B, N, C, D) boxes and (B, N, C) scores, floats at any strides, to the parts of `Detections`."""
    box_type, score_type = boxes.dtype, scores.dtype
    if box_type.itemsize == 2 or score_type.itemsize == 2:
        found = multiclass_nms(
            cast(boxes, working_dtype(boxes)), cast(scores, working_dtype(scores)), classes, fmt, shape_code, wide,
            threshold, min_score, top_k, max_keep, multi_label, class_agnostic, logits, mode, method,
        )  # fmt: skip
        return cast(found[0], box_type.name), cast(found[1], score_type.name), *found[2:]
    if not scores.flags.carray:
        scores = _readable(scores)
    batch, total, class_count = scores.shape
    slots, wanted = (batch, max_keep), _ALL if classes is None else _flags(classes, class_count)
    results = (
        np.zeros((batch, max_keep, boxes.shape[-1]), box_type), np.zeros(slots, score_type),
        np.empty(slots, _INT64), np.empty(slots, _INT64), np.empty(batch, _INT64),
    )  # fmt: skip
    arguments = results + (  # noqa: RUF005
        id(boxes), id(scores), total, class_count, boxes.ndim == 4, wanted,
        fmt, threshold, min_score, top_k, multi_label, class_agnostic, logits, method == FAST,
    )  # fmt: skip
    steps = (
        results, boxes, scores, wanted, fmt, shape_code, wide, threshold, min_score, top_k, max_keep,
        multi_label, class_agnostic, logits, mode, method,
    )  # fmt: skip
    kernel, wide_table = greedy_kernel(_detect, shape_code, mode), wide or box_type.itemsize == 8
    if batch == 1:
        _images(0, 1, kernel, wide_table, arguments, steps)
    else:
        image_ns = _IMAGE_NS + total * (_POINT_NS + _SCORE_NS * class_count)
        parallel(_images, batch, image_ns, kernel, wide_table, arguments, steps)
    return results
