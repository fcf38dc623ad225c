"""Multi-scale deformable attention: bilinear samples at learned points, summed with learned weights."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from boxwise.core.arrays import (
    HALVES,
    Array,
    Kind,
    as_array,
    as_indices,
    cast,
    check_together,
    dense_as,
    dtype_name,
    is_tensor,
    on_host,
    result_dtype,
)
from boxwise.core.checks import choice, whole
from boxwise.core.roles import Data, Setting
from boxwise.ops.deform.levels import MAX_LEVELS, listed_sides
from boxwise.runtime.declare import Plan, operator
from boxwise.runtime.devices import runs_on_gpu
from boxwise.runtime.dispatch import kernel

_DETERMINISM = {None: None, False: False, True: True}


@operator(values=Data(), shapes=Setting(), locations=Data(), weights=Data())
def deform_attention(
    values: Kind,
    shapes: Array | Sequence[Sequence[int]],
    locations: Array,
    weights: Array,
    *,
    points_per_level: Sequence[int] | None = None,
    deterministic: bool | None = None,
) -> Plan[Kind]:
    """Sample a pyramid of feature maps at each query's points, and sum the samples with their weights.

    This is the multi-scale deformable attention of Deformable DETR. Samples are bilinear, with zeros round each level,
    as from `grid_sample` without `align_corners`. `values`, `locations` and `weights` all get gradients. A point that
    is not finite adds nothing, like one that lies off its level, and its gradients are zero.

    Args:
        values: (B, S, heads, C) features: the pixels of each level row by row, and one level after another.
        shapes: The (h, w) of each of L levels, which have S pixels in all: a list, or (L, 2) integers. A tensor on a
            GPU is not read on the host, so if it disagrees with S the result is NaN, where a list would raise.
        locations: (B, Q, heads, L, K, 2) points, as (x, y) from 0 to 1 across their level; or (B, Q, heads, P, 2), with
            the points of one level after those of another.
        weights: (B, Q, heads, L, K) or (B, Q, heads, P), the weight of each point.
        points_per_level: How many of the P points each level has. None means equally many.
        deterministic: Whether the backward pass on a GPU must give the same bits on every run. None follows PyTorch.

    Returns:
        (B, Q, heads · C) sums, in the type of `values`. Half precision is summed in float32.

    Example:
        >>> values = np.arange(5.0).reshape(1, 5, 1, 1)  # a level of 2 × 2 pixels, and one of 1 × 1
        >>> locations, weights = np.full((1, 1, 1, 2, 1, 2), 0.5), np.full((1, 1, 1, 2, 1), 0.5)
        >>> boxwise.deform_attention(values, [(2, 2), (1, 1)], locations, weights)
        array([[[2.75]]])
    """
    _check_forms(values, locations, weights)
    counts = _counts(points_per_level, locations)
    deterministic = choice("deterministic", deterministic, _DETERMINISM)
    stored, working = dtype_name(values), result_dtype(values, locations, weights)
    reads_halves = working == "float32" and is_tensor(values) and runs_on_gpu(values.device)  # Numba has none
    dtypes = [
        dtype_name(array) if reads_halves and dtype_name(array) in HALVES else working
        for array in (values, locations, weights)
    ]
    prepare_values, prepare_locations = dense_as(values, dtypes[0]), dense_as(locations, dtypes[1])
    prepare_weights, converted = dense_as(weights, dtypes[2]), dtypes[0] != stored
    attend, listed = kernel("deform.attend", values, locations, weights), isinstance(shapes, (list, tuple))

    def run(values: Array, shapes: Any, locations: Array, weights: Array) -> Array:
        of_values, of_weights = values.shape, weights.shape
        _check_sizes(of_values, locations.shape, of_weights)
        unread, sides = (None, listed_sides(shapes, of_values[1])) if listed else _levels(shapes, values)
        points = _points(counts, of_weights, len(sides) // 2 if unread is None else unread.shape[0])
        values, locations, weights = prepare_values(values), prepare_locations(locations), prepare_weights(weights)
        result = attend(values, locations, weights, unread, sides, points, deterministic)
        return cast(result, stored) if converted else result

    return run


def _check_forms(values: Array, locations: Array, weights: Array) -> None:
    if values.ndim != 4:
        raise ValueError(f"values must have shape (B, S, heads, C), got {tuple(values.shape)}")
    if "float" not in dtype_name(values):
        raise TypeError(f"values must be floating-point, got {dtype_name(values)}")
    if locations.ndim not in (5, 6):
        allowed = "(B, Q, heads, L, K, 2) or (B, Q, heads, P, 2)"
        raise ValueError(f"locations must have shape {allowed}, got {tuple(locations.shape)}")
    if weights.ndim != locations.ndim - 1:
        _check_sizes(values.shape, locations.shape, weights.shape)


def _check_sizes(values: Any, locations: Any, weights: Any) -> None:
    """Check the three shapes against one another."""
    if locations[-1] != 2:
        raise ValueError(f"locations must have x and y on their last axis, got shape {tuple(locations)}")
    if locations[0] != values[0] or locations[2] != values[2]:
        came = f"{values[0]} and {values[2]}, got {locations[0]} and {locations[2]}"
        raise ValueError(f"locations must have the images and heads of values, {came}")
    if (*weights, 2) != locations:
        came = f"{tuple(locations[:-1])}, one for each of the locations, got {tuple(weights)}"
        raise ValueError(f"weights must have shape {came}")


def _counts(points_per_level: Any, locations: Array) -> list[int] | None:
    if points_per_level is None:
        return None
    if locations.ndim != 5:
        came = tuple(locations.shape)
        raise ValueError(f"with points_per_level, locations must have shape (B, Q, heads, P, 2), got {came}")
    if not isinstance(points_per_level, (list, tuple)) and getattr(points_per_level, "ndim", None) != 1:
        raise TypeError(f"points_per_level must be a list of integers, got {reprlib.repr(points_per_level)}")
    return [whole("points_per_level", count) for count in points_per_level]


def _levels(shapes: Any, values: Array) -> tuple[Array | None, list[int]]:
    """Return (L, 2) shapes beside `values`, if they cannot be read here; or else None, and each h and w in turn."""
    shapes = as_array("shapes", shapes)
    if shapes.ndim != 2 or shapes.shape[1] != 2 or not 0 < shapes.shape[0] <= MAX_LEVELS:
        raise ValueError(f"shapes must have shape (L, 2), with 1 to {MAX_LEVELS} levels, got {tuple(shapes.shape)}")
    shapes = as_indices("shapes", shapes)
    if on_host(shapes):
        return None, listed_sides(shapes.tolist(), values.shape[1])
    if shapes.is_cpu and is_tensor(values):
        shapes = shapes.to(values.device, non_blocking=True)
    check_together({"values": values, "shapes": shapes})
    if values.shape[1] == 0:
        raise ValueError(f"values must have the pixels of shapes, got shape {tuple(values.shape)}")
    return shapes, []


def _points(counts: list[int] | None, weights: Any, levels: int) -> list[int]:
    """How many points each level has, given the shape of the weights."""
    given = weights[3]
    if len(weights) == 5:
        if given != levels:
            raise ValueError(f"locations must have the {levels} levels of shapes, got {given}")
        return [weights[4]] * levels
    if counts is None:
        if given % levels:
            raise ValueError(f"points_per_level must say how {given} points fall on the {levels} levels of shapes")
        return [given // levels] * levels
    if len(counts) != levels or sum(counts) != given:
        wanted = f"the {given} points of locations among the {levels} levels of shapes"
        raise ValueError(f"points_per_level must divide {wanted}, got {reprlib.repr(counts)}")
    return counts
