"""Who takes part in suppression, who suppresses whom, and how a score decays."""

from boxwise.geometry.boxes import Row, is_finite
from boxwise.geometry.overlap import exceeds
from boxwise.runtime.primitives import Flag, Option, Real, cast, divide, exp, where, wide

GAUSSIAN, LINEAR = range(2)
METHODS = {"gaussian": GAUSSIAN, "linear": LINEAR}


def takes_part(row: Row, score: Real, min_score: Real) -> Flag:
    """A `min_score` of NaN stands for none."""
    least = cast(min_score, score)
    return is_finite(row) & (score == score) & ((score > least) | (least != least))


def decayed(score: Real, iou: Real, method: Option, sigma: Real, threshold: Real, like: Real) -> Real:
    """A score after a better box was kept. The factor is taken in float64, where devices agree."""
    overlap = wide(cast(iou, like))
    if method == GAUSSIAN:
        factor = exp(divide(-overlap * overlap, sigma))
    else:
        factor = where(exceeds(iou, threshold, like), 1.0 - overlap, 1.0)
    return cast(wide(score) * factor, score)
