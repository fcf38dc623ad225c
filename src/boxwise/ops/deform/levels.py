"""Check the shapes of a pyramid's levels, where the host can read them."""

import reprlib
from collections.abc import Sequence
from typing import Any

from boxwise.core.checks import several, whole
from boxwise.geometry.sampling import MAX_SIDE

MAX_LEVELS = 64

_LISTS = list, tuple


def listed_sides(shapes: Sequence[Any], pixels: int) -> list[int]:
    """Return the height and width of each level in turn, once they are known to make so many `pixels`."""
    if not 0 < len(shapes) <= MAX_LEVELS:
        raise ValueError(f"shapes must have 1 to {MAX_LEVELS} levels, got {len(shapes)}")
    sides: list[int] = []
    total = 0
    for shape in shapes:
        if not isinstance(shape, _LISTS) or len(shape) != 2:
            shape = several("each of shapes", shape, 2, "a height and a width")
        height, width = shape
        if type(height) is not int or type(width) is not int or height < 1 or width < 1:
            height, width = whole("shapes", height, 1), whole("shapes", width, 1)
        if height > MAX_SIDE or width > MAX_SIDE:
            raise ValueError(f"shapes must have at most {MAX_SIDE} pixels a side, got {reprlib.repr(shape)}")
        sides += height, width
        total += height * width
    if total != pixels:
        raise ValueError(f"shapes must have the {pixels} pixels of values in all, got {total}")
    return sides
