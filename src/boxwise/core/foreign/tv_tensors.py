"""torchvision's tensors, whose `BoundingBoxes` name their own format."""

import functools
import sys
from typing import Any

import numpy as np

from boxwise.core.foreign import Restore, Roles, each, is_a, unchanged
from boxwise.core.formats import CODES, WIDTHS, split_formats
from boxwise.core.roles import Arguments, Boxes, Images, Out, Role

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


def _has_mask(value: Any) -> bool:
    images = value if type(value) in (list, tuple) else [value]
    return any(is_a(type(image), "torchvision.tv_tensors", "Mask") for image in images)


def take_images(roles: Roles, given: Arguments) -> Restore:
    """Note the class of an `Image`, a `Mask` or a `Video` in `given`. `take_bounding_boxes` makes it plain."""
    for name, role in roles.items():
        if isinstance(role, Images) and _has_mask(given[name]):
            given.update(role.for_masks)
        if isinstance(role, Images) and is_a(type(like := given[name]), "torchvision.tv_tensors", "TVTensor"):
            wrap = sys.modules["torchvision.tv_tensors"].wrap
            return lambda part, role: wrap(part, like=like) if isinstance(role, Images) else part
    return unchanged


def _plain(value: Any) -> Any:
    ours = is_a(type(value), "torchvision.tv_tensors", "TVTensor")
    return value.as_subclass(sys.modules["torch"].Tensor) if ours else value


def take_bounding_boxes(roles: Roles, given: Arguments) -> Restore:
    """Replace all of torchvision's tensors in `given` with plain ones, and let each `BoundingBoxes` name its format."""
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    if tv_tensors is None:
        return unchanged
    from torchvision.transforms.v2.functional import convert_bounding_box_format as reformat

    of_boxes = {name: role for name, role in roles.items() if isinstance(role, Boxes)}
    typed = {name: boxes for name in of_boxes if (boxes := _typed(name, given[name])) is not None}
    for name, value in given.items():
        given[name] = each(_plain, value)
    for name, boxes in typed.items():
        role, own = of_boxes[name], boxes.format.name
        if own == "XYWHR":  # no Boxwise format turns about a corner
            if any(isinstance(role, Out) and given[other] is not None for other, role in roles.items()):
                raise ValueError(f"out cannot be used with {name} in torchvision's XYWHR format; convert to CXCYWHR")
            centred = functools.partial(reformat, old_format=boxes.format, new_format="CXCYWHR")
            given[name], own = each(centred, given[name]), "CXCYWHR"
        if (named := role.format_in(given)) not in (None, _FORMATS[own]):
            raise ValueError(f"{role.option} must agree with {name}, which are {_FORMATS[own]!r}, got {named!r}")
        formats = list(split_formats(given[role.option]))
        formats[role.place] = _FORMATS[own]
        given[role.option] = tuple(formats) if len(of_boxes) > 1 else formats[0]
    if not typed:
        return unchanged
    first, like = next(iter(typed.items()))

    def restore(part: Any, role: Role) -> Any:
        if not isinstance(role, Boxes):
            return part
        ours = role.format_in(given) or of_boxes[first].format_in(given)
        theirs = next((name for name in _FORMATS if _FORMATS[name] == ours), None)
        if theirs is None or part.ndim != 2 or part.shape[1] != WIDTHS[CODES[str(ours)]]:
            return part  # a `BoundingBoxes` cannot hold these
        size = given[role.canvas] if role.canvas else None
        canvas = like.canvas_size if size is None else tuple(np.broadcast_to(size, 2).tolist())
        if theirs == "CXCYWHR" and like.format.name == "XYWHR" and role.option == of_boxes[first].option:
            part, theirs = reformat(part, tv_tensors.BoundingBoxFormat.CXCYWHR, like.format), "XYWHR"
        return tv_tensors.wrap(part, like=like, format=tv_tensors.BoundingBoxFormat[theirs], canvas_size=canvas)

    return restore
