"""What the kernels for images are given, and what they first work out about a cell."""

from typing import Any

from boxwise.ops.warp import formula
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu import read_matrix, read_size
from boxwise.ops.warp.formula import Matrix, Size
from boxwise.runtime.primitives import Real, cast, wide

Target = Any
"""An address, the bytes between its images, channels, rows and pixels, and its channels, height and width."""
Sources = Any
"""The address and steps of a batch, or else a table of those for each image; the matrices; the sizes; the settings."""
Source = Any
"""The address, the bytes between channels, between rows and between pixels, and the height and width."""
Mapping = Any
"""An inverse matrix, and the top and left of the source in what that gives."""
Place = Any
"""The output of a cell, and its top and left."""

SETTINGS = 4
"""Their place in the sources. They are the height, the width, the group, and whether to antialias."""
FILL, GAIN, BIAS, LOW, HIGH = range(5)
"""The rows of the colours. The last two are the bounds of an integer."""


def narrowed(m: Matrix, like: Real) -> Matrix:
    return (
        cast(m[0], like), cast(m[1], like), cast(m[2], like), cast(m[3], like), cast(m[4], like), cast(m[5], like),
        cast(m[6], like), cast(m[7], like), cast(m[8], like),
    )  # fmt: skip


def read_source(sources: Sources, image: int, like: Real) -> tuple[Source, Matrix, Size]:
    """An image, and its inverse and its size in float64."""
    batch, table, matrices, sizes, (height, width, _, _) = sources
    address, channel_step, row_step, step = batch[0] + image * batch[1], batch[2], batch[3], batch[4]
    if len(table):
        address, channel_step, row_step, step = table[image, 0], table[image, 2], table[image, 3], table[image, 4]
    own = read_size(sizes, (height, width), image)
    source = address, channel_step, row_step, step, cast(own[0], like), cast(own[1], like)
    return source, formula.inverted(read_matrix(matrices, image)), own


def plan_of(
    target: Target, sources: Sources, place: Place, member: int, like: Real
) -> tuple[Source, Mapping, bool, bool, Real, Real]:
    """How a cell reads one of its sources: whether it touches that and lies inside, and its samples down and across."""
    _, _, matrices, _, (height, width, group, antialias) = sources
    image = place[0] * group + member
    source, inverse, own = read_source(sources, image, like)
    cell = pixels.cell_at(wide(place[1]), wide(place[2]), (wide(target[6]), wide(target[7])))
    touches, inside = pixels.reach_of(inverse, cell, own)
    down, across = pixels.sample_counts(inverse, cell, antialias != 0)
    corner = wide(0.0), wide(0.0)
    if group > 1:
        most = wide(height), wide(width)
        inverse = formula.canvas_of(formula.inverted(read_matrix(matrices, image | (group - 1))), most)
        corner = formula.corner_on_canvas(image, own, most)
    mapping = narrowed(inverse, like), cast(corner[0], like), cast(corner[1], like)
    return source, mapping, touches, inside, cast(down, like), cast(across, like)


def touches_rows(sources: Sources, image: int, top: int, left: int, rows: int, like: Real) -> bool:
    """Whether some rows of a cell may read an image."""
    _, inverse, own = read_source(sources, image, like)
    part = pixels.cell_at(wide(top), wide(left), (wide(top + rows), wide(left + pixels.CELL)))
    return pixels.reach_of(inverse, part, own)[0]


def stored(value: Real, gain: Real, bias: Real, low: Real, high: Real) -> Real:
    """A pixel as the output holds it."""
    return pixels.normalized(value, gain, bias)


def _stored_whole(value: Real, gain: Real, bias: Real, low: Real, high: Real) -> Real:
    return pixels.rounded(value, low, high)


FOR_INTEGERS = stored, _stored_whole
"""The substitute for kernels that write integers."""
