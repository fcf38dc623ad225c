"""What the kernels for images are given, and what they first work out about a cell."""

import functools
from typing import Any, NamedTuple

import numpy as np

from boxwise.ops.warp import formula
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu import read_matrix, read_size
from boxwise.ops.warp.formula import Matrix
from boxwise.ops.warp.pixel_types import limits, only_copies, summed_as
from boxwise.runtime.primitives import Real, cast, wide

Target = Any
"""An address, the bytes between its images, channels, rows and pixels, and its channels, height and width."""
Sources = Any
"""A row of address and steps for each array, the matrices, the sizes, the size, and the sources of one output."""
Source = Any
"""The address, the bytes between channels, between rows and between pixels, and the height and width."""
Mapping = Any
"""An inverse matrix, and the top and left of the source in what that gives."""
Place = Any
"""The output of a cell, and its top and left."""

FILL, GAIN, BIAS = range(3)
"""The rows of the colours."""


class Colors(NamedTuple):
    """What follows from the types and the colours of a call."""

    table: np.ndarray
    """A column for each channel, in the type of the sums."""
    bits: np.ndarray | None
    """Those of each fill, if pixels are only copied."""
    bounds: tuple[float, float]
    source: np.ndarray
    """One element of that type, as Numba reads it."""
    result: np.ndarray
    of_bytes: bool
    rounding: tuple[Any, ...]
    """The substitutes for the type of the result."""


@functools.lru_cache(64)
def colors_of(source: np.dtype, result: np.dtype, rule: int, *values: float) -> Colors:
    """The `values` are the fills, then the gains, and then the biases."""
    names, table = (source.name, result.name), np.reshape(values, (3, -1))
    copy = only_copies(rule, *names, table[GAIN].tolist(), table[BIAS].tolist())
    bits = table[FILL].astype(result).view(f"u{result.itemsize}") if copy else None
    pixel, stored_pixel = (np.zeros(1, "uint8" if name == "bool" else name) for name in names)
    rounding = ((stored, _stored_whole),) * (result.kind != "f")
    return Colors(
        table.astype(summed_as(*names)), bits, limits(names[1]), pixel, stored_pixel, pixel.dtype == np.uint8, rounding
    )


def _narrowed(m: Matrix, like: Real) -> Matrix:
    return (
        cast(m[0], like), cast(m[1], like), cast(m[2], like), cast(m[3], like), cast(m[4], like), cast(m[5], like),
        cast(m[6], like), cast(m[7], like), cast(m[8], like),
    )  # fmt: skip


def plan_of(
    target: Target, sources: Sources, place: Place, member: int, antialias: bool, like: Real
) -> tuple[Source, Mapping, bool, bool, Real, Real]:
    """How a cell reads one of its sources: whether it touches that and lies inside, and its samples down and across."""
    table, matrices, sizes, size, group = sources
    image = place[0] * group + member
    inverse, own = formula.inverted(read_matrix(matrices, image)), read_size(sizes, size, image)
    cell = pixels.cell_at(wide(place[1]), wide(place[2]), (wide(target[6]), wide(target[7])))
    touches, inside = pixels.reach_of(inverse, cell, own)
    down, across = pixels.sample_counts(inverse, cell, antialias)
    corner = wide(0.0), wide(0.0)
    if group > 1:
        most = wide(size[0]), wide(size[1])
        inverse = formula.canvas_of(formula.inverted(read_matrix(matrices, image | (group - 1))), most)
        corner = formula.corner_on_canvas(image, own, most)
    row, number = (table[image], 0) if len(table) > 1 else (table[0], image)
    source = row[0] + number * row[1], row[2], row[3], row[4], cast(own[0], like), cast(own[1], like)
    mapping = _narrowed(inverse, like), cast(corner[0], like), cast(corner[1], like)
    return source, mapping, touches, inside, cast(down, like), cast(across, like)


def touches_rows(sources: Sources, place: Place, member: int, top: int, rows: int) -> bool:
    """Whether some rows of a cell may read one of its sources."""
    _, matrices, sizes, size, group = sources
    image = place[0] * group + member
    part = pixels.cell_at(wide(top), wide(place[2]), (wide(top + rows), wide(place[2] + pixels.CELL)))
    return pixels.reach_of(formula.inverted(read_matrix(matrices, image)), part, read_size(sizes, size, image))[0]


def stored(value: Real, gain: Real, bias: Real, low: Real, high: Real) -> Real:
    """A pixel of floats. Kernels that write integers are compiled with `_stored_whole` in its place."""
    return pixels.normalized(value, gain, bias)


def _stored_whole(value: Real, gain: Real, bias: Real, low: Real, high: Real) -> Real:
    return pixels.rounded(value, low, high)
