"""Convert, measure, clip and normalise boxes."""

from typing import Any

from boxwise.core.arrays import Array, Kind, result_dtype, stored_dtype, then_cast, working_dtype
from boxwise.core.checks import choice
from boxwise.core.formats import BOX3D, CODES, NAMES, OBB, QUAD, WIDTHS, format_of
from boxwise.core.roles import Boxes, Setting
from boxwise.geometry.angles import RULES
from boxwise.ops.boxes.api_rows import plan_boxes
from boxwise.runtime.declare import Plan, operator


def _to_boxes(formula: str, boxes: Array, fmt: int, options: list[int]) -> Plan[Array]:
    return then_cast(plan_boxes(formula, boxes, WIDTHS[fmt], options), working_dtype(boxes), stored_dtype(boxes))


@operator(boxes=Boxes(option="src"), returns=[Boxes(option="dst")])
def convert(boxes: Kind, src: str, dst: str) -> Plan[Kind]:
    """Convert boxes from one format to another.

    Args:
        boxes: (..., D) boxes.
        src: Their format, such as `xyxy`, `obb` or `quad`.
        dst: The format wanted. An upright one gives the envelope. From `quad`, a rotated one gives the rectangle of
            least area under the rule `le90`; that direction alone has no gradient.

    Returns:
        A new array of (..., D') boxes.

    Example:
        >>> boxwise.convert([[10, 20, 30, 60]], "xyxy", "cxcywh")
        array([[20., 40., 20., 40.]])
    """
    choice("src", src, CODES)
    source, target = format_of("boxes", boxes, src), choice("dst", dst, CODES)
    if target == BOX3D and source != BOX3D:
        raise ValueError(f"dst cannot be 'box3d' for src {src!r}, which has no z or height")
    return _to_boxes("convert", boxes, target, [source, target])


@operator(boxes=Boxes())
def area(boxes: Kind, *, fmt: str | None = None) -> Plan[Kind]:
    """Measure boxes.

    Args:
        boxes: (..., D) boxes.
        fmt: Their format. None means `xyxy` for four columns, and `quad` for eight.

    Returns:
        The (...) areas: 0 if a side is not positive, and NaN if a number is not finite. Half precision gives float32,
        since its areas would overflow.

    Example:
        >>> boxwise.area([[50, 50, 40, 20, 0.3]], fmt="obb")
        array([800.])
    """
    measure = plan_boxes("area", boxes, 1, [format_of("boxes", boxes, fmt)])
    return then_cast(lambda boxes: measure(boxes)[..., 0], working_dtype(boxes), result_dtype(boxes))


@operator(boxes=Boxes(), size=Setting(), returns=[Boxes()])
def clip(boxes: Kind, size: Any, *, fmt: str | None = None) -> Plan[Kind]:
    """Cut boxes to their image.

    Args:
        boxes: (..., D) rectangles. A rotated one is cut only if its sides lie within 1° of the axes, and keeps its
            angle. Quads are refused.
        size: The image's (height, width); or (B, 2) sizes, for (B, ..., N, D) boxes.
        fmt: The format of the boxes.

    Returns:
        A new array of (..., D) boxes.

    Example:
        >>> boxwise.clip([[-5, 10, 50, 90]], (64, 48))
        array([[ 0., 10., 48., 64.]])
    """
    code = format_of("boxes", boxes, fmt)
    if code == QUAD:
        raise ValueError("boxes must be rectangles, got format 'quad': a clipped quad can have eight corners")
    if size is None:
        raise TypeError("size must be (height, width) or (B, 2), got None")
    return _to_boxes("clip", boxes, code, [code])


@operator(boxes=Boxes(), returns=[Boxes()])
def normalize_angle(boxes: Kind, rule: str, *, fmt: str | None = None) -> Plan[Kind]:
    """Describe the same rotated rectangles with their clockwise angle in one range.

    Args:
        boxes: (..., D) rotated rectangles.
        rule: `le90` is [-π/2, π/2) and `le135` is [-π/4, 3π/4), both with w ≥ h. `oc` is (0, π/2], and `half_pi` is
            [0, π/2).
        fmt: The format of the boxes, which must have an angle.

    Returns:
        A new array of (..., D) boxes.

    Example:
        >>> boxwise.normalize_angle([[0, 0, 2, 8, 120]], "le90", fmt="obb_deg")
        array([[ 0.,  0.,  8.,  2., 30.]])
    """
    code = format_of("boxes", boxes, fmt)
    if not OBB <= code < QUAD:
        raise ValueError(f"fmt must be a format with an angle ({', '.join(NAMES[OBB:QUAD])}), got {NAMES[code]!r}")
    return _to_boxes("normalize_angle", boxes, code, [code, choice("rule", rule, RULES)])
