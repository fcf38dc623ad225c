"""Mirror one box."""

import math

from boxwise.core.formats import BOX3D, OBB, QUAD, XYWH, XYXY, YXYX
from boxwise.geometry.boxes import Row
from boxwise.runtime.primitives import Flag, Option, Real, cast, where, wide

# A direction is a set of these two bits.
HORIZONTAL, VERTICAL = 1, 2
DIRECTIONS = {"horizontal": HORIZONTAL, "vertical": VERTICAL, "both": HORIZONTAL | VERTICAL}

HALF_TURN = math.pi


def mirror_span(start: Real, stop: Real, limit: Real, chosen: Flag) -> tuple[Real, Real]:
    return where(chosen, limit - stop, start), where(chosen, limit - start, stop)


def swap(a: Real, b: Real, chosen: Flag) -> tuple[Real, Real]:
    return where(chosen, b, a), where(chosen, a, b)


def mirror_quad(quad: Row, height: Real, width: Real, across: Flag, down: Flag) -> Row:
    """Corners trade places as those of a rectangle do, which keeps the winding."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    x0, x1 = mirror_span(x0, x1, width, across)
    x3, x2 = mirror_span(x3, x2, width, across)
    y0, y1 = swap(y0, y1, across)
    y3, y2 = swap(y3, y2, across)
    y0, y3 = mirror_span(y0, y3, height, down)
    y1, y2 = mirror_span(y1, y2, height, down)
    x0, x3 = swap(x0, x3, down)
    x1, x2 = swap(x1, x2, down)
    return x0, y0, x1, y1, x2, y2, x3, y3


def mirror_yaw(yaw: Real, across: Flag, down: Flag) -> Real:
    """Unlike a rectangle, an object has a front, which a mirror in x sends half a turn round."""
    mirrored = where(across != down, 0.0 - yaw, yaw)
    return where(across, cast(wide(mirrored) + HALF_TURN, yaw), mirrored)


def mirror_box(row: Row, height: Real, width: Real, across: Flag, down: Flag, fmt: Option) -> Row:
    """Take x to width − x if `across`, and y to height − y if `down`. With neither, the box keeps its very numbers."""
    a, b, c, d, e, f, g, h = row
    if fmt == XYXY:
        a, c = mirror_span(a, c, width, across)
        b, d = mirror_span(b, d, height, down)
    elif fmt == YXYX:
        b, d = mirror_span(b, d, width, across)
        a, c = mirror_span(a, c, height, down)
    elif fmt == XYWH:
        a, b = where(across, width - (a + c), a), where(down, height - (b + d), b)
    elif fmt == QUAD:
        a, b, c, d, e, f, g, h = mirror_quad(row, height, width, across, down)
    else:
        a, b = where(across, width - a, a), where(down, height - b, b)
        if fmt == BOX3D:
            g = mirror_yaw(g, across, down)
        elif fmt >= OBB:
            e = where(across != down, 0.0 - e, e)
    return a, b, c, d, e, f, g, h
