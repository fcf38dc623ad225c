"""What overlap and suppression need to know of a shape. A kernel is compiled with one of `shapes` in this place."""

from typing import Any

from boxwise.geometry.boxes import Extent, Row
from boxwise.runtime.primitives import Flag, Option, Real

Figure = Any
"""A box made ready for pairing: a tuple of eight, of which the shape uses the first FIELDS."""
Triple = Any
"""A value for each of x, y and z."""

Grads = Any
"""The derivatives of a value by what it uses of one figure: the size of the intersection, the figure's own size, the
low and the high corner of its envelope, its centre, and arctan(width / height)."""

MomentGrads = Any
"""The derivatives of a value by the `moments` of one figure: by its mean, a triple; by the logarithms of its sides, a
triple; and by the covariance of its own two axes, in units of the product of their standard deviations."""

FIELDS: int = 8
SOLID: bool = False
WORTH_SKIPPING: bool = True
"""Whether testing envelopes first is cheaper than `intersection`."""


def read(row: Row, fmt: Option) -> Figure:
    """The figure of a box. Its size is 0 if a side is not positive, and NaN if a number is not finite."""
    raise NotImplementedError


def size(figure: Figure) -> Real:
    """Area, or volume."""
    raise NotImplementedError


def intersection(a: Figure, b: Figure) -> Real:
    """The size of the intersection: exactly 0 for disjoint figures, and exactly `size` for equal ones."""
    raise NotImplementedError


def enclosure(a: Figure, b: Figure) -> Real:
    """The size of what GIoU encloses both figures in: exactly `size` for equal ones that are convex."""
    raise NotImplementedError


def envelope(figure: Figure) -> Extent:
    """An upright box around the figure; where two do not meet, the figures are disjoint. NaN if the size is."""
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


def moments(figure: Figure) -> Figure:
    """The solid that has the figure's mean and covariance. Its x and y count from the centre that `offset` uses."""
    raise NotImplementedError


def contains(figure: Figure, point: Triple, margin: Real, closed: Option) -> Flag:
    """Whether the figure holds a point, by the rules of `geometry.containment`. Only a solid reads the point's z."""
    raise NotImplementedError


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    """The chain rule from `grads` to the stored numbers `row` of figure `a`, when it is paired with `b`.

    The intersection grows by length × outward speed, summed over the parts of a's outline that lie inside b.
    A part on b's own outline counts half, which makes the gradient of equal figures exactly zero.
    """
    raise NotImplementedError


def moments_vjp(row: Row, fmt: Option, figure: Figure, grads: MomentGrads) -> Row:
    """The chain rule from `grads` to the stored numbers `row` of the figure."""
    raise NotImplementedError


def giou_vjp(
    row: Row, fmt: Option, a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real
) -> Row:
    """As `vjp`, from the three sizes that GIoU uses. Where both figures bound the enclosure, each counts half."""
    raise NotImplementedError
