"""COCO's annotations: one JSON object with `images`, `categories` and `annotations`."""

import json
import reprlib
from pathlib import Path
from typing import Any

import numpy as np

from boxwise import area
from boxwise.core.collector import collector_paused
from boxwise.labels.files import FileError, read_text
from boxwise.labels.formats import coco_results
from boxwise.labels.formats.coco_shapes import as_entries, read_shapes
from boxwise.labels.images import without_extension
from boxwise.labels.json_entries import Entries, floats
from boxwise.labels.source import Source
from boxwise.labels.table import Labels, class_ids
from boxwise.labels.target import Files, Target

_LISTS = ("images", "categories", "annotations")
_KEYS = {"image_id", "category_id", "score", "id", "area", "iscrowd", "difficult"}


def fits(source: Source) -> bool:
    """A file that lacks one of the lists is left for the reader to explain."""
    document = None if source.is_json_list else source.json()
    return isinstance(document, dict) and sum(key in document for key in _LISTS) >= 2


def _annotation_ids(rows: Entries) -> np.ndarray | None:
    """Return the ids if each entry has one, and all are numbers. Nothing depends on them, so others are let go."""
    ids = floats(rows.values("id", None), quoted=True) if "id" in rows.keys else None
    return None if ids is None or (ids != np.rint(ids)).any() else ids


def _annotations(path: Path, document: dict[str, Any], angles: str | None) -> Labels:
    if missing := [key for key in ("images", "categories") if key not in document]:
        raise FileError(path, f'not a COCO file: it has no "{missing[0]}"')
    images, classes, rows = (Entries(path, key, document.get(key, [])) for key in _LISTS)
    image_ids, category_ids = images.own_ids(), classes.own_ids()
    file_names = images.names("file_name", image_ids)
    quads, xywh, unread = read_shapes(rows, _KEYS, angles)
    areas = area(quads) if xywh is None else xywh[:, 2] * xywh[:, 3]
    if "area" in rows.keys:
        areas = np.where([value is None for value in rows.values("area", None)], areas, rows.numbers("area", 0))
    scored, ids = all(row.get("score") is not None for row in rows.entries or [{}]), _annotation_ids(rows)
    unread |= rows.keys & {key for key, is_read in (("score", scored), ("id", ids is not None)) if not is_read}
    unread |= images.keys - {"id", "file_name", "height", "width"} | classes.keys - {"id", "name"}
    unread |= {key for key, value in document.items() if value} - set(_LISTS)
    return Labels(
        quads=quads,
        xywh=xywh,
        image_index=rows.positions("image_id", image_ids, "images"),
        class_index=rows.positions("category_id", category_ids, "categories"),
        scores=rows.numbers("score") if scored else None,
        difficulty=rows.integers("difficult", 0),
        crowd=rows.integers("iscrowd", 0) != 0,
        area=areas,
        ids=ids,
        images=[without_extension(name) for name in file_names],
        file_names=file_names if "file_name" in images.keys else None,
        image_ids=image_ids,
        sizes=np.stack([images.integers("height", 0), images.integers("width", 0)], 1).clip(0),
        classes=classes.names("name", category_ids),
        class_ids=coco_results.as_integers(category_ids),
        format="coco",
        unread=tuple(sorted(unread)),
    )


@collector_paused()
def read(source: Source, angles: str | None = None) -> Labels:
    """Read annotations, which are a JSON object, or results, which are a list. `angles` is that of five numbers."""
    if source.is_json_list or isinstance(document := source.json(), list):
        return coco_results.read(source, angles)
    if not isinstance(document, dict):
        raise FileError(
            source.files[0], f"expected COCO annotations or a list of results, got {reprlib.repr(document)}"
        )
    return _annotations(source.files[0], document, angles)


def read_categories(path: Path) -> dict[int, str]:
    """Return the classes of an annotation file by id, or none if it is another kind of file."""
    import msgspec

    try:
        listed = msgspec.json.decode(read_text(path), type=msgspec.defstruct("Categories", ["categories"]))
        classes = Entries(path, "categories", listed.categories)  # type: ignore[attr-defined]
        ids = classes.own_ids()
        return dict(zip(coco_results.as_integers(ids) or [], classes.names("name", ids), strict=True))
    except (ValueError, RecursionError):
        return {}


@collector_paused()
def _text(labels: Labels) -> str:
    """Without ids, images, classes and annotations count from 1."""
    image_ids, category_ids = labels.image_ids or list(range(1, len(labels.images) + 1)), class_ids(labels)
    file_names = labels.file_names or [f"{name}.png" for name in labels.images]
    images = [
        {"id": image_id, "file_name": name} | ({"height": height, "width": width} if height and width else {})
        for image_id, name, (height, width) in zip(image_ids, file_names, labels.sizes.tolist(), strict=True)
    ]
    extra = {
        "id": np.arange(1, len(labels) + 1) if labels.ids is None else labels.ids,
        "area": area(labels.quads) if labels.area is None else labels.area,
        "iscrowd": labels.crowd.astype(np.int64),
    } | ({"difficult": labels.difficulty} if labels.difficulty.any() else {})
    document = {
        "info": {},  # some releases of pycocotools need the key
        "images": images,
        "categories": [{"id": value, "name": name} for value, name in zip(category_ids, labels.classes, strict=True)],
        "annotations": as_entries(labels, image_ids, category_ids, **extra),
    }
    return json.dumps(document) + "\n"


def write(labels: Labels, target: Target) -> Files:
    return {target.path.name: lambda: _text(labels)}
