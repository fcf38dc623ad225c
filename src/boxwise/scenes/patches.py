"""Where the tiles of a scene lie, and their names: `<scene>__<scale>__<left>___<top>`."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from boxwise.labels.files import FileError
from boxwise.labels.rasters import Raster

MAX_TILES = 1_000_000
"""For one scene."""
MAX_SCALE = 8
MIN_SCALE = 0.001
MIN_WINDOW = 64
"""A whole number in the middle of a name is a scale up to `MAX_SCALE`, and a window's size from this on."""

_NAME = re.compile(r"(.+)__(\d{1,9}(?:\.\d*)?(?:e[-+]?\d+)?)__(\d{1,9})___(\d{1,9})", re.ASCII)


class Patch(NamedTuple):
    """A point (x, y) of the scene lies at (x × scale − left, y × scale − top) in the tile."""

    scene: str
    scale: float
    left: int
    top: int

    @property
    def name(self) -> str:
        """DOTA_devkit's name. The scale always has a decimal point, so that it cannot pass for a size."""
        return f"{self.scene}__{float(self.scale)!r}__{self.left}___{self.top}"


def is_tile_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def parse_patch(name: str, middle: str | None) -> Patch:
    """Read a name whose middle field is DOTA_devkit's `rate`, mmrotate's window `size`, or None to tell by value."""
    if not (match := _NAME.fullmatch(name)):
        raise ValueError(f"{name!r} is not the name of a tile, such as P0001__1.0__824___0")
    scene, field, left, top = match.groups()
    value = float(field)
    if middle is None:
        if value > MAX_SCALE and not (field.isdecimal() and value >= MIN_WINDOW):
            raise ValueError(f"{name!r}: {field} could be a rate or a window size; say which with --middle")
        middle = "rate" if value <= MAX_SCALE else "size"
    if middle == "rate" and not MIN_SCALE <= value <= 1 / MIN_SCALE:
        raise ValueError(f"{name!r}: a rate must lie in [{MIN_SCALE:g}, {1 / MIN_SCALE:g}], got {field}")
    return Patch(scene, value if middle == "rate" else 1.0, int(left), int(top))


def stated_size(name: str, middle: str | None) -> int | None:
    """Return the window size in a name that `parse_patch` takes, or None if it has a rate."""
    value = float(_NAME.findall(name)[0][1])
    return int(value) if middle == "size" or (middle is None and value > MAX_SCALE) else None


def scaled(length: int, scale: float) -> int:
    """Return the whole pixels that a side has after scaling."""
    return max(1, math.floor(length * scale + 1e-6))


def starts(length: int, size: int, overlap: int) -> list[int]:
    """Return where tiles begin along a side. The last is moved back to end with it."""
    last = max(length - size, 0)
    return [*range(0, last, size - overlap), last]


def _count_starts(length: int, size: int, overlap: int) -> int:
    return len(range(0, length - size, size - overlap)) + 1


def lay_patches(scene: str, height: int, width: int, scale: float, size: int, overlap: int) -> list[Patch]:
    lefts, tops = (starts(scaled(length, scale), size, overlap) for length in (width, height))
    return [Patch(scene, scale, left, top) for left, top in itertools.product(lefts, tops)]


def lay_scene(raster: Raster, name: str, scales: Sequence[float], size: int, overlap: int) -> list[Patch]:
    sides = raster.height, raster.width
    count = sum(math.prod(_count_starts(scaled(side, scale), size, overlap) for side in sides) for scale in scales)
    if count > MAX_TILES:
        raise FileError(raster.path, f"would make {count:,} tiles, over the limit of {MAX_TILES:,} for a scene")
    return [patch for scale in scales for patch in lay_patches(name, *sides, scale, size, overlap)]
