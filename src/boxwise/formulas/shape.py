"""What overlap and suppression need to know of a shape. A kernel is compiled with one of `shapes` in this place."""

from typing import Any

from boxwise.formulas.boxes import Extent, Row
from boxwise.formulas.primitives import Option, Real

Figure = Any
"""A box made ready for pairing: a tuple of eight, of which the shape uses the first FIELDS."""
Triple = Any
"""A value for each of x, y and z."""

FIELDS: int = 8
SOLID: bool = False
WORTH_SKIPPING: bool = True
"""Whether testing envelopes first is cheaper than `shared`."""


def read(row: Row, fmt: Option) -> Figure:
    """The figure of a box. Its size is 0 if a side is not positive, and NaN if a number is not finite."""
    raise NotImplementedError


def size(figure: Figure) -> Real:
    """Area, or volume."""
    raise NotImplementedError


def shared(a: Figure, b: Figure) -> Real:
    """The size of the intersection: exactly 0 for disjoint figures, and exactly `size` for equal ones."""
    raise NotImplementedError


def envelope(figure: Figure) -> Extent:
    """An upright box around the figure; where two do not meet, the figures share nothing. NaN if the size is."""
    raise NotImplementedError


def offset(a: Figure, b: Figure) -> Triple:
    """From the centre of `a` to that of `b`."""
    raise NotImplementedError


def reach(figure: Figure) -> tuple[Triple, Triple]:
    """The low and the high corner of the tight upright envelope, from the centre."""
    raise NotImplementedError


def sides(figure: Figure) -> tuple[Real, Real]:
    """Two numbers in the ratio of width to height."""
    raise NotImplementedError
