"""The searches of one problem, by one program. Each step waits for the last, so its latency is all that counts."""

import triton.language as tl

from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import (
    ROUGH,
    SOLVED,
    UNMATCHED,
    WARM,
    closes_along,
    distance_through,
    is_overpriced,
    is_worth_reaching,
    new_price,
    offset_of,
    warm_price,
)
from boxwise.ops.matching.gpu_work import (
    DISTANCES,
    FREE,
    KIN,
    OWNERS,
    PREVIOUS,
    PRICES,
    SOURCE_BITS,
    START_PRICES,
    TWINS,
    as_owner,
    reals_at,
    source_of,
)
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer
from boxwise.runtime.triton.primitives import least_of

# A link packs a target and its owner into an int32, free targets first. That of a root has a source, and is not owned.
_BITS = 14
_INDEX, _OWNED = (1 << _BITS) - 1, 1 << 2 * _BITS


def _target_of(link: Block) -> Block:
    return link >> _BITS & _INDEX


def _twin_of(link: Block, twins: Pointer) -> Block:
    """The first twin of a link's owner. It is negative if there is no owner."""
    owned = link >= _OWNED
    twin = tl.load(twins + (link & _INDEX), owned, UNMATCHED).to(tl.int32)
    return tl.where(owned & (twin < 0), link & _INDEX, twin)


def _stand_in(root: Int, work: Pointer, pitch: Int, rough: Block) -> Int:
    """The root itself, or in the rough pass, whose matches are of no use, its first kin."""
    kin = work + KIN * pitch
    return tl.load(kin + tl.load(kin + root, rough, 0), rough, root).to(root.dtype)


def _augment_in_registers(
    root: Int32, costs: Block, links: Block, prices: Block,
    lines: Pointer, work: Pointer, pitch: Int, targets: Int32, limit: Float,
) -> tuple[Block, Block]:  # fmt: skip
    """One search. A step waits for memory once: for a line, and with it the cost and price that give its offset.

    The root's `costs` were asked for during the last search. `previous` holds the link through which each target was
    reached, and `end` that at which the path ends.
    """
    j, stored_prices = tl.arange(0, links.shape[0]), reals_at(work, pitch, PRICES)
    twins = _twin_of(links, work + TWINS * pitch)
    distances, closed = tl.full(j.shape, INFINITY, tl.float64), tl.zeros(j.shape, tl.int1)
    previous, link, end, going = tl.zeros(j.shape, tl.int32), root, root, root >= 0
    last, least_offset = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    while going:
        line, through, owned = lines + (link & _INDEX) * targets, _target_of(link), link >= _OWNED
        twin = _twin_of(link, work + TWINS * pitch)
        offset = offset_of(last, tl.load(line + through, owned, 0.0), tl.load(stored_prices + through, owned, 0.0))
        end = tl.where(offset < least_offset, link, end)
        least_offset = tl.where(offset < least_offset, offset, least_offset)
        closes = ((j == through) | ((twins == twin) & ~closed & closes_along(offset, costs, prices, last))) & owned
        closed, distances = closed | closes, tl.where(closes, last, distances)
        own = distance_through(offset, costs, prices)
        nearer = (own < distances) & ~closed
        distances, previous = tl.where(nearer, own, distances), tl.where(nearer, link, previous)
        distance, link = least_of(tl.where(closed, INFINITY, distances), links)
        reached = is_worth_reaching(distance, least_offset, limit)
        last, going = tl.where(reached, distance, last), reached & (link >= _OWNED)
        end = tl.where(reached & (link < _OWNED), link | _OWNED, end)
        costs = tl.load(lines + (link & _INDEX) * targets + j, j < tl.where(going, targets, 0), INFINITY)
    prices = tl.where(closed, new_price(prices, distances, last), prices)
    tl.debug_barrier()
    tl.store(stored_prices + j, prices, closed)
    while end >= _OWNED:
        here = j == _target_of(end)
        end = tl.max(tl.where(here, previous, 0))
        links = tl.where(here, _OWNED | j << _BITS | end & _INDEX, links)
    tl.debug_barrier()
    return links, prices


def _line_of(
    root: Int32, lines: Pointer, work: Pointer, pitch: Int, targets: Int32, stage: Int32, BLOCK: tl.constexpr
) -> tuple[Block, Block]:
    """A root's stand-in, and its costs. Past the last root, they mean nothing."""
    source, j = _stand_in(root, work, pitch, (stage == ROUGH) & (root < BLOCK)), tl.arange(0, BLOCK)
    return source, tl.load(lines + source * targets + j, (j < targets) & (root < BLOCK), INFINITY)


def search_in_registers(
    lines: Pointer, work: Pointer, pitch: Int, sources: Int32, targets: Int32, limit: Float, stage: Int32,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Match the roots, for at most BLOCK sources and targets."""
    j = tl.arange(0, BLOCK)
    owners = tl.load(work + OWNERS * pitch + j, j < targets, FREE)
    links = j << _BITS | tl.where(owners == FREE, 0, _OWNED | source_of(owners).to(tl.int32))
    roots = tl.where(tl.load(work + TWINS * pitch + j, j < sources, UNMATCHED) >= 0, j, BLOCK)
    prices, root = tl.load(reals_at(work, pitch, PRICES) + j, j < targets, 0.0), tl.min(roots)
    source, costs = _line_of(root, lines, work, pitch, targets, stage, BLOCK)
    while root < BLOCK:
        root = tl.min(tl.where(roots > root, roots, BLOCK))
        next_source, next_costs = _line_of(root, lines, work, pitch, targets, stage, BLOCK)
        links, prices = _augment_in_registers(source, costs, links, prices, lines, work, pitch, targets, limit)
        source, costs = next_source, next_costs
    tl.store(work + OWNERS * pitch + j, links & _INDEX, links >= _OWNED)


def _step_in_memory(
    line: Pointer, work: Pointer, pitch: Int, targets: Int, through: Int, twin: Int, last: Float, offset: Float,
    BLOCK: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """Close the targets of `twin` and its like, and take in their line. The root's step closes none.

    Returns the nearest target's distance, and its index, plus `targets` if it is owned.
    """
    lane, least, ranks = tl.arange(0, BLOCK), tl.full((BLOCK,), INFINITY, tl.float64), tl.zeros((BLOCK,), tl.int32)
    for turn in range(tl.cdiv(targets, BLOCK).to(tl.int32)):  # a lane notes its turn, since int64 takes more work
        first = tl.cast(turn, tl.int64) * BLOCK
        inside, run = lane < tl.minimum(targets - first, BLOCK).to(tl.int32), work + first
        distances, owners = reals_at(run, pitch, DISTANCES) + lane, run + OWNERS * pitch + lane
        prices = tl.load(reals_at(run, pitch, PRICES) + lane, inside, 0.0)
        costs = tl.load(line + first + lane, inside, INFINITY)
        own = distance_through(offset, costs, prices)
        known, owner = tl.load(distances, inside & (through >= 0), INFINITY), tl.load(owners, inside, FREE)
        along = (owner >> SOURCE_BITS == twin) & closes_along(offset, costs, prices, last)
        closes = (along | (first + lane == through)) & (owner >= 0) & (through >= 0)
        is_open, rank = (owner >= 0) & ~closes, tl.where(owner == FREE, turn, turn | _OWNED)
        nearer = (own < known) & is_open
        own = tl.where(nearer, own, tl.where(is_open, known, INFINITY))
        tl.store(owners, ~owner, closes)
        tl.store(distances, tl.where(closes, last, own), nearer | closes | (inside & (through < 0)))
        tl.store(run + PREVIOUS * pitch + lane, through, nearer)
        better = (own < least) | ((own == least) & (rank < ranks))
        least, ranks = tl.where(better, own, least), tl.where(better, rank, ranks)
    return least_of(least, (ranks % _OWNED).to(tl.int64) * BLOCK + lane + tl.where(ranks < _OWNED, 0, targets))


def _augment_in_memory(
    root: Int, lines: Pointer, work: Pointer, pitch: Int, targets: Int, limit: Float, BLOCK: tl.constexpr
) -> None:
    """One search from `root`, which is given `as_owner`. While a target is closed, its owner's bits are inverted."""
    owners, prices, distances = work + OWNERS * pitch, reals_at(work, pitch, PRICES), reals_at(work, pitch, DISTANCES)
    through, end, going = tl.full((), UNMATCHED, tl.int64), tl.full((), UNMATCHED, tl.int64), root >= 0
    last, least_offset = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    while going:
        owned = through >= 0
        owner = tl.load(owners + through, owned, root)
        twin = tl.maximum(owner, ~owner) >> SOURCE_BITS  # a quicker warp may have closed it
        line = lines + twin * targets
        offset = offset_of(last, tl.load(line + through, owned, 0.0), tl.load(prices + through, owned, 0.0))
        end = tl.where(offset < least_offset, through, end)
        least_offset = tl.where(offset < least_offset, offset, least_offset)
        distance, rank = _step_in_memory(line, work, pitch, targets, through, twin, last, offset, BLOCK)
        reached = is_worth_reaching(distance, least_offset, limit)
        last, going = tl.where(reached, distance, last), reached & (rank >= targets)
        through, end = rank - targets, tl.where(reached & (rank < targets), rank, end)
        tl.debug_barrier()
    for first in range(0, targets, BLOCK):
        j = first + tl.arange(0, BLOCK)
        held = tl.load(owners + j, j < targets, FREE)
        is_closed = held < 0
        price, known = tl.load(prices + j, is_closed, 0.0), tl.load(distances + j, is_closed, 0.0)
        tl.store(prices + j, new_price(price, known, last), is_closed)
        tl.store(owners + j, ~held, is_closed)
    tl.debug_barrier()
    while end >= 0:
        before = tl.load(work + PREVIOUS * pitch + end)
        tl.store(owners + end, tl.load(owners + before, before >= 0, root))
        end = before
    tl.debug_barrier()


def search_in_memory(
    lines: Pointer, work: Pointer, pitch: Int, sources: Int, targets: Int, limit: Float, stage: Int32,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Match the roots, BLOCK targets at a time."""
    lane, twins = tl.arange(0, BLOCK), work + TWINS * pitch
    for first in range(0, sources, BLOCK):
        roots = tl.where(tl.load(twins + first + lane, first + lane < sources, UNMATCHED) >= 0, lane, BLOCK)
        root = tl.min(roots)
        while root < BLOCK:
            source = _stand_in(first + root.to(tl.int64), work, pitch, stage == ROUGH)
            twin = tl.load(twins + source, stage != ROUGH, source)
            _augment_in_memory(as_owner(source, twin), lines, work, pitch, targets, limit, BLOCK)
            root = tl.min(tl.where(roots > root, roots, BLOCK))


def next_pass(
    ended: Int32, work: Pointer, pitch: Int, sources: Int, targets: Int, slack: Float, BLOCK: tl.constexpr
) -> Int32:
    """Unless the problem is solved, undo every match and set the prices for the pass that this returns."""
    lane, owners, prices = tl.arange(0, BLOCK), work + OWNERS * pitch, reals_at(work, pitch, PRICES)
    start_prices = reals_at(work, pitch, START_PRICES)
    overpriced, unmatched = tl.zeros((BLOCK,), tl.int1), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, tl.where(ended == WARM, pitch, 0), BLOCK):
        j = first + lane
        overpriced |= is_overpriced(tl.load(start_prices + j, j < targets, 0.0), tl.load(prices + j, j < targets, 0.0))
        unmatched += (tl.load(work + KIN * pitch + j, j < sources, UNMATCHED) >= 0).to(tl.int32)
        unmatched -= (tl.load(owners + j, j < targets, FREE) != FREE).to(tl.int32)
    again = (ended == ROUGH) | (tl.max(overpriced.to(tl.int32)) != 0) | (tl.sum(unmatched) != 0)
    for first in range(0, tl.where(again, pitch, 0), BLOCK):
        j = first + lane
        start_price = warm_price(tl.load(prices + j, (j < targets) & (ended == ROUGH), 0.0), slack)
        tl.store(prices + j, start_price, j < targets)
        tl.store(start_prices + j, start_price, j < targets)
        tl.store(owners + j, FREE, j < targets)
        has_chosen = tl.load(work + KIN * pitch + j, j < sources, UNMATCHED) >= 0
        tl.store(work + TWINS * pitch + j, j, tl.load(work + TWINS * pitch + j, has_chosen, 0) < 0)
    tl.debug_barrier()
    return tl.where(again, ended + 1, SOLVED)
