"""Linear assignment, a problem to a thread. `formula.py` gives the method.

Where the sources are columns, a search copies each into a line when it first meets it. Most are never met.
"""

import math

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
from boxwise.spatial.cpu.scratch import PerThread

# The rows of `reals`, and of `wholes`. `_CLOSED` lists targets, and `_CLOSED_PRICES` and `_CLOSED_AT` follow its order.
_PRICES, _DISTANCES, _LIMITS, _CLOSED_PRICES, _CLOSED_AT = range(5)
_OWNERS, _RANKS, _PREVIOUS, _CLOSED, _CHOICES, _COPIED = range(6)
_OWNED = 1 << 62  # a target's rank is its index, plus this once it has an owner
_ALL_VALID = np.empty((0, 0), bool)
_BRIEF_NS = 100_000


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


def _augment(
    root: int, cost: np.ndarray, by_columns: bool, targets: int, limit: float,
    lines: np.ndarray, reals: np.ndarray, wholes: np.ndarray,
) -> None:  # fmt: skip
    """One search. While a target is closed its price is minus infinity, which keeps it out of reach."""
    prices, distances, owners, previous = reals[_PRICES], reals[_DISTANCES], wholes[_OWNERS], wholes[_PREVIOUS]
    distances[:targets] = INFINITY
    source, through, end, closed = root, UNMATCHED, UNMATCHED, 0
    offset = least_offset = last = wide(0.0)
    while True:
        line = lines[source * targets : (source + 1) * targets]
        if not wholes[_COPIED, source]:
            _copy_line(cost, by_columns, source, reals[_LIMITS], line)
            wholes[_COPIED, source] = True
        if through != UNMATCHED:
            offset = offset_of(last, line[through], prices[through])
            if offset < least_offset:
                least_offset, end = offset, through
            wholes[_CLOSED, closed], reals[_CLOSED_PRICES, closed] = through, prices[through]
            reals[_CLOSED_AT, closed] = last
            prices[through], distances[through], closed = -INFINITY, INFINITY, closed + 1
        for j in range(targets):
            distance = distance_through(offset, line[j], prices[j])
            previous[j] = where(distance < distances[j], through, previous[j])
            distances[j] = minimum(distance, distances[j])
        distance, rank = least_of(distances, wholes[_RANKS], targets)
        if not is_worth_reaching(distance, least_offset, limit):
            break
        last = distance
        if rank < _OWNED:
            end, wholes[_RANKS, rank] = rank, rank + _OWNED
            break
        through = rank - _OWNED
        source = owners[through]
    for k in range(closed):
        prices[wholes[_CLOSED, k]] = new_price(reals[_CLOSED_PRICES, k], reals[_CLOSED_AT, k], last)
    while end != UNMATCHED:
        owners[end] = root if previous[end] == UNMATCHED else owners[previous[end]]
        end = previous[end]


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
    longest = max(rows, columns)
    return np.empty(rows * columns, dtype), np.empty((5, longest)), np.empty((6, longest), np.int64)


def linear_assignment(cost: np.ndarray, valid: np.ndarray | None, limit: float) -> np.ndarray:
    """(..., N, M) costs to (..., N) columns. `valid` has the last of their leading axes, and repeats along the rest."""
    *lead, rows, columns = cost.shape
    batch = math.prod(lead)
    if batch * rows > LARGE:
        require(f"Matching {batch:,} × {rows:,} rows", 8 * batch * rows)
    if not cost.size:
        return np.full((*lead, rows), UNMATCHED, np.int64)
    matches, kernel = np.empty((batch, rows), np.int64), compiled(_solve)
    masks = _ALL_VALID if valid is None else valid.reshape(-1, columns)
    arguments = cost.reshape(batch, rows, columns), masks, matches, limit
    problem_ns = 100 + rows * columns * (1 + min(rows, columns) / 100)  # the worst costs take 20 times as long
    if batch * problem_ns < _BRIEF_NS:
        kernel(0, batch, *_scratch(rows, columns, cost.dtype), *arguments)
    else:
        scratch = PerThread(lambda: _scratch(rows, columns, cost.dtype))
        parallel(lambda start, stop: kernel(start, stop, *scratch.own(), *arguments), batch, problem_ns)
    return matches.reshape(*lead, rows)
