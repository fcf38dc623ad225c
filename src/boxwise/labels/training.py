"""Ground truth as trainers take it: no slivers, and no box that would make Ultralytics drop its whole image."""

import dataclasses

import numpy as np

from boxwise import area, convert
from boxwise.labels.table import CUT, Labels, corners, envelopes, is_slanted
from boxwise.labels.wording import counted

_ROUNDING = 1e-9  # of the image's size


def for_training(labels: Labels, notes: list[str]) -> Labels:
    """Leave out slivers and cut the boxes that a trainer would reject, with a note on each. Detections stay whole."""
    if labels.scores is not None:
        return labels
    if count := np.count_nonzero(slivers := labels.difficulty == CUT):
        notes.append(f"Left out {counted(count, 'sliver')} flagged {CUT}, which a tile shows too little of.")
        labels = labels.select(~slivers)
    extents = labels.sizes[labels.image_index, ::-1].astype(np.float64)
    rejected = _is_rejected(_around(labels.quads.reshape(-1, 4, 2)), extents)
    if labels.xywh is not None:
        rejected |= _is_rejected(labels.xywh, extents)
    if not len(rows := np.flatnonzero(rejected & extents.all(1))):
        return labels

    quads, xywh = labels.quads.copy(), envelopes(labels).copy()
    quads[rows], xywh[rows] = _cut(quads[rows], extents[rows])
    shown = np.ones(len(labels), bool)
    shown[rows] = (xywh[rows, 2:] > _ROUNDING * extents[rows]).all(1)
    areas = None if labels.area is None else labels.area.copy()
    if areas is not None:
        areas[rows] = np.fmin(areas[rows], area(quads[rows]))
    if count := np.count_nonzero(shown[rows]):
        notes.append(f"Cut {counted(count, 'box')} to the image, for a centre off it or a size beyond it.")
    if count := np.count_nonzero(~shown):
        notes.append(f"Left out {counted(count, 'object')} with no area on the image.")
    return dataclasses.replace(labels, quads=quads, xywh=xywh, area=areas).select(shown)


def _around(points: np.ndarray) -> np.ndarray:
    """Return the `xywh` boxes around (N, K, 2) points. A point of NaN does not count."""
    low = np.fmin.reduce(points, 1)
    return np.hstack([low, np.fmax.reduce(points, 1) - low])


def _is_rejected(xywh: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Ultralytics wants the centre and the sides of a box's envelope between 0 and the image's size.

    Corners may lie off the image. Recent releases allow a further 1%, and older ones nothing.
    """
    checked = np.hstack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:]])
    return ((checked < 0) | (checked > np.tile(extents, 2) * (1 + _ROUNDING))).any(1)


def _cut(quads: np.ndarray, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the quads cut to images of (width, height) `extents`, and the `xywh` boxes around what shows of them."""
    cut = quads.clip(0, np.tile(extents, 4))
    xywh = _around(cut.reshape(-1, 4, 2))
    if (slanted := is_slanted(quads)).any():
        cut[slanted], xywh[slanted] = _cut_rotated(convert(quads[slanted], "quad", "obb"), extents[slanted])
    return cut, xywh


def _cut_rotated(boxes: np.ndarray, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each side of a rectangle inwards until it touches the part that shows, so the angle stays."""
    centres, halves, angles = boxes[:, None, :2], boxes[:, None, 2:4] / 2, boxes[:, 4:]
    cos, sin = np.cos(angles), np.sin(angles)
    to_image = np.stack([np.hstack([cos, sin]), np.hstack([-sin, cos])], 1)
    to_own = to_image.transpose(0, 2, 1)

    image = corners(np.hstack([np.zeros_like(extents), extents])).reshape(-1, 4, 2)
    sides = _edges_within(convert(boxes, "obb", "quad").reshape(-1, 4, 2), 0, extents[:, None])
    borders = _edges_within((image - centres) @ to_own, -halves, halves)
    outline = np.concatenate([(sides - centres) @ to_own, borders], 1)

    own = _around(outline)
    middles = ((own[:, None, :2] + own[:, None, 2:] / 2) @ to_image + centres)[:, 0]
    fitted = np.hstack([middles, _fitting_sides(own[:, 2:], abs(cos), abs(sin), extents), angles])
    shown = _around((outline @ to_image + centres).clip(0, extents[:, None]))
    return convert(np.nan_to_num(fitted), "obb", "quad"), np.nan_to_num(shown)


def _edges_within(polygons: np.ndarray, low: np.ndarray | float, high: np.ndarray) -> np.ndarray:
    """Return both ends of the part of each edge that lies from `low` to `high`, or NaN where no part does."""
    steps = np.roll(polygons, -1, 1) - polygons
    with np.errstate(all="ignore"):
        crossings = np.stack([(low - polygons) / steps, (high - polygons) / steps])
    enter = np.fmax.reduce(crossings.min(0), 2, keepdims=True, initial=0)
    leave = np.fmin.reduce(crossings.max(0), 2, keepdims=True, initial=1)
    ends = [polygons + np.where(enter <= leave, along, np.nan) * steps for along in (enter, leave)]
    return np.concatenate(ends, 1)


def _fitting_sides(sides: np.ndarray, cos: np.ndarray, sin: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Return the sides of largest area, at most `sides`, whose envelope is no larger than the image.

    The envelope is w cos + h sin wide and w sin + h cos high. The best h lies where two of the limits on w meet, or
    where the area peaks along one of them.
    """
    w, h, width, height = sides[:, :1], sides[:, 1:], extents[:, :1], extents[:, 1:]
    with np.errstate(all="ignore"):
        meetings = (width - w * cos) / sin, (height - w * sin) / cos, (height * cos - width * sin) / (cos**2 - sin**2)
        heights = np.nan_to_num(np.hstack([h, *meetings, width / sin / 2, height / cos / 2])).clip(0, h)
        widths = np.fmin(w, np.fmin((width - heights * sin) / cos, (height - heights * cos) / sin))
        best = np.nan_to_num(widths * heights).argmax(1)[:, None]
    return np.hstack([np.take_along_axis(widths, best, 1), np.take_along_axis(heights, best, 1)])
