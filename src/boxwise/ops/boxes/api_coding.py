"""Boxes to regression deltas, and back."""

import math
from collections.abc import Sequence
from typing import Any

from boxwise.core.arrays import Array, Kind, as_arrays, as_stored
from boxwise.core.checks import choice, flag, real, several
from boxwise.core.formats import BOX3D, CODES, NAMES, OBB, WIDTHS, Formats, format_of, split_formats
from boxwise.geometry.angles import ANY_ANGLE, RULES
from boxwise.ops.boxes.api_rows import map_with_anchors
from boxwise.ops.boxes.formula_coding import CODERS, MIDPOINT
from boxwise.runtime.declare import public

MAX_LOG_SCALE = math.log(62.5)

_RULES = RULES | {None: ANY_ANGLE}


@public()
def encode(
    boxes: Kind,
    anchors: Array,
    *,
    weights: Sequence[float] | None = None,
    coder: str = "image",
    edge_swap: bool = False,
    angle_rule: str | None = "le90",
    fmt: Formats = None,
) -> Kind:
    """Return the deltas that `decode` turns back into `boxes`. The leading axes of boxes and anchors broadcast.

    Deltas are (dx, dy, log dw, log dh), then for rotated boxes a turn in radians, in the direction of their
    format; each is multiplied by its weight. `coder` is `image` (shifts along the image's axes), `local` (along the
    anchor's) or `midpoint` (Oriented R-CNN's six deltas, on upright anchors). `le90` and `le135` wrap the turn
    into their range. `edge_swap` exchanges the box's sides where that keeps the turn within 45°.
    `fmt` may be a pair: that of the boxes, then that of the anchors.
    """
    boxes, anchors = as_arrays(boxes=boxes, anchors=anchors)
    code = format_of("boxes", boxes, split_formats(fmt)[0])
    options, count = _options(code, anchors, coder, edge_swap, angle_rule, fmt)
    numbers = _weights(weights, count)
    deltas = map_with_anchors("encode", "boxes", boxes, anchors, WIDTHS[code], count, numbers, options)
    return as_stored(deltas, boxes, anchors)


@public("boxes")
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
) -> Kind:
    """Apply (..., K·D) deltas for K classes to (..., D) anchors, giving (..., K·D) boxes, in one pass.

    The options are `encode`'s. A side grows by at most exp(`max_log_scale`), and shrinks without limit.
    Angles come back in the range of `angle_rule`, or unwrapped for None; under `le90` and `le135` the sides
    are exchanged to make w ≥ h only with `edge_swap` or the `midpoint` coder. `clip_to` is `clip`'s size.
    """
    deltas, anchors = as_arrays(deltas=deltas, anchors=anchors)
    name, anchor_name = split_formats(fmt)
    code = format_of("anchors", anchors, anchor_name) if name is None else choice("fmt", name, CODES)
    options, count = _options(code, anchors, coder, edge_swap, angle_rule, fmt)
    if deltas.ndim == 0 or deltas.shape[-1] % count:
        raise ValueError(f"deltas must have shape (..., K·{count}) for K classes, got {tuple(deltas.shape)}")
    numbers = [1.0] * 6 if weights is None else [1 / weight for weight in _weights(weights, count)]
    numbers.append(real("max_log_scale", max_log_scale))
    options.append(int(clip_to is not None))
    boxes = map_with_anchors("decode", "deltas", deltas, anchors, count, WIDTHS[code], numbers, options, clip_to)
    return as_stored(boxes, deltas, anchors)


def _options(
    code: int, anchors: Array, coder: str, edge_swap: bool, angle_rule: str | None, fmt: Formats
) -> tuple[list[int], int]:
    """Return the formula's options for boxes of format `code`, and the number of deltas a box."""
    kind = choice("coder", coder, CODERS)
    # The midpoint coder always mixes formats, so a single name is that of the boxes.
    anchor_name = "xyxy" if kind == MIDPOINT and type(fmt) is str else split_formats(fmt)[1]
    anchor_code = format_of("anchors", anchors, anchor_name)
    needs = None
    if code >= BOX3D or anchor_code >= BOX3D:
        needs = "fmt must name upright or rotated rectangles,"
    elif kind == MIDPOINT and not anchor_code < OBB <= code:
        needs = "coder 'midpoint' needs rotated boxes and upright anchors, as in fmt='obb';"
    elif code < OBB <= anchor_code:
        needs = "fmt must give rotated boxes for rotated anchors,"
    if needs is not None:
        raise ValueError(f"{needs} got boxes in {NAMES[code]!r} and anchors in {NAMES[anchor_code]!r}")
    options = [code, anchor_code, kind, int(flag("edge_swap", edge_swap)), choice("angle_rule", angle_rule, _RULES)]
    return options, 6 if kind == MIDPOINT else WIDTHS[code]


def _weights(weights: Sequence[float] | None, count: int) -> list[float]:
    """Return six weights, of which the first `count` matter."""
    if weights is None:
        return [1.0] * 6
    numbers = [real("weights", weight) for weight in several("weights", weights, count, "one for each delta")]
    if not all(0 < abs(weight) < math.inf for weight in numbers):
        raise ValueError(f"weights must be finite and not zero, got {weights!r}")
    return numbers + [1.0] * (6 - count)
