"""ProbIoU (Llerena et al., 2021): one less the Hellinger distance of two Gaussians, each with the moments of its box.

The Bhattacharyya distance is `apart` + ½ ln(1 + `unlike`). Both terms are written here as sums of squares of
ratios. So nothing cancels for thin or nearly equal boxes, no epsilon is needed, and equal boxes give exactly 1.
"""

from typing import Any

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.shape import Figure, Triple
from boxwise.geometry.shapes.rectangles import COS, HALF_H, HALF_W, SIN, X, Y, along_axes, turn
from boxwise.geometry.shapes.solids import HALF_DEPTH
from boxwise.runtime.primitives import Real, divide, exp, fma, minimum, negated, reciprocal, sqrt, where

Gaussian = Any
"""A figure's `shape.moments`, with 1 / √(2 × half width × half height) in place of z; or 0 there, if it is empty."""
SCALE = 6

_SERIES_BELOW = 0.125
FAR = 1024.0  # e to the minus this is 0 in any precision


def gaussian(figure: Figure) -> Gaussian:
    """All that `gaussian_probiou` needs of one figure. It pays to keep this for a box that meets many."""
    x, y, half_w, half_h, cos, sin, _, half_depth = shape.moments(figure)
    size, area = shape.size(figure), 2.0 * half_w * half_h
    real = (size > 0.0) & (area > 0.0)
    scale = where(real, reciprocal(sqrt(where(real, area, 1.0))), 0.0)
    return x, y, half_w, half_h, cos, sin, fma(0.0, size, scale), half_depth


def mean_offset(offset: Triple, a: Gaussian, b: Gaussian) -> Triple:
    """From the mean of `a` to that of `b`, given the `shape.offset` of their figures."""
    return offset[0] + (b[X] - a[X]), offset[1] + (b[Y] - a[Y]), offset[2]


def side_terms(a: Gaussian, b: Gaussian, sign: Real) -> Triple:
    """With a `sign` of -1, how the areas differ; and the aspects, were the boxes parallel; and were they crossed."""
    scale = a[SCALE] * b[SCALE]
    return (
        scale * (a[HALF_W] * a[HALF_H] + sign * (b[HALF_W] * b[HALF_H])),
        scale * (a[HALF_W] * b[HALF_H] + sign * (b[HALF_W] * a[HALF_H])),
        scale * (a[HALF_W] * b[HALF_W] + sign * (a[HALF_H] * b[HALF_H])),
    )


def offset_terms(offset: Triple, own: Gaussian, scale: Real) -> tuple[Real, Real]:
    """The offset along each axis of one box, times the other half side."""
    along, across = along_axes(offset[0], offset[1], own[COS], own[SIN])
    return along * (scale * own[HALF_H]), across * (scale * own[HALF_W])


def plane_terms(offset: Triple, a: Gaussian, b: Gaussian) -> tuple[Real, Real]:
    """`apart` and `unlike` in the plane."""
    cos, sin = turn(a, b)
    areas, parallel, crossed = side_terms(a, b, -1.0)
    parallel, crossed = cos * parallel, sin * crossed
    unlike = fma(areas, areas, fma(parallel, parallel, crossed * crossed))
    a_along, a_across = offset_terms(offset, a, a[SCALE] * b[SCALE])
    b_along, b_across = offset_terms(offset, b, a[SCALE] * b[SCALE])
    squares = fma(a_along, a_along, a_across * a_across) + fma(b_along, b_along, b_across * b_across)
    return 0.75 * squares * reciprocal(1.0 + unlike), unlike


def depth_terms(dz: Real, a_half: Real, b_half: Real) -> tuple[Real, Real]:
    """`apart` and `unlike` along z."""
    gap = a_half - b_half
    return divide(0.75 * dz * dz, a_half * a_half + b_half * b_half), divide(gap * gap, 2.0 * a_half * b_half)


def _lost(apart: Real, left: Real) -> Real:
    """1 - `left`, which is e to the minus `apart`, with all its digits."""
    square = apart * apart  # it is (1 + left) × tanh(apart / 2), and this a Padé approximant, good to 1e-17
    tanh = apart * fma(square, square + 420.0, 15120.0) * reciprocal(fma(square, fma(square, 30.0, 3360.0), 30240.0))
    return where(apart < _SERIES_BELOW, (1.0 + left) * tanh, 1.0 - left)


def hellinger(offset: Triple, a: Gaussian, b: Gaussian) -> tuple[Real, Real]:
    """The Bhattacharyya coefficient and the Hellinger distance: 0 and 1 if a box is empty. `offset` is of the means."""
    apart, unlike = plane_terms(offset, a, b)
    if shape.SOLID:
        apart_z, unlike_z = depth_terms(offset[2], a[HALF_DEPTH], b[HALF_DEPTH])
        apart, unlike = apart + apart_z, unlike + unlike_z + unlike * unlike_z
    real = (minimum(a[SCALE], b[SCALE]) > 0.0) & (apart < FAR) & (unlike < INFINITY)
    apart, unlike = where(real, apart, FAR), where(real, unlike, 0.0)
    root, left = sqrt(1.0 + unlike), exp(negated(apart))
    per_root = reciprocal(root)
    square = fma(unlike, reciprocal(1.0 + root), _lost(apart, left)) * per_root
    return left * per_root, sqrt(minimum(square, 1.0))


def gaussian_probiou(offset: Triple, a: Gaussian, b: Gaussian) -> Real:
    """The ProbIoU of two figures, from their `shape.offset` and their `gaussian`s. NaN if one is not finite."""
    coefficient, distance = hellinger(mean_offset(offset, a, b), a, b)
    return fma(0.0, a[SCALE] + b[SCALE], coefficient * reciprocal(1.0 + distance))


def probiou(a: Figure, b: Figure) -> Real:
    return gaussian_probiou(shape.offset(a, b), gaussian(a), gaussian(b))
