"""Warp images a cell at a time, so that a turned source stays in the cache."""

import numpy as np

from boxwise.geometry.sampling import NEAREST_ZERO
from boxwise.ops.warp import cpu_strips as strips
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu_cells import BIAS, FILL, GAIN, Place, Sources, Target, plan_of, stored, touches_rows
from boxwise.ops.warp.cpu_strips import ROWS, STRIP
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.runtime.numba.memory import address_of, copy_bytes, poke
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, cast, divide, minimum

_STRIPS = CELL // ROWS
_FEW_SAMPLES = 4.0  # with more to a pixel, it pays to ask which strips of a cell are all fill

_cell_values, _cell_cover = on_stack(_STRIPS, CHANNELS, STRIP), on_stack(_STRIPS, STRIP)
_values, _line, _woven = on_stack(CHANNELS, STRIP), on_stack(STRIP), on_stack(3 * STRIP)


def _place(target: Target, item: int) -> Place:
    down, across = (target[6] + CELL - 1) // CELL, (target[7] + CELL - 1) // CELL
    return item // (down * across), item // across % down * CELL, item % across * CELL


def _strips(target: Target, place: Place) -> int:
    return minimum((target[6] - place[1] + ROWS - 1) // ROWS, _STRIPS)


def _write(target: Target, place: Place, strip: int, values: np.ndarray) -> None:
    """Store a strip, by whole rows where the output is planar or has three channels."""
    address, image_step, channel_step, row_step, step, channels, height, width = target
    top, itemsize = place[1] + strip * ROWS, values.itemsize
    start = address + place[0] * image_step + top * row_step + place[2] * step
    rows, columns = minimum(height - top, ROWS), minimum(width - place[2], CELL)
    if step == itemsize:
        for c in range(channels):
            for i in range(rows):
                origin = address_of(values) + (c * STRIP + i * CELL) * step
                copy_bytes(start + c * channel_step + i * row_step, origin, columns * step)
    elif step == 3 * itemsize:
        woven = _woven(values[0, 0])
        for s in range(STRIP):
            woven[3 * s], woven[3 * s + 1], woven[3 * s + 2] = values[0, s], values[1, s], values[2, s]
        for i in range(rows):
            copy_bytes(start + i * row_step, address_of(woven) + i * CELL * step, columns * step)
    else:
        for c in range(channels):
            for i in range(rows):
                for j in range(columns):
                    poke(start + c * channel_step + i * row_step + j * step, values[c, i * CELL + j])


def _finish(
    values: np.ndarray, sums: np.ndarray, cover: np.ndarray, covered: bool, samples: Real, colors: np.ndarray,
    bounds: tuple[float, float],
) -> None:  # fmt: skip
    low, high, share = cast(bounds[0], samples), cast(bounds[1], samples), divide(1.0, samples)
    for c in range(colors.shape[1]):
        fill, gain, bias = colors[FILL, c], colors[GAIN, c], colors[BIAS, c]
        for s in range(STRIP):
            value = sums[c, s] * share
            value = value if covered else pixels.with_fill(value, cover[s] * share, fill)
            values[c, s] = stored(value, gain, bias, low, high)


def blend(
    start: int, stop: int, target: Target, sources: Sources, rule: int, colors: np.ndarray,
    bounds: tuple[float, float], pixel: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    """Fill some cells. The source and the output have the types of `pixel` and `result`."""
    zero, channels = cast(0.0, colors[0, 0]), colors.shape[1]
    sums, cover, offsets, weights = _cell_values(zero), _cell_cover(zero), _line(0), _values(zero)
    values, blank = _values(result[0]), False
    for item in range(start, stop):
        place, samples, covered = _place(target, item), zero, False
        for member in range(sources[4]):
            source, mapping, touches, inside, down, across = plan_of(target, sources, place, member, zero)
            inside = inside and rule != NEAREST_ZERO
            for k in range(_strips(target, place) if touches else 0):
                if samples == 0.0:
                    _clear(sums[k], cover[k], channels)
                if down * across > _FEW_SAMPLES and not touches_rows(sources, place, member, place[1] + k * ROWS, ROWS):
                    continue
                top, left = cast(place[1] + k * ROWS, zero), cast(place[2], zero)
                for p in range(int(down)):
                    for q in range(int(across)):
                        dy, dx = pixels.sample_offset(cast(p, zero), down), pixels.sample_offset(cast(q, zero), across)
                        strips.weigh(offsets, weights, cover[k], source, mapping, (top, left, dy, dx), rule, inside)
                        strips.add(sums[k], offsets, weights, source, channels, pixel[0])
                strips.fetch_ahead(offsets, source, mapping, channels)
            if touches:
                samples, covered = down * across, covered or inside
        for k in range(_strips(target, place)):
            if samples > 0.0 or not blank:  # or else the last strip was all fill too
                blank = samples == 0.0
                if blank:
                    _clear(sums[k], cover[k], channels)
                _finish(values, sums[k], cover[k], covered, cast(1.0, zero) if blank else samples, colors, bounds)
            _write(target, place, k, values)


def _clear(sums: np.ndarray, cover: np.ndarray, channels: int) -> None:
    for s in range(STRIP):
        cover[s] = 0.0
    for c in range(channels):
        for s in range(STRIP):
            sums[c, s] = 0.0


def copy(start: int, stop: int, target: Target, sources: Sources, fills: np.ndarray, like: np.ndarray) -> None:
    """Fill some cells with the bits of the nearest pixels. Positions have the precision of `like`."""
    values, offsets, zero, half = _cell_values(fills[0]), _line(0), cast(0.0, like[0]), cast(0.5, like[0])
    for item in range(start, stop):
        place = _place(target, item)
        for k in range(_strips(target, place)):
            for c in range(len(fills)):
                for s in range(STRIP):
                    values[k, c, s] = fills[c]
        for member in range(sources[4]):
            source, mapping, touches, _, _, _ = plan_of(target, sources, place, member, zero)
            for k in range(_strips(target, place) if touches else 0):
                strip = cast(place[1] + k * ROWS, zero), cast(place[2], zero), half, half
                strips.pick(values[k], offsets, source, mapping, strip, len(fills))
        for k in range(_strips(target, place)):
            _write(target, place, k, values[k])
