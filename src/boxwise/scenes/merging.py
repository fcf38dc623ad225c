"""`merge`: put what was found in tiles back into their scenes."""

import dataclasses

import numpy as np

from boxwise import area, nms
from boxwise.core.checks import choice, real, whole
from boxwise.labels.fields import MAX_COORDINATE, Names
from boxwise.labels.spelling import base_name
from boxwise.labels.table import CUT, Labels
from boxwise.scenes.patches import Patch, parse_patch, stated_size
from boxwise.scenes.pieces import Borders, mend

MIDDLES = ("rate", "size")

_STRAY = 1.1
"""A box that begins so many sides from the corner of its tile shows that the tiles are larger."""


def _in_scenes(tiles: Labels, patches: list[Patch]) -> Labels:
    scenes = Names()
    first: dict[str, str] = {}
    for name in tiles.images:
        if (other := first.setdefault(base_name(name), name)) != name:
            raise ValueError(f"{other!r} and {name!r} could be tiles of one scene or of two; merge each folder alone")
    owners = scenes.codes([patch.scene for patch in patches])
    places = np.array([patch[1:] for patch in patches], np.float64).reshape(-1, 3)[tiles.image_index]
    scales, origins = places[:, :1], places[:, 1:]
    return dataclasses.replace(
        tiles,
        quads=(tiles.quads + np.tile(origins, 4)) / scales,
        xywh=None if tiles.xywh is None else (tiles.xywh + np.pad(origins, ((0, 0), (0, 2)))) / scales,
        area=None if tiles.area is None else tiles.area / scales[:, 0] ** 2,
        image_index=owners[tiles.image_index],
        images=scenes.all(),
        sizes=np.zeros((len(scenes.all()), 2)),
        file_names=None,
        image_ids=None,
    )


def _borders(tiles: Labels, patches: list[Patch], size: int, middle: str | None) -> Borders:
    sides = np.array([stated_size(base_name(name), middle) or size for name in tiles.images])[:, None]
    if (strays := (tiles.quads.reshape(-1, 4, 2).min(1) > _STRAY * sides[tiles.image_index]).any(1)).any():
        at = tiles.image_index[strays.argmax()]
        raise ValueError(f"{tiles.images[at]!r} has a box far beyond {sides[at, 0]} pixels; is that the tiles' size?")
    places = np.array([patch[1:] for patch in patches], np.float64).reshape(-1, 3)
    scales, origins, owners = places[:, :1], places[:, 1:], Names().codes([patch.scene for patch in patches])
    ends, extents = (origins + sides) / scales, np.zeros((len(patches), 2))
    np.maximum.at(extents, owners, ends * (origins > 0))  # only the first tile of a row or column may be padded
    windows, inner = np.hstack([origins / scales, ends]), np.hstack([origins > 0, ends + 1 / scales < extents[owners]])
    return Borders(tiles.image_index, windows[tiles.image_index], inner[tiles.image_index])


def _priorities(labels: Labels, last: np.ndarray | None = None) -> np.ndarray:
    """Return the scores, or numbers in their order that put the rows marked `last` after all others."""
    scores = (labels.difficulty != CUT).astype(np.float64) if labels.scores is None else labels.scores
    return scores if last is None else -np.lexsort((-scores, last)).argsort().astype(np.float64)


def _without_repeats(labels: Labels, kept: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A box without area overlaps nothing, so suppression has left its copies."""
    flat = np.flatnonzero(area(labels.quads[kept]) == 0)
    keys = np.column_stack([groups[kept[flat]], labels.quads[kept[flat]].round(6)])
    return np.delete(kept, np.delete(flat, np.unique(keys, axis=0, return_index=True)[1]))


def merge(tiles: Labels, iou_threshold: float = 0.1, *, size: int | None = None, middle: str | None = None) -> Labels:
    """Move detections from tiles into their scenes, and keep the best of those that overlap within a scene and class.

    Args:
        tiles: Detections or labels in images that are named `<scene>__<middle>__<left>___<top>`. Of labels without
            scores, one that is not flagged as cut is the best.
        iou_threshold: Of two boxes that overlap by more, as polygons, the better stays.
        size: The side of the tiles, in pixels. With it, a box that a tile's inner border cuts gives way to the whole
            object, whatever their scores; and the pieces of an object that no tile shows whole are joined.
        middle: "rate" as in DOTA_devkit and `tile`, or "size" as in mmrotate. None tells by the value, and raises
            `ValueError` for a name that could be either.

    Returns:
        The rows that stay, with the scenes as images: by scene, in falling score.

    Example:
        >>> from boxwise import labels, scenes
        >>> found = labels.Labels(
        ...     quads=[[50, 0, 60, 0, 60, 9, 50, 9], [10, 0, 20, 0, 20, 9, 10, 9]], scores=[0.6, 0.9],
        ...     image_index=[0, 1], class_index=[0, 0], images=["a__1.0__0___0", "a__1.0__40___0"], classes=["ship"],
        ... )
        >>> merged = scenes.merge(found)
        >>> merged.images, merged.scores.tolist(), merged.quads[0, :2].tolist()
        (['a'], [0.9], [50.0, 0.0])
    """
    if not isinstance(tiles, Labels):
        raise TypeError(f"tiles must be a Labels, got {type(tiles).__name__}")
    choice("middle", middle, dict.fromkeys([*MIDDLES, None]))
    iou_threshold = real("iou_threshold", iou_threshold, 0, 1)
    if size is not None and whole("size", size, 1) > MAX_COORDINATE:
        raise ValueError(f"size must be at most {MAX_COORDINATE:g}, got {size}")
    patches = [parse_patch(base_name(name), middle) for name in tiles.images]
    labels, last = _in_scenes(tiles, patches), None
    if size is not None:
        real_rows = np.isfinite(labels.quads).all(1) & ~np.isnan(_priorities(labels))
        tiles, labels = tiles.select(real_rows), labels.select(real_rows)
        labels, last = mend(labels, _priorities(labels), _borders(tiles, patches, int(size), middle))
    groups = labels.image_index * len(labels.classes) + labels.class_index
    kept = _without_repeats(labels, nms(labels.quads, _priorities(labels, last), iou_threshold, groups=groups), groups)
    return labels.select(kept[np.lexsort((-_priorities(labels)[kept], labels.image_index[kept]))])
