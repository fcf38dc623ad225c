"""Call a user's detector, and read its answer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxwise import convert
from boxwise.core.results import Detections
from boxwise.scenes.columns import host_array, host_boxes, host_classes, host_column

Detector = Callable[[np.ndarray], Any]

_WANTED = "detector must return the result of multiclass_nms, or a list with (boxes, scores, classes) for each tile"


class Found(NamedTuple):
    """Detections in the pixels of their tiles."""

    quads: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    tiles: np.ndarray


def _is_padded(answer: Any) -> bool:
    """Whether this is a result of `multiclass_nms`, even as the plain list that an exported model returns."""
    return isinstance(answer, list | tuple) and [getattr(part, "ndim", None) for part in answer[1:]] == [2, 2, 2, 1]


def _triples(answer: Any, count: int) -> Sequence[Any]:
    if _is_padded(answer):  # its padding has class -1
        answer = list(zip(*map(host_array, Detections._fields[:3], answer), strict=True))
    if not isinstance(answer, list | tuple):
        raise TypeError(f"{_WANTED}, got {type(answer).__name__}")
    if len(answer) != count:
        raise ValueError(f"{_WANTED}, got {len(answer)} entries for {count} tiles")
    for entry in answer:
        if not isinstance(entry, list | tuple) or len(entry) != 3:
            came = f"{len(entry)} parts" if isinstance(entry, list | tuple) else type(entry).__name__
            raise TypeError(f"{_WANTED}, got {came} for a tile")
    return answer


def _as_integers(classes: Any) -> np.ndarray:
    """Many detectors keep their classes as a column of floats, beside the boxes."""
    classes = host_array("the detector's classes", classes)
    are_whole = classes.dtype.kind == "f" and ((np.rint(classes) == classes) & np.isfinite(classes)).all()
    return classes.astype(np.int64) if are_whole else classes


def _read(triple: Sequence[Any], tile: int, shape: tuple[int, int], fmt: str | None) -> Found:
    """Leave out padding, what is not finite, and what lies wholly off the part of the tile that the scene fills."""
    boxes, fmt = host_boxes("the detector's boxes", triple[0], fmt)
    scores = host_column("the detector's scores", triple[1], len(boxes)).astype(np.float64)
    classes = host_classes("the detector's classes", _as_integers(triple[2]), len(boxes))
    quads = convert(boxes.astype(np.float64), str(fmt), "quad") if len(boxes) else np.empty((0, 8))
    points = quads.reshape(-1, 4, 2)
    shows = ((points.min(1) < shape[::-1]) & (points.max(1) > 0)).all(1)
    real = shows & (classes >= 0) & np.isfinite(quads).all(1) & ~np.isnan(scores)
    return Found(quads[real], scores[real], classes[real], np.full(real.sum(), tile))


def run_detector(
    detector: Detector, tiles: np.ndarray, shapes: list[tuple[int, int]], fmt: str | None, class_count: int
) -> Found:
    """Return what the detector finds in (B, size, size, C) tiles, of which the scene fills `shapes`."""
    parts = [_read(triple, at, shapes[at], fmt) for at, triple in enumerate(_triples(detector(tiles), len(tiles)))]
    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    if found.classes.max(initial=-1) >= class_count:
        raise ValueError(f"the detector's classes must be below {class_count:,}, got {found.classes.max()}")
    return found
