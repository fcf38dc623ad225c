"""Cut one scene's image into tiles."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise.core.threads import get_num_threads, parallel
from boxwise.labels.images import load_image, write_image
from boxwise.scenes.patches import Patch, scaled

_TILE_NS, _TILES_A_THREAD = 20_000_000, 8
_OPTIONS = {".png": {"compress_level": 1}, ".jpg": {"quality": 95}, ".tif": {}}
IMAGE_FORMATS = {suffix[1:]: suffix for suffix in _OPTIONS}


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
        write_tile, step = self._writer(), _TILES_A_THREAD * get_num_threads()

        def write(start: int, stop: int, lot: range) -> None:
            for at in lot[start:stop]:
                write_tile(self.patches[at])

        for first in range(0, len(self.patches), step):
            lot = range(len(self.patches))[first : first + step]
            parallel(write, len(lot), _TILE_NS, lot)
            yield from lot

    def run(self) -> None:
        """Write the tiles on this thread alone."""
        if self.patches:
            write_tile = self._writer()
            for patch in self.patches:
                write_tile(patch)

    def _writer(self) -> Callable[[Patch], None]:
        """Load the scene. One of 16 bits is widened, since Pillow resamples such pixels wrongly or not at all."""
        image = load_image(self.source, self.suffix)
        widened = image.mode.startswith("I;16")
        return functools.partial(self._write, image.convert("I") if widened else image, widened)

    def _write(self, image: Image.Image, widened: bool, patch: Patch) -> None:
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
        if widened:
            picture = Image.fromarray(np.asarray(picture).clip(0, 0xFFFF).astype(np.uint16))
        write_image(self.folder / f"{patch.name}{self.suffix}", picture, **_OPTIONS[self.suffix])
