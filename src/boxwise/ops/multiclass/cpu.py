"""One pass over an image's scores lists its candidates, and only those are ranked and suppressed."""

import numpy as np

from boxwise.core.arrays import working_dtype
from boxwise.core.threads import parallel
from boxwise.geometry.scores import probability
from boxwise.ops.multiclass.cpu_fast import fast_nms
from boxwise.ops.multiclass.cpu_filter import Candidates, candidates_of
from boxwise.ops.multiclass.formula import FAST
from boxwise.ops.nms.cpu import nms
from boxwise.runtime.numba.compiler import compiled

_ALL = np.empty(0, bool)
_IMAGE_NS, _SCORE_NS = 30_000, 0.2


def _write(
    kept: np.ndarray, boxes: np.ndarray, points: np.ndarray, labels: np.ndarray, scores: np.ndarray, logits: bool,
    out_boxes: np.ndarray, out_scores: np.ndarray, out_labels: np.ndarray, out_points: np.ndarray, image: int,
) -> None:  # fmt: skip
    for slot in range(len(kept)):
        k = kept[slot]
        for column in range(boxes.shape[1]):
            out_boxes[image, slot, column] = boxes[k, column]
        out_scores[image, slot] = probability(scores[k], True) if logits else scores[k]
        out_labels[image, slot], out_points[image, slot] = labels[k], points[k]
    for slot in range(len(kept), out_labels.shape[1]):
        out_labels[image, slot] = out_points[image, slot] = -1


def _flags(classes: list[int], class_count: int) -> np.ndarray:
    wanted = np.zeros(class_count, bool)
    wanted[[label for label in classes if label < class_count]] = True
    return wanted


def _boxes_of(candidates: Candidates, boxes: np.ndarray, dtype: str) -> np.ndarray:
    return np.asarray(boxes[candidates[: boxes.ndim - 1]], dtype, "C")


def _best(candidates: Candidates, boxes: np.ndarray, dtype: str, top_k: int) -> tuple[Candidates, np.ndarray]:
    """Candidates among which are the best `top_k` with finite boxes, and their boxes. Most often no others are read."""
    if len(candidates.scores) > 2 * top_k > 0:
        (chosen,) = np.nonzero(candidates.scores >= np.partition(candidates.scores, -top_k)[-top_k])
        few = Candidates(*(part[chosen] for part in candidates))
        if np.isfinite(own := _boxes_of(few, boxes, dtype)).all():
            return few, own
    return candidates, _boxes_of(candidates, boxes, dtype)


def multiclass_nms(
    boxes: np.ndarray, scores: np.ndarray, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """(B, N, D) or (B, N, C, D) boxes and (B, N, C) scores, floats at any strides, to the parts of `Detections`."""
    (batch, total, class_count), dtype = scores.shape, working_dtype(boxes)
    slots, counts = (batch, max_keep), np.zeros(batch, np.int64)
    out_boxes, out_scores = np.zeros((*slots, boxes.shape[-1]), dtype), np.zeros(slots, working_dtype(scores))
    results = out_boxes, out_scores, np.empty(slots, np.int64), np.empty(slots, np.int64)
    wanted, suppress = _ALL if classes is None else _flags(classes, class_count), fast_nms if method == FAST else nms

    def detect(start: int, stop: int) -> None:
        for image in range(start, stop):
            candidates = candidates_of(scores[image], wanted, min_score, multi_label)
            (points, labels, values), own = _best(candidates, boxes[image], dtype, top_k)
            limits = threshold, min_score, top_k, min(max_keep, len(points)), mode
            kept = suppress(own, values, None if class_agnostic else labels, fmt, shape_code, wide, *limits)
            compiled(_write)(kept, own, points, labels, values, logits, *results, image)
            counts[image] = len(kept)

    if total and class_count:
        parallel(detect, batch, _IMAGE_NS + _SCORE_NS * total * class_count)
    else:
        results[2][:] = results[3][:] = -1
    return out_boxes.astype(boxes.dtype, copy=False), out_scores.astype(scores.dtype, copy=False), *results[2:], counts
