"""Linear assignment, a problem to a thread. `formula.py` gives the method.

Where the sources are columns, a search copies each into a line when it first meets it. Most are never met.
"""

from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import (
    CROWD,
    PLAIN,
    ROUGH,
    SOLVED,
    UNMATCHED,
    WARM,
    allowed,
    are_akin,
    closes_along,
    distance_through,
    is_overpriced,
    is_worth_reaching,
    new_price,
    offset_of,
    rounding_of,
    warm_price,
)
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.numba.vectors import least_of
from boxwise.runtime.primitives import maximum, minimum, where, wide
from boxwise.spatial.cpu.boxes import ALL_VALID, as_images
from boxwise.spatial.cpu.scratch import PerThread

# The rows of `reals`, and of `wholes`. Those named for steps record a search: the source that each step took in, the
# target through which it was reached, and the first step that can have led to that. The targets that close along with
# those are recorded at negative indices. In a pass, twins share the line that `_LINES` names, and each names the next
# in a ring. `_HELD` is the target that a source last took, and `_RIVALS` counts the sources that chose its first.
_PRICES, _DISTANCES, _ODD_DISTANCES, _LIMITS, _STEP_OFFSETS, _STEP_PRICES, _STEP_DISTANCES = range(7)
_START_PRICES, _LEAST_COSTS = range(7, 9)
_OWNERS, _RANKS, _CHOICES, _COPIED, _STEP_SOURCES, _STEP_TARGETS, _STEP_ORIGINS = range(7)
_RIVALS, _TWINS, _KIN, _LINES, _NEXT_TWINS, _HELD = range(7, 13)
_OWNED = 1 << 62  # a target's rank is its index, plus this once it has an owner
_BRIEF_PAIRS = 10_000  # no costs make so few worth a thread
_RUN = 32  # costs that are compared before a difference is looked for
_FEW = 31  # up to so many rows and columns, the scratch is on the stack
_INT64 = np.dtype(np.int64)

_new_lines = on_stack(_FEW * _FEW)
_new_reals, _new_wholes = on_stack(_LEAST_COSTS + 1, _FEW + 1), on_stack(_HELD + 1, _FEW + 1)
_NO_SCRATCH = {np.dtype(real): (np.empty(0, real), np.empty((0, 0)), np.empty((0, 0), _INT64)) for real in "fd"}


def _set_limits(valid: np.ndarray, problem: int, columns: int, limit: float, limits: np.ndarray) -> tuple[int, int]:
    """Give each column its limit. Returns how many are valid, and where the last of those ends."""
    count = end = 0
    own = problem % len(valid) if len(valid) else -1
    for j in range(columns):
        limits[j] = -INFINITY
        if own < 0 or valid[own, j]:
            limits[j], count, end = limit, count + 1, j + 1
    return count, end


def _choose_rows(cost: np.ndarray, columns: int, limits: np.ndarray, least: np.ndarray, choices: np.ndarray) -> None:
    for j in range(columns):
        least[j], choices[j] = INFINITY, UNMATCHED
    for i in range(len(cost)):
        row = cost[i]
        for j in range(columns):
            own = allowed(wide(row[j]), limits[j])
            least[j], choices[j] = minimum(own, least[j]), where(own < least[j], i, choices[j])


def _choose_columns(cost: np.ndarray, columns: int, reals: np.ndarray, ranks: np.ndarray, choices: np.ndarray) -> None:
    limits, line = reals[_LIMITS], reals[_DISTANCES]
    for i in range(len(cost)):
        row = cost[i]
        for j in range(columns):
            line[j] = allowed(wide(row[j]), limits[j])
        least, choice = least_of(line, ranks, columns)
        reals[_LEAST_COSTS, i] = least
        choices[i] = where(least < INFINITY, choice, UNMATCHED)


def _copy_line(
    source: int, cost: np.ndarray, by_columns: bool, limits: np.ndarray, line: np.ndarray, wholes: np.ndarray
) -> None:
    if wholes[_COPIED, source]:
        return
    wholes[_COPIED, source] = True
    if by_columns:
        column, limit = np.uint64(source), limits[source]
        for i in range(len(line)):
            line[i] = allowed(cost[i, column], limit)
    else:
        row = cost[source]
        for j in range(len(line)):
            line[j] = allowed(row[j], limits[j])


def _grant_choices(sources: int, wholes: np.ndarray) -> None:
    for source in range(sources):
        choice = wholes[_CHOICES, source]
        wholes[_COPIED, source], wholes[_HELD, source], wholes[_RIVALS, source] = False, UNMATCHED, 0
        wholes[_TWINS, source] = wholes[_KIN, source] = source
        if choice != UNMATCHED:
            if wholes[_OWNERS, choice] == UNMATCHED:
                wholes[_OWNERS, choice], wholes[_RANKS, choice], wholes[_HELD, source] = source, choice + _OWNED, choice
            wholes[_RIVALS, wholes[_OWNERS, choice]] += 1


def _is_root(source: int, wholes: np.ndarray) -> bool:
    return (wholes[_CHOICES, source] != UNMATCHED) & (wholes[_HELD, source] == UNMATCHED)


def _compare(
    root: int, cost: np.ndarray, by_columns: bool, targets: int,
    lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
) -> float:  # fmt: skip
    """Note a root's first twin and its first kin. Returns the slack that the warm pass needs for it, or -1."""
    choice, least = wholes[_CHOICES, root], reals[_LEAST_COSTS, root]
    first = other = wholes[_OWNERS, choice]
    while wholes[_CHOICES, other] != choice or reals[_LEAST_COSTS, other] != least:
        other += 1
    in_crowd = wholes[_RIVALS, first] >= CROWD
    other = where(in_crowd & (other == root), first, other)
    if other == root:
        return wide(-1.0)
    for source in root, other:
        _copy_line(source, cost, by_columns, reals[_LIMITS], lines[source * targets : (source + 1) * targets], wholes)
    own, others, other_least = lines[root * targets :], lines[other * targets :], reals[_LEAST_COSTS, other]
    equal, akin = True, in_crowd
    for j in range(targets):
        equal &= own[j] == others[j]
    if equal:
        wholes[_TWINS, root], wholes[_KIN, root] = other, wholes[_KIN, other]
        return wide(-1.0)
    for start in range(0, targets, _RUN):
        if not akin:
            break
        for j in range(np.uint64(start), np.uint64(minimum(start + _RUN, targets))):
            akin &= are_akin(own[j], others[j], least, other_least)
    wholes[_KIN, root] = where(akin, wholes[_KIN, other], root)
    return where(akin, rounding_of(least, other_least), -1.0)


def _close(target: int, distance: float, place: int, reals: np.ndarray, wholes: np.ndarray) -> None:
    """While a target is closed its price is minus infinity, which keeps it out of reach."""
    wholes[_STEP_TARGETS, place], reals[_STEP_PRICES, place] = target, reals[_PRICES, target]
    reals[_STEP_DISTANCES, place], reals[_PRICES, target] = distance, -INFINITY
    reals[_DISTANCES, target] = reals[_ODD_DISTANCES, target] = INFINITY


def _close_twins(
    source: int, line: np.ndarray, offset: float, distance: float, end: int, reals: np.ndarray, wholes: np.ndarray
) -> int:
    """Close the targets of a source's twins, and record them before `end`. Returns where the records then start."""
    twin = wholes[_NEXT_TWINS, source]
    while twin != source:
        target = wholes[_HELD, twin]
        is_held = target != UNMATCHED and wholes[_OWNERS, target] == twin
        if is_held and closes_along(offset, line[target], reals[_PRICES, target], distance):
            end -= 1
            _close(target, distance, end, reals, wholes)
        twin = wholes[_NEXT_TWINS, twin]
    return end


def _move_owners(step: int, targets: int, lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray) -> None:
    """Follow the path back from the target of `step`. It came from the first step that gives it its distance.

    Finding that again costs less than noting it for every target at every step.
    """
    while step:
        target, price, distance = wholes[_STEP_TARGETS, step], reals[_STEP_PRICES, step], reals[_STEP_DISTANCES, step]
        for earlier in range(wholes[_STEP_ORIGINS, step], step):
            source, step = wholes[_STEP_SOURCES, earlier], earlier
            cost = lines[wholes[_LINES, source] * targets + target]
            if distance_through(reals[_STEP_OFFSETS, earlier], cost, price) == distance:
                break
        wholes[_OWNERS, target], wholes[_HELD, source] = source, target


def _augment(
    root: int, cost: np.ndarray, by_columns: bool, targets: int, limit: float,
    lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
) -> None:  # fmt: skip
    """One search. Each step reads one row of distances and writes the other.

    That shows whether it brought the nearest target nearer. In place, LLVM would also mask the stores, which is slow.
    """
    prices, distances = reals[_PRICES], reals[_DISTANCES]
    for j in range(targets):
        distances[j] = INFINITY
    source, target, step, end, beside = root, UNMATCHED, 0, 0, 0
    offset = least_offset = last = wide(0.0)
    while source != UNMATCHED:
        twin = wholes[_LINES, source]
        line = lines[twin * targets : (twin + 1) * targets]
        _copy_line(twin, cost, by_columns, reals[_LIMITS], line, wholes)
        if step:
            offset = offset_of(last, line[target], reals[_STEP_PRICES, step])
            beside = _close_twins(source, line, offset, last, beside, reals, wholes)
            if offset < least_offset:
                least_offset, end = offset, step
        wholes[_STEP_SOURCES, step], reals[_STEP_OFFSETS, step] = source, offset
        before, distances = reals[_DISTANCES + (step & 1)], reals[_ODD_DISTANCES - (step & 1)]
        for j in range(targets):
            distances[j] = minimum(distance_through(offset, line[j], prices[j]), before[j])
        distance, rank = least_of(distances, wholes[_RANKS], targets)
        if not is_worth_reaching(distance, least_offset, limit):
            break
        target, last, step = rank & (_OWNED - 1), distance, step + 1
        wholes[_STEP_ORIGINS, step] = where(distance < before[target], step - 1, 0)
        _close(target, distance, step, reals, wholes)
        source = wholes[_OWNERS, target]
        if source == UNMATCHED:
            wholes[_RANKS, target], end = target + _OWNED, step
    for k in range(beside, step + 1):
        if k:
            prices[wholes[_STEP_TARGETS, k]] = new_price(reals[_STEP_PRICES, k], reals[_STEP_DISTANCES, k], last)
    _move_owners(end, targets, lines, reals, wholes)


def _join_twins(sources: int, firsts: np.ndarray, wholes: np.ndarray) -> None:
    for source in range(sources):
        first = wholes[_LINES, source] = firsts[source]
        wholes[_NEXT_TWINS, source] = wholes[_NEXT_TWINS, first]
        wholes[_NEXT_TWINS, first] = source


def _next_pass(ended: int, sources: int, targets: int, slack: float, reals: np.ndarray, wholes: np.ndarray) -> int:
    """Unless the problem is solved, undo every match and set the prices for the pass that this returns."""
    prices, again, unmatched = reals[_PRICES], ended == ROUGH, 0
    for j in range(targets * (ended == WARM)):
        again |= is_overpriced(reals[_START_PRICES, j], prices[j])
        unmatched -= wholes[_OWNERS, j] != UNMATCHED
    for source in range(sources * (ended == WARM)):
        unmatched += wholes[_CHOICES, source] != UNMATCHED
    if not (again or unmatched):
        return SOLVED
    for j in range(targets):
        prices[j] = reals[_START_PRICES, j] = where(ended == ROUGH, warm_price(prices[j], slack), 0.0)
        wholes[_OWNERS, j], wholes[_RANKS, j] = UNMATCHED, j
    for source in range(sources):
        wholes[_HELD, source] = UNMATCHED
    return ended + 1


def _solve(
    start: int, stop: int, lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
    costs: np.ndarray, valid: np.ndarray, matches: np.ndarray, limit: float,
) -> None:  # fmt: skip
    if len(lines) == 0:
        lines, reals, wholes = _new_lines(costs[0, 0, 0]), _new_reals(limit), _new_wholes(start)
    rows, owners, ranks, choices = costs.shape[1], wholes[_OWNERS], wholes[_RANKS], wholes[_CHOICES]
    for problem in range(start, stop):
        cost = costs[problem]
        count, columns = _set_limits(valid, problem, costs.shape[2], limit, reals[_LIMITS])
        by_columns = count < rows
        sources, targets = (columns, rows) if by_columns else (rows, columns)
        for j in range(targets):
            reals[_PRICES, j], owners[j], ranks[j] = 0.0, UNMATCHED, j
        if by_columns:
            _choose_rows(cost, columns, reals[_LIMITS], reals[_LEAST_COSTS], choices)
        else:
            _choose_columns(cost, columns, reals, ranks, choices)
        _grant_choices(sources, wholes)
        slack = wide(-1.0)
        for source in range(sources):
            if _is_root(source, wholes):
                slack = maximum(_compare(source, cost, by_columns, targets, lines, reals, wholes), slack)
        stage = where(slack < 0.0, PLAIN, ROUGH)
        while stage != SOLVED:
            _join_twins(sources, wholes[where(stage == ROUGH, _KIN, _TWINS)], wholes)
            for source in range(sources):
                if _is_root(source, wholes):
                    _augment(source, cost, by_columns, targets, limit, lines, reals, wholes)
            stage = _next_pass(stage, sources, targets, slack, reals, wholes)
        for i in range(rows):
            matches[problem, i] = owners[i] if by_columns else UNMATCHED
        for j in range(0 if by_columns else columns):
            if owners[j] != UNMATCHED:
                matches[problem, owners[j]] = j


def _scratch(rows: int, columns: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if rows <= _FEW and columns <= _FEW:
        return _NO_SCRATCH[dtype]
    room = ((rows if rows > columns else columns) | 7) + 1  # a search has a step more than it has targets
    return np.empty(rows * columns, dtype), np.empty((_LEAST_COSTS + 1, room)), np.empty((_HELD + 1, room), _INT64)


def solve_batch(costs: np.ndarray, masks: np.ndarray, limit: float) -> np.ndarray:
    """(B, N, M) costs to (B, N) columns. The (K, M) `masks` repeat along B."""
    (batch, rows, columns), kernel = costs.shape, compiled(_solve)
    if batch * rows > LARGE:
        require(f"Matching {batch:,} × {rows:,} rows", 8 * batch * rows)
    if not costs.size:
        return np.full((batch, rows), UNMATCHED, _INT64)
    matches = np.empty((batch, rows), _INT64)
    if costs.size < _BRIEF_PAIRS:
        lines, reals, wholes = _scratch(rows, columns, costs.dtype)
        kernel(0, batch, lines, reals, wholes, costs, masks, matches, limit)
    else:
        _solve_in_threads(kernel, costs, masks, matches, limit)
    return matches


def _solve_in_threads(kernel: Any, costs: np.ndarray, masks: np.ndarray, matches: np.ndarray, limit: float) -> None:
    batch, rows, columns = costs.shape
    scratch = PerThread(lambda: _scratch(rows, columns, costs.dtype))
    problem_ns = 100 + rows * columns * (1 + min(rows, columns) / 100)  # the worst costs take 20 times as long
    parallel(lambda start, stop: kernel(start, stop, *scratch.own(), costs, masks, matches, limit), batch, problem_ns)


def as_masks(valid: np.ndarray | None) -> np.ndarray:
    return valid.reshape(-1, valid.shape[-1]) if valid is not None and valid.size else ALL_VALID


def linear_assignment(cost: np.ndarray, valid: np.ndarray | None, limit: float) -> np.ndarray:
    """(..., N, M) costs to (..., N) columns. `valid` has the last of their leading axes, and repeats along the rest."""
    matches = solve_batch(as_images(cost), as_masks(valid), limit)
    return matches[0] if cost.ndim == 2 else matches.reshape(cost.shape[:-1])
