"""The searches of one problem, by one program. Each step waits for the last, so its latency is all that counts.

A problem's `work` has a row for each field below. Threads hand values to one another through it, across barriers.
"""

import triton.language as tl

from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import UNMATCHED, distance_through, is_worth_reaching, new_price, offset_of
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer
from boxwise.runtime.triton.primitives import least_of

CHOICES, OWNERS, PRICES, _DISTANCES, _PREVIOUS, _CLOSED = range(6)
FIELDS_IN_REGISTERS, FIELDS_IN_MEMORY = PRICES + 1, _CLOSED + 1
FREE = 1 << 62
"""The owner of a target that has none: above every source."""

# A link packs a target and its owner into an int32, free targets first. That of a root has a source, and is not owned.
_BITS = 14
_INDEX, _OWNED = (1 << _BITS) - 1, 1 << 2 * _BITS


def reals_at(work: Pointer, pitch: Int, FIELD: tl.constexpr) -> Pointer:
    return (work + FIELD * pitch).to(tl.pointer_type(tl.float64))


def _target_of(link: Block) -> Block:
    return link >> _BITS & _INDEX


def _augment_in_registers(
    root: Int32, links: Block, prices: Block, lines: Pointer, stored_prices: Pointer, targets: Int32, limit: Float
) -> tuple[Block, Block]:
    """One search. A step waits for memory once: for a line, and with it the cost and price that give its offset.

    `previous` holds the link through which each target was reached, and `end` that at which the path ends.
    """
    j = tl.arange(0, links.shape[0])
    distances, closed = tl.full(j.shape, INFINITY, tl.float64), tl.zeros(j.shape, tl.int1)
    previous, link, end, going = tl.zeros(j.shape, tl.int32), root, root, root >= 0
    last, least_offset = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    while going:
        line, through, owned = lines + (link & _INDEX) * targets, _target_of(link), link >= _OWNED
        costs = tl.load(line + j, j < targets, INFINITY)
        offset = offset_of(last, tl.load(line + through, owned, 0.0), tl.load(stored_prices + through, owned, 0.0))
        end = tl.where(offset < least_offset, link, end)
        least_offset = tl.where(offset < least_offset, offset, least_offset)
        closed |= (j == through) & owned
        own = distance_through(offset, costs, prices)
        nearer = (own < distances) & ~closed
        distances, previous = tl.where(nearer, own, distances), tl.where(nearer, link, previous)
        distance, link = least_of(tl.where(closed, INFINITY, distances), links)
        reached = is_worth_reaching(distance, least_offset, limit)
        last, going = tl.where(reached, distance, last), reached & (link >= _OWNED)
        end = tl.where(reached & (link < _OWNED), link | _OWNED, end)
    prices = tl.where(closed, new_price(prices, distances, last), prices)
    tl.debug_barrier()
    tl.store(stored_prices + j, prices, closed)
    while end >= _OWNED:
        here = j == _target_of(end)
        end = tl.max(tl.where(here, previous, 0))
        links = tl.where(here, _OWNED | j << _BITS | end & _INDEX, links)
    tl.debug_barrier()
    return links, prices


def search_in_registers(
    lines: Pointer, work: Pointer, pitch: Int, sources: Int32, targets: Int32, limit: Float, BLOCK: tl.constexpr
) -> None:
    """Match the roots, for at most BLOCK sources and targets."""
    j = tl.arange(0, BLOCK)
    owners = tl.load(work + OWNERS * pitch + j, j < targets, FREE, volatile=True)
    links = j << _BITS | tl.where(owners == FREE, 0, _OWNED | owners.to(tl.int32))
    roots = tl.where(tl.load(work + CHOICES * pitch + j, j < sources, UNMATCHED) >= 0, j, BLOCK)
    prices, root = tl.zeros((BLOCK,), tl.float64), tl.min(roots)
    while root < BLOCK:
        links, prices = _augment_in_registers(root, links, prices, lines, reals_at(work, pitch, PRICES), targets, limit)
        root = tl.min(tl.where(roots > root, roots, BLOCK))
    tl.store(work + OWNERS * pitch + j, links & _INDEX, links >= _OWNED)


def _step_in_memory(
    line: Pointer, work: Pointer, pitch: Int, targets: Int, through: Int, offset: Float, BLOCK: tl.constexpr
) -> tuple[Block, Block]:
    """Take in one line. Returns the nearest target's distance, and its index, plus `targets` if it is owned."""
    least, ranks = tl.full((BLOCK,), INFINITY, tl.float64), tl.full((BLOCK,), FREE, tl.int64)
    for first in range(0, targets, BLOCK):
        j = first + tl.arange(0, BLOCK).to(tl.int64)
        inside, distances = j < targets, reals_at(work, pitch, _DISTANCES) + j
        prices = tl.load(reals_at(work, pitch, PRICES) + j, inside, 0.0)
        own = distance_through(offset, tl.load(line + j, inside, INFINITY), prices)
        known, is_open = tl.load(distances, inside, INFINITY), tl.load(work + _CLOSED * pitch + j, inside, 1) == 0
        rank = tl.where(tl.load(work + OWNERS * pitch + j, inside, FREE) == FREE, j, j + targets)
        nearer = (own < known) & is_open
        tl.store(distances, own, nearer)
        tl.store(work + _PREVIOUS * pitch + j, through, nearer)
        own = tl.where(nearer, own, tl.where(is_open, known, INFINITY))
        better = (own < least) | ((own == least) & (rank < ranks))
        least, ranks = tl.where(better, own, least), tl.where(better, rank, ranks)
    return least_of(least, ranks)


def _augment_in_memory(
    root: Int, lines: Pointer, work: Pointer, pitch: Int, targets: Int, limit: Float, BLOCK: tl.constexpr
) -> None:
    lane, owners, closed = tl.arange(0, BLOCK), work + OWNERS * pitch, work + _CLOSED * pitch
    prices, distances = reals_at(work, pitch, PRICES), reals_at(work, pitch, _DISTANCES)
    for first in range(0, targets, BLOCK):
        tl.store(distances + first + lane, INFINITY, first + lane < targets)
        tl.store(closed + first + lane, 0, first + lane < targets)
    through, end, going = tl.full((), UNMATCHED, tl.int64), tl.full((), UNMATCHED, tl.int64), root >= 0
    last, least_offset = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    while going:
        owned = through >= 0
        tl.store(closed + through, 1, owned)
        tl.debug_barrier()
        line = lines + tl.where(owned, tl.load(owners + through, owned, 0), root) * targets
        offset = offset_of(last, tl.load(line + through, owned, 0.0), tl.load(prices + through, owned, 0.0))
        end = tl.where(offset < least_offset, through, end)
        least_offset = tl.where(offset < least_offset, offset, least_offset)
        distance, rank = _step_in_memory(line, work, pitch, targets, through, offset, BLOCK)
        reached = is_worth_reaching(distance, least_offset, limit)
        last, going = tl.where(reached, distance, last), reached & (rank >= targets)
        through, end = rank - targets, tl.where(reached & (rank < targets), rank, end)
        tl.debug_barrier()
    for first in range(0, targets, BLOCK):
        j = first + lane
        is_closed = tl.load(closed + j, j < targets, 0) != 0
        price, known = tl.load(prices + j, is_closed, 0.0), tl.load(distances + j, is_closed, 0.0)
        tl.store(prices + j, new_price(price, known, last), is_closed)
    while end >= 0:
        before = tl.load(work + _PREVIOUS * pitch + end)
        tl.store(owners + end, tl.where(before >= 0, tl.load(owners + before, before >= 0, 0), root))
        end = before
    tl.debug_barrier()


def search_in_memory(
    lines: Pointer, work: Pointer, pitch: Int, sources: Int, targets: Int, limit: Float, BLOCK: tl.constexpr
) -> None:
    """Match the roots, BLOCK targets at a time."""
    lane = tl.arange(0, BLOCK)
    for first in range(0, sources, BLOCK):
        choices = tl.load(work + CHOICES * pitch + first + lane, first + lane < sources, UNMATCHED)
        roots = tl.where(choices >= 0, lane, BLOCK)
        root = tl.min(roots)
        while root < BLOCK:
            _augment_in_memory(first + root.to(tl.int64), lines, work, pitch, targets, limit, BLOCK)
            root = tl.min(tl.where(roots > root, roots, BLOCK))
