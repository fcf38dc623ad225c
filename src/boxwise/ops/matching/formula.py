"""Linear assignment by shortest augmenting paths (Jonker and Volgenant, 1987; Crouse, 2016).

The lines of the shorter side are the *sources*, and those of the longer the *targets*. A target has an *owner*, the
source that it is matched to, and a *price*, its dual variable: 0 while it is free, and never above. A matched source
always holds the target for which its cost less the price is least, and that is what makes the matching optimal.

1. Each source chooses its cheapest target, and the lowest source that chose a target owns it. Few are left out.
2. Each of the others is the *root* of one search by Dijkstra's method. A step takes in the costs of one source, and
   closes the nearest open target: a free one before an owned one, and then the lowest. The search goes on from that
   target's owner, and ends at a free target.
3. It also ends where it is cheaper to leave some source that it met unmatched, at the cost of the `limit`, or where
   no target can be reached. The path then ends at the target of the source with the least `offset`.
4. Each closed target's price falls by how much nearer it was than the last, and the owners move along the path.

Where many sources rank the targets alike, each search would pass through all of them. Two shortcuts prevent that. For
both, a root is compared with one source only: the first that made its choice at its cost, or if there is none and a
`CROWD` made that choice, the first of those. A likeness that this misses costs time and nothing else.

- Sources with equal lines, such as a truth that is repeated, are *twins*. Their targets are all equally far, and a
  second twin's costs bring nothing nearer. So a step closes the targets of all twins at once, but for any of which
  that is not true of the very bits.
- The sources of a crowd are *kin* if their lines differ by a constant and by rounding. A `ROUGH` pass treats kin as
  twins, only to find prices. A `WARM` pass starts from those, less some slack, with every source a root. It solves
  the problem in which each target's price is a surcharge. Its result stands only if it has matched every source that
  made a choice, and every surcharge has grown. Then no surcharged target is free, so the matching is optimal. And each
  price hangs by tight pairs on one of 0, so the prices are those that a plain pass ends with: a false likeness cannot
  have brought in large numbers that round small costs away. Otherwise the `PLAIN` pass, which is the only one of
  most problems, starts again from prices of 0.

Distances and prices are float64, in which sums of float32 costs are exact unless their sizes differ by about 2²⁹.
The limit is never added to one, so a huge limit costs no digits. A step closes a target for good, so no value can keep
a search from ending. The CPU and the GPU take the very same steps.
"""

import sys

from boxwise.geometry.boxes import INFINITY
from boxwise.runtime.primitives import Flag, Real, absolute, minimum, where, wide

UNMATCHED = -1
NO_LIMIT = sys.float_info.max
"""The `limit` of a call with no `max_cost`. It is finite, so that an infinite cost exceeds it."""
CROWD = 16
ROUGH, WARM, PLAIN, SOLVED = range(4)

_ROUNDING = 2.0**-22  # what a few operations in float32 lose, as a rule
_LENIENCE = 8.0


def allowed(cost: Real, limit: Real) -> Real:
    """`cost`, or infinity if that pair may not be matched."""
    return where((wide(cost) <= limit) & (cost > -INFINITY), cost, INFINITY)


def rounding_of(cost: Real, other: Real) -> Real:
    return _ROUNDING * (absolute(wide(cost)) + absolute(wide(other)))


def are_akin(cost: Real, other: Real, least: Real, other_least: Real) -> Flag:
    """Whether two lines exceed their least costs alike at one target, or both forbid it."""
    gap = absolute((wide(cost) - least) - (wide(other) - other_least))
    is_near = (gap <= _LENIENCE * (rounding_of(cost, other) + rounding_of(least, other_least))) & (gap < INFINITY)
    return is_near | (minimum(cost, other) == INFINITY)


def warm_price(rough_price: Real, slack: Real) -> Real:
    return where(rough_price + slack < 0.0, rough_price + slack, 0.0)


def is_overpriced(start_price: Real, price: Real) -> Flag:
    """Whether the warm pass has failed to bear out a target's surcharge."""
    return (start_price < 0.0) & (price >= start_price)


def offset_of(distance: Real, cost: Real, price: Real) -> Real:
    """What a path adds to the costs of a source whose target has this distance, cost and price. A root's is 0."""
    return distance - (wide(cost) - price)


def distance_through(offset: Real, cost: Real, price: Real) -> Real:
    return offset + wide(cost) - price


def closes_along(offset: Real, cost: Real, price: Real, distance: Real) -> Flag:
    """Whether a twin's target is just as far, and would give the same offset. Only rounding can make it otherwise."""
    return (distance_through(offset, cost, price) == distance) & (offset_of(distance, cost, price) == offset)


def is_worth_reaching(distance: Real, least_offset: Real, limit: Real) -> Flag:
    return distance <= least_offset + limit


def new_price(price: Real, distance: Real, last_distance: Real) -> Real:
    return price - (last_distance - distance)
