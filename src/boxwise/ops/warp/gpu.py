"""Make matrices, and transform boxes."""

import triton.language as tl
from torch import Tensor

from boxwise.core.formats import WIDTHS
from boxwise.ops.flip.gpu import read_image
from boxwise.ops.warp import formula
from boxwise.ops.warp.formula import DRAWS, MOSAIC, MOSAIC_IMAGES, Matrix, Size
from boxwise.ops.warp.formula_boxes import anywhere, transformed, visible_share
from boxwise.runtime.primitives import cast, wide
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Floats, Int, Ints, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row, write_row

_ITEMS = 128


def read_matrix(matrices: Pointer, count: Int, image: Block, mask: Block, ROWS: tl.constexpr) -> Matrix:
    """The matrices of a block of images, or the only one if `count` is 1."""
    first = matrices + tl.where(count > 1, image, 0) * (3 * ROWS)
    matrix = ()  # type: Matrix
    for k in tl.static_range(9):
        if k < 3 * ROWS:
            matrix += (wide(tl.load(first + k, mask, 0.0)),)
        else:
            matrix += (cast(1.0 if k == 8 else 0.0, matrix[0]),)
    return matrix


def as_size(size: Ints, like: Block) -> Size:
    return cast(wide(size[0]), like), cast(wide(size[1]), like)


def read_size(sizes: Pointer, size: Ints, image: Block, mask: Block) -> Size:
    height, width = as_size(size, wide(image))
    if sizes is not None:
        height = formula.true_side(tl.load(sizes + 2 * image, mask, 0.0), height)
        width = formula.true_side(tl.load(sizes + 2 * image + 1, mask, 0.0), width)
    return height, width


def _place(
    out: Pointer, draws: Pointer, sizes: Pointer, size: Ints, output: Ints, ranges: Floats, batch: Int,
    WAY: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64) * _ITEMS + tl.arange(0, _ITEMS)
    mask, draw = image < batch, ()  # type: Block, Block
    for k in tl.static_range(DRAWS):
        if draws is None:
            uniform = tl.zeros((_ITEMS,), tl.float64)
        else:
            uniform = wide(tl.load(draws + image // (MOSAIC_IMAGES if WAY == MOSAIC else 1) * DRAWS + k, mask, 0.0))
        draw += (ranges[2 * k] + (ranges[2 * k + 1] - ranges[2 * k]) * uniform,)
    affine = formula.placed(image, read_size(sizes, size, image, mask), as_size(output, wide(image)), draw, WAY)
    for k in tl.static_range(6):
        tl.store(out + 6 * image + k, affine[k], mask)


def place_images(
    out: Tensor, draws: Tensor | None, sizes: Tensor | None,
    size: list[int], output: list[int], ranges: list[float], way: int,
) -> None:  # fmt: skip
    """See `boxwise.ops.warp.cpu.place_images`."""
    batch = out.shape[0]
    compiled(_place)(
        blocks(batch, _ITEMS), out, draws, sizes, tuple(size), tuple(output), tuple(ranges), batch, WAY=way
    )


def _in_block(test: Block) -> Block:
    return tl.max(test.to(tl.int32), 0) != 0


def _transform(
    out: Pointer, visible: Pointer, boxes: Pointer, index: Pointer, matrices: Pointer, sizes: Pointer,
    size: Ints, output: Ints, total: Int, count: Int, batch: Int, matrix_count: Int,
    ROWS: tl.constexpr, INVERSE: tl.constexpr, FMT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _ITEMS + tl.arange(0, _ITEMS)
    mask = i < total
    row = read_row(boxes, i, mask, WIDTH)
    image, placed = read_image(index, i, mask, count, batch)
    matrix = read_matrix(matrices, matrix_count, image, placed, ROWS)
    if INVERSE:
        matrix = formula.inverted(matrix)
    if visible is not None:
        share = visible_share(row, matrix, read_size(sizes, size, image, placed), as_size(output, matrix[0]), FMT)
        tl.store(visible + i, tl.where(placed, share, 0.0), mask)
    moved, result = transformed(row, matrix, FMT), ()  # type: Block, Block
    for k in tl.static_range(8):
        result += (tl.where(placed, moved[k], row[k]),)
    write_row(out, i, mask, result, WIDTH)


def transform_boxes(
    boxes: Tensor, index: Tensor | None, matrices: Tensor, sizes: Tensor | None,
    size: list[int], output: list[int], count: int, batch: int, inverse: bool, measured: bool, fmt: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.warp.cpu.transform_boxes`."""
    shape = tuple(boxes.shape)
    out, visible = empty(boxes, shape), empty(boxes, shape[:-1] if measured else (0,))
    total, (matrix_count, rows, _) = boxes.numel() // WIDTHS[fmt], matrices.shape
    compiled(_transform, (anywhere, _in_block))(
        blocks(total, _ITEMS), out, visible if measured else None, boxes, index, matrices, sizes,
        tuple(size), tuple(output), total, count, batch, matrix_count,
        ROWS=rows, INVERSE=inverse, FMT=fmt, WIDTH=WIDTHS[fmt],
    )  # fmt: skip
    return out, visible
