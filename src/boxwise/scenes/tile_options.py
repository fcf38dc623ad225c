"""The options of `tile`, checked. `detect` shares some."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from boxwise.core.checks import choice, flag, real, several, whole
from boxwise.labels.rasters.rendering import Stretch
from boxwise.scenes.patches import MAX_SCALE, MIN_SCALE
from boxwise.scenes.pixels import IMAGE_FORMATS
from boxwise.scenes.tile_set import SPLITS, TARGETS

MAX_SIZE = 8192


def _one_or_more(name: str, values: Any) -> list[Any]:
    if not (listed := list(values) if np.iterable(values) else [values]):
        raise ValueError(f"{name}s must hold at least one {name}, got none")
    return listed


def checked_stretch(stretch: Any) -> Stretch:
    if not np.iterable(stretch):
        return flag("stretch", stretch)
    low, high = (real("stretch", level) for level in several("stretch", stretch, 2, "the levels of black and white"))
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"stretch must be a finite level and a higher one, got {low:g} and {high:g}")
    return low, high


def checked_bands(bands: Any) -> list[int] | None:
    return None if bands is None else [whole("bands", band, 1) for band in _one_or_more("band", bands)]


def checked_grid(size: int, overlap: int, scales: Any) -> tuple[int, int, tuple[float, ...]]:
    if whole("size", size, 1) > MAX_SIZE:
        raise ValueError(f"size must be at most {MAX_SIZE}, got {size}")
    if whole("overlap", overlap) >= size:
        raise ValueError(f"overlap must be less than size, {size}, got {overlap}")
    each = (real("scale", scale, MIN_SCALE, MAX_SCALE) for scale in _one_or_more("scale", scales))
    return int(size), int(overlap), tuple(dict.fromkeys(each))


def check_executor(executor: Any) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or None, got {executor!r}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TileOptions:
    size: int
    overlap: int
    scales: Any
    min_visible: float
    skip_empty: bool
    to: str
    split: str | None
    image_format: str | None
    bands: Sequence[int] | None
    stretch: Stretch
    scale_labels: bool
    overwrite: bool

    def checked(self, has_labels: bool) -> Self:
        """Return the options as plain Python values, with `scales` a tuple, or raise an error that names one."""
        size, overlap, scales = checked_grid(self.size, self.overlap, self.scales)
        choice("to", self.to, TARGETS)
        choice("split", self.split, dict.fromkeys([*SPLITS, None]))
        choice("image_format", self.image_format, dict.fromkeys([*IMAGE_FORMATS, None]))
        if flag("skip_empty", self.skip_empty) and not has_labels:
            raise ValueError("skip_empty needs labels, or every tile would be left out")
        if self.to != "dota" and not has_labels:
            raise ValueError(f"a set in {self.to} needs labels, and there are none")
        return dataclasses.replace(
            self,
            size=size,
            overlap=overlap,
            scales=scales,
            min_visible=real("min_visible", self.min_visible, 0, 1),
            bands=checked_bands(self.bands),
            stretch=checked_stretch(self.stretch),
            scale_labels=flag("scale_labels", self.scale_labels),
            overwrite=flag("overwrite", self.overwrite),
        )
