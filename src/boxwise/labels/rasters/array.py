"""Pixels that are in no image file."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxwise.core.arrays import as_array, is_tensor
from boxwise.labels.rasters.header import Header
from boxwise.labels.rasters.raster import Band, Profile, Raster, Window

_USUAL_BANDS, _MANY_BANDS = 4, 32


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= _MANY_BANDS and shape[2] > max(shape[0], _USUAL_BANDS)


class ArrayRaster(Raster):
    """An (H, W) or (H, W, C) array of any library, or a PIL image. Only windows are read, so it may be lazy."""

    def __init__(self, array: Any) -> None:
        if isinstance(array, Image.Image):
            is_plain = array.mode in ("L", "RGB", "RGBA", "F") or array.mode.startswith("I")
            array = np.asarray(array if is_plain else array.convert("RGB" + "A" * array.has_transparency_data))
        if not hasattr(array, "shape"):
            raise TypeError(f"image must be a path or an array, got {type(array).__name__}")
        array = as_array("image", array) if is_tensor(array) else array
        shape = tuple(array.shape)
        if len(shape) not in (2, 3) or 0 in shape or _is_channels_first(shape):
            raise ValueError(f"image must have pixels in the shape (H, W, C), with its channels last, got {shape}")
        super().__init__(Path("image"), Header(size=shape[:2]))
        self._array = array
        pixel = self.read(Window(0, 0, 1, 1))
        if pixel.dtype.kind not in "iuf":
            raise TypeError(f"image must hold integers or floats, got {pixel.dtype}")
        self.profile = Profile(pixel.dtype, (Band("undefined"),) * pixel.shape[2])

    def read(self, window: Window) -> np.ndarray:
        part = self._array[window.within(self.extent)]
        if is_tensor(part):
            part = (part.float() if "bfloat16" in str(part.dtype) else part).numpy(force=True)
        return np.atleast_3d(as_array("image", part)).copy()

    def _own_georeference(self) -> None:
        return None
