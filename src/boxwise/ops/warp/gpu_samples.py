"""Read the samples of a block of pixels, add them up, and make the pixels of their sums."""

from typing import Any

import triton.language as tl

from boxwise.geometry.sampling import NEAREST_ZERO
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.formula import Matrix, Size
from boxwise.ops.warp.gpu_cells import INSIDE, Note, samples_of
from boxwise.runtime.primitives import divide
from boxwise.runtime.triton.compiler import Block, Int, Int32, Ints, Pointer
from boxwise.spatial.gpu.boxes import read_fields

Source = Any
"""The first pixel, the steps between channels and between rows, and the height and width."""
Terms = Any
"""Some weights, and as many values for each channel in turn."""
Colors = Any
"""The fill, the gain and the bias of each channel, and the bounds of an integer."""

# A byte, read as a float32, is its value × 2⁻¹⁴⁹. To scale its weight and the sum costs less than to convert it.
_RAISED, _RESTORED = 2.0**100, 2.0**49


def read_source(images: Pointer, table: Pointer, steps: Ints, image: Int, first: Int32, size: Size) -> Source:
    """An image from channel `first` on."""
    if table is None:
        start, channel_step, row_step = image * steps[0], steps[1], steps[2]
    else:
        start, channel_step, row_step = read_fields(table + 3 * image, 1, 3)
    return images + (start + first * channel_step), channel_step, row_step, size[0], size[1]


def offset_of(k: Block, count: Int32, like: Block) -> Block:
    return pixels.sample_offset(k + tl.zeros((), like.dtype), count.to(like.dtype))


def _pixel(source: Source, row: Block, column: Block, STEP: tl.constexpr, HUGE: tl.constexpr) -> Block:
    INDEX: tl.constexpr = tl.int64 if HUGE else tl.int32
    return source[0] + (row.to(tl.int32).to(INDEX) * source[2].to(INDEX) + column.to(tl.int32).to(INDEX) * STEP)


def picked(values: Block, source: Source, y: Block, x: Block, STEP: tl.constexpr, HUGE: tl.constexpr) -> Block:
    """The nearest pixel, or the `values` where that is off the source."""
    _, channel_step, _, height, width = source
    row, on_row = pixels.nearest_tap(y, height)
    column, on_column = pixels.nearest_tap(x, width)
    pixel, result = _pixel(source, row, column, STEP, HUGE), ()  # type: Block, Block
    for c in tl.static_range(len(values)):
        result += (tl.load(pixel + c * channel_step, on_row & on_column, values[c]),)
    return result


def _raised(weight: Block, source: Source) -> Block:
    if source[0].dtype.element_ty == tl.uint8 and weight.dtype == tl.float32:
        weight *= _RAISED
    return weight


def _tap(pixel: Block, tap: tl.constexpr, c: tl.constexpr, source: Source, STEP: tl.constexpr) -> Block:
    """One channel of one of the four pixels from `pixel` on. A byte comes as a tiny float."""
    _, channel_step, row_step, height, _ = source
    offset = c * (channel_step if STEP == 1 else 1) + tap // 2 * tl.where(height > 1.0, row_step, 0)
    value = tl.load(pixel + offset + tap % 2 * STEP)
    if value.dtype == tl.uint8 and height.dtype == tl.float32:
        value = value.to(tl.int32).to(tl.float32, bitcast=True)
    return value.to(height.dtype)


def sample_terms(
    cover: Block, source: Source, y: Block, x: Block, note: Note,
    COUNT: tl.constexpr, RULE: tl.constexpr, STEP: tl.constexpr, HUGE: tl.constexpr,
) -> tuple[Terms, Block]:  # fmt: skip
    """The four taps of a sample in COUNT channels, and the `cover` with that sample."""
    _, _, _, height, width = source
    if (note & INSIDE != 0) & (RULE != NEAREST_ZERO):
        down, across = pixels.inner_taps(y, height), pixels.inner_taps(x, width)
    else:
        down, across = pixels.edge_taps(y, height, RULE), pixels.edge_taps(x, width, RULE)
        cover += pixels.cover_of(down, across)
    weights = pixels.weights_of((down[0], _raised(down[1], source), _raised(down[2], source)), across)
    pixel, values = _pixel(source, down[0], across[0], STEP, HUGE), ()  # type: Block, Block
    for k in tl.static_range(4 * COUNT):
        values += (_tap(pixel, k % 4, k // 4, source, STEP),)
    return (weights, values), cover


def column_terms(
    source: Source, inverse: Matrix, y: Block, x: Block, down: Int32,
    COUNT: tl.constexpr, STEP: tl.constexpr, HUGE: tl.constexpr,
) -> Terms:  # fmt: skip
    """The columns to either side of `x`, each summed down the pixel at `y`, as the CPU resizes."""
    _, _, _, height, width = source
    column, left, right = pixels.resized_taps(inverse[0], inverse[2], x, width)
    sides = zeros(y, 2 * COUNT)
    for p in range(down):
        row, upper, lower = pixels.resized_taps(inverse[4], inverse[5], y + offset_of(p, down, height), height)
        pixel, values = _pixel(source, row, column, STEP, HUGE), ()  # type: Block, Block
        for k in tl.static_range(2 * COUNT):
            values += (_tap(pixel, k % 2, k // 2, source, STEP), _tap(pixel, 2 + k % 2, k // 2, source, STEP))
        sides = with_terms(sides, ((_raised(upper, source), _raised(lower, source)), values), source)
    return (left, right), sides


def where_shown(
    sums: Block, source: Source, inverse: Matrix, y: Block, x: Block, samples: Int32
) -> tuple[Block, Block]:
    """The sums and the cover of a resize, whose pixels lie wholly on the source or wholly off it."""
    _, _, _, height, width = source
    shown = pixels.shows(inverse[0], inverse[2], x, width) & pixels.shows(inverse[4], inverse[5], y, height)
    kept = ()  # type: Block
    for c in tl.static_range(len(sums)):
        kept += (tl.where(shown, sums[c], 0.0),)
    return kept, tl.where(shown, samples.to(y.dtype), 0.0)


def zeros(like: Block, COUNT: tl.constexpr) -> Block:
    result = ()  # type: Block
    for _c in tl.static_range(COUNT):
        result += (tl.zeros_like(like),)
    return result


def with_terms(sums: Block, terms: Terms, source: Source) -> Block:
    weights, values = terms
    FINITE: tl.constexpr = source[0].dtype.element_ty.is_int()
    result = ()  # type: Block
    for c in tl.static_range(len(sums)):
        total = sums[c]
        for k in tl.static_range(len(weights)):
            total = pixels.added(total, weights[k], values[c * len(weights) + k], FINITE)
        result += (total,)
    return result


def finished(
    sums: Block, cover: Block, note: Note, colors: Colors, images: Pointer, out: Pointer, RULE: tl.constexpr
) -> Block:
    """The pixels, in the type of `out`."""
    REAL: tl.constexpr = cover.dtype
    RESULT: tl.constexpr = out.dtype.element_ty
    fills, gains, biases, bounds = colors
    down, along = samples_of(note)
    share, values = divide(1.0, (down * along).to(REAL)), ()  # type: Block, Block
    edge = (note & INSIDE == 0) | (RULE == NEAREST_ZERO)
    for c in tl.static_range(len(sums)):
        value = sums[c]
        if images.dtype.element_ty == tl.uint8 and tl.float32 == REAL:
            value *= _RESTORED
        value *= share
        if edge:
            value = pixels.with_fill(value, cover * share, fills[c].to(REAL))
        if RESULT.is_int():
            value = pixels.rounded(value, bounds[0].to(REAL), bounds[1].to(REAL))
        else:
            value = pixels.normalized(value, gains[c].to(REAL), biases[c].to(REAL))
        values += (value.to(RESULT),)
    return values


def first_of(
    out: Pointer, output: Int, first: Int32, channels: Int32, rows: Int32, columns: Int32, STEP: tl.constexpr
) -> tuple[Pointer, Int]:
    """Where channel `first` of an output begins, and the step between its channels."""
    plane = rows.to(tl.int64) * columns
    channel_step = plane if STEP == 1 else tl.full((), 1, tl.int64)
    return out + (output * channels * plane + first * channel_step), channel_step
