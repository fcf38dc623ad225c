"""A YOLO box and a clockwise angle. The box is scaled, w by the image's width and h by its height, then turned."""

import numpy as np

from boxwise.labels.formats import yolo
from boxwise.labels.polygons import FULL_TURN, turned_corners
from boxwise.labels.rows import are_scores
from boxwise.labels.source import Source
from boxwise.labels.table import Labels

FORM = "class cx cy w h angle [score]"

_TURNS = {"degrees": 360, "radians": FULL_TURN}


def fits(source: Source, unit: str) -> bool:
    """A column that stays from 0 to 1 is taken for scores."""
    if not (yolo.has_classes(rows := source.rows) and rows.width in (6, 7)):
        return False
    angles = rows.table[:, 5]
    return (
        bool(np.abs(angles).max() <= _TURNS[unit])
        and not are_scores(angles)
        and are_scores(rows.table[:, 6:])
        and yolo.are_fractions(rows.table[:, 1:5])
    )


def read(source: Source, unit: str) -> Labels:
    table = (rows := source.rows).checked(FORM)
    boxes = np.column_stack([yolo.in_pixels(source, rows, table[:, 1:5]), table[:, 5]])
    quads = turned_corners(boxes, "obb_deg" if unit == "degrees" else "obb")
    return yolo.as_labels(source, rows, f"yolo-{unit}", quads=quads, scores=yolo.column_or_none(table, 6))
