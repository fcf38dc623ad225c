"""Detections with the score before the box, one file for each image, as tools for mean average precision take them.

The class is a number, as in YOLO, or a name of one word.
"""

import dataclasses
import math

import numpy as np

from boxwise.labels.fields import Names, clean_name, number
from boxwise.labels.formats import yolo, yolo_obb
from boxwise.labels.rows import Rows, are_scores, mostly
from boxwise.labels.source import Source, naming
from boxwise.labels.table import Labels, corners

FORMS = {
    "score-first": "class score cx cy w h",
    "score-first-xyxy": "class score left top right bottom",
    "score-first-xywh": "class score left top w h",
}

_ROTATED = "class score x1 y1 x2 y2 x3 y3 x4 y4"


def _is_named(source: Source) -> bool:
    return bool(source.rows.worded) and math.isnan(number(source.rows.worded[0]))


def fits(source: Source, format: str) -> bool:
    """In fractions, the rows are also YOLO's with the score last, unless this order makes sounder boxes."""
    is_named = _is_named(source) and len(source.rows.first) == 6
    rows = Rows(source.files, Names()) if is_named else source.rows
    if not (yolo.has_classes(rows) and rows.width in (6, 10) and are_scores(rows.table[:, 1])):
        return False
    boxes, as_yolo = rows.table[:, 2:], rows.table[:, 1:-1]
    if not yolo.are_fractions(boxes):
        sides = (boxes[:, 2:4] - boxes[:, :2] * (format == "score-first-xyxy")).min(1)
        return format != "score-first" and rows.width == 6 and bool(sides.min() >= 0) and mostly(sides >= 1)
    if format != "score-first":
        return False
    if rows.width == 10:
        return yolo_obb.are_boxes(boxes).sum() > yolo_obb.are_boxes(as_yolo).sum()
    return is_named or yolo.hangs_off(boxes).sum() < yolo.hangs_off(as_yolo).sum()


def read(source: Source, format: str) -> Labels:
    names = Names() if _is_named(source) else None
    rows = source.rows if names is None else Rows(source.files, names)
    is_rotated = format == "score-first" and len(rows.first) == 10
    table = rows.checked(_ROTATED if is_rotated else FORMS[format])
    if names is not None:
        with naming(source.files[0].parent):
            source = dataclasses.replace(source, given_classes=[clean_name(name, "class") for name in names.all()])
    boxes = table[:, 2:]
    if format == "score-first":
        boxes = yolo.in_pixels(source, rows, boxes)
        columns = {"quads": boxes} if is_rotated else yolo.upright(boxes)
    else:
        xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) if format == "score-first-xyxy" else boxes
        rows.refuse(xywh[:, 2:].min(1) < 0, lambda _: f"the box has a negative side as {FORMS[format]}")
        columns = {"quads": corners(xywh), "xywh": xywh}
    return yolo.as_labels(source, rows, format, scores=table[:, 1], **columns)
