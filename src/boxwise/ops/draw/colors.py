"""Colours as users give them: names, numbers from 0 to 255, lists and arrays."""

import functools
import math
from typing import Any

import numpy as np

from boxwise.core.arrays import (
    Array,
    as_array,
    as_arrays,
    beside,
    dense,
    detached,
    dtype_name,
    is_compiling,
    is_tensor,
    on_host,
)

_DISTINCT = (
    (255, 56, 56), (0, 200, 255), (255, 214, 0), (40, 220, 80), (255, 64, 220),
    (255, 140, 0), (64, 110, 255), (0, 255, 200), (170, 90, 255), (190, 255, 40),
)  # fmt: skip
_DEFAULT = [float(level) for color in _DISTINCT for level in (*color, 255)]
_WHITE = [255.0] * 4
_COLUMNS = (1, 3, 4)


def _named(name: str) -> tuple[float, ...]:
    from PIL import ImageColor

    try:
        levels = ImageColor.getrgb(name)
    except ValueError:
        raise ValueError(f"colors must be names that Pillow knows, such as 'red' or '#ff8000', got {name!r}") from None
    return _one(levels)


_cached_named = functools.lru_cache(1024)(_named)


def rgba(levels: Any) -> tuple[float, ...]:
    """Return a grey, RGB or RGBA colour as RGBA."""
    return (*(levels if len(levels) > 1 else list(levels) * 3), 255.0)[:4]


def _checked(colors: Array) -> Array:
    if on_host(colors):
        levels = np.asarray(dense(colors, "float64"))
        wrong = levels[~((levels >= 0) & (levels <= 255))]
        if wrong.size:
            raise ValueError(f"colors must lie in [0, 255], got {wrong[0]:g}")
    return colors


def _one(color: Any) -> tuple[float, ...]:
    if isinstance(color, str):
        if is_compiling():
            from boxwise.runtime.torch.constants import outside_the_trace

            return outside_the_trace(_named, color)
        return _cached_named(color)
    if type(color) is tuple and len(color) == 3:
        red, green, blue = color
        if type(red) is type(green) is type(blue) is int and 0 <= red | green | blue <= 255:
            return float(red), float(green), float(blue), 255.0
    levels = as_array("colors", color)
    if levels.ndim > 1 or math.prod(levels.shape) not in _COLUMNS:
        raise ValueError(f"each of colors must be a name or 1, 3 or 4 numbers, got shape {tuple(levels.shape)}")
    return rgba([float(level) for level in _checked(detached(levels)).reshape(-1).tolist()])


def color_table(colors: Any, boxes: Array, channels: int) -> tuple[Array | None, list[float]]:
    """Return (L, 1, 3 or 4) colours beside `boxes`, to be used in turn; or else None and a few RGBA rows as a list.

    Colours are options rather than data, so lists and NumPy arrays serve with tensors too.
    """
    if colors is None:
        return None, _WHITE if channels == 1 else _DEFAULT
    listed = isinstance(colors, (list, tuple))
    if isinstance(colors, str) or (listed and len(colors) and _is_number(colors[0])):
        return None, list(_one(colors))
    if isinstance(colors, np.ndarray) and colors.dtype.kind in "OU":
        return color_table(colors.tolist(), boxes, channels)
    lead = tuple(boxes.shape[:-1])
    if listed:
        nested = len(lead) == 2 and len(colors) == lead[0] and all(_lists_colors(row, lead[1]) for row in colors)
        rows = [_one(color) for color in ([color for row in colors for color in row] if nested else colors)]
        colors = np.array(rows).reshape(*(lead if nested else (len(rows),)), 4)
    colors = detached(as_array("colors", colors))
    if colors.ndim < 2 and on_host(colors):
        return None, list(_one(colors))
    shape = tuple(colors.shape) or (1,)
    if shape[-1] not in _COLUMNS or shape[:-1] not in ((), (1,), lead, lead[-1:], (math.prod(lead),)):
        raise ValueError(
            f"colors must be one colour or one for each of {lead} boxes, of 1, 3 or 4 numbers each, "
            f"got {f'{len(rows)} colours' if listed else f'shape {shape}'}"
        )
    colors = _checked(colors).reshape(-1, shape[-1])
    if is_tensor(boxes) and on_host(colors):
        return beside(boxes, np.asarray(dense(colors, "float64")), "float64"), _WHITE
    as_arrays(boxes=boxes, colors=colors)
    return dense(colors, "uint8" if dtype_name(colors) == "uint8" else "float64"), _WHITE


def _lists_colors(row: Any, count: int) -> bool:
    """Tell the colours of one image's boxes from the numbers of one colour."""
    return isinstance(row, (list, tuple)) and len(row) == count and not any(map(_is_number, row))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.number))
