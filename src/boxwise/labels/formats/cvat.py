"""CVAT's own XML, for images or for video, with a whole task in one file. `rotation` is clockwise, in degrees."""

import math
import re
import reprlib

from boxwise.labels.fields import clean_name, numbers
from boxwise.labels.files import FileError
from boxwise.labels.images import without_extension
from boxwise.labels.objects import Objects, Shape, box, centred_box, polygon
from boxwise.labels.source import Source, naming
from boxwise.labels.table import Labels
from boxwise.labels.xml_files import Element, as_number

MAX_FRAMES = 10_000_000

_STEP = re.compile(r"step\s*=\s*([1-9]\d{0,8})")


def fits(source: Source) -> bool:
    root = source.xml()
    return root.tag == "annotations" and {child.tag for child in root} <= {"version", "meta", "image", "track"}


def _attributes(element: Element, names: str) -> list[float]:
    return [as_number(element.get(name), name) for name in names.split()]


def _shape(element: Element) -> Shape | None:
    angle = math.radians(as_number(element.get("rotation"), "rotation", 0))
    match element.tag:
        case "box":
            left, top, right, bottom = _attributes(element, "xtl ytl xbr ybr")
            return box(left, top, right, bottom, angle)
        case "ellipse":
            x, y, across, down = _attributes(element, "cx cy rx ry")
            return centred_box(x, y, 2 * across, 2 * down, angle)
        case "mask":
            left, top, width, height = _attributes(element, "left top width height")
            return box(left, top, left + width, top + height)
        case "polygon":
            points = [point.split(",") for point in element.get("points", "").split(";")]
            if odd := [point for point in points if len(point) != 2]:
                raise ValueError(
                    f"a point must be x,y, with a point for decimals, got {reprlib.repr(','.join(odd[0]))}"
                )
            return polygon([value for point in points for value in numbers(point, "xy")])
    return None


def _add(objects: Objects, image: int, name: str, element: Element) -> None:
    if element.get("outside") == "1":  # marks the frame in which a track has ended
        return
    if (shape := _shape(element)) is None:
        objects.skip(element.tag)
        return
    extras = {child.get("name", ""): (child.text or "").strip().lower() for child in element.iterfind("attribute")}
    objects.add(image, name, shape, extras.pop("difficult", "") in ("true", "1"))
    objects.unread.update(extras, {"occluded"} if element.get("occluded") == "1" else ())
    objects.unread.update({"mask", "ellipse"} & {element.tag}, {"group_id"} & element.attrib.keys())


def _frames(root: Element, objects: Objects) -> dict[float, int]:
    """Add the frames of a video, under the names that CVAT exports them with. Return their positions by number."""
    if len(root.findall("meta//tasks/task")) > 1:
        raise ValueError("holds the videos of several tasks; export each task alone, or as CVAT for images")
    size = [as_number(root.findtext(f"meta//original_size/{side}"), side, 0) for side in ("height", "width")]
    first, last = (int(as_number(root.findtext(f"meta//{tag}"), tag, 0)) for tag in ("start_frame", "stop_frame"))
    step = _STEP.search(root.findtext("meta//frame_filter", ""))
    if len(listed := range(first, last + 1, int(step[1]) if step else 1)) > MAX_FRAMES:
        raise ValueError(f"has more frames than the limit of {MAX_FRAMES:,}")
    used = {int(as_number(shape.get("frame"), "frame")) for shape in root.iterfind("track/*[@frame]")}
    return {frame: objects.add_image(f"frame_{frame:06}", size) for frame in sorted(used.union(listed))}


def read(source: Source) -> Labels:
    objects, (path,), root = Objects(), source.files, source.xml()
    if not fits(source):
        raise FileError(path, "is not CVAT's XML, which has <annotations> with an <image> or a <track> for each")
    for at, element in enumerate(root.iterfind("image"), 1):
        with naming(path, f"image {at}"):
            if not (name := clean_name(element.get("name", "").strip(), "image's name")):
                raise ValueError("has no name")
            size = [as_number(element.get(side), side, 0) for side in ("height", "width")]
            image = objects.add_image(without_extension(name), size, name)
        for count, shape in enumerate(element, 1):
            with naming(path, f"{reprlib.repr(name)}, shape {count}"):
                _add(objects, image, shape.get("label", ""), shape)
    with naming(path):
        tracks = root.findall("track")
        frames = _frames(root, objects) if tracks else {}
        labels = (label for label in root.iterfind("meta//labels/label") if label.find("parent") is None)
        classes = [clean_name(" ".join(label.findtext("name", "").split()), "class") for label in labels]
    for at, track in enumerate(tracks, 1):
        objects.unread.add("track id")
        for count, shape in enumerate(track, 1):
            if shape.tag == "track":  # of a skeleton's point
                continue
            with naming(path, f"track {at}, shape {count}"):
                _add(objects, frames[int(as_number(shape.get("frame"), "frame"))], track.get("label", ""), shape)
    return objects.table("cvat", filter(None, classes))
