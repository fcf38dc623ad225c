"""Boxes to regression deltas, and back."""

import math
from collections.abc import Sequence
from typing import Any

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    result_dtype,
    stored_dtype,
    then_cast,
    working_dtype,
)
from boxwise.core.checks import choice, flag, real, several
from boxwise.core.formats import BOX3D, CODES, NAMES, OBB, WIDTHS, Formats, format_of, split_formats
from boxwise.core.roles import Arguments, Boxes, Setting
from boxwise.geometry.angles import ANY_ANGLE, RULES
from boxwise.ops.boxes.api_rows import plan_with_anchors
from boxwise.ops.boxes.formula_coding import CODERS, MIDPOINT
from boxwise.runtime.declare import Plan, operator

MAX_LOG_SCALE = math.log(62.5)

_RULES = RULES | {None: ANY_ANGLE}


def _anchor_format(fmt: Formats, coder: Any) -> str | None:
    """The midpoint coder always mixes formats, so a single name is that of the boxes."""
    return None if type(fmt) is str and type(coder) is str and coder == "midpoint" else split_formats(fmt)[1]


class _Deltas(Boxes):
    """They have the format of the boxes that they stand for, and a column for each number that their coder gives."""

    def width_in(self, given: Arguments) -> int:
        return 6 if str(given["coder"]) == "midpoint" else super().width_in(given)


DELTAS, ANCHORS = (
    _Deltas(quads=False),
    Boxes(place=1, implied=lambda given: _anchor_format(given["fmt"], given["coder"])),
)


@operator(boxes=Boxes(), anchors=ANCHORS)
def encode(
    boxes: Kind,
    anchors: Array,
    *,
    weights: Sequence[float] | None = None,
    coder: str = "image",
    edge_swap: bool = False,
    angle_rule: str | None = "le90",
    fmt: Formats = None,
) -> Plan[Kind]:
    """Express boxes as the deltas from their anchors that `decode` turns back into them.

    Args:
        boxes: (..., D) upright or rotated rectangles.
        anchors: (..., D') rectangles. Their leading axes broadcast with those of the boxes.
        weights: A factor for each delta: 1 / its standard deviation.
        coder: `image` shifts along the image's axes, and `local` along the anchor's. `midpoint` gives Oriented
            R-CNN's six deltas, for rotated boxes on upright anchors.
        edge_swap: Whether to exchange a box's sides where that keeps its turn within 45°.
        angle_rule: `le90` and `le135` wrap the turn into their range.
        fmt: One format, or a pair: that of the boxes, then that of the anchors.

    Returns:
        The deltas (dx, dy, log dw, log dh), and for rotated boxes a turn in radians, in their format's direction.

    Example:
        >>> boxwise.encode([[5, 0, 15, 10]], [[0, 0, 10, 10]])
        array([[0.5, 0. , 0. , 0. ]])
    """
    code = format_of("boxes", boxes, split_formats(fmt)[0])
    options, count = _options(code, anchors, coder, edge_swap, angle_rule, fmt)
    numbers, stored = _weights(weights, count), stored_dtype(boxes, anchors)
    run = plan_with_anchors("encode", ("boxes", ""), boxes, anchors, WIDTHS[code], count, numbers, options)
    return then_cast(run, working_dtype(boxes, anchors), stored if stored in HALVES else result_dtype(boxes, anchors))


@operator(deltas=DELTAS, anchors=ANCHORS, clip_to=Setting(), returns=[Boxes()])
def decode(
    deltas: Kind,
    anchors: Array,
    *,
    weights: Sequence[float] | None = None,
    coder: str = "image",
    edge_swap: bool = False,
    angle_rule: str | None = "le90",
    max_log_scale: float = MAX_LOG_SCALE,
    clip_to: Any = None,
    fmt: Formats = None,
) -> Plan[Kind]:
    """Apply regression deltas to anchors, in one pass.

    Args:
        deltas: (..., K·D) deltas for K classes, as `encode` gives them.
        anchors: (..., D') rectangles. Their leading axes broadcast with those of the deltas.
        weights: As in `encode`.
        coder: As in `encode`.
        edge_swap: Whether `le90` and `le135` exchange the sides to make w ≥ h, as they always do for `midpoint`.
        angle_rule: The range of the angles, as in `normalize_angle`. None leaves them unwrapped.
        max_log_scale: A side grows by at most the exponential of this, and shrinks without limit.
        clip_to: The `size` of `clip`, to cut the boxes to their images.
        fmt: One format, or a pair: that of the boxes, then that of the anchors.

    Returns:
        The (..., K·D) boxes.

    Example:
        >>> boxwise.decode([[0.5, 0, 0, 0]], [[0, 0, 10, 10]], clip_to=(12, 12))
        array([[ 5.,  0., 12., 10.]])
    """
    coding = weights, coder, edge_swap, angle_rule, max_log_scale
    run, _ = plan_decoding(deltas, anchors, *coding, None if clip_to is None else "clip_to", fmt)
    return then_cast(run, working_dtype(deltas, anchors), stored_dtype(deltas, anchors))


def plan_decoding(
    deltas: Array, anchors: Array, weights: Sequence[float] | None, coder: str, edge_swap: bool,
    angle_rule: str | None, max_log_scale: float, sizes_name: str | None, fmt: Formats,
) -> tuple[Plan[Array], int]:  # fmt: skip
    """Return the plan of `decode`, with boxes in their working precision, and the code of their format.

    `sizes_name` is what the caller calls the sizes to which the boxes are clipped, if they are.
    """
    name, anchor_name = split_formats(fmt)
    code = format_of("anchors", anchors, anchor_name) if name is None else choice("fmt", name, CODES)
    options, count = _options(code, anchors, coder, edge_swap, angle_rule, fmt)
    if deltas.ndim == 0 or deltas.shape[-1] % count:
        raise ValueError(f"deltas must have shape (..., K·{count}) for K classes, got {tuple(deltas.shape)}")
    numbers = [*(1 / weight for weight in _weights(weights, count)), real("max_log_scale", max_log_scale)]
    options.append(int(sizes_name is not None))
    names = "deltas", str(sizes_name)
    return plan_with_anchors("decode", names, deltas, anchors, count, WIDTHS[code], numbers, options), code


def _options(
    code: int, anchors: Array, coder: str, edge_swap: bool, angle_rule: str | None, fmt: Formats
) -> tuple[list[int], int]:
    """Return the formula's options for boxes of format `code`, and the number of deltas a box."""
    coder_code = choice("coder", coder, CODERS)
    anchor_name = _anchor_format(fmt, coder) or ("xyxy" if type(fmt) is str else None)
    anchor_code = format_of("anchors", anchors, anchor_name)
    needs = None
    if code >= BOX3D or anchor_code >= BOX3D:
        needs = "fmt must name upright or rotated rectangles,"
    elif coder_code == MIDPOINT and not anchor_code < OBB <= code:
        needs = "coder 'midpoint' needs rotated boxes and upright anchors, as in fmt='obb';"
    elif code < OBB <= anchor_code:
        needs = "fmt must give rotated boxes for rotated anchors,"
    if needs is not None:
        raise ValueError(f"{needs} got boxes in {NAMES[code]!r} and anchors in {NAMES[anchor_code]!r}")
    options = [
        code,
        anchor_code,
        coder_code,
        int(flag("edge_swap", edge_swap)),
        choice("angle_rule", angle_rule, _RULES),
    ]
    return options, 6 if coder_code == MIDPOINT else WIDTHS[code]


def _weights(weights: Sequence[float] | None, count: int) -> list[float]:
    """Return six weights, of which the first `count` matter."""
    if weights is None:
        return [1.0] * 6
    numbers = [real("weights", weight) for weight in several("weights", weights, count, "one for each delta")]
    if not all(0 < abs(weight) < math.inf for weight in numbers):
        raise ValueError(f"weights must be finite and not zero, got {weights!r}")
    return numbers + [1.0] * (6 - count)
