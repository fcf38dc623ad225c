"""PIL images."""

import sys
from typing import Any

import numpy as np

from boxwise.core.arrays import as_array, is_tensor, namespace
from boxwise.core.foreign import Restore, Roles, is_a, unchanged
from boxwise.core.roles import Arguments, Data, Images, Out, Role

_MODES_OF_LEVELS = ("L", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "I;16N", "F")


def take_picture(roles: Roles, given: Arguments) -> Restore:
    """Replace a PIL image in `given` with its pixels: a tensor if the other arrays are, and floats to interpolate."""
    for name, role in roles.items():
        if isinstance(role, Images) and _is_picture(given[name]):
            return _take(name, role, roles, given)
        if isinstance(role, Images) and type(given[name]) in (list, tuple) and any(map(_is_picture, given[name])):
            _take_list(name, role, roles, given)
    return unchanged


def _is_picture(value: Any) -> bool:
    return is_a(type(value), "PIL.Image", "Image")


def _take_list(name: str, role: Images, roles: Roles, given: Arguments) -> None:
    """The pictures of a list become arrays, and the result stays one."""
    pictures, arrays = given[name], []
    if not (role.levels and all(map(_is_picture, pictures))):
        raise TypeError(f"{name} must be {'all PIL images or all arrays' if role.levels else 'one image, not a list'}")
    for picture in pictures:
        given[name] = picture
        _take(name, role, roles, given)
        arrays.append(given[name])
    given[name] = arrays


def _take(name: str, role: Images, roles: Roles, given: Arguments) -> Restore:
    outs = [given[other] for other in roles if isinstance(roles[other], Out)]
    if given["layout"] == "channels_first" or any(out is not None for out in outs):
        raise ValueError(f"out and layout='channels_first' need {name} that are an array, got a PIL image")
    picture = given[name]
    colored = role.colored(given) if callable(role.colored) else role.colored
    if colored and picture.mode not in _MODES_OF_LEVELS:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    stored = np.asarray(picture)
    pixels = as_array(name, stored)
    if role.batched:
        pixels = np.atleast_3d(pixels)[None]
    if role.interpolated and role.interpolated(given):
        pixels = pixels.astype(np.float32, copy=False)
    tensors = [given[other] for other in roles if isinstance(roles[other], Data) and is_tensor(given[other])]
    if tensors:
        pixels, given["layout"] = namespace(tensors[0]).tensor(pixels, device=tensors[0].device), "channels_last"
    given[name], dtype = pixels, pixels.dtype

    def restore(pixels: Any, role: Role) -> Any:
        if not isinstance(role, Images) or pixels.dtype != dtype:
            return pixels
        pixels = np.asarray(pixels.numpy(force=True) if is_tensor(pixels) else pixels, stored.dtype)
        result = picture.crop((0, 0, pixels.shape[1], pixels.shape[0]))  # keeps the mode, the palette and the metadata
        result.frombytes((sys.modules["PIL.Image"].fromarray(pixels) if picture.mode == "1" else pixels).tobytes())
        return result

    return restore
