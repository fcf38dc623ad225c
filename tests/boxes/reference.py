"""The three coders, one `obb` box at a time, with points as complex numbers."""

import cmath
import math

from tests.references.boxes import corners


def encode(box, anchor, coder="image"):
    """The angle's delta is not wrapped."""
    shift = complex(*box[:2]) - complex(*anchor[:2])
    if coder == "local":
        shift *= cmath.exp(-1j * anchor[4])
    sides, extra = box[2:4], [box[4] - anchor[4]]
    if coder == "midpoint":
        xs, ys = zip(*corners(box, "obb"), strict=True)
        sides = max(xs) - min(xs), max(ys) - min(ys)
        extra = [(xs[ys.index(min(ys))] - box[0]) / sides[0], (ys[xs.index(max(xs))] - box[1]) / sides[1]]
    growth = [math.log(sides[0] / anchor[2]), math.log(sides[1] / anchor[3])]
    return [shift.real / anchor[2], shift.imag / anchor[3], *growth, *extra]


def decode(deltas, anchor, coder="image", most=62.5):
    shift = complex(deltas[0] * anchor[2], deltas[1] * anchor[3])
    if coder == "local":
        shift *= cmath.exp(1j * anchor[4])
    w, h = (side * min(math.exp(delta), most) for side, delta in zip(anchor[2:4], deltas[2:4], strict=True))
    angle = anchor[4] + deltas[4]
    if coder == "midpoint":
        along, down = (min(max(delta, -0.5), 0.5) for delta in deltas[4:])
        top, right = complex(along * w, -h / 2), complex(w / 2, down * h)
        radius = max(abs(top), abs(right))
        top, right = radius * top / abs(top), radius * right / abs(right)
        along, across = sorted([right - top, right + top], key=abs, reverse=True)
        w, h, angle = abs(along), abs(across), cmath.phase(along)
    return [anchor[0] + shift.real, anchor[1] + shift.imag, w, h, angle]
