"""PIL images."""

import sys
from typing import Any

import numpy as np

from boxwise.core.foreign import Restore, is_a, unchanged

_MODES_OF_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "F")


def take_picture(given: dict[str, Any], painted: bool) -> Restore:
    """Replace a PIL image in `given` with its pixels."""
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
    pixels = np.asarray(picture)
    given[name] = np.atleast_3d(pixels)[None] if cropped else pixels

    def restore(pixels: Any) -> Any:
        result = picture.copy()  # keeps the mode, the palette and the metadata
        result.frombytes(
            sys.modules["PIL.Image"].fromarray(pixels).tobytes() if picture.mode == "1" else pixels.tobytes()
        )
        return result

    return restore
