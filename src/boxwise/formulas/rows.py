"""The formulas that turn one row of numbers into another. One kernel on each back end runs them all."""

from typing import Any

from boxwise.formulas import coding, geometry
from boxwise.formulas.boxes import Row

FORMULAS = {
    formula.__name__: formula
    for formula in (
        geometry.convert, geometry.area, geometry.clip, geometry.normalize_angle, coding.encode, coding.decode,
    )
}  # fmt: skip


def formula(row: Row, anchor: Row, size: geometry.Size, numbers: geometry.Numbers, *options: Any) -> Row:
    """The signature that they share. A kernel is compiled with one of them in this place."""
    raise NotImplementedError
