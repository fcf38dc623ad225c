"""The ways in which an entry of a COCO file gives its box. COCO itself knows only upright ones.

- `bbox` is left, top, width and height, or five numbers: the centre, the sides and an angle.
- `segmentation`, or Ultralytics' `poly`, holds the four corners of a rotated box.
- CVAT's `attributes` hold a `rotation` of the `bbox` about its centre, clockwise in degrees.
"""

import itertools
from typing import Any

import numpy as np

from boxwise.labels.files import FileError
from boxwise.labels.json_entries import Entries, float_rows, floats
from boxwise.labels.polygons import FULL_TURN, turned_corners, unevenness
from boxwise.labels.table import Labels, corners, envelopes

DETECTRON2, RADIANS = "obb_deg_ccw", "obb"
"""What a five-number `bbox` can be, as formats of `convert`."""

_XYXY, _XYWH, _XYWHA = _MODES = 0, 1, 4  # values of detectron2's `bbox_mode`
_RECTANGLE = 0.002  # of a diagonal: a program's rounding stays below it, and a mask that was drawn by hand does not


def _ring(mask: Any) -> list[Any] | None:
    """Return the eight numbers of a segmentation that is one ring of four corners, closed or not."""
    if type(mask) is not list:
        return None
    ring = mask[0] if len(mask) == 1 else mask
    if type(ring) is not list or len(ring) not in (8, 10) or type(ring[0]) is list:
        return None
    return ring if len(ring) == 8 else ring[:8] if ring[:2] == ring[8:] else None


def _are_rectangles(quads: np.ndarray) -> np.ndarray:
    first, second = (np.hypot(*(quads[:, at : at + 2] - quads[:, at + 4 : at + 6]).T) for at in (0, 2))
    return (unevenness(quads) <= _RECTANGLE) & (np.abs(first - second) <= _RECTANGLE * first)


def _outlines(rows: Entries, unread: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that give their corners, and those. Among real masks, only a rectangle is taken for a box."""
    key = "poly" if "poly" in unread else "segmentation"
    masks = rows.values(key, None) if key in unread else []
    rings = list(map(_ring, masks))
    given = list(itertools.compress(range(len(rings)), rings))
    if (quads := float_rows(list(filter(None, rings)), 8)) is None:
        raise rows.blame(key, rings, lambda ring: not ring or float_rows([ring], 8) is not None, "finite numbers")
    if len(given) < sum(map(bool, masks)):
        kept = _are_rectangles(quads)
        return np.array(given, np.int64)[kept], quads[kept]
    unread -= {key, "rbox"} if key == "poly" else {key}
    return np.array(given, np.int64), quads


def _around(mask: Any) -> list[float] | None:
    """Return the upright box around a segmentation of polygons."""
    rings = [ring] if (ring := _ring(mask)) else mask
    if type(rings) is not list or not all(type(ring) is list and len(ring) % 2 == 0 for ring in rings):
        return None
    if (values := floats(list(itertools.chain.from_iterable(rings)), quoted=True)) is None or not len(values):
        return None
    points = values.reshape(-1, 2)
    return [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]


def _is_box(box: Any) -> bool:
    return any(float_rows([box], width) is not None for width in (4, 5))


def _boxes(rows: Entries, angles: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the quads and the upright boxes that `bbox` gives, and which rows have five numbers there."""
    values = rows.values("bbox")
    if (xywh := float_rows(values, 4)) is not None and "bbox_mode" not in rows.keys:
        return corners(xywh), xywh, np.zeros(len(rows), bool)
    for at, entry in enumerate(rows.entries):
        if not entry.get("bbox"):
            values[at] = _around(entry.get("poly") or entry.get("segmentation")) or values[at]
    if (boxes := float_rows([[*box, 0] if type(box) is list and len(box) == 4 else box for box in values], 5)) is None:
        raise rows.blame("bbox", values, _is_box, "[x, y, width, height], finite")
    modes, is_turned = rows.integers("bbox_mode", _XYWH), np.array([len(box) == 5 for box in values])
    if not np.isin(modes, _MODES).all():
        raise rows.blame("bbox_mode", modes.tolist(), _MODES.__contains__, "0, 1 or 4, which are in pixels")
    boxes[modes == _XYXY, 2:4] -= boxes[modes == _XYXY, :2]
    quads = corners(xywh := boxes[:, :4])
    if is_turned.any():
        if angles is None and np.abs(boxes[:, 4]).max() <= FULL_TURN and (modes[is_turned] != _XYWHA).any():
            raise FileError(
                rows.path,
                "a bbox has five numbers, and the last is so small that it may be in degrees or in radians; say which "
                "with --from. detectron2: cx cy w h, degrees counter-clockwise. coco-radians: cx cy w h, clockwise",
            )
        quads[is_turned] = turned_corners(boxes[is_turned], angles or DETECTRON2)
    return quads, xywh, is_turned


def _rotations(rows: Entries) -> np.ndarray:
    extras = rows.values("attributes", None)
    return Entries(rows.path, rows.name, [each if type(each) is dict else {} for each in extras]).numbers("rotation", 0)


def read_shapes(rows: Entries, read: set[str], angles: str | None) -> tuple[np.ndarray, np.ndarray | None, set[str]]:
    """Return quads, upright boxes if the file is about those, and the keys that neither they hold nor `read` lists."""
    unread = rows.keys - read - {"bbox", "bbox_mode"}
    outlined, outlines = _outlines(rows, unread)
    quads, xywh, has_angle = _boxes(rows, angles)
    if "attributes" in unread:
        is_turned = ((degrees := _rotations(rows)) != 0) & ~has_angle
        boxes = np.column_stack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], degrees])
        if is_turned.any():
            quads[is_turned], has_angle = turned_corners(boxes[is_turned], "obb_deg"), has_angle | is_turned
    quads[outlined] = outlines
    # Where a file gives rotated boxes in place of upright ones, and not beside them, those are what is scored.
    return quads, None if has_angle.any() or ("poly" in rows.keys and "bbox" not in rows.keys) else xywh, unread


def as_entries(labels: Labels, image_ids: list[Any], class_ids: list[int], **extra: np.ndarray) -> list[dict[str, Any]]:
    """Return an entry for each row. Quads that are not just the upright boxes travel as a `segmentation`."""
    xywh = envelopes(labels)
    columns = {
        "image_id": [image_ids[at] for at in labels.image_index.tolist()],
        "category_id": [class_ids[at] for at in labels.class_index.tolist()],
        "bbox": xywh.tolist(),
        **{key: column.tolist() for key, column in extra.items()},
    }
    if labels.scores is not None:
        columns["score"] = labels.scores.tolist()
    if labels.xywh is None or not np.array_equal(labels.quads, corners(xywh)):
        columns["segmentation"] = labels.quads[:, None].tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
