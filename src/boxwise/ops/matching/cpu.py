"""Linear assignment, a problem to a thread. `formula.py` gives the method.

Where the sources are columns, a search copies each into a line when it first meets it. Most are never met.
"""

from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.geometry.boxes import INFINITY
from boxwise.ops.matching.formula import (
    UNMATCHED,
    allowed,
    distance_through,
    is_worth_reaching,
    new_price,
    offset_of,
)
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.vectors import least_of
from boxwise.runtime.primitives import minimum, where, wide
from boxwise.spatial.cpu.boxes import ALL_VALID, as_images
from boxwise.spatial.cpu.scratch import PerThread

# The rows of `reals`, and of `wholes`. The last three of the first, and the last two of the second, record the steps
# of a search: the source that each took in, and the target through which it was reached.
_PRICES, _DISTANCES, _LIMITS, _STEP_OFFSETS, _STEP_PRICES, _STEP_DISTANCES = range(6)
_OWNERS, _RANKS, _CHOICES, _COPIED, _STEP_SOURCES, _STEP_TARGETS = range(6)
_OWNED = 1 << 62  # a target's rank is its index, plus this once it has an owner
_BRIEF_PAIRS = 10_000  # no costs make so few worth a thread
_INT64 = np.dtype(np.int64)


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
        choices[i] = where(least < INFINITY, choice, UNMATCHED)


def _copy_line(cost: np.ndarray, by_columns: bool, source: int, limits: np.ndarray, line: np.ndarray) -> None:
    if by_columns:
        column, limit = np.uint64(source), limits[source]
        for i in range(len(line)):
            line[i] = allowed(cost[i, column], limit)
    else:
        row = cost[source]
        for j in range(len(line)):
            line[j] = allowed(row[j], limits[j])


def _move_owners(step: int, targets: int, lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray) -> None:
    """Follow the path back from the target of `step`. It came from the first step that gives it its distance.

    Finding that again costs less than noting it for every target at every step.
    """
    while step:
        target, price, distance = wholes[_STEP_TARGETS, step], reals[_STEP_PRICES, step], reals[_STEP_DISTANCES, step]
        for earlier in range(step):
            source, step = wholes[_STEP_SOURCES, earlier], earlier
            if distance_through(reals[_STEP_OFFSETS, earlier], lines[source * targets + target], price) == distance:
                break
        wholes[_OWNERS, target] = source


def _augment(
    root: int, cost: np.ndarray, by_columns: bool, targets: int, limit: float,
    lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
) -> None:  # fmt: skip
    """One search. While a target is closed its price is minus infinity, which keeps it out of reach."""
    prices, distances = reals[_PRICES], reals[_DISTANCES]
    for j in range(targets):
        distances[j] = INFINITY
    source, target, step, end = root, UNMATCHED, 0, 0
    offset = least_offset = last = wide(0.0)
    while source != UNMATCHED:
        line = lines[source * targets : (source + 1) * targets]
        if not wholes[_COPIED, source]:
            _copy_line(cost, by_columns, source, reals[_LIMITS], line)
            wholes[_COPIED, source] = True
        if step:
            offset = offset_of(last, line[target], prices[target])
            prices[target], distances[target] = -INFINITY, INFINITY
            if offset < least_offset:
                least_offset, end = offset, step
        wholes[_STEP_SOURCES, step], reals[_STEP_OFFSETS, step] = source, offset
        for j in range(targets):
            distances[j] = minimum(distance_through(offset, line[j], prices[j]), distances[j])
        distance, rank = least_of(distances, wholes[_RANKS], targets)
        if not is_worth_reaching(distance, least_offset, limit):
            break
        target, last, step = rank & (_OWNED - 1), distance, step + 1
        wholes[_STEP_TARGETS, step], reals[_STEP_PRICES, step] = target, prices[target]
        reals[_STEP_DISTANCES, step], source = distance, wholes[_OWNERS, target]
        if source == UNMATCHED:
            wholes[_RANKS, target], end = target + _OWNED, step
    for k in range(1, step + 1):
        prices[wholes[_STEP_TARGETS, k]] = new_price(reals[_STEP_PRICES, k], reals[_STEP_DISTANCES, k], last)
    _move_owners(end, targets, lines, reals, wholes)


def _solve(
    start: int, stop: int, lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
    costs: np.ndarray, valid: np.ndarray, matches: np.ndarray, limit: float,
) -> None:  # fmt: skip
    rows, owners, ranks, choices = costs.shape[1], wholes[_OWNERS], wholes[_RANKS], wholes[_CHOICES]
    for problem in range(start, stop):
        cost = costs[problem]
        count, columns = _set_limits(valid, problem, costs.shape[2], limit, reals[_LIMITS])
        by_columns = count < rows
        sources, targets = (columns, rows) if by_columns else (rows, columns)
        for j in range(targets):
            reals[_PRICES, j], owners[j], ranks[j] = 0.0, UNMATCHED, j
        if by_columns:
            _choose_rows(cost, columns, reals[_LIMITS], reals[_DISTANCES], choices)
        else:
            _choose_columns(cost, columns, reals, ranks, choices)
        for source in range(sources):
            wholes[_COPIED, source], choice = False, choices[source]
            if choice != UNMATCHED and owners[choice] == UNMATCHED:
                owners[choice], ranks[choice], choices[source] = source, choice + _OWNED, UNMATCHED
        for source in range(sources):
            if choices[source] != UNMATCHED:
                _augment(source, cost, by_columns, targets, limit, lines, reals, wholes)
        for i in range(rows):
            matches[problem, i] = owners[i] if by_columns else UNMATCHED
        for j in range(0 if by_columns else columns):
            if owners[j] != UNMATCHED:
                matches[problem, owners[j]] = j


def _scratch(rows: int, columns: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = 6, ((rows if rows > columns else columns) | 7) + 1  # a search has a step more than it has targets
    return np.empty(rows * columns, dtype), np.empty(shape), np.empty(shape, _INT64)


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
