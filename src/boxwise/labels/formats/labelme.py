"""The JSON of LabelMe and X-AnyLabeling, one file for each image. A rotated box is given by its four corners."""

import math
import reprlib
from typing import Any

from boxwise.labels.files import FileError
from boxwise.labels.json_entries import as_flag, as_number, as_points
from boxwise.labels.objects import Objects, Shape, box, centred_box, polygon
from boxwise.labels.source import Source, naming
from boxwise.labels.table import Labels

_READ = {"label", "points", "shape_type", "score", "difficult", "direction"}
_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "ellipse")


def _is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list) and "imagePath" in document


def fits(source: Source) -> bool:
    return not source.is_json_list and _is_labelme(source.json())


def _shape(kind: str, points: list[float]) -> Shape | None:
    """A rectangle has two opposite corners, or in X-AnyLabeling all four. A circle has its centre and a point.

    An ellipse has the corners of the rotated box around it.
    """
    match kind, points:
        case "rectangle" | "mask", [left, top, right, bottom]:
            return box(left, top, right, bottom)
        case "circle", [x, y, other_x, other_y]:
            return centred_box(x, y, *[2 * math.hypot(other_x - x, other_y - y)] * 2)
        case "rectangle", [_, _, _, _, _, _, _, _]:
            return Shape(points)
        case "rectangle" | "mask" | "circle", _:
            raise ValueError(f"a {kind} needs two points, got {len(points) // 2}")
    return polygon(points) if kind in _OUTLINES else None


def _add(objects: Objects, image: int, entry: Any, instances: dict[tuple[str, str], Shape]) -> None:
    """Polygons of one class and `group_id` are the parts of one object, which `instances` holds."""
    if not isinstance(entry, dict) or type(name := entry.get("label")) not in (str, int):
        raise ValueError(f"expected an object with a label and points, got {reprlib.repr(entry)}")
    if not isinstance(kind := entry.get("shape_type") or "polygon", str):
        raise ValueError(f"shape_type must be a name, got {reprlib.repr(kind)}")
    if (shape := _shape(kind, as_points(entry.get("points"), "points"))) is None:
        objects.skip(kind)
        return
    group = entry.get("group_id") if kind == "polygon" else None
    if group is not None and (whole := instances.setdefault((str(name), str(group)), shape)) is not shape:
        whole.points = [*whole.points, *shape.points]
        return
    score = None if entry.get("score") is None else as_number(entry["score"], "score")
    objects.add(image, str(name), shape, as_flag(entry.get("difficult"), "difficult"), score)
    objects.unread.update(key for key, value in entry.items() if value and key not in _READ)
    objects.unread.update({"circle", "ellipse"} & {kind})


def read(source: Source) -> Labels:
    """An image is named after its label file, since `imagePath` is not kept up when files are renamed."""
    objects = Objects()
    for path, name in source.each():
        if not _is_labelme(document := source.json(path)):
            raise FileError(path, 'is not a LabelMe file, which has "shapes" and "imagePath"')
        with naming(path):
            size = [as_number(document.get(key) or 0, key) for key in ("imageHeight", "imageWidth")]
            image = objects.add_image(name, size, str(document["imagePath"]))
        objects.unread.update(filter(document.get, ["flags"]))
        instances: dict[tuple[str, str], Shape] = {}
        for at, entry in enumerate(document["shapes"]):
            with naming(path, f"shapes[{at}]"):
                _add(objects, image, entry, instances)
    return objects.table("labelme")
