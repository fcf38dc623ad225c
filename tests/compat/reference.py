"""mmcv's operators one element at a time, in float64. Those on tensors are differentiated by autograd."""

import math
from fractions import Fraction

import numpy as np
import torch

from tests.iou import reference as overlap


def focal_loss(logits, classes, gamma, alpha, weight=None):
    losses = torch.zeros_like(logits)
    for n, c in np.ndindex(*logits.shape):
        p = 1 / (1 + torch.exp(-logits[n, c]))
        loss = -alpha * (1 - p) ** gamma * p.log() if classes[n] == c else (alpha - 1) * p**gamma * (1 - p).log()
        losses[n, c] = loss * (weight[classes[n]] if weight is not None and 0 <= classes[n] < len(weight) else 1)
    return losses


def _sample(planes, y, x, clamped=False):
    """A bilinear sample of (C, H, W) planes, with zeros round them or with their border."""
    _, height, width = planes.shape
    top, left, total = math.floor(y.item()), math.floor(x.item()), planes.new_zeros(len(planes))
    for row, down in (top, top + 1 - y), (top + 1, y - top):
        for column, across in (left, left + 1 - x), (left + 1, x - left):
            if clamped or (0 <= row < height and 0 <= column < width):
                total = total + down * across * planes[:, np.clip(row, 0, height - 1), np.clip(column, 0, width - 1)]
    return total


def deform_conv(maps, offset, mask, weight, stride, padding, dilation, groups, deform_groups):
    (images, channels, height, width), (filters, _, kh, kw) = maps.shape, weight.shape
    result = maps.new_zeros(images, filters, *offset.shape[2:])
    for n, row, column, i, j in np.ndindex(images, *offset.shape[2:], kh, kw):
        taps = []
        for group, planes in enumerate(maps[n].chunk(deform_groups)):
            tap = (group * kh + i) * kw + j
            y = row * stride[0] - padding[0] + i * dilation[0] + offset[n, 2 * tap, row, column]
            x = column * stride[1] - padding[1] + j * dilation[1] + offset[n, 2 * tap + 1, row, column]
            sample = _sample(planes, y, x) if -1 < y < height and -1 < x < width else planes.new_zeros(len(planes))
            taps.append(sample * (1 if mask is None else mask[n, tap, row, column]))
        seen = torch.cat(taps).reshape(groups, channels // groups).repeat_interleave(filters // groups, 0)
        result[n, :, row, column] += (weight[:, :, i, j] * seen).sum(1)
    return result


def rotated_filters(filters, indices):
    (count, channels, orientations, kh, kw), turns = filters.shape, indices.shape[3]
    result = filters.new_zeros(count * turns, channels * orientations, kh, kw)
    for n, c, o, i, j, turn in np.ndindex(*filters.shape, turns):
        to_o, to_i, to_j = np.unravel_index(int(indices[o, i, j, turn]) - 1, (orientations, kh, kw))
        result[n * turns + turn, c * orientations + to_o, to_i, to_j] = filters[n, c, o, i, j]
    return result


def feature_align(maps, boxes, scale, points):
    images, _, height, width = maps.shape
    result = maps.clone()
    for n, row, column in np.ndindex(images, height, width):
        y, x, w, h = boxes[n, row, column, :4].numpy() * scale
        heading = np.exp(1j * boxes[n, row, column, 4].item())
        for spot in [0, w + 1j * h, w - 1j * h, -w + 1j * h, -w - 1j * h][:points]:
            spot = x + 1j * y + heading * spot / 2
            if -1 <= spot.imag <= height and -1 <= spot.real <= width:
                result[n, :, row, column] += _sample(maps[n], spot.imag, spot.real, clamped=True)
    return result


def roi_pool(maps, rois, size, scale):
    result = maps.new_zeros(len(rois), maps.shape[1], *size)
    for k, i, j in np.ndindex(len(rois), *size):
        image, x1, y1, x2, y2 = rois[k].tolist()
        h, w = (y2 + 1 - y1) * scale / size[0], (x2 + 1 - x1) * scale / size[1]
        top, left = y1 * scale + i * h, x1 * scale + j * w
        rows = [row for row in range(maps.shape[2]) if top < row + 1 and row < top + h and h > 0]
        columns = [column for column in range(maps.shape[3]) if left < column + 1 and column < left + w and w > 0]
        if rows and columns and 0 <= image < len(maps):
            result[k, :, i, j] = maps[int(image)][:, rows][:, :, columns].amax((1, 2))
    return result


def _hull(points):
    """By gift wrapping, in rationals."""
    points = {(Fraction(float(x)), Fraction(float(y))) for x, y in points}
    ring = [min(points)]
    while True:
        here = best = ring[-1]
        for point in points:
            (ax, ay), (bx, by) = np.subtract([best, point], here)
            if (ay * bx - ax * by, bx * bx + by * by) > (0, ax * ax + ay * ay):
                best = point
        if best == ring[0]:
            return ring
        ring.append(best)


def convex_overlap(points, quad, generalized=False):
    hull, quad = _hull(points.reshape(-1, 2)), overlap.polygon(quad, "quad")
    shared = overlap.shared_area(hull, quad)
    union = overlap.area(hull) + overlap.area(quad) - shared
    return float((shared / union if shared else 0) - (1 - union / overlap.hull_area(hull + quad) if generalized else 0))
