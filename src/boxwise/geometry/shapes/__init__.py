"""The kinds of shape whose overlap is known. Each module here implements `formulas.shape`."""

from types import ModuleType

from boxwise.core.formats import CODES, OBB, QUAD, XYWH
from boxwise.geometry.shapes import quads, rectangles, solids, upright

SHAPES: tuple[ModuleType, ...] = (upright, rectangles, quads, solids)
UPRIGHT, RECTANGLES, QUADS, SOLIDS = range(4)


def common_shape(a_fmt: int, b_fmt: int) -> int:
    """The simplest flat shape that holds boxes of both formats."""
    most = max(a_fmt, b_fmt)
    return UPRIGHT if most < OBB else QUADS if most == QUAD else RECTANGLES


def needs_float64(a_fmt: int, b_fmt: int) -> bool:
    """Tell whether float32 would lose digits of the boxes before their overlap is taken.

    That is so for quads, and where one format gives corners, a corner and sides, or a centre, and the other differs.
    """
    if QUAD in (a_fmt, b_fmt):
        return True
    return (a_fmt < XYWH) != (b_fmt < XYWH) or (a_fmt == XYWH) != (b_fmt == XYWH)


PAIRINGS = [[(a, b, common_shape(a, b), needs_float64(a, b)) for b in CODES.values()] for a in CODES.values()]
"""For two formats: both of them, their common shape, and whether to compute in float64."""
