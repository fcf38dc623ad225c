"""What to look for in a series of the sweep. A point has a `count` of boxes, its `units` of work, and times."""

import itertools
from typing import NamedTuple

JUMP = 1.5  # sizes grow about threefold, so a quadratic cost shows as 3


class Finding(NamedTuple):
    count: int
    ratio: float
    peer: str | None = None


def faster_peers(points):
    return [
        Finding(point["count"], point["boxwise"] / micros, peer)
        for point in points
        for peer, micros in point["peers"].items()
        if micros < point["boxwise"]
    ]


def jumps(points):
    """The sizes at which the time for a unit of work rises."""
    rates = [(point["count"], point["boxwise"] / point["units"]) for point in points]
    return [Finding(count, rate / last) for (_, last), (count, rate) in itertools.pairwise(rates) if rate > JUMP * last]
