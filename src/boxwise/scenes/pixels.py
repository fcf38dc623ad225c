"""Write the images of one scene's tiles, in a format that holds their pixels."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boxwise.core.threads import get_num_threads, parallel
from boxwise.labels.files import FileError
from boxwise.labels.output import write_new
from boxwise.labels.rasters import Georeference, Profile, Raster, pillow
from boxwise.labels.rasters.geo import has_rasterio, need_rasterio
from boxwise.labels.rasters.rendering import Rendering, Stretch
from boxwise.labels.wording import counted, some
from boxwise.scenes.patches import Patch
from boxwise.scenes.sampling import padded, sample_tiles

IMAGE_FORMATS = {"png": "PNG", "jpg": "JPEG", "tif": "TIFF"}
"""Pillow's name for each extension."""

_TILE_NS, _TILES_A_THREAD, _LOT_BYTES = 20_000_000, 8, 128 << 20
_TO_8_BITS = "give --stretch for 8 bits and --bands to pick one or three, or --image-format tif to keep all"


def _described(profile: Profile) -> str:
    return f"{counted(sum(role != 'mask' for role in profile.roles), 'band')} of {profile.dtype.name}"


def _has_metadata(profile: Profile) -> bool:
    """Tell whether the levels mean something that only a TIFF from rasterio can say."""
    is_scaled = any((band.scale, band.offset) != (1, 0) for band in profile.bands)
    return profile.nodata is not None or "mask" in profile.roles or is_scaled


def is_ordinary(profile: Profile) -> bool:
    """Tell whether pixels are 8-bit grey or colour, perhaps with alpha, which is what any trainer reads."""
    return profile.dtype == np.uint8 and pillow.holds("PNG", profile)


@dataclasses.dataclass(frozen=True)
class Pixels:
    """The work on one scene's image, small enough to send to another machine. It needs no kernel."""

    raster: Raster
    rendering: Rendering
    place: Georeference | None
    """None where the tiles will have none."""
    format: str
    """One of `IMAGE_FORMATS`."""
    not_kept: tuple[str, ...]
    """What the scene has and its tiles will not."""

    @classmethod
    def planned(
        cls, raster: Raster, bands: Sequence[int] | None, stretch: Stretch, format: str | None, for_yolo: bool
    ) -> "Pixels":
        """Without a `format`, take PNG if it holds all that the scene has, and else TIFF. Refuse to lose levels."""
        rendering, not_kept = Rendering.of(raster, bands, stretch), ["pages after the first"] * raster.has_more_pages
        profile, place = rendering.profile, None
        if for_yolo and format is None and not is_ordinary(profile):
            raise FileError(
                raster.path, f"its tiles would have {_described(profile)}, which YOLO misreads; {_TO_8_BITS}"
            )
        if format in ("png", "jpg"):
            if not (is_ordinary(profile) or pillow.holds(IMAGE_FORMATS[format], profile)):
                raise FileError(raster.path, f"{format} tiles cannot hold {_described(profile)}; {_TO_8_BITS}")
            not_kept += ["georeferencing"] * raster.is_georeferenced + ["nodata"] * (profile.nodata is not None)
            not_kept += ["alpha"] * (format == "jpg" and len(profile.colors) < len(profile.bands))
            return cls(raster, rendering, None, format, tuple(not_kept))
        if raster.is_georeferenced:
            need_rasterio(raster.path, "keeping its georeferencing", ", or --image-format png drops it")
            place = raster.georeference()
        is_plain = place is None and not _has_metadata(profile)
        format = format or ("png" if is_plain and pillow.holds("PNG", profile) else "tif")
        if not (is_plain and pillow.holds("TIFF", profile)):
            need_rasterio(raster.path, f"writing tiles with {_described(profile)}{' and nodata' * (not is_plain)}")
        return cls(raster, rendering, place, format, tuple(not_kept))

    def _encode(self, pixels: np.ndarray, patch: Patch) -> bytes:
        profile = self.rendering.profile
        if self.format != "tif":
            return pillow.encode(
                pixels[..., profile.colors] if self.format == "jpg" else pixels, IMAGE_FORMATS[self.format]
            )
        is_named = any(band.description for band in profile.bands) and has_rasterio()
        if self.place is None and pillow.holds("TIFF", profile) and not (_has_metadata(profile) or is_named):
            return pillow.encode(pixels, "TIFF")
        from boxwise.labels.rasters import gdal

        return gdal.encode(pixels, profile, self.place and self.place.of_tile(*patch[1:]))

    def _lots(self, patches: list[Patch], size: int, folder: Path, most: int) -> Iterator[list[Callable[[], None]]]:
        """Read the scene, and yield lots of at most `most` functions, each of which writes a tile."""
        if not patches:
            return
        raster = copy.copy(self.raster)  # what it comes to hold in memory goes with the copy
        rendering = self.rendering.measured(raster)

        def writer(patch: Patch, sample: Callable[[], np.ndarray]) -> Callable[[], None]:
            def write() -> None:
                pixels = padded(rendering(sample()), rendering.profile, size)
                write_new(folder / f"{patch.name}.{self.format}", self._encode(pixels, patch))

            return write

        lot, held = [], 0
        for patch, tile_bytes, sample in sample_tiles(raster, patches, size):
            lot.append(writer(patch, sample))
            held += tile_bytes
            if len(lot) == most or held >= _LOT_BYTES:
                yield lot
                lot, held = [], 0
        yield lot

    def write_in_threads(self, patches: list[Patch], size: int, folder: Path) -> Iterator[int]:
        """Write the tiles, some at a time, and yield how many after each lot.

        A `ThreadPoolExecutor` would not do: a signal that arrives while it takes a job can leave it locked for good.
        """
        for lot in self._lots(patches, size, folder, _TILES_A_THREAD * get_num_threads()):
            parallel(_call_each, len(lot), _TILE_NS, lot)
            yield len(lot)

    def write(self, patches: list[Patch], size: int, folder: Path) -> None:
        """Write the tiles one by one."""
        for lot in self._lots(patches, size, folder, 1):
            _call_each(0, len(lot), lot)


def _call_each(start: int, stop: int, functions: list[Callable[[], None]]) -> None:
    for function in functions[start:stop]:
        function()


def pixel_notes(jobs: Sequence[Pixels]) -> Iterator[str]:
    for thing in dict.fromkeys(thing for job in jobs for thing in job.not_kept):
        names = [job.raster.path.name for job in jobs if thing in job.not_kept]
        yield f"Not kept in the tiles of {counted(len(names), 'image')}, {some(names)}: {thing}."
