"""The matrices of a warp: checking those that are given, and making or drawing the others."""

from __future__ import annotations

from typing import Any, NamedTuple

from boxwise.core.arrays import Array, dense_as, working_dtype
from boxwise.core.checks import positive, real, several
from boxwise.core.draws import NoDraw, uniform
from boxwise.ops.warp.api_images import Batch, plan_empty
from boxwise.ops.warp.formula import DRAWS, MOSAIC, MOSAIC_IMAGES
from boxwise.runtime.declare import Plan
from boxwise.runtime.dispatch import kernel

UNCHANGED = [0.0, 0.0, 1.0, 1.0, *[0.0] * (2 * DRAWS - 4)]
"""The ranges of a draw that changes nothing."""

_MOST_DEGREES, _MOST_SHEAR, _MOST_SHIFT = 36000.0, 89.0, 1000.0


class Chances(NamedTuple):
    """The options of `random_affine` that are drawn, as they were given."""

    degrees: Any
    scale: Any
    translate: Any
    shear: Any
    flip: Any


def plan_given(matrices: Array) -> Plan[Array]:
    """Plan a function that gives contiguous (B, 2 or 3, 3) matrices, or one for all, for a count of images or None."""
    prepare = dense_as(matrices, working_dtype(matrices))

    def run(matrices: Array, count: int | None) -> Array:
        shape = matrices.shape
        fits = len(shape) in (2, 3) and shape[-1] == 3 and shape[-2] in (2, 3)
        if not fits or (count is not None and len(shape) == 3 and shape[0] != count):
            n = "B" if count is None else count
            raise ValueError(
                f"matrices must have shape ({n}, 2, 3) or ({n}, 3, 3), or be one matrix, got {tuple(shape)}"
            )
        return prepare(matrices if len(shape) == 3 else matrices[None])

    return run


def _range(name: str, value: Any, limit: float) -> list[float]:
    """A pair, or a number that stands for as much to either side."""
    if not (isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0):
        most = real(name, value, 0, limit)
        return [-most, most]
    return _ordered(name, [real(name, end, -limit, limit) for end in several(name, value, 2, "the least and the most")])


def _ordered(name: str, ends: list[float]) -> list[float]:
    if ends[0] > ends[1]:
        raise ValueError(f"{name} must be the least and then the most, got {tuple(ends)}")
    return ends


def ranges_of(chances: Chances) -> list[float]:
    """The two ends of each number of a draw, in turn."""
    scale = [positive("scale", end) for end in several("scale", chances.scale, 2, "the least and the most")]
    shear, shift = _range("shear", chances.shear, _MOST_SHEAR), _range("translate", chances.translate, _MOST_SHIFT)
    degrees, flip = _range("degrees", chances.degrees, _MOST_DEGREES), real("flip", chances.flip, 0, 1)
    return [*degrees, *_ordered("scale", scale), *shear, *shear, *shift, *shift, -flip, 1 - flip]


def plan_made(images: Any, ranges: list[float], way: int) -> Plan[Array]:
    """Plan a function of a batch and a generator that gives (B, 2, 3) matrices."""
    first = images[0] if isinstance(images, list) else images
    place, allocate = kernel("warp.place_images", first, differentiable=False), plan_empty(first, "float64")
    group = MOSAIC_IMAGES if way == MOSAIC else 1

    def run(batch: Batch, generator: Any) -> Array:
        like = batch.planes[0]
        if batch.length % group:
            raise ValueError(f"images must be a multiple of {group}, which make one mosaic, got {batch.length}")
        draws = None if type(generator) is NoDraw else uniform(like, (batch.length // group, DRAWS), generator)
        matrices = allocate(like, (batch.length, 2, 3))
        place(matrices, draws, batch.sizes, batch.size, batch.output, UNCHANGED if draws is None else ranges, way)
        return matrices

    return run
