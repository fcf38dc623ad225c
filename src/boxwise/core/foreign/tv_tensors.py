"""torchvision's tensors, whose `BoundingBoxes` name their own format."""

import functools
import sys
from typing import Any

from boxwise.core.foreign import Restore, each, is_a, unchanged
from boxwise.core.formats import split_formats

_BOXES = ("boxes", "a", "b", "pred", "target", "anchors", "truths")
_FORMATS = {
    "XYXY": "xyxy",
    "XYWH": "xywh",
    "CXCYWH": "cxcywh",
    "CXCYWHR": "obb_deg_ccw",
    "XYXYXYXY": "quad",
}


def _typed(name: str, value: Any) -> Any:
    """Return the `BoundingBoxes` that gives an argument, which may be a list of levels, its format; or None."""
    levels = value if type(value) in (list, tuple) else [value]
    typed = [level for level in levels if is_a(type(level), "torchvision.tv_tensors", "BoundingBoxes")]
    if len(formats := sorted({level.format.name for level in typed})) > 1:
        raise ValueError(f"{name} must have one format on every level, got {' and '.join(formats)}")
    return typed[0] if typed else None


def take_images(given: dict[str, Any]) -> Restore:
    """Replace an `Image`, a `Mask` or a `Video` in `given` with a plain tensor."""
    like = given.get("images")
    if not is_a(type(like), "torchvision.tv_tensors", "TVTensor"):
        return unchanged
    given["images"] = _plain(like)
    return functools.partial(sys.modules["torchvision.tv_tensors"].wrap, like=like)


def _plain(value: Any) -> Any:
    ours = is_a(type(value), "torchvision.tv_tensors", "TVTensor")
    return value.as_subclass(sys.modules["torch"].Tensor) if ours else value


def take_bounding_boxes(given: dict[str, Any]) -> Restore:
    """Replace all of torchvision's tensors in `given` with plain ones, and let each `BoundingBoxes` name its format."""
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    if tv_tensors is None:
        return unchanged
    from torchvision.transforms.v2.functional import convert_bounding_box_format as reformat

    names = [name for name in given if name in _BOXES]
    typed = {name: boxes for name in names if (boxes := _typed(name, given[name])) is not None}
    key, in_place = "src" if "src" in given else "fmt", given.get("out") is not None
    formats = list(split_formats(given.get(key))) if typed else []
    for name, value in given.items():
        given[name] = each(_plain, value)
    for name, boxes in typed.items():
        own, place = boxes.format.name, 1 if "deltas" in given else names.index(name)
        if own == "XYWHR":  # no Boxwise format turns about a corner
            if in_place:
                raise ValueError(f"out cannot be used with {name} in torchvision's XYWHR format; convert to CXCYWHR")
            centred = functools.partial(reformat, old_format=boxes.format, new_format="CXCYWHR")
            given[name], own = each(centred, given[name]), "CXCYWHR"
        mixes = given.get("coder") == "midpoint" and name == "anchors"
        if formats[place] not in (None, _FORMATS[own]) and not mixes:
            raise ValueError(f"{key} must agree with {name}, which are {_FORMATS[own]!r}, got {formats[place]!r}")
        formats[place] = _FORMATS[own]
    if not typed:
        return unchanged
    given[key] = tuple(formats) if len(names) > 1 or "deltas" in given else formats[0]
    like = next(iter(typed.values()))
    result_format = given.get("dst") or formats[0] or formats[1]

    def restore(boxes: Any) -> Any:
        known = [name for name, ours in _FORMATS.items() if ours == result_format]
        if not known or boxes.ndim != 2 or ("deltas" in given and boxes.shape[1] > 5):
            return boxes  # a `BoundingBoxes` cannot hold these
        if known[0] == "CXCYWHR" and like.format.name == "XYWHR" and "dst" not in given:
            return tv_tensors.wrap(reformat(boxes, tv_tensors.BoundingBoxFormat.CXCYWHR, like.format), like=like)
        return tv_tensors.wrap(boxes, like=like, format=tv_tensors.BoundingBoxFormat[known[0]])

    return restore
