"""How many times longer ten times the boxes take, up to ten million, on the layouts that are hard for an index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

import boxwise
from benchmarks import checks
from benchmarks.harness.rows import put
from benchmarks.harness.timing import once
from benchmarks.inputs import THRESHOLD
from benchmarks.sweep import layouts

SIZES = [1000, 10_000, 100_000, 1_000_000, 10_000_000]
MOST = 15  # times as long, for ten times the boxes


def _nms(boxes, device):
    boxes, scores = put(boxes, device), put(np.random.default_rng(0).random(len(boxes), np.float32), device)
    call = partial(boxwise.nms, boxes, scores, THRESHOLD, fmt="obb")
    return call, partial(checks.nms, boxes, scores, THRESHOLD, None, "obb")


def _pairs(boxes, device):
    boxes = put(boxes, device)
    call = partial(boxwise.overlapping_pairs, boxes, boxes, min_iou=THRESHOLD, fmt="obb")
    return call, partial(checks.overlapping_pairs, boxes, boxes, "obb", min_iou=THRESHOLD)


def _assign(boxes, device, low_quality=None):
    anchors, truths = put(boxes, device), put(layouts.truths_of(boxes), device)
    call = partial(boxwise.assign, anchors, truths, low=0.3, high=0.7, low_quality=low_quality, fmt="obb")
    return call, partial(checks.assign, anchors, truths, 0.3, 0.7, "obb")


CALLS = {"NMS": _nms, "pairs": _pairs, "assign": _assign, "assign with low_quality": partial(_assign, low_quality=0.0)}


@lru_cache(len(SIZES))
def _boxes(layout, shuffled, count):
    boxes = layouts.SCENES[layout](count)
    return boxes.take(np.random.default_rng(0).permutation(count), 0) if shuffled else boxes


@dataclass(frozen=True)
class Decades:
    """`prepare(boxes, device)` gives a call and the check of its result. A size's time is that of its best call."""

    name: str
    prepare: Callable
    layout: str
    shuffled: bool
    sizes: list[int]

    def _time(self, count, device, seconds):
        call, check = self.prepare(_boxes(self.layout, self.shuffled, count), device)
        micros, result = once(call, device)
        check(result)
        del result
        times = [micros]
        while len(times) < 2 or sum(times[1:]) < seconds * 1e6:  # the first call may have compiled
            times.append(once(call, device)[0])
        return min(times)

    def measure(self, device, seconds):
        return {
            "sizes": self.sizes,
            "times": [self._time(count, device, seconds) for count in self.sizes],
            "most": MOST,
        }


def rows(device, largest=SIZES[-1]):
    sizes = [count for count in SIZES if count <= largest]
    for layout in layouts.SCENES:
        for order in "in order", "shuffled":
            for name, prepare in CALLS.items():
                yield Decades(f"{name}, {layout}, {order}", prepare, layout, order == "shuffled", sizes)
