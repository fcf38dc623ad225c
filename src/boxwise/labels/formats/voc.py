"""Pascal VOC's XML, one file for each image, and the dialects that add rotated boxes.

roLabelImg and HRSC2016 give a centre, two sides and an angle, clockwise in radians. DIOR-R gives four corners, CVAT a
`rotation` attribute, clockwise in degrees, and Roboflow and X-AnyLabeling a polygon.
"""

import dataclasses
import math
import re
from xml.etree import ElementTree

import numpy as np

from boxwise import convert
from boxwise.labels.files import FileError
from boxwise.labels.formats import dota
from boxwise.labels.objects import Objects, Shape, box, centred_box, polygon
from boxwise.labels.polygons import FULL_TURN
from boxwise.labels.source import Source, naming
from boxwise.labels.spelling import as_line, base_name
from boxwise.labels.table import Labels, envelopes, is_slanted
from boxwise.labels.target import Files, Target
from boxwise.labels.xml_files import Element, as_number, child_numbers

_BOX = "xmin ymin xmax ymax"
_TURNED = "cx cy w h angle"
_CORNERS = " ".join(f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")
_HRSC_BOX = "box_xmin box_ymin box_xmax box_ymax"
_HRSC_TURNED = "mbox_cx mbox_cy mbox_w mbox_h mbox_ang"
_READ = {"name", "type", "difficult", "bndbox", "robndbox", "polygon", "score", "confidence", "angle"}
_HRSC_READ = {"Class_ID", "difficult", *_HRSC_BOX.split(), *_HRSC_TURNED.split()}
_BLANK = ("", "0", "Unspecified")
_FLAGS = {"true": "1", "false": "0", "unspecified": "0"}
_NOT_XML = re.compile("[\ufffe\uffff]")


def _is_voc(root: Element) -> bool:
    """FAIR1M and LabelMe's web tool have the same root, and other elements in it."""
    foreign = any(root.find(path) is not None for path in ("objects", "imagesize"))
    return root.tag == "HRSC_Image" or (root.tag == "annotation" and not foreign)


def fits(source: Source) -> bool:
    return _is_voc(source.xml())


def _with_box(shape: Shape, element: Element | None, tags: str) -> Shape:
    if element is None or element.find(tags.split()[0]) is None:
        return shape
    left, top, _, _, right, bottom, _, _ = box(*child_numbers(element, tags)).points
    return dataclasses.replace(shape, xywh=(left, top, right - left, bottom - top))


def _turned(element: Element, tags: str) -> Shape:
    x, y, width, height, angle = child_numbers(element, tags)
    if abs(angle) > FULL_TURN:
        raise ValueError(f"<{tags.split()[-1]}> must be in radians, got {angle:g}, which is more than a full turn")
    return centred_box(x, y, width, height, angle)


def _shape(element: Element, objects: Objects) -> Shape:
    upright, rotated, outline = (element.find(tag) for tag in ("bndbox", "robndbox", "polygon"))
    if rotated is not None:
        has_corners = rotated.find("x_left_top") is not None
        shape = Shape(child_numbers(rotated, _CORNERS)) if has_corners else _turned(rotated, _TURNED)
        return _with_box(shape, upright, _BOX)
    if outline is not None and len(outline):
        texts = {child.tag: child.text for child in outline}
        tags = (f"{axis}{at}" for at in range(1, (len(outline) + 1) // 2 + 1) for axis in "xy")
        return polygon([as_number(texts.get(tag), f"<{tag}>") for tag in tags])
    if upright is None:
        raise ValueError("has no <bndbox>, <robndbox> or <polygon>")
    if any(as_number(parent.findtext("angle"), "<angle>", 0) for parent in (element, upright)):
        raise ValueError("has an <angle> beside <bndbox>, whose unit and direction are unknown")
    degrees = as_number(element.findtext("attributes/attribute[name='rotation']/value"), "rotation", 0)
    objects.unread.update(child.tag for child in upright if child.tag not in _BOX.split())
    return dataclasses.replace(box(*child_numbers(upright, _BOX)), angle=math.radians(degrees))


def _difficulty(element: Element) -> int:
    text = (element.findtext("difficult") or "").strip().lower()
    if not (flag := as_number(_FLAGS.get(text, text), "<difficult>", 0.0)).is_integer():
        raise ValueError(f"<difficult> must be a whole number, got {flag:g}")
    return int(flag)


def _add(objects: Objects, image: int, element: Element) -> None:
    if element.tag == "HRSC_Object":
        name, known = element.findtext("Class_ID"), _HRSC_READ
        shape = _with_box(_turned(element, _HRSC_TURNED), element, _HRSC_BOX)
    else:
        name, known, shape = element.findtext("name"), _READ, _shape(element, objects)
    text = element.findtext("score") or element.findtext("confidence")
    objects.add(image, name or "", shape, _difficulty(element), as_number(text, "<score>") if text else None)
    objects.unread.update(
        child.tag for child in element if child.tag not in known and (len(child) or (child.text or "") not in _BLANK)
    )


def read(source: Source) -> Labels:
    """An image is named after its label file, since `<filename>` is not kept up when files are renamed."""
    objects = Objects()
    for path, name in source.each():
        if not _is_voc(root := source.xml(path)):
            raise FileError(path, "is not Pascal VOC, which has an <annotation> with an <object> for each box")
        if root.tag == "HRSC_Image":
            sides, where = ("Img_SizeHeight", "Img_SizeWidth"), "HRSC_Objects/HRSC_Object"
            file_name = f"{name}.{root.findtext('Img_FileFmt', '').strip()}"
        else:
            sides, where, file_name = ("size/height", "size/width"), "object", root.findtext("filename", "").strip()
        with naming(path):
            image = objects.add_image(name, [as_number(root.findtext(tag), f"<{tag}>", 0) for tag in sides], file_name)
        for at, element in enumerate(root.iterfind(where), 1):
            with naming(path, f"object {at}"):
                _add(objects, image, element)
    return objects.table("voc")


def _put(parent: Element, tags: str, values: list[float] | list[str]) -> None:
    for tag, value in zip(tags.split(), values, strict=True):
        ElementTree.SubElement(parent, tag).text = value if isinstance(value, str) else f"{value:.15g}"


def write(labels: Labels, target: Target) -> Files:
    """If any box is rotated, all get a `<robndbox>` in both roLabelImg's and DIOR-R's terms, beside the `<bndbox>`."""
    classes = target.respell("class", labels.classes, lambda name: _NOT_XML.sub("_", as_line(name)))
    is_rotated = bool(is_slanted(labels.quads).any())
    file_names = labels.file_names or [f"{name}.png" for name in labels.images]

    def text(part: Labels, image: int) -> str:
        root = ElementTree.Element("annotation")
        _put(root, "filename", [_NOT_XML.sub("_", as_line(base_name(file_names[image])))])
        if labels.sizes[image].all():
            _put(ElementTree.SubElement(root, "size"), "width height depth", [*labels.sizes[image, ::-1].tolist(), 3])
        xywh = envelopes(part)
        boxes, flags = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).tolist(), dota.flags(part).tolist()
        turned = np.hstack([convert(part.quads, "quad", "obb"), part.quads]).tolist() if is_rotated else []
        for at, code in enumerate(part.class_index.tolist()):
            element = ElementTree.SubElement(root, "object")
            kind = "robndbox" if is_rotated else "bndbox"
            _put(element, "name type pose truncated difficult", [classes[code], kind, "Unspecified", "0", flags[at]])
            if part.scores is not None:
                _put(element, "score", [repr(float(part.scores[at]))])
            _put(ElementTree.SubElement(element, "bndbox"), _BOX, boxes[at])
            if is_rotated:
                _put(ElementTree.SubElement(element, "robndbox"), f"{_TURNED} {_CORNERS}", turned[at])
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode") + "\n"

    return target.file_for_each_image(labels, ".xml", text)
