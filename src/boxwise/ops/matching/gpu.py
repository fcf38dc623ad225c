"""Linear assignment. `formula.py` gives the method.

The whole card copies each source's costs to a line of their own, and finds its cheapest target. Then one program
solves each problem. It first grants the choices, unless they are so many that this repays a launch of its own.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.matching.formula import PLAIN, ROUGH, SOLVED, UNMATCHED
from boxwise.ops.matching.gpu_search import next_pass, search_in_memory, search_in_registers
from boxwise.ops.matching.gpu_start import MOST_STRETCHES, choose, grant, grant_choices, join_stretches
from boxwise.ops.matching.gpu_work import FIELDS, FREE, NOTES, OWNERS, SLACK, sides_of, source_of, work_of
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled

_IN_REGISTERS: tuple[tuple[int, int, int], ...] = (32, 1, 4), (128, 4, 8), (512, 8, 16), (1024, 16, 32), (4096, 32, 32)
"""The longest line that each solver holds, its warps, and how many numbers it takes of each source as it grants."""
_IN_MEMORY = (1024, 32)
"""The targets that the solver of longer lines takes at a time, and its warps."""
_SOURCES, _TARGETS, _COPY_WARPS = 16, 64, 4  # a tile of the copy
_STRETCH = 256  # the targets of a program of the copy, at least, if the lines are long
_FEW_SOURCES = 64  # a solver grants the choices of so many itself
_GRANT_SHORT, _GRANT_LONG = (4, 32, 1), (1, 4096, 16)
"""The sources of a program that grants, how many numbers it takes of each at a time, and its warps."""


def _write_matches(
    owners: Pointer, matches: Pointer, by_columns: Block, rows: Int, columns: Int, BLOCK: tl.constexpr
) -> None:
    lane = tl.arange(0, BLOCK)
    for first in range(0, rows, BLOCK):
        owner = tl.load(owners + first + lane, (first + lane < rows) & by_columns, FREE)
        tl.store(matches + first + lane, tl.where(owner == FREE, UNMATCHED, source_of(owner)), first + lane < rows)
    tl.debug_barrier()
    for first in range(0, tl.where(by_columns, 0, columns), BLOCK):
        owner = tl.load(owners + first + lane, first + lane < columns, FREE)
        tl.store(matches + source_of(owner), first + lane, owner != FREE)


def _solve(
    lines: Pointer, work: Pointer, matches: Pointer, rows: Int, columns: Int, grants: Int32, limit: Float,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """With a WIDTH of 0, the lines are too long for registers, and the choices are already granted."""
    problem = tl.program_id(0).to(tl.int64)
    lines += problem * rows * columns
    work, pitch = work_of(work, problem, rows, columns)
    by_columns, sources, targets = sides_of(work, pitch, rows, columns)
    if WIDTH:
        if grants != 0:
            i = tl.arange(0, BLOCK if BLOCK < _FEW_SOURCES else _FEW_SOURCES).to(tl.int64)[:, None]
            grant_choices(lines, work, pitch, sources, targets, i, WIDTH)
        tl.debug_barrier()
    slack = tl.load(work + FIELDS * pitch + SLACK, volatile=True)
    stage = tl.where(slack < 0, PLAIN, ROUGH)
    while stage != SOLVED:
        if WIDTH:
            search_in_registers(lines, work, pitch, sources.to(tl.int32), targets.to(tl.int32), limit, stage, BLOCK)
        else:
            search_in_memory(lines, work, pitch, sources, targets, limit, stage, BLOCK)
        tl.debug_barrier()
        if stage == PLAIN:
            stage += SOLVED - PLAIN
        else:
            stage = next_pass(stage, work, pitch, sources, targets, slack.to(tl.float64, bitcast=True), BLOCK)
    _write_matches(work + OWNERS * pitch, matches + problem * rows, by_columns, rows, columns, BLOCK)


def _solver(longest: int) -> tuple[int, int, int]:
    """The block, the warps and the width of the solver for lines this long."""
    for solver in _IN_REGISTERS:
        if longest <= solver[0]:
            return solver
    return *_IN_MEMORY, 0


def linear_assignment(cost: Tensor, valid: Tensor | None, limit: float) -> Tensor:
    """See `boxwise.ops.matching.cpu.linear_assignment`."""
    *lead, rows, columns = cost.shape
    batch, longest = math.prod(lead), max(rows, columns)
    if not batch * rows * columns:
        return cost.new_full((*lead, rows), UNMATCHED, dtype=torch.int64)
    block, warps, width = _solver(longest)
    masks, sources = (1, min(rows, columns)) if valid is None else (valid.numel() // columns, columns)
    size = FIELDS * longest + NOTES
    lines, work = empty(cost, (batch * rows * columns,)), empty(cost, (batch * size,), torch.int64)
    tiles, short = blocks(sources, _SOURCES), width > 0
    stretches = 1 if short else min(blocks(longest, _STRETCH), longest // sources, MOST_STRETCHES)
    length = blocks(longest, stretches * _TARGETS)
    compiled(choose)(
        batch * tiles * stretches, cost, valid, lines, work, rows, columns, masks, tiles, stretches, length, limit,
        warps=_COPY_WARPS, SOURCES=_SOURCES, TARGETS=_TARGETS,
    )  # fmt: skip
    if stretches > 1:
        compiled(join_stretches)(batch * sources, work, rows, columns, stretches)
    solver_grants = short and sources <= _FEW_SOURCES
    if not solver_grants:
        each, run, grant_warps = _GRANT_SHORT if short else _GRANT_LONG
        tiles = blocks(sources, each)
        compiled(grant)(batch * tiles, lines, work, rows, columns, tiles, warps=grant_warps, SOURCES=each, WIDTH=run)
    matches = empty(cost, (*lead, rows), torch.int64)
    compiled(_solve)(
        batch, lines, work, matches, rows, columns, int(solver_grants), limit,
        warps=warps, BLOCK=block, WIDTH=width,
    )  # fmt: skip
    return matches
