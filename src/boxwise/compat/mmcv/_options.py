"""Options that several of mmcv's operators share."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from boxwise.compat._common import grown, rows
from boxwise.core.arrays import Array, cast, detached, working_dtype
from boxwise.core.checks import choice

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OFFSETS = {0: 0, 1: 1}
_OLD_NAMES = {"iou_thr": "iou_threshold", "out_size": "output_size", "sample_num": "sampling_ratio"}


def renamed(options: Mapping[str, Any]) -> dict[str, Any]:
    for old, new in _OLD_NAMES.items():
        if old in options and new in options:
            raise TypeError(f"give either {new} or its old name {old}, got both")
    return {_OLD_NAMES.get(name, name): value for name, value in options.items()}


def with_old_names(function: _Function) -> _Function:
    """Accept the keywords that mmcv has deprecated, since published configurations still use them."""

    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        return function(*args, **renamed(options))

    return wrapper  # type: ignore[return-value]


def direction(clockwise: bool) -> str:
    return "obb" if clockwise else "obb_ccw"


def continuous(boxes: Array, offset: int) -> Array:
    """Return (N, 4) boxes in continuous coordinates: with `offset` 1, x2 and y2 name the last pixel."""
    boxes = detached(rows("boxes", boxes, 4))
    return grown(cast(boxes, working_dtype(boxes)), 1) if choice("offset", offset, _OFFSETS) else boxes
