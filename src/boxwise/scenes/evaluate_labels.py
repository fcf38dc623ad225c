"""Score the results of one set of files against the labels of another."""

import collections
import dataclasses
import reprlib

import numpy as np

from boxwise.core.formats import QUAD, XYWH
from boxwise.labels.formats import counts_classes
from boxwise.labels.numbering import number_like
from boxwise.labels.table import Labels, corners, count_slanted
from boxwise.scenes.evaluation import Detections, Evaluation, Truths, protocol_of, score


def evaluate(
    truth: Labels,
    results: Labels,
    protocol: str,
    *,
    iou_threshold: float | None = None,
    max_detections: int | None = None,
    overlap: str = "iou",
    confusion_at: float | None = None,
) -> Evaluation:
    """Score the detections of one table against the labels of another. Images and classes match by name or by id.

    Args:
        truth: The labels, as `boxwise.labels.read` returns them.
        results: The detections, likewise. Without scores they all score 1.
        protocol: `dota` or `coco`.
        iou_threshold: For `dota`, the IoU that a match must exceed; 0.5 by default.
        max_detections: For `coco`, how many detections of a class count in an image; 100 by default.
        overlap: `iou`, or `probiou`, which Ultralytics scores rotated boxes by.
        confusion_at: Also make a confusion matrix, of the detections that score at least this.

    Returns:
        An `Evaluation`, with the scores of each class and their mean.

    Raises:
        ValueError: A detection lies in an image that `truth` does not list, or its class cannot be told.

    Example:
        >>> from boxwise import labels, scenes
        >>> ship = dict(quads=[[0, 0, 9, 0, 9, 5, 0, 5]], image_index=[0], class_index=[0], images=["a"], classes=["s"])
        >>> scenes.evaluate(labels.Labels(**ship), labels.Labels(**ship, scores=[0.9]), "dota").map
        1.0
    """
    rules = protocol_of(protocol, iou_threshold, max_detections, overlap)
    for name, labels in ("truth", truth), ("results", results):
        if not isinstance(labels, Labels):
            raise TypeError(f"{name} must be Labels, as boxwise.labels.read returns, got {type(labels).__name__}")
    if not _numbered_alike(truth, results):
        results = number_like(results, truth)
    _check_images(truth, results)
    _check_classes(truth, results)
    coco, notes = protocol == "coco", []

    if coco and truth.xywh is not None and results.xywh is not None:
        truth_boxes, boxes, fmt = truth.xywh, results.xywh, XYWH
        if not np.allclose(truth.quads, corners(truth.xywh)):
            notes.append("As in pycocotools, the upright bbox is scored, not the four corners of the segmentation.")
    else:
        truth_boxes, boxes, fmt = truth.quads, results.quads, QUAD
        if len(results) and _are_upright(boxes) and not _are_upright(truth_boxes):
            notes.append("The detections are all upright, and are scored against truths that are not.")
        if "segmentation" in truth.unread and not _are_upright(boxes):
            notes.append("The truth's upright bbox is scored, where a segmentation is not a box.")
    if coco and (difficult := np.count_nonzero(truth.difficulty)):
        notes.append(f"Difficult truths counted like any other, since COCO knows only crowds: {difficult:,}.")
    if truth.scores is not None and len(truth):
        notes.append("The truth has scores, which do not count. Are truth and results the wrong way round?")
    if results.scores is None and len(results):
        notes.append("The results have no scores, so they rank in the order of their rows.")

    ignore = truth.crowd if coco else truth.crowd | (truth.difficulty != 0)
    areas = np.full(len(truth), np.nan) if truth.area is None else truth.area
    truths = Truths(truth_boxes, fmt, truth.image_index, truth.class_index, ignore, areas)
    scores = np.ones(len(results)) if results.scores is None else results.scores
    columns = [boxes, results.image_index, results.class_index, scores]
    if coco:
        rows = _image_ranks(truth)[results.image_index].argsort(kind="stable")
        columns = [column.take(rows, axis=0) for column in columns]
    found = Detections(columns[0], fmt, *columns[1:])
    result, matches = score(rules, truths, found, _distinct(results.classes), notes, confusion_at)
    if coco:
        matches[rows] = matches.copy()
    return dataclasses.replace(result, matches=matches)


def _numbered_alike(truth: Labels, results: Labels) -> bool:
    """Whether `results` lists the images and classes of `truth` first, as `read(names=truth)` leaves it."""
    lists = ((getattr(truth, name), getattr(results, name)) for name in ("images", "classes", "image_ids", "class_ids"))
    return all(known == (own and own[: len(known or ())]) for known, own in lists)


def _check_images(truth: Labels, results: Labels) -> None:
    strays = results.image_index >= len(truth.images)
    if strays.any():
        name = results.images[results.image_index[strays.argmax()]]
        hint = "; merge the detections of tiles first" if "___" in name else ""
        raise ValueError(
            f"results must lie in the images of the truth, got {strays.sum():,} in others, "
            f"such as {reprlib.repr(name)}{hint}"
        )


def _check_classes(truth: Labels, results: Labels) -> None:
    """Refuse results that would score 0 only because their classes have no names."""
    if not len(truth) or not len(results) or results.class_index.min() < len(truth.classes):
        return
    if not all(name.isdecimal() for name in results.classes[len(truth.classes) :]):
        return
    if results.format is None and not all(name.isdecimal() for name in truth.classes):
        raise ValueError("results number their classes, and the truth names them; give the list as `classes`")
    if counts_classes(results.format) and not counts_classes(truth.format):
        raise ValueError("results number their classes, and the truth only names them; give the list with --names")


def _are_upright(quads: np.ndarray) -> bool:
    """The first few rows mostly settle it."""
    return not (count_slanted(quads[:100]) or count_slanted(quads))


def _image_ranks(truth: Labels) -> np.ndarray:
    """pycocotools ranks equal scores by the id of the image."""
    keys = [(type(key) is str, key) for key in truth.image_ids or truth.images]
    ranks = np.empty(len(keys), np.min_scalar_type(len(keys)))
    ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return ranks


def _distinct(names: list[str]) -> list[str]:
    """COCO's categories may share a name."""
    seen: collections.Counter[str] = collections.Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct
