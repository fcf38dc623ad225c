"""Each operator from 10 boxes to a million, on ordinary and awkward input. `cases*.py` make the calls."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import inputs
from benchmarks.harness import cliffs
from benchmarks.harness.timing import in_turns, once
from benchmarks.sweep import cases, cases_points, cases_training, layouts

SIZES = [10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
MIXED = "sides 2 to 2,000"
PLAIN = ["scatter", MIXED]
SHARE = 1 / 30  # of --seconds, for each call at each size
SLOW = 50_000  # µs; a longer call is timed only once, unless there is something to report
OUR_LIMIT = {"cpu": 2.5e6, "cuda": 3e5}  # µs; a series ends with a call that takes longer
BRIEF = 0.1  # of that limit, for the series that only look for cliffs, with no peer to overtake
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
    patience: float = 1.0

    def measure(self, device, seconds):
        points = []
        for count in itertools.takewhile(lambda count: count <= self.largest, self.sizes):
            points.append(_point(count, self.case(count), points, device, seconds * SHARE))
            if points[-1]["boxwise"] > self.patience * OUR_LIMIT[device]:
                break
        return {"unit": self.unit, "sizes": self.sizes, "points": points}


def _boxes_and_images(series, on_gpu):
    special = *layouts.FOR_SUPPRESSION, *layouts.SCENES
    usual = [layout for layout in layouts.LAYOUTS if layout not in special]
    scenes = list(layouts.SCENES)
    for fmt in "obb", "xyxy":
        kind = inputs.KINDS[fmt]
        yield from series(f"{kind} NMS", "a box", cases.nms, [*layouts.FOR_SUPPRESSION, *usual[1:]], fmt=fmt)
        yield from series(f"{kind} IoU, N × N", "a pair", cases.iou, usual, 30_000 if on_gpu else 10_000, fmt=fmt)
        yield from series(f"{kind} IoU, 200 × N", "a pair", cases.iou, usual, fmt=fmt, rows=200)
        yield from series(f"{kind} assign, N to 200", "an anchor", cases.assign, usual, fmt=fmt)
        yield from series(f"{kind} decode", "a box", cases.decode, PLAIN, fmt=fmt)
    yield from series("rotated NMS", "a box", cases.nms, scenes, fmt="obb")
    yield from series("rotated assign, N to N/10", "an anchor", cases.assign, [*PLAIN, *scenes], fmt="obb", many=True)
    for layout in *usual, *scenes:
        most = {"coincident": 3000, "shuffled anchors": 10_000}.get(layout, SIZES[-1])  # these have N² pairs
        yield from series("rotated overlapping_pairs", "a box or a pair found", cases.pairs, [layout], most)
    most = 30_000 if on_gpu else 3000
    yield from series("rotated RoIAlign, 256 channels", "a box", cases.roi_align, usual, most, fmt="obb")
    yield from series("upright RoIAlign, 256 channels", "a box", cases.roi_align, usual, most, fmt="xyxy")
    yield from series("upright RoIAlign, 4 channels", "a box", cases.roi_align, PLAIN, fmt="xyxy", channels=4)
    yield from series("upright RoIAlign backward", "a box", cases.roi_backward, [*PLAIN, "coincident"], most)
    for suffix, flag in {"": False, ", deterministic": True}.items() if on_gpu else []:
        name, chosen = f"roi_sample of quads, backward{suffix}", [*PLAIN, "coincident"]
        yield from series(name, "a box", cases.quads_backward, chosen, 100_000, BRIEF, deterministic=flag)
    yield from series("draw on 1024²", "a box", cases.draw, usual)


def _modes_and_heads(series):
    for mode, title in ("intersection", "intersection"), ("ios", "IoS"), ("probiou", "ProbIoU"):
        yield from series(f"IoU mode {title}, 30 × N", "a pair", cases.iou_by_mode, [MIXED, "coincident"], mode=mode)
    hard = ["clusters", MIXED, "coincident", "shuffled anchors", "lines of text"]
    for mode, title in ("ios", "IoS"), ("probiou", "ProbIoU"):
        yield from series(f"NMS mode {title}", "a box", cases.nms_by_mode, hard, mode=mode)
    detect, crowds = cases.multiclass_nms, ["clusters", "coincident"]
    yield from series("multiclass_nms", "a box", detect, crowds)
    yield from series("multiclass_nms, fast ProbIoU", "a box", detect, crowds, mode="probiou", method="fast")
    yield from series("multiclass_nms, no limits", "a box", detect, ["all kept", MIXED], no_limits=True)
    fast = {"no_limits": True, "mode": "probiou", "method": "fast"}
    yield from series("multiclass_nms, fast ProbIoU, no limits", "a box", detect, ["all kept", *hard], **fast)
    yield from series("transform, one turn", "a box", cases.transform, ["scatter"])
    yield from series("transform, N/10 perspectives", "a box", cases.transform, [MIXED], tilted=True, many=True)


def _points(series):
    matrix, locate, fit = cases_points.points_in_boxes, cases_points.locate_points, cases_points.min_area_box
    yield from series("points_in_boxes, 100 × N", "a pair", matrix, ["scatter"], points=100)
    yield from series("points_in_boxes, N × 3", "a pair", matrix, ["scatter"], boxes=3)
    hard = [*PLAIN, "coincident", "shuffled anchors", "P0706 tiled", "diagonal road", "lines of text"]
    yield from series("locate_points, N in N", "a point", locate, hard)
    yield from series("locate_points, N in 500", "a point", locate, [MIXED], boxes=500)
    yield from series("locate_points, 10 in N", "a box", locate, ["scatter"], points=10)
    yield from series("min_area_box, N/10 sets of 10", "a point", fit, ["cloud"], each=10)
    yield from series("min_area_box, one set", "a point", fit, cases_points.OUTLINES)


def _training(series, on_gpu):
    for name, case in ("assign_task_aligned", cases_training.task_aligned), ("assign_simota", cases_training.simota):
        yield from series(f"{name}, N to 100", "a point", case, [MIXED, "coincident"], most_truths=100)
        yield from series(f"{name}, N to N/10", "a point", case, ["grid", "scatter", "P0706 tiled"])
    hungarian, solve = cases_training.hungarian, cases_training.linear_assignment
    yield from series("assign_hungarian, N to 30", "a pair", hungarian, ["scatter"], 300_000, most_truths=30)
    yield from series("assign_hungarian, N to N/10", "a pair", hungarian, ["clusters", "coincident"], 10_000)
    yield from series("linear_assignment, N × N", "an entry", solve, cases_training.COSTS, 3000)
    yield from series("linear_assignment, N × 10", "an entry", solve, ["uniform"], columns=10)
    attend, most = cases_training.deform_attention, 100_000 if on_gpu else 30_000
    yield from series("deform_attention", "a query", attend, ["scatter"], most)
    for suffix, deterministic in {"": False, ", deterministic": True}.items() if on_gpu else [("", False)]:
        name, chosen = f"deform_attention with backward{suffix}", ["scatter", "coincident"]
        yield from series(name, "a query", attend, chosen, most, backward=True, deterministic=deterministic)


def rows(device, largest=SIZES[-1]):
    sizes, on_gpu = [count for count in SIZES if count <= largest], device == "cuda"

    def series(name, unit, case, chosen, most=SIZES[-1], patience=1.0, **options):
        for layout in filter(layouts.exists, chosen):
            call = partial(case, layout, device=device, **options)
            yield Series(f"{name}, {layout}", unit, call, sizes, most, patience)

    brief = partial(series, patience=BRIEF)
    yield from _boxes_and_images(series, on_gpu)
    yield from _modes_and_heads(brief)
    yield from _points(brief)
    yield from _training(brief, on_gpu)
