"""Each operator from 10 boxes to a million, on ordinary and awkward input. `cases.py` makes the calls."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import inputs
from benchmarks.harness import cliffs
from benchmarks.harness.timing import in_turns, once
from benchmarks.sweep import cases, layouts

SIZES = [10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
SHARE = 1 / 30  # of --seconds, for each call at each size
SLOW = 50_000  # µs; a longer call is timed only once, unless there is something to report
OUR_LIMIT = {"cpu": 2.5e6, "cuda": 3e5}  # µs; a series ends with a call that takes longer
PEER_LIMIT = {"cpu": 1e5, "cuda": 2e4}  # µs, for the time that a peer is expected to take


def _expected(times):
    """The next time of a series, which may turn quadratic at any step."""
    return times[-1] * (min(max(times[-1] / times[-2], 3), 10) if len(times) > 1 else 3)


def _too_slow(peer, points, device):
    """A peer stays while it is quick, or near Boxwise."""
    if not points:
        return False
    if peer not in points[-1]["peers"]:
        return True
    times = [point["peers"][peer] for point in points]
    return _expected(times) > PEER_LIMIT[device] and times[-1] > 2 * points[-1]["boxwise"]


def _first_time(peer, device):
    """None if the peer fails, as powerboxes does on some boxes."""
    try:
        return once(peer, device)[0]
    except KeyboardInterrupt:
        raise
    except BaseException:  # a panic in Rust is no `Exception`
        return None


def _point(count, case, points, device, seconds):
    peers = {name: prepare() for name, prepare in case.peers.items() if not _too_slow(name, points, device)}
    micros, result = once(case.ours, device)
    case.check(result)
    units = case.units(result)
    del result
    times = {"boxwise": micros} | {name: _first_time(peer, device) for name, peer in peers.items()}
    failed = [name for name in peers if times[name] is None]
    peers = {name: peer for name, peer in peers.items() if name not in failed}
    calls = {"boxwise": case.ours, **peers}

    def improved(names, seconds):
        rounds = {name: 3 if times[name] < seconds * 1e6 else 1 for name in names}
        for name, micros in in_turns({name: calls[name] for name in names}, device, seconds, rounds).items():
            times[name] = min(times[name], micros)
        others = {name: times[name] for name in peers}
        return {"count": count, "units": units, "boxwise": times["boxwise"], "peers": others, "failed": failed}

    point = improved([name for name in calls if times[name] < SLOW or not points], seconds)
    faster = [found.peer for found in cliffs.faster_peers([point])]
    # Noise or a compilation would not come again.
    if cliffs.jumps([*points[-1:], point]) or (faster and point["boxwise"] < 10 * SLOW):
        point = improved(["boxwise", *faster], 2 * seconds)
    return point


@dataclass(frozen=True)
class Series:
    """`case(count)` is the call on that many boxes, up to `largest`. `unit` names what its work is counted in."""

    name: str
    unit: str
    case: Callable
    sizes: list[int]
    largest: int

    def measure(self, device, seconds):
        points = []
        for count in itertools.takewhile(lambda count: count <= self.largest, self.sizes):
            points.append(_point(count, self.case(count), points, device, seconds * SHARE))
            if points[-1]["boxwise"] > OUR_LIMIT[device]:
                break
        return {"unit": self.unit, "sizes": self.sizes, "points": points}


def rows(device, largest=SIZES[-1]):
    sizes, on_gpu = [count for count in SIZES if count <= largest], device == "cuda"
    special = *layouts.FOR_SUPPRESSION, *layouts.SCENES
    usual = [layout for layout in layouts.LAYOUTS if layout not in special and layouts.exists(layout)]
    plain, scenes = ["scatter", "sides 2 to 2,000"], list(layouts.SCENES)

    def series(name, unit, case, chosen, most=SIZES[-1], **options):
        for layout in chosen:
            yield Series(f"{name}, {layout}", unit, partial(case, layout, device=device, **options), sizes, most)

    for fmt in "obb", "xyxy":
        kind = inputs.KINDS[fmt]
        yield from series(f"{kind} NMS", "a box", cases.nms, [*layouts.FOR_SUPPRESSION, *usual[1:]], fmt=fmt)
        yield from series(f"{kind} IoU, N × N", "a pair", cases.iou, usual, 30_000 if on_gpu else 10_000, fmt=fmt)
        yield from series(f"{kind} IoU, 200 × N", "a pair", cases.iou, usual, fmt=fmt, rows=200)
        yield from series(f"{kind} assign, N to 200", "an anchor", cases.assign, usual, fmt=fmt)
        yield from series(f"{kind} decode", "a box", cases.decode, plain, fmt=fmt)
    yield from series("rotated NMS", "a box", cases.nms, scenes, fmt="obb")
    yield from series("rotated assign, N to N/10", "an anchor", cases.assign, [*plain, *scenes], fmt="obb", many=True)
    for layout in *usual, *scenes:
        most = {"coincident": 3000, "shuffled anchors": 10_000}.get(layout, SIZES[-1])  # these have N² pairs
        yield from series("rotated overlapping_pairs", "a box or a pair found", cases.pairs, [layout], most)
    most = 30_000 if on_gpu else 3000
    yield from series("rotated RoIAlign, 256 channels", "a box", cases.roi_align, usual, most, fmt="obb")
    yield from series("upright RoIAlign, 256 channels", "a box", cases.roi_align, usual, most, fmt="xyxy")
    yield from series("upright RoIAlign, 4 channels", "a box", cases.roi_align, plain, fmt="xyxy", channels=4)
    yield from series("upright RoIAlign backward", "a box", cases.roi_backward, [*plain, "coincident"], most)
    yield from series("draw on 1024²", "a box", cases.draw, usual)
