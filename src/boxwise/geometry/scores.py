"""The scores of classes."""

from boxwise.runtime.primitives import Option, Real, absolute, cast, divide, exp, log, negated, saturate, sqrt, where


def sigmoid(logit: Real) -> Real:
    """NaN stays NaN."""
    small = exp(negated(absolute(logit)))
    return divide(where(logit < 0.0, small, 1.0), 1.0 + small)


def probability(score: Real, logits: Option) -> Real:
    """In [0, 1], and 0 for NaN."""
    if logits:
        score = sigmoid(score)
    return saturate(score)


def power(base: Real, exponent: Real) -> Real:
    """For a base in [0, 1], and one exponent for a whole call. The usual exponents need no logarithm."""
    if exponent == 0.5:
        result = sqrt(base)
    elif exponent == 6.0:
        cube = base * base * base
        result = cube * cube
    elif exponent == 2.0:
        result = base * base
    elif exponent == 1.0:
        result = base
    elif exponent == 0.0:
        result = cast(1.0, base)
    else:
        result = exp(cast(exponent, base) * log(base))
    return result
