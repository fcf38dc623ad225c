"""Two spans on one axis. Each is given from its own origin, and that of the second lies `shift` further on."""

from boxwise.geometry.grads import sign, within
from boxwise.runtime.primitives import Real, maximum, minimum


def common_length(shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real) -> Real:
    """The length of their intersection."""
    return maximum(minimum(a_high, shift + b_high) - maximum(a_low, shift + b_low), 0.0)


def joint_length(shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real) -> Real:
    """The length of the shortest span that holds both."""
    return maximum(a_high, shift + b_high) - minimum(a_low, shift + b_low)


def joint_length_vjp(
    shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real, grad_joint: Real
) -> tuple[Real, Real]:
    """From `joint_length` to `a_low` and `a_high`. An end moves with the span that reaches further; a tie is shared."""
    half = grad_joint * 0.5
    return half * (sign(a_low - (shift + b_low)) - 1.0), half * (sign(a_high - (shift + b_high)) + 1.0)


def span_vjp(
    shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real,
    grad_common: Real, grad_length: Real, grad_low: Real, grad_high: Real,
) -> tuple[Real, Real]:  # fmt: skip
    """From `common_length`, and the length and both ends of the first span, to that span's centre and length."""
    high = grad_common * within(a_high, shift + b_low, shift + b_high) + grad_length + grad_high
    low = grad_low - (grad_common * within(a_low, shift + b_low, shift + b_high) + grad_length)
    return high + low, 0.5 * (high - low)
