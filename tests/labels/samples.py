"""One scene in every format that is only read or that has dialects, each written after its maker's files.

The image `a` is 200 wide and 100 high. It has an upright ship, and a car of 50 × 10 around (100, 50) whose long side
points along (4, 3): down and to the right, which is clockwise on screen.
"""

import json
import math

SHIP = [10, 20, 50, 20, 50, 40, 10, 40]
CAR = [83, 31, 123, 61, 117, 69, 77, 39]
AROUND_CAR = [77, 31, 123, 31, 123, 69, 77, 69]
RADIANS = math.atan2(3, 4)
DEGREES = math.degrees(RADIANS)
SIZE = (100, 200)

_HEXAGON = [83, 31, 123, 61, 120, 65, 117, 69, 77, 39, 80, 35]  # the car, with a point in the middle of each end


def _pairs(values):
    return [list(pair) for pair in zip(values[::2], values[1::2], strict=True)]


def _fractions(values):
    return " ".join(f"{x / 200} {y / 100}" for x, y in _pairs(values))


def _tags(names, values):
    return " ".join(f"<{name}> {value} </{name}>" for name, value in zip(names.split(), values, strict=True))


def _voc(car):
    return f"""<?xml version="1.0" encoding="utf-8"?>
<annotation verified="no">
 <filename>renamed.jpg</filename> <size> {_tags("width height depth", [200, 100, 3])} </size>
 <object> <name> ship </name> <difficult> 0 </difficult>
  <bndbox> {_tags("xmin ymin xmax ymax", [10.0, 20, 50, 40])} </bndbox>
  <part> <name>bow</name> <bndbox> {_tags("xmin ymin xmax ymax", [10, 20, 12, 22])} </bndbox> </part> </object>
 <object> <name> car </name> <difficult> 0 </difficult> {car} </object>
</annotation>
"""


def _hrsc(name, box, turned):
    upright = _tags("box_xmin box_ymin box_xmax box_ymax", box)
    turned = _tags("mbox_cx mbox_cy mbox_w mbox_h mbox_ang", turned)
    return (
        f" <HRSC_Object> <Class_ID> {name} </Class_ID> <difficult> 0 </difficult> {upright} {turned} </HRSC_Object>\n"
    )


def _cvat(car):
    return f"""<annotations> <version>1.1</version>
 <meta> <task> <labels> <label> <name> ship </name> </label> </labels> </task> </meta>
 <image id="0" name="a.jpg" width="200" height="100">
  <box label="ship" occluded="0" xtl="10.00" ytl="20.00" xbr="50.00" ybr="40.00"> </box>
  {car}
 </image>
</annotations>
"""


def _json(value):
    return json.dumps(value, separators=(" , ", " : ")) + "\n"


def _labelme(ship, kind, car):
    shapes = [
        {"label": "ship", "points": _pairs(ship), "group_id": None, "shape_type": "rectangle", "flags": {}},
        {"label": "car", "points": _pairs(car), "shape_type": kind, "score": None, "difficult": False},
    ]
    return _json({"shapes": shapes, "imagePath": "..\\a.jpg", "imageData": None, "imageHeight": 100, "imageWidth": 200})


def _coco(ship, car):
    return _json(
        {
            "images": [{"id": 1, "file_name": "a.png", "height": 100, "width": 200}],
            "categories": [{"id": 1, "name": "ship"}, {"id": 2, "name": "car"}],
            "annotations": [{"image_id": 1, "category_id": 1, **ship}, {"image_id": 1, "category_id": 2, **car}],
        }
    )


def _predictions():
    rows = ((1, SHIP, [30, 30, 40, 20, 0]), (2, CAR, [100, 50, 50, 10, RADIANS]))
    entry = {"image_id": "a", "file_name": "a.png", "score": 0.5}
    return _json([entry | {"category_id": at, "rbox": rbox, "poly": poly} for at, poly, rbox in rows])


def _geojson():
    rings = {"ship": SHIP, "car": CAR}
    geometries = {name: {"type": "Polygon", "coordinates": [_pairs(ring + ring[:2])]} for name, ring in rings.items()}
    features = [
        {"type": "Feature", "properties": {"class": name}, "geometry": each} for name, each in geometries.items()
    ]
    return _json({"type": "FeatureCollection", "features": features})


_DIOR = " ".join(f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")
_UNTURNED = _tags("xmin ymin xmax ymax", [75, 45, 125, 55])
_AROUND = _tags("xmin ymin xmax ymax", [77, 31, 123, 69])
_POINTS = ";".join(f"{x},{y}" for x, y in _pairs(_HEXAGON))
_BOXES = "0.15 0.3 0.2 0.2", "0.5 0.5 0.23 0.38"
_CORNERS = _fractions(SHIP), _fractions(CAR)

# The file's name, its text, its format, and the car's corners. Formats in NAMED are never read unless they are named.
SAMPLES = {
    "voc": ("a.xml", _voc(f"<bndbox> {_AROUND} </bndbox>"), "voc", AROUND_CAR),
    "rolabelimg": (
        "a.xml", _voc(f"<robndbox> {_tags('cx cy w h angle', [100, 50, 50, 10, RADIANS])} </robndbox>"), "voc", CAR,
    ),
    "dior-r": ("a.xml", _voc(f"<robndbox> {_tags(_DIOR, CAR)} </robndbox> <angle> 37 </angle>"), "voc", CAR),
    "voc from cvat": (
        "a.xml",
        _voc(
            f"<bndbox> {_UNTURNED} </bndbox> <attributes> <attribute> <name>rotation</name> "
            f"<value> {DEGREES} </value> </attribute> </attributes>"
        ),
        "voc", CAR,
    ),
    "voc with a polygon": (
        "a.xml",
        _voc(f"<bndbox> {_AROUND} </bndbox> <polygon> {_tags('x1 y1 x2 y2 x3 y3 x4 y4', CAR)} </polygon>"),
        "voc", CAR,
    ),
    "hrsc2016": (
        "a.xml",
        f"<HRSC_Image> {_tags('Img_SizeWidth Img_SizeHeight', [200, 100])}\n<HRSC_Objects>\n"
        + _hrsc("ship", [10, 20, 50, 40], [30, 30, 40, 20, 0])
        + _hrsc("car", [77, 31, 123, 69], [100, 50, 50, 10, RADIANS])
        + "</HRSC_Objects> </HRSC_Image>\n",
        "voc", CAR,
    ),
    "cvat": (
        "task.xml", _cvat(f'<box label="car" xtl="75" ytl="45" xbr="125" ybr="55" rotation="{DEGREES}"/>'), "cvat", CAR,
    ),
    "cvat ellipse": (
        "task.xml", _cvat(f'<ellipse label="car" cx="100" cy="50" rx="25" ry="5" rotation="{DEGREES}"/>'), "cvat", CAR,
    ),
    "cvat polygon": (
        "task.xml", _cvat(f'<polygon label="car" points="{_POINTS}"/>'), "cvat", CAR,
    ),
    "labelme": ("a.json", _labelme([50, 40, 10, 20], "polygon", _HEXAGON), "labelme", CAR),
    "labelme rotated": ("a.json", _labelme([10, 40, 50, 20], "oriented_rectangle", CAR), "labelme", CAR),
    "x-anylabeling": ("a.json", _labelme(SHIP, "rotation", CAR), "labelme", CAR),
    "x-anylabeling ellipse": ("a.json", _labelme(SHIP, "ellipse", CAR), "labelme", CAR),
    "icdar": (
        "gt_a.txt", f"{' , '.join(map(str, SHIP))} , $5,50\n{','.join(map(str, CAR))},###\n", "icdar", CAR,
    ),
    "detectron2": (
        "set.json", _coco({"bbox": [30, 30, 40, 20, 0]}, {"bbox": [100, 50, 50, 10, -DEGREES]}), "coco", CAR,
    ),
    "coco from cvat": (
        "set.json",
        _coco({"bbox": [10, 20, 40, 20]}, {"bbox": [75, 45, 50, 10], "attributes": {"rotation": DEGREES}}),
        "coco", CAR,
    ),
    "coco-radians": (
        "set.json", _coco({"bbox": [10, 20, 40, 20]}, {"bbox": [100, 50, 50, 10, RADIANS]}), "coco-radians", CAR,
    ),
    "predictions": ("predictions.json", _predictions(), "coco-results", CAR),
    "geojson-pixels": ("a.geojson", _geojson(), "geojson-pixels", CAR),
    "yolo-seg": ("a.txt", f"0 {_BOXES[0]}\n1 {_fractions(_HEXAGON)}\n", "yolo-seg", CAR),
    "yolo-seg scored": ("a.txt", f"0 {_CORNERS[0]} 0.5\n1 {_fractions(_HEXAGON)} 0.5\n", "yolo-seg", CAR),
    "yolo-pose": (
        "a.txt", f"0 {_BOXES[0]} 0.1 0.3 2 0 0 0\n1 {_BOXES[1]} 0.5 0.5 1 0.55 0.6 2\n", "yolo-pose", AROUND_CAR,
    ),
    "yolo-track": ("a.txt", f"0 {_BOXES[0]} 0.5 1\n1 {_BOXES[1]} 0.5 12\n", "yolo-track", AROUND_CAR),
    "yolo-track rotated": ("a.txt", f"0 {_CORNERS[0]} 1\n1 {_CORNERS[1]} 12\n", "yolo-track", CAR),
    "yolo-degrees": ("a.txt", f"0 {_BOXES[0]} 0\n1 0.5 0.5 0.25 0.1 {DEGREES}\n", "yolo-degrees", CAR),
    "yolo-radians": ("a.txt", f"0 {_BOXES[0]} 0\n1 0.5 0.5 0.25 0.1 {RADIANS - math.pi}\n", "yolo-radians", CAR),
    "yolo-obb-pixels": (
        "a.txt", f"0 {' '.join(map(str, SHIP))}\n1 {' '.join(map(str, CAR))}\n", "yolo-obb-pixels", CAR,
    ),
    "score-first": ("a.txt", f"0 0.99 {_BOXES[0]}\n1 0.9 {_BOXES[1]}\n", "score-first", AROUND_CAR),
    "score-first rotated": ("a.txt", f"0 0.99 {_CORNERS[0]}\n1 0.9 {_CORNERS[1]}\n", "score-first", CAR),
    "score-first-xyxy": ("a.txt", "ship 0.9 10 20 50 40\ncar 0.5 77 31 123 69\n", "score-first-xyxy", AROUND_CAR),
    "score-first-xywh": ("a.txt", "0 0.9 10 20 40 20\n1 0.5 77 31 46 38\n", "score-first-xywh", AROUND_CAR),
}  # fmt: skip
NAMED = (
    "coco-radians",
    "geojson-pixels",
    "yolo-track",
    "yolo-degrees",
    "yolo-radians",
    "yolo-obb-pixels",
    "score-first",
)


def format_to_give(sample):
    format = SAMPLES[sample][2]
    return format if format.startswith(NAMED) else None
