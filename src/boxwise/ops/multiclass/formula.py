"""Who is a candidate, and in which order candidates come.

A candidate is a point of the head with one of its classes. Its place is point × classes + class.
"""

import math

from boxwise.runtime.primitives import Flag, Real

GREEDY, FAST = range(2)
METHODS = {"greedy": GREEDY, "fast": FAST}


def logit(probability: float) -> float:
    """Logits are filtered and ranked as they are, so only those of detections need a sigmoid."""
    if not 0.0 < probability < 1.0:
        return math.inf if probability > 0.0 else -math.inf
    return math.log(probability / (1.0 - probability))


def comes_before(score: Real, place: Real, other_score: Real, other_place: Real) -> Flag:
    return (score > other_score) | ((score == other_score) & (place < other_place))
