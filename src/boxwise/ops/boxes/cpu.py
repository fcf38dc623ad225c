"""Apply a formula to each row."""

import functools
from types import FunctionType

import numpy as np

from boxwise.core.threads import parallel
from boxwise.ops.boxes.formula import Numbers
from boxwise.ops.boxes.rows import FORMULAS, formula, row_counts
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import maximum, minimum
from boxwise.spatial.cpu.boxes import put_row, read_row, row_at, write_row

_ROW_NS = 15
_MANY = 1 << 15  # rows; so many get a kernel that is compiled for their very options and widths, and runs in SIMD
_RUN = 64  # rows; so few that memory fetches the next ones while these are computed
_new_columns = on_stack(8, _RUN)
_SETTINGS: tuple[tuple[int, ...], int, int, int] = (0,), 0, 0, 0
_NO_SIZES = {np.dtype(kind): np.zeros((1, 2), kind) for kind in (np.float32, np.float64)}


def _map(
    start: int, stop: int, rows: np.ndarray, anchors: np.ndarray, sizes: np.ndarray, out: np.ndarray,
    repeats: int, numbers: Numbers, options: tuple[int, ...],
) -> None:  # fmt: skip
    count = rows.shape[1]
    for image in range(start // count, (stop - 1) // count + 1):
        size = sizes[image if len(sizes) > 1 else 0]
        first, last = maximum(start - image * count, 0), minimum(stop - image * count, count)
        for i in range(first, last):
            anchor = read_row(anchors, image if len(anchors) > 1 else 0, i if repeats == 1 else i // repeats)
            result = formula(read_row(rows, image, i), anchor, (size[0], size[1]), numbers, *options)
            write_row(out, image, i, result)


def _settings() -> tuple[tuple[int, ...], int, int, int]:
    """The options, and the widths of a row, an anchor and a result. A kernel gets one of `_fixed` in this place."""
    return _SETTINGS


@functools.cache
def _fixed(options: tuple[int, ...], *widths: int) -> FunctionType:
    scope = {"__name__": __name__, "_SETTINGS": (options, *widths)}
    return FunctionType(_settings.__code__, scope, "_".join(map(str, ("settings", *options, *widths))))


def _to_columns(flat: np.ndarray, first: int, count: int, width: int, columns: np.ndarray) -> None:
    for i in range(count):
        for column in range(width):
            columns[column, np.uint64(i)] = flat[np.uint64((first + i) * width + column)]


def _map_many(
    start: int, stop: int, rows: np.ndarray, anchors: np.ndarray, sizes: np.ndarray, out: np.ndarray, numbers: Numbers
) -> None:
    """Each array has one line an image, and each row its own anchor. The formula meets them as columns."""
    options, row_width, anchor_width, width = _settings()
    given, bases, made = _new_columns(rows[0, 0]), _new_columns(rows[0, 0]), _new_columns(rows[0, 0])
    count = rows.shape[1] // row_width
    while start < stop:
        image, first = start // count, start % count
        run, own = minimum(minimum(stop - start, count - first), _RUN), sizes[image if len(sizes) > 1 else 0]
        size, target = (own[0], own[1]), out[image]
        _to_columns(rows[image], first, run, row_width, given)
        _to_columns(anchors[image if len(anchors) > 1 else 0], first, run, anchor_width, bases)
        for i in range(run):
            row = formula(row_at(given, i, row_width), row_at(bases, i, anchor_width), size, numbers, *options)
            put_row(made, i, row)
        for i in range(run):
            for column in range(width):
                target[np.uint64((first + i) * width + column)] = made[column, np.uint64(i)]
        start += run


def map_rows(
    rows: np.ndarray, anchors: np.ndarray | None, sizes: np.ndarray | None,
    name: str, row_width: int, width: int, size: list[float], numbers: list[float], options: list[int],
) -> np.ndarray:  # fmt: skip
    """Apply the formula `name` to (B, ..., K · row_width) rows, giving (B, ..., K · width).

    `anchors` have the same leading axes, or all but the first; each serves K rows. `sizes` are (B, 2), or (1, 2) for
    rows of one or two axes; without them, `size` serves all.
    """
    shape, dtype = rows.shape, rows.dtype
    batch, count, repeats = row_counts(shape, row_width)
    out = np.empty((*shape[:-1], repeats * width), dtype)
    if not (batch and count):
        return out
    if anchors is None:  # the formula ignores them, but the kernel reads one for each row
        anchors = rows
    if sizes is None:
        sizes = np.array([size], dtype) if size[0] or size[1] else _NO_SIZES[dtype]
    if batch * count >= _MANY and repeats == 1:
        fixed = _fixed(tuple(options), row_width, anchors.shape[-1], width)
        kernel = compiled(_map_many, (formula, FORMULAS[name]), (_settings, fixed))
        lines = rows.reshape(batch, -1), anchors.reshape(-1, count * anchors.shape[-1]), sizes, out.reshape(batch, -1)
        parallel(kernel, batch * count, _ROW_NS, *lines, tuple(numbers))
        return out
    if len(shape) == 2 and repeats == 1:
        arrays = rows[None], anchors[None], sizes, out[None]
    else:
        anchors = anchors.reshape(-1, count // repeats, anchors.shape[-1])
        arrays = rows.reshape(batch, count, row_width), anchors, sizes, out.reshape(batch, count, width)
    kernel = compiled(_map, (formula, FORMULAS[name]))
    parallel(kernel, batch * count, _ROW_NS, *arrays, repeats, tuple(numbers), tuple(options))
    return out
