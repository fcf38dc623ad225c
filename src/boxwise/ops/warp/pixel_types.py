"""What both back ends must know of a type of pixel, which they name as NumPy does."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from boxwise.geometry.sampling import NEAREST_ZERO

_WIDE = ("float64", "int32", "uint32", "int64", "uint64")


def summed_as(source: str, result: str) -> str:
    """The type of positions and sums."""
    return "float64" if source in _WIDE or result in _WIDE else "float32"


@functools.cache
def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest float64 that a type holds."""
    if "float" in dtype:
        return -math.inf, math.inf
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return float(low), float(high) if float(high) == high else math.nextafter(high, 0)


def only_copies(rule: int, source: str, result: str, gains: Sequence[float], biases: Sequence[float]) -> bool:
    """Whether pixels keep their bits."""
    return rule == NEAREST_ZERO and source == result and not any(biases) and all(gain == 1 for gain in gains)
