"""The rectangle that has the mean and the covariance of a quad's area. The quad should lie about the origin."""

from boxwise.geometry.boxes import Row, length, signed_area
from boxwise.geometry.grads import over
from boxwise.geometry.shape import Figure, MomentGrads
from boxwise.runtime.primitives import Real, absolute, cast, maximum, sqrt, where


def _product(u0: Real, u1: Real, u2: Real, v0: Real, v1: Real, v2: Real) -> Real:
    """Twelve times the mean of u × v over a triangle, at whose corners they have these values."""
    return u0 * v0 + u1 * v1 + u2 * v2 + (u0 + u1 + u2) * (v0 + v1 + v2)


def _along(quad: Row, x: Real, y: Real, cos: Real, sin: Real) -> tuple[Real, Real, Real, Real]:
    """How far each corner lies from (x, y) in one direction."""
    return (
        (quad[0] - x) * cos + (quad[1] - y) * sin, (quad[2] - x) * cos + (quad[3] - y) * sin,
        (quad[4] - x) * cos + (quad[5] - y) * sin, (quad[6] - x) * cos + (quad[7] - y) * sin,
    )  # fmt: skip


def _covariance(u: Row, v: Row, share: Real) -> Real:
    """Thrice the mean of u × v over the quad, of whose area triangle 012 has this `share`."""
    first, second = _product(u[0], u[1], u[2], v[0], v[1], v[2]), _product(u[0], u[3], u[2], v[0], v[3], v[2])
    return 0.25 * (share * first + (1.0 - share) * second)


def quad_moments(quad: Row) -> Figure:
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    share = over(0.5 * ((x1 - x0) * (y2 - y0) - (y1 - y0) * (x2 - x0)), signed_area(quad))
    zero, one = cast(0.0, x0), cast(1.0, x0)
    x = over(x0 + x2 + share * x1 + (1.0 - share) * x3, 3.0 * one)
    y = over(y0 + y2 + share * y1 + (1.0 - share) * y3, 3.0 * one)
    u, v = _along(quad, x, y, one, zero), _along(quad, x, y, zero, one)
    gap, shear = 0.5 * (_covariance(u, u, share) - _covariance(v, v, share)), _covariance(u, v, share)
    # Of the two principal axes, the one within 45° of x.
    run, rise = absolute(gap) + length(gap, shear), where(gap < 0.0, -shear, shear)
    norm = length(run, rise)
    cos, sin = where(norm == 0.0, one, over(run, norm)), over(rise, norm)
    # Measured anew along those axes, the short side of a thin quad keeps its digits.
    u, v = _along(quad, x, y, cos, sin), _along(quad, x, y, -sin, cos)
    half_w, half_h = sqrt(maximum(_covariance(u, u, share), 0.0)), sqrt(maximum(_covariance(v, v, share), 0.0))
    return x, y, half_w, half_h, cos, sin, zero, zero


def _gain(x: Real, y: Real, moments: Figure, grads: MomentGrads) -> Real:
    """The derivative by area that is added at (x, y), times the whole area."""
    mean_x, mean_y, half_w, half_h, cos, sin, _, _ = moments
    grad_mean, grad_sides, grad_shear = grads
    dx, dy = x - mean_x, y - mean_y
    u, v = over(dx * cos + dy * sin, half_w), over(dy * cos - dx * sin, half_h)
    of_sides = grad_sides[0] * (1.5 * u * u - 0.5) + grad_sides[1] * (1.5 * v * v - 0.5)
    return grad_mean[0] * dx + grad_mean[1] * dy + of_sides + 3.0 * grad_shear * u * v


def _edge_vjp(x0: Real, y0: Real, x1: Real, y1: Real, moments: Figure, grads: MomentGrads) -> Row:
    """Six times the area times the derivatives by an edge's start and end, by Simpson's rule, which is exact here."""
    middle = 2.0 * _gain(0.5 * (x0 + x1), 0.5 * (y0 + y1), moments, grads)
    start, end = _gain(x0, y0, moments, grads) + middle, middle + _gain(x1, y1, moments, grads)
    return start * (y1 - y0), start * (x0 - x1), end * (y1 - y0), end * (x0 - x1)


def quad_moments_vjp(quad: Row, grads: MomentGrads) -> Row:
    """From the moments to the corners, by way of the area that a moving edge sweeps."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    moments, scale = quad_moments(quad), over(cast(1.0, x0), 6.0 * signed_area(quad))
    a, b = _edge_vjp(x0, y0, x1, y1, moments, grads), _edge_vjp(x1, y1, x2, y2, moments, grads)
    c, d = _edge_vjp(x2, y2, x3, y3, moments, grads), _edge_vjp(x3, y3, x0, y0, moments, grads)
    return (
        scale * (d[2] + a[0]), scale * (d[3] + a[1]), scale * (a[2] + b[0]), scale * (a[3] + b[1]),
        scale * (b[2] + c[0]), scale * (b[3] + c[1]), scale * (c[2] + d[0]), scale * (c[3] + d[1]),
    )  # fmt: skip
