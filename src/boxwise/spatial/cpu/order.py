"""Put boxes in an order in which every run of them lies close together.

The order follows Hilbert's curve through cells that are shaped like the typical box, so that long boxes lie side by
side. A cell that is left crowded, as when an outlier stretches the grid, gets a grid and a curve of its own.
The curve would leave a slanting road and come back to it far away, so the grid is sheared to lie along one.
A key holds a cell, or a group, in its high bits and the index of a box in its low ones: such keys sort in SIMD.
"""

import numpy as np

from boxwise.core.formats import CXCYWH, OBB, QUAD
from boxwise.core.threads import indivisible
from boxwise.geometry.boxes import INFINITY, extent_of
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import absolute, bits_of, divide, from_bits, maximum, minimum, wide
from boxwise.spatial.cpu.boxes import read_row
from boxwise.spatial.curve import descend

_CLUMP = 128  # boxes in one cell; fewer are as quick to test as to sort
_WORTH_SORTING = 512  # boxes in all; the NumPy calls of a sort cost as much as searching fewer
_SAMPLE = 64  # boxes that give the typical shape, and the direction of a road
_THIN = 1e-5  # a road's variance across, over that along
_BATCH = 256
_FAR = 1e300  # a centre beyond this counts as not finite, so that no span overflows
_ONE, _MOST_ASPECT = 127 << 23, 16 << 23  # as bits of a float32, which are a logarithm: 1, and a factor of 2¹⁶

_new_batch = on_stack(_BATCH)


def centre(boxes: np.ndarray, i: int, fmt: int) -> tuple[float, float]:
    left, top, right, bottom = extent_of(read_row(boxes, 0, i), CXCYWH if OBB <= fmt < QUAD else fmt)  # no need to turn
    return 0.5 * wide(left) + 0.5 * wide(right), 0.5 * wide(top) + 0.5 * wide(bottom)


def _sampled(keys: np.ndarray, k: int) -> int:
    """Key `k` of a sample that follows no period of the order."""
    return keys[(k * 0x9E3779B9 & 0xFFFFFFFF) * len(keys) >> 32]


def _shear(boxes: np.ndarray, keys: np.ndarray, index_mask: int, fmt: int) -> tuple[float, float]:
    """If the centres lie along one line, its slope against the nearer axis: x for each y, or y for each x. Else 0."""
    mean_x = mean_y = xx = xy = yy = count = wide(0.0)
    for k in range(_SAMPLE):
        x, y = centre(boxes, _sampled(keys, k) & index_mask, fmt)
        if absolute(x) < _FAR and absolute(y) < _FAR:  # Welford's update
            dx, dy, count = x - mean_x, y - mean_y, count + 1.0
            mean_x, mean_y = mean_x + dx / count, mean_y + dy / count
            xx, xy, yy = xx + dx * (x - mean_x), xy + dx * (y - mean_y), yy + dy * (y - mean_y)
    along = maximum(xx, yy)
    slope = divide(xy, along) if xx * yy - xy * xy < _THIN * along * along < INFINITY else 0.0
    return (slope, 0.0) if yy > xx else (0.0, slope)


def _on_grid(boxes: np.ndarray, i: int, fmt: int, shear: tuple[float, float]) -> tuple[float, float]:
    (x, y), (x_per_y, y_per_x) = centre(boxes, i, fmt), shear
    return x - x_per_y * y, y - y_per_x * x


def _typical_aspect(boxes: np.ndarray, keys: np.ndarray, index_mask: int, fmt: int) -> float:
    """Roughly the geometric mean of width / height."""
    total, count = 0.0, 0
    for k in range(_SAMPLE):
        left, top, right, bottom = extent_of(read_row(boxes, 0, _sampled(keys, k) & index_mask), fmt)
        aspect = divide(wide(right - left), bottom - top)
        if 0.0 < aspect < INFINITY:
            total += minimum(maximum(bits_of(aspect) - _ONE, -_MOST_ASPECT), _MOST_ASPECT)
            count += 1
    return from_bits(_ONE + total / maximum(count, 1))


def _curve_keys(boxes: np.ndarray, keys: np.ndarray, fmt: int, index_bits: int, levels: int) -> bool:
    """Lay a grid of 2 ** `levels` cells a side over the boxes of `keys`, and write their cells to them.

    Returns False, and does nothing, if their centres coincide.
    """
    index_mask, last_cell = (1 << index_bits) - 1, wide((1 << levels) - 1)
    shear = _shear(boxes, keys, index_mask, fmt)
    left = top = wide(INFINITY)
    right = bottom = -left
    for k in range(len(keys)):
        x, y = _on_grid(boxes, keys[k] & index_mask, fmt, shear)
        if absolute(x) < _FAR and absolute(y) < _FAR:
            left, top, right, bottom = minimum(x, left), minimum(y, top), maximum(x, right), maximum(y, bottom)
    if not (left < right or top < bottom):
        return False
    aspect = _typical_aspect(boxes, keys, index_mask, fmt)
    across = divide(last_cell, maximum(right - left, (bottom - top) * aspect))
    columns, rows, distances = _new_batch(0), _new_batch(0), _new_batch(0)
    for first in range(0, len(keys), _BATCH):
        own, count = keys[first:], minimum(len(keys) - first, _BATCH)
        for k in range(count):
            x, y = _on_grid(boxes, own[k] & index_mask, fmt, shear)
            columns[k] = minimum(maximum((x - left) * across, 0.0), last_cell)  # NaN becomes 0
            rows[k], distances[k] = minimum(maximum((y - top) * across * aspect, 0.0), last_cell), 0
        for level in range(levels - 1, -1, -1):
            for k in range(count):
                columns[k], rows[k], distances[k] = descend(columns[k], rows[k], distances[k], level)
        for k in range(count):
            own[k] = distances[k] << index_bits | own[k] & index_mask
    return True


def _clumps(keys: np.ndarray, index_bits: int) -> list[np.ndarray]:
    """Of sorted keys, the runs that share their high bits: all of twice _CLUMP or more, and none of fewer than that."""
    cells = keys[::_CLUMP] >> index_bits
    repeated = cells[1:][cells[1:] == cells[:-1]]
    if not len(repeated):
        return []
    firsts = repeated[np.diff(repeated, prepend=-1) > 0] << index_bits
    starts, stops = keys.searchsorted(firsts), keys.searchsorted(firsts | (1 << index_bits) - 1, "right")
    return [keys[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def _arrange(
    boxes: np.ndarray, groups: np.ndarray | None, fmt: int, among: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    keys, index_bits = np.arange(boxes.shape[1]) if among is None else among.copy(), boxes.shape[1].bit_length()
    count, edges = len(keys), np.array([0, len(keys)])
    waiting = [keys] if count > _WORTH_SORTING else []
    if groups is not None and count:
        groups = groups if among is None else groups[among]
        lowest = groups.min()
        fit = int(groups.max()) - int(lowest) < 1 << 63 - index_bits
        keys |= (groups - lowest if fit else np.unique(groups, return_inverse=True)[1]) << index_bits
        keys.sort()
        edges = np.concatenate([edges[:1], np.flatnonzero(keys[1:] ^ keys[:-1] >= 1 << index_bits) + 1, edges[1:]])
        waiting = _clumps(keys, index_bits)
    while waiting:
        run = waiting.pop()
        levels = min(len(run).bit_length() - 2, (63 - index_bits) // 2)  # enough for boxes in single file
        if compiled(_curve_keys)(boxes, run, fmt, index_bits, levels):
            run.sort()
            waiting += [clump for clump in _clumps(run, index_bits) if len(clump) < len(run)]
    keys &= (1 << index_bits) - 1
    return keys, edges


def grouped_order(
    boxes: np.ndarray, groups: np.ndarray | None, fmt: int, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Order (N, D) boxes by rising group, then in space. Returns their indices, and the edges between groups.

    If `among` is given, only the boxes of those indices take part.
    """
    return indivisible(_arrange, 50 * len(boxes), boxes[None], groups, fmt, among)


def spatial_order(boxes: np.ndarray, fmt: int) -> np.ndarray:
    return grouped_order(boxes, None, fmt)[0]
