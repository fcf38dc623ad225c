"""GeoJSON polygons in longitude and latitude, which each scene's own georeferencing takes to and from its pixels."""

import dataclasses
import json
import re
import reprlib
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.fields import clean_name
from boxwise.labels.files import FileError, stem
from boxwise.labels.formats import dota
from boxwise.labels.images import ImageFolder, read_size, without_extension
from boxwise.labels.json_entries import as_flag, as_number, as_points
from boxwise.labels.objects import Objects, polygon
from boxwise.labels.rasters import Georeference, georeference
from boxwise.labels.source import Source, naming
from boxwise.labels.table import Labels, rows_by
from boxwise.labels.target import Files, Target
from boxwise.labels.wording import some

# The first of these properties that any feature has is read.
_CLASS = ("class", "class_name", "label", "category", "classification", "type_id", "class_id", "category_id")
_SCORE = ("score", "confidence", "conf")
_IMAGE = ("image", "image_id", "file_name")

_NO_CLASS = "object"
_NEEDS_SCENE = "GeoJSON is in longitude and latitude: give the georeferenced scenes with --images"
_OR_PIXELS = ", or say --from geojson-pixels if the coordinates are pixels"
_LONLAT = re.compile(r"(?:.*CRS:?84|.*EPSG:[\d.]*:?4326)", re.IGNORECASE)
_EPSG = re.compile(r"(?:.*:)?EPSG:(?:[\d.]*:)?(\d{1,6})", re.IGNORECASE)


@dataclasses.dataclass
class _Feature:
    image: str
    points: np.ndarray
    name: str
    difficulty: int
    score: float | None


def fits(source: Source) -> bool:
    document = None if source.is_json_list else source.json()
    return isinstance(document, dict) and document.get("type") in ("FeatureCollection", "Feature")


def _georeference(scene: Path) -> Georeference:
    if (place := georeference(scene)) is None:
        raise FileError(scene, "has no georeferencing, which GeoJSON needs")
    return place


def _outline(geometry: Any) -> list[float] | None:
    """Return the points of the outer rings, or None for a geometry without area."""
    match geometry:
        case {"type": "Polygon", "coordinates": [ring, *_]}:
            return as_points(ring, "coordinates", heights=True) or None
        case {"type": "MultiPolygon", "coordinates": list(parts)}:
            rings = [_outline({"type": "Polygon", "coordinates": part}) for part in parts]
            return [value for ring in rings for value in ring or ()] or None
        case {"type": "GeometryCollection", "geometries": list(parts)}:
            return [value for part in parts for value in _outline(part) or ()] or None
        case None | {"type": "Polygon", "coordinates": []}:
            return None
        case {"type": "Point" | "MultiPoint" | "LineString" | "MultiLineString"}:
            return None
    raise ValueError(f"expected a geometry, got {reprlib.repr(geometry)}")


def _name(value: Any, key: str | None) -> str:
    """QuPath gives a class as an object with a name."""
    value = value.get("name") if isinstance(value, dict) else value
    if type(value) not in (str, int, float) or not str(value).strip():
        raise ValueError(f"{key} must be a name, got {reprlib.repr(value)}")
    return clean_name(str(value).removesuffix(".0" * (type(value) is float)).strip(), str(key))


def _features(path: Path, document: Any, objects: Objects) -> list[_Feature]:
    match document:
        case {"type": "FeatureCollection", "features": list(entries)}:
            pass
        case {"type": "Feature"}:
            entries = [document]
        case _:
            raise FileError(path, 'is not a GeoJSON FeatureCollection with a list of "features"')
    outlined = []
    for at, entry in enumerate(entries):
        with naming(path, f"features[{at}]"):
            if not isinstance(entry, dict) or not isinstance(values := entry.get("properties") or {}, dict):
                raise ValueError(f"expected a feature with an object of properties, got {reprlib.repr(entry)}")
            if outline := _outline(geometry := entry.get("geometry")):
                outlined.append((at, np.reshape(outline, (-1, 2)), values))
            else:
                objects.skip(geometry["type"] if geometry else "null")
    keys = {key for *_, values in outlined for key, value in values.items() if value not in (None, "")}
    named, scored, placed = (next(filter(keys.__contains__, known), None) for known in (_CLASS, _SCORE, _IMAGE))
    objects.unread |= keys - {named, scored, placed, "difficult"}
    features = []
    for at, points, values in outlined:
        with naming(path, f"features[{at}]"):
            image = without_extension(_name(values.get(placed), placed)) if placed else ""
            score = None if values.get(scored) is None else as_number(values[scored], str(scored))
            name = _name(values.get(named), named) if named else _NO_CLASS
            features.append(_Feature(image, points, name, as_flag(values.get("difficult"), "difficult"), score))
    return features


def _listed(document: dict[str, Any], key: str) -> list[str]:
    """`write` lists images and classes beside the features, so that those without objects are not lost."""
    names = document.get(key)
    is_ours = isinstance(names, list) and all(isinstance(name, str) and name.strip() for name in names)
    return [clean_name(name, key) for name in document[key]] if is_ours else []


def _as_lonlat(points: np.ndarray, document: dict[str, Any]) -> np.ndarray:
    """GeoJSON from before RFC 7946, as GDAL still writes it, may name another coordinate system."""
    match document.get("crs"):
        case {"properties": {"name": str(name)}} if len(name) < 100 and _LONLAT.fullmatch(name):
            pass
        case {"properties": {"name": str(name)}} if len(name) < 100 and (code := _EPSG.fullmatch(name)):
            return _from_epsg(points, int(code[1]))
        case crs if crs is not None:
            raise ValueError(f"crs must name an EPSG code, got {reprlib.repr(crs)}")
    if (np.abs(points) > [360, 90]).any():
        raise ValueError(
            "holds coordinates that are no longitude and latitude; "
            'a "crs" must name their system, or --from geojson-pixels say that they are pixels'
        )
    return points


def _from_epsg(points: np.ndarray, code: int) -> np.ndarray:
    try:
        import rasterio
    except ModuleNotFoundError:
        raise ValueError(f"reading EPSG:{code} needs rasterio; the extra 'geo' brings it") from None
    with rasterio.Env():
        crs = rasterio.CRS.from_epsg(code).to_wkt(version="WKT2_2019")
    return Georeference(Path(f"EPSG:{code}"), crs, (1, 0, 0, 0, 1, 0)).to_lonlat(points)


def _clockwise(ring: np.ndarray) -> np.ndarray:
    """Return rings, from the same first point, that run clockwise in an image and so counter-clockwise on a map."""
    x, y = np.moveaxis(ring - ring[..., :1, :], -1, 0)
    is_reversed = (x * np.roll(y, -1, -1) - y * np.roll(x, -1, -1)).sum(-1) < 0
    return np.where(is_reversed[..., None, None], np.roll(ring[..., ::-1, :], 1, -2), ring)


def read(source: Source, in_pixels: bool = False) -> Labels:
    """A feature lies in the scene that it names, or else in the one named as the file, or the only one given."""
    objects, (path,), document = Objects(), source.files, source.json()
    features = _features(path, document, objects)
    with naming(path):
        scenes: dict[str, list[_Feature]] = {name: [] for name in _listed(document, "images")}
        classes = _listed(document, "classes")
    for feature in features:
        scenes.setdefault(feature.image, []).append(feature)
    for name, own in (scenes or {"": []}).items():
        scene = source.image_of(path, name or stem(path), alone=len(scenes) <= 1)
        image = objects.add_image(name or stem(scene or path), read_size(scene) if scene else (0, 0), str(scene))
        if not own:
            continue
        points = np.concatenate([feature.points for feature in own])
        with naming(path):
            if not in_pixels:
                lonlat = _as_lonlat(points, document)
                if scene is None:
                    raise ValueError(f"no image {some([name or stem(path)])} was found. {_NEEDS_SCENE}{_OR_PIXELS}")
                points = _georeference(scene).to_pixels(lonlat)
                if (points.max(0) < 0).any() or (points.min(0) > objects.sizes[image][::-1]).any():
                    raise ValueError(f"none of its polygons lies on {scene}; is it another scene's, or latitude first?")
            ends = np.cumsum([len(feature.points) for feature in own])
            for feature, ring in zip(own, np.split(points, ends[:-1]), strict=True):
                if len(ring) in (4, 5) and (feature.points[0] == feature.points[-1]).all():
                    ring = _clockwise(ring[:-1])  # so a triangle does not pass for a quad
                objects.add(image, feature.name, polygon(ring.ravel().tolist()), feature.difficulty, feature.score)
    return objects.table("geojson-pixels" if in_pixels else "geojson", classes)


def write(labels: Labels, target: Target) -> Files:
    """Rings run counter-clockwise on the map, as RFC 7946 asks. One that crosses 180° goes on beyond it, uncut."""
    rings = np.empty((len(labels), 4, 2))
    folder = None if target.images is None else ImageFolder(target.images)
    own_rows = rows_by(labels.image_index, len(labels.images))
    for name, stated, rows in zip(labels.images, labels.sizes.tolist(), own_rows, strict=True):
        if len(rows):
            if folder is None or (scene := folder.find(name, alone=len(labels.images) == 1)) is None:
                raise FileError(target.path, f"no image {some([name])} was found. {_NEEDS_SCENE}")
            if all(stated) and tuple(stated) != (size := read_size(scene)):
                raise FileError(
                    scene,
                    f"is {size[1]} × {size[0]} and the labels say {stated[1]} × {stated[0]}, "
                    "so they would lie in the wrong place on the map",
                )
            rings[rows] = _georeference(scene).to_lonlat(labels.quads[rows].reshape(-1, 4, 2))
    rings[..., 0] = np.unwrap(rings[..., 0], period=360)
    columns = {
        "image": [labels.images[at] for at in labels.image_index.tolist()],
        "class": [labels.classes[at] for at in labels.class_index.tolist()],
        **({} if labels.scores is None else {"score": labels.scores.tolist()}),
        **({"difficult": flags.tolist()} if (flags := dota.flags(labels)).any() else {}),
    }

    def text() -> str:
        features = (
            {
                "type": "Feature",
                "properties": dict(zip(columns, values, strict=True)),
                "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]},
            }
            for ring, *values in zip(_clockwise(rings).tolist(), *columns.values(), strict=True)
        )
        head = json.dumps({"type": "FeatureCollection", "images": labels.images, "classes": labels.classes})
        return head[:-1] + ', "features": [\n' + ",\n".join(map(json.dumps, features)) + "\n]}\n"

    return {target.path.name: text}
