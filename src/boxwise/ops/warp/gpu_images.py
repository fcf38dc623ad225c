"""Launch the kernels for a warp of images: those of `gpu_cells.py`, `gpu_blend.py` and `gpu_shrink.py`, in turn."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwise.core.arrays import beside
from boxwise.geometry.sampling import BILINEAR_BORDER
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.ops.warp.gpu_blend import blend_cells
from boxwise.ops.warp.gpu_cells import FIELDS, LIST, PLANNED, plan_cells
from boxwise.ops.warp.gpu_shrink import TILE, shrink_cells
from boxwise.ops.warp.pixel_types import limits, only_copies, summed_as
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import INTERPRETED, blocks, compiled
from boxwise.runtime.triton.sequence import Sequence

_MOST_BLENDED = 36  # samples to a pixel
_INT32_MAX = 2**31 - 1
_SHRINKING = 3 if INTERPRETED else 4096  # programs, to occupy a GPU
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Form(NamedTuple):
    """All that the launches depend on, but for the addresses."""

    shape: tuple[int, ...]
    result: torch.dtype
    planar: bool
    aligned: bool
    source: torch.dtype
    steps: tuple[int, ...]
    step: int
    huge: bool
    listed: bool
    size: tuple[int, ...]
    sizes_type: torch.dtype | None
    matrices: tuple[int, ...]
    matrix_type: torch.dtype
    group: int
    rule: int
    antialias: bool


class _Launches(NamedTuple):
    plan: Sequence
    paint: Sequence
    real: torch.dtype
    """The type of positions and sums."""
    plan_count: int
    note_count: int
    copy: bool


def _pixel_step(images: Tensor) -> int | None:
    """1 for planes, or the count of channels that are interleaved. None if the kernel cannot read these as they are."""
    _, channel_step, _, step = images.stride()
    return step if step == 1 or (step == images.shape[1] and channel_step == 1) else None


def _readable(images: Tensor, step: int, out: Tensor) -> Tensor:
    """`images`, or a copy if their pixels are not `step` apart or if `out` would overwrite them."""
    count, channels, height, width = images.shape
    if width == 1:  # the tap on the right is always read
        images = images.expand(-1, -1, -1, 2)
    elif _pixel_step(images) == step:
        image_step, channel_step, row_step, _ = images.stride()
        span = (count - 1) * image_step + (channels - 1) * channel_step + (height - 1) * row_step + (width - 1) * step
        if not -out.nbytes < out.data_ptr() - images.data_ptr() < (span + 1) * images.itemsize:
            return images
    return images.clone(memory_format=torch.contiguous_format if step == 1 else torch.channels_last)


def _warps_and_registers(form: _Form, real: torch.dtype, copy: bool) -> tuple[int, int | None]:
    """Left to itself, the assembler waits for each load in turn, with registers to spare."""
    if copy:
        return 4, None
    if real is torch.float64:
        return 8, None
    roomy = form.antialias if form.rule == BILINEAR_BORDER else form.step == 1
    return 8, 80 if roomy else 64


def _may_shrink(form: _Form) -> bool:
    """Only the sizes of a letterbox tell its scale. Other matrices are on the device."""
    scale = max(blocks(form.size[0], form.shape[2]), blocks(form.size[1], form.shape[3]))
    return form.antialias and (form.rule != BILINEAR_BORDER or scale * scale > _MOST_BLENDED)


@functools.lru_cache(256)
def _launches(fields: tuple, *values: float) -> _Launches:
    """The `fields` are those of a `_Form`. The `values` are the fills, then the gains, and then the biases."""
    form = _Form(*fields)
    (outputs, channels, rows, columns), (matrix_count, matrix_rows, _) = form.shape, form.matrices
    source, result = (str(dtype).removeprefix("torch.") for dtype in (form.source, form.result))
    fills, gains, biases = values[:channels], values[channels:-channels], values[-channels:]
    real, copy = getattr(torch, summed_as(source, result)), only_copies(form.rule, source, result, gains, biases)
    bits = (0,) * channels
    if copy:
        exact = torch.tensor(fills, dtype=torch.float64, device="cpu")
        bits = tuple(exact.to(form.result).view(_BITS[form.result.itemsize]).tolist())
    across = blocks(columns, CELL)
    cells = blocks(rows, CELL) * across
    total, tiles_across = outputs * form.group * cells, blocks(min(columns, CELL), TILE)
    tiles = blocks(min(rows, CELL), TILE) * tiles_across
    may_shrink = _may_shrink(form) and outputs * cells * tiles + _SHRINKING <= _INT32_MAX

    plan, paint, taken = Sequence(), Sequence(), (3, None) if form.sizes_type is None else (4,)
    plan.add(
        compiled(plan_cells), blocks(total, PLANNED), *taken, form.size, (rows, columns),
        total, matrix_count, cells, across, int(form.antialias), _MOST_BLENDED if may_shrink else _INT32_MAX,
        ROWS=matrix_rows, GROUP=form.group,
    )  # fmt: skip
    vector = 4 if columns % 4 == 0 and form.aligned else 1
    warps, registers = _warps_and_registers(form, real, copy)
    constants = {"GROUP": form.group, "RULE": form.rule, "PROJECTIVE": matrix_rows == 3, "STEP": form.step}
    constants |= {"OUT_STEP": 1 if form.planar else channels, "HUGE": form.huge}
    for first in range(0, channels, CHANNELS):
        part = slice(first, first + CHANNELS)
        colors = fills[part], gains[part], biases[part], limits(result)
        common: tuple[Any, ...] = *((5,) if form.listed else (4, None)), form.steps[:3], *colors, first, channels, rows
        paint.add(
            compiled(blend_cells), outputs * cells, *common, columns // vector, total, cells, across, bits[part],
            warps=warps, **constants, COPY=copy, VECTOR=vector, REGISTERS=registers,
        )  # fmt: skip
        if may_shrink:
            paint.add(
                compiled(shrink_cells), min(outputs * cells * tiles, _SHRINKING), *common, columns,
                total, cells, across, tiles, tiles_across, warps=1, **constants,
            )  # fmt: skip
    return _Launches(plan, paint, real, outputs * form.group * FIELDS, total + LIST + outputs * cells, copy)


def warp_images_into(
    out: Tensor, images: list[Tensor], matrices: Tensor, sizes: Tensor | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    """See `boxwise.ops.warp.cpu_images.warp_images_into`."""
    if not out.numel():
        return
    step = _pixel_step(images[0]) or 1
    images = [_readable(each, step, out) for each in images]
    source, listed = images[0], len(images) > 1
    steps = source.stride()
    row_step, table = steps[2], []
    if listed:
        origin, itemsize = source.data_ptr(), source.itemsize
        rows = [((each.data_ptr() - origin) // itemsize, *each.stride()[1:3]) for each in images]
        steps, row_step, table = (0, 0, 0), max([row[2] for row in rows]), [beside(out, rows, "int64")]
    form = (
        out.shape, out.dtype, out.is_contiguous(), out.data_ptr() % 4 == 0,
        source.dtype, steps, step, size[0] * row_step + (size[1] + 1) * step >= 2**31, listed,
        tuple(size), None if sizes is None else sizes.dtype, matrices.shape, matrices.dtype, group, rule, antialias,
    )  # fmt: skip
    plan, paint, real, plan_count, note_count, copy = _launches(form, *fills, *gains, *biases)
    plans, notes = empty(out, (plan_count,), real), empty(out, (note_count,), torch.int32)
    plan.run(plans, notes, matrices, *([] if sizes is None else [sizes]))
    if copy:  # one kernel moves all types of a size
        source, out = source.view(_BITS[out.itemsize]), out.view(_BITS[out.itemsize])
    elif source.dtype is torch.bool:
        source, out = source.view(torch.uint8), out.view(torch.uint8) if out.dtype is torch.bool else out
    paint.run(out, source, plans, notes, *table)
