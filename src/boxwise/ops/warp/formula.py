"""Matrices: apply one, invert one, and make those of `letterbox`, `random_affine` and `mosaic`. All in float64."""

from typing import Any

from boxwise.core.formats import OBB_DEG
from boxwise.geometry.boxes import INFINITY, NAN, heading
from boxwise.geometry.rounding import clamp
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, floor, maximum, minimum, where

Matrix = Any
"""Nine numbers, row by row. An affine matrix ends in 0, 0, 1."""
Affine = Any
"""The first six."""
Size = Any
"""Height and width."""
Draw = Any
"""Degrees, scale, degrees of shear along x and y, shares of shift along x and y, and a number below zero to flip."""

LETTERBOX, AFFINE, MOSAIC = range(3)
"""The ways to place images."""
DRAWS = 7
MOSAIC_IMAGES = 4

_SINGULAR = 2.0**-44  # a determinant that is this share of its terms is only their rounding


def mapped(matrix: Matrix, x: Real, y: Real) -> tuple[Real, Real]:
    a, b, c, d, e, f, _, _, _ = matrix
    w = depth(matrix, x, y)
    return divide(a * x + b * y + c, w), divide(d * x + e * y + f, w)


def depth(matrix: Matrix, x: Real, y: Real) -> Real:
    """The divisor of a point. It changes sign at the horizon."""
    return matrix[6] * x + matrix[7] * y + matrix[8]


def jacobian(matrix: Matrix, x: Real, y: Real) -> tuple[Real, Real, Real, Real]:
    """What becomes of a step along x at a point, and then of a step along y."""
    a, b, _, d, e, _, g, h, _ = matrix
    u, v = mapped(matrix, x, y)
    w = depth(matrix, x, y)
    return divide(a - g * u, w), divide(d - g * v, w), divide(b - h * u, w), divide(e - h * v, w)


def is_regular(matrix: Matrix) -> Flag:
    """Whether a matrix is finite and has an inverse."""
    a, b, c, d, e, f, g, h, i = matrix
    determinant = g * (b * f - c * e) + h * (c * d - a * f) + i * (a * e - b * d)
    terms = absolute(g) * (absolute(b * f) + absolute(c * e)) + absolute(h) * (absolute(c * d) + absolute(a * f))
    terms += absolute(i) * (absolute(a * e) + absolute(b * d))
    return (absolute(determinant) > _SINGULAR * terms) & (terms < INFINITY)


def inverted(matrix: Matrix) -> Matrix:
    """The inverse, scaled so that no number of its last row exceeds 1; or NaN if there is none."""
    a, b, c, d, e, f, g, h, i = matrix
    p, q, r = d * h - e * g, b * g - a * h, a * e - b * d
    most = maximum(absolute(p), absolute(q))
    norm = where(is_regular(matrix), where(absolute(r) >= most, r, most), NAN)
    return (
        divide(e * i - f * h, norm), divide(c * h - b * i, norm), divide(b * f - c * e, norm),
        divide(f * g - d * i, norm), divide(a * i - c * g, norm), divide(c * d - a * f, norm),
        divide(p, norm), divide(q, norm), divide(r, norm),
    )  # fmt: skip


def true_side(side: Real, limit: Real) -> Real:
    """A side that nobody could check, as whole pixels of its padded image."""
    return floor(clamp(side, 0.0, limit))


def _letterbox(size: Size, output: Size) -> Affine:
    """The image fills whole pixels, as if it were resized and then padded."""
    height, width = maximum(size[0], 1.0), maximum(size[1], 1.0)
    scale = minimum(divide(output[0], height), divide(output[1], width))
    rows, columns = maximum(floor(height * scale + 0.5), 1.0), maximum(floor(width * scale + 0.5), 1.0)
    top, left, zero = floor(0.5 * (output[0] - rows)), floor(0.5 * (output[1] - columns)), cast(0.0, scale)
    return divide(columns, width), zero, left, zero, divide(rows, height), top


def _tangent(degrees: Real) -> Real:
    cos, sin = heading(degrees, OBB_DEG)
    return divide(sin, cos)


def _target(pivot: Real, side: Real, shift: Real) -> Real:
    """Where the pivot goes. It moves by whole pixels, so that a shift alone blurs nothing."""
    return pivot + floor(side * (0.5 + shift) - pivot + 0.5)


def _about(x: Real, y: Real, output: Size, draw: Draw) -> Affine:
    """Flip, scale, shear and turn about (x, y), and take that point to the shifted centre of the output."""
    degrees, scale, shear_x, shear_y, shift_x, shift_y, flip = draw
    cos, sin = heading(degrees, OBB_DEG)
    p, q = _tangent(shear_x), _tangent(shear_y)
    r, across = 1.0 + p * q, where(flip < 0.0, 0.0 - scale, scale)  # one shear after the other keeps the area
    a, b = across * (cos - sin * q), scale * (cos * p - sin * r)
    d, e = across * (sin + cos * q), scale * (sin * p + cos * r)
    c, f = _target(x, output[1], shift_x) - (a * x + b * y), _target(y, output[0], shift_y) - (d * x + e * y)
    return a + 0.0, b + 0.0, c, d + 0.0, e + 0.0, f  # without negative zeros


def canvas_of(inverse: Matrix, size: Size) -> Matrix:
    """The inverse for the canvas of a mosaic, given that for its last image. The canvas has twice the `size`."""
    a, b, c, d, e, f, g, h, i = inverse
    return a, b, c + size[1], d, e, f + size[0], g, h, i


def corner_on_canvas(image: Real, own: Size, size: Size) -> tuple[Real, Real]:
    """The top and left of an image. To subtract them is exact, so the four images leave no seam."""
    return size[0] - where((image & 2) == 0, own[0], 0.0), size[1] - where((image & 1) == 0, own[1], 0.0)


def placed(image: Real, size: Size, output: Size, draw: Draw, way: Option) -> Affine:
    """The matrix of the image that has this number. The four of a mosaic meet at a corner of each."""
    height, width = size
    if way == LETTERBOX:
        affine = _letterbox(size, output)
    elif way == AFFINE:
        affine = _about(0.5 * width, 0.5 * height, output, draw)
    else:
        affine = _about(where((image & 1) == 0, width, 0.0), where((image & 2) == 0, height, 0.0), output, draw)
    return affine
