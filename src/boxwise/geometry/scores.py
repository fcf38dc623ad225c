"""The scores of classes."""

from boxwise.runtime.primitives import Option, Real, absolute, divide, exp, negated, saturate, where


def probability(score: Real, logits: Option) -> Real:
    """In [0, 1], and 0 for NaN."""
    if logits:
        small = exp(negated(absolute(score)))
        score = divide(where(score < 0.0, small, 1.0), 1.0 + small)
    return saturate(score)
