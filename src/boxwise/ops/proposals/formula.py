"""Which decoded boxes may become proposals."""

from boxwise.geometry.boxes import NAN, Row, frame_of
from boxwise.runtime.primitives import Option, Real, cast, where


def screened(score: Real, row: Row, fmt: Option, min_size: Real) -> Real:
    """The score of a box, or NaN if a side is too short. An empty box always is, since nothing would suppress it."""
    _, _, w, h, _ = frame_of(row, fmt)
    least = cast(min_size, w)
    return where((w > 0.0) & (h > 0.0) & (w >= least) & (h >= least), score, NAN)
