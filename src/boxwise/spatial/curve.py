"""Hilbert's curve, which passes through every cell of a square grid and never jumps.

Boxes that follow one another along it lie close together, whatever the outline of the scene.
"""

from typing import Any

Whole = Any
"""An int64: a scalar on the CPU, a block of them on the GPU."""


def descend(x: Whole, y: Whole, distance: Whole, level: Whole) -> tuple[Whole, Whole, Whole]:
    """Take bit `level` of a cell's column and row into its `distance` along the curve. Go from the highest bit down.

    The cell comes back mirrored as the curve is within its quadrant.
    """
    right, lower = (x >> level) & 1, (y >> level) & 1
    mirror, transpose = (0 - right) & (lower - 1), (x ^ y) & (lower - 1)
    return x ^ mirror ^ transpose, y ^ mirror ^ transpose, (distance << 2) | (right << 1) | (right ^ lower)
