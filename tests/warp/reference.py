"""Warps in float64, on one (H, W, C) image at a time."""

import math

import numpy as np


def square(matrix):
    return np.vstack([matrix, [0, 0, 1]])[:3].astype(float)


def turn(degrees, scale=1.0, source=(0, 0), target=(0, 0)):
    """Clockwise about the point `source`, which goes to `target`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([linear, target - linear @ source])


def through(matrix, points):
    """(..., 2) points."""
    mapped = points @ square(matrix)[:, :2].T + square(matrix)[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def for_opencv(matrix):
    """OpenCV has the centres of pixels at whole numbers."""
    return (square([[1, 0, -0.5], [0, 1, -0.5]]) @ square(matrix) @ square([[1, 0, 0.5], [0, 1, 0.5]]))[: len(matrix)]


def warp(image, matrix, size, fill=0, nearest=False, samples=(1, 1)):
    padded = np.empty((image.shape[0] + 2, image.shape[1] + 2, image.shape[2]))
    padded[...], padded[1:-1, 1:-1] = fill, image

    def pixel(x, y):
        return padded[(y + 1).clip(0, len(padded) - 1).astype(int), (x + 1).clip(0, padded.shape[1] - 1).astype(int)]

    ys, xs = ((np.arange(side * count) + 0.5) / count for side, count in zip(size, samples, strict=True))
    x, y = np.moveaxis(through(np.linalg.inv(square(matrix)), np.stack(np.meshgrid(xs, ys), -1)), -1, 0)
    if nearest:
        return pixel(np.floor(x), np.floor(y))
    left, top, values = np.floor(x - 0.5), np.floor(y - 0.5), 0
    for column, row in (left, top), (left + 1, top), (left, top + 1), (left + 1, top + 1):
        values += ((1 - abs(x - 0.5 - column)) * (1 - abs(y - 0.5 - row)))[..., None] * pixel(column, row)
    return values.reshape(size[0], samples[0], size[1], samples[1], -1).mean((1, 3))


def canvas(four, fill=0):
    """Four images that meet at the centre of a square, and that centre."""
    half = max(max(image.shape[:2]) for image in four)
    whole = np.full((2 * half, 2 * half, four[0].shape[2]), fill, four[0].dtype)
    for k, image in enumerate(four):
        top, left = half - image.shape[0] * (k < 2), half - image.shape[1] * (k % 2 == 0)
        whole[top : top + image.shape[0], left : left + image.shape[1]] = image
    return whole, half


def clipped(polygon, size):
    """Sutherland and Hodgman."""
    points = list(polygon)
    for axis, sign, bound in (0, 1, 0), (1, 1, 0), (0, -1, size[1]), (1, -1, size[0]):
        kept = []
        for p, q in zip(points, points[1:] + points[:1], strict=True):
            a, b = sign * (p[axis] - bound), sign * (q[axis] - bound)
            kept += [p] * bool(a >= 0) + ([p + (q - p) * a / (a - b)] if a * b < 0 else [])
        points = kept
    return np.reshape(points, (-1, 2))


def area(polygon):
    x, y = polygon.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def visible(corners, matrix, size, output):
    return area(clipped(through(matrix, clipped(corners, size)), output)) / area(through(matrix, corners))
