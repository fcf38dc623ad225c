"""Text labels. Pillow sets each on an opaque plate on the host, so that every device gets the same pixels."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, beside, dtype_name, is_tensor
from boxwise.core.images import explicit_index
from boxwise.core.loading import load
from boxwise.ops.draw.colors import rgba
from boxwise.ops.draw.formula import outline_of
from boxwise.ops.draw.formula_pixels import Color, luma, pixel_value_of, stored, white_of

_MAX_CHARACTERS = 256
_MARGIN = 2
_CELL = 64


def label_texts(labels: Any, boxes: Array) -> list[str]:
    """Return the text of each box, in the order of the flattened boxes."""
    lead = tuple(boxes.shape[:-1])
    if hasattr(labels, "tolist"):
        labels = labels.tolist()
    if isinstance(labels, (str, bytes, dict)) or not isinstance(labels, Iterable):
        raise TypeError(f"labels must be a list with one text a box, got {type(labels).__name__}")
    labels = list(labels)
    if len(lead) == 2 and all(isinstance(row, (list, tuple)) and len(row) == lead[1] for row in labels):
        labels = [label for row in labels for label in row]
    elif len(lead) == 2 and len(labels) == lead[1]:
        labels = labels * lead[0]
    if len(labels) != math.prod(lead) or any(isinstance(label, (list, tuple)) for label in labels):
        raise ValueError(f"labels must hold one text for each of {lead} boxes, got {len(labels)} items")
    return [_text(label)[:_MAX_CHARACTERS] for label in labels]


def _text(label: Any) -> str:
    label = label.item() if is_tensor(label) and label.ndim == 0 else label
    return "" if label is None else f"{label:.6g}" if isinstance(label, (float, np.floating)) else str(label)


@functools.cache
def _font(size: int) -> Any:
    return load("PIL.ImageFont").load_default(size)


@functools.lru_cache(512)
def _coverage(text: str, size: int) -> np.ndarray:
    """How much of each pixel of a plate the letters cover, from 0 to 255."""
    Image, ImageDraw = load("PIL.Image"), load("PIL.ImageDraw")
    pen, font = ImageDraw.Draw(Image.new("L", (1, 1))), _font(size)
    left, top, right, bottom = pen.multiline_textbbox((0, 0), text, font)
    _, line_top, _, line_bottom = pen.textbbox((0, 0), "lp", font)  # one height for all single lines
    top, bottom = min(top, line_top), max(bottom, line_bottom)
    plate = Image.new("L", (math.ceil(right - left) + 2 * _MARGIN, math.ceil(bottom - top) + _MARGIN))
    ImageDraw.Draw(plate).multiline_text((_MARGIN - left, _MARGIN // 2 - top), text, 255, font)
    return np.asarray(plate)


@functools.lru_cache(256)
def _ramp(color: Color, channels: int, low: float, high: float, pixel_type: int, units: int) -> np.ndarray:
    """The (C, 256) pixel values from a plate of `color` to its letters, which are black or white, whichever shows."""
    white = white_of(high)
    letters = rgba([0.0 if luma(color) >= 128 * white / 255 else white], white)
    pixel_values = [
        pixel_value_of(mix, channels, low, high, pixel_type, units) for mix in np.linspace(color, letters, 256).tolist()
    ]
    return np.array(
        [[stored(pixel_value[channel], pixel_type) for pixel_value in pixel_values] for channel in range(channels)]
    )


class _Plates:
    """The plates that are set so far, by the cells of a grid that they touch."""

    def __init__(self) -> None:
        self._cells: dict[tuple[int, ...], list[tuple[int, ...]]] = collections.defaultdict(list)

    def claim(self, image: int, left: int, top: int, right: int, bottom: int) -> bool:
        """Add a plate, unless it would overlap another."""
        spans = (range(low // _CELL, (high - 1) // _CELL + 1) for low, high in ((left, right), (top, bottom)))
        cells = [self._cells[key] for key in itertools.product([image], *spans)]
        if any(x0 < right and left < x1 and y0 < bottom and top < y1 for cell in cells for x0, y0, x1, y1 in cell):
            return False
        for cell in cells:
            cell.append((left, top, right, bottom))
        return True


def write_labels(
    planes: Array, texts: list[str], boxes: Array, index: Array | None, colors: Array | None,
    count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    """Put each text above the top corner of its box, on (B, C, H, W) images. The arguments are those of `paint`.

    Later texts go first, and one that finds its place taken is left out.
    """
    batch, channels, height, width = planes.shape
    (line_width, _, low, high), (fmt, units, pixel_type) = numbers, options
    size, white = int(min(max(10 + 2 * line_width, 12), 64)), white_of(high)
    table = np.reshape(palette, (-1, 4)).tolist() if colors is None else colors.tolist()
    boxes, index = boxes.reshape(-1, boxes.shape[-1]), None if index is None else index.reshape(-1)
    rows = np.zeros((len(boxes), 8))
    rows[:, : boxes.shape[1]] = boxes.tolist()
    owners = explicit_index(boxes, index, count).tolist()
    plates = _Plates()
    for k, (text, row, image) in reversed(list(enumerate(zip(texts, rows.tolist(), owners, strict=True)))):
        if not (text and 0 <= image < batch and all(map(math.isfinite, row))):
            continue
        quad, (left, top, right, bottom) = outline_of(row, float(height), float(width), fmt, units)
        if left >= right or top >= bottom:
            continue
        letters = _coverage(text, size)[:height, :width]
        _, x = min(zip(quad[1::2], quad[::2], strict=True))
        left = int(min(max(math.ceil(x), left), right - 1, width - letters.shape[1]))
        top = max(int(top) - letters.shape[0], 0)
        if not plates.claim(image, left, top, left + letters.shape[1], top + letters.shape[0]):
            continue
        color = rgba([min(level, white) if level > 0 else 0.0 for level in table[k % period % len(table)]], white)
        plate = _ramp(color, channels, low, high, pixel_type, units)[:, letters]
        if is_tensor(planes):
            plate = beside(planes, plate, dtype_name(planes))
        planes[image, :, top : top + plate.shape[1], left : left + plate.shape[2]] = plate
