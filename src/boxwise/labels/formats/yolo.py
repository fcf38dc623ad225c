"""YOLO's files, one for each image: a class's number, then a box as fractions of the image's size.

The other YOLO formats differ only in the columns, and build their tables with the functions here.
"""

import reprlib
from typing import Any

import numpy as np

from boxwise.labels.class_lists import CLASS_LIST
from boxwise.labels.fields import as_lines
from boxwise.labels.files import FileError
from boxwise.labels.rows import Rows, are_whole, mostly
from boxwise.labels.source import Source
from boxwise.labels.spelling import as_line
from boxwise.labels.table import Labels, corners, envelopes
from boxwise.labels.target import Files, Target
from boxwise.labels.wording import some

FORM = "class cx cy w h [score]"
MAX_CLASSES = 100_000
MAX_FRACTION = 16
"""Boxes may lie off the image, but a coordinate this many images away is in pixels."""

_NEEDS_SIZE = "YOLO coordinates are fractions of the image's size: give --images or --image-size"
_SLACK = 0.02  # of the image's size


def has_classes(rows: Rows) -> bool:
    """Tell whether there are rows, all of numbers, and each begins with one that could be a class."""
    return len(rows) > 0 and not rows.worded and bool(are_whole(rows.column(0)).all())


def are_fractions(coordinates: np.ndarray) -> bool:
    """Tell whether rows of coordinates look like fractions: most lie near the image, and none very far."""
    reach = np.abs(coordinates - 0.5).max(1)
    return bool(reach.max() <= MAX_FRACTION) and not mostly(reach > 1.5)


def hangs_off(boxes: np.ndarray) -> np.ndarray:
    """Tell which `cxcywh` boxes, in fractions, reach well beyond the image or have a negative side."""
    return ((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 > 0.5 + _SLACK) | (boxes[:, 2:] < 0)).any(1)


def fits(source: Source) -> bool:
    """Boxes that mostly hang off the image, and would all be sound as left, top, right and bottom, do not fit."""
    if not (has_classes(rows := source.rows) and rows.width in (5, 6) and are_fractions(boxes := rows.table[:, 1:5])):
        return False
    return not (mostly(hangs_off(boxes)) and ((boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all())


def check_fractions(rows: Rows, reach: np.ndarray) -> None:
    """Refuse a row whose coordinates reach too far from 0 to be fractions."""
    if (far := reach > MAX_FRACTION).any():
        cause = f"coordinates must be fractions of the image's size, got {reach[far][0]:g}; are these pixels?"
        rows.refuse(far, lambda _: cause)


def in_pixels(source: Source, rows: Rows, fractions: np.ndarray) -> np.ndarray:
    """Scale rows of x and y in turn by their images' sizes."""
    check_fractions(rows, np.abs(fractions).max(1, initial=0))
    return fractions * np.tile(extents(source, rows), fractions.shape[1] // 2)


def extents(source: Source, rows: Rows) -> np.ndarray:
    """Return the width and height of each row's image."""
    _check_classes(source, rows)
    sizes = source.sizes[rows.file_index]
    if not sizes.all():
        file = source.files[rows.file_index[sizes.all(1).argmin()]]
        raise FileError(file, f"no image was found for this file. {_NEEDS_SIZE}")
    return sizes[:, ::-1]


def upright(boxes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns `quads` and `xywh` for `cxcywh` boxes."""
    xywh = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
    return {"quads": corners(xywh), "xywh": xywh}


def _check_classes(source: Source, rows: Rows) -> None:
    count, classes = len(source.classes or ()) or MAX_CLASSES, rows.column(0)
    rows.refuse(
        ~are_whole(classes) | (classes >= count),
        lambda fields: f"class must be a whole number from 0 to {count - 1}, got {reprlib.repr(fields[0])}",
    )


def column_or_none(table: np.ndarray, at: int) -> np.ndarray | None:
    return table[:, at] if table.shape[1] > at else None


def as_labels(source: Source, rows: Rows, format: str, **columns: Any) -> Labels:
    """Return the table. Without a list, numbers serve as names. Ground truth also lists the images without a file."""
    _check_classes(source, rows)
    classes = rows.column(0).astype(np.int64)
    backgrounds = source.backgrounds() if columns.get("scores") is None else {}
    return Labels(
        image_index=rows.file_index,
        class_index=classes,
        images=[*source.names, *backgrounds],
        sizes=np.array([*source.sizes.tolist(), *backgrounds.values()]),
        classes=source.classes or list(map(str, range(classes.max(initial=-1) + 1))),
        format=format,
        **columns,
    )


def read(source: Source) -> Labels:
    table = (rows := source.rows).checked(FORM)
    boxes = upright(in_pixels(source, rows, table[:, 1:5]))
    return as_labels(source, rows, "yolo", scores=column_or_none(table, 5), **boxes)


def files_of(labels: Labels, target: Target, is_rotated: bool) -> Files:
    """Return the list of classes, and a file for each image."""
    if unknown := [labels.images[at] for at in np.unique(labels.image_index) if not labels.sizes[at].all()]:
        raise FileError(target.path, f"no size is known for {some(unknown)}. {_NEEDS_SIZE}")

    def text(part: Labels, image: int) -> str:
        boxes = part.quads if is_rotated else envelopes(part)
        if not is_rotated:
            boxes = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])
        fractions = boxes / np.tile(labels.sizes[image, ::-1], boxes.shape[1] // 2)
        scores = [] if part.scores is None else [part.scores]
        return as_lines("%d" + " %.10g" * boxes.shape[1] + " %r" * len(scores), part.class_index, *fractions.T, *scores)

    files = target.file_for_each_image(labels, ".txt", text)
    if target.is_file:
        if labels.classes:
            numbered = some(f"{at} {name}" for at, name in enumerate(labels.classes))
            target.notes.append(f"There are no class names in a single YOLO file: they are numbered {numbered}.")
        return files
    classes = target.respell("class", labels.classes, as_line)
    return {CLASS_LIST: lambda: "".join(f"{name}\n" for name in classes)} | files


def write(labels: Labels, target: Target) -> Files:
    return files_of(labels, target, is_rotated=False)
