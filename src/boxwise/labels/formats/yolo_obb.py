"""YOLO's rotated boxes: a class's number and four corners, as fractions of the image's size or, rarely, in pixels."""

import numpy as np

from boxwise.labels.formats import yolo
from boxwise.labels.polygons import unevenness
from boxwise.labels.rows import mostly
from boxwise.labels.source import Source
from boxwise.labels.table import Labels
from boxwise.labels.target import Files, Target

FORM = "class x1 y1 x2 y2 x3 y3 x4 y4 [score]"

_UNEVEN = 0.25  # a box that was drawn corner by corner stays below this


def are_boxes(quads: np.ndarray) -> np.ndarray:
    """Tell which quads are about rectangles. Columns that are read one place off hardly ever are."""
    return unevenness(quads) < _UNEVEN


def fits(source: Source) -> bool:
    return yolo.has_classes(rows := source.rows) and rows.width in (9, 10) and yolo.are_fractions(rows.table[:, 1:9])


def fits_pixels(source: Source) -> bool:
    """Such rows may also be DOTA's, with a number for a class: so the shapes must speak for this reading."""
    if not (yolo.has_classes(rows := source.rows) and rows.width in (9, 10)) or fits(source):
        return False
    own, as_dota = (are_boxes(rows.table[:, first : first + 8]) for first in (1, 0))
    as_results = are_boxes(rows.table[:, -8:]) if rows.width == 10 else as_dota
    return mostly(own) or own.sum() >= max(as_dota.sum(), as_results.sum())


def read(source: Source) -> Labels:
    table = (rows := source.rows).checked(FORM)
    quads = yolo.in_pixels(source, rows, table[:, 1:9])
    return yolo.as_labels(source, rows, "yolo-obb", quads=quads, scores=yolo.column_or_none(table, 9))


def read_pixels(source: Source) -> Labels:
    table = (rows := source.rows).checked(FORM)
    return yolo.as_labels(source, rows, "yolo-obb-pixels", quads=table[:, 1:9], scores=yolo.column_or_none(table, 9))


def write(labels: Labels, target: Target) -> Files:
    return yolo.files_of(labels, target, is_rotated=True)
