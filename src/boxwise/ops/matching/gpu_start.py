"""What comes before the searches, and can use the whole card: the sources' lines, their choices and their likeness.

Which side gives the sources depends on how many columns are valid, so that is settled on the device.
"""

import triton.language as tl

from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import CROWD, UNMATCHED, allowed, are_akin, rounding_of
from boxwise.ops.matching.gpu_work import (
    BY_COLUMNS,
    CHOICES,
    FIELDS,
    FREE,
    KIN,
    LEAST_COSTS,
    OWNERS,
    PRICES,
    SLACK,
    TWINS,
    as_owner,
    reals_at,
    sides_of,
    work_of,
)
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer
from boxwise.runtime.triton.primitives import least_of

MOST_STRETCHES = 1024
_RUN = 512  # columns that are counted, or targets that are cleared, at a time
_NO_SOURCE = (1 << 31) - 1
_EQUAL, _AKIN, _UNLIKE = range(3)


def _count_valid(valid: Pointer, first: Int, columns: Int) -> Int:
    count = columns
    if valid is not None:
        j, counts = tl.arange(0, _RUN), tl.zeros((_RUN,), tl.int32)
        for start in range(0, columns, _RUN):
            counts += (tl.load(valid + first + start + j, start + j < columns, 0) != 0).to(tl.int32)
        count = tl.sum(counts).to(tl.int64)
    return count


def are_valid(valid: Pointer, first: Int, j: Block, columns: Int) -> Block:
    usable = j < columns
    if valid is not None:
        usable &= tl.load(valid + first + j, usable, 0) != 0
    return usable


def _copy_lines(
    cost: Pointer, valid: Pointer, lines: Pointer, work: Pointer, first_valid: Int, i: Block, stretch: Int32,
    length: Int32, rows: Int, columns: Int, limit: Float, COLUMNS: tl.constexpr, TARGETS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill one stretch of the lines of the sources `i`, a (K, 1) block, and choose within it.

    A source that is not valid gets no line.
    """
    if COLUMNS:
        sources, targets, usable = columns, rows, are_valid(valid, first_valid, i, columns)
    else:
        sources, targets, usable = rows, columns, i < rows
    least = tl.full((i.shape[0], TARGETS), INFINITY, cost.dtype.element_ty)
    j, turns = tl.arange(0, TARGETS)[None, :], tl.zeros(least.shape, tl.int32)
    end = tl.minimum((stretch + 1) * length, tl.cdiv(targets, TARGETS).to(tl.int32)) * tl.max(usable.to(tl.int32))
    for turn in range(stretch * length, end):
        first = tl.cast(turn, tl.int64) * TARGETS
        left = tl.minimum(targets - first, TARGETS).to(tl.int32)
        if COLUMNS:
            tile = tl.load(cost + first * columns + (i + j * columns), usable & (j < left), INFINITY)
        else:
            wanted = usable & are_valid(valid, first_valid + first, j, left)
            tile = tl.load(cost + first + i * columns + j, wanted, INFINITY)
        tile = allowed(tile, limit)
        tl.store(lines + first + i * targets + j, tile, usable & (j < left))
        least, turns = tl.minimum(tile, least), tl.where(tile < least, turn, turns)
    cheapest = tl.min(least, 1)[:, None]
    choice = tl.min(tl.where(least == cheapest, turns.to(tl.int64) * TARGETS + j, FREE), 1)[:, None]
    place, pitch = stretch * sources + i, tl.maximum(rows, columns)
    tl.store(work + CHOICES * pitch + place, tl.where(cheapest < INFINITY, choice, UNMATCHED), i < sources)
    tl.store(reals_at(work, pitch, LEAST_COSTS) + place, cheapest, i < sources)


def choose(
    cost: Pointer, valid: Pointer, lines: Pointer, work: Pointer,
    rows: Int, columns: Int, masks: Int, tiles: Int32, stretches: Int32, length: Int32, limit: Float,
    SOURCES: tl.constexpr, TARGETS: tl.constexpr,
) -> None:  # fmt: skip
    """A program has a tile of sources, and one stretch of their targets, of `length` × TARGETS."""
    programs = tiles * stretches
    problem, own = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs
    i, stretch = (own // stretches).to(tl.int64) * SOURCES + tl.arange(0, SOURCES)[:, None], own % stretches
    cost, lines, first_valid = (
        cost + problem * rows * columns,
        lines + problem * rows * columns,
        problem % masks * columns,
    )
    work, pitch = work_of(work, problem, rows, columns)
    by_columns = _count_valid(valid, first_valid, columns) < rows
    tl.store(work + FIELDS * pitch + BY_COLUMNS, by_columns.to(tl.int64), own == 0)
    tl.store(work + FIELDS * pitch + SLACK, -1, own == 0)
    if by_columns:
        _copy_lines(cost, valid, lines, work, first_valid, i, stretch, length, rows, columns, limit, True, TARGETS)
    else:
        _copy_lines(cost, valid, lines, work, first_valid, i, stretch, length, rows, columns, limit, False, TARGETS)
    for first in range(own.to(tl.int64) * _RUN, pitch, programs.to(tl.int64) * _RUN):
        j = first + tl.arange(0, _RUN)
        tl.store(work + OWNERS * pitch + j, FREE, j < pitch)
        tl.store(reals_at(work, pitch, PRICES) + j, 0.0, j < pitch)


def join_stretches(work: Pointer, rows: Int, columns: Int, stretches: Int32) -> None:
    """A program has a source, and keeps the best of its choices. Only the longer side is ever cut into stretches."""
    sources, stretch = tl.minimum(rows, columns), tl.arange(0, MOST_STRETCHES)
    work, pitch = work_of(work, tl.program_id(0) // sources, rows, columns)
    work += tl.program_id(0) % sources
    choices, costs = work + CHOICES * pitch, reals_at(work, pitch, LEAST_COSTS)
    least, choice = least_of(
        tl.load(costs + stretch * sources, stretch < stretches, INFINITY),
        tl.load(choices + stretch * sources, stretch < stretches, UNMATCHED),
    )
    tl.store(costs, least)
    tl.store(choices, choice)


def _compare(
    own: Block, other: Block, least: Block, other_least: Block, targets: Int, wanted: Block, WIDTH: tl.constexpr
) -> Block:
    """How alike the lines are that start at `own` and at `other`, (K, 1) blocks of pointers."""
    verdicts = tl.zeros((own.shape[0], WIDTH), tl.int32)
    for first in range(0, targets * tl.max(wanted.to(tl.int32)), WIDTH):
        j = first + tl.arange(0, WIDTH)[None, :]
        a, b = tl.load(own + j, wanted & (j < targets), INFINITY), tl.load(other + j, wanted & (j < targets), INFINITY)
        verdict = tl.where(are_akin(a, b, least, other_least), tl.where(a == b, _EQUAL, _AKIN), _UNLIKE)
        verdicts = tl.maximum(verdicts, verdict)
    return tl.max(verdicts, 1)[:, None]


def grant_choices(
    lines: Pointer, work: Pointer, pitch: Int, sources: Int, targets: Int, i: Block, WIDTH: tl.constexpr
) -> None:
    """Of the sources `i`, a (K, 1) block, each that is the first to choose its target owns it. The rest are roots."""
    choices, costs = work + CHOICES * pitch, reals_at(work, pitch, LEAST_COSTS)
    choice, least = tl.load(choices + i, i < sources, UNMATCHED), tl.load(costs + i, i < sources, 0.0)
    rivals = tl.full((i.shape[0], WIDTH), _NO_SOURCE, tl.int32)
    equals, counts = rivals, tl.zeros(rivals.shape, tl.int32)
    for start in range(0, sources.to(tl.int32) * tl.max((choice >= 0).to(tl.int32)), WIDTH):
        k = start + tl.arange(0, WIDTH)[None, :]
        is_rival = tl.load(choices + k, k < sources, UNMATCHED) == choice
        is_equal = is_rival & (tl.load(costs + k, k < sources, 0.0) == least)
        rivals, counts = tl.minimum(rivals, tl.where(is_rival, k, _NO_SOURCE)), counts + is_rival.to(tl.int32)
        equals = tl.minimum(equals, tl.where(is_equal, k, _NO_SOURCE))
    first, other, in_crowd = tl.min(rivals, 1)[:, None], tl.min(equals, 1)[:, None], tl.sum(counts, 1)[:, None] >= CROWD
    is_root, other = (choice >= 0) & (first < i), tl.where(in_crowd & (other == i), first, other).to(tl.int64)
    compared = is_root & (other < i)
    other_least = tl.load(costs + other, compared, 0.0)
    verdict = _compare(lines + i * targets, lines + other * targets, least, other_least, targets, compared, WIDTH)
    is_twin, is_kin = compared & (verdict == _EQUAL), compared & in_crowd & (verdict == _AKIN)
    slack = rounding_of(least, other_least).to(tl.int64, bitcast=True)
    tl.atomic_max(work + FIELDS * pitch + SLACK + 0 * i, slack, is_kin, sem="relaxed")
    tl.store(work + TWINS * pitch + i, tl.where(is_twin, other, tl.where(is_root, i, UNMATCHED)), i < sources)
    tl.store(
        work + KIN * pitch + i, tl.where(is_twin | is_kin, other, tl.where(choice >= 0, i, UNMATCHED)), i < sources
    )
    tl.store(work + OWNERS * pitch + choice, as_owner(i, i), (choice >= 0) & ~is_root)


def grant(
    lines: Pointer, work: Pointer, rows: Int, columns: Int, tiles: Int32,
    SOURCES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    problem = (tl.program_id(0) // tiles).to(tl.int64)
    i = (tl.program_id(0) % tiles).to(tl.int64) * SOURCES + tl.arange(0, SOURCES)[:, None]
    work, pitch = work_of(work, problem, rows, columns)
    _, sources, targets = sides_of(work, pitch, rows, columns)
    grant_choices(lines + problem * rows * columns, work, pitch, sources, targets, i, WIDTH)
