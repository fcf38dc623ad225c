"""PIL images."""

import sys
from typing import Any

import numpy as np

from boxwise.core.arrays import as_array, is_tensor, namespace
from boxwise.core.foreign import Restore, is_a, unchanged

_MODES_OF_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")


def take_picture(given: dict[str, Any], painted: bool) -> Restore:
    """Replace a PIL image in `given` with its pixels: a tensor if the boxes are one, and floats to interpolate."""
    name = "features" if "features" in given else "images"
    picture = given.get(name)
    if not is_a(type(picture), "PIL.Image", "Image"):
        return unchanged
    assert picture is not None
    if given.get("layout") == "channels_first" or given.get("out") is not None:
        raise ValueError(f"out and layout='channels_first' need {name} that are an array, got a PIL image")
    cropped = "output_size" in given
    if (painted or cropped) and picture.mode not in _MODES_OF_LEVELS:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    stored = np.asarray(picture)
    pixels = as_array(name, stored)
    if cropped:
        pixels = np.atleast_3d(pixels)[None]
        pixels = pixels if given.get("interpolation") == "nearest" else pixels.astype(np.float32, copy=False)
    boxes: Any = given.get("boxes")
    if is_tensor(boxes):
        pixels, given["layout"] = namespace(boxes).tensor(pixels, device=boxes.device), "channels_last"
    given[name] = pixels

    def restore(pixels: Any) -> Any:
        pixels = np.asarray(pixels.numpy(force=True) if is_tensor(pixels) else pixels, stored.dtype)
        result = picture.copy()  # keeps the mode, the palette and the metadata
        result.frombytes((sys.modules["PIL.Image"].fromarray(pixels) if picture.mode == "1" else pixels).tobytes())
        return result

    return restore
