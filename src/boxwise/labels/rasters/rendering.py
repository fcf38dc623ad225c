"""Pick a raster's bands, and stretch them to 8 bits with one stretch for the whole scene."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from boxwise.labels.files import FileError
from boxwise.labels.rasters.raster import COVERAGE, GREY, RGB, Band, Profile, Raster, Window, check_pixels
from boxwise.labels.wording import counted

PERCENTILES = (0.5, 99.5)
"""The levels that become black and white. The usual 2 and 98 would burn out small, bright objects, such as ships."""

Stretch = bool | tuple[float, float]
"""Whether to stretch between `PERCENTILES`, or the two levels to stretch between."""

_SAMPLE_WINDOWS, _SAMPLE_SIDE = 32, 64
_SAMPLE_BYTES = 1 << 27
_SLAB_LEVELS = 1 << 23


def _slabs(raster: Raster) -> list[Window]:
    """Return windows of whole rows that cover a raster."""
    step = max(1, _SLAB_LEVELS // (raster.width * len(raster.profile.bands)))
    return [Window(0, top, raster.width, min(top + step, raster.height)) for top in range(0, raster.height, step)]


def _sample(raster: Raster) -> Iterator[Window]:
    """Yield windows on an even grid. They cover all of a raster of up to 2,048 pixels a side and 32 bytes a pixel."""
    side = max(1, min(_SAMPLE_SIDE, int((_SAMPLE_BYTES / raster.profile.pixel_bytes) ** 0.5) // _SAMPLE_WINDOWS))

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= side * _SAMPLE_WINDOWS:
            return [(0, length)]
        return [(start, start + side) for start in np.linspace(0, length - side, _SAMPLE_WINDOWS, dtype=int).tolist()]

    for (top, bottom), (left, right) in itertools.product(spans(raster.height), spans(raster.width)):
        yield Window(left, top, right, bottom)


@dataclasses.dataclass(frozen=True)
class Rendering:
    """How the pixels of one scene become those of its tiles or its picture."""

    source: Profile
    picks: tuple[int, ...]
    """The positions of the bands that are kept."""
    profile: Profile
    """Of the result."""
    stretch: Stretch
    limits: np.ndarray | None = None
    """For each pick, the levels that become black and white. `measured` finds them."""

    @classmethod
    def of(cls, raster: Raster, bands: Sequence[int] | None = None, stretch: Stretch = False) -> "Rendering":
        """`bands` count from 1. One band is grey, and three that are picked or have 8 bits are red, green and blue."""
        source = raster.profile
        count = len(source.bands) - (source.roles[-1] == "mask")
        if bands and max(bands) > count:
            raise FileError(raster.path, f"has {counted(count, 'band')}, so --bands cannot pick band {max(bands)}")
        picks = [band - 1 for band in bands] if bands else list(range(count))
        dtype = np.dtype(np.uint8) if stretch else source.dtype
        kept = [source.bands[at] for at in picks]
        is_unnamed = {band.role for band in kept} <= {*GREY, "undefined"}
        if len(kept) == 1 or (len(kept) == 3 and (bands or (is_unnamed and dtype == np.uint8))):
            kept = [band._replace(role=role) for band, role in zip(kept, RGB if kept[1:] else GREY, strict=True)]
        if stretch:
            kept = [Band(band.role, band.description) for band in kept]
        nodata = 0 if stretch and source.nodata is not None else source.nodata
        profile = Profile(dtype, (*kept, *source.bands[count:]), nodata)
        return cls(source, (*picks, *range(count, len(source.bands))), profile, stretch)

    def _is_shown(self, pixels: np.ndarray, pick: int) -> np.ndarray:
        shown = self.source.is_data(pixels[..., pick])
        for at, role in enumerate(self.source.roles):
            if role in COVERAGE and at != pick:
                shown &= pixels[..., at] != 0
        return shown

    def _levels(self, raster: Raster, windows: Iterator[Window] | list[Window]) -> Iterator[list[np.ndarray]]:
        for pixels in raster.read_each(windows):
            yield [pixels[..., pick][self._is_shown(pixels, pick)] for pick in self.picks]

    def _percentiles(self, raster: Raster) -> np.ndarray:
        """A band whose sample is all of one level, or nearly so, is stretched over its whole range instead."""
        limits = np.tile([np.inf, -np.inf], (len(self.picks), 1))
        for pair, parts in zip(limits, zip(*self._levels(raster, _sample(raster)), strict=True), strict=True):
            if len(levels := np.concatenate(parts)):
                pair[0] = np.percentile(levels, PERCENTILES[0], method="lower")
                pair[1] = np.percentile(levels, PERCENTILES[1], method="higher")
        if flat := [at for at in self.profile.colors if not limits[at, 0] < limits[at, 1]]:
            for slab in self._levels(raster, _slabs(raster)):
                for at in flat:
                    if len(slab[at]):
                        limits[at] = min(limits[at, 0], slab[at].min()), max(limits[at, 1], slab[at].max())
        return np.where(np.isfinite(limits), limits, 0)

    def measured(self, raster: Raster) -> "Rendering":
        """Return the rendering with its `limits`, which may mean reading the scene."""
        if not self.stretch:
            return self
        limits = self._percentiles(raster) if self.stretch is True else np.tile(self.stretch, (len(self.picks), 1))
        for pair, role in zip(limits, self.profile.roles, strict=True):
            if role in COVERAGE:
                is_graded = role == "alpha" and self.source.dtype.kind in "iu"
                pair[:] = 0, np.iinfo(self.source.dtype).max if is_graded else 1
        return dataclasses.replace(self, limits=limits)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return the result for (H, W, bands) pixels. Where there is nodata it becomes 0, and data start at 1."""
        if self.limits is None:
            assert not self.stretch
            return pixels if self.picks == tuple(range(pixels.shape[2])) else pixels[..., self.picks]
        result = np.empty((*pixels.shape[:2], len(self.picks)), np.uint8)
        for at, (pick, (low, high)) in enumerate(zip(self.picks, self.limits, strict=True)):
            black = int(self.profile.nodata is not None and at in self.profile.colors)
            with np.errstate(all="ignore"):
                share = ((pixels[..., pick].astype(np.float64) - low) / (high - low or 1)).clip(0, 1)
                levels = np.rint(black + (255 - black) * share)
            result[..., at] = np.where(self._is_shown(pixels, pick), levels, 0)
        return result


def picture(raster: Raster, bands: Sequence[int] | None = None) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels to look at. Deeper ones are stretched.

    `bands` are one or three, counted from 1. None takes red, green and blue, else the first three or the first.
    """
    check_pixels(raster.path, raster.extent.area)
    profile = raster.profile
    if bands is None:
        picks = [profile.roles.index(role) for role in RGB] if set(RGB) <= set(profile.roles) else profile.colors
        bands = [at + 1 for at in picks[: 3 if len(picks) >= 3 else 1]] or [1]
    rendering = Rendering.of(raster, bands, profile.dtype != np.uint8).measured(raster)
    result, slabs = np.empty((raster.height, raster.width, 3), np.uint8), _slabs(raster)
    for window, pixels in zip(slabs, raster.read_each(slabs), strict=True):
        result[window.within(raster.extent)] = rendering(pixels)[..., : len(bands)]
    return result
