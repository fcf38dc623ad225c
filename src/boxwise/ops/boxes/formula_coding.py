"""Express one box as deltas from an anchor, and back."""

from boxwise.core.formats import OBB
from boxwise.geometry.angles import LE90, LE135, OC, normalized, quarter_turn, wrap
from boxwise.geometry.boxes import (
    Frame,
    Row,
    change_unit,
    counter_clockwise,
    frame_of,
    frame_row,
    half_reach,
    heading,
    length,
)
from boxwise.geometry.rounding import at_most
from boxwise.ops.boxes.formula import Numbers, Size, clip
from boxwise.runtime.primitives import Option, Real, arctan2, cast, divide, exp, log, maximum, where

IMAGE, LOCAL, MIDPOINT = range(3)
CODERS = {"image": IMAGE, "local": LOCAL, "midpoint": MIDPOINT}


def _turn_between(frame: Frame, start: Real, fmt: Option, edge_swap: Option, rule: Option) -> Frame:
    """The frame with its angle measured from `start`, by the short way that the options allow."""
    x, y, w, h, angle = frame
    turn = angle - start
    if edge_swap:
        quarter = quarter_turn(fmt, turn)
        turn, swap = wrap(turn, 0.0 * quarter, -0.5 * quarter, quarter)
        w, h = where(swap, h, w), where(swap, w, h)
    elif (rule == LE90) | (rule == LE135):
        _, _, _, _, turn = normalized((x, y, w, h, turn), fmt, rule, False)
    return x, y, w, h, turn


def _midpoint_offsets(frame: Frame, fmt: Option) -> tuple[Real, Real, Real, Real]:
    """The sides of the envelope, and where the top and the right corner lie along them, from their middles."""
    _, _, w, h, angle = normalized(frame, fmt, OC, False)
    cos, sin = heading(angle, fmt)
    across, down = half_reach(w, h, cos, sin)
    return across, down, divide(0.5 * (h * sin - w * cos), across), divide(0.5 * (w * sin - h * cos), down)


def _from_midpoints(across: Real, down: Real, top: Real, right: Real) -> tuple[Real, Real, Real]:
    """Width, height and radians of the parallelogram's rectangle: the shorter diagonal stretches to the longer."""
    half = cast(0.5, top)
    px, py = across * -at_most(-at_most(top, half), half), -0.5 * down
    qx, qy = 0.5 * across, down * -at_most(-at_most(right, half), half)
    p, q = length(px, py), length(qx, qy)
    longer = maximum(p, q)
    p, q = divide(longer, where(p == 0.0, 1.0, p)), divide(longer, where(q == 0.0, 1.0, q))
    ux, uy, vx, vy = q * qx - p * px, q * qy - p * py, q * qx + p * px, q * qy + p * py
    w, h = length(ux, uy), length(vx, vy)
    # The longer side gives the better direction.
    return w, h, arctan2(where(w < h, -vx, uy), where(w < h, vy, ux))


def encode(
    row: Row, anchor: Row, _size: Size, weights: Numbers,
    fmt: Option, anchor_fmt: Option, coder: Option, edge_swap: Option, rule: Option,
) -> Row:  # fmt: skip
    anchor_x, anchor_y, anchor_w, anchor_h, anchor_angle = frame_of(anchor, anchor_fmt)
    frame = frame_of(row, fmt)
    x, y, w, h, _ = frame
    dx, dy = x - anchor_x, y - anchor_y
    zero = cast(0.0, dx)
    fifth, sixth = zero, zero
    if coder == MIDPOINT:
        w, h, fifth, sixth = _midpoint_offsets(frame, fmt)
    elif fmt >= OBB:
        _, _, w, h, turn = _turn_between(frame, change_unit(anchor_angle, anchor_fmt, fmt), fmt, edge_swap, rule)
        fifth = change_unit(turn, fmt, OBB)
        if counter_clockwise(fmt):
            fifth = 0.0 - fifth
    if coder == LOCAL:
        cos, sin = heading(anchor_angle, anchor_fmt)
        dx, dy = dx * cos + dy * sin, dy * cos - dx * sin
    x_weight, y_weight, w_weight, h_weight, fifth_weight, sixth_weight = weights
    return (
        divide(dx, anchor_w) * cast(x_weight, zero), divide(dy, anchor_h) * cast(y_weight, zero),
        log(divide(w, anchor_w)) * cast(w_weight, zero), log(divide(h, anchor_h)) * cast(h_weight, zero),
        fifth * cast(fifth_weight, zero), sixth * cast(sixth_weight, zero), zero, zero,
    )  # fmt: skip


def decode(
    deltas: Row, anchor: Row, size: Size, numbers: Numbers,
    fmt: Option, anchor_fmt: Option, coder: Option, edge_swap: Option, rule: Option, clipped: Option,
) -> Row:  # fmt: skip
    """`numbers` holds the six reciprocal weights, then the limit on growth."""
    x_scale, y_scale, w_scale, h_scale, fifth_scale, sixth_scale, max_log_scale = numbers
    x, y, w, h, angle = frame_of(anchor, anchor_fmt)
    dx, dy = deltas[0] * cast(x_scale, x) * w, deltas[1] * cast(y_scale, x) * h
    if coder == LOCAL:
        cos, sin = heading(angle, anchor_fmt)
        dx, dy = dx * cos - dy * sin, dx * sin + dy * cos
    limit = cast(max_log_scale, x)
    w = w * exp(at_most(deltas[2] * cast(w_scale, x), limit))
    h = h * exp(at_most(deltas[3] * cast(h_scale, x), limit))
    turn = deltas[4] * cast(fifth_scale, x)
    if coder == MIDPOINT:
        w, h, turn = _from_midpoints(w, h, turn, deltas[5] * cast(sixth_scale, x))
    elif counter_clockwise(fmt):
        turn = -turn
    frame = (x + dx, y + dy, w, h, change_unit(angle, anchor_fmt, fmt) + change_unit(turn, OBB, fmt))
    if fmt >= OBB:
        frame = normalized(frame, fmt, rule, (edge_swap != 0) | (coder == MIDPOINT))
    row = frame_row(frame, fmt, anchor)
    if clipped:
        row = clip(row, anchor, size, numbers, fmt)
    return row
