"""YOLO's files, one for each image: a class's number, then coordinates as fractions of the image's size."""

import reprlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from boxwise.labels.fields import as_lines, check_count, numbers, read_block, read_each, stack
from boxwise.labels.files import FileError, read_lines, stem
from boxwise.labels.table import Labels, corners, envelopes

MAX_CLASSES = 100_000
MAX_FRACTION = 16
"""Boxes may lie off the image, but a coordinate this many images away is in pixels."""

NEEDS_SIZE = "YOLO coordinates are fractions of the image's size: give --images or --image-size"

_FORMS = {"yolo": "class cx cy w h [score]", "yolo-obb": "class x1 y1 x2 y2 x3 y3 x4 y4 [score]"}


def numbered(count: int) -> list[str]:
    """Return the names of classes that no list names."""
    return list(map(str, range(count)))


def _read_rows(path: Path, form: str, class_count: int, width: int | None) -> np.ndarray:
    """`width` is the number of fields in the lines read so far: either all have a score or none."""
    names = form.replace("[score]", "score").split()
    plain = len(names) - 1

    def parse(fields: list[str]) -> list[float]:
        nonlocal width
        check_count(fields, form)
        row = numbers(fields, names)
        if len(row) != (width := width or len(row)):
            raise ValueError(f"got {len(row)} fields after lines of {width}; give a score on all lines or on none")
        if not (row[0].is_integer() and 0 <= row[0] < class_count):
            raise ValueError(f"class must be a whole number from 0 to {class_count - 1}, got {reprlib.repr(fields[0])}")
        if abs(far := max(row[1:plain], key=abs)) > MAX_FRACTION:
            raise ValueError(f"coordinates must be fractions of the image's size, got {far:g}; are these pixels?")
        return row

    lines = read_lines(path)
    if block := read_block(lines):
        table, classes = block[0], block[0][:, 0]
        if (
            table.shape[1] in ((width,) if width else (plain, plain + 1))
            and ((classes == np.rint(classes)) & (classes >= 0) & (classes < class_count)).all()
            and np.abs(table[:, 1:plain]).max() <= MAX_FRACTION
        ):
            return table
    return np.array(read_each(path, lines, parse))


def read_labels(
    paths: Iterable[Path], format: str, classes: list[str] | None, size_of: Callable[[str], tuple[int, int] | None]
) -> Labels:
    """Read a file for each image, in pixels. Without `classes`, numbers serve as names."""
    plain = len(_FORMS[format].split()) - 1
    images, sizes, tables, width = [], [], [], None
    for path in paths:
        images.append(stem(path))
        tables.append(_read_rows(path, _FORMS[format], len(classes) if classes else MAX_CLASSES, width))
        sizes.append(size_of(images[-1]) or (0, 0))
        if len(tables[-1]):
            width = tables[-1].shape[1]
            if not all(sizes[-1]):
                raise FileError(path, f"no image was found for this file. {NEEDS_SIZE}")
    table, image_index = stack([table.reshape(-1, width or plain) for table in tables], width or plain)
    scale = np.array(sizes).reshape(-1, 2)[image_index, ::-1]
    boxes = table[:, 1:plain] * np.tile(scale, plain // 2)
    xywh = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]) if format == "yolo" else None
    return Labels(
        quads=boxes if xywh is None else corners(xywh),
        xywh=xywh,
        image_index=image_index,
        class_index=table[:, 0].astype(np.int64),
        scores=table[:, plain] if table.shape[1] > plain else None,
        images=images,
        sizes=np.array(sizes),
        classes=classes or numbered(int(table[:, 0].max(initial=-1)) + 1),
        format=format,
    )


def labels_text(labels: Labels, format: str) -> str:
    """Return the file of one image."""
    boxes = labels.quads
    if format == "yolo":
        xywh = envelopes(labels)
        boxes = np.hstack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:]])
    fractions = boxes / np.tile(labels.sizes[labels.image_index, ::-1], boxes.shape[1] // 2)
    scores = [] if labels.scores is None else [labels.scores]
    return as_lines("%d" + " %.10g" * boxes.shape[1] + " %r" * len(scores), labels.class_index, *fractions.T, *scores)
