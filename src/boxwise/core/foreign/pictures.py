"""PIL images."""

import sys
from typing import Any

import numpy as np

from boxwise.core.arrays import as_array, is_tensor, namespace
from boxwise.core.foreign import Restore, Roles, is_a, unchanged
from boxwise.core.roles import Arguments, Boxes, Images, Out, Role

_MODES_OF_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")


def take_picture(roles: Roles, given: Arguments) -> Restore:
    """Replace a PIL image in `given` with its pixels: a tensor if the boxes are one, and floats to interpolate."""
    for name, role in roles.items():
        if isinstance(role, Images) and is_a(type(given[name]), "PIL.Image", "Image"):
            return _take(name, role, roles, given)
    return unchanged


def _take(name: str, role: Images, roles: Roles, given: Arguments) -> Restore:
    outs = [given[other] for other in roles if isinstance(roles[other], Out)]
    if given["layout"] == "channels_first" or any(out is not None for out in outs):
        raise ValueError(f"out and layout='channels_first' need {name} that are an array, got a PIL image")
    picture = given[name]
    if role.colored and picture.mode not in _MODES_OF_LEVELS:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    stored = np.asarray(picture)
    pixels = as_array(name, stored)
    if role.batched:
        pixels = np.atleast_3d(pixels)[None]
    if role.interpolated and role.interpolated(given):
        pixels = pixels.astype(np.float32, copy=False)
    boxes = next((given[other] for other in roles if isinstance(roles[other], Boxes)), None)
    if boxes is not None and is_tensor(boxes):
        pixels, given["layout"] = namespace(boxes).tensor(pixels, device=boxes.device), "channels_last"
    given[name] = pixels

    def restore(pixels: Any, role: Role) -> Any:
        if not isinstance(role, Images):
            return pixels
        pixels = np.asarray(pixels.numpy(force=True) if is_tensor(pixels) else pixels, stored.dtype)
        result = picture.copy()  # keeps the mode, the palette and the metadata
        result.frombytes((sys.modules["PIL.Image"].fromarray(pixels) if picture.mode == "1" else pixels).tobytes())
        return result

    return restore
