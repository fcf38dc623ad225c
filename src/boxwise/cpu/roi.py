"""Sample RoIs, and spread their gradients.

Each bin's pixels and weights are listed once, and the list is then run along the channels. Maps are (N, C, H, W) in
either memory format: `interleaved` with the channels innermost, or else planar.
"""

import functools
from typing import Any

import numpy as np

from boxwise.core.strides import is_interleaved
from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.primitives import on_stack
from boxwise.cpu.rows import read_row
from boxwise.formulas import roi
from boxwise.formulas.boxes import is_finite
from boxwise.formulas.overlap import apart
from boxwise.formulas.primitives import Real, fma, like
from boxwise.formulas.roi import Grid, Span

Shape = tuple[int, int, int, int]
Options = tuple[int, int, int]
"""The format of the boxes, the rule of sampling and the sampling ratio."""

_CHANNELS = 256  # at a time
_TAPS = 64  # listed at a time
_TILE = 32
_VECTOR = 8  # fewer channels than this do not repay a loop along them
_PLAN_NS, _SAMPLE_NS, _CHANNEL_NS, _MOVE_NS = 50, 20, 0.5, 1.0
_NONE = np.empty(0, np.int64)

_channel_row, _tap_list, _tile = on_stack(_CHANNELS), on_stack(_TAPS), on_stack(_TILE, _TILE)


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


def _strides(shape: Shape, interleaved: bool) -> tuple[int, int, int]:
    """Steps from image to image, channel to channel and pixel to pixel."""
    pixels = shape[2] * shape[3]
    return shape[1] * pixels, 1 if interleaved else pixels, shape[1] if interleaved else 1


def _list_taps(
    pixels: np.ndarray, weights: np.ndarray, grid: Grid, span: Span, i: Real, j: Real,
    shape: Shape, top: int, bottom: int, options: Options,
) -> tuple[int, Real, Real]:  # fmt: skip
    """List what a span reads between two rows of pixels, from sample (i, j) on. Returns the count and next sample."""
    count, height, width = 0, like(shape[2], i), like(shape[3], i)
    while i < span[1] and j < span[3] and count <= _TAPS - 4:
        y, x = roi.position(grid, i, j, options[0])
        down, across = roi.taps(y, height, options[1], weights[0]), roi.taps(x, width, options[1], weights[0])
        for tap in range(4):
            row = int(down[0]) + tap // 2
            weight = (down[2] if tap // 2 else down[1]) * (across[2] if tap % 2 else across[1])
            pixels[count], weights[count] = row * shape[3] + int(across[0]) + tap % 2, weight
            count += (weight != 0.0) & (row >= top) & (row < bottom)
        j += 1.0
        if j >= span[3]:
            i, j = i + 1.0, span[2]
    return count, i if j < span[3] else span[1], j


def _add_pixels(
    sums: np.ndarray, source: np.ndarray, pixels: np.ndarray, weights: np.ndarray, count: int, strides: tuple[int, ...]
) -> None:
    _, channel_step, step = strides
    if channel_step != 1 or len(sums) < _VECTOR:
        for c in range(len(sums)):
            total = sums[c]
            for tap in range(count):
                total = fma(weights[tap], source[np.uint64(pixels[tap] * step + c * channel_step)], total)
            sums[c] = total
        return
    for tap in range(0, count - 3, 4):
        p, q = source[pixels[tap] * step :], source[pixels[tap + 1] * step :]
        r, s = source[pixels[tap + 2] * step :], source[pixels[tap + 3] * step :]
        of_p, of_q, of_r, of_s = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        for c in range(len(sums)):
            sums[c] = fma(of_s, s[c], fma(of_r, r[c], fma(of_q, q[c], fma(of_p, p[c], sums[c]))))
    for tap in range(count - count % 4, count):
        p, of_p = source[pixels[tap] * step :], weights[tap]
        for c in range(len(sums)):
            sums[c] = fma(of_p, p[c], sums[c])


def _pool(
    start: int, stop: int, plans: np.ndarray, level: int, source: np.ndarray, shape: Shape, interleaved: bool,
    out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Average the bins of some rows, counted through all RoIs."""
    zero = like(0.0, out[0])
    buffer, pixels, weights = _channel_row(zero), _tap_list(0), _tap_list(zero)
    strides, (roi_step, channel_step, bin_step) = _strides(shape, interleaved), _strides(out_shape, out_interleaved)
    _, channels, rows, columns = out_shape
    for item in range(start, stop):
        k, row = divmod(item, rows)
        if plans[k].level != level:
            continue
        grid, span = _grid(plans[k]), _span(plans[k])
        share = roi.share(grid, zero)
        for first in range(0, channels, _CHANNELS):
            sums, image = buffer[: channels - first], source[plans[k].image * strides[0] + first * strides[1] :]
            for column in range(columns):
                part = roi.in_bin(span, grid, like(row, span[0]), like(column, span[0]))
                for c in range(len(sums)):
                    sums[c] = zero
                i, j = part[0], part[2]
                while i < part[1]:
                    count, i, j = _list_taps(pixels, weights, grid, part, i, j, shape, 0, shape[2], options)
                    _add_pixels(sums, image, pixels, weights, count, strides)
                at = k * roi_step + first * channel_step + (row * columns + column) * bin_step
                for c in range(len(sums)):
                    out[np.uint64(at + c * channel_step)] = sums[c] * share


def _pick(
    start: int, stop: int, plans: np.ndarray, level: int, source: np.ndarray, shape: Shape, interleaved: bool,
    out: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Like `_pool`, copying the nearest pixel of any type."""
    strides, (roi_step, channel_step, bin_step) = _strides(shape, interleaved), _strides(out_shape, out_interleaved)
    _, channels, rows, columns = out_shape
    for item in range(start, stop):
        k, row = divmod(item, rows)
        grid, span = _grid(plans[k]), _span(plans[k])
        for column in range(columns):
            y, x = roi.position(grid, like(row, span[0]), like(column, span[0]), options[0])
            down, across = roi.taps(y, like(shape[2], y), options[1], y), roi.taps(x, like(shape[3], x), options[1], x)
            found = span[0] < span[1] and down[1] * across[1] != 0.0
            pixel = plans[k].image * strides[0] + (int(down[0]) * shape[3] + int(across[0])) * strides[2]
            at = k * roi_step + (row * columns + column) * bin_step
            for c in range(channels):
                out[np.uint64(at + c * channel_step)] = source[np.uint64(pixel + c * strides[1])] if found else False


def _mark(start: int, stop: int, plans: np.ndarray, mask: np.ndarray, height: int, width: int, fmt: int) -> None:
    for item in range(start, stop):
        k, row = divmod(item, mask.shape[1])
        grid, span = _grid(plans[k]), _span(plans[k])
        for column in range(mask.shape[2]):
            y, x = roi.position(grid, like(row, span[0]), like(column, span[0]), fmt)
            mask[k, row, column] = (span[0] < span[1]) & roi.within(y, like(height, y)) & roi.within(x, like(width, x))


def _add_to_pixels(
    values: np.ndarray, image: np.ndarray, pixels: np.ndarray, weights: np.ndarray, count: int, strides: tuple[int, ...]
) -> None:
    _, channel_step, step = strides
    for tap in range(count):
        pixel, weight = image[pixels[tap] * step :], weights[tap]
        if channel_step == 1:
            for c in range(len(values)):
                pixel[c] = fma(weight, values[c], pixel[c])
        else:
            for c in range(len(values)):
                at = np.uint64(c * channel_step)
                pixel[at] = fma(weight, values[c], pixel[at])


def _spread(
    start: int, stop: int, plans: np.ndarray, level: int, target: np.ndarray, shape: Shape, interleaved: bool,
    gradient: np.ndarray, out_shape: Shape, out_interleaved: bool, options: Options,
) -> None:  # fmt: skip
    """Add to some rows of pixels, counted through all images. A pixel's terms come in one order, whoever owns it."""
    zero = like(0.0, gradient[0])
    buffer, pixels, weights = _channel_row(zero), _tap_list(0), _tap_list(zero)
    strides, (roi_step, channel_step, bin_step) = _strides(shape, interleaved), _strides(out_shape, out_interleaved)
    _, channels, height, width = shape
    for k in range(len(plans)):
        plan = plans[k]
        top, bottom = max(start - plan.image * height, 0), min(stop - plan.image * height, height)
        if plan.level != level or top >= bottom:
            continue
        grid = _grid(plan)
        model, share = grid[0], roi.share(grid, zero)
        band = like(0.0, model), like(top, model), like(width, model), like(bottom, model)
        window = roi.catchment(band, like(height, model), like(width, model), options[1])
        span = roi.narrowed(_span(plan), grid, window)
        if apart(roi.envelope(grid), window) or span[0] >= span[1] or span[2] >= span[3]:
            continue
        bins = roi.bins_of(span, grid)
        for first in range(0, channels, _CHANNELS):
            values, image = buffer[: channels - first], target[plan.image * strides[0] + first * strides[1] :]
            for row in range(int(bins[0]), int(bins[1])):
                for column in range(int(bins[2]), int(bins[3])):
                    part = roi.in_bin(span, grid, like(row, model), like(column, model))
                    at = k * roi_step + first * channel_step + (row * out_shape[3] + column) * bin_step
                    i, j = part[0], part[2]
                    while i < part[1]:
                        count, i, j = _list_taps(pixels, weights, grid, part, i, j, shape, top, bottom, options)
                        for c in range(len(values) if count else 0):
                            values[c] = gradient[np.uint64(at + c * channel_step)] * share
                        _add_to_pixels(values, image, pixels, weights, count, strides)


def _transpose(start: int, stop: int, source: np.ndarray, target: np.ndarray) -> None:
    """Turn some tiles of (N, A, B) into (N, B, A). Rows a power of two apart evict each other, hence the buffer."""
    tile = _tile(source[0, 0, 0])
    down, across = -(-source.shape[1] // _TILE), -(-source.shape[2] // _TILE)
    for item in range(start, stop):
        image, place = divmod(item, down * across)
        a, b = (place % down, place // down) if down < across else (place // across, place % across)
        a, b = a * _TILE, b * _TILE
        rows, columns = min(source.shape[1] - a, _TILE), min(source.shape[2] - b, _TILE)
        for i in range(rows):
            line = source[image, a + i, b:]
            for j in range(columns):
                tile[i, j] = line[j]
        for j in range(columns):
            line = target[image, b + j, a:]
            for i in range(rows):
                line[i] = tile[i, j]


def _new(allocate: Any, shape: Shape, dtype: np.dtype, interleaved: bool) -> np.ndarray:
    if interleaved:
        return allocate((shape[0], shape[2], shape[3], shape[1]), dtype).transpose(0, 3, 1, 2)
    return allocate(shape, dtype)


def _stored(maps: np.ndarray) -> tuple[np.ndarray, Shape, bool]:
    """Maps as the kernels take them: their memory, their shape, and whether they are interleaved."""
    if is_interleaved(maps):
        return maps.transpose(0, 2, 3, 1).ravel(), maps.shape, True
    return maps.ravel(), maps.shape, False


def _reformatted(maps: np.ndarray, interleaved: bool) -> np.ndarray:
    if is_interleaved(maps, interleaved) == interleaved or not maps.size:
        return maps
    memory, shape, _ = _stored(maps)
    result = _new(np.empty, shape, maps.dtype, interleaved)
    a, b = (shape[1], shape[2] * shape[3]) if interleaved else (shape[2] * shape[3], shape[1])
    tiles = len(maps) * -(-a // _TILE) * -(-b // _TILE)
    arguments = memory.reshape(-1, a, b), result.ravel("K").reshape(-1, b, a)
    parallel(compiled(_transpose), tiles, _TILE * _TILE * _MOVE_NS, *arguments)
    return result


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
    out = _new(np.empty, shape, maps[0].dtype, interleaved)
    if not out.size:
        return out
    nearest, items, memory = how[1] <= roi.NEAREST_ZERO, len(boxes) * size[0], out.ravel("K")
    for level, source in enumerate(maps):
        samples = _samples(plans, level, len(maps), size[0] * size[1], how[2])
        if _repays_interleaving(source.shape, samples):
            source = _reformatted(source, True)
        cost = (samples / items + size[1]) * (_SAMPLE_NS + _CHANNEL_NS * shape[1])
        kernel = compiled(_pick if nearest else _pool)
        parallel(kernel, items, cost, plans, level, *_stored(source), memory, shape, interleaved, how)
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
    stored, results = _stored(gradient), []
    for level, shape in enumerate(shapes):
        samples = _samples(plans, level, len(shapes), rows * columns, how[2])
        along_channels = interleaved[level] or _repays_interleaving(shape, samples)
        sums = _new(np.zeros, shape, gradient.dtype, along_channels)
        if sums.size and samples:
            items = images * shape[2]
            cost = samples / items * (_SAMPLE_NS + 2 * _CHANNEL_NS * channels)
            parallel(compiled(_spread), items, cost, plans, level, sums.ravel("K"), shape, along_channels, *stored, how)
        results.append(sums if along_channels == interleaved[level] else _reformatted(sums, False))
    return results


def mask_rois(
    boxes: np.ndarray, index: np.ndarray | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> np.ndarray:
    """Which of each box's (K, *size) samples lie on its image."""
    options = (fmt, roi.NEAREST_ZERO, 1)
    plans = _plans(((images, 1, height, width),), boxes, index, None, [1.0], [1.0, 1.0], size, options)
    mask = np.empty((len(boxes), *size), bool)
    parallel(compiled(_mark), len(boxes) * size[0], size[1] * _MOVE_NS, plans, mask, height, width, fmt)
    return mask
