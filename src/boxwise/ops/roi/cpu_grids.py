"""Plan RoIs: find each one's image, level and grid of samples, and the order in which to take them."""

import functools
from typing import Any

import numpy as np

from boxwise.core.threads import parallel
from boxwise.geometry.boxes import is_finite
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.cpu_channels import VECTOR
from boxwise.ops.roi.cpu_maps import Shape
from boxwise.ops.roi.formula import Grid, Span
from boxwise.ops.roi.formula_quads import for_format
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.primitives import cast, floor, wide
from boxwise.spatial.cpu.boxes import read_row

Options = tuple[int, int, int]
"""The format of the boxes, the rule of sampling and the sampling ratio."""

FMT, RULE, RATIO = range(3)

_SCALE, _LEAST_AREA, _END_AREA, _HEIGHT, _WIDTH = range(5)  # the columns of a pyramid
_BAND = 32.0  # rows of pixels
_CACHED = 2**20  # a map of so many bytes stays in the cache, in whatever order it is read
_PLAN_NS = 50
_NONE = np.empty(0, np.int64)


def _plan(
    start: int, stop: int, boxes: np.ndarray, index: np.ndarray, levels: np.ndarray, pyramid: np.ndarray,
    plans: np.ndarray, images: int, rows: int, columns: int, options: Options,
) -> None:  # fmt: skip
    fmt, rule, ratio = options
    for k in range(start, stop):
        row = read_row(boxes, 0, k)
        like = row[0]
        image = index[k] if len(index) else k // (len(plans) // max(images, 1))
        level = 0
        if len(levels):
            level = levels[k]
        else:
            for other in range(1, len(pyramid)):
                if roi.in_band(row, fmt, pyramid[other, _LEAST_AREA], pyramid[other, _END_AREA]):
                    level = other
        usable = is_finite(row) and 0 <= image < images and 0 <= level < len(pyramid)
        level = level if usable else 0
        scale = cast(pyramid[level, _SCALE], like)
        grid = roi.grid_of(row, scale, cast(rows, like), cast(columns, like), fmt, rule, ratio)
        span = roi.span_of(grid, usable, cast(pyramid[level, _HEIGHT], like), cast(pyramid[level, _WIDTH], like), ratio)
        plan = plans[k]
        plan.level, plan.image = level, image if usable else 0
        plan.samples = wide(span[roi.END_I] - span[roi.FIRST_I]) * wide(span[roi.END_J] - span[roi.FIRST_J])
        y, x = roi.position(grid, 0.5 * grid[roi.ALL_DOWN], 0.5 * grid[roi.ALL_ACROSS], fmt)
        plan.place = (plan.image * pyramid[level, _HEIGHT] + floor(y / _BAND)) * pyramid[level, _WIDTH] + x
        for field in range(roi.GRID_FIELDS):
            plan.grid[field] = grid[field]
        for field in range(4):
            plan.span[field] = span[field]


def planned_grid(plan: Any) -> Grid:
    grid = plan.grid
    return grid[0], grid[1], grid[2], grid[3], grid[4], grid[5], grid[6], grid[7], grid[8], grid[9]


def planned_span(plan: Any) -> Span:
    return plan.span[0], plan.span[1], plan.span[2], plan.span[3]


@functools.cache
def _plan_type(dtype: np.dtype) -> np.dtype:
    numbers = [("level", "i8"), ("image", "i8"), ("samples", "f8"), ("place", "f8")]
    return np.dtype([*numbers, ("grid", dtype, roi.GRID_FIELDS), ("span", dtype, 4)], True)


@functools.lru_cache(64)
def _pyramid(shapes: tuple[Shape, ...], scales: tuple[float, ...], canonical: tuple[float, ...]) -> np.ndarray:
    """A row for each level: its scale, band of areas, height and width."""
    return np.hstack([np.reshape(roi.pyramid(scales, *canonical), (-1, 3)), np.array(shapes)[:, 2:]])


def make_plans(
    shapes: tuple[Shape, ...], boxes: np.ndarray, index: np.ndarray | None, levels: np.ndarray | None,
    scales: list[float], canonical: list[float], rows: int, columns: int, options: Options,
) -> np.ndarray:  # fmt: skip
    plans = np.empty(len(boxes), _plan_type(boxes.dtype))
    plan = compiled(_plan, *for_format(options[FMT]))
    parallel(
        plan, len(boxes), _PLAN_NS, boxes[None], _NONE if index is None else index,
        _NONE if levels is None else levels, _pyramid(shapes, tuple(scales), tuple(canonical)), plans,
        shapes[0][0], rows, columns, options,
    )  # fmt: skip
    return plans


def sample_counts(plans: np.ndarray, levels: int, bins: int, ratio: int) -> list[float]:
    """About how many samples each level has."""
    if ratio and levels == 1:
        return [len(plans) * bins * ratio * ratio]
    return np.bincount(plans["level"], plans["samples"], levels).tolist()


def order_of(plans: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Boxes that are near each other go together, so that they find their pixels in the cache. Empty means in turn."""
    return plans["place"].argsort(kind="stable") if maps.nbytes > _CACHED and maps.shape[1] >= VECTOR else _NONE
