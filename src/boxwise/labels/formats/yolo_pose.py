"""YOLO's poses: a box, then for each keypoint x, y and perhaps its visibility. Only the box is read."""

import numpy as np

from boxwise.labels.files import FileError
from boxwise.labels.formats import yolo, yolo_obb
from boxwise.labels.rows import are_scores, mostly
from boxwise.labels.source import Source
from boxwise.labels.table import Labels

FORM = "class cx cy w h keypoints... [score]"

_NEAR = 0.75  # of a box's side, from its centre: keypoints may lie a little outside


def _has_flags(keypoints: np.ndarray) -> bool:
    """Labelled keypoints have a visibility of 0, 1 or 2."""
    return keypoints.shape[1] % 3 == 0 and bool(np.isin(keypoints[:, 2::3], (0, 1, 2)).all())


def _layouts(table: np.ndarray) -> set[bool]:
    """Return whether the last column is a score, for each way to read the columns that puts keypoints in the boxes."""
    found = set()
    for is_scored in {False, are_scores(table[:, -1])}:
        keypoints = table[:, 5 : table.shape[1] - is_scored]
        for axes in (axes for axes in (2, 3) if keypoints.size and keypoints.shape[1] % axes == 0):
            points = keypoints.reshape(len(table), -1, axes)[..., :2]
            near = (np.abs(points - table[:, None, 1:3]) <= _NEAR * table[:, None, 3:5]).all(2) | (points <= 0).all(2)
            if mostly(near.mean(1) >= 0.75):
                found.add(is_scored)
    return found


def is_certain(source: Source) -> bool:
    """Tell whether the data set's `kpt_shape`, or flags of visibility, leave no other reading."""
    if not (yolo.has_classes(rows := source.rows) and rows.width > 6):
        return False
    if source.keypoint_fields is not None:
        return source.keypoint_fields > 0 and rows.width - 5 - source.keypoint_fields in (0, 1)
    return _has_flags(rows.table[:, 5:]) and bool((rows.table[:, 7::3] == 2).any()) and rows.width > 8


def fits(source: Source) -> bool:
    """Without a `data.yaml`, most boxes must lie in the image and hold their keypoints, and not be rotated boxes."""
    if is_certain(source):
        return True
    if not (yolo.has_classes(rows := source.rows) and rows.width > 6) or source.keypoint_fields is not None:
        return False
    if rows.width in (9, 10) and mostly(yolo_obb.are_boxes(rows.table[:, 1:9])):
        return False
    return mostly(~yolo.hangs_off(rows.table[:, 1:5])) and bool(_layouts(rows.table))


def _is_scored(source: Source, table: np.ndarray) -> bool:
    if source.keypoint_fields:
        source.rows.refuse(
            ~np.isin(source.rows.widths - 5 - source.keypoint_fields, (0, 1)),
            lambda fields: f"kpt_shape asks for {5 + (source.keypoint_fields or 0)} fields, got {len(fields)}",
        )
        return table.shape[1] > 5 + source.keypoint_fields
    if _has_flags(table[:, 5:]) or not are_scores(table[:, -1]):
        return False
    if layouts := _layouts(table):
        return all(layouts)  # a score would hardly keep landing in its box, as if it were a keypoint
    raise FileError(source.files[0], "its last column may be a score or not; give --names a data.yaml with kpt_shape")


def read(source: Source) -> Labels:
    (rows := source.rows).refuse(
        (rows.widths < 7) | (rows.widths != len(rows.first)),
        lambda fields: f"expected {FORM}, with as many fields on each line, got {len(fields)}",
    )
    rows.check_numbers()
    table = rows.table if len(rows) else np.empty((0, 5))
    scores = table[:, -1] if len(rows) and _is_scored(source, table) else None
    boxes = yolo.upright(yolo.in_pixels(source, rows, table[:, 1:5]))
    return yolo.as_labels(source, rows, "yolo-pose", scores=scores, unread=("keypoints",), **boxes)
