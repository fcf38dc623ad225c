"""The cost of matching a query to a truth, as DETR and its successors define it."""

from typing import Any

from boxwise.geometry.boxes import Row
from boxwise.geometry.scores import power, sigmoid
from boxwise.runtime.primitives import Option, Real, absolute, cast, divide, exp, log, where

FOCAL, SOFTMAX = range(2)
CLASS_COSTS = {"focal": FOCAL, "softmax": SOFTMAX}

Focal = Any
"""Alpha, gamma and eps."""
Weights = Any
"""The factors of the class, the L1 and the overlap cost."""


def cost_of_class(score: Real, peak: Real, total: Real, focal: Focal, class_cost: Option, logits: Option) -> Real:
    """A softmax of logits needs the query's highest, `peak`, and the `total` of exp(logit − peak)."""
    if class_cost == SOFTMAX:
        if logits:
            score = divide(exp(score - peak), total)
        cost = -score
    else:
        if logits:
            score = sigmoid(score)
        alpha, eps, rest = cast(focal[0], score), cast(focal[2], score), 1.0 - score
        as_positive = alpha * power(rest, focal[1]) * -log(score + eps)
        cost = as_positive - (1.0 - alpha) * power(score, focal[1]) * -log(rest + eps)
    return cost


def _gap(a: Row, b: Row, factors: Row, k: Option) -> Real:
    gap = absolute(a[k] - b[k])
    return cast(factors[k], gap) * gap


def l1_distance(a: Row, b: Row, factors: Row, width: Option) -> Real:
    distance = _gap(a, b, factors, 0) + _gap(a, b, factors, 1) + _gap(a, b, factors, 2) + _gap(a, b, factors, 3)
    if width > 4:
        distance += _gap(a, b, factors, 4) + _gap(a, b, factors, 5) + _gap(a, b, factors, 6) + _gap(a, b, factors, 7)
    return distance


def pair_cost(of_class: Real, distance: Real, overlap: Real, weights: Weights, nan_cost: Real) -> Real:
    cost = cast(weights[0], distance) * of_class + cast(weights[1], distance) * distance
    cost += cast(weights[2], distance) * (1.0 - cast(overlap, distance))
    return where(cost * 0.0 == 0.0, cost, cast(nan_cost, cost))
