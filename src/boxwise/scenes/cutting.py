"""Cut one scene: its objects with the overlap kernels, and its pixels with Pillow."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise.core.threads import get_num_threads, parallel
from boxwise.labels.dota import CUT
from boxwise.labels.images import load_image, write_image
from boxwise.labels.table import Labels
from boxwise.ops.geometry import area
from boxwise.ops.match import overlapping_pairs
from boxwise.ops.overlap import iou
from boxwise.scenes.patches import Patch, scaled

_ROUNDING = 1e-9  # of a visible share
_TILE_NS, _TILES_A_THREAD = 20_000_000, 8
_OPTIONS = {".png": {"compress_level": 1}, ".jpg": {"quality": 95}, ".tif": {}}
IMAGE_FORMATS = {suffix[1:]: suffix for suffix in _OPTIONS}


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
        image_index=tiles,
        class_index=objects.class_index[rows],
        difficulty=np.where(share < min_visible - _ROUNDING, CUT, objects.difficulty[rows]),
        crowd=objects.crowd[rows],
        images=[patch.name for patch in patches],
        classes=objects.classes,
    )
    return cut, rows


@dataclasses.dataclass(frozen=True)
class Pixels:
    """The work on one scene's image, small enough to send to another machine. It needs no kernel."""

    source: Path
    patches: list[Patch]
    size: int
    folder: Path
    suffix: str

    def in_threads(self) -> Iterator[int]:
        """Write the tiles, some at a time, and yield their positions after each lot.

        A `ThreadPoolExecutor` would not do: a signal that arrives while it takes a job can leave it locked for good.
        """
        if not self.patches:
            return
        image, step = load_image(self.source), _TILES_A_THREAD * get_num_threads()

        def write(start: int, stop: int, lot: range) -> None:
            for at in lot[start:stop]:
                self._write(image, self.patches[at])

        for first in range(0, len(self.patches), step):
            lot = range(len(self.patches))[first : first + step]
            parallel(write, len(lot), _TILE_NS, lot)
            yield from lot

    def run(self) -> None:
        """Write the tiles on this thread alone."""
        if self.patches:
            image = load_image(self.source)
            for patch in self.patches:
                self._write(image, patch)

    def _write(self, image: Image.Image, patch: Patch) -> None:
        _, scale, left, top = patch
        width, height = (
            min(self.size, scaled(image.width, scale) - left),
            min(self.size, scaled(image.height, scale) - top),
        )
        if scale == 1:
            part = image.crop((left, top, left + width, top + height))
        else:  # each tile is resampled from the scene, so no scaled copy of that is ever held
            right, bottom = min((left + width) / scale, image.width), min((top + height) / scale, image.height)
            part = image.resize((width, height), Image.Resampling.BICUBIC, (left / scale, top / scale, right, bottom))
        picture = Image.new(image.mode, (self.size, self.size))
        picture.paste(part)
        write_image(self.folder / f"{patch.name}{self.suffix}", picture, **_OPTIONS[self.suffix])
