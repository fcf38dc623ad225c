"""YOLO's segments: a class's number and the points of a polygon. Rows with a plain box may lie among them."""

import numpy as np

from boxwise.labels.formats import yolo, yolo_pose
from boxwise.labels.polygons import enclose
from boxwise.labels.rows import Rows, are_scores
from boxwise.labels.source import Source
from boxwise.labels.table import Labels

FORM = "class x1 y1 x2 y2 x3 y3 ... [score]"


def _is_scored(rows: Rows) -> bool:
    return len(rows) > 0 and len(rows.first) % 2 == 0


def _coordinates(rows: Rows) -> np.ndarray:
    is_coordinate = np.ones(len(rows.values), bool)
    is_coordinate[rows.starts] = False
    is_coordinate[rows.starts + rows.widths - 1] &= not _is_scored(rows)
    return rows.values[is_coordinate]


def fits(source: Source) -> bool:
    """Rows that all have four points are `yolo-obb`, which reads them the same."""
    if not yolo.has_classes(rows := source.rows) or rows.width in (5, 6, 9, 10) or rows.widths.min() < 5:
        return False
    if (rows.widths % 2 != len(rows.first) % 2).any() or yolo_pose.is_certain(source):
        return False
    return bool(np.abs(_coordinates(rows) - 0.5).max() < 1.5) and (not _is_scored(rows) or are_scores(rows.column(-1)))


def read(source: Source) -> Labels:
    (rows := source.rows).refuse(
        (rows.widths < 5) | (rows.widths % 2 != len(rows.first) % 2),
        lambda fields: f"expected {FORM}, with a score on all lines or on none, got {len(fields)} fields",
    )
    rows.check_numbers()
    counts, points = (rows.widths - 1) // 2, _coordinates(rows).reshape(-1, 2)
    starts = np.cumsum(counts) - counts
    yolo.check_fractions(rows, np.maximum.reduceat(np.abs(points).max(1), starts))
    points *= np.repeat(yolo.extents(source, rows), counts, 0)
    quads, xywh = enclose(points, counts)
    plain = counts == 2
    boxes = yolo.upright(np.hstack([points[starts[plain]], points[starts[plain] + 1]]))
    quads[plain], xywh[plain] = boxes["quads"], boxes["xywh"]
    scores = rows.column(-1) if _is_scored(rows) else None
    unread = ("polygons",) if (~plain & (counts != 4)).any() else ()
    return yolo.as_labels(source, rows, "yolo-seg", quads=quads, xywh=xywh, scores=scores, unread=unread)
