"""Large calls on two threads and on all cores, against one. CPU only.

Plain arithmetic on as many threads takes turns with each, to show what the machine can give at that moment.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import torch

import boxwise
from benchmarks import inputs
from benchmarks.harness.timing import interleaved

GAIN_OF_TWO = 1.7
STEPS = 10_000_000


@numba.njit(nogil=True)
def _arithmetic(steps):
    """Eight chains, which keep a core's arithmetic units busy and touch no memory."""
    a, b, c, d, e, f, g, h = 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0
    for _ in range(steps):
        a, b, c, d = a * 0.9 + 1, b * 0.9 + 1, c * 0.9 + 1, d * 0.9 + 1
        e, f, g, h = e * 0.9 + 1, f * 0.9 + 1, g * 0.9 + 1, h * 0.9 + 1
    return a + b + c + d + e + f + g + h


@functools.cache
def _pool(count):
    return ThreadPoolExecutor(count)


def _spread(work, count):
    """Call `work(k, count)` on each of `count` threads."""
    others = [_pool(count).submit(work, k, count) for k in range(1, count)]
    work(0, count)
    for other in others:
        other.result()


def _on_threads(count, call):
    boxwise.set_num_threads(count)
    return call()


def _parts(result):
    return result if isinstance(result, tuple) else (result,)


class Scaling(NamedTuple):
    """`make()` returns the call."""

    name: str
    make: Callable
    target: float | None = GAIN_OF_TWO

    def measure(self, device, seconds):
        call, before = self.make(), boxwise.get_num_threads()
        boxwise.set_num_threads(None)
        counts = sorted({1, 2, boxwise.get_num_threads()})
        calls = {("ours", count): functools.partial(_on_threads, count, call) for count in counts}
        for count in counts:
            calls["arithmetic", count] = functools.partial(_spread, lambda k, n: _arithmetic(STEPS // n), count)
        try:
            for alone, shared in zip(_parts(calls["ours", 1]()), _parts(calls["ours", counts[-1]]()), strict=True):
                assert np.array_equal(alone, shared)
            times = interleaved(calls, device, seconds)
        finally:
            boxwise.set_num_threads(before)

        def gains(kind):
            return {str(count): times[kind, 1] / times[kind, count] for count in counts[1:]}

        return {
            "micros": times["ours", 1],
            "gains": gains("ours"),
            "arithmetic_gains": gains("arithmetic"),
            "target": self.target,
        }


def _images():
    return np.random.default_rng(0).integers(0, 256, (16, 1024, 1024, 3), np.uint8)


def _copy():
    images = _images().ravel()

    def call():
        result = np.empty_like(images)
        _spread(lambda k, n: np.copyto(*(np.array_split(x, n)[k] for x in (result, images))), boxwise.get_num_threads())
        return result

    return call


def _pair(function, count, span):
    return functools.partial(function, inputs.scatter(count, span), inputs.scatter(count, span, 1), fmt="obb")


def _with_anchors(function, **options):
    return functools.partial(function, inputs.anchors(), inputs.scatter(200, 1024), fmt="obb", **options)


def _batched_nms():
    boxes, scores = map(np.stack, zip(*(inputs.clusters(10_000, 1024, seed) for seed in range(16)), strict=True))
    return functools.partial(boxwise.nms_padded, boxes, scores, 0.3, 1000, fmt="obb")


def _deltas():
    anchors = inputs.anchors()
    return np.random.default_rng(0).random((8, *anchors.shape), np.float32) - 0.5, anchors


def _propose():
    deltas, anchors = _deltas()
    scores = np.random.default_rng(1).random(deltas.shape[:2], np.float32)
    return functools.partial(boxwise.propose, scores, deltas, anchors, (1024, 1024), fmt="obb")


def _roi_align(backward):
    maps = torch.randn((1, 256, 128, 128), generator=torch.Generator().manual_seed(0), requires_grad=backward)
    boxes = torch.from_numpy(inputs.scatter(512, 128) * np.float32([1, 1, 0.4, 0.4, 1]))
    forward = functools.partial(boxwise.roi_align, maps, boxes, None, 7, sampling_ratio=2, fmt="obb")
    if not backward:
        return forward
    pooled = forward()
    return functools.partial(torch.autograd.grad, pooled, maps, pooled.detach(), retain_graph=True)


def _on_images(function, **options):
    return functools.partial(function, _images(), inputs.scatter(1600, 1024).reshape(16, 100, 5), fmt="obb", **options)


def rows(device):
    yield Scaling("NumPy's copy of (16, 1024, 1024, 3) uint8, for comparison", _copy, None)
    yield Scaling("rotated IoU, scatter(2000, 50)²", lambda: _pair(boxwise.iou, 2000, 50))
    yield Scaling("rotated IoU, scatter(4000, 1024)²", lambda: _pair(boxwise.iou, 4000, 1024))
    yield Scaling("rotated assign, anchors to 200", lambda: _with_anchors(boxwise.assign, low=0.3, high=0.7))
    yield Scaling(
        "rotated overlapping_pairs, scatter(100000, 16000)²", lambda: _pair(boxwise.overlapping_pairs, 100_000, 16_000)
    )
    yield Scaling(
        "rotated NMS, clusters(100,000, 8000)",
        lambda: functools.partial(boxwise.nms, *inputs.clusters(100_000, 8000), 0.3, fmt="obb"),
    )
    yield Scaling("rotated nms_padded, 16 × clusters(10,000, 1024)", _batched_nms)
    yield Scaling("decode 8 × 196,416 rotated boxes", lambda: functools.partial(boxwise.decode, *_deltas(), fmt="obb"))
    yield Scaling("propose 2,000 of 8 × 196,416 rotated anchors", _propose)
    yield Scaling("rotated RoIAlign forward, NCHW", lambda: _roi_align(backward=False))
    yield Scaling("rotated RoIAlign backward", lambda: _roi_align(backward=True))
    yield Scaling("flip half of (16, 1024, 1024, 3) uint8", lambda: _on_images(boxwise.flip, which=[True, False] * 8))
    yield Scaling("draw 100 rotated boxes on each of (16, 1024, 1024, 3) uint8", lambda: _on_images(boxwise.draw))
