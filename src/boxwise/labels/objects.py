"""Gather a table an object at a time, for formats whose files name classes and mix kinds of shape."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np

from boxwise.labels.fields import Names, clean_name
from boxwise.labels.images import without_extension
from boxwise.labels.polygons import enclose, turned_corners
from boxwise.labels.table import Labels

NO_BOX = " shapes"
"""Ends the entry of `Labels.unread` for a kind of shape that has no box, as in `line shapes`."""


@dataclasses.dataclass(slots=True)
class Shape:
    """An outline, as x and y in turn. `angle` turns an upright box about its centre, clockwise in radians."""

    points: Sequence[float]
    angle: float = 0.0
    xywh: Sequence[float] | None = None
    """The upright box that the file gives beside a rotated one."""


def box(left: float, top: float, right: float, bottom: float, angle: float = 0.0) -> Shape:
    """Return the box between two opposite corners, which a user may have dragged either way."""
    (left, right), (top, bottom) = sorted([left, right]), sorted([top, bottom])
    return Shape([left, top, right, top, right, bottom, left, bottom], angle)


def centred_box(x: float, y: float, width: float, height: float, angle: float = 0.0) -> Shape:
    return box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, angle)


def polygon(points: Sequence[float]) -> Shape:
    if len(points) < 2 or len(points) % 2:
        raise ValueError(f"a polygon needs an x and a y for each point, got {len(points)} numbers")
    return Shape(points)


class Objects:
    """Images and their objects, in the order in which a reader meets them. A bad value raises `ValueError`."""

    def __init__(self) -> None:
        self.unread: set[str] = set()
        self.sizes: list[Sequence[float]] = []
        self._images: list[str] = []
        self._extensions: list[str] = []
        self._classes = Names()
        self._shapes: list[Shape] = []
        self._rows: list[tuple[int, int, int, float]] = []

    def add_image(self, name: str, size: Sequence[float] = (0, 0), file_name: str = "") -> int:
        """Add an image of (height, width), and return its position. Only the extension of `file_name` counts."""
        self._images.append(name)
        self.sizes.append([max(round(side), 0) for side in size])
        self._extensions.append(PurePosixPath(file_name).suffix * (without_extension(file_name) != file_name))
        return len(self._images) - 1

    def add(self, image: int, name: str, shape: Shape, difficulty: int = 0, score: float | None = None) -> None:
        if not (name := clean_name(" ".join(name.split()), "class")):
            raise ValueError("the class has no name")
        self._shapes.append(shape)
        self._rows.append((image, self._classes.code(name), difficulty, math.nan if score is None else score))

    def skip(self, kind: str) -> None:
        """Record a shape that has no box, such as a point or a line."""
        self.unread.add(kind + NO_BOX)

    def table(self, format: str, classes: Iterable[str] = ()) -> Labels:
        """Return the table. It lists `classes` first, and then the others by name."""
        names = list(dict.fromkeys([*classes, *sorted(self._classes.all())]))
        image_index, codes, difficulty, scores = np.array(self._rows, np.float64).reshape(-1, 4).T
        scored, (quads, xywh) = ~np.isnan(scores), self._boxes()
        files = [name + (extension or ".png") for name, extension in zip(self._images, self._extensions, strict=True)]
        return Labels(
            quads=quads,
            xywh=xywh,
            image_index=image_index,
            class_index=np.argsort(self._classes.codes(names))[codes.astype(np.int64)],
            difficulty=difficulty,
            scores=scores if scored.any() and scored.all() else None,
            images=self._images,
            sizes=np.array(self.sizes),
            file_names=files if any(self._extensions) else None,
            classes=names,
            format=format,
            unread=tuple(sorted(self.unread | ({"score"} if scored.any() and not scored.all() else set()))),
        )

    def _boxes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the quads, and upright boxes if any is tighter than its quad's envelope or was given."""
        counts = np.array([len(shape.points) // 2 for shape in self._shapes], np.int64)
        points = np.array([value for shape in self._shapes for value in shape.points], np.float64).reshape(-1, 2)
        quads, xywh = enclose(points, counts)
        if len(turned := np.flatnonzero(angles := np.array([shape.angle for shape in self._shapes]))):
            boxes = np.column_stack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], angles])[turned]
            quads[turned] = turned_corners(boxes, "obb")
            xywh[turned] = enclose(quads[turned].reshape(-1, 2), counts[turned])[1]
        given = {at: shape.xywh for at, shape in enumerate(self._shapes) if shape.xywh is not None}
        xywh[list(given)] = np.reshape(list(given.values()), (-1, 4))
        if has_polygons := any(len(shape.points) != 8 and not _is_closed_quad(shape) for shape in self._shapes):
            self.unread.add("polygons")
        return quads, xywh if given or has_polygons else None


def _is_closed_quad(shape: Shape) -> bool:
    return len(shape.points) == 10 and list(shape.points[:2]) == list(shape.points[8:])
