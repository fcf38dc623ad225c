"""Find image files, and read and write 8-bit pictures."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boxwise.labels.data_yaml import counterpart
from boxwise.labels.files import FileError, list_folder, stem
from boxwise.labels.output import replacing
from boxwise.labels.rasters import open_raster
from boxwise.labels.rasters import read_size as read_size
from boxwise.labels.rasters.rendering import picture
from boxwise.labels.spelling import base_name

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}
EXTENSIONS = {*_FORMATS, ".bmp", ".gif", ".jp2", ".pgm", ".ppm", ".avif"}


def without_extension(name: str) -> str:
    base, dot, extension = name.rpartition(".")
    return base if base and dot + extension.lower() in EXTENSIONS else name


class ImageFolder:
    """The images in some folders, or single files, by name. The first folder that has a name wins."""

    def __init__(self, *places: Path) -> None:
        self._paths: dict[str, list[Path]] = {}
        self._single = places[0] if len(places) == 1 and os.path.isfile(places[0]) else None
        for place in reversed(places):
            found: dict[str, list[Path]] = {}
            for path in [place] if os.path.isfile(place) else list_folder(place):
                if path.suffix.lower() in EXTENSIONS or path == place:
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
    """Return the images beside a label file, in the matching `images` folder, or in one next to its folder.

    VOC and HRSC2016 have their own names for that.
    """
    folder = label_file.absolute().parent
    places = [folder, folder / "images", *(folder.parent / name for name in ("images", "JPEGImages", "AllImages"))]
    if "labels" in folder.parent.parts:
        places.insert(1, counterpart(folder, "labels", "images"))
    return ImageFolder(*filter(os.path.isdir, places))


def read_image(path: Path, bands: Sequence[int] | None = None) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels to look at. `rasters` has the pixels as they are."""
    return picture(open_raster(path), bands)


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
