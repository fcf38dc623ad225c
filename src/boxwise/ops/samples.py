"""Input for the `warm_up` of each family, which makes its usual calls so that their kernels are compiled."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxwise.core.arrays import Array
from boxwise.core.loading import load

FEW, MANY = 8, 40_000
"""Counts of boxes. Many have kernels of their own."""

_FIRST = {
    "xyxy": [0, 0, 3, 2],
    "obb": [2, 2, 3, 2, 0.5],
    "quad": [0, 0, 3, 0, 3, 2, 0, 2],
    "box3d": [2, 2, 0, 3, 2, 1, 0.5],
}
_XS = {"xyxy": [0, 2], "obb": [0], "quad": [0, 2, 4, 6], "box3d": [0]}


@dataclass(frozen=True)
class Samples:
    """Makes arrays for one device and one floating-point type."""

    device: str
    dtype: str

    def put(self, values: Any, dtype: str | None = None) -> Array:
        """A NumPy array for the CPU, and else a tensor."""
        array = np.array(values, dtype or self.dtype)
        return array if self.device == "cpu" else load("torch").from_numpy(array).to(self.device)

    def boxes(self, fmt: str, count: int = FEW) -> Array:
        """A row of boxes that do not meet."""
        boxes = np.array([_FIRST[fmt]] * count, np.float64)
        boxes[:, _XS[fmt]] += 8 * np.arange(count)[:, None]
        return self.put(boxes)

    def scores(self, count: int = FEW) -> Array:
        return self.put(np.linspace(1, 0.5, count))

    def index(self, count: int = FEW) -> Array:
        return self.put(np.zeros(count), "int64")

    def sets(self) -> Iterator[tuple[str, int, Array]]:
        """A format, a count and the boxes: few and many of each flat shape."""
        for fmt, count in itertools.product(("xyxy", "obb", "quad"), (FEW, MANY)):
            yield fmt, count, self.boxes(fmt, count)

    def images(self, dtype: str) -> Iterator[tuple[str, Array]]:
        """A layout, and a batch of one colour image in it."""
        yield "channels_last", self.put(np.zeros((1, 32, 64, 3)), dtype)
        yield "channels_first", self.put(np.zeros((1, 3, 32, 64)), dtype)
