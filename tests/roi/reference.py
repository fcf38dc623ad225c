"""RoI sampling in float64, one sample and one pixel at a time.

Each function returns a matrix from the pixels of one image to the cells of one box. A box is cx, cy, w, h, radians.
"""

import math

import numpy as np


def _point(box, down, across):
    """The y and x at these shares of the box's height and width."""
    cx, cy, w, h, angle = map(float, box)
    u, v = (across - 0.5) * w, (down - 0.5) * h
    return cy + u * math.sin(angle) + v * math.cos(angle), cx + u * math.cos(angle) - v * math.sin(angle)


def _bilinear(y, x):
    a, b = math.floor(y), math.floor(x)
    f, g = y - a, x - b
    return [(a, b, (1 - f) * (1 - g)), (a, b + 1, (1 - f) * g), (a + 1, b, f * (1 - g)), (a + 1, b + 1, f * g)]


def sample_matrix(box, size, height, width, interpolation="bilinear", padding="border"):
    matrix = np.zeros((*size, height, width))
    for i, j in np.ndindex(*size):
        y, x = _point(box, (i + 0.5) / size[0], (j + 0.5) / size[1])
        nearest = [(math.floor(y), math.floor(x), 1.0)]
        for a, b, weight in nearest if interpolation == "nearest" else _bilinear(y - 0.5, x - 0.5):
            if padding == "border" or (0 <= a < height and 0 <= b < width):
                matrix[i, j, min(max(a, 0), height - 1), min(max(b, 0), width - 1)] += weight
    return matrix


def sample_mask(box, size, height, width):
    mask = np.zeros(size, bool)
    for i, j in np.ndindex(*size):
        y, x = _point(box, (i + 0.5) / size[0], (j + 0.5) / size[1])
        mask[i, j] = 0 <= y < height and 0 <= x < width
    return mask


def align_matrix(box, size, height, width, scale=1.0, sampling_ratio=0, aligned=True):
    cx, cy, w, h = (float(length) * scale for length in box[:4])
    box = (cx, cy, w, h, box[4])
    grown_w, grown_h = (w, h) if aligned else (max(w, 1), max(h, 1))
    down, across = (
        sampling_ratio or math.ceil(side / bins) for side, bins in zip((grown_h, grown_w), size, strict=True)
    )
    matrix = np.zeros((*size, height, width))
    for i, j in np.ndindex(size[0] * down, size[1] * across):
        y, x = _point(box, (i + 0.5) / (size[0] * down) * grown_h / h, (j + 0.5) / (size[1] * across) * grown_w / w)
        y, x = y - 0.5 * aligned, x - 0.5 * aligned
        if -1 <= y <= height and -1 <= x <= width:
            for a, b, weight in _bilinear(y, x):
                pixel = min(max(a, 0), height - 1), min(max(b, 0), width - 1)
                matrix[i // down, j // across, *pixel] += weight / (down * across)
    return matrix


def forward(matrices, maps, index):
    """(N, C, H, W) to (K, C, h, w)."""
    return np.stack([np.einsum("ijyx,cyx->cij", m, maps[n]) for m, n in zip(matrices, index, strict=True)])


def backward(matrices, gradient, index, shape):
    total = np.zeros(shape)
    for matrix, part, n in zip(matrices, gradient, index, strict=True):
        total[n] += np.einsum("ijyx,cij->cyx", matrix, part)
    return total
