"""What a tile's inner border cuts: pieces give way to their whole object, or else are joined."""

import dataclasses
from typing import NamedTuple

import numpy as np

from boxwise import area, convert, iou, min_area_box, overlapping_pairs
from boxwise.labels.table import Labels, corners, is_slanted, rows_by

_MARGIN = 0.01
"""A detector ends the box of a piece near the border, not on it: within this share of the tile's side."""
_SAME = 0.4
"""The share by which boxes show one object. It is under a half, as the rectangle around a cut corner is half empty."""
_INSIDE = 0.9
"""A piece of which the largest covers this share adds nothing to it."""


class Borders(NamedTuple):
    """The tile of each row."""

    tiles: np.ndarray
    """(N,) numbers."""
    windows: np.ndarray
    """(N, 4) `xyxy` boxes in the scene."""
    inner: np.ndarray
    """(N, 4) flags of the sides beyond which the scene goes on."""

    def cut(self, quads: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Tell which quads reach an inner side of the tiles of `rows`."""
        points, windows = quads.reshape(-1, 4, 2), self.windows[rows]
        margin = _MARGIN * (windows[:, 2:] - windows[:, :2])
        reached = np.hstack([points.min(1) <= windows[:, :2] + margin, points.max(1) >= windows[:, 2:] - margin])
        return (reached & self.inner[rows]).any(1)


class _Meetings(NamedTuple):
    """Pairs of rows, the first of them a piece, that overlap and come from different tiles."""

    pieces: np.ndarray
    others: np.ndarray
    intersections: np.ndarray


def _meetings(labels: Labels, cut: np.ndarray, tiles: np.ndarray, areas: np.ndarray) -> _Meetings:
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for scene in rows_by(labels.image_index, len(labels.images)):
        if len(own := scene[cut[scene]]):
            rows, columns, ious = overlapping_pairs(labels.quads[own], labels.quads[scene])
            a, b = own[rows], scene[columns]
            pairs = (labels.class_index[a] == labels.class_index[b]) & (tiles[a] != tiles[b])
            found.append((a[pairs], b[pairs], (ious * (areas[a] + areas[b]) / (1 + ious))[pairs]))
    return _Meetings(*map(np.concatenate, zip(*found, strict=True)))


def _share(quads: np.ndarray, others: np.ndarray, fmt: str) -> np.ndarray:
    return iou(quads, others, mode="iof", paired=True, fmt=("quad", fmt))


def _leaders(a: np.ndarray, b: np.ndarray, tiles: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Join rows along the links from `a` to `b`, in their order. For each row, return the largest of its group.

    A tile shows an object once, so a link that would bring two boxes of one tile together is passed over.
    """
    leaders, groups = np.arange(len(areas)), {row: {tiles[row]: row} for row in np.union1d(a, b).tolist()}
    for first, second in zip(a.tolist(), b.tolist(), strict=True):
        small, large = sorted((groups[first], groups[second]), key=len)
        if small.keys().isdisjoint(large.keys()):
            large |= small
            groups |= dict.fromkeys(small.values(), large)
    for group in {id(group): group for group in groups.values()}.values():
        rows = sorted(group.values())
        leaders[rows] = rows[areas[rows].argmax()]
    return leaders


def _around(quads: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The least rectangle around pieces that come largest first, upright if they are.

    A corner in the tile of a larger piece is left out: that tile knows better how far the object goes there.
    """
    points = quads.reshape(-1, 4, 1, 2)
    within = ((windows[:, :2] < points) & (points < windows[:, 2:])).all(-1)
    points = points[~(within & np.tri(len(quads), k=-1, dtype=bool)[:, None]).any(-1)].reshape(-1, 2)
    if is_slanted(quads).any():
        return convert(min_area_box(points[None]), "obb", "quad")[0]
    return corners(np.hstack([points.min(0), np.ptp(points, axis=0)])[None])[0]


def _joined(labels: Labels, leaders: np.ndarray, areas: np.ndarray, windows: np.ndarray) -> Labels:
    """Give each leader the best score and the least difficulty of its pieces, and a box that holds them."""
    led = np.flatnonzero(leaders != np.arange(len(labels)))
    columns = {name: getattr(labels, name) for name in ("quads", "scores", "difficulty", "xywh", "area")}
    columns = {name: column.copy() for name, column in columns.items() if column is not None}
    if "scores" in columns:
        np.maximum.at(columns["scores"], leaders[led], columns["scores"][led])
    np.minimum.at(columns["difficulty"], leaders[led], columns["difficulty"][led])
    adding = led[_share(labels.quads[led], labels.quads[leaders[led]], "quad") < _INSIDE]
    adding = adding[np.argsort(-areas[adding], kind="stable")]
    grown, index = np.unique(leaders[adding], return_inverse=True)
    for leader, rows in zip(grown, rows_by(index, len(grown)), strict=True):
        pieces = [leader, *adding[rows]]
        columns["quads"][leader] = _around(labels.quads[pieces], windows[pieces])
    if "xywh" in columns:
        columns["xywh"][grown] = convert(columns["quads"][grown], "quad", "xywh")
    if "area" in columns:
        columns["area"][grown] = area(columns["quads"][grown])
    return dataclasses.replace(labels, **columns)


def mend(labels: Labels, scores: np.ndarray, borders: Borders) -> tuple[Labels, np.ndarray]:
    """Drop the pieces of whole objects, and join the others. All coordinates are the scenes'.

    Returns the rows that stay, and which of them are pieces that touch a whole box, to which they should give way.
    """
    quads, windows = labels.quads, borders.windows
    areas, cut = area(quads), borders.cut(quads)
    a, b, shared = _meetings(labels, cut, borders.tiles, areas)

    # What is whole in a tile cannot be the object of a piece that runs out of that tile.
    may_be_copy = ~cut[b] & ~borders.cut(quads[a], b)
    yielding, needed = np.zeros(len(labels), bool), np.ones(len(labels), bool)
    yielding[a[may_be_copy]] = True
    needed[a[may_be_copy & (shared > _SAME * areas[a])]] = False

    # Two pieces are of one object if they agree where their tiles overlap: by the IoU of what lies there.
    open_pairs = cut[b] & needed[a] & needed[b] & (a < b)
    a, b, shared = a[open_pairs], b[open_pairs], shared[open_pairs]
    seen = sum(areas[own] * _share(quads[own], windows[other], "xyxy") for own, other in ((a, b), (b, a)))
    links = np.flatnonzero(shared > _SAME * (seen - shared))
    links = links[np.lexsort((-shared[links], -np.minimum(scores[a], scores[b])[links]))]
    leaders = _leaders(a[links], b[links], borders.tiles, areas)
    needed &= leaders == np.arange(len(labels))
    return _joined(labels, leaders, areas, windows).select(needed), yielding[needed]
