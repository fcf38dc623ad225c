"""Read and write image files as RGB bytes."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from boxwise.labels.files import FileError, replacing

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}


def read_image(path: Path) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels, turned as the file's EXIF data says. Pillow's limit on pixels applies."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            return _as_rgb(ImageOps.exif_transpose(file))
    except UnidentifiedImageError:
        raise FileError(path, "not an image that Pillow can read") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # Pillow raises all of these
        raise FileError(path, getattr(error, "strerror", None) or f"cannot be read as an image: {error}") from None


def _as_rgb(image: Image.Image) -> np.ndarray:
    """Pillow would clip deep pixels at 255. Those of 32 bits have no agreed range, and are stretched."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        levels = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        image = Image.fromarray(np.rint((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image.convert("RGB"))


def image_format(path: Path) -> str:
    """Return Pillow's name for the format that the extension of an output file asks for."""
    if path.suffix.lower() not in _FORMATS:
        raise FileError(path, f"the name of a picture must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def write_image(path: Path, image: Image.Image) -> None:
    """Write a whole picture or nothing."""
    with replacing(path) as file:
        image.save(file, image_format(path))
