"""The kinds of shape whose overlap is known. Each module here implements `geometry.shape`."""

from types import ModuleType
from typing import NamedTuple

from boxwise.core.arrays import Array
from boxwise.core.formats import OBB, QUAD, XYWH, Formats, format_of, split_formats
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


class Pairing(NamedTuple):
    """How kernels pair two sets of boxes."""

    a_fmt: int
    b_fmt: int
    shape_code: int
    wide: bool
    """Whether to compute in float64."""


def pairing(fmt: Formats, **boxes: Array) -> Pairing:
    """Check two named sets of boxes against `fmt`; or one, that is paired with itself."""
    names = split_formats(fmt) if len(boxes) == 2 else (fmt,)
    codes = [format_of(name, boxes[name], own) for name, own in zip(boxes, names, strict=True)]  # type: ignore[arg-type]
    return Pairing(codes[0], codes[-1], common_shape(codes[0], codes[-1]), needs_float64(codes[0], codes[-1]))
