"""What becomes of an anchor, given its best truth."""

from boxwise.runtime.primitives import Flag, Real, cast, where

BACKGROUND, IGNORED = -1, -2


def beats(iou: Real, truth: Real, best: Real, winner: Real) -> Flag:
    """Whether an anchor prefers `truth` to its `winner` so far. On ties the lower wins, in whatever order they come."""
    return (iou > best) | ((iou == best) & (truth < winner))


def promotes(iou: Real, best_of_truth: Real, least: Real) -> Flag:
    return (iou == best_of_truth) & (iou > 0.0) & (iou >= cast(least, iou))


def verdict(truth: Real, iou: Real, promoted: Flag, low: Real, high: Real) -> Real:
    """`truth` is BACKGROUND if the image has none, and `iou` is NaN for an anchor that is not finite."""
    by_overlap = where(iou < cast(low, iou), BACKGROUND, where(iou < cast(high, iou), IGNORED, truth))
    return where(iou != iou, IGNORED, where(promoted | (truth < 0), truth, by_overlap))
