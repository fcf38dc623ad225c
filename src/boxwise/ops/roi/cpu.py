"""Sample RoIs, and spread their gradients.

A batch of samples is placed and weighed in one vector loop; each then runs along the channels. Maps are (N, C, H, W) in
either memory format: `interleaved` with the channels innermost, or else planar.
"""

import operator
from typing import Any

import numpy as np

from boxwise.core.threads import get_num_threads, parallel
from boxwise.geometry import sampling
from boxwise.geometry.overlap import apart
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.cpu_channels import BIN, PIXEL, VECTOR, collect, scatter
from boxwise.ops.roi.cpu_grids import (
    FMT,
    RATIO,
    RULE,
    Options,
    make_plans,
    order_of,
    planned_grid,
    planned_span,
    sample_counts,
)
from boxwise.ops.roi.cpu_maps import Shape, map_strides, memory_of, new_maps, reformatted
from boxwise.ops.roi.cpu_transpose import turn
from boxwise.ops.roi.formula import Grid, Span
from boxwise.ops.roi.formula_quads import for_format
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, maximum, minimum, where

Cursor = Any
"""A bin, as a count and as a row and column, and the row and column of the sample within it that comes next."""

_CELL = 0
_CHANNELS, _BINS, _SAMPLES = 256, 32, 32  # at a time
_READ_COST = 4  # of a sample on planes, in pixels transposed
_MAX_BAND = 64  # rows of pixels
_SAMPLE_NS, _CHANNEL_NS, _MARK_NS = 12, 0.5, 1.0
_SHAPE = operator.attrgetter("shape")

_bin_values, _pairs, _fours = on_stack(_BINS * _CHANNELS), on_stack(2, _SAMPLES), on_stack(4, _SAMPLES)


def _cursor(cell: int, columns: int, like: Real) -> Cursor:
    return cell, cast(cell // columns, like), cast(cell % columns, like), cast(0.0, like), cast(0.0, like)


def _list(
    samples: np.ndarray, taps: np.ndarray, grid: Grid, span: Span, cursor: Cursor, end: int, columns: int
) -> tuple[int, Cursor]:
    """List a batch of samples, short of bin `end`, and their bins in `taps[BIN]`. Returns the count and the cursor."""
    cell, row, column, i, j = cursor
    count, zero = 0, cast(0.0, i)
    while cell < end and count < _SAMPLES:
        first_i, end_i, first_j, end_j = roi.in_bin(span, grid, row, column)
        i, j = maximum(i, first_i) if first_j < end_j else end_i, maximum(j, first_j)
        while i < end_i and count < _SAMPLES:
            at = np.uint64(count)
            samples[0, at], samples[1, at], taps[BIN, at] = i, j, cell
            count, j = count + 1, j + 1.0
            if j >= end_j:
                i, j = i + 1.0, first_j
        if i >= end_i:
            cell, column, i, j = cell + 1, column + 1.0, zero, zero
            if column == cast(columns, zero):
                row, column = row + 1.0, zero
    return count, (cell, row, column, i, j)


def _weigh(
    samples: np.ndarray, taps: np.ndarray, weights: np.ndarray, grid: Grid, shape: Shape, top: Real, bottom: Real,
    options: Options,
) -> None:  # fmt: skip
    """Find each sample's first pixel and its four weights, keeping only pixels in rows from `top` up to `bottom`."""
    height, width, like = cast(shape[2], top), cast(shape[3], top), cast(0.0, weights[0, 0])
    for s in range(_SAMPLES):
        y, x = roi.position(grid, samples[0, s], samples[1, s], options[FMT])
        row, upper, lower = sampling.taps(y, height, options[RULE], like)
        column, left, right = sampling.taps(x, width, options[RULE], like)
        upper = where((row >= top) & (row < bottom), upper, like)
        lower = where((row + 1.0 >= top) & (row + 1.0 < bottom), lower, like)
        taps[PIXEL, s] = np.int64(np.int32(row)) * shape[3] + np.int32(column)
        weights[0, s], weights[1, s] = upper * left, upper * right
        weights[2, s], weights[3, s] = lower * left, lower * right


def _locate(taps: np.ndarray, first: int, channels: int, image: int, step: int) -> None:
    """Turn each sample's bin and pixel into offsets."""
    for s in range(_SAMPLES):
        taps[BIN, s], taps[PIXEL, s] = (taps[BIN, s] - first) * channels, image + taps[PIXEL, s] * step


def _pool(
    start: int, stop: int, plans: np.ndarray, order: np.ndarray, level: int, source: np.ndarray, shape: Shape,
    interleaved: bool, out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Average some runs of bins, counted through all RoIs."""
    zero, like = cast(0.0, out[0]), plans[0].span[0]
    sums, samples, taps, weights = _bin_values(zero), _pairs(like), _pairs(0), _fours(zero)
    image_step, channel_step, step = map_strides(shape, interleaved)
    steps, channels, cells = (channel_step, step, shape[3] * step), shape[1], out_shape[2] * out_shape[3]
    runs = (cells + _BINS - 1) // _BINS
    for item in range(start, stop):
        k, first = order[item // runs] if len(order) else item // runs, item % runs * _BINS
        if plans[k].level != level:
            continue
        grid, span, bins = planned_grid(plans[k]), planned_span(plans[k]), minimum(cells - first, _BINS)
        share = roi.share(grid, zero)
        for channel in range(0, channels, _CHANNELS):
            block, image = minimum(channels - channel, _CHANNELS), plans[k].image * image_step + channel * channel_step
            for at in range(bins * block):
                sums[at] = zero
            cursor = _cursor(first, out_shape[3], like)
            while cursor[_CELL] < first + bins:
                count, cursor = _list(samples, taps, grid, span, cursor, first + bins, out_shape[3])
                _weigh(samples, taps, weights, grid, shape, cast(0.0, like), cast(shape[2], like), options)
                _locate(taps, first, block, image, step)
                collect(sums, block, source, steps, (count, taps, weights))
            for at in range(bins * block):
                sums[at] *= share
            if out_interleaved:
                for cell in range(bins):
                    at = (k * cells + first + cell) * channels + channel
                    for c in range(block):
                        out[np.uint64(at + c)] = sums[np.uint64(cell * block + c)]
            else:
                turn(sums, cast(0, block), block, out, (k * channels + channel) * cells + first, cells, bins, block)


def _pick(
    start: int, stop: int, plans: np.ndarray, order: np.ndarray, level: int, source: np.ndarray, shape: Shape,
    interleaved: bool, out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Like `_pool`, copying the nearest pixel of any type into an `out` of zeros."""
    like = plans[0].span[0]
    samples, taps, weights = _pairs(like), _pairs(0), _fours(like)
    image_step, channel_step, step = map_strides(shape, interleaved)
    roi_step, out_channel_step, bin_step = map_strides(out_shape, out_interleaved)
    cells = out_shape[2] * out_shape[3]
    runs = (cells + _BINS - 1) // _BINS
    for item in range(start, stop):
        k, first = order[item // runs] if len(order) else item // runs, item % runs * _BINS
        grid, cursor, end = planned_grid(plans[k]), _cursor(first, out_shape[3], like), minimum(first + _BINS, cells)
        while cursor[_CELL] < end:
            count, cursor = _list(samples, taps, grid, planned_span(plans[k]), cursor, end, out_shape[3])
            _weigh(samples, taps, weights, grid, shape, cast(0.0, like), cast(shape[2], like), options)
            for s in range(count):
                pixel = plans[k].image * image_step + taps[PIXEL, s] * step
                at = k * roi_step + taps[BIN, s] * bin_step
                for c in range(shape[1] if weights[0, s] != 0.0 else 0):
                    out[np.uint64(at + c * out_channel_step)] = source[np.uint64(pixel + c * channel_step)]


def _mark(start: int, stop: int, plans: np.ndarray, mask: np.ndarray, height: int, width: int, fmt: int) -> None:
    for item in range(start, stop):
        k, row = item // mask.shape[1], item % mask.shape[1]
        grid, span = planned_grid(plans[k]), planned_span(plans[k])
        for column in range(mask.shape[2]):
            y, x = roi.position(grid, cast(row, span[roi.FIRST_I]), cast(column, span[roi.FIRST_I]), fmt)
            mask[k, row, column] = (
                (span[roi.FIRST_I] < span[roi.END_I])
                & sampling.within(y, cast(height, y))
                & sampling.within(x, cast(width, x))
            )


def _spread(
    start: int, stop: int, band: int, plans: np.ndarray, order: np.ndarray, level: int, target: np.ndarray,
    shape: Shape, interleaved: bool, gradient: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Add to some bands of rows, counted through all images. A pixel's terms come in one order, whoever owns it."""
    zero, like = cast(0.0, gradient[0]), plans[0].span[0]
    values, samples, taps, weights = _bin_values(zero), _pairs(like), _pairs(0), _fours(zero)
    image_step, channel_step, step = map_strides(shape, interleaved)
    channels, columns, cells = shape[1], out_shape[3], out_shape[2] * out_shape[3]
    height, width = cast(shape[2], like), cast(shape[3], like)
    for n in range(len(plans)):
        k = order[n] if len(order) else n
        plan = plans[k]
        top = cast(maximum(start * band - plan.image * shape[2], 0), like)
        bottom = cast(minimum(stop * band - plan.image * shape[2], shape[2]), like)
        if plan.level != level or top >= bottom:
            continue
        grid, window = (
            planned_grid(plan),
            roi.catchment((cast(0.0, like), top, width, bottom), height, width, options[RULE]),
        )
        span = roi.narrowed(planned_span(plan), grid, window)
        if (
            apart(roi.envelope(grid), window)
            or span[roi.FIRST_I] >= span[roi.END_I]
            or span[roi.FIRST_J] >= span[roi.END_J]
        ):
            continue
        first_row, _ = roi.bin_of(grid, span[roi.FIRST_I], span[roi.FIRST_J])
        last_row, _ = roi.bin_of(grid, span[roi.END_I] - 1.0, span[roi.FIRST_J])
        share, end = roi.share(grid, zero), (int(last_row) + 1) * columns
        for first in range(int(first_row) * columns, end, _BINS):
            bins = minimum(end - first, _BINS)
            for channel in range(0, channels, _CHANNELS):
                block, image = minimum(channels - channel, _CHANNELS), plan.image * image_step + channel * channel_step
                if out_interleaved:
                    for cell in range(bins):
                        at = (k * cells + first + cell) * channels + channel
                        for c in range(block):
                            values[np.uint64(cell * block + c)] = gradient[np.uint64(at + c)]
                else:
                    at = (k * channels + channel) * cells + first
                    turn(gradient, at, cells, values, cast(0, block), block, block, bins)
                cursor = _cursor(first, columns, like)
                while cursor[_CELL] < first + bins:
                    count, cursor = _list(samples, taps, grid, span, cursor, first + bins, columns)
                    _weigh(samples, taps, weights, grid, shape, top, bottom, options)
                    _locate(taps, first, block, image, step)
                    scatter(values, share, block, target, (channel_step, step, shape[3] * step), (count, taps, weights))


def _repays_interleaving(shape: Shape, samples: float) -> bool:
    return shape[1] >= VECTOR and _READ_COST * samples > shape[0] * shape[2] * shape[3]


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
    shapes, (rows, columns), count = tuple(map(_SHAPE, maps)), size, len(boxes)
    plans = make_plans(shapes, boxes, index, levels, scales, canonical, rows, columns, how)
    shape, nearest = (count, maps[0].shape[1], rows, columns), how[RULE] <= sampling.NEAREST_ZERO
    out = new_maps(np.zeros if nearest else np.empty, shape, maps[0].dtype, interleaved)
    if not (count and shape[1]):
        return out
    items, memory, order = count * -(-rows * columns // _BINS), out.ravel("K"), order_of(plans, maps[0])
    kernel = compiled(_pick if nearest else _pool, *for_format(how[FMT]))
    for level, samples in enumerate(sample_counts(plans, len(maps), rows * columns, how[RATIO])):
        source, own = maps[level], shapes[level]
        source, woven = memory_of(reformatted(source, True) if _repays_interleaving(own, samples) else source)
        cost = (samples / items + 1) * (_SAMPLE_NS + _CHANNEL_NS * shape[1])
        parallel(kernel, items, cost, plans, order, level, source, own, woven, memory, shape, interleaved, how)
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
    plans = make_plans(shapes, boxes, index, levels, scales, canonical, rows, columns, how)
    (stored, woven), results = memory_of(gradient), []
    for level, samples in enumerate(sample_counts(plans, len(shapes), rows * columns, how[RATIO])):
        shape = shapes[level]
        along_channels = interleaved[level] or _repays_interleaving(shape, samples)
        sums = new_maps(np.zeros, shape, gradient.dtype, along_channels)
        if sums.size and samples:
            # A box that two bands share is weighed twice, so bands are as high as the threads allow.
            band = max(1, min(_MAX_BAND, images * shape[2] // (2 * get_num_threads())))
            items = -(-images * shape[2] // band)
            cost = samples / items * (_SAMPLE_NS + 2 * _CHANNEL_NS * channels)
            target, source = (sums.ravel("K"), shape, along_channels), (stored, gradient.shape, woven)
            spread = compiled(_spread, *for_format(how[FMT]))
            parallel(spread, items, cost, band, plans, order_of(plans, sums), level, *target, *source, how)
        results.append(sums if along_channels == interleaved[level] else reformatted(sums, False))
    return results


def mask_rois(
    boxes: np.ndarray, index: np.ndarray | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> np.ndarray:
    """Which of each box's (K, *size) samples lie on its image."""
    options = (fmt, sampling.NEAREST_ZERO, 1)
    plans = make_plans(((images, 1, height, width),), boxes, index, None, [1.0], [1.0, 1.0], size[0], size[1], options)
    mask = np.empty((len(boxes), *size), bool)
    parallel(
        compiled(_mark, *for_format(fmt)), len(boxes) * size[0], size[1] * _MARK_NS, plans, mask, height, width, fmt
    )
    return mask
