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

Distances and prices are float64, in which sums of float32 costs are exact unless their sizes differ by about 2²⁹.
The limit is never added to one, so a huge limit costs no digits. A step closes a target for good, so no value can keep
a search from ending. The CPU and the GPU take the very same steps.
"""

import sys

from boxwise.geometry.boxes import INFINITY
from boxwise.runtime.primitives import Flag, Real, where, wide

UNMATCHED = -1
NO_LIMIT = sys.float_info.max
"""The `limit` of a call with no `max_cost`. It is finite, so that an infinite cost exceeds it."""


def allowed(cost: Real, limit: Real) -> Real:
    """`cost`, or infinity if that pair may not be matched."""
    return where((wide(cost) <= limit) & (cost > -INFINITY), cost, INFINITY)


def offset_of(distance: Real, cost: Real, price: Real) -> Real:
    """What a path adds to the costs of a source whose target has this distance, cost and price. A root's is 0."""
    return distance - (wide(cost) - price)


def distance_through(offset: Real, cost: Real, price: Real) -> Real:
    return offset + wide(cost) - price


def is_worth_reaching(distance: Real, least_offset: Real, limit: Real) -> Flag:
    return distance <= least_offset + limit


def new_price(price: Real, distance: Real, last_distance: Real) -> Real:
    return price - (last_distance - distance)
