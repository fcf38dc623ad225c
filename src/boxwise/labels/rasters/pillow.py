"""Read and write with Pillow, for the files whose pixels it keeps exactly."""

import contextlib
import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from boxwise.labels.files import FileError, open_plain
from boxwise.labels.rasters.geo import need_rasterio
from boxwise.labels.rasters.header import Header, picture_header, scene_header
from boxwise.labels.rasters.raster import GREY, RGB, Band, Profile, Raster, Window, check_pixels

_MODES = {
    "L": ("uint8", GREY),
    "LA": ("uint8", (*GREY, "alpha")),
    "RGB": ("uint8", RGB),
    "RGBA": ("uint8", (*RGB, "alpha")),
    "I;16": ("uint16", GREY),
    "I": ("int32", GREY),
    "F": ("float32", GREY),
}
_HELD = {"PNG": ("L", "LA", "RGB", "RGBA", "I;16"), "JPEG": ("L", "RGB"), "TIFF": tuple(_MODES)}
_OPTIONS: dict[str, dict[str, int]] = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 95}, "TIFF": {}}
_NEVER_OPENED = ("EPS", "IPTC")
"""EPS runs Ghostscript, and IPTC wraps a file of any format."""
_CROP_PIXELS = 1 << 22
"""Far below Pillow's limit on the pixels of a crop."""


@contextlib.contextmanager
def decoding(path: Path) -> Iterator[None]:
    """On a damaged file, decoders raise errors of every kind. Turn them into a `FileError`."""
    try:
        yield
    except FileError:
        raise
    except MemoryError:
        raise FileError(path, "does not fit in memory") from None
    except Exception as error:
        while type(error).__module__.startswith("rasterio") and isinstance(error.__cause__, Exception):
            error = error.__cause__  # GDAL's first error says most
        raise FileError(path, getattr(error, "strerror", None) or f"cannot be read as an image: {error}") from None


def _open(path: Path, stream: BinaryIO) -> ImageFile.ImageFile:
    """Open as `Image.open` does, but with our limit on pixels: Pillow's is below a scene, and is the whole process's.

    Pillow gets no name, or it would map the file, and then scramble a TIFF that EXIF data turns.
    """
    stream.seek(0)
    prefix = stream.read(16)
    for load_plugins in Image.preinit, Image.init:
        load_plugins()
        for factory, accept in [Image.OPEN[name] for name in Image.ID if name not in _NEVER_OPENED]:
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                if accept is None or ((accepted := accept(prefix)) and not isinstance(accepted, str)):
                    stream.seek(0)
                    file = factory(stream, "")
                    check_pixels(path, file.width * file.height)
                    return file
    raise FileError(path, "not an image that Boxwise can read")


def read_header(path: Path) -> Header:
    """Return the header of any image, with its size and orientation."""
    with open_plain(path) as stream, decoding(path):
        header = scene_header(stream)
        if header is not None and header.size is not None:
            return header
        file = _open(path, stream)
        # The base class's method: PNG's own would decode the whole image.
        orientation = Image.Image.getexif(file).get(ExifTags.Base.Orientation, 1)
        return (header or picture_header(file, stream))._replace(size=file.size[::-1], orientation=orientation)


def _mode(file: Image.Image) -> str:
    """Return the one of `_MODES` that holds a file's pixels. A palette stands for its colours."""
    if file.mode.startswith("I;16") or (file.format, file.mode) == ("PPM", "I"):
        return "I;16"
    if file.mode in ("I", "F"):
        return file.mode
    return ("L" if file.mode in ("1", "L", "LA", "La") else "RGB") + "A" * file.has_transparency_data


class PillowRaster(Raster):
    """The first read decodes the whole image, which then stays in memory."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, header)
        with open_plain(path) as stream, decoding(path):
            file = _open(path, stream)
            self._mode = _mode(file)
        dtype, roles = _MODES[self._mode]
        nodata = file.info.get("transparency") if self._mode == "I;16" else None
        self.profile = Profile(np.dtype(dtype), tuple(map(Band, roles)), nodata)
        self._image: Image.Image | None = None

    def _load(self) -> Image.Image:
        with open_plain(self.path) as stream:
            file = _open(self.path, stream)
            if file.format == "TIFF":  # which holds an image to Pillow's limit unless its memory is there
                file.im = Image.new(file.mode, (self._header.size or (0, 0))[::-1], None).im
            file.load()
            if self._header.orientation != 1:
                ImageOps.exif_transpose(file, in_place=True)
        if file.size != (self.width, self.height):
            raise FileError(self.path, "cannot be read as an image: its header gives two sizes")
        return file

    def read(self, window: Window) -> np.ndarray:
        with decoding(self.path):
            image = self._image = self._load() if self._image is None else self._image
            pixels = np.empty((*window.shape, len(self.profile.bands)), self.profile.dtype)
            step = max(1, _CROP_PIXELS // max(1, window.shape[1]))
            for top in range(window.top, window.bottom, step):
                rows = window._replace(top=top, bottom=min(top + step, window.bottom))
                part = image.crop(rows)
                if self.profile.dtype == np.uint8 and part.mode != self._mode:
                    part = part.convert(self._mode)
                pixels[rows.within(window)] = np.atleast_3d(np.asarray(part))
            return pixels

    def _own_georeference(self) -> None:
        if self._header.is_georeferenced:
            need_rasterio(self.path, "reading its georeferencing")


def holds(format: str, profile: Profile) -> bool:
    """Tell whether Pillow writes such pixels to a PNG, a JPEG or a TIFF. A mask would become alpha."""
    roles = tuple("alpha" if role == "mask" else role for role in profile.roles)
    return any(_MODES[mode] == (profile.dtype.name, roles) for mode in _HELD[format])


def encode(pixels: np.ndarray, format: str) -> bytes:
    """Return the file of (H, W, bands) pixels that the format `holds`."""
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, format, **_OPTIONS[format])
    return file.getvalue()
