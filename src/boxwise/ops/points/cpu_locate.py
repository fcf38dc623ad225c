"""The first box that holds each point, through a hashed grid of many levels.

A box goes on the level whose cells are just larger than it is, and so into at most four cells. A bucket lists its boxes
in their order. A point looks into one bucket on each level that has boxes, and stops at the first that holds it.
So neither a mix of sizes nor an outlier slows it, and where boxes lie thick it ends all the sooner.
Where points far outnumber boxes, it pays to split the cells, so that a box has more of them and a point tests fewer.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.threads import MAX_WORK, in_order, indivisible, parallel
from boxwise.geometry import shape
from boxwise.geometry.boxes import same_rows
from boxwise.geometry.shapes import QUADS, SHAPES
from boxwise.ops.points.cpu import read_point, read_region
from boxwise.ops.points.formula import (
    LEVELS,
    bucket_count,
    bucket_of,
    cell_bucket,
    cell_of,
    exponents,
    footprint,
    holds,
    is_somewhere,
    level_of,
    scales_of,
)
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, maximum, minimum, where
from boxwise.spatial.cpu.boxes import as_images, read_row, write_row
from boxwise.spatial.cpu.table import precision

_FEW_BOXES, _FEW_POINTS, _FEW_PAIRS = 8, 64, 1 << 14  # up to any of these, testing all pairs is quicker than a grid
_QUAD_TESTS = 4  # against quads, a point counts as so many
_SPLIT, _SPLIT_FROM = 4, 64  # parts of a cell's side, and the points a box from which it is split
_RUN = 256  # points that go through a level, or past a box, together
_UNUSED = (1 << 63) - 1
_SAMPLE = 256  # boxes that give the typical shape
_POINT_NS = 50

_new_points, _new_places = on_stack(3, _RUN), on_stack(2, _RUN)


class _Grid(NamedTuple):
    figures: np.ndarray
    keys: np.ndarray
    """Sorted, each is a bucket × the boxes of an image + a box. An image has buckets of its own."""
    heads: np.ndarray
    """The place of each bucket's first key, counted from 1; or 0."""
    levels: np.ndarray
    """Those that have boxes."""
    stretch: int
    split: int


def _scan(
    start: int, stop: int, points: np.ndarray, boxes: np.ndarray, out: np.ndarray, fmt: int, margin: float, like: Real
) -> None:
    """An item is a run of one image's points. Each box, from the last to the first, claims what it holds of them."""
    run, rows = _new_points(like), points.shape[1]
    runs = (rows + _RUN - 1) // _RUN
    for item in range(start, stop):
        image, first = item // runs, item % runs * _RUN
        count, own = minimum(rows - first, _RUN), out[image, first:]
        for k in range(count):
            run[0, k], run[1, k], run[2, k] = read_point(points, image, first + k, like)
            own[k] = -1
        for j in range(boxes.shape[1] - 1, -1, -1):
            figure = read_region(boxes, image, j, fmt, like)
            for k in range(count):
                own[k] = where(holds(figure, (run[0, k], run[1, k], run[2, k]), margin), j, own[k])


def _stretch(boxes: np.ndarray, fmt: int, margin: float, like: Real) -> int:
    """The typical difference of a box's two `exponents`, in a sample that follows no period of the order."""
    batch, count, _ = boxes.shape
    total, seen = 0, 0
    for k in range(_SAMPLE):
        at = (k * 0x9E3779B9 & 0xFFFFFFF) * (batch * count) >> 28
        extent = footprint(read_region(boxes, at // count, at % count, fmt, like), margin)
        if is_somewhere(extent):
            across, down = exponents(extent, k)
            total, seen = total + across - down, seen + 1
    return (total + seen // 2) // maximum(seen, 1)


def _file_boxes(
    start: int, stop: int, boxes: np.ndarray, figures: np.ndarray, keys: np.ndarray, used: np.ndarray,
    buckets: int, stretch: int, split: int, fmt: int, margin: float, like: Real,
) -> None:  # fmt: skip
    """An item is a box. One that repeats the box before it, as padding does, is never the first to hold a point."""
    count, room = boxes.shape[1], (split + 1) * (split + 1)
    for item in range(start, stop):
        image, j = item // count, item % count
        figure, place = read_region(boxes, image, j, fmt, like), room * item
        write_row(figures, image, j, figure)
        extent = footprint(figure, margin)
        repeats = j > 0 and same_rows(read_row(boxes, image, j), read_row(boxes, image, j - 1))
        if is_somewhere(extent) and not repeats:
            across, down = exponents(extent, item)
            level = level_of(across, down, stretch)
            (per_x, per_y), used[level] = scales_of(level, stretch, split), True
            for column in range(cell_of(extent[0], per_x, item), cell_of(extent[2], per_x, item) + 1):
                for row in range(cell_of(extent[1], per_y, item), cell_of(extent[3], per_y, item) + 1):
                    keys[place] = (image * buckets + cell_bucket(column, row, level, buckets)) * count + j
                    place += 1
        for spare in range(place, room * (item + 1)):
            keys[spare] = _UNUSED


def _mark_heads(start: int, stop: int, keys: np.ndarray, heads: np.ndarray, count: int) -> None:
    for place in range(start, stop):
        bucket = keys[place] // count
        if keys[place] != _UNUSED and (place == 0 or keys[place - 1] < bucket * count):
            heads[bucket] = place + 1


def _build(boxes: np.ndarray, split: int, fmt: int, shape_code: int, margin: float, like: Real) -> _Grid:
    (batch, count, _), of_shape = boxes.shape, (shape, SHAPES[shape_code])
    figures, keys = np.empty((batch, count, 8), like.dtype), np.empty((split + 1) ** 2 * batch * count + 1, np.int64)
    buckets, used = bucket_count(count * split * split), np.zeros(LEVELS, bool)
    stretch, keys[-1] = compiled(_stretch, of_shape)(boxes, fmt, margin, like), _UNUSED
    options = buckets, stretch, split, fmt, margin, like
    parallel(compiled(_file_boxes, of_shape), batch * count, 60 * split, boxes, figures, keys, used, *options)
    indivisible(keys.sort, 20 * len(keys))
    heads = np.zeros(batch * buckets, np.int64)
    parallel(compiled(_mark_heads), len(keys), 5, keys, heads, count)
    return _Grid(figures, keys, heads, np.flatnonzero(used), stretch, split)


def _search(start: int, stop: int, points: np.ndarray, grid: _Grid, out: np.ndarray, margin: float, like: Real) -> int:
    """An item is a point. The buckets of a run of them are looked up first, so that those loads overlap."""
    figures, keys, heads, levels, stretch, split = grid
    rows, count, buckets = points.shape[1], figures.shape[1], len(heads) // len(figures)
    run, waiting, work = _new_points(like), _new_places(0), 0
    while start < stop and work <= MAX_WORK:
        image, first = start // rows, start % rows
        size, own = minimum(minimum(stop - start, rows - first), _RUN), out[image, first:]
        for k in range(size):
            run[0, k], run[1, k], run[2, k] = read_point(points, image, first + k, like)
            own[k] = count
        for at in range(len(levels)):
            scales, found = scales_of(levels[at], stretch, split), 0
            for k in range(size):
                bucket = image * buckets + bucket_of(run[0, k], run[1, k], levels[at], scales, buckets)
                waiting[0, np.uint64(found)], waiting[1, np.uint64(found)] = k, bucket
                found += heads[np.uint64(bucket)] != 0
            for turn in range(found):
                k, bucket = waiting[0, turn], waiting[1, turn]
                place, point = heads[bucket] - 1, (run[0, k], run[1, k], run[2, k])
                j = keys[place] - bucket * count  # past the bucket's end, this is no less than `count`
                while j < own[k]:
                    if holds(read_row(figures, image, j), point, margin):
                        own[k] = j
                    place, work = place + 1, work + 1
                    j = keys[place] - bucket * count
        for k in range(size):
            own[k] = where(own[k] < count, own[k], -1)
        start += size
    return start


def locate_points(
    points: np.ndarray, boxes: np.ndarray, fmt: int, shape_code: int, wide: bool, margin: float
) -> np.ndarray:
    """(..., P, 2 or 3) points and (..., N, D) boxes, read as one of `SHAPES`, to (..., P) indices."""
    lead, points, boxes = points.shape[:-1], as_images(points), as_images(boxes)
    (batch, rows, _), count, like = points.shape, boxes.shape[1], precision(boxes, wide)
    out, of_shape = np.empty((batch, rows), np.int64), (shape, SHAPES[shape_code])
    tests = rows * _QUAD_TESTS if shape_code == QUADS else rows
    if count <= _FEW_BOXES or tests <= _FEW_POINTS or rows * count <= _FEW_PAIRS or not batch:
        run_ns = 10 + 30 * count + (rows if rows < _RUN else _RUN) * (3 + count)
        parallel(compiled(_scan, of_shape), batch * -(-rows // _RUN), run_ns, points, boxes, out, fmt, margin, like)
    else:
        search: Any = functools.partial(in_order, compiled(_search, of_shape))
        grid = _build(boxes, _SPLIT if rows >= _SPLIT_FROM * count else 1, fmt, shape_code, margin, like)
        parallel(search, batch * rows, _POINT_NS, _POINT_NS, points, grid, out, margin, like)
    return out.reshape(lead)
