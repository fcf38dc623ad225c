"""Read and write with rasterio, which is GDAL: any bands and type, by windows.

GDAL follows what a file refers to, on the disk and on the network. So it gets one driver, of a format that refers to
nothing, and sees an empty folder around the file. Overviews, which may be declared to lie elsewhere, are never used.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader, DatasetWriter, MemoryFile
from rasterio.rpc import RPC

from boxwise.core.threads import AWAITED_NS, indivisible, parallel
from boxwise.labels.files import FileError
from boxwise.labels.rasters.geo import Georeference, auxiliary
from boxwise.labels.rasters.header import Header
from boxwise.labels.rasters.pillow import decoding
from boxwise.labels.rasters.raster import GREY, RGB, Band, Profile, Raster, Window, check_pixels, empty_pixels

T = TypeVar("T")

_SETTINGS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO", "GDAL_TIFF_INTERNAL_MASK": "YES"}
_LONG_NS = 2 * AWAITED_NS
_CHUNK_BYTES = 4 << 20
"""GDAL keeps the blocks that it decodes, up to a share of all memory, so a file is opened anew for about so many.
The heap of each thread that decodes stays that large."""
_BLOCKS_BYTES, _STRIPS_BYTES = 64 << 20, 512 << 20
"""Windows are read together up to this size. A strip is decoded in its whole width, however little of it is wanted."""
_TURNS = {2: (1, -1, False), 3: (-1, -1, False), 4: (-1, 1, False), 5: (1, 1, True), 6: (-1, 1, True),
          7: (-1, -1, True), 8: (1, -1, True)}  # fmt: skip
"""For each EXIF orientation, the steps through rows and columns, and whether they then change places."""


class _Quiet:
    """rasterio warns of a file that is on no map, unless this says otherwise. A filter would be the whole process's."""

    def _has_gcps_or_rpcs(self) -> bool:
        return True


class _Reader(_Quiet, DatasetReader):
    pass


class _Writer(_Quiet, DatasetWriter):
    pass


def _confined(work: Callable[[], T], **settings: str) -> T:
    """Run `work` under `_SETTINGS`, and off the main thread, where rasterio would make them the whole process's."""

    def run() -> T:
        with rasterio.Env(**_SETTINGS, **settings):
            return work()

    return indivisible(run, _LONG_NS)


def _held_by(dtype: np.dtype, nodata: float | None) -> float | None:
    """A nodata value that the type cannot hold marks no pixel."""
    if nodata is None or dtype.kind == "f":
        return None if nodata is None or float(np.finfo(dtype).max) < abs(nodata) < math.inf else nodata
    return nodata if float(nodata).is_integer() and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max else None


class GdalRaster(Raster):
    """Read by windows. A file that can only be decoded from its start stays in memory from the first read on."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, header)
        self._palette: np.ndarray | None = None
        self._pixels: np.ndarray | None = None
        self._with_file(self._describe)
        strip_bytes = header.strip_rows * self.width * self.profile.pixel_bytes
        self._is_held = header.driver == "PNG" or header.orientation in _TURNS or strip_bytes > _STRIPS_BYTES
        self.is_windowed = not self._is_held
        check_pixels(path, self.extent.area if self._is_held else math.prod(self._block))

    def _with_file(self, work: Callable[[Any], T], **settings: str) -> T:
        def run() -> T:
            with decoding(self.path), _Reader(self.path.absolute(), driver=self._header.driver) as file:
                return work(file)

        return _confined(run, **settings)

    def _describe(self, file: Any) -> None:
        if file.shape != self._header.size:
            raise FileError(self.path, "cannot be read as an image: its header gives two sizes")
        if "complex" in file.dtypes[0]:
            raise FileError(self.path, "holds complex numbers; make an image of their amplitude first")
        dtype, roles = np.dtype(file.dtypes[0]), [role.name for role in file.colorinterp]
        nodata = float(found[1]) if (found := auxiliary(self.path, "NoDataValue")) else file.nodata
        bands = list(map(Band, roles, file.descriptions, file.scales, file.offsets, file.units))
        if roles == ["palette"]:
            colors = file.colormap(1)
            table = np.array([colors.get(level, (0, 0, 0, 255)) for level in range(np.iinfo(dtype).max + 1)], np.uint8)
            self._palette = table if table[:, 3].min() < 255 else table[:, :3]
            dtype, nodata, bands = table.dtype, None, list(map(Band, (*RGB, "alpha")[: self._palette.shape[1]]))
        elif len(bands) == 1:
            bands = [bands[0]._replace(role=GREY[0])]
        if file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            bands.append(Band("mask"))
        self.profile = Profile(dtype, tuple(bands), _held_by(dtype, nodata))
        self._block: tuple[int, int] = max(file.block_shapes[0][0], self._header.strip_rows), file.block_shapes[0][1]

    def _decode(self, window: Window, pixels: np.ndarray) -> None:
        def fill(file: Any) -> None:
            span = (window.top, window.bottom), (window.left, window.right)
            if self._palette is None:
                file.read(window=span, out=pixels[..., : file.count].transpose(2, 0, 1))
            else:
                pixels[..., : self._palette.shape[1]] = self._palette[file.read(1, window=span)]
            if self.profile.roles[-1] == "mask":
                pixels[..., -1] = file.read_masks(1, window=span)

        self._with_file(fill, GDAL_GEOREF_SOURCES="NONE")  # looking up a coordinate system takes milliseconds

    def _empty(self, window: Window) -> np.ndarray:
        with decoding(self.path):
            return empty_pixels((*window.shape, len(self.profile.bands)), self.profile.dtype)

    def _whole(self) -> np.ndarray:
        down, across, swapped = _TURNS.get(self._header.orientation, (1, 1, False))
        stored = Window(0, 0, self.height, self.width) if swapped else self.extent
        self._decode(stored, pixels := self._empty(stored))
        return pixels[::down, ::across].swapaxes(0, int(swapped))

    def read(self, window: Window) -> np.ndarray:
        if self._is_held:
            self._pixels = self._whole() if self._pixels is None else self._pixels
            return self._pixels[window.within(self.extent)].copy()
        pixels, chunks = self._empty(window), self._chunks(window)

        def decode(start: int, stop: int) -> None:
            for chunk in chunks[start:stop]:
                self._decode(chunk, pixels[chunk.within(window)])

        parallel(decode, len(chunks), _LONG_NS)
        return pixels

    def _chunks(self, window: Window) -> list[Window]:
        """Cut a window along the edges of the file's blocks, into parts that each touch `_CHUNK_BYTES` of them."""
        height, width = self._block
        blocks = max(1, _CHUNK_BYTES // (height * width * self.profile.pixel_bytes))
        lefts = range(window.left - window.left % width, window.right, width)
        across = min(blocks, max(len(lefts), 1))
        tops = range(window.top - window.top % height, window.bottom, blocks // across * height)
        return [
            Window(left, top, left + across * width, top + tops.step).intersection(window)
            for top, left in itertools.product(tops, lefts[::across])
        ]

    def _groups(self, windows: Iterable[Window]) -> Iterator[tuple[Window, list[Window]]]:
        """Yield runs of windows that are cheaper to read at once, each with the window around them."""
        in_strips = self._block[1] >= self.width
        most = (_STRIPS_BYTES if in_strips else _BLOCKS_BYTES) // self.profile.pixel_bytes
        group: list[Window] = []
        around = Window(0, 0, 0, 0)
        for window in windows:
            wider = around.union(window)
            is_next = window.top == around.top and (in_strips or window.left <= around.right + self._block[1])
            if group and not (is_next and wider.area <= most):
                yield around, group
                group = []
            around = wider if group else window
            group.append(window)
        if group:
            yield around, group

    def read_each(self, windows: Iterable[Window]) -> Iterator[np.ndarray]:
        for around, group in self._groups(windows):
            if self._is_held or len(group) == 1:
                yield from map(self.read, group)
                continue
            pixels = self.read(around)
            for window in group:
                yield pixels[window.within(around)].copy()
            del pixels

    def _own_georeference(self) -> Georeference:
        def own(file: Any) -> Georeference:
            points, points_crs = file.gcps
            crs = file.crs or points_crs
            return Georeference(
                self.path,
                crs.to_wkt(version="WKT2_2019") if crs else None,
                None if file.transform.is_identity else tuple(file.transform)[:6],
                tuple((point.col, point.row, point.x, point.y, point.z or 0.0) for point in points),
                file.rpcs.to_dict() if file.rpcs else None,
            )

        return self._with_file(own)


def _placing(place: Georeference | None) -> dict[str, Any]:
    if place is None:
        return {}
    try:
        crs = CRS.from_wkt(place.crs) if place.crs else CRS() if place.gcps else None
    except ValueError:
        raise FileError(place.path, "the coordinate system beside it is not WKT") from None
    return {
        "crs": crs,
        "transform": place.transform and rasterio.Affine(*place.transform),
        "gcps": place.control_points() or None,
        "rpcs": place.rpcs and RPC(**place.rpcs),
    }


def encode(pixels: np.ndarray, profile: Profile, place: Georeference | None) -> bytes:
    """Return the TIFF of (H, W, bands) pixels. It is made in memory, since GDAL can miss a full disk."""
    has_mask = profile.roles[-1] == "mask"
    data = dataclasses.replace(profile, bands=profile.bands[: len(profile.bands) - has_mask])
    options = {
        "driver": "GTiff", "height": pixels.shape[0], "width": pixels.shape[1], "count": len(data.bands),
        "dtype": data.dtype.name, "nodata": data.nodata, "bigtiff": "IF_SAFER",
        "compress": "deflate", "zlevel": 1, "predictor": 3 if data.dtype.kind == "f" else 2, "blockysize": 64,
        "photometric": "RGB" if data.roles[:3] == RGB else "MINISBLACK",
    }  # fmt: skip

    def run() -> bytes:
        with MemoryFile() as memory:
            with _Writer(Path(memory.name), "w", **options, **_placing(place)) as file:
                roles, descriptions, scales, offsets, units = zip(*data.bands, strict=True)
                file.colorinterp = [ColorInterp[role] for role in roles]
                if any(band != Band(band.role) for band in data.bands):
                    file.descriptions, file.scales, file.offsets = descriptions, scales, offsets
                    file.units = [unit or "" for unit in units]
                file.write(pixels[..., : len(roles)].transpose(2, 0, 1))
                if has_mask:
                    file.write_mask(pixels[..., -1] != 0)
            return memory.read()

    return _confined(run)
