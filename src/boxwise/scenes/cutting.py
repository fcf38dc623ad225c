"""Deal one scene's objects among its tiles."""

import numpy as np

from boxwise import area, iou, overlapping_pairs
from boxwise.labels.table import CUT, Labels
from boxwise.scenes.patches import Patch

_ROUNDING = 1e-9  # of a visible share


def cut_objects(
    objects: Labels, patches: list[Patch], height: int, width: int, size: int, min_visible: float
) -> tuple[Labels, np.ndarray]:
    """Return what each tile shows of a scene's objects, with the tiles as images, and the object behind each row.

    An object is moved whole, so it keeps its angle and sides. One without area goes where its centre is.
    """
    scales, origins = np.array([[patch.scale] for patch in patches]), np.array([patch[2:] for patch in patches])
    windows = np.hstack([origins / scales, np.minimum((origins + size) / scales, [width, height])])
    tiles, rows, _ = overlapping_pairs(windows, objects.quads, fmt=("xyxy", "quad"))
    share = iou(objects.quads[rows], windows[tiles], mode="iof", paired=True, fmt=("quad", "xyxy"))

    flat = np.flatnonzero(~(area(objects.quads) > 0))
    if len(flat):
        centres = objects.quads[flat].reshape(-1, 4, 2).mean(1)
        held = [flat[((window[:2] <= centres) & (centres <= window[2:])).all(1)] for window in windows]
        tiles = np.concatenate([tiles, np.repeat(np.arange(len(held)), list(map(len, held)))])
        rows = np.concatenate([rows, *held])
        share = np.concatenate([share, np.ones(len(rows) - len(share))])

    order = np.lexsort((rows, tiles))
    order = order[share[order] > _ROUNDING]
    tiles, rows, share = tiles[order], rows[order], share[order]
    cut = Labels(
        quads=objects.quads[rows] * scales[tiles] - np.tile(origins[tiles], 4),
        xywh=None
        if objects.xywh is None
        else objects.xywh[rows] * scales[tiles] - np.pad(origins[tiles], ((0, 0), (0, 2))),
        image_index=tiles,
        class_index=objects.class_index[rows],
        difficulty=np.where(share < min_visible - _ROUNDING, CUT, objects.difficulty[rows]),
        crowd=objects.crowd[rows],
        images=[patch.name for patch in patches],
        classes=objects.classes,
    )
    return cut, rows
