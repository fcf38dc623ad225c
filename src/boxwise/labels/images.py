"""Find, read and write image files."""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from boxwise.labels.files import FileError, list_folder, open_plain, stem
from boxwise.labels.output import replacing
from boxwise.labels.spelling import base_name

MAX_PIXELS = 1 << 31
"""About 46,000 × 46,000."""

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}
_EXTENSIONS = {*_FORMATS, ".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".avif"}
_DEEP_SAMPLES = re.compile(";16[BLN]")


def without_extension(name: str) -> str:
    base, dot, extension = name.rpartition(".")
    return base if base and dot + extension.lower() in _EXTENSIONS else name


class ImageFolder:
    """The images in some folders, or single files, by name. The first folder that has a name wins."""

    def __init__(self, *places: Path) -> None:
        self._paths: dict[str, list[Path]] = {}
        self._single = places[0] if len(places) == 1 and os.path.isfile(places[0]) else None
        for place in reversed(places):
            found: dict[str, list[Path]] = {}
            for path in [place] if os.path.isfile(place) else list_folder(place):
                if path.suffix.lower() in _EXTENSIONS or path == place:
                    found.setdefault(stem(path), []).append(path)
            self._paths |= found

    def names(self) -> list[str]:
        return list(self._paths)

    def find(self, name: str, alone: bool = False) -> Path | None:
        """Return the image of a name, whatever folders that names. If `alone`, a single file matches any name."""
        paths = self._paths.get(base_name(name))
        if paths and len(paths) > 1:
            raise FileError(paths[1], f"has the same name as {paths[0].name}; keep one of them in the folder")
        return paths[0] if paths else self._single if alone else None


def images_beside(label_file: Path) -> ImageFolder:
    """Return the images beside a label file, in the matching `images` folder, or in one next to its folder."""
    folder = label_file.absolute().parent
    places = [folder, folder / "images", folder.parent / "images"]
    if folder.parent.name == "labels":
        places.insert(1, folder.parent.parent / "images" / folder.name)
    return ImageFolder(*filter(os.path.isdir, places))


class _OwnSettings:
    """Pillow's limit on pixels is below a satellite scene, and it warns of flaws that do not matter here.

    The limit and the filter of warnings are global, so the first thread to read sets them and the last restores them.
    """

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._undo.enter_context(warnings.catch_warnings(action="ignore"))
                self._undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._undo.close()


_own_settings = _OwnSettings()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Pillow gets a stream: given a name it maps the file, and then scrambles a TIFF that EXIF data turns."""
    too_large = FileError(path, f"exceeds the limit of {MAX_PIXELS:,} pixels")
    stream = open_plain(path)
    try:
        with stream, _own_settings, Image.open(stream) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise FileError(path, "not an image that Pillow can read") from None
    except MemoryError:
        raise FileError(path, "does not fit in memory") from None
    except Exception as error:  # on a damaged file, Pillow's decoders raise errors of every kind
        raise FileError(path, getattr(error, "strerror", None) or f"cannot be read as an image: {error}") from None


def read_size(path: Path) -> tuple[int, int]:
    """Return height and width as EXIF data turns them, without decoding the pixels."""
    with _opened(path) as file:
        # The base class's method: PNG's own would decode the whole image. A TIFF comes with its size turned.
        turned = file.format != "TIFF" and Image.Image.getexif(file).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return file.size if turned else file.size[::-1]


def _mode(file: Image.Image) -> str:
    """Pillow widens a 16-bit PGM to 32 bits."""
    return "I;16" if (file.format, file.mode) == ("PPM", "I") else file.mode


def _stays_deep(mode: str, suffix: str | None) -> bool:
    """Tell whether Pillow can write deep pixels of `mode` to a file with `suffix`. It has them only in grey."""
    return suffix in (".png", ".tif") if mode.startswith("I;16") else mode in ("I", "F") and suffix == ".tif"


def _has_deep_samples(file: Image.Image, decoding: object) -> bool:
    """A decoder's arguments name the raw mode, and for a PPM end with the greatest level."""
    if file.format == "PPM" and isinstance(decoding, tuple):
        return decoding[-1] > 255
    return bool(_DEEP_SAMPLES.search(str(decoding)))


def lost_in_loading(path: Path, suffix: str) -> tuple[bool, bool]:
    """Tell whether `load_image` gives up depth, and whether channels. Pillow's mode need not show either."""
    with _opened(path) as file:
        deep = file.mode[0] in "IF" or any(_has_deep_samples(file, part[3]) for part in file.tile)
        channels = getattr(file, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, len(file.getbands()))
        extra = file.has_transparency_data or (channels not in (1, 3) and file.mode != "CMYK")
        return deep and not _stays_deep(_mode(file), suffix), extra


def load_image(path: Path, suffix: str | None = None) -> Image.Image:
    """Return a grey or RGB image, turned as EXIF data says. It has 8 bits, unless a file with `suffix` holds more."""
    with _opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        file.load()
        image = file if _mode(file) == file.mode else file.convert(_mode(file))
        return image if _stays_deep(image.mode, suffix) else _as_bytes(image)


def read_image(path: Path) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels."""
    image = load_image(path)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _as_bytes(image: Image.Image) -> Image.Image:
    """Pillow would clip deep pixels at 255. Those of 32 bits have no agreed range, and are stretched."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        levels = np.nan_to_num(np.asarray(image, np.float64), copy=False, posinf=0, neginf=0)
        return Image.fromarray(np.rint((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).astype(np.uint8))
    if image.mode in ("L", "RGB"):
        return image
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


def image_format(path: Path) -> str:
    """Return Pillow's name for the format that the extension of an output file asks for."""
    if path.suffix.lower() not in _FORMATS:
        raise FileError(path, f"the name of a picture must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def write_image(path: Path, image: Image.Image, **options: int) -> None:
    """Write a whole picture or nothing."""
    format = image_format(path)
    with replacing(path) as file:
        try:
            image.save(file, format, **options)
        except ValueError as error:  # such as WebP's limit on sides
            raise OSError(str(error)) from None
