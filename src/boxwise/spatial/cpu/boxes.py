"""Read and write one box of an array."""

import math

import numpy as np

from boxwise.geometry.boxes import Row
from boxwise.runtime.primitives import cast

ALL_VALID = np.empty((0, 0), bool)
"""What a kernel gets where `valid` is None, so that it compiles once."""


def as_images(boxes: np.ndarray) -> np.ndarray:
    """Contiguous (..., N, D) boxes as (B, N, D), the one form that kernels are compiled for."""
    return boxes[None] if boxes.ndim == 2 else boxes.reshape(math.prod(boxes.shape[:-2]), *boxes.shape[-2:])


def as_one_image(boxes: np.ndarray) -> np.ndarray:
    return boxes[None] if boxes.ndim == 2 else boxes.reshape(1, -1, boxes.shape[-1])


def read_row(boxes: np.ndarray, image: int, i: int) -> Row:
    """Box `i` of one image of (B, N, D) boxes, where D is at least 4."""
    box = boxes[image, i]
    width, zero = len(box), cast(0.0, box[0])
    return (
        box[0], box[1], box[2], box[3], box[4] if width > 4 else zero,
        box[5] if width > 5 else zero, box[6] if width > 6 else zero, box[7] if width > 7 else zero,
    )  # fmt: skip


def write_row(boxes: np.ndarray, image: int, i: int, row: Row) -> None:
    """Store as much of `row` as the (B, N, D) boxes have room for."""
    box = boxes[image, i]
    for column in range(8):
        if column < len(box):
            box[column] = row[column]


def row_at(columns: np.ndarray, i: int, width: int) -> Row:
    """Box `i` of an array that has a line for each of its `width` numbers."""
    at, zero = np.uint64(i), cast(0.0, columns[0, 0])  # unsigned, or Numba would look for a negative index
    return (
        columns[0, at], columns[1, at], columns[2, at], columns[3, at], columns[4, at] if width > 4 else zero,
        columns[5, at] if width > 5 else zero, columns[6, at] if width > 6 else zero,
        columns[7, at] if width > 7 else zero,
    )  # fmt: skip


def put_row(lines: np.ndarray, i: int, row: Row) -> None:
    k = np.uint64(i)
    lines[0, k], lines[1, k], lines[2, k], lines[3, k], lines[4, k], lines[5, k], lines[6, k], lines[7, k] = row
