"""Sample RoIs, and spread their gradients.

A batch of samples is placed and weighed in one vector loop; each then runs along the channels. Maps are (N, C, H, W) in
either memory format: `interleaved` with the channels innermost, or else planar.
"""

import functools
from typing import Any

import numpy as np

from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.primitives import on_stack
from boxwise.cpu.roi_maps import Shape, map_strides, memory_of, new_maps, reformatted
from boxwise.cpu.rows import read_row
from boxwise.cpu.transpose import turn
from boxwise.formulas import roi
from boxwise.formulas.boxes import is_finite
from boxwise.formulas.overlap import apart
from boxwise.formulas.primitives import Real, fma, like, maximum, minimum, where
from boxwise.formulas.roi import Grid, Span

Options = tuple[int, int, int]
"""The format of the boxes, the rule of sampling and the sampling ratio."""

Cursor = Any
"""A bin, as a count and as a row and column, and the row and column of the sample within it that comes next."""

_CHANNELS, _BINS, _SAMPLES = 256, 32, 32  # at a time
_VECTOR = 8  # fewer channels than this do not repay a loop along them
_PLAN_NS, _SAMPLE_NS, _CHANNEL_NS, _MARK_NS = 50, 12, 0.5, 1.0
_NONE = np.empty(0, np.int64)

_bin_values, _pairs, _fours = on_stack(_BINS * _CHANNELS), on_stack(2, _SAMPLES), on_stack(4, _SAMPLES)


def _plan(
    start: int, stop: int, boxes: np.ndarray, index: np.ndarray, levels: np.ndarray, pyramid: np.ndarray,
    plans: np.ndarray, images: int, rows: int, columns: int, options: Options,
) -> None:  # fmt: skip
    fmt, rule, ratio = options
    for k in range(start, stop):
        row = read_row(boxes, 0, k)
        model = row[0]
        image = index[k] if len(index) else k // (len(plans) // max(images, 1))
        level = 0
        if len(levels):
            level = levels[k]
        else:
            for other in range(1, len(pyramid)):
                if roi.in_band(row, fmt, pyramid[other, 1], pyramid[other, 2]):
                    level = other
        usable = is_finite(row) and 0 <= image < images and 0 <= level < len(pyramid)
        level = level if usable else 0
        scale = like(pyramid[level, 0], model)
        grid = roi.grid_of(row, scale, like(rows, model), like(columns, model), fmt, rule, ratio)
        span = roi.span_of(grid, usable, like(pyramid[level, 3], model), like(pyramid[level, 4], model), ratio)
        plan = plans[k]
        plan.level, plan.image = level, image if usable else 0
        for field in range(roi.GRID_FIELDS):
            plan.grid[field] = grid[field]
        for field in range(4):
            plan.span[field] = span[field]


def _grid(plan: Any) -> Grid:
    grid = plan.grid
    return grid[0], grid[1], grid[2], grid[3], grid[4], grid[5], grid[6], grid[7], grid[8], grid[9]


def _span(plan: Any) -> Span:
    return plan.span[0], plan.span[1], plan.span[2], plan.span[3]


def _cursor(cell: int, columns: int, model: Real) -> Cursor:
    return cell, like(cell // columns, model), like(cell % columns, model), like(0.0, model), like(0.0, model)


def _list(
    samples: np.ndarray, taps: np.ndarray, grid: Grid, span: Span, cursor: Cursor, end: int, columns: int
) -> tuple[int, Cursor]:
    """List a batch of samples, short of bin `end`, and their bins in `taps[0]`. Returns the count and the cursor."""
    cell, row, column, i, j = cursor
    count, zero = 0, like(0.0, i)
    while cell < end and count < _SAMPLES:
        first_i, end_i, first_j, end_j = roi.in_bin(span, grid, row, column)
        i, j = maximum(i, first_i), maximum(j, first_j)
        samples[0, count], samples[1, count], taps[0, count] = i, j, cell
        count += (i < end_i) & (j < end_j)
        j += 1.0
        if j >= end_j or i >= end_i:
            i, j = i + 1.0, zero
            if i >= end_i or first_j >= end_j:
                cell, column, i = cell + 1, column + 1.0, zero
                if column == like(columns, zero):
                    row, column = row + 1.0, zero
    return count, (cell, row, column, i, j)


def _weigh(
    samples: np.ndarray, taps: np.ndarray, weights: np.ndarray, grid: Grid, shape: Shape, top: Real, bottom: Real,
    options: Options,
) -> None:  # fmt: skip
    """Find each sample's first pixel and its four weights, keeping only pixels in rows from `top` up to `bottom`."""
    height, width, model = like(shape[2], top), like(shape[3], top), like(0.0, weights[0, 0])
    for s in range(_SAMPLES):
        y, x = roi.position(grid, samples[0, s], samples[1, s], options[0])
        row, upper, lower = roi.taps(y, height, options[1], model)
        column, left, right = roi.taps(x, width, options[1], model)
        upper = where((row >= top) & (row < bottom), upper, model)
        lower = where((row + 1.0 >= top) & (row + 1.0 < bottom), lower, model)
        taps[1, s], taps[2, s] = np.int32(row), np.int32(column)
        weights[0, s], weights[1, s] = upper * left, upper * right
        weights[2, s], weights[3, s] = lower * left, lower * right


def _add_sample(
    sums: np.ndarray, at: int, channels: int, source: np.ndarray, pixel: int, steps: tuple[int, int, int], weights: Any
) -> None:
    channel_step, right, below = steps
    first, second, third, fourth = weights
    if (first == 0.0) | (second == 0.0) | (third == 0.0) | (fourth == 0.0):
        for tap in range(4):
            if weights[tap] != 0.0:
                for c in range(channels):
                    value = source[np.uint64(pixel + (tap & 1) * right + (tap >> 1) * below + c * channel_step)]
                    sums[np.uint64(at + c)] = fma(weights[tap], value, sums[np.uint64(at + c)])
        return
    for c in range(channels):
        corner = pixel + c * channel_step
        total = fma(first, source[np.uint64(corner)], sums[np.uint64(at + c)])
        total = fma(second, source[np.uint64(corner + right)], total)
        total = fma(third, source[np.uint64(corner + below)], total)
        sums[np.uint64(at + c)] = fma(fourth, source[np.uint64(corner + below + right)], total)


def _pool(
    start: int, stop: int, plans: np.ndarray, level: int, source: np.ndarray, shape: Shape, interleaved: bool,
    out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Average some runs of bins, counted through all RoIs."""
    zero, model = like(0.0, out[0]), plans[0].span[0]
    sums, samples, taps, weights = _bin_values(zero), _pairs(model), _fours(np.int32(0)), _fours(zero)
    image_step, channel_step, step = map_strides(shape, interleaved)
    steps, channels, cells = (channel_step, step, shape[3] * step), shape[1], out_shape[2] * out_shape[3]
    runs = (cells + _BINS - 1) // _BINS
    for item in range(start, stop):
        k, first = item // runs, item % runs * _BINS
        if plans[k].level != level:
            continue
        grid, span, bins = _grid(plans[k]), _span(plans[k]), minimum(cells - first, _BINS)
        share = roi.share(grid, zero)
        for channel in range(0, channels, _CHANNELS):
            wide, image = minimum(channels - channel, _CHANNELS), plans[k].image * image_step + channel * channel_step
            for at in range(bins * wide):
                sums[at] = zero
            cursor = _cursor(first, out_shape[3], model)
            while cursor[0] < first + bins:
                count, cursor = _list(samples, taps, grid, span, cursor, first + bins, out_shape[3])
                _weigh(samples, taps, weights, grid, shape, like(0.0, model), like(shape[2], model), options)
                for s in range(count):
                    pixel = image + taps[1, s] * steps[2] + taps[2, s] * step
                    four = weights[0, s], weights[1, s], weights[2, s], weights[3, s]
                    _add_sample(sums, (taps[0, s] - first) * wide, wide, source, pixel, steps, four)
            for at in range(bins * wide):
                sums[at] *= share
            if out_interleaved:
                for cell in range(bins):
                    at = (k * cells + first + cell) * channels + channel
                    for c in range(wide):
                        out[np.uint64(at + c)] = sums[np.uint64(cell * wide + c)]
            else:
                turn(sums, 0, wide, out, (k * channels + channel) * cells + first, cells, bins, wide)


def _pick(
    start: int, stop: int, plans: np.ndarray, level: int, source: np.ndarray, shape: Shape, interleaved: bool,
    out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Like `_pool`, copying the nearest pixel of any type into an `out` of zeros."""
    model = plans[0].span[0]
    samples, taps, weights = _pairs(model), _fours(np.int32(0)), _fours(model)
    image_step, channel_step, step = map_strides(shape, interleaved)
    roi_step, out_channel_step, bin_step = map_strides(out_shape, out_interleaved)
    cells = out_shape[2] * out_shape[3]
    runs = (cells + _BINS - 1) // _BINS
    for item in range(start, stop):
        k, first = item // runs, item % runs * _BINS
        grid, cursor, end = _grid(plans[k]), _cursor(first, out_shape[3], model), minimum(first + _BINS, cells)
        while cursor[0] < end:
            count, cursor = _list(samples, taps, grid, _span(plans[k]), cursor, end, out_shape[3])
            _weigh(samples, taps, weights, grid, shape, like(0.0, model), like(shape[2], model), options)
            for s in range(count):
                pixel = plans[k].image * image_step + (taps[1, s] * shape[3] + taps[2, s]) * step
                at = k * roi_step + taps[0, s] * bin_step
                for c in range(shape[1] if weights[0, s] != 0.0 else 0):
                    out[np.uint64(at + c * out_channel_step)] = source[np.uint64(pixel + c * channel_step)]


def _mark(start: int, stop: int, plans: np.ndarray, mask: np.ndarray, height: int, width: int, fmt: int) -> None:
    for item in range(start, stop):
        k, row = item // mask.shape[1], item % mask.shape[1]
        grid, span = _grid(plans[k]), _span(plans[k])
        for column in range(mask.shape[2]):
            y, x = roi.position(grid, like(row, span[0]), like(column, span[0]), fmt)
            mask[k, row, column] = (span[0] < span[1]) & roi.within(y, like(height, y)) & roi.within(x, like(width, x))


def _spread(
    start: int, stop: int, plans: np.ndarray, level: int, target: np.ndarray, shape: Shape, interleaved: bool,
    gradient: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Add to some rows of pixels, counted through all images. A pixel's terms come in one order, whoever owns it."""
    zero, model = like(0.0, gradient[0]), plans[0].span[0]
    values, samples, taps, weights = _bin_values(zero), _pairs(model), _fours(np.int32(0)), _fours(zero)
    image_step, channel_step, step = map_strides(shape, interleaved)
    channels, columns, cells = shape[1], out_shape[3], out_shape[2] * out_shape[3]
    height, width = like(shape[2], model), like(shape[3], model)
    for k in range(len(plans)):
        plan = plans[k]
        top = like(maximum(start - plan.image * shape[2], 0), model)
        bottom = like(minimum(stop - plan.image * shape[2], shape[2]), model)
        if plan.level != level or top >= bottom:
            continue
        grid, window = _grid(plan), roi.catchment((like(0.0, model), top, width, bottom), height, width, options[1])
        span = roi.narrowed(_span(plan), grid, window)
        if apart(roi.envelope(grid), window) or span[0] >= span[1] or span[2] >= span[3]:
            continue
        reached, share = roi.bins_of(span, grid), roi.share(grid, zero)
        end = int(reached[1]) * columns
        for first in range(int(reached[0]) * columns, end, _BINS):
            bins = minimum(end - first, _BINS)
            for channel in range(0, channels, _CHANNELS):
                wide, image = minimum(channels - channel, _CHANNELS), plan.image * image_step + channel * channel_step
                if out_interleaved:
                    for cell in range(bins):
                        at = (k * cells + first + cell) * channels + channel
                        for c in range(wide):
                            values[np.uint64(cell * wide + c)] = gradient[np.uint64(at + c)]
                else:
                    turn(gradient, (k * channels + channel) * cells + first, cells, values, 0, wide, wide, bins)
                cursor = _cursor(first, columns, model)
                while cursor[0] < first + bins:
                    count, cursor = _list(samples, taps, grid, span, cursor, first + bins, columns)
                    _weigh(samples, taps, weights, grid, shape, top, bottom, options)
                    for item in range(4 * count):
                        s, tap = item >> 2, item & 3
                        pixel = image + ((taps[1, s] + (tap >> 1)) * shape[3] + taps[2, s] + (tap & 1)) * step
                        at, weight = (taps[0, s] - first) * wide, weights[tap, s] * share
                        for c in range(wide if weight != 0.0 else 0):
                            place = np.uint64(pixel + c * channel_step)
                            target[place] = fma(weight, values[np.uint64(at + c)], target[place])


@functools.cache
def _plan_type(dtype: np.dtype) -> np.dtype:
    return np.dtype([("level", "i8"), ("image", "i8"), ("grid", dtype, roi.GRID_FIELDS), ("span", dtype, 4)], True)


@functools.lru_cache(64)
def _pyramid(shapes: tuple[Shape, ...], scales: tuple[float, ...], canonical: tuple[float, ...]) -> np.ndarray:
    """A row for each level: its scale, band of areas, height and width."""
    return np.hstack([np.reshape(roi.pyramid(scales, *canonical), (-1, 3)), np.array(shapes)[:, 2:]])


def _plans(
    shapes: tuple[Shape, ...], boxes: np.ndarray, index: np.ndarray | None, levels: np.ndarray | None,
    scales: list[float], canonical: list[float], size: list[int], options: Options,
) -> np.ndarray:  # fmt: skip
    plans = np.empty(len(boxes), _plan_type(boxes.dtype))
    parallel(
        compiled(_plan), len(boxes), _PLAN_NS, boxes[None], _NONE if index is None else index,
        _NONE if levels is None else levels, _pyramid(shapes, tuple(scales), tuple(canonical)), plans,
        shapes[0][0], *size, options,
    )  # fmt: skip
    return plans


def _samples(plans: np.ndarray, level: int, levels: int, bins: int, ratio: int) -> float:
    """About how many samples one level has."""
    if len(plans) < 16 and ratio == 0:
        spans = zip(plans["span"].tolist(), plans["level"].tolist(), strict=True)
        return sum((end_i - i) * (end_j - j) for (i, end_i, j, end_j), own in spans if own == level)
    if ratio and levels == 1:
        return len(plans) * bins * ratio**2
    spans = plans["span"][plans["level"] == level]
    return float(((spans[:, 1] - spans[:, 0]) * (spans[:, 3] - spans[:, 2])).sum())


def _repays_interleaving(shape: Shape, samples: float) -> bool:
    return shape[1] >= _VECTOR and 8 * samples > shape[0] * shape[2] * shape[3]


def pool_rois(
    maps: list[np.ndarray], boxes: np.ndarray, index: np.ndarray | None, levels: np.ndarray | None,
    scales: list[float], canonical: list[float], size: list[int], options: list[int],
    interleaved: bool, deterministic: bool | None,
) -> np.ndarray:  # fmt: skip
    """Sample (K, D) boxes from a pyramid of (N, C, H, W) maps, giving (K, C, *size), `interleaved` or not.

    Without `index`, the images have equally many boxes in turn. Without `levels`, a box's area and the `canonical`
    size and scale choose its level. `options` are the format, the rule and the sampling ratio.
    """
    how: Any = tuple(options)
    plans = _plans(tuple([each.shape for each in maps]), boxes, index, levels, scales, canonical, size, how)
    shape = (len(boxes), maps[0].shape[1], size[0], size[1])
    nearest = how[1] <= roi.NEAREST_ZERO
    out = new_maps(np.zeros if nearest else np.empty, shape, maps[0].dtype, interleaved)
    if not out.size:
        return out
    items, memory = len(boxes) * -(-size[0] * size[1] // _BINS), out.ravel("K")
    for level, source in enumerate(maps):
        samples = _samples(plans, level, len(maps), size[0] * size[1], how[2])
        if _repays_interleaving(source.shape, samples):
            source = reformatted(source, True)
        cost = (samples / items + 1) * (_SAMPLE_NS + _CHANNEL_NS * shape[1])
        kernel = compiled(_pick if nearest else _pool)
        parallel(kernel, items, cost, plans, level, *memory_of(source), memory, shape, interleaved, how)
    return out


def pool_rois_backward(
    gradient: np.ndarray, boxes: np.ndarray, index: np.ndarray | None, levels: np.ndarray | None,
    scales: list[float], canonical: list[float], images: int, heights: list[int], widths: list[int],
    options: list[int], interleaved: list[bool], deterministic: bool,
) -> list[np.ndarray]:  # fmt: skip
    """The gradient of each map of `pool_rois`. On the CPU it is always deterministic."""
    how: Any = tuple(options)
    _, channels, rows, columns = gradient.shape
    shapes = tuple((images, channels, height, width) for height, width in zip(heights, widths, strict=True))
    plans = _plans(shapes, boxes, index, levels, scales, canonical, [rows, columns], how)
    stored, results = memory_of(gradient), []
    for level, shape in enumerate(shapes):
        samples = _samples(plans, level, len(shapes), rows * columns, how[2])
        along_channels = interleaved[level] or _repays_interleaving(shape, samples)
        sums = new_maps(np.zeros, shape, gradient.dtype, along_channels)
        if sums.size and samples:
            items = images * shape[2]
            cost = samples / items * (_SAMPLE_NS + 2 * _CHANNEL_NS * channels)
            parallel(compiled(_spread), items, cost, plans, level, sums.ravel("K"), shape, along_channels, *stored, how)
        results.append(sums if along_channels == interleaved[level] else reformatted(sums, False))
    return results


def mask_rois(
    boxes: np.ndarray, index: np.ndarray | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> np.ndarray:
    """Which of each box's (K, *size) samples lie on its image."""
    options = (fmt, roi.NEAREST_ZERO, 1)
    plans = _plans(((images, 1, height, width),), boxes, index, None, [1.0], [1.0, 1.0], size, options)
    mask = np.empty((len(boxes), *size), bool)
    parallel(compiled(_mark), len(boxes) * size[0], size[1] * _MARK_NS, plans, mask, height, width, fmt)
    return mask
