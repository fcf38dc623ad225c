"""Convert, measure, clip and normalise boxes."""

from typing import Any

from boxwise.core.arrays import Kind, as_array, as_stored
from boxwise.core.checks import choice
from boxwise.core.formats import BOX3D, CODES, NAMES, OBB, QUAD, WIDTHS, format_of
from boxwise.geometry.angles import RULES
from boxwise.ops.boxes.api_rows import map_boxes
from boxwise.runtime.declare import public


@public("boxes")
def convert(boxes: Kind, src: str, dst: str) -> Kind:
    """Return (..., D) boxes of format `src` in format `dst`, as a new array.

    An upright `dst` gives the envelope. From `quad` to a rotated format gives the rectangle of least area,
    under the rule `le90`; that direction alone has no gradient.
    """
    boxes = as_array("boxes", boxes)
    choice("src", src, CODES)
    source, target = format_of("boxes", boxes, src), choice("dst", dst, CODES)
    if target == BOX3D and source != BOX3D:
        raise ValueError(f"dst cannot be 'box3d' for src {src!r}, which has no z or height")
    return as_stored(map_boxes("convert", boxes, WIDTHS[target], [source, target]), boxes)


@public()
def area(boxes: Kind, *, fmt: str | None = None) -> Kind:
    """Return the areas (...) of (..., D) boxes: 0 if a side is not positive, NaN if a number is not finite.

    Half-precision boxes give float32, since their areas would overflow.
    """
    boxes = as_array("boxes", boxes)
    return map_boxes("area", boxes, 1, [format_of("boxes", boxes, fmt)])[..., 0]


@public("boxes")
def clip(boxes: Kind, size: Any, *, fmt: str | None = None) -> Kind:
    """Return (..., D) boxes cut to an image of `size`: (height, width), or (B, 2) for (B, ..., N, D) boxes.

    A rotated box is cut only if its sides lie within 1° of the axes, and keeps its angle. Quads are refused.
    """
    boxes = as_array("boxes", boxes)
    code = format_of("boxes", boxes, fmt)
    if code == QUAD:
        raise ValueError("boxes must be rectangles, got format 'quad': a clipped quad can have eight corners")
    if size is None:
        raise TypeError("size must be (height, width) or (B, 2), got None")
    return as_stored(map_boxes("clip", boxes, WIDTHS[code], [code], size), boxes)


@public("boxes")
def normalize_angle(boxes: Kind, rule: str, *, fmt: str | None = None) -> Kind:
    """Return the same (..., D) rotated rectangles with their clockwise angle in the range of `rule`.

    `le90` is [-π/2, π/2) and `le135` is [-π/4, 3π/4), both with w ≥ h; `oc` is (0, π/2]; `half_pi` is [0, π/2).
    """
    boxes = as_array("boxes", boxes)
    code = format_of("boxes", boxes, fmt)
    if not OBB <= code < QUAD:
        raise ValueError(f"fmt must be a format with an angle ({', '.join(NAMES[OBB:QUAD])}), got {NAMES[code]!r}")
    return as_stored(map_boxes("normalize_angle", boxes, WIDTHS[code], [code, choice("rule", rule, RULES)]), boxes)
