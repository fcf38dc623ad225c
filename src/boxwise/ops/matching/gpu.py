"""Linear assignment in two launches. `formula.py` gives the method.

The first uses the whole card. It copies each source's costs to a line of their own, and finds its cheapest target.
In the second, one program solves each problem. Which side gives the sources depends on how many columns are valid, so
both settle that on the device.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import UNMATCHED, allowed
from boxwise.ops.matching.gpu_search import (
    CHOICES,
    FIELDS_IN_MEMORY,
    FIELDS_IN_REGISTERS,
    FREE,
    OWNERS,
    PRICES,
    reals_at,
    search_in_memory,
    search_in_registers,
)
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, blocks, compiled

_IN_REGISTERS: tuple[tuple[int, int], ...] = ((128, 4), (512, 8), (1024, 16), (4096, 32))
"""The longest line that each solver holds, and its warps."""
_IN_MEMORY = (1024, 32)
"""The targets that the solver of longer lines takes at a time, and its warps."""
_SOURCES, _TARGETS, _COPY_WARPS = 16, 64, 4  # a tile of the copy
_MASK = 512  # columns that are counted at a time


def _count_valid(valid: Pointer, first: Int, columns: Int) -> Int:
    count = columns
    if valid is not None:
        j, counts = tl.arange(0, _MASK), tl.zeros((_MASK,), tl.int32)
        for start in range(0, columns, _MASK):
            counts += (tl.load(valid + first + start + j, start + j < columns, 0) != 0).to(tl.int32)
        count = tl.sum(counts).to(tl.int64)
    return count


def are_valid(valid: Pointer, first: Int, j: Block, columns: Int) -> Block:
    usable = j < columns
    if valid is not None:
        usable &= tl.load(valid + first + j, usable, 0) != 0
    return usable


def _copy_lines(
    cost: Pointer, valid: Pointer, lines: Pointer, choices: Pointer, first_valid: Int, i: Block,
    rows: Int, columns: Int, limit: Float, BY_COLUMNS: tl.constexpr, TARGETS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill the lines and the choices of the sources `i`, a (K, 1) block. One that is not valid gets no line."""
    if BY_COLUMNS:
        sources, targets, usable = columns, rows, are_valid(valid, first_valid, i, columns)
    else:
        sources, targets, usable = rows, columns, i < rows
    least = tl.full((i.shape[0], TARGETS), INFINITY, cost.dtype.element_ty)
    j, turns = tl.arange(0, TARGETS)[None, :], tl.zeros(least.shape, tl.int32)
    for turn in range(tl.cdiv(targets, TARGETS).to(tl.int32) * tl.max(usable.to(tl.int32))):
        first = tl.cast(turn, tl.int64) * TARGETS
        left = tl.minimum(targets - first, TARGETS).to(tl.int32)
        if BY_COLUMNS:
            tile = tl.load(cost + first * columns + (i + j * columns), usable & (j < left), INFINITY)
        else:
            wanted = usable & are_valid(valid, first_valid + first, j, left)
            tile = tl.load(cost + first + i * columns + j, wanted, INFINITY)
        tile = allowed(tile, limit)
        tl.store(lines + first + i * targets + j, tile, usable & (j < left))
        least, turns = tl.minimum(tile, least), tl.where(tile < least, turn, turns)
    cheapest = tl.min(least, 1)[:, None]
    choice = tl.min(tl.where(least == cheapest, turns.to(tl.int64) * TARGETS + j, FREE), 1)[:, None]
    tl.store(choices + i, tl.where(cheapest < INFINITY, choice, UNMATCHED), i < sources)


def _prepare(
    cost: Pointer, valid: Pointer, lines: Pointer, work: Pointer,
    rows: Int, columns: Int, masks: Int, tiles: Int, fields: Int, limit: Float,
    SOURCES: tl.constexpr, TARGETS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(0) // tiles
    i, first_valid = tl.program_id(0) % tiles * SOURCES + tl.arange(0, SOURCES)[:, None], problem % masks * columns
    cost, lines = cost + problem * rows * columns, lines + problem * rows * columns
    choices = work + (problem * fields + CHOICES) * tl.maximum(rows, columns)
    if _count_valid(valid, first_valid, columns) < rows:
        _copy_lines(cost, valid, lines, choices, first_valid, i, rows, columns, limit, True, TARGETS)
    else:
        _copy_lines(cost, valid, lines, choices, first_valid, i, rows, columns, limit, False, TARGETS)


def _grant_choices(work: Pointer, pitch: Int, sources: Int, targets: Int, BLOCK: tl.constexpr) -> None:
    """Give each target to the lowest source that chose it, and strike that one's choice. Those left are the roots."""
    lane, choices, owners = tl.arange(0, BLOCK), work + CHOICES * pitch, work + OWNERS * pitch
    for first in range(0, targets, BLOCK):
        tl.store(owners + first + lane, FREE, first + lane < targets)
        tl.store(reals_at(work, pitch, PRICES) + first + lane, 0.0, first + lane < targets)
    tl.debug_barrier()
    for first in range(0, sources, BLOCK):
        choice = tl.load(choices + first + lane, first + lane < sources, UNMATCHED)
        tl.atomic_min(owners + choice, first + lane.to(tl.int64), choice >= 0, sem="relaxed")
    tl.debug_barrier()
    for first in range(0, sources, BLOCK):
        choice = tl.load(choices + first + lane, first + lane < sources, UNMATCHED)
        owner = tl.load(owners + choice, choice >= 0, FREE, volatile=True)
        tl.store(choices + first + lane, UNMATCHED, owner == first + lane)
    tl.debug_barrier()


def _write_matches(
    owners: Pointer, matches: Pointer, by_columns: Block, rows: Int, columns: Int, BLOCK: tl.constexpr
) -> None:
    lane = tl.arange(0, BLOCK)
    for first in range(0, rows, BLOCK):
        owner = tl.load(owners + first + lane, (first + lane < rows) & by_columns, FREE)
        tl.store(matches + first + lane, tl.where(owner == FREE, UNMATCHED, owner), first + lane < rows)
    tl.debug_barrier()
    for first in range(0, tl.where(by_columns, 0, columns), BLOCK):
        owner = tl.load(owners + first + lane, first + lane < columns, FREE)
        tl.store(matches + owner, first + lane, owner != FREE)


def _solve(
    lines: Pointer, valid: Pointer, work: Pointer, matches: Pointer, rows: Int, columns: Int, masks: Int, limit: Float,
    BLOCK: tl.constexpr, FIELDS: tl.constexpr,
) -> None:  # fmt: skip
    problem, pitch = tl.program_id(0).to(tl.int64), tl.maximum(rows, columns)
    lines, work = lines + problem * rows * columns, work + problem * FIELDS * pitch
    by_columns = _count_valid(valid, problem % masks * columns, columns) < rows
    sources, targets = tl.where(by_columns, columns, rows), tl.where(by_columns, rows, columns)
    _grant_choices(work, pitch, sources, targets, BLOCK)
    if FIELDS == FIELDS_IN_REGISTERS:
        search_in_registers(lines, work, pitch, sources.to(tl.int32), targets.to(tl.int32), limit, BLOCK)
    else:
        search_in_memory(lines, work, pitch, sources, targets, limit, BLOCK)
    tl.debug_barrier()
    _write_matches(work + OWNERS * pitch, matches + problem * rows, by_columns, rows, columns, BLOCK)


def _solver(longest: int) -> tuple[int, int, int]:
    """The block, the warps and the fields of the solver for lines this long."""
    for block, warps in _IN_REGISTERS:
        if longest <= block:
            return block, warps, FIELDS_IN_REGISTERS
    return *_IN_MEMORY, FIELDS_IN_MEMORY


def linear_assignment(cost: Tensor, valid: Tensor | None, limit: float) -> Tensor:
    """See `boxwise.ops.matching.cpu.linear_assignment`."""
    *lead, rows, columns = cost.shape
    batch, longest = math.prod(lead), max(rows, columns)
    if not batch * rows * columns:
        return cost.new_full((*lead, rows), UNMATCHED, dtype=torch.int64)
    block, warps, fields = _solver(longest)
    masks, sources = (1, min(rows, columns)) if valid is None else (valid.numel() // columns, columns)
    lines, work = empty(cost, (batch * rows * columns,)), empty(cost, (batch * fields * longest,), torch.int64)
    tiles = blocks(sources, _SOURCES)
    compiled(_prepare)(
        batch * tiles, cost, valid, lines, work, rows, columns, masks, tiles, fields, limit,
        warps=_COPY_WARPS, SOURCES=_SOURCES, TARGETS=_TARGETS,
    )  # fmt: skip
    matches = empty(work, (*lead, rows))
    compiled(_solve)(
        batch, lines, valid, work, matches, rows, columns, masks, limit, warps=warps, BLOCK=block, FIELDS=fields
    )
    return matches
