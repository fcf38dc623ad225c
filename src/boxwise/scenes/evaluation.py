"""DOTA's and COCO's protocols, on columns that hold a whole data set."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from boxwise import area
from boxwise.core.checks import choice, real, whole
from boxwise.core.formats import NAMES, OBB, XYWH
from boxwise.core.loading import load
from boxwise.geometry.shapes import common_shape
from boxwise.scenes.outcomes import UNCOUNTED, WRONG, best_f1, confusion_matrix

RECALLS = np.linspace(0, 1, 101)
_VOC07_RECALLS = np.arange(11) * 0.1  # three lie just above their tenth, as in DOTA_devkit
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])
_LANE_THRESHOLDS = np.tile(_THRESHOLDS, len(_AREAS))
_SIZES = {"small": 1, "medium": 2, "large": 3}
_LISTED = 5
OVERLAPS = {"iou": "IoU", "probiou": "ProbIoU"}


class Truths(NamedTuple):
    """Contiguous columns, float64, int64 or bool. Images and classes are numbered from 0."""

    boxes: np.ndarray
    fmt: int
    images: np.ndarray
    classes: np.ndarray
    ignore: np.ndarray
    """Difficult for DOTA, a crowd for COCO."""
    areas: np.ndarray
    """NaN stands for the area of the box."""


class Detections(NamedTuple):
    """Columns like those of `Truths`. Among equal scores, the earlier row comes first."""

    boxes: np.ndarray
    fmt: int
    images: np.ndarray
    classes: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """Scores from 0 to 1. One that has no truth to go by is NaN, and is left out of the means.

    `evaluate` and `Evaluator.compute` return one.

    Example:
        >>> from boxwise.scenes import Evaluator
        >>> evaluator = Evaluator("dota")
        >>> evaluator.update("a", [[0, 0, 9, 5]], [0.9], [3], [[0, 0, 9, 5]], [3])
        >>> evaluator.compute()
        Evaluation(protocol='dota', map=1.0, metrics={'ap': 1.0, 'ap_all_points': 1.0, 'recall': 1.0}, notes=[])
    """

    protocol: str
    map: float
    """The mean of the classes' `ap`."""
    metrics: dict[str, float]
    """The mean of each score over the classes."""
    classes: dict[Any, dict[str, float]] = dataclasses.field(repr=False)
    """For each class its scores, and its counts of `truths`, `ignored` truths and `detections`."""
    curves: dict[Any, np.ndarray] = dataclasses.field(repr=False)
    """For each class with truths, the best precision at a recall of at least 0, 0.01, ... 1; for COCO at IoU 0.5."""
    notes: list[str]
    """A sentence for each kind of input that did not count, or may not count as it was meant to."""
    best_f1: dict[Any, dict[str, float]] = dataclasses.field(default_factory=dict, repr=False)
    """For each class with truths, the least `score` to keep for the best `f1`, with its `precision` and `recall`."""
    matches: Any = dataclasses.field(default=None, repr=False)
    """For each detection the row of its truth, -1 if it is wrong, or -2 if it does not count. `evaluate` gives one
    array, and `Evaluator` a dict with one for each image."""
    confusion: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """If asked for, counts by true class and by detected class, both in the order of `classes` and then background."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored result may lack the later fields."""
        self.__dict__.update({"best_f1": {}} | state)


class _Tally(NamedTuple):
    scores: dict[str, np.ndarray]
    curves: np.ndarray
    notes: list[str]
    matches: np.ndarray


@dataclasses.dataclass(frozen=True)
class Dota:
    """DOTA's Task 1: a detection has one chance, at the truth that it overlaps most."""

    iou_threshold: float = 0.5
    overlap: str = "iou"
    name = "dota"

    def __str__(self) -> str:
        return f"DOTA Task 1, 11-point AP (VOC07) at {OVERLAPS[self.overlap]} > {self.iou_threshold:g}"

    @property
    def least_overlap(self) -> float:
        return math.nextafter(self.iou_threshold, math.inf)

    def tally(self, truths: Truths, found: Detections, count: int, order: np.ndarray, edges: np.ndarray) -> _Tally:
        best = _kernels().best_truths(*_pairing(self, truths, found, count), self.iou_threshold)
        best = best[order]
        matches = np.flatnonzero(best >= 0)
        first = np.full(len(truths.boxes), len(best))
        np.minimum.at(first, best[matches], matches)
        hits = np.zeros(len(best) + 1, bool)
        hits[first[~truths.ignore]] = True
        counted = ~np.append(truths.ignore, False)[best]

        positives = np.bincount(truths.classes[~truths.ignore], minlength=count)
        scores = {name: np.full(count, np.nan) for name in ("ap", "ap_all_points", "recall")}
        curves = np.zeros((count, len(RECALLS)))
        for k in np.flatnonzero(positives):
            own = slice(edges[k], edges[k + 1])
            tried = np.flatnonzero(hits[own][counted[own]]) + 1
            right = np.arange(1, len(tried) + 1)
            recalls = right / positives[k]
            precisions = np.append(np.maximum.accumulate((right / tried)[::-1])[::-1], 0.0)
            scores["ap"][k] = precisions[np.searchsorted(recalls, _VOC07_RECALLS)].mean()
            scores["ap_all_points"][k] = precisions.sum() / positives[k]
            scores["recall"][k] = len(right) / positives[k]
            curves[k] = precisions[np.searchsorted(recalls, RECALLS)]
        outcomes = np.empty_like(best)
        outcomes[order] = np.where(hits[:-1], best, np.where(counted, WRONG, UNCOUNTED))
        return _Tally(scores, curves, [], outcomes)


@dataclasses.dataclass(frozen=True)
class Coco:
    """COCO's boxes: a detection takes the best truth that is still free, at ten thresholds in four ranges of area."""

    max_detections: int = 100
    overlap: str = "iou"
    name = "coco"
    least_overlap = 0.5

    def __str__(self) -> str:
        limit = f"up to {self.max_detections:,} detections of a class in an image"
        return f"COCO, 101-point AP at {OVERLAPS[self.overlap]} 0.50:0.95, {limit}"

    def tally(self, truths: Truths, found: Detections, count: int, order: np.ndarray, edges: np.ndarray) -> _Tally:
        turns, image_edges = _gathered(order, found.images, found.images.max(initial=0) + 1)
        ranks = np.empty_like(turns)
        ranks[turns] = _places_in_runs((found.images * count + found.classes)[turns])
        allowed = ranks < self.max_detections
        notes = []
        if len(beyond := np.flatnonzero(~allowed[turns])):
            turns, image_edges = np.delete(turns, beyond), image_edges - beyond.searchsorted(image_edges)
            past = f"past the best {self.max_detections:,} of a class in an image"
            notes.append(f"Detections left out, {past}: {len(beyond):,}.")

        given = ~np.isnan(truths.areas)
        areas = truths.areas if given.all() else np.where(given, truths.areas, _areas(truths))
        counted = _lanes(areas) * ~truths.ignore
        hits, matched, partners = _kernels().greedy_matches(
            *_pairing(self, truths, found, count), turns, image_edges, counted, truths.ignore, _LANE_THRESHOLDS
        )
        misses = _lanes(_areas(found)) * allowed & ~matched
        count_lanes = _kernels().count_lanes
        positives = count_lanes(counted, truths.classes, count, len(_LANE_THRESHOLDS))
        precisions = _kernels().best_precisions(hits[order], misses[order], edges, positives, RECALLS)

        def by_range(values: np.ndarray) -> np.ndarray:
            return np.where(positives > 0, values, np.nan).reshape(count, len(_AREAS), len(_THRESHOLDS))

        def recall(limit: int) -> np.ndarray:
            right = count_lanes(hits * (ranks < limit), found.classes, count, len(_LANE_THRESHOLDS))
            return by_range(right / np.maximum(positives, 1)).mean(axis=2)

        ap = by_range(precisions.mean(axis=2))
        ar = {limit: recall(limit) for limit in (1, 10, self.max_detections) if limit <= self.max_detections}
        scores = {
            "ap": ap[:, 0].mean(axis=1),
            "ap50": ap[:, 0, 0],
            "ap75": ap[:, 0, 5],
            **{f"ap_{size}": ap[:, k].mean(axis=1) for size, k in _SIZES.items()},
            **{f"ar{limit}": values[:, 0] for limit, values in ar.items()},
            **{f"ar_{size}": ar[self.max_detections][:, k] for size, k in _SIZES.items()},
        }
        outcomes = np.where(hits & 1, partners, np.where(misses & 1, WRONG, UNCOUNTED))
        return _Tally(scores, precisions[:, 0].copy(), notes, outcomes)


Protocol = Dota | Coco


def protocol_of(name: str, iou_threshold: float | None, max_detections: int | None, overlap: str) -> Protocol:
    """Check a protocol's name and options. Each option belongs to one protocol."""
    choice("overlap", overlap, OVERLAPS)
    if choice("protocol", name, {"dota": True, "coco": False}):
        if max_detections is not None:
            raise ValueError(f"max_detections must be None for 'dota', which has no limit, got {max_detections!r}")
        return Dota(
            Dota.iou_threshold if iou_threshold is None else real("iou_threshold", iou_threshold, 0, 1), overlap
        )
    if iou_threshold is not None:
        raise ValueError(f"iou_threshold must be None for 'coco', which has ten of its own, got {iou_threshold!r}")
    return Coco(Coco.max_detections if max_detections is None else whole("max_detections", max_detections, 1), overlap)


def score(
    protocol: Protocol, truths: Truths, found: Detections, names: Sequence[Any], notes: Sequence[str],
    confusion_at: float | None,
) -> tuple[Evaluation, np.ndarray]:  # fmt: skip
    """Score the detections. `names` has a key for each class; `notes` says what the caller has left out.

    The matches come apart, for the caller to put in its user's order.
    """
    count, least = len(names), None if confusion_at is None else real("confusion_at", confusion_at)
    order, edges = _ranking(found, count)
    tally = protocol.tally(truths, found, count, order, edges)
    positives, ignored, detections = (
        np.bincount(classes, minlength=count)
        for classes in (truths.classes[~truths.ignore], truths.classes[truths.ignore], found.classes)
    )
    columns = {**tally.scores, "truths": positives, "ignored": ignored, "detections": detections}
    classes = {name: {key: values[k].item() for key, values in columns.items()} for k, name in enumerate(names)}
    metrics = {key: _mean(values) for key, values in tally.scores.items()}
    scored = ~np.isnan(tally.scores["ap"])
    curves = {name: tally.curves[k] for k, name in enumerate(names) if scored[k]}
    if len(unscored := np.flatnonzero(~scored & (detections > 0))):
        listed = ", ".join(str(names[k]) for k in unscored[:_LISTED]) + ", ..." * (len(unscored) > _LISTED)
        tally.notes.append(f"Detections left out, of classes with no truth ({listed}): {detections[unscored].sum():,}.")
    ranked = {k: order[edges[k] : edges[k + 1]] for k in np.flatnonzero(scored).tolist()}
    result = Evaluation(
        protocol=protocol.name,
        map=metrics["ap"],
        metrics=metrics,
        classes=classes,
        curves=curves,
        notes=[*notes, *tally.notes],
        best_f1={names[k]: best_f1(tally.matches[own], found.scores[own], positives[k]) for k, own in ranked.items()},
        confusion=None if least is None else _confusion(protocol, truths, found, tally.matches, count, least),
    )
    return result, tally.matches


def _confusion(
    protocol: Protocol, truths: Truths, found: Detections, matches: np.ndarray, count: int, least: float
) -> np.ndarray:
    """The right detections keep their truths. The wrong ones then choose among the rest, whatever their class."""
    shown = np.flatnonzero((found.scores >= least) & (matches != UNCOUNTED))
    matches = matches[shown]
    free = ~truths.ignore
    free[matches[matches >= 0]] = False
    wrong, free = shown[matches == WRONG], np.flatnonzero(free)
    spare = Truths(truths.boxes[free], truths.fmt, truths.images[free], 0 * free, truths.ignore[free], np.empty(0))
    strays = Detections(found.boxes[wrong], found.fmt, found.images[wrong], 0 * wrong, found.scores[wrong])
    turns, edges = _gathered(_ranking(strays, 1)[0], strays.images, strays.images.max(initial=0) + 1)
    rules = np.ones_like(free), spare.ignore, np.array([protocol.least_overlap])
    *_, partners = _kernels().greedy_matches(*_pairing(protocol, spare, strays, 1), turns, edges, *rules)
    partners = np.append(free, WRONG)[partners]
    is_own_class = np.append(truths.classes, -1)[partners] == found.classes[wrong]  # DOTA gives no second choice
    matches[matches == WRONG] = np.where(is_own_class, WRONG, partners)
    real_rows = np.append(np.cumsum(~truths.ignore) - 1, WRONG)
    return confusion_matrix(found.classes[shown], truths.classes[~truths.ignore], real_rows[matches], count)


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def _pairing(protocol: Protocol, truths: Truths, found: Detections, count: int) -> tuple[Any, ...]:
    """The arguments that the matching kernels share."""
    groups, truth_groups = found.images * count + found.classes, truths.images * count + truths.classes
    formats = found.fmt, truths.fmt, common_shape(found.fmt, truths.fmt)
    return found.boxes, groups, truths.boxes, truth_groups, *formats, protocol.overlap == "probiou"


def _gathered(rows: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """All `rows` by key, else in their order; and where each of the `count` keys begins and ends among them."""
    narrow = keys.astype(np.min_scalar_type(count))  # up to 16 bits, NumPy sorts by radix
    return rows[narrow[rows].argsort(kind="stable")], np.append(0, np.bincount(keys, minlength=count).cumsum())


def _places_in_runs(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come just before it."""
    places = np.arange(len(values))
    return places - np.maximum.accumulate(places * (np.diff(values, prepend=-1) != 0))


def _ranking(found: Detections, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows by class and then by falling score, NaN last; and where each class begins and ends among them."""
    order, edges = _gathered(np.arange(len(found.classes)), found.classes, count)
    for start, stop in itertools.pairwise(edges):
        rows = order[start:stop]
        rows[:] = rows[(-found.scores[rows]).argsort(kind="stable")]
    return order, edges


def _areas(objects: Truths | Detections) -> np.ndarray:
    if XYWH <= objects.fmt < OBB:
        with np.errstate(over="ignore", invalid="ignore"):
            return objects.boxes[:, 2] * objects.boxes[:, 3]  # as pycocotools has it, even if that is negative
    return area(objects.boxes, fmt=NAMES[objects.fmt])


def _lanes(areas: np.ndarray) -> np.ndarray:
    """A word for each area, with a bit for each threshold of each range that it does not lie outside."""
    lanes, width = np.zeros(len(areas), np.int64), len(_THRESHOLDS)
    for k, (low, high) in enumerate(_AREAS):
        lanes |= ~((areas < low) | (areas > high)) * ((1 << width) - 1 << k * width)
    return lanes


def _kernels() -> ModuleType:
    """Importing Numba takes half a second, which only a real evaluation should pay."""
    return load("boxwise.scenes.evaluation_kernels")
