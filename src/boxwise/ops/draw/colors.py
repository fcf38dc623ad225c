"""Colours as users give them: names, numbers, lists and arrays."""

import functools
import math
from typing import Any

import numpy as np

from boxwise.core.arrays import (
    Array,
    as_array,
    as_arrays,
    beside,
    cast,
    dense,
    detached,
    dtype_name,
    is_tensor,
    namespace,
    on_host,
)
from boxwise.core.loading import load
from boxwise.runtime.torch.state import untraced

_DISTINCT = (
    (255, 56, 56), (0, 200, 255), (255, 214, 0), (40, 220, 80), (255, 64, 220),
    (255, 140, 0), (64, 110, 255), (0, 255, 200), (170, 90, 255), (190, 255, 40),
)  # fmt: skip
_COLUMNS = (1, 3, 4)
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this part of the colour wheel keep any number of hues apart
_SATURATION = 0.85


@functools.cache
def _defaults(white: float) -> tuple[list[float], list[float]]:
    """White alone, and the ten distinct colours, as RGBA rows."""
    return [white] * 4, [level * white / 255 for color in _DISTINCT for level in (*color, 255)]


@functools.lru_cache(1024)
def _named(name: str, white: float) -> tuple[float, ...]:
    try:
        levels = load("PIL.ImageColor").getrgb(name)
    except ValueError:
        raise ValueError(f"colors must be names that Pillow knows, such as 'red' or '#ff8000', got {name!r}") from None
    return tuple(level * white / 255 for level in _one(levels, 255.0))


def _looked_up(name: str | None, white: float) -> Any:
    return _defaults(white) if name is None else _named(name, white)


def rgba(levels: Any, white: float) -> tuple[float, ...]:
    """Return a grey, RGB or RGBA colour as RGBA."""
    return (*(levels if len(levels) > 1 else list(levels) * 3), white)[:4]


def _checked(colors: Array, white: float) -> Array:
    if on_host(colors):
        levels = np.asarray(dense(colors, "float64"))
        wrong = levels[~((levels >= 0) & (levels <= white))]
        if wrong.size:
            raise ValueError(f"colors must lie in [0, {white:g}], got {wrong[0]:g}")
    return colors


def _one(color: Any, white: float) -> tuple[float, ...]:
    if isinstance(color, str):
        return untraced(_looked_up, color, white)
    if type(color) is tuple and len(color) == 3:
        red, green, blue = color
        if type(red) is type(green) is type(blue) is int and 0 <= red | green | blue <= 255:
            return float(red), float(green), float(blue), white
    levels = as_array("colors", color)
    if levels.ndim > 1 or math.prod(levels.shape) not in _COLUMNS:
        raise ValueError(f"each of colors must be a name or 1, 3 or 4 numbers, got shape {tuple(levels.shape)}")
    return rgba([float(level) for level in _checked(detached(levels), white).reshape(-1).tolist()], white)


def class_colors(classes: Array) -> Array:
    """Return the (N, 3) float64 levels, from 0 to 255, of (N,) integer classes."""
    sixths = cast(classes, "float64") * _GOLDEN % 1 * 6
    fades = [(2 - abs((sixths + shift) % 6 - 2)).clip(0, 1) for shift in (5, 3, 1)]
    return (255 * (1 - _SATURATION * namespace(classes).stack(fades, -1))).round()


def class_table(
    colors: Any, classes: Array, boxes: Array, channels: int, white: float
) -> tuple[Array | None, list[float]]:
    """`color_table` for boxes that have (N,) `classes`, and `colors` that are None or those of the classes."""
    if colors is None:
        levels = class_colors(classes)
        return cast(levels, "uint8") if white == 255 else (levels * (white / 255)).clip(0, white), [white] * 4
    if isinstance(colors, dict):
        raise TypeError("colors must be a list in the order of the classes, got a dict")
    count = len(colors) if isinstance(colors, (list, tuple)) or getattr(colors, "ndim", 0) > 0 else 1
    if count == 0:
        raise ValueError("colors must hold at least one colour for the classes, got none")
    table, palette = color_table(colors, boxes, channels, white, (count,))
    return None if table is None else table[classes % len(table)], palette


def color_table(
    colors: Any, boxes: Array, channels: int, white: float, lead: tuple[int, ...] | None = None
) -> tuple[Array | None, list[float]]:
    """Return (L, 1, 3 or 4) colours beside `boxes`, to be used in turn; or else None and a few RGBA rows as a list.

    Colours are options rather than data, so lists and NumPy arrays serve with tensors too. Names and
    defaults are scaled to `white`, the brightest level of the image, and numbers stay as they are. `lead` is the
    shape of what the colours are for, if not for the boxes.
    """
    if colors is None:
        return None, list(untraced(_looked_up, None, white)[channels != 1])
    listed = isinstance(colors, (list, tuple))
    if isinstance(colors, str) or (listed and len(colors) and _is_number(colors[0])):
        return None, list(_one(colors, white))
    if isinstance(colors, np.ndarray) and colors.dtype.kind in "OU":
        return color_table(colors.tolist(), boxes, channels, white, lead)
    owners, lead = "boxes" if lead is None else "classes", tuple(boxes.shape[:-1]) if lead is None else lead
    if listed:
        nested = len(lead) == 2 and len(colors) == lead[0] and all(_lists_colors(row, lead[1]) for row in colors)
        rows = [_one(color, white) for color in ([color for row in colors for color in row] if nested else colors)]
        colors = np.array(rows).reshape(*(lead if nested else (len(rows),)), 4)
    colors = detached(as_array("colors", colors))
    if colors.ndim < 2 and on_host(colors):
        return None, list(_one(colors, white))
    shape = tuple(colors.shape) or (1,)
    if shape[-1] not in _COLUMNS or shape[:-1] not in ((), (1,), lead, lead[-1:], (math.prod(lead),)):
        raise ValueError(
            f"colors must be one colour or one for each of {lead} {owners}, of 1, 3 or 4 numbers each, "
            f"got {f'{len(rows)} colours' if listed else f'shape {shape}'}"
        )
    colors = _checked(colors, white).reshape(-1, shape[-1])
    if is_tensor(boxes) and on_host(colors):
        return beside(boxes, np.asarray(dense(colors, "float64")), "float64"), [white] * 4
    as_arrays(boxes=boxes, colors=colors)
    return dense(colors, "uint8" if dtype_name(colors) == "uint8" else "float64"), [white] * 4


def _lists_colors(row: Any, count: int) -> bool:
    """Tell the colours of one image's boxes from the numbers of one colour."""
    return isinstance(row, (list, tuple)) and len(row) == count and not any(map(_is_number, row))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.number))
