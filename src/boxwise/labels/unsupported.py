"""Say what kind of file one is that no format fits."""

import math
import re
import reprlib
from pathlib import Path

from boxwise.labels.fields import number
from boxwise.labels.images import without_extension
from boxwise.labels.source import Source
from boxwise.labels.wording import counted, some

_BY_SUFFIX = {
    "an archive; unpack it first": ".zip .tar .gz .tgz .7z .rar",
    "a GIS file; save its layer as GeoJSON": ".shp .gpkg .kml .kmz .gml",
    "a table or a dump of arrays, which Boxwise does not read": (
        ".xls .xlsx .parquet .mat .npy .npz .h5 .pkl .pickle .pt .cache .tfrecord .record"
    ),
    "JSON Lines, which Boxwise does not read": ".jsonl .ndjson",
}
_BY_KEYS = {
    "a Label Studio export": {"annotations", "data"},
    "a Create ML file": {"image", "annotations"},
    "what Ultralytics' Results.to_json gives; save_txt and predictions.json are read": {"box", "confidence"},
    "a BDD100K or Scalabel file": {"name", "labels"},
    "a Supervisely file": {"objects", "size"},
    "a Datumaro file": {"items", "categories"},
    "a VIA project": {"_via_img_metadata"},
    "a bare GeoJSON geometry, not a feature": {"type", "coordinates"},
}
_BY_TAG = {
    "objects": "FAIR1M's XML",
    "imagesize": "the XML of LabelMe's web tool",
    "images/image/box": "dlib's XML",
}


def kind_by_name(path: Path) -> str | None:
    """Return what a file is whose name shows that it holds no labels that can be read."""
    if without_extension(path.name) != path.name:
        return "an image, not a label file"
    return next((kind for kind, suffixes in _BY_SUFFIX.items() if path.suffix.lower() in suffixes.split()), None)


def kind_of_json(source: Source) -> str:
    document = source.json()
    entry = document[0] if isinstance(document, list) and document else document
    if not isinstance(entry, dict):
        return f"JSON without objects, {reprlib.repr(document)}"
    known = (kind for kind, keys in _BY_KEYS.items() if keys <= entry.keys())
    return next(known, f"JSON with the keys {some(entry)}" if entry else "JSON without keys")


def kind_of_xml(source: Source) -> str:
    root = source.xml()
    known = (kind for path, kind in _BY_TAG.items() if root.find(path) is not None)
    return next(known, f"XML with the root {some([root.tag])}")


def kind_of_text(source: Source) -> str:
    line = " ".join(fields := source.rows.first)
    cells = re.split("[,;]", line)
    are_numbers = [math.isfinite(number(field)) for field in (cells if len(cells) > 3 else fields)]
    if len(cells) > 3 and all(are_numbers):
        kind = f"rows of {len(cells)} numbers between commas, as MOT and VisDrone have"
    elif len(cells) > 3:
        kind = "a CSV table"
    elif without_extension(line) != line:
        kind = "a list of images"
    elif len(fields) in (15, 16) and not are_numbers[0] and all(are_numbers[1:]):
        kind = "KITTI's labels"
    else:
        kind = f"text with {counted(len(fields), 'field')} on a line"
    return f"{kind} ({reprlib.repr(line)})"
