"""No boxes, as people write it: `[]`, or an array made of that, which has no axis for the columns."""

from typing import Any

import numpy as np

from boxwise.core.formats import CODES, WIDTHS, split_formats

_FIRST, _SECOND = ("boxes", "a", "pred", "deltas"), ("b", "target", "truths")
BARE_ARGUMENTS = (*_FIRST, *_SECOND, "anchors")


def is_bare(value: Any) -> bool:
    """Tell whether `value` has the shape (0,)."""
    return not value if type(value) in (list, tuple) else getattr(value, "shape", None) == (0,)


def add_columns(function: str, given: dict[str, Any]) -> None:
    """Give the bare boxes among the arguments of a public function the shape (0, D) of their format."""
    first, second = split_formats("box3d" if function == "iou3d" else given.get("fmt"))
    first = given.get("src", first)
    formats = dict.fromkeys(_FIRST, first) | dict.fromkeys(_SECOND, second)
    formats["anchors"] = first if function == "assign" else second
    widths = {name: WIDTHS[CODES.get(str(fmt), 0)] for name, fmt in formats.items()}
    if str(given.get("coder")) == "midpoint":
        widths |= {"deltas": 6, "anchors": 4}
    for name, width in widths.items():
        if is_bare(given.get(name)):
            given[name] = (given[name] if hasattr(given[name], "shape") else np.empty(0)).reshape(0, width)
