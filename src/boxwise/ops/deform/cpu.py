"""Deformable attention and its gradients.

The points of one head on one level go in batches. A batch is placed and weighed in one vector loop; each point then
runs along the channels, which are padded to whole vectors. Backward, one thread has all of a head on a level, so
that a pixel's terms always come in one order. Where points are many, the values are first stored head by head, since
the pixels of one head otherwise compete for a few sets of the cache.
"""

import functools
from typing import Any

import numpy as np

from boxwise.core.memory import LARGE, require
from boxwise.core.threads import parallel
from boxwise.ops.deform import formula as deform
from boxwise.ops.deform.levels import listed_sides
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.lanes import LANES, fused, load_lanes, repeated, store_lanes, total
from boxwise.runtime.numba.memory import prefetch_element
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import cast, minimum, where

Sizes = tuple[int, int, int, int, int, bool]
"""The pixels of an image, its queries, the heads, their channels, their points on all levels, and whether the values
are stored head by head."""
Level = Any
"""A row of the table of levels."""
Batch = Any
"""For each point: its `places`, which are offsets; its x, y and weight; and the shares of its four pixels."""

_HEIGHT, _WIDTH, _FIRST_PIXEL, _FIRST_POINT, _POINTS = range(5)
_ROW, _POINT = 4, 5  # after the four pixels in `places`: the point's row of the result, and the point itself
_BATCH, _QUERIES = 128, 32  # at a time
_AHEAD, _LINE = 6, 16  # points whose pixels are on their way, and float32 in a cache line
_POINT_NS, _CHANNEL_NS, _COPY_NS = 8, 0.3, 0.5
_POINTS_A_PIXEL = 4  # so many repay a copy of the values

_places, _threes, _fours = on_stack(6, _BATCH), on_stack(3, _BATCH), on_stack(4, _BATCH)


def _list(
    batch: Batch, first: int, count: int, image: int, head: int, level: Level, sizes: Sizes,
    locations: np.ndarray, weights: np.ndarray,
) -> None:  # fmt: skip
    """Fill the batch with a head's points on a level, counted through its queries. Those off it get the pixel -1."""
    places, points, shares = batch
    pixels, queries, heads, channels, all_points, by_head = sizes
    own, columns = level[_POINTS], level[_WIDTH]
    row, point = (image * queries + first // own) * heads + head, first % own
    for s in range(count):
        at = row * all_points + level[_FIRST_POINT] + point
        places[_ROW, s], places[_POINT, s] = row * channels, at
        points[0, s], points[1, s] = locations[np.uint64(2 * at)], locations[np.uint64(2 * at + 1)]
        points[2, s] = weights[np.uint64(at)]
        row, point = where(point + 1 < own, row, row + heads), where(point + 1 < own, point + 1, 0)
    height, width = cast(level[_HEIGHT], weights[0]), cast(columns, weights[0])
    step = where(by_head, 1, heads) * channels
    origin = (image * pixels * heads + head * where(by_head, pixels, 1)) * channels + level[_FIRST_PIXEL] * step
    for s in range(count):
        down, across = deform.axis_of(points[1, s], height), deform.axis_of(points[0, s], width)
        (top, bottom), (left, right) = deform.pixels_of(down, height), deform.pixels_of(across, width)
        corner = origin + (np.int64(np.int32(top)) * columns + np.int32(left)) * step
        beside, below = where(right > left, step, 0), where(bottom > top, columns * step, 0)
        places[0, s], places[1, s] = where(deform.is_live(down, across), corner, -1), corner + beside
        places[2, s], places[3, s] = corner + below, corner + below + beside
        shares[0, s], shares[1, s], shares[2, s], shares[3, s] = deform.shares_of(down, across, points[2, s])


def _fetch_pixels(maps: np.ndarray, places: np.ndarray, s: int, channels: int) -> None:
    for c in range(0, channels, _LINE):
        for tap in range(4):
            prefetch_element(maps, places[tap, np.uint64(s)] + c)


def _fetch_query(
    rows: np.ndarray, locations: np.ndarray, weights: np.ndarray, places: np.ndarray, s: int, level: Level, sizes: Sizes
) -> None:
    """Ask for what the next batch needs in place of this point. Strides this long defeat the processor's own guess."""
    heads, channels, all_points = sizes[2:5]
    ahead = _BATCH // level[_POINTS] * heads
    prefetch_element(locations, 2 * (places[_POINT, s] + ahead * all_points))
    prefetch_element(weights, places[_POINT, s] + ahead * all_points)
    for c in range(0, channels, _LINE):
        prefetch_element(rows, places[_ROW, s] + ahead * channels + c)


def _attend(
    start: int, stop: int, levels: np.ndarray, sizes: Sizes,
    values: np.ndarray, locations: np.ndarray, weights: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Add to some runs of queries, counted through all heads of all images."""
    queries, heads, channels = sizes[1:4]
    places, points, shares = _places(0), _threes(weights[0]), _fours(weights[0])
    runs = (queries + _QUERIES - 1) // _QUERIES
    for item in range(start, stop):
        image, head, query = item // runs // heads, item // runs % heads, item % runs * _QUERIES
        for number in range(len(levels)):
            level = levels[number]
            end = minimum(query + _QUERIES, queries) * level[_POINTS]
            for first in range(query * level[_POINTS], end, _BATCH):
                count = minimum(end - first, _BATCH)
                _list((places, points, shares), first, count, image, head, level, sizes, locations, weights)
                for s in range(count):
                    _fetch_pixels(values, places, minimum(s + _AHEAD, count - 1), channels)
                    _fetch_query(out, locations, weights, places, s, level, sizes)
                    row, a, b, c, d = places[_ROW, s], places[0, s], places[1, s], places[2, s], places[3, s]
                    of_a, of_b = repeated(shares[0, s]), repeated(shares[1, s])
                    of_c, of_d = repeated(shares[2, s]), repeated(shares[3, s])
                    for k in range(0, channels if a >= 0 else 0, LANES):
                        sums = fused(of_a, load_lanes(values, a + k), load_lanes(out, row + k))
                        sums = fused(of_b, load_lanes(values, b + k), sums)
                        sums = fused(of_c, load_lanes(values, c + k), sums)
                        store_lanes(out, row + k, fused(of_d, load_lanes(values, d + k), sums))


def _dot(dots: np.ndarray, s: int, places: np.ndarray, channels: int, values: np.ndarray, gradient: np.ndarray) -> None:
    """Multiply each pixel of a point by the gradient of its row."""
    row, a, b, c, d = places[_ROW, s], places[0, s], places[1, s], places[2, s], places[3, s]
    of_a = of_b = of_c = of_d = repeated(cast(0.0, dots[0, 0]))
    for k in range(0, channels if a >= 0 else 0, LANES):
        own = load_lanes(gradient, row + k)
        of_a, of_b = fused(own, load_lanes(values, a + k), of_a), fused(own, load_lanes(values, b + k), of_b)
        of_c, of_d = fused(own, load_lanes(values, c + k), of_c), fused(own, load_lanes(values, d + k), of_d)
    dots[0, s], dots[1, s], dots[2, s], dots[3, s] = total(of_a), total(of_b), total(of_c), total(of_d)


def _scatter(sums: np.ndarray, s: int, batch: Batch, channels: int, gradient: np.ndarray) -> None:
    """Add a point's shares of the gradient of its row to its pixels, two of which may be the same."""
    places, _, shares = batch
    row, a, b, c, d = places[_ROW, s], places[0, s], places[1, s], places[2, s], places[3, s]
    of_a, of_b = repeated(shares[0, s]), repeated(shares[1, s])
    of_c, of_d = repeated(shares[2, s]), repeated(shares[3, s])
    for k in range(0, channels if a >= 0 else 0, LANES):
        own = load_lanes(gradient, row + k)
        store_lanes(sums, a + k, fused(of_a, own, load_lanes(sums, a + k)))
        store_lanes(sums, b + k, fused(of_b, own, load_lanes(sums, b + k)))
        store_lanes(sums, c + k, fused(of_c, own, load_lanes(sums, c + k)))
        store_lanes(sums, d + k, fused(of_d, own, load_lanes(sums, d + k)))


def _spread(
    start: int, stop: int, levels: np.ndarray, sizes: Sizes,
    gradient: np.ndarray, values: np.ndarray, locations: np.ndarray, weights: np.ndarray,
    grad_values: np.ndarray, grad_locations: np.ndarray, grad_weights: np.ndarray,
) -> None:  # fmt: skip
    """Find the gradients of some heads, counted through all levels of all images. `grad_values` may be empty."""
    queries, heads, channels = sizes[1:4]
    places, points, shares, dots = _places(0), _threes(weights[0]), _fours(weights[0]), _fours(weights[0])
    for item in range(start, stop):
        image, level, head = item // heads // len(levels), levels[item // heads % len(levels)], item % heads
        height, width, end = cast(level[_HEIGHT], weights[0]), cast(level[_WIDTH], weights[0]), queries * level[_POINTS]
        for first in range(0, end, _BATCH):
            count = minimum(end - first, _BATCH)
            _list((places, points, shares), first, count, image, head, level, sizes, locations, weights)
            for s in range(count):
                ahead = minimum(s + _AHEAD, count - 1)
                _fetch_pixels(values, places, ahead, channels)
                _fetch_query(gradient, locations, weights, places, s, level, sizes)
                prefetch_element(grad_locations, 2 * places[_POINT, s])
                prefetch_element(grad_weights, places[_POINT, s])
                _dot(dots, s, places, channels, values, gradient)
                if len(grad_values):
                    _fetch_pixels(grad_values, places, ahead, channels)
                    _scatter(grad_values, s, (places, points, shares), channels, gradient)
            for s in range(count):
                down, across = deform.axis_of(points[1, s], height), deform.axis_of(points[0, s], width)
                four = dots[0, s], dots[1, s], dots[2, s], dots[3, s]
                dots[0, s], dots[1, s], dots[2, s] = deform.point_vjp(down, across, height, width, points[2, s], four)
            for s in range(count):
                at = places[_POINT, s]
                grad_locations[np.uint64(2 * at)], grad_locations[np.uint64(2 * at + 1)] = dots[0, s], dots[1, s]
                grad_weights[np.uint64(at)] = dots[2, s]


@functools.lru_cache(256)
def _table(sides: tuple[int, ...], points: tuple[int, ...]) -> np.ndarray:
    rows, first_pixel, first_point = [], 0, 0
    for height, width, count in zip(sides[::2], sides[1::2], points, strict=True):
        rows.append((height, width, first_pixel, first_point, count))
        first_pixel, first_point = first_pixel + height * width, first_point + count
    return np.array(rows, np.int64)


def _levels(shapes: np.ndarray | None, sides: list[int], points: list[int], pixels: int) -> np.ndarray:
    return _table(tuple(sides if shapes is None else listed_sides(shapes.tolist(), pixels)), tuple(points))


def _padded(array: np.ndarray, channels: int) -> np.ndarray:
    """The memory of an array of four axes, with zeros after its own channels."""
    if array.shape[3] == channels:
        return array.ravel()
    result = np.zeros((*array.shape[:3], channels), array.dtype)
    result[..., : array.shape[3]] = array
    return result.ravel()


def _swapped(array: np.ndarray, channels: int) -> np.ndarray:
    """A copy with the two middle axes exchanged, and with so many channels: the first of its own, and then zeros."""
    source, kept = array.swapaxes(1, 2), min(channels, array.shape[3])
    result = np.zeros((*source.shape[:3], channels), array.dtype)

    def copy(start: int, stop: int) -> None:
        result[:, start:stop, :, :kept] = source[:, start:stop, :, :kept]

    parallel(copy, source.shape[1], result[:, :1].size * _COPY_NS)
    return result


def _stored(values: np.ndarray, channels: int, points: int) -> tuple[np.ndarray, bool]:
    """The memory of the values with so many channels, for so many `points` a head; and whether it is head by head."""
    _, pixels, heads, own = values.shape
    if heads > 1 and points > _POINTS_A_PIXEL * pixels:
        return _swapped(values, channels).ravel(), True
    return values.ravel() if own == channels else _padded(values, channels), False


def attend(
    values: np.ndarray, locations: np.ndarray, weights: np.ndarray, shapes: np.ndarray | None,
    sides: list[int], points: list[int], deterministic: bool | None,
) -> np.ndarray:  # fmt: skip
    """Sample (B, S, heads, C) values at (B, Q, heads, ..., 2) locations, giving (B, Q, heads · C) weighted sums.

    Each level has so many `points`. Its height and width are in (L, 2) `shapes`, which nothing has checked, or else in
    `sides`.
    """
    (images, pixels, heads, channels), queries, count = values.shape, locations.shape[1], sum(points)
    levels, wide = _levels(shapes, sides, points, pixels), channels + -channels % LANES
    if (size := images * queries * heads * wide) > LARGE:
        require(f"Attention of shape {(images, queries, heads * channels)}", size * values.itemsize)
    out = np.zeros(size, values.dtype)
    if size and count:
        items = images * heads * -(-queries // _QUERIES)
        cost = weights.size / items * (_POINT_NS + _CHANNEL_NS * wide)
        memory, by_head = _stored(values, wide, queries * count)
        sizes = pixels, queries, heads, wide, count, by_head
        parallel(compiled(_attend), items, cost, levels, sizes, memory, locations.ravel(), weights.ravel(), out)
    if wide != channels:
        out = out.reshape(-1, wide)[:, :channels].copy()
    return out.reshape(images, queries, heads * channels)


def attend_backward(
    gradient: np.ndarray, values: np.ndarray, locations: np.ndarray, weights: np.ndarray, shapes: np.ndarray | None,
    sides: list[int], points: list[int], of_values: bool, deterministic: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The three gradients of `attend`, the first empty unless `of_values`. On the CPU they are always deterministic."""
    (images, pixels, heads, channels), queries, count = values.shape, locations.shape[1], sum(points)
    levels, wide = _levels(shapes, sides, points, pixels), channels + -channels % LANES
    memory, by_head = _stored(values, wide, queries * count)
    sums = np.zeros(memory.size if of_values else 0, values.dtype)
    grad_locations, grad_weights = np.empty(locations.shape, values.dtype), np.empty(weights.shape, values.dtype)
    if weights.size:
        gradient = _padded(gradient.reshape(images, queries, heads, channels), wide)
        given = gradient, memory, locations.ravel(), weights.ravel()
        grads = sums, grad_locations.ravel(), grad_weights.ravel()
        sizes, cost = (pixels, queries, heads, wide, count, by_head), 2 * (_POINT_NS + _CHANNEL_NS * wide)
        items = images * heads * len(points)
        parallel(compiled(_spread), items, queries * max(points) * cost, levels, sizes, *given, *grads)
    if of_values and by_head:
        sums = _swapped(sums.reshape(images, heads, pixels, wide), channels)
    elif of_values:
        sums = np.ascontiguousarray(sums.reshape(images, pixels, heads, wide)[..., :channels])
    return sums, grad_locations, grad_weights
