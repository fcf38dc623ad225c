"""Who takes part in suppression, who suppresses whom, and how a score decays."""

from boxwise.formulas.boxes import Row, is_finite
from boxwise.formulas.primitives import Flag, Option, Real, divide, exp, like, where, wide

GAUSSIAN, LINEAR = range(2)
METHODS = {"gaussian": GAUSSIAN, "linear": LINEAR}


def takes_part(row: Row, score: Real, min_score: Real) -> Flag:
    """A `min_score` of NaN stands for none."""
    least = like(min_score, score)
    return is_finite(row) & (score == score) & ((score > least) | (least != least))


def exceeds(iou: Real, threshold: Real, model: Real) -> Flag:
    """Compare in the precision of `model`, the boxes' own, just as `iou(...) > threshold` would."""
    return like(iou, model) > like(threshold, model)


def decayed(score: Real, iou: Real, method: Option, sigma: Real, threshold: Real, model: Real) -> Real:
    """A score after a better box was kept. The factor is taken in float64, where devices agree."""
    overlap = wide(like(iou, model))
    if method == GAUSSIAN:
        factor = exp(divide(-overlap * overlap, sigma))
    else:
        factor = where(exceeds(iou, threshold, model), 1.0 - overlap, 1.0)
    return like(wide(score) * factor, score)
