"""Take a batch of weighed samples through the channels, from a map to the sums of their bins or back.

Many interleaved channels make a vector loop. Planes, and few channels, go four at a time. Either way a sum gets its
terms in the same order, and a pixel of weight zero is left alone.
"""

from typing import Any

import numpy as np

from boxwise.runtime.numba.memory import prefetch_element
from boxwise.runtime.primitives import Real, cast, fma, minimum

VECTOR = 8
"""Fewer channels than this do not repay a loop along them."""

Batch = tuple[int, np.ndarray, np.ndarray]
"""A count of samples; where each one's bin and first pixel are; and its four weights."""
Steps = tuple[int, int, int]
"""From a value of a map to the next channel, the next column and the next row."""
Four = Any

BIN, PIXEL = range(2)
_CHANNEL, _COLUMN, _ROW = range(3)


def _corner(pixel: int, steps: Steps, tap: int) -> int:
    return pixel + (tap & 1) * steps[_COLUMN] + (tap >> 1) * steps[_ROW]


def _add_run(target: np.ndarray, place: int, weight: Real, source: np.ndarray, at: int, channels: int) -> None:
    for c in range(channels if weight != 0.0 else 0):
        target[np.uint64(place + c)] = fma(weight, source[np.uint64(at + c)], target[np.uint64(place + c)])


def _lanes(left: int, step: int) -> Four:
    """The offsets of four channels. If fewer are `left`, the last is repeated."""
    return 0, minimum(left - 1, 1) * step, minimum(left - 1, 2) * step, minimum(left - 1, 3) * step


def _get(array: np.ndarray, at: int, lanes: Four) -> Four:
    return (
        array[np.uint64(at)], array[np.uint64(at + lanes[1])],
        array[np.uint64(at + lanes[2])], array[np.uint64(at + lanes[3])],
    )  # fmt: skip


def _put(array: np.ndarray, at: int, lanes: Four, four: Four) -> None:
    array[np.uint64(at)], array[np.uint64(at + lanes[1])] = four[0], four[1]
    array[np.uint64(at + lanes[2])], array[np.uint64(at + lanes[3])] = four[2], four[3]


def _added(weight: Real, a: Four, b: Four) -> Four:
    return fma(weight, a[0], b[0]), fma(weight, a[1], b[1]), fma(weight, a[2], b[2]), fma(weight, a[3], b[3])


def _fetch_next_planes(maps: np.ndarray, pixel: int, steps: Steps, s: int) -> None:
    """Samples take turns to ask for their upper and their lower row."""
    for c in range(4, 8):
        prefetch_element(maps, pixel + c * steps[_CHANNEL] + (s & 1) * steps[_ROW])


def collect(sums: np.ndarray, channels: int, source: np.ndarray, steps: Steps, batch: Batch) -> None:
    """Add each sample to its bin."""
    count, places, weights = batch
    if steps[_CHANNEL] == 1 and channels >= VECTOR:
        for s in range(count):
            at, pixel, right, below = places[BIN, s], places[PIXEL, s], steps[_COLUMN], steps[_ROW]
            first, second, third, fourth = weights[0, s], weights[1, s], weights[2, s], weights[3, s]
            if (first == 0.0) | (second == 0.0) | (third == 0.0) | (fourth == 0.0):
                for tap in range(4):
                    _add_run(sums, at, weights[tap, s], source, _corner(pixel, steps, tap), channels)
                continue
            for c in range(channels):
                total = fma(first, source[np.uint64(pixel + c)], sums[np.uint64(at + c)])
                total = fma(second, source[np.uint64(pixel + right + c)], total)
                total = fma(third, source[np.uint64(pixel + below + c)], total)
                sums[np.uint64(at + c)] = fma(fourth, source[np.uint64(pixel + below + right + c)], total)
        return
    for c in range(0, channels, 4):
        of_bin, of_pixel = _lanes(channels - c, cast(1, c)), _lanes(channels - c, steps[_CHANNEL])
        for s in range(count):
            at, pixel = places[BIN, s] + c, places[PIXEL, s] + c * steps[_CHANNEL]
            if c + 4 < channels:
                _fetch_next_planes(source, pixel, steps, s)
            four = _get(sums, at, of_bin)
            for tap in range(4):
                if weights[tap, s] != 0.0:
                    four = _added(weights[tap, s], _get(source, _corner(pixel, steps, tap), of_pixel), four)
            _put(sums, at, of_bin, four)


def scatter(values: np.ndarray, share: Real, channels: int, target: np.ndarray, steps: Steps, batch: Batch) -> None:
    """Add a `share` of each sample's bin to its pixels."""
    count, places, weights = batch
    if steps[_CHANNEL] == 1 and channels >= VECTOR:
        for item in range(4 * count):
            s, tap = item >> 2, item & 3
            _add_run(
                target, _corner(places[PIXEL, s], steps, tap), weights[tap, s] * share, values, places[BIN, s], channels
            )
        return
    for c in range(0, channels, 4):
        of_bin, of_pixel = _lanes(channels - c, cast(1, c)), _lanes(channels - c, steps[_CHANNEL])
        for s in range(count):
            four, pixel = _get(values, places[BIN, s] + c, of_bin), places[PIXEL, s] + c * steps[_CHANNEL]
            if c + 4 < channels:
                _fetch_next_planes(target, pixel, steps, s)
            for tap in range(4):
                corner, weight = _corner(pixel, steps, tap), weights[tap, s] * share
                if weight != 0.0:
                    _put(target, corner, of_pixel, _added(weight, four, _get(target, corner, of_pixel)))
