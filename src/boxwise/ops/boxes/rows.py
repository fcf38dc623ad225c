"""The formulas that turn one row of numbers into another. One kernel on each back end runs them all."""

import math
from typing import Any

from boxwise.geometry.boxes import Row
from boxwise.ops.boxes import formula as geometry
from boxwise.ops.boxes import formula_coding as coding

FORMULAS = {
    formula.__name__: formula
    for formula in (
        geometry.convert, geometry.area, geometry.clip, geometry.normalize_angle, coding.encode, coding.decode,
    )
}  # fmt: skip


def formula(row: Row, anchor: Row, size: geometry.Size, numbers: geometry.Numbers, *options: Any) -> Row:
    """The signature that they share. A kernel is compiled with one of them in this place."""
    raise NotImplementedError


def row_counts(shape: tuple[int, ...], row_width: int) -> tuple[int, int, int]:
    """For an array (B, ..., K · row_width): its images, its rows an image, and K. Up to two axes are one image."""
    repeats = shape[-1] // row_width
    if len(shape) == 2:
        return 1, shape[0] * repeats, repeats
    return shape[0] if len(shape) > 2 else 1, math.prod(shape[1:-1]) * repeats, repeats
