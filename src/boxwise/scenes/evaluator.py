"""Collect detections and truths batch by batch, and score them."""

import copy
import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from boxwise.core.arrays import Array
from boxwise.core.checks import choice
from boxwise.core.formats import CODES, WIDTHS, XYXY, Formats, split_formats
from boxwise.scenes.columns import PADDING, host_array, host_boxes, host_classes, host_column
from boxwise.scenes.evaluation import Detections, Evaluation, Truths, protocol_of, score


class _Image(NamedTuple):
    """The arguments of `update` for one image, less the padding."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    truths: np.ndarray
    truth_classes: np.ndarray
    ignore: np.ndarray
    areas: np.ndarray


_TYPES = (np.float64, np.float64, np.int64, np.float64, np.int64, np.bool_, np.float64)


class Evaluator:
    """Average precision over many batches, with exact overlap. It holds NumPy arrays only, and can be pickled.

    Args:
        protocol: `dota` or `coco`.
        iou_threshold: For `dota`, the IoU that a match must exceed; 0.5 by default.
        max_detections: For `coco`, how many detections of a class count in an image; 100 by default.
        overlap: `iou`, or `probiou`, which Ultralytics scores rotated boxes by.
        fmt: The format of the boxes, or a pair for the detections and the truths. None tells by their width.

    Example:
        >>> from boxwise.scenes import Evaluator
        >>> evaluator = Evaluator("coco", fmt="xywh")
        >>> evaluator.update("a", [[0, 0, 10, 7.2]], [0.9], [0], [[0, 0, 10, 10]], [0])
        >>> round(evaluator.compute().map, 3)
        0.5
    """

    def __init__(
        self,
        protocol: str,
        *,
        iou_threshold: float | None = None,
        max_detections: int | None = None,
        overlap: str = "iou",
        fmt: Formats = None,
    ) -> None:
        self._protocol = protocol_of(protocol, iou_threshold, max_detections, overlap)
        self._formats = split_formats(fmt)
        for name in self._formats:
            if name is not None:
                choice("fmt", name, CODES)
        self._images: dict[int | str, _Image] = {}
        self._repeats = 0

    def update(
        self, images: Any, boxes: Array, scores: Array, classes: Array, truths: Array, truth_classes: Array,
        *, ignore: Array = None, areas: Array = None,
    ) -> None:  # fmt: skip
        """Add one image or a batch.

        The shapes are those for one image. For a batch, each argument is a list of B such arrays, or one array with a
        leading axis B, padded with class -1.

        An image that came before is skipped, as a distributed sampler repeats some; with other truths it raises.
        Tensors are copied to the host, which waits for their device.

        Args:
            images: The id of the image, an integer or a string, or a sequence of B ids.
            boxes: (N, D) detections.
            scores: (N,) scores.
            classes: (N,) integer classes.
            truths: (M, D') true boxes.
            truth_classes: (M,) integer classes.
            ignore: (M,) flags of the truths that are difficult, for `dota`, or crowds, for `coco`.
            areas: (M,) areas of the truths, for `coco`; by default those of their boxes.

        Returns:
            None.

        Example:
            >>> from boxwise.scenes import Evaluator
            >>> evaluator, boxes = Evaluator("dota"), np.array([[[0, 0, 9, 5]], [[2, 2, 8, 8]]])
            >>> evaluator.update(["a", "b"], boxes, [[0.9], [0.8]], [[0], [-1]], boxes, [[0], [0]])
            >>> evaluator.compute().metrics["recall"]
            0.5
        """
        given = dict(zip(_Image._fields, (boxes, scores, classes, truths, truth_classes, ignore, areas), strict=True))
        images = images.tolist() if hasattr(images, "tolist") else images
        if isinstance(images, (list, tuple, range)):
            batch = zip(*(_unbatched(name, value, len(images)) for name, value in given.items()), strict=True)
        else:
            images, batch = [images], iter([tuple(given.values())])  # type: ignore[assignment]
        added, formats = [], self._formats
        for image, parts in zip(images, batch, strict=True):
            record, formats = _read(_Image(*parts), formats)
            added.append((_checked_id(image), record))
        self._add(added)
        self._formats = formats

    @classmethod
    def combine(cls, evaluators: Iterable[Self]) -> Self:
        """Join evaluators, such as one from each rank. A repeated image counts once.

        Args:
            evaluators: One or more, with the same protocol, options and `fmt`.

        Returns:
            A new evaluator with the images of all.

        Example:
            >>> from boxwise.scenes import Evaluator
            >>> ranks = [Evaluator("dota"), Evaluator("dota")]
            >>> ranks[0].update("a", [[0, 0, 9, 5]], [0.9], [0], [[0, 0, 9, 5]], [0])
            >>> ranks[1].update("b", [], [], [], [[0, 0, 9, 5]], [0])
            >>> Evaluator.combine(ranks).compute().metrics["recall"]
            0.5
        """
        parts = list(evaluators)
        if not parts or not all(isinstance(part, Evaluator) for part in parts):
            raise TypeError(f"evaluators must hold one Evaluator or more, got {[type(p).__name__ for p in parts]}")
        whole = copy.copy(parts[0])
        whole._images = dict(whole._images)
        for part in parts[1:]:
            pairs = list(zip(whole._formats, part._formats, strict=True))
            if part._protocol != whole._protocol or any(a and b and a != b for a, b in pairs):
                raise ValueError(f"evaluators must agree in protocol, options and fmt, got {whole!r} and {part!r}")
            whole._formats = pairs[0][0] or pairs[0][1], pairs[1][0] or pairs[1][1]
            whole._add(part._images.items())
            whole._repeats += part._repeats
        return whole

    def compute(self, *, confusion_at: float | None = None) -> Evaluation:
        """Score all that was added. Equal scores rank by image id and then by row, whatever the order of batches.

        Args:
            confusion_at: Also make a confusion matrix, of the detections that score at least this.

        Returns:
            An `Evaluation`, with the scores of each class and their mean.

        Example:
            >>> from boxwise.scenes import Evaluator
            >>> evaluator = Evaluator("dota")
            >>> evaluator.update("a", [[0, 0, 9, 5]], [0.9], [3], [[0, 0, 9, 5]], [3])
            >>> evaluator.compute().classes[3]["ap"]
            1.0
        """
        fmt, truth_fmt = (XYXY if name is None else CODES[name] for name in self._formats)
        ids = sorted(self._images, key=lambda key: (type(key) is str, key))
        records = [self._images[key] for key in ids]
        whole = _Image(*(np.concatenate([np.empty(0, t), *parts]) for t, *parts in zip(_TYPES, *records, strict=True)))
        names = np.union1d(whole.classes, whole.truth_classes)

        def images(field: str) -> np.ndarray:
            return np.repeat(np.arange(len(records)), [len(getattr(record, field)) for record in records])

        truths = Truths(
            whole.truths.reshape(-1, WIDTHS[truth_fmt]), truth_fmt, images("truth_classes"),
            names.searchsorted(whole.truth_classes), whole.ignore, whole.areas,
        )  # fmt: skip
        boxes = whole.boxes.reshape(-1, WIDTHS[fmt])
        found = Detections(boxes, fmt, images("classes"), names.searchsorted(whole.classes), whole.scores)
        notes = [f"Repeats of an image left out: {self._repeats:,}."] if self._repeats else []
        result, matches = score(self._protocol, truths, found, names.tolist(), notes, confusion_at)
        matches = np.where(matches < 0, matches, matches - truths.images.searchsorted(range(len(ids)))[found.images])
        edges = found.images.searchsorted(range(len(ids) + 1)).tolist()
        return dataclasses.replace(result, matches={key: matches[edges[k] : edges[k + 1]] for k, key in enumerate(ids)})

    def __repr__(self) -> str:
        return f"<Evaluator of {len(self._images):,} images: {self._protocol}; fmt={self._formats}>"

    def _add(self, records: Iterable[tuple[int | str, _Image]]) -> None:
        """Add all the records, or raise and add none."""
        new: dict[int | str, _Image] = {}
        repeats = 0
        for image, record in records:
            earlier = self._images.get(image) or new.get(image)
            if earlier is None:
                new[image] = record
            elif _same_truths(earlier, record):
                repeats += 1
            else:
                raise ValueError(f"images must be ids within the whole data set, got {image!r} twice with other truths")
        self._images.update(new)
        self._repeats += repeats


def _same_truths(a: _Image, b: _Image) -> bool:
    """Equal but for rounding: another batch may have scaled the image, and so its boxes, there and back."""
    same_classes = np.array_equal(a.truth_classes, b.truth_classes)
    return same_classes and np.allclose(a.truths, b.truths, rtol=1e-3, atol=1e-3, equal_nan=True)


def _checked_id(image: Any) -> int | str:
    if hasattr(image, "item") and np.prod(image.shape) == 1:
        image = image.item()
    if isinstance(image, bool) or not isinstance(image, (str, numbers.Integral)):
        raise TypeError(f"images must be an integer or a string, or a sequence of them, got {image!r}")
    return str(image) if isinstance(image, str) else int(image)


def _unbatched(name: str, value: Any, count: int) -> Any:
    if value is None and name in ("ignore", "areas"):
        return [None] * count
    parts = value if isinstance(value, (list, tuple)) else host_array(name, value)
    if getattr(parts, "ndim", 1) == 0 or len(parts) != count:
        came = f"shape {parts.shape}" if isinstance(parts, np.ndarray) else len(parts)
        raise ValueError(f"{name} must have an entry for each of the {count} images, got {came}")
    return parts


def _read(given: _Image, formats: tuple[str | None, str | None]) -> tuple[_Image, tuple[str | None, str | None]]:
    """Return checked copies, the boxes flattened, and the formats, which the first boxes fix if no name has."""
    boxes, fmt = host_boxes("boxes", given.boxes, formats[0])
    truths, truth_fmt = host_boxes("truths", given.truths, formats[1])
    count, truth_count = len(boxes), len(truths)
    classes = host_classes("classes", given.classes, count)
    truth_classes = host_classes("truth_classes", given.truth_classes, truth_count)
    scores = host_column("scores", given.scores, count)
    ignore = np.zeros(truth_count, bool) if given.ignore is None else host_column("ignore", given.ignore, truth_count)
    areas = np.full(truth_count, np.nan) if given.areas is None else host_column("areas", given.areas, truth_count)
    real, true = classes != PADDING, truth_classes != PADDING
    parts = boxes[real], scores[real], classes[real], truths[true], truth_classes[true], ignore[true], areas[true]
    record = _Image(*(part.astype(dtype, copy=False).ravel() for part, dtype in zip(parts, _TYPES, strict=True)))
    return record, (fmt, truth_fmt)
