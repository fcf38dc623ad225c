"""What every reader of pixels offers: a description of the bands, and windows."""

import abc
import contextlib
import dataclasses
import math
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxwise.labels.files import FileError
from boxwise.labels.rasters.geo import Georeference, with_sidecars
from boxwise.labels.rasters.header import Header

MAX_PIXELS = 1 << 31
"""Of an image that is held in memory whole: about 46,000 × 46,000."""
_MAPPED_BYTES = range(1 << 20, 32 << 20)
"""glibc maps larger arrays by itself."""

GREY, RGB = ("gray",), ("red", "green", "blue")
COVERAGE = ("alpha", "mask")
"""The roles of bands that say where the others hold data."""


class Window(NamedTuple):
    """Whole pixels of a raster. `right` and `bottom` are the first that lie outside."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def within(self, other: "Window") -> tuple[slice, slice]:
        """Return the rows and columns of this window in the pixels of `other`."""
        rows = slice(self.top - other.top, self.bottom - other.top)
        return rows, slice(self.left - other.left, self.right - other.left)

    def union(self, other: "Window") -> "Window":
        return Window(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def intersection(self, other: "Window") -> "Window":
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Band(NamedTuple):
    role: str
    """GDAL's name for what the band shows, such as "red", "gray", "alpha" or "undefined", or "mask" for its mask."""
    description: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    """A level stands for level × `scale` + `offset` of `unit`."""
    unit: str | None = None


@dataclasses.dataclass(frozen=True)
class Profile:
    """What the pixels of a raster are made of."""

    dtype: np.dtype
    bands: tuple[Band, ...]
    nodata: float | None = None

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(band.role for band in self.bands)

    @property
    def colors(self) -> list[int]:
        """The positions of the bands that are neither alpha nor a mask."""
        return [at for at, role in enumerate(self.roles) if role not in COVERAGE]

    @property
    def pixel_bytes(self) -> int:
        return self.dtype.itemsize * len(self.bands)

    def is_data(self, levels: np.ndarray) -> np.ndarray:
        """Tell of each level whether it is finite and not `nodata`."""
        finite = np.isfinite(levels)
        return finite if self.nodata is None else finite & (levels != self.dtype.type(self.nodata))


def empty_pixels(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, but a large array gets its own pages: on the heap, the holes that they leave grow with the scene."""
    if (size := int(math.prod(shape)) * dtype.itemsize) not in _MAPPED_BYTES:
        return np.empty(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # as NumPy does; small pages cost more than decoding the pixels
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


def check_pixels(path: Path, count: int) -> None:
    if count > MAX_PIXELS:
        raise FileError(path, f"exceeds the limit of {MAX_PIXELS:,} pixels for an image that is held in memory whole")


class Raster(abc.ABC):
    """An image file whose header has been read. It holds no file open, and until its first read it can be pickled.

    Sizes and windows refer to the image as EXIF data turns it.
    """

    profile: Profile
    is_windowed = False
    """Whether a window costs only its own part of a file, so that other processes can read theirs."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path, self._header = path, header
        self.height, self.width = header.turned_size

    @property
    def has_more_pages(self) -> bool:
        """Whether the file has pages or frames beyond the first, which is the one that is read."""
        return self._header.has_more_pages

    @property
    def is_georeferenced(self) -> bool:
        """Whether the header or a file beside it places the image. This never needs rasterio."""
        return self._header.is_georeferenced or with_sidecars(self.path) is not None

    @property
    def extent(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @abc.abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """Return the (H, W, bands) pixels of a window within `extent`, in the file's own type, as a new array."""

    def read_each(self, windows: Iterable[Window]) -> Iterator[np.ndarray]:
        """Yield what `read` gives for each window. Those that come row by row share the work of decoding."""
        return map(self.read, windows)

    @abc.abstractmethod
    def _own_georeference(self) -> Georeference | None:
        """Return what the file itself says."""

    def georeference(self) -> Georeference | None:
        """Return where the pixels lie on the map, if the file or a world file beside it says so."""
        place = with_sidecars(self.path, self._own_georeference())
        if place and self._header.orientation in range(2, 9):
            raise FileError(self.path, "is both georeferenced and turned by EXIF data, which maps ignore; remove one")
        return place and dataclasses.replace(place, centre=(self.width / 2, self.height / 2))
